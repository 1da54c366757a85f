package planner

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// Leftovers are the cluster's resources whose owner is gone.
type Leftovers struct {
	LBUs   []*outscale.LBU
	Groups []*outscale.Group
}

// FindLeftovers errs towards keeping. An LBU needs a service tag, which the kube-api's never has.
// mentioned reports whether any annotation has a group's id in it.
func FindLeftovers(cloud inventory.Snapshot, balancers []Desired, mentioned func(cluster.GroupID) bool) (found Leftovers) {
	owners := lists.Set(lists.Map(balancers, func(d Desired) cluster.OwnerID { return d.Owner.ID }))
	found.LBUs = cloud.LBUs.Where(func(lbu *outscale.LBU) bool {
		if lbu.State == outscale.LBUDeleting || !cloud.Cluster.Owns(lbu.Tags) || lbu.Tags.Service() == "" {
			return false
		}
		if id, ok := lbu.Tags[cluster.TagServiceUID]; ok {
			return !owners[cluster.OwnerID(id)]
		}
		return !slices.ContainsFunc(balancers, func(d Desired) bool { return d.Owner.fitsTags(lbu) })
	})
	found.Groups = cloud.Groups.Where(func(group *outscale.Group) bool {
		mark := cloud.MarkOf(group)
		if mark.Kind != cluster.ServiceGroup || !mark.Ours || owners[mark.Owner] || mentioned(group.ID) {
			return false
		}
		lbu := cloud.LBUs[cluster.LBUOfGroup(group.Name)]
		return mark.Owner != "" || (lbu == nil || lbu.State == outscale.LBUDeleting || slices.Contains(found.LBUs, lbu)) &&
			!slices.ContainsFunc(balancers, func(d Desired) bool { return d.ownsGroup(cloud, group, nil) })
	})
	return found
}

// PlanCollection removes the groups that go without being asked for: attached to nothing, and either made by osc-ccm
// or marked for deletion by v1.
func (l Leftovers) PlanCollection(cloud inventory.Snapshot) (p plan.Plan) {
	for _, group := range l.Groups {
		if (cloud.MarkOf(group).Owner != "" || group.Tags.Has(cluster.TagToDelete)) && cloud.UserOf(group.ID, nil) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the Service of group "+group.Name+" is gone")
		}
	}
	return p
}

// PlanCleanup removes all leftovers. A group can go only once its LBU has, so its steps fail until then.
func (l Leftovers) PlanCleanup(cloud inventory.Snapshot) (p plan.Plan) {
	var deleted []plan.StepID
	for _, lbu := range l.LBUs {
		deleted = append(deleted, p.Add(plan.DeleteLBU{LBU: lbu.Name}, "its Service "+lbu.Tags.Service()+" is gone")...)
	}
	leaving := append(cloud.LBUs.Where(func(lbu *outscale.LBU) bool { return lbu.State == outscale.LBUDeleting }), l.LBUs...)
	for _, group := range l.Groups {
		if cloud.UserOf(group.ID, leaving) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the Service of group "+group.Name+" is gone", deleted...)
		}
	}
	return p
}
