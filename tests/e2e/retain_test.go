package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// requireClosed fails unless an LBU still exists, and has neither a listener nor a rule that admits anyone.
func (s *scene) requireClosed(name string) {
	s.t.Helper()
	lbu, exists := s.Cloud.LoadBalancer(name)
	require.True(s.t, exists, "LBU %s is gone", name)
	require.Empty(s.t, lbu.Listeners)
	for _, id := range lbu.GroupIDs {
		group, _ := s.Cloud.Group(id)
		require.Empty(s.t, group.Inbound)
	}
}

func (s *scene) requireAt(name string, want simulator.LoadBalancer) {
	s.t.Helper()
	lbu := s.awaitLBU(name)
	require.Equal(s.t, want.DNSName, lbu.DNSName)
	require.Equal(s.t, want.Address(), lbu.Address())
}

func TestARetainedAddressComesBackToItsServiceAndThenMovesToAnotherCluster(t *testing.T) {
	t.Parallel()
	old := newScene(t, slowCloud())
	nodes, clients := old.joinWorkers(2), old.Cloud.Ranges()
	ccm := old.start(testbed.Command{})
	retain := keys{"deletion-policy": "retain"}.set

	old.createService("web", retain, fromRanges(clients.ClientRange(0)))
	lbu := old.awaitLBU("web")
	from := func(client int) testbed.Request {
		return testbed.Request{Host: lbu.DNSName, Port: 80, From: clients.Client(client)}
	}
	old.awaitPages(from(0), nodes...)

	t.Log("The LBU outlives its Service, closed.")
	old.deleteService("web")
	old.requireClosed(lbu.Name)
	old.awaitRefused(from(0))

	t.Log("A Service of the same name takes it back, and admits only its own clients.")
	old.createService("web", retain, fromRanges(clients.ClientRange(1)))
	old.requireAt("web", lbu)
	old.awaitPages(from(1), nodes...)
	old.awaitRefused(from(0))
	old.awaitCondition("web", "LoadBalancerInSync", "InSync")

	t.Log("So does one that was restored from a backup, with a new UID, while no controller could close the LBU.")
	ccm.Kill()
	old.editService("web", func(service *corev1.Service) { service.Finalizers = nil })
	old.deleteService("web")
	old.createService("web", retain, fromRanges(clients.ClientRange(1)))
	old.start(testbed.Command{})
	old.requireAt("web", lbu)
	nodePort := int(old.service("web").Spec.Ports[0].NodePort)
	old.awaitPage(from(1), func(page testbed.Page) bool { return page.Port == nodePort })
	old.awaitPages(from(1), nodes...)
	old.awaitCondition("web", "LoadBalancerInSync", "InSync")
	require.Len(t, old.Cloud.Snapshot().LoadBalancers, 1)

	t.Log("A Service of another cluster asks for it, and waits while it is in use.")
	bed, err := old.StartNeighbour(old.ctx, "next")
	old.must(err)
	next := &scene{Bed: bed, t: t, ctx: old.ctx, namespace: old.namespace}
	nextNodes := next.joinWorkers(2)
	next.start(testbed.Command{})
	traffic := old.StartTraffic(old.ctx, from(1))
	next.createService("site", keys{"adopt": lbu.Name}.set, fromRanges(clients.ClientRange(2)))
	require.Contains(
		t,
		next.awaitCondition("site", "LoadBalancerInSync", "CannotProvision").Message,
		"still in use by default/web",
	)
	old.awaitMorePages(traffic)
	require.Empty(t, traffic.Stop().Failures)
	require.Empty(t, next.service("site").Status.LoadBalancer.Ingress)

	t.Log("Once it is released, the same address reaches the new cluster alone.")
	old.deleteService("web")
	next.requireAt("site", lbu)
	next.awaitPages(from(2), nextNodes...)
	next.awaitRefused(from(1))
	next.awaitCondition("site", "LoadBalancerInSync", "InSync")

	t.Log("The old cluster has no claim left: its Service gets another LBU.")
	traffic = next.StartTraffic(next.ctx, from(2))
	old.createService("web")
	require.NotEqual(t, lbu.Name, old.awaitLBU("web").Name)
	old.deleteService("web")
	next.awaitMorePages(traffic)
	report := traffic.Stop()
	require.Empty(t, report.Failures)
	require.Zero(t, report.ByNode[nodes[0].Name]+report.ByNode[nodes[1].Name])

	t.Log("Its new owner does not retain it, so it goes with that Service, and takes its groups along.")
	groups := next.awaitLBU("site").GroupIDs
	next.deleteService("site")
	require.Empty(t, next.Cloud.Snapshot().LoadBalancers)
	next.await(func() error {
		for _, id := range append(groups, lbu.GroupIDs...) {
			if group, exists := next.Cloud.Group(id); exists {
				return fmt.Errorf("group %s is left, with the tags %v", group.Name, group.Tags)
			}
		}
		return nil
	})
}
