package routes

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// target is what the cloud should look like: each table has a route to each routable node, and the kept routes.
type target struct {
	clusterCIDR netip.Prefix
	// nodes are the Nodes on Outscale, the oldest first.
	nodes []*targetNode
	// nodeOf has the Node that holds each pod CIDR.
	nodeOf map[netip.Prefix]*targetNode
	// tables has the Nodes that each route table serves.
	tables map[cluster.RouteTableID][]*v1.Node
	// kept are the routes that stay as they are.
	kept sets.Set[tableRoute]
	// needsPodGroup is true if the security groups of some node are closed to the pods.
	needsPodGroup bool

	// problems are what no step can cure, by the name of the Node.
	problems map[string]error
	// vmsWithoutNode are the running VMs whose routes stay only because no Node is left.
	vmsWithoutNode []cluster.VMID
}

type targetNode struct {
	desiredNode
	// vm is nil unless it is in the cluster's Net and has its NIC.
	vm *outscale.VM
	// err is why the pod CIDR cannot be routed.
	err error
}

func (n *targetNode) isRoutable() bool { return n.podCIDR.IsValid() && n.err == nil }

// route leads to the primary NIC, because the API takes no VM with several NICs as a target. It is also the only NIC
// whose source/destination check can be turned off.
func (n *targetNode) route() outscale.Route {
	return outscale.Route{Destination: n.podCIDR, VM: n.vm.ID, NIC: n.vm.NICs[0].ID}
}

func (t target) routableNodes() []*targetNode { return lists.Select(t.nodes, (*targetNode).isRoutable) }

func (t target) sortedTables() []cluster.RouteTableID { return slices.Sorted(maps.Keys(t.tables)) }

// resolve matches Nodes with VMs and route tables, and decides which routes must be left alone. It is pure.
func resolve(d desired, a actual) target {
	t := target{
		clusterCIDR: d.clusterCIDR,
		nodeOf:      map[netip.Prefix]*targetNode{},
		tables:      map[cluster.RouteTableID][]*v1.Node{},
		kept:        sets.New[tableRoute](),
		problems:    map[string]error{},
	}
	for _, node := range d.nodes {
		t.addNode(node, a)
	}
	slices.Reverse(t.nodes)

	for _, node := range t.nodes {
		if node.vm != nil {
			t.addTableOf(node, a)
		}
		if node.podCIDR.IsValid() && node.err != nil {
			t.problems[node.Name] = node.err
		}
		if node.isRoutable() && !admitsPods(node.vm, d.clusterCIDR, a) {
			t.needsPodGroup = true
		}
	}

	for _, route := range a.routes {
		if t.mustKeep(route, a) {
			t.kept.Insert(route)
		}
	}
	return t
}

// addNode gives a pod CIDR to the first Node that asks for it.
func (t *target) addNode(wanted desiredNode, a actual) {
	vm, err := a.vmOfNode(wanted.Node)
	if errors.Is(err, kube.ErrOtherProvider) {
		return
	}
	node := &targetNode{desiredNode: wanted, vm: vm, err: err}
	t.nodes = append(t.nodes, node)
	if !node.podCIDR.IsValid() || errors.Is(err, errVMGone) {
		return
	}

	holder := t.nodeOf[node.podCIDR]
	switch {
	case !network.Covers(t.clusterCIDR, node.podCIDR):
		node.err = fmt.Errorf(
			"its pod CIDR %s is outside --cluster-cidr %s; give osc-ccm the range that kube-controller-manager has",
			node.podCIDR, t.clusterCIDR)
	case holder != nil:
		node.err = fmt.Errorf("node %s has the same pod CIDR, %s; delete one of the two Nodes",
			holder.Name, node.podCIDR)
	default:
		t.nodeOf[node.podCIDR] = node
	}
}

func (t *target) addTableOf(node *targetNode, a actual) {
	table := network.TableOfVM(a.Snapshot, node.vm)
	if table == nil {
		t.problems[node.Name] = fmt.Errorf("%w to show the route table of %s", errWaiting, node.vm.Subnet)
		return
	}
	t.tables[table.ID] = append(t.tables[table.ID], node.Node)
}

