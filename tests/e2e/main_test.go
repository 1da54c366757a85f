// Package e2e drives the real osc-ccm binary, against a real Kubernetes API server and the simulator.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// patience bounds every wait. It is long because it only matters when a test fails.
const patience = 2 * time.Minute

// scene is a test bed that belongs to one test, and fails it on any error.
type scene struct {
	*testbed.Bed
	t   *testing.T
	ctx context.Context
	// namespace is where its Services are.
	namespace string
}

// newScene starts a bed with no node and no osc-ccm. The cloud allows only what the shipped EIM policy does, and the
// test fails if RBAC refuses any request of a ServiceAccount.
func newScene(t *testing.T, options testbed.Options) *scene {
	t.Helper()
	bed, err := testbed.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, bed.Close()) })
	require.NoError(t, bed.UseShippedPolicy())
	s := &scene{Bed: bed, t: t, ctx: t.Context(), namespace: metav1.NamespaceDefault}
	t.Cleanup(s.assertNothingWasForbidden)
	return s
}

// inNewNamespace creates a namespace, and returns the same scene with its Services there.
func (s *scene) inNewNamespace(name string) *scene {
	s.t.Helper()
	_, err := s.Client.CoreV1().
		Namespaces().
		Create(s.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	s.must(err)
	other := *s
	other.namespace = name
	return &other
}

// start starts the controller with the shipped RBAC, and prints the end of its log if the test fails.
func (s *scene) start(command testbed.Command) *testbed.Process {
	s.t.Helper()
	process, err := s.StartCCM(s.withShippedRights(command))
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		if logs := process.Logs(); s.t.Failed() {
			s.t.Logf("osc-ccm's log ends:\n%s", logs[max(len(logs)-8000, 0):])
		}
	})
	return process
}

func (s *scene) must(err error) {
	s.t.Helper()
	require.NoError(s.t, err)
}

// await waits until check returns nil.
func (s *scene) await(check func() error) {
	s.t.Helper()
	s.must(testbed.Await(s.ctx, patience, check))
}

func (s *scene) joinWorkers(count int) []testbed.Node {
	s.t.Helper()
	nodes, err := s.JoinWorkers(s.ctx, count)
	s.must(err)
	return nodes
}

func (s *scene) join(spec testbed.NodeSpec) testbed.Node {
	s.t.Helper()
	node, err := s.Join(s.ctx, spec)
	s.must(err)
	return node
}

// createService creates a LoadBalancer Service, on port 80 unless an edit says otherwise.
func (s *scene) createService(name string, edits ...func(*corev1.Service)) *corev1.Service {
	s.t.Helper()
	service := testbed.LoadBalancerService(name, 80)
	service.Namespace = s.namespace
	for _, edit := range edits {
		edit(service)
	}
	service, err := s.Client.CoreV1().Services(service.Namespace).Create(s.ctx, service, metav1.CreateOptions{})
	s.must(err)
	return service
}

func (s *scene) service(name string) *corev1.Service {
	s.t.Helper()
	service, err := s.Client.CoreV1().Services(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	s.must(err)
	return service
}

func (s *scene) editService(name string, edits ...func(*corev1.Service)) {
	s.t.Helper()
	s.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service := s.service(name)
		for _, edit := range edits {
			edit(service)
		}
		_, err := s.Client.CoreV1().Services(service.Namespace).Update(s.ctx, service, metav1.UpdateOptions{})
		return err
	}))
}

// deleteService returns once the finalizer has let the Service go.
func (s *scene) deleteService(name string) {
	s.t.Helper()
	services := s.Client.CoreV1().Services(s.namespace)
	s.must(services.Delete(s.ctx, name, metav1.DeleteOptions{}))
	s.await(func() error {
		service, err := services.Get(s.ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(err, fmt.Errorf("the Service still exists: %v", service.Status.Conditions))
	})
}

// onPorts sets a Service's ports, and keeps the node ports of those that stay.
func onPorts(numbers ...int32) func(*corev1.Service) {
	return func(service *corev1.Service) {
		old := service.Spec.Ports
		service.Spec.Ports = testbed.LoadBalancerService("", numbers...).Spec.Ports
		for i, port := range service.Spec.Ports {
			if j := slices.IndexFunc(old, func(p corev1.ServicePort) bool { return p.Port == port.Port }); j >= 0 {
				service.Spec.Ports[i].NodePort = old[j].NodePort
			}
		}
	}
}

// awaitLBU waits for a Service's first address, and returns the LBU there.
func (s *scene) awaitLBU(name string) (lbu simulator.LoadBalancer) {
	s.t.Helper()
	s.await(func() (err error) {
		lbu, err = s.LoadBalancerOf(s.service(name))
		return err
	})
	return lbu
}

// awaitPages waits until a round of requests is answered by exactly these nodes.
func (s *scene) awaitPages(request testbed.Request, nodes ...testbed.Node) {
	s.t.Helper()
	s.await(func() error { return s.ServedBy(s.ctx, request, nodes...) })
}

// awaitCondition waits until a condition of a Service has a reason, and returns it.
func (s *scene) awaitCondition(name, kind, reason string) (condition metav1.Condition) {
	s.t.Helper()
	s.await(func() error {
		conditions := s.service(name).Status.Conditions
		if found := meta.FindStatusCondition(conditions, kind); found != nil && found.Reason == reason {
			condition = *found
			return nil
		}
		return fmt.Errorf("the conditions of %s are %v", name, conditions)
	})
	return condition
}

// awaitEvent waits for events with a reason on an object of that name, and returns their messages.
func (s *scene) awaitEvent(name, reason string) (messages []string) {
	s.t.Helper()
	s.await(func() (err error) {
		if messages, err = s.Events(s.ctx, name, reason); err == nil && len(messages) == 0 {
			err = fmt.Errorf("%s has no event %s", name, reason)
		}
		return err
	})
	return messages
}

// listEvents returns the events of the namespace that match a field selector. It leaves out the API server's own, such
// as the warning that it raises when it sees a new Service before that Service's IPAddress.
func (s *scene) listEvents(selector string) []corev1.Event {
	s.t.Helper()
	selector += ",reportingComponent!=ipallocator-repair-controller"
	events, err := s.Client.CoreV1().Events(s.namespace).List(s.ctx, metav1.ListOptions{FieldSelector: selector})
	s.must(err)
	return events.Items
}
