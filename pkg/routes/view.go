package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// errUnsettled marks a problem that the next reads may well end.
var errUnsettled = errors.New("waiting for the Outscale API")

// view is all that the plan depends on.
type view struct {
	inventory.Snapshot
	clusterCIDR netip.Prefix
	// claims are those of the Nodes on Outscale, newest first.
	claims []*claim
	// owners has the claim that holds each pod CIDR.
	owners  map[netip.Prefix]*claim
	members sets.Set[cluster.VMID]
	// podGroup is nil if there is none.
	podGroup *outscale.Group

	holders  map[cluster.NICID]cluster.VMID
	wereOurs sets.Set[cluster.VMID]
	// lost are the routes that name no VM and are proven dead.
	lost   sets.Set[placedRoute]
	nicErr error
	// routed are the Nodes that this process has seen with all their routes.
	routed sets.Set[types.UID]
	// departing is true while it is too early to tell whether any Node will be left.
	departing bool
}

// claim is what one Node asks of the network.
type claim struct {
	node *v1.Node
	// pods is the zero range until the Node has an IPv4 pod CIDR.
	pods netip.Prefix
	// vm is set only if it is in the cluster's Net and has its NIC.
	vm *outscale.VM
	// err is why the pod CIDR cannot be routed.
	err error
}

func (c *claim) routable() bool { return c.pods.IsValid() && c.err == nil }

func newView(s inventory.Snapshot, clusterCIDR netip.Prefix, all []*v1.Node) view {
	v := view{
		Snapshot: s, clusterCIDR: clusterCIDR,
		owners: map[netip.Prefix]*claim{}, members: sets.New[cluster.VMID](), lost: sets.New[placedRoute](),
	}
	if groups := v.OwnGroups(cluster.PodGroup); len(groups) > 0 {
		v.podGroup = groups[0]
	}
	for id, vm := range s.VMs {
		if s.InCluster(vm) {
			v.members.Insert(id)
		}
	}
	// A replacement can get a pod CIDR while the old Node is still listed.
	for _, node := range slices.SortedFunc(slices.Values(all), kube.NewestFirst) {
		v.addClaim(node)
	}
	return v
}

func (v *view) addClaim(node *v1.Node) {
	c := &claim{node: node, pods: podCIDR(node)}
	id, err := kube.VMID(v.Snapshot, node)
	if errors.Is(err, kube.ErrOtherProvider) {
		return
	}
	v.claims = append(v.claims, c)
	switch vm := v.VMs[id]; {
	case err != nil:
		c.err = err
	case v.Gone.Has(id):
		c.err = fmt.Errorf("its VM %s is gone", id)
		return
	case vm == nil || len(vm.NICs) == 0:
		c.err = fmt.Errorf("%w to show VM %s and its NIC", errUnsettled, id)
	case vm.Net != v.Net:
		c.err = fmt.Errorf("its VM %s is outside the cluster's Net, %s", id, v.Net)
	default:
		c.vm = vm
		v.members.Insert(id)
	}
	switch owner := v.owners[c.pods]; {
	case !c.pods.IsValid():
	case !network.Covers(v.clusterCIDR, c.pods):
		c.err = fmt.Errorf("its pod CIDR %s is outside --cluster-cidr %s; give osc-ccm the range that kube-controller-manager has", c.pods, v.clusterCIDR)
	case owner != nil:
		c.err = fmt.Errorf("node %s has the same pod CIDR, %s; delete one of the two Nodes", owner.node.Name, c.pods)
	default:
		v.owners[c.pods] = c
	}
}

func podCIDR(node *v1.Node) netip.Prefix {
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			return prefix.Masked()
		}
	}
	return netip.Prefix{}
}

// vmOf returns the VM that a route leads or last led to, if that is known.
func (v *view) vmOf(route outscale.Route) cluster.VMID {
	return cmp.Or(route.VM, v.holders[route.NIC])
}

// mayTargetStoppedVM reports whether a route that names nothing could be that of a stopped VM:
// the Node's own, or one of another cluster or of someone's router.
func (v *view) mayTargetStoppedVM(route outscale.Route) bool {
	owner := v.owners[route.Destination]
	return v.VMs.Any(func(vm *outscale.VM) bool {
		routes := !v.members.Has(vm.ID) && (!vm.SourceDestChecked || v.Cluster.IsForeign(vm.Tags))
		return vm.State != outscale.VMRunning && (routes || owner != nil && owner.vm == vm)
	})
}

// routeOwner is whose a route inside the cluster CIDR is.
type routeOwner int

const (
	foreign routeOwner = iota
	// unproven leads nowhere that the API shows, and is not proven dead either.
	unproven
	// ours leads to a VM of the cluster.
	ours
	dead
)

func (v *view) ownerOf(route placedRoute) routeOwner {
	switch id := v.vmOf(route.Route); {
	case !route.ToVM():
		return foreign
	case v.members.Has(id):
		return ours
	case v.VMs[id] != nil:
		return foreign
	case v.Gone.Has(id) || v.lost.Has(route):
		return dead
	default:
		return unproven
	}
}

// wasRouted reports whether a Node has had its routes. Its condition carries that over a restart.
func (v *view) wasRouted(node *v1.Node) bool {
	return v.routed.Has(node.UID) || hasCondition(node, v1.ConditionFalse, reasonRouted)
}
