// Package nodes matches Kubernetes Nodes with VMs and reads their state.
package nodes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Why a Node has no VM.
var (
	ErrOtherProvider = errors.New("its provider id does not name an Outscale VM")
	ErrNoMatch       = errors.New("no VM of the cluster has its name; set the kubelet's --provider-id, or tag the VM " + cluster.TagNodeName)
)

// VMID returns the id of a Node's VM. With a provider id, the VM need not be in the snapshot.
// Without, it is the one VM of the cluster with that private DNS name or, failing that, that name tag.
func VMID(s inventory.Snapshot, node *v1.Node) (cluster.VMID, error) {
	if node.Spec.ProviderID != "" {
		id, ok := cluster.ParseProviderID(node.Spec.ProviderID)
		if !ok {
			return "", fmt.Errorf("node %s: %w: %q", node.Name, ErrOtherProvider, node.Spec.ProviderID)
		}
		return id, nil
	}
	matches := s.VMs.Where(func(vm *outscale.VM) bool { return vm.PrivateDNS == node.Name && s.Cluster.Owns(vm.Tags) })
	if len(matches) == 0 {
		matches = s.VMs.Where(func(vm *outscale.VM) bool {
			return vm.Tags[cluster.TagNodeName] == node.Name && s.Cluster.Owns(vm.Tags)
		})
	}
	switch len(matches) {
	case 0:
		return "", fmt.Errorf("node %s: %w", node.Name, ErrNoMatch)
	case 1:
		return matches[0].ID, nil
	default:
		return "", fmt.Errorf("node %s: VMs %s and %s both have its name; set the kubelet's --provider-id", node.Name, matches[0].ID, matches[1].ID)
	}
}

// ProviderVMs returns the VMs that the provider ids of Nodes name, for Inventory.Track.
func ProviderVMs(nodes []*v1.Node) []cluster.VMID {
	var ids []cluster.VMID
	for _, node := range nodes {
		if id, ok := cluster.ParseProviderID(node.Spec.ProviderID); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// ReadyCondition returns a Node's Ready condition, or the zero condition.
func ReadyCondition(node *v1.Node) v1.NodeCondition {
	i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady })
	if i < 0 {
		return v1.NodeCondition{}
	}
	return node.Status.Conditions[i]
}

// IsReady reports whether a Node is Ready.
func IsReady(node *v1.Node) bool { return ReadyCondition(node).Status == v1.ConditionTrue }

// NewestFirst orders Nodes by their creation, and then by name.
func NewestFirst(a, b *v1.Node) int {
	return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
