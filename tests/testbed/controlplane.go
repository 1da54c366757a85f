package testbed

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// MakeHostAWorker gives the Host a worker's groups, so that osc-ccm does not count it as a
// control plane, and every control plane can be replaced while osc-ccm runs.
func (b *Bed) MakeHostAWorker() {
	b.Cloud.EditVM(b.Host.ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = b.Cluster.Worker(0).GroupIDs })
}

// EndpointFlags returns the given flags, and the one that lets osc-ccm verify the stand-in API servers.
func (b *Bed) EndpointFlags(flags ...string) ([]string, error) {
	ca, err := b.CAFile()
	return append(flags, "--control-plane-ca-file="+ca), err
}

// KubeAPIRequest is what a kubelet on a VM sends to the kube-api endpoint.
func KubeAPIRequest(from simulator.VM, endpoint netip.Addr) Request {
	return Request{
		Host:       endpoint.String(),
		Port:       simulator.KubeAPIPort,
		From:       from.IP(),
		TLS:        true,
		ServerName: APIServerName,
	}
}

// EndpointService returns the Service that carries the status of the kube-api endpoint.
func (b *Bed) EndpointService(ctx context.Context) (*corev1.Service, error) {
	return b.Client.CoreV1().Services(metav1.NamespaceSystem).Get(ctx, "kube-api-endpoint", metav1.GetOptions{})
}

// EndpointCondition returns a condition of that Service, or the zero condition while there is none.
func (b *Bed) EndpointCondition(ctx context.Context, kind string) metav1.Condition {
	if service, err := b.EndpointService(ctx); err == nil {
		if condition := meta.FindStatusCondition(service.Status.Conditions, kind); condition != nil {
			return *condition
		}
	}
	return metav1.Condition{}
}

// Cordon marks a Node unschedulable, as Cluster API does before it drains it.
func (b *Bed) Cordon(ctx context.Context, node Node) error {
	return b.UpdateNode(ctx, node, func(object *corev1.Node) { object.Spec.Unschedulable = true })
}

// LoseProbe makes a running stand-in API server cut the next direct probe. The result reports whether it has.
func (b *Bed) LoseProbe(vmID string) (lost func() bool) {
	var s *server
	b.proxy.update(vmID, func(g *guest) { s = g.servers[simulator.KubeAPIPort] })
	s.losing.Store(true)
	return func() bool { return !s.losing.Load() }
}