// admitsPods reports whether a VM is open to the pods, in both directions, without the help of our own group.
func admitsPods(vm *outscale.VM, clusterCIDR netip.Prefix, a actual) bool {
	groups := vm.Groups
	if own := a.podGroup(); own != nil {
		groups = lists.Without(groups, []cluster.GroupID{own.ID})
	}
	return network.AllowsPods(a.Groups, groups, outscale.Inbound, clusterCIDR) &&
		network.AllowsPods(a.Groups, groups, outscale.Outbound, clusterCIDR)
}

// podGroup returns our security group that admits the pods, or nil if there is none.
func (a actual) podGroup() *outscale.Group {
	groups := a.OwnGroups(cluster.PodGroup)
	if len(groups) == 0 {
		return nil
	}
	return groups[0]
}

// routeClass says what a route inside the cluster CIDR leads to.
type routeClass int

const (
	// foreign leads to something that is not of this cluster.
	foreign routeClass = iota
	// unconfirmed leads to nothing that the API shows, but its target is not proven to be gone.
	unconfirmed
	// ours leads to a VM of the cluster.
	ours
	// dead leads to a target that is proven to be gone.
	dead
)

func (a actual) classOf(route tableRoute) routeClass {
	id := a.vmOfRoute(route)
	switch {
	case !route.ToVM():
		return foreign
	case a.members.Has(id):
		return ours
	case a.VMs[id] != nil:
		return foreign
	case a.Gone.Has(id) || a.deadRoutes.Has(route):
		return dead
	default:
		return unconfirmed
	}
}

// mustKeep reports whether a route must stay as it is. If that is a problem, it records the problem.
func (t *target) mustKeep(route tableRoute, a actual) bool {
	node := t.nodeOf[route.Destination]
	if node == nil {
		return t.mustKeepUnclaimed(route, a)
	}
	if !node.isRoutable() {
		return true
	}
	if network.LeadsTo(route.Route, node.vm) {
		return false
	}

	class := a.classOf(route)
	// A live Node need not wait for the proof that a VM of ours, which the API no longer lists, is gone.
	wasOurs := class == unconfirmed && a.knownMembers.Has(a.vmOfRoute(route))
	if class == ours || class == dead || wasOurs {
		return false
	}
	if err := conflict(route, node, a); err != nil && t.tables[route.table] != nil {
		t.problems[node.Name] = err
	}
	return true
}

// mustKeepUnclaimed is mustKeep for a route whose destination is the pod CIDR of no Node.
func (t *target) mustKeepUnclaimed(route tableRoute, a actual) bool {
	class := a.classOf(route)
	if class != ours {
		return class != dead
	}
	vm := a.VMs[a.vmOfRoute(route)]
	if vm.State != outscale.VMRunning {
		return false
	}
	// Pods outlive their Node, and deleting every Node is more likely a mistake than a scale-down.
	if len(t.nodes) == 0 {
		t.vmsWithoutNode = lists.AppendNew(t.vmsWithoutNode, vm.ID)
		return true
	}
	return a.nodeJustDeleted
}

// conflict explains why a route that we may not change keeps a Node from being routed.
func conflict(route tableRoute, node *targetNode, a actual) error {
	switch {
	case a.classOf(route) == foreign:
		return fmt.Errorf("%s sends its pod CIDR %s to %s, which is not of this cluster; "+
			"delete that route, or give each cluster a range of its own",
			route.table, route.Destination, route.Target())
	case route.NIC != "" && a.nicErr != nil:
		return fmt.Errorf("cannot tell whether %s, the target of %s in %s, is gone: %w",
			route.NIC, route.Destination, route.table, a.nicErr)
	case route.Target() == "" && node.vm.State != outscale.VMRunning:
		// The API may hide the target of a route while its VM is stopped, so this is probably the Node's own route.
		return nil
	default:
		return fmt.Errorf(
			"%w to prove that the former target of %s in %s is gone; if it is, you can delete that route",
			errWaiting, route.Destination, route.table)
	}
}
