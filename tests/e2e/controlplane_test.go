package e2e

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// endpointScene is a cluster whose osc-ccm runs on a worker, beside three control planes.
type endpointScene struct {
	*scene
	planes []testbed.Node
	// planeVM describes the VM of a control plane.
	planeVM simulator.VMSpec
}

func newEndpointScene(t *testing.T, options testbed.Options) *endpointScene {
	t.Helper()
	s := newScene(t, options)
	s.MakeHostAWorker()
	return &endpointScene{scene: s, planeVM: s.Cluster.ControlPlane(0)}
}

func (b *endpointScene) until(what string, done func() bool) {
	b.t.Helper()
	b.await(func() error {
		if !done() {
			return errors.New("still waiting until " + what)
		}
		return nil
	})
}

func (b *endpointScene) flags(flags ...string) []string {
	flags, err := b.EndpointFlags(flags...)
	b.must(err)
	return flags
}

func (b *endpointScene) joinPlanes(count int) {
	for range count {
		b.planes = append(b.planes, b.join(testbed.NodeSpec{ControlPlane: true, VM: &b.planeVM}))
	}
}

func (b *endpointScene) kubeAPI() simulator.LoadBalancer {
	lb, _ := b.Cloud.LoadBalancer(b.Cluster.KubeAPI)
	return lb
}

func (b *endpointScene) awaitBackends(planes ...testbed.Node) {
	b.t.Helper()
	var want []string
	for _, node := range planes {
		want = append(want, node.VM.ID)
	}
	b.until("requests reach "+strings.Join(want, ", "), func() bool {
		return slices.Equal(b.Cloud.VMToLoadBalancer(b.Host.ID, b.Cluster.KubeAPI, simulator.KubeAPIPort).VMs, want)
	})
}

func (b *endpointScene) awaitEndpoint(kind, reason string) metav1.Condition {
	b.t.Helper()
	var condition metav1.Condition
	b.until(kind+" has the reason "+reason, func() bool {
		condition = b.EndpointCondition(b.ctx, kind)
		return condition.Reason == reason
	})
	return condition
}

func (b *endpointScene) awaitTrafficOn(traffic *testbed.Traffic, node testbed.Node) {
	b.t.Helper()
	before := traffic.Report().ByNode[node.Name]
	b.until(node.Name+" serves requests", func() bool { return traffic.Report().ByNode[node.Name] > before })
}

func TestTheKubeAPIServesWhileEveryControlPlaneIsRebootedAndThenReplaced(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := newEndpointScene(t, testbed.Options{
		Cloud: simulator.Options{
			Behavior: simulator.Behavior{
				StoppedBackend:    simulator.BackendDropped,
				TerminatedBackend: simulator.BackendLingers,
			},
		},
		Cluster: simulator.ClusterSpec{Layout: simulator.ClusterAPIv0, KubeAPI: simulator.PublicKubeAPI},
	})
	b.joinPlanes(3)
	b.start(testbed.Command{Args: b.flags("--control-plane-lb=auto")})
	b.awaitBackends(b.planes...)
	traffic := b.StartTraffic(ctx, testbed.KubeAPIRequest(b.Host, b.kubeAPI().Address()))

	for _, node := range b.planes {
		require.NoError(t, b.Reboot(ctx, node))
		b.awaitBackends(b.planes...)
		b.awaitTrafficOn(traffic, node)
	}

	for range 3 {
		// Like one of Cluster API's, the new VM has no tag and no Node, and needs the endpoint to get them.
		spec := b.planeVM
		spec.Tags, spec.TagNodeName = nil, false
		successor := testbed.Node{VM: b.Cloud.AddVM(spec)}
		b.SetAPIServer(successor.VM.ID, testbed.APIServerNotReady)
		b.until("the new VM is probed", func() bool {
			return strings.Contains(
				b.EndpointCondition(ctx, "APIServersReady").Message,
				successor.VM.IP().String()+":6443 answers /readyz with HTTP 500",
			)
		})
		require.NotContains(t, b.kubeAPI().BackendIDs(), successor.VM.ID)
		_, err := b.Fetch(ctx, testbed.KubeAPIRequest(successor.VM, b.kubeAPI().Address()))
		require.NoError(t, err)

		b.SetAPIServer(successor.VM.ID, testbed.APIServerReady)
		b.awaitBackends(append(slices.Clone(b.planes), successor)...)
		successor, err = b.Register(ctx, successor.VM, testbed.NodeSpec{ControlPlane: true})
		require.NoError(t, err)
		b.awaitTrafficOn(traffic, successor)

		require.NoError(t, b.Cordon(ctx, b.planes[0]))
		require.NoError(t, b.Remove(ctx, b.planes[0]))
		b.planes = append(b.planes[1:], successor)
		b.until("the old VM is unlinked", func() bool { return len(b.kubeAPI().Backends) == 3 })
		b.awaitBackends(b.planes...)
	}

	report := traffic.Stop()
	t.Logf("%d requests served, %d failed", report.Served, len(report.Failures))
	require.LessOrEqual(
		t,
		len(report.Failures),
		6,
		"only the request in flight may fail when a control plane goes down: %v",
		report.Failures,
	)
	require.True(t, b.Cloud.VMToVM(b.planes[0].VM.ID, b.planes[1].VM.ID, simulator.TCP, 2380).OK())
}

