package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// podNetwork is a scene whose Nodes get pod CIDRs.
type podNetwork struct {
	*scene
	// clusterCIDR has room for four Nodes, so that a fifth must reuse a range.
	clusterCIDR netip.Prefix
	allocated   bool
	nodes       map[netip.Prefix]testbed.Node
}

func newPodNetwork(t *testing.T) *podNetwork {
	t.Helper()
	s := newScene(t, testbed.Options{Cluster: simulator.ClusterSpec{Subregions: 2}, DeclareOnly: true})
	p := &podNetwork{
		scene:       s,
		clusterCIDR: netip.PrefixFrom(s.Cloud.Ranges().Pods.Addr(), 22),
		nodes:       map[netip.Prefix]testbed.Node{},
	}
	program, err := testbed.Tool("kube-controller-manager")
	if errors.Is(err, os.ErrNotExist) {
		t.Log("There is no kube-controller-manager, so the test assigns the pod CIDRs")
		return p
	}
	s.must(err)
	_, err = s.StartProgram(program, []string{
		"--kubeconfig=" + s.Kubeconfig,
		"--controllers=node-ipam-controller",
		"--allocate-node-cidrs",
		p.flag(),
		"--leader-elect=false",
		"--secure-port=0",
	}, nil, nil)
	s.must(err)
	p.allocated = true
	return p
}

func (p *podNetwork) flag() string { return "--cluster-cidr=" + p.clusterCIDR.String() }

// add joins a Node, waits until its network is available, and returns its pod CIDR.
func (p *podNetwork) add(spec testbed.NodeSpec) (pods netip.Prefix) {
	p.t.Helper()
	for i := 0; !p.allocated && spec.Edit == nil; i++ {
		free := p.Cloud.Ranges().PodRange(i)
		if _, taken := p.nodes[free]; !taken {
			spec.Edit = func(node *corev1.Node) { node.Spec.PodCIDR = free.String() }
		}
	}
	joined := p.join(spec)
	p.await(func() error {
		node, err := p.Client.CoreV1().Nodes().Get(p.ctx, joined.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionFalse
		}) {
			return fmt.Errorf("node %s has the conditions %v", node.Name, node.Status.Conditions)
		}
		pods, err = netip.ParsePrefix(node.Spec.PodCIDR)
		return err
	})
	p.nodes[pods] = joined
	return pods
}

func (p *podNetwork) remove(pods netip.Prefix) {
	p.t.Helper()
	p.must(p.Remove(p.ctx, p.nodes[pods]))
	delete(p.nodes, pods)
}

// connected is the simulator's verdict on every pair of Nodes.
func (p *podNetwork) connected() error {
	for source, from := range p.nodes {
		for target, to := range p.nodes {
			a, b := simulator.Pod{
				VMID: from.VM.ID,
				IP:   source.Addr().Next(),
			}, simulator.Pod{
				VMID: to.VM.ID,
				IP:   target.Addr().Next(),
			}
			if verdict := p.Cloud.PodToPod(a, b, simulator.TCP, 8080); !verdict.OK() {
				return fmt.Errorf("the way from %s to %s is %s", source, target, verdict)
			}
		}
	}
	return nil
}

func (p *podNetwork) countRoutes(within netip.Prefix) (count int) {
	for _, table := range p.Cloud.Snapshot().RouteTables {
		for _, route := range table.Routes {
			if within.Contains(route.Destination.Addr()) {
				count++
			}
		}
	}
	return count
}

// command runs a subcommand that must succeed, and returns its output.
func (p *podNetwork) command(args ...string) string {
	p.t.Helper()
	result, err := p.Run(p.ctx, testbed.Command{
		Args: append(
			args,
			p.flag(),
			"--oapi-rate-limit=200",
		),
		Env: map[string]string{"OSC_CLUSTER_ID": p.Cluster.ID, "OSC_REGION": p.Cloud.Region()},
	})
	p.must(err)
	require.Zero(p.t, result.ExitCode, result.Stderr)
	return result.Stdout
}

