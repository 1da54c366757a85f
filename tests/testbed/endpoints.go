package testbed

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryapply "k8s.io/client-go/applyconfigurations/discovery/v1"
	"k8s.io/client-go/tools/cache"
)

// The API server refuses endpoints on loopback. These addresses are reserved
// for documentation, and nothing dials them.
var endpointAddresses = netip.MustParsePrefix("192.0.2.0/24")

// SetEndpoints says which nodes run a ready pod of a Service, and writes its
// EndpointSlice. Until it is called, every node answers as if it ran one, and
// there is no EndpointSlice.
func (b *Bed) SetEndpoints(ctx context.Context, service *corev1.Service, nodes ...Node) error {
	slice := discoveryapply.EndpointSlice(service.Name, service.Namespace).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: service.Name}).
		WithAddressType(discoveryv1.AddressTypeIPv4)
	names, addr := make([]string, len(nodes)), endpointAddresses.Addr()
	for i, node := range nodes {
		if addr = addr.Next(); !endpointAddresses.Contains(addr) {
			addr = endpointAddresses.Addr().Next()
		}
		names[i] = node.Name
		slice.WithEndpoints(discoveryapply.Endpoint().WithAddresses(addr.String()).WithNodeName(node.Name).
			WithConditions(discoveryapply.EndpointConditions().WithReady(true).WithServing(true)))
	}
	b.proxy.setEndpoints(cache.MetaObjectToName(service), names)
	_, err := b.Client.DiscoveryV1().
		EndpointSlices(service.Namespace).
		Apply(ctx, slice, metav1.ApplyOptions{FieldManager: "testbed", Force: true})
	return err
}
