package routes

import (
	"context"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Leftovers makes a fresh read, and returns the plan that removes the cluster's routes and its pods' security group.
// While any VM of the cluster runs, it removes only the routes whose target is proven to be gone.
//
// With the zero range it removes no route. The Nodes show which untagged VMs are the cluster's, and may be nil.
func Leftovers(
	ctx context.Context,
	inv *inventory.Inventory,
	clusterCIDR netip.Prefix,
	nodes []*v1.Node,
) (change.Plan, error) {
	d := build(nodes, clusterCIDR)
	o := &observer{inv: inv}
	if err := o.read(ctx, d, inventory.Fresh); err != nil {
		return change.Plan{}, err
	}
	a := o.actual(d)
	if a.VMs.Any(func(vm *outscale.VM) bool { return a.members.Has(vm.ID) && vm.State == outscale.VMRunning }) {
		return deleteDeadRoutes(a), nil
	}

	// There may be no VM left to show that the reads are about the right account. The cluster's subnets show it too.
	if err := inv.Read(ctx, inventory.Subnets, inventory.Cached); err != nil {
		return change.Plan{}, err
	}
	o.clusterIsGone = true
	o.findDanglingRoutes(ctx, d)
	return deleteEverything(o.actual(d)), o.nicErr
}

func deleteDeadRoutes(a actual) change.Plan {
	var plan change.Plan
	for _, route := range a.routes {
		if a.classOf(route) == dead {
			plan.Add(deletionOf(route), whyDead)
		}
	}
	return plan
}

// deleteEverything returns the plan for a cluster of which no VM runs.
func deleteEverything(a actual) change.Plan {
	const why = "no VM of the cluster runs"
	var plan change.Plan
	nets := netsOfCluster(a)
	for _, route := range a.routes {
		class := a.classOf(route)
		namesUnlistedVM := class == unconfirmed && route.VM != ""
		isLeftover := class == ours || class == dead || namesUnlistedVM
		if isLeftover && nets.Has(a.RouteTables[route.table].Net) {
			plan.Add(deletionOf(route), why)
		}
	}
	for _, group := range a.OwnGroups(cluster.PodGroup) {
		var left []change.StepID
		for _, vm := range a.VMs.Sorted() {
			if a.members.Has(vm.ID) && slices.Contains(vm.Groups, group.ID) {
				left = append(left, plan.Add(change.LeaveGroup{VM: vm.ID, Group: group.ID}, why)...)
			}
		}
		plan.AddGroupRemoval(a.Groups, group.ID, why, left...)
	}
	return plan
}

// netsOfCluster returns the Nets in which something of the cluster is left.
func netsOfCluster(a actual) sets.Set[cluster.NetID] {
	nets := sets.New(a.Net)
	for _, group := range a.OwnGroups(cluster.PodGroup) {
		nets.Insert(group.Net)
	}
	for _, subnet := range a.Subnets {
		if a.Cluster.Owns(subnet.Tags) {
			nets.Insert(subnet.Net)
		}
	}
	return nets
}
