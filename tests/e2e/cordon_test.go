package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestACordonedNodeLeavesBeforeItsRebootAndReturnsWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(3)
	s.start(testbed.Command{})
	s.createService("web")
	lbu := s.awaitLBU("web")
	request := testbed.Request{Host: lbu.DNSName, Port: 80}
	s.awaitPages(request, nodes...)
	patched := nodes[0]
	cordon := func(on bool) {
		s.must(s.UpdateNode(s.ctx, patched, func(node *corev1.Node) { node.Spec.Unschedulable = on }))
	}

	traffic := s.StartTraffic(s.ctx, request)
	cordon(true)
	s.await(func() error {
		if lbu, _ = s.Cloud.LoadBalancer(lbu.Name); len(lbu.Backends) != 2 {
			return fmt.Errorf("the backends are %v", lbu.Backends)
		}
		return nil
	})
	// As a drain does, let the request that the node may be answering end.
	s.awaitMorePages(traffic)
	served := traffic.Report().ByNode[patched.Name]
	s.must(s.Halt(s.ctx, patched))
	s.awaitMorePages(traffic)
	s.must(s.Boot(s.ctx, patched))
	s.awaitSweeps(2)
	require.Equal(t, served, traffic.Report().ByNode[patched.Name], "the node got requests while it was cordoned")

	cordon(false)
	s.awaitPage(request, func(page testbed.Page) bool { return page.Node == patched.Name })
	s.awaitMorePages(traffic)
	require.Empty(t, traffic.Stop().Failures)
	s.awaitPages(request, nodes...)
}
