package testbed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// Await calls check until it returns nil. If the patience or the context ends first, it returns check's last error.
func Await(ctx context.Context, patience time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		}
	}
}

// LoadBalancerService returns a Service to create in the default namespace. Its ports are named p80, p443 and so on.
func LoadBalancerService(name string, ports ...int32) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port})
	}
	return service
}

// LoadBalancerOf returns the LBU at the first address in a Service's status.
func (b *Bed) LoadBalancerOf(service *corev1.Service) (simulator.LoadBalancer, error) {
	for _, entry := range service.Status.LoadBalancer.Ingress {
		if lbu, ok := b.Cloud.LoadBalancerAt(cmp.Or(entry.Hostname, entry.IP)); ok {
			return lbu, nil
		}
	}
	return simulator.LoadBalancer{}, fmt.Errorf(
		"no LBU is at an address of Service %s, whose conditions are %v",
		service.Name,
		service.Status.Conditions,
	)
}

// ServedBy returns an error unless a round of requests is answered by exactly these nodes.
func (b *Bed) ServedBy(ctx context.Context, req Request, nodes ...Node) error {
	have, err := b.NodesServing(ctx, req)
	want := make([]string, len(nodes))
	for i, node := range nodes {
		want[i] = node.Name
	}
	if slices.Sort(want); err == nil && !slices.Equal(have, want) {
		err = fmt.Errorf("port %d is served by %v, not by %v", req.Port, have, want)
	}
	return err
}

// Events returns the messages of the events with a reason on any object of a name, oldest first.
func (b *Bed) Events(ctx context.Context, name, reason string) ([]string, error) {
	selector := fields.Set{"involvedObject.name": name, "reason": reason}
	list, err := b.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	messages := make([]string, len(list.Items))
	for i, event := range list.Items {
		messages[i] = event.Message
	}
	return messages, nil
}
