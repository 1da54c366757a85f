package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAControllerForOneClassLeavesEveryOtherServiceAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, slowCloud())
	nodes := s.joinWorkers(2)
	before := s.Cloud.Snapshot()
	ofClass := func(class string) func(*corev1.Service) {
		return func(service *corev1.Service) { service.Spec.LoadBalancerClass = &class }
	}
	others := []*corev1.Service{s.createService("classless"), s.createService("foreign", ofClass("example.com/other"))}
	s.start(testbed.Command{Args: []string{"--load-balancer-class=example.com/canary", "--classless-services=false"}})

	s.createService("canary", ofClass("example.com/canary"))
	s.awaitPages(testbed.Request{Host: s.awaitLBU("canary").DNSName, Port: 80}, nodes...)
	require.Equal(t, []string{"osc-ccm/load-balancer-cleanup"}, s.service("canary").Finalizers)
	s.deleteService("canary")
	s.requireCloudAsBefore(before)

	for _, other := range others {
		require.Equal(t, other, s.service(other.Name))
		require.Empty(t, s.listEvents("involvedObject.name="+other.Name))
	}
}
