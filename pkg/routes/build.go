package routes

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// desired is what the Nodes ask of the network.
type desired struct {
	clusterCIDR netip.Prefix
	// nodes has all Nodes, the newest first. A replacement can get a pod CIDR while the old Node is still listed.
	nodes []desiredNode
}

type desiredNode struct {
	*v1.Node
	// podCIDR is the zero range until the Node has an IPv4 pod CIDR.
	podCIDR netip.Prefix
}

// build reads the Nodes. It is pure.
func build(nodes []*v1.Node, clusterCIDR netip.Prefix) desired {
	d := desired{clusterCIDR: clusterCIDR}
	for _, node := range slices.SortedFunc(slices.Values(nodes), kube.NewestFirst) {
		d.nodes = append(d.nodes, desiredNode{Node: node, podCIDR: ipv4PodCIDR(node)})
	}
	return d
}

func ipv4PodCIDR(node *v1.Node) netip.Prefix {
	for _, text := range node.Spec.PodCIDRs {
		prefix, err := netip.ParsePrefix(text)
		if err == nil && prefix.Addr().Is4() {
			return prefix.Masked()
		}
	}
	return netip.Prefix{}
}
