package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// publishAs writes the addresses of a Service as another field manager, which then owns them alone.
func (s *scene) publishAs(manager, name string, addresses corev1.LoadBalancerStatus) {
	s.t.Helper()
	// A manager takes a field only by changing it.
	for _, status := range []corev1.LoadBalancerStatus{{}, addresses} {
		service := s.service(name)
		service.Status.LoadBalancer = status
		_, err := s.Client.CoreV1().Services(s.namespace).
			UpdateStatus(s.ctx, service, metav1.UpdateOptions{FieldManager: manager})
		s.must(err)
	}
}

func (s *scene) awaitService(name string, wanted func(*corev1.Service) bool) {
	s.t.Helper()
	s.await(func() error {
		if service := s.service(name); !wanted(service) {
			return fmt.Errorf("%s has the finalizers %v and the status %v", name, service.Finalizers, service.Status)
		}
		return nil
	})
}

func TestAnAddressThatAnotherManagerWroteIsClearedIfItIsDeadOrAnothers(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	nodes := s.joinWorkers(1)
	ccm := s.start(testbed.Command{})
	share, otherFinalizers := keys{"share": "edge"}.set, []string{"example.com/slow"}
	s.createService("held", func(service *corev1.Service) { service.Finalizers = otherFinalizers })
	s.createService("member", share)
	held, shared := s.awaitLBU("held"), s.awaitLBU("member")
	s.awaitCondition("member", "LoadBalancerInSync", "InSync")
	s.stopCleanly(ccm)

	s.publishAs("old-ccm", "held", s.service("held").Status.LoadBalancer)
	s.must(s.Client.CoreV1().Services(s.namespace).Delete(s.ctx, "held", metav1.DeleteOptions{}))
	address := s.service("member").Status.LoadBalancer
	s.createService("restored", share)
	s.publishAs("restore", "restored", address)
	s.start(testbed.Command{})

	s.awaitService("held", func(service *corev1.Service) bool {
		return slices.Equal(service.Finalizers, otherFinalizers)
	})
	require.Empty(t, s.service("held").Status.LoadBalancer.Ingress)
	require.NotContains(t, s.Cloud.Snapshot().LoadBalancers, held.Name)

	refusal := s.awaitCondition("restored", "LoadBalancerInSync", "CannotProvision")
	require.Contains(t, refusal.Message, "port 80 of the shared LBU is taken by Service default/member")
	s.awaitService("restored", func(service *corev1.Service) bool {
		return len(service.Status.LoadBalancer.Ingress) == 0
	})
	require.Equal(t, address, s.service("member").Status.LoadBalancer)
	s.awaitReach(shared.Name, nodes...)
}

func TestAServiceThatMovesToAnotherClassWhileNoControllerRunsIsCleanedUp(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	nodes := s.joinWorkers(1)
	before := s.Cloud.Snapshot()
	ccm := s.start(testbed.Command{})
	s.createService("web")
	lbu := s.awaitLBU("web")
	s.awaitReach(lbu.Name, nodes...)
	s.stopCleanly(ccm)

	// The API server lets the class change only together with the type.
	s.editService("web", func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeClusterIP })
	s.editService("web", func(service *corev1.Service) {
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
		service.Spec.LoadBalancerClass = new("example.com/other")
	})
	theirs := corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{Hostname: "theirs.invalid"}}}
	s.publishAs("other-controller", "web", theirs)
	plan, err := s.Run(s.ctx, testbed.Command{Args: []string{"plan", s.kubeconfigFlag()}})
	s.must(err)
	require.Contains(t, plan.Stdout, lbu.Name, plan.Stderr)

	s.start(testbed.Command{})
	s.awaitService("web", func(service *corev1.Service) bool { return len(service.Finalizers) == 0 })
	s.requireCloudAsBefore(before)
	require.Equal(t, theirs, s.service("web").Status.LoadBalancer)
	s.deleteService("web")
}