func TestTheStatusServiceTellsTheStoryOfTheEndpointAndCapturesNoTraffic(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := newEndpointScene(
		t,
		testbed.Options{
			Cluster: simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI, RestrictKubeAPI: []netip.Prefix{}},
		},
	)
	b.joinPlanes(3)
	b.SetAPIServer(b.planes[0].VM.ID, testbed.APIServerNeedsToken)
	ccm := b.start(testbed.Command{Args: b.flags("--control-plane-lb=auto", "--control-plane-repair-routes")})
	b.awaitBackends(b.planes...)
	b.awaitEndpoint("Ready", "Serving")

	// The NAT service is made again, with an address that the LBU does not admit.
	zone := b.Cluster.Zones[0]
	nat := b.Cloud.AddNATService(zone.Public.ID, b.Cluster.Tags())
	b.Cloud.Edit(func(s *simulator.State) { s.NATServices[zone.NATServiceID].State = simulator.NATDeleted })
	b.awaitBackends(b.planes...)

	b.Cloud.EditLoadBalancer(b.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Unresponsive = true })
	require.Contains(t, b.awaitEndpoint("Reachable", "UnexplainedFailure").Message, nat.ID)
	require.Contains(t, ccm.Logs(), "Outscale's support")

	service, err := b.EndpointService(ctx)
	require.NoError(t, err)
	require.Equal(t, corev1.ClusterIPNone, service.Spec.ClusterIP)
	require.Empty(t, service.Spec.Selector)
	require.Empty(t, service.Spec.ExternalIPs)
	require.Empty(t, service.Status.LoadBalancer.Ingress)
	require.Equal(t, b.kubeAPI().Address().String(), service.Annotations["osc-ccm/address"])

	kubectl, err := testbed.Tool("kubectl")
	require.NoError(t, err)
	var described testbed.Result
	b.until("kubectl describe shows the failure", func() bool {
		if p, err := b.StartProgram(
			kubectl,
			[]string{"--kubeconfig", b.Kubeconfig, "-n", service.Namespace, "describe", "service", service.Name},
			nil,
			nil,
		); err == nil {
			described, _ = p.Wait(ctx)
		}
		return strings.Contains(described.Stdout, "Outscale's support")
	})
	require.Equal(t, 1, strings.Count(described.Stdout, "Outscale's support"), "one failure is one event")
	require.Contains(t, described.Stdout, "Reachable=False (UnexplainedFailure)")
	require.Contains(
		t,
		described.Stdout,
		"Made this repair: point the route of 0.0.0.0/0 in "+zone.ControlPlane.RouteTableID+" at "+nat.ID,
	)

	require.NoError(t, b.Client.CoreV1().Services(service.Namespace).Delete(ctx, service.Name, metav1.DeleteOptions{}))
	b.Cloud.EditLoadBalancer(b.Cluster.KubeAPI, func(lb *simulator.LoadBalancer) { lb.Unresponsive = false })
	b.awaitEndpoint("Ready", "Serving")
}
