package instances

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// addresses lists the primary address of the first NIC first, because Kubernetes takes the first one as the Node's.
// It leaves out the floating IP of the kube-api, which moves from one VM to another.
func addresses(vm *outscale.VM, floating netip.Addr) []v1.NodeAddress {
	ownsPublicIP := !floating.IsValid() || vm.PublicIP != floating
	var list addressList
	for _, nic := range vm.NICs {
		for _, address := range nic.Addresses {
			list.addIP(v1.NodeInternalIP, address.Private)
		}
	}
	list.addIP(v1.NodeInternalIP, vm.PrivateIP)
	if ownsPublicIP {
		list.addIP(v1.NodeExternalIP, vm.PublicIP)
	}
	list.add(v1.NodeInternalDNS, vm.PrivateDNS)
	list.add(v1.NodeHostName, vm.PrivateDNS)
	if ownsPublicIP {
		list.add(v1.NodeExternalDNS, vm.PublicDNS)
	}
	return list
}

// addressList skips addresses that are empty or that it has already.
type addressList []v1.NodeAddress

func (l *addressList) add(kind v1.NodeAddressType, address string) {
	entry := v1.NodeAddress{Type: kind, Address: address}
	if address != "" && !slices.Contains(*l, entry) {
		*l = append(*l, entry)
	}
}

func (l *addressList) addIP(kind v1.NodeAddressType, ip netip.Addr) {
	if ip.IsValid() {
		l.add(kind, ip.String())
	}
}
