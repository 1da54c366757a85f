package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// awaitReach waits until the simulator's verdict is that a client reaches exactly these nodes. It sends no request.
func (s *scene) awaitReach(lbu string, nodes ...testbed.Node) {
	s.t.Helper()
	var want []string
	for _, node := range nodes {
		want = append(want, node.VM.ID)
	}
	slices.Sort(want)
	s.await(func() error {
		now, _ := s.Cloud.LoadBalancer(lbu)
		up := slices.DeleteFunc(now.Backends, func(b simulator.Backend) bool { return b.Health != simulator.Up })
		if reach := s.Cloud.ClientToLoadBalancer(
			s.Cloud.Ranges().Client(0),
			lbu,
			80,
		); !slices.Equal(reach.VMs, want) ||
			len(up) != len(want) {
			return fmt.Errorf(
				"%d backends are up and a client reaches %v, not %v: %v",
				len(up),
				reach.VMs,
				want,
				reach.Blocked,
			)
		}
		return nil
	})
}

func (s *scene) leaseHolder() string {
	lease, err := s.Client.CoordinationV1().
		Leases(metav1.NamespaceSystem).
		Get(s.ctx, "cloud-controller-manager", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ""
	}
	s.must(err)
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

func TestRequestsFlowWhileEveryWorkerIsRebootedAndReplacedAcrossAFailover(t *testing.T) {
	t.Parallel()
	options := slowCloud()
	options.Cloud.Behavior.StoppedBackend = simulator.BackendDropped
	s := newScene(t, options)
	nodes := s.joinWorkers(3)
	elected := testbed.Command{Args: []string{
		"--leader-elect=true",
		"--leader-elect-lease-duration=12s",
		"--leader-elect-renew-deadline=10s",
		"--leader-elect-retry-period=500ms",
	}}
	leader := s.start(elected)
	s.createService("web")
	lbu := s.awaitLBU("web")
	s.start(elected)
	s.awaitReach(lbu.Name, nodes...)

	// A request to a node that has just died fails on any load balancer, until its check notices. Nothing else may.
	type window struct{ from, to time.Time }
	var settling []window
	traffic := s.StartTraffic(s.ctx, testbed.Request{Host: lbu.DNSName, Port: 80})
	awaitMorePages := func() {
		served := traffic.Report().Served
		s.await(func() error {
			if traffic.Report().Served < served+2*len(nodes) {
				return errors.New("no pages are served")
			}
			return nil
		})
	}
	lose := func(node testbed.Node, how func() error) {
		from := time.Now()
		s.must(how())
		s.awaitReach(
			lbu.Name,
			slices.DeleteFunc(slices.Clone(nodes), func(n testbed.Node) bool { return n.Name == node.Name })...)
		awaitMorePages()
		settling = append(settling, window{from, time.Now()})
		awaitMorePages()
	}

	for i, node := range nodes {
		lose(node, func() error { return s.Stop(s.ctx, node) })
		if i == 1 {
			t.Log("The leader dies while a node is down.")
			first := s.leaseHolder()
			leader.Kill()
			defer func() { require.NotEqual(t, first, s.leaseHolder()) }()
		}
		s.must(s.Boot(s.ctx, node))
		s.awaitReach(lbu.Name, nodes...)
	}
	for range nodes {
		nodes = append(nodes, s.join(testbed.NodeSpec{}))
		s.awaitReach(lbu.Name, nodes...)
		awaitMorePages()
		lose(nodes[0], func() error { return s.Remove(s.ctx, nodes[0]) })
		nodes = nodes[1:]
	}

	report := traffic.Stop()
	require.Len(t, report.ByNode, 6)
	for _, failure := range report.Failures {
		require.True(
			t,
			slices.ContainsFunc(
				settling,
				func(w window) bool { return failure.Time.After(w.from) && failure.Time.Before(w.to) },
			),
			"a request failed while the health check was settled: %v",
			failure.Err,
		)
	}
}

func TestDriftIsRepairedWithAnEventAndPlanAndCleanupSeeTheSame(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(2)
	before := s.Cloud.Snapshot()
	run := func(command testbed.Command) string {
		t.Helper()
		command.Args = append(command.Args, "--oapi-rate-limit=200", "--drift-period=1s")
		result, err := s.Run(s.ctx, command)
		s.must(err)
		require.Zero(t, result.ExitCode, result.Stderr)
		return result.Stdout
	}
	plan := testbed.Command{Args: []string{"plan", s.kubeconfigFlag()}}

	t.Log("plan shows a creation before there is a controller, also for a file and with no cluster.")
	s.createService("web")
	require.Contains(t, run(plan), "link "+nodes[0].VM.ID)
	require.Contains(t, run(testbed.Command{
		Args: []string{"plan", "-f", "shop.yaml", "-o", "json"},
		Files: map[string]string{
			"shop.yaml": "kind: Service\nmetadata: {name: shop}\nspec: {type: LoadBalancer, ports: [{port: 443}]}\n",
		},
	}), `"kind": "create-lbu"`)
	require.Empty(t, s.Cloud.Calls().Writes())

	ccm := s.start(testbed.Command{})
	lbu := s.awaitLBU("web")
	request := testbed.Request{Host: lbu.DNSName, Port: 80}
	s.awaitPages(request, nodes...)
	s.awaitCondition("web", "LoadBalancerInSync", "InSync")
	require.Contains(t, run(plan), "Service default/web: no change")
	require.Contains(t, run(testbed.Command{
		Args:  []string{"plan", s.kubeconfigFlag(), "-f", "web.yaml"},
		Files: map[string]string{"web.yaml": "kind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}\n"},
	}), "delete LBU "+lbu.Name, "a manifest without the type ends the LBU")

	t.Log("A dropped backend, a deleted rule and an erased status come back.")
	// Damage to a write that no read has shown yet looks like lag, and is mended with no event.
	s.awaitSweeps(2)
	s.Cloud.EditLoadBalancer(lbu.Name, func(lb *simulator.LoadBalancer) { lb.Unlink(nodes[0].VM.ID) })
	s.Cloud.EditGroup(lbu.GroupIDs[0], func(g *simulator.Group) { g.Inbound = nil })
	s.awaitPages(request, nodes...)
	s.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service := s.service("web")
		service.Status = corev1.ServiceStatus{}
		_, err := s.Client.CoreV1().Services(service.Namespace).UpdateStatus(s.ctx, service, metav1.UpdateOptions{})
		return err
	}))
	require.Equal(t, lbu.Name, s.awaitLBU("web").Name)
	s.await(func() error {
		repairs := strings.Join(s.awaitEvent("web", "Repaired"), "\n")
		for _, told := range []string{"lacks node " + nodes[0].Name, "allow tcp 80 from 0.0.0.0/0", "status"} {
			if !strings.Contains(repairs, told) {
				return fmt.Errorf("no event says %q:\n%s", told, repairs)
			}
		}
		return nil
	})

	t.Log("A Service that is removed behind the controller's back leaves an LBU, which cleanup deletes.")
	ccm.Kill()
	s.editService("web", func(service *corev1.Service) { service.Finalizers = nil })
	s.deleteService("web")
	cleanup := []string{"cleanup", s.kubeconfigFlag()}
	s.Cloud.ResetCalls()
	require.Contains(t, run(testbed.Command{Args: cleanup}), "delete LBU "+lbu.Name)
	require.Empty(t, s.Cloud.Calls().Writes())
	require.Contains(t, run(testbed.Command{Args: append(cleanup, "--yes")}), "Nothing is left over")
	s.requireCloudAsBefore(before)
}