func TestPodsReachEachOtherThroughTheLifeOfACluster(t *testing.T) {
	t.Parallel()
	p := newPodNetwork(t)
	command := testbed.Command{Args: []string{p.flag(), "--route-reconciliation-period=200ms"}}
	ccm := p.start(command)

	t.Log("Scale-up over three subnets. A Node is available only once its pods can be reached.")
	first := p.add(testbed.NodeSpec{ControlPlane: true})
	rebooted := p.add(testbed.NodeSpec{})
	replaced := p.add(testbed.NodeSpec{Zone: 1})
	last := p.add(testbed.NodeSpec{Zone: 1})
	p.must(p.connected())

	t.Log("A reboot, and a stop and start, cost no write")
	p.Cloud.ResetCalls()
	p.must(p.Reboot(p.ctx, p.nodes[rebooted]))
	p.must(p.Stop(p.ctx, p.nodes[rebooted]))
	p.awaitCalls("ReadRouteTables", 3)
	p.must(p.Boot(p.ctx, p.nodes[rebooted]))
	p.awaitCalls("ReadRouteTables", 2)
	p.must(p.connected())
	require.Empty(t, p.Cloud.Calls().Writes().Actions())

	t.Log("A pass that changes nothing is silent")
	p.await(func() error {
		logged := len(ccm.Logs())
		if p.awaitCalls("ReadRouteTables", 3); len(ccm.Logs()) > logged {
			return fmt.Errorf("it logged %s", ccm.Logs()[logged:])
		}
		return nil
	})

	t.Log("A replacement reuses a pod CIDR")
	p.remove(replaced)
	require.Equal(t, replaced, p.add(testbed.NodeSpec{}))
	p.must(p.connected())

	t.Log("A route is deleted by hand while the controller is down: plan shows the repair, and the controller makes it")
	ccm.Kill()
	table := p.Cluster.Zones[1].Workers.RouteTableID
	p.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(t.Routes, func(r simulator.Route) bool { return r.Destination == first })
	})
	require.Contains(
		t,
		p.command("plan", p.kubeconfigFlag()),
		fmt.Sprintf("route %s to %s in %s", first, p.nodes[first].VM.ID, table),
	)
	require.Error(t, p.connected())
	ccm = p.start(command)
	p.await(p.connected)
	require.Contains(t, p.awaitEvent(p.nodes[first].Name, "Repaired")[0], table)

	t.Log("Scale-down")
	p.remove(last)
	p.await(func() error {
		if count := p.countRoutes(last); count > 0 {
			return fmt.Errorf("%d routes to %s are left", count, last)
		}
		return nil
	})
	p.must(p.connected())

	t.Log("cleanup spares a live cluster, and leaves nothing of a dead one")
	ccm.Kill()
	p.command("cleanup", "--yes", p.kubeconfigFlag())
	p.must(p.connected())
	for id := range p.Cloud.Snapshot().VMs {
		p.Cloud.TerminateVM(id)
	}
	p.command("cleanup", "--yes")
	require.Zero(t, p.countRoutes(p.clusterCIDR))
	_, left := p.Cloud.GroupNamed(p.Cluster.NetID, "k8s-pods-"+p.Cluster.ID)
	require.False(t, left)

	t.Log("A cluster CIDR that cannot work is refused at start-up")
	host := p.Cloud.AddVM(p.Cluster.ControlPlane(0))
	for cidr, reason := range map[string]string{p.Cloud.Ranges().Net.String(): "overlaps", "2001:db8::/56": "only IPv4"} {
		ctx, cancel := context.WithTimeout(p.ctx, patience)
		result, err := p.start(testbed.Command{Args: []string{"--cluster-cidr=" + cidr}, VM: host.ID}).Wait(ctx)
		cancel()
		p.must(err)
		require.Equal(t, 1, result.ExitCode)
		require.Contains(t, result.Stderr, reason)
	}
}
