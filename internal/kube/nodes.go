// Package kube matches Nodes with VMs, and writes conditions, labels and events.
package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Why a Node has no VM.
var (
	ErrOtherProvider = errors.New("its provider id does not name an Outscale VM")
	ErrNoMatch       = errors.New("no VM of the cluster has its name; " +
		"set the kubelet's --provider-id, or tag the VM " + cluster.TagNodeName)
)

// All returns the Nodes in an informer's cache.
func All(lister corelisters.NodeLister) []*v1.Node {
	all, _ := lister.List(labels.Everything()) // A lister fails only on a bad selector.
	return all
}

// MatchesByName reports whether only a Node's name can lead to its VM. RKE2 and K3s give their Nodes a provider id
// of their own, which names no machine, unless their built-in cloud controller is turned off.
func MatchesByName(node *v1.Node) bool {
	id := node.Spec.ProviderID
	return id == "" || strings.HasPrefix(id, "rke2://") || strings.HasPrefix(id, "k3s://")
}

// VMID returns the id of a Node's VM. With an Outscale provider id, the VM need not be in the snapshot.
// Otherwise it is the one VM of the cluster that has the Node's name.
func VMID(s inventory.Snapshot, node *v1.Node) (cluster.VMID, error) {
	id, err := findVM(s, node)
	if err != nil {
		return "", fmt.Errorf("node %s: %w", node.Name, err)
	}
	return id, nil
}

func findVM(s inventory.Snapshot, node *v1.Node) (cluster.VMID, error) {
	if id, ok := cluster.ParseProviderID(node.Spec.ProviderID); ok {
		return id, nil
	}
	if !MatchesByName(node) {
		return "", fmt.Errorf("%w: %q", ErrOtherProvider, node.Spec.ProviderID)
	}
	matches := named(s, node.Name)
	if len(matches) == 1 {
		return matches[0].ID, nil
	}
	err := ErrNoMatch
	if len(matches) > 1 {
		err = fmt.Errorf("VMs %s and %s both have its name; set the kubelet's --provider-id",
			matches[0].ID, matches[1].ID)
	}
	if node.Spec.ProviderID != "" {
		err = fmt.Errorf("%w: %q, and %w", ErrOtherProvider, node.Spec.ProviderID, err)
	}
	return "", err
}

// named returns the cluster's VMs that fit a name best: by their private DNS name, else by their name tag,
// else by the short form of either.
func named(s inventory.Snapshot, name string) []*outscale.VM {
	short := name + "."
	for _, fits := range []func(*outscale.VM) bool{
		func(vm *outscale.VM) bool { return vm.PrivateDNS == name },
		func(vm *outscale.VM) bool { return vm.Tags[cluster.TagNodeName] == name },
		func(vm *outscale.VM) bool {
			return strings.HasPrefix(vm.PrivateDNS, short) || strings.HasPrefix(vm.Tags[cluster.TagNodeName], short)
		},
	} {
		matches := s.VMs.Where(func(vm *outscale.VM) bool { return fits(vm) && s.Cluster.Owns(vm.Tags) })
		if len(matches) > 0 {
			return matches
		}
	}
	return nil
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
func ReadyCondition(node *v1.Node) v1.NodeCondition { return NodeCondition(node, v1.NodeReady) }

// IsReady reports whether a Node is Ready.
func IsReady(node *v1.Node) bool { return ReadyCondition(node).Status == v1.ConditionTrue }

// HasTaint reports whether a Node has a taint with a key.
func HasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

// IsUninitialized reports whether a Node still waits for its cloud provider.
func IsUninitialized(node *v1.Node) bool {
	return HasTaint(node, cloudproviderapi.TaintExternalCloudProvider)
}

// Reference returns the subject of a Node's events.
func Reference(node *v1.Node) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
}

// NewestFirst orders Nodes by their creation, and then by name.
func NewestFirst(a, b *v1.Node) int {
	return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
