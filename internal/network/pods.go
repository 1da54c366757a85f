package network

import (
	"fmt"
	"net/netip"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The hops that only pods meet.
const (
	HopPodCIDR         HopKind = "pod CIDR"
	HopSourceDestCheck HopKind = "source/destination check"
)

// TableOfVM returns the route table that serves a VM's primary NIC, or nil.
func TableOfVM(s inventory.Snapshot, vm *outscale.VM) *outscale.RouteTable {
	return TableOf(s, &outscale.Subnet{ID: vm.Subnet, Net: vm.Net})
}

// LeadsTo reports whether a route ends on a VM's primary NIC. A read may name the NIC, the VM or both.
func LeadsTo(route outscale.Route, vm *outscale.VM) bool {
	if route.NIC == "" {
		return route.VM == vm.ID
	}
	return len(vm.NICs) > 0 && route.NIC == vm.NICs[0].ID
}

// AllowsPods reports whether the carried groups allow TCP and UDP on every port with a whole range.
// Rules that name a group do not count, because a pod's address belongs to no NIC.
func AllowsPods(
	groups inventory.Set[cluster.GroupID, outscale.Group],
	carried []cluster.GroupID,
	flow outscale.Flow,
	pods netip.Prefix,
) bool {
	allows := func(protocol outscale.IPProtocol) bool {
		return hasRule(groups, carried, func(rule outscale.Rule) bool {
			return rule.Flow == flow && Covers(rule.Range, pods) && coversEveryPort(rule, protocol)
		})
	}
	return allows(outscale.TCP) && allows(outscale.UDP)
}

func coversEveryPort(rule outscale.Rule, protocol outscale.IPProtocol) bool {
	if rule.Protocol != protocol {
		return rule.Protocol == outscale.AnyProtocol
	}
	return rule.From == outscale.AnyPort || (rule.From <= 1 && rule.To == 65535)
}

// PodsToVM judges one node's share of the pod network: the way from each table to its pod CIDR, and its own way out.
// If that is open for every node, any pod reaches any other, so no pair needs a path of its own.
func PodsToVM(
	s inventory.Snapshot,
	clusterCIDR netip.Prefix,
	tables []cluster.RouteTableID,
	vm *outscale.VM,
	pods netip.Prefix,
) Path {
	w := newWalk(s, clusterCIDR.String(), string(vm.ID), outscale.AnyPort)
	w.checkRunning(vm)
	w.checkPodGroups(HopGroupsOut, vm, outscale.Outbound, clusterCIDR, "no rule lets all traffic out to %s")
	for _, table := range tables {
		w.checkPodRoute(s.RouteTables[table], vm, pods)
	}
	if vm.SourceDestChecked {
		w.stop(HopSourceDestCheck, string(vm.ID), "it is on, so the VM drops its pods' packets", "turn it off")
	} else {
		w.pass(HopSourceDestCheck, string(vm.ID))
	}
	w.checkPodGroups(HopGroupsIn, vm, outscale.Inbound, clusterCIDR, "no rule admits all traffic from %s")
	return w.Path
}

func (w *walk) checkPodGroups(
	kind HopKind,
	vm *outscale.VM,
	flow outscale.Flow,
	clusterCIDR netip.Prefix,
	problem string,
) {
	if AllowsPods(w.cloud.Groups, vm.Groups, flow, clusterCIDR) {
		w.pass(kind, cluster.Join(vm.Groups))
		return
	}
	w.stop(kind, cluster.Join(vm.Groups), fmt.Sprintf(problem, clusterCIDR),
		fmt.Sprintf("give the VM the group %s, with that rule", w.cloud.Cluster.GroupName(cluster.PodGroup)))
}

func (w *walk) checkPodRoute(table *outscale.RouteTable, vm *outscale.VM, pods netip.Prefix) {
	id := string(table.ID)
	for _, route := range table.Routes {
		isNarrower := route.Destination != pods && Covers(pods, route.Destination)
		if isNarrower && !LeadsTo(route, vm) {
			problem := fmt.Sprintf("it sends %s, part of the node's pod CIDR, to %s",
				route.Destination, targetOf(route))
			w.stop(HopRouteTable, id, problem, "delete that route")
			return
		}
	}
	best, _ := bestRoute(table, pods)
	switch {
	case LeadsTo(best, vm):
		w.pass(HopRouteTable, id)
	case best.Destination == pods:
		problem := fmt.Sprintf("it sends %s to %s", pods, targetOf(best))
		w.stop(HopRouteTable, id, problem, "point that route at the VM's primary NIC")
	default:
		w.stop(HopRouteTable, id, "it has no route for the node's pod CIDR", "add one to the VM's primary NIC")
	}
}
