package routes

import (
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Leftovers reads the cloud afresh and returns the plan that removes the cluster's routes and its pods' group.
// While any VM of the cluster runs, it removes only routes whose target is proven gone.
// With the zero range it removes no route. nodes may be nil; they show which untagged VMs are the cluster's.
func Leftovers(ctx context.Context, inv *inventory.Inventory, clusterCIDR netip.Prefix, nodes []*v1.Node) (change.Plan, error) {
	o := newObserver(inv, clusterCIDR)
	if err := o.look(ctx, nodes, 0); err != nil {
		return change.Plan{}, err
	}
	var p change.Plan
	v := o.view(nodes)
	if v.VMs.Any(func(vm *outscale.VM) bool { return v.members.Has(vm.ID) && vm.State == outscale.VMRunning }) {
		for _, route := range routesIn(v.Snapshot, clusterCIDR) {
			if v.ownerOf(route) == dead {
				p.Add(change.DeleteRoute{Table: route.table, Destination: route.Destination}, "its target is gone")
			}
		}
		return p, nil
	}
	if err := inv.Refresh(ctx, inventory.Subnets, time.Time{}); err != nil {
		return change.Plan{}, err
	}
	// No VM may be left to vouch for the reads, but seeing the cluster's Net does.
	o.patience = 0
	o.noteDangling(ctx, v)
	return planRemoval(o.view(nodes)), o.nicErr
}

// planRemoval is the plan for a cluster of which no VM runs.
func planRemoval(v view) change.Plan {
	const why = "no VM of the cluster runs"
	nets := sets.New(v.Net)
	for _, group := range v.OwnGroups(cluster.PodGroup) {
		nets.Insert(group.Net)
	}
	for _, subnet := range v.Subnets {
		if v.Cluster.Owns(subnet.Tags) {
			nets.Insert(subnet.Net)
		}
	}
	var p change.Plan
	for _, route := range routesIn(v.Snapshot, v.clusterCIDR) {
		whose := v.ownerOf(route)
		vanished := whose == unproven && route.VM != ""
		if nets.Has(v.RouteTables[route.table].Net) && (whose == ours || whose == dead || vanished) {
			p.Add(change.DeleteRoute{Table: route.table, Destination: route.Destination}, why)
		}
	}
	for _, group := range v.OwnGroups(cluster.PodGroup) {
		var released []change.StepID
		for _, vm := range v.VMs.Where(func(vm *outscale.VM) bool { return v.members.Has(vm.ID) && slices.Contains(vm.Groups, group.ID) }) {
			released = append(released, p.Add(change.LeaveGroup{VM: vm.ID, Group: group.ID}, why)...)
		}
		p.AddGroupRemoval(v.Groups, group.ID, why, released...)
	}
	return p
}
