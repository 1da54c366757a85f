package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Leftovers are the cluster's resources whose owner is gone.
type Leftovers struct {
	// LBUs are orphans. Retained ones were meant to outlive their owner.
	LBUs, Retained []*outscale.LBU
	Groups         []*outscale.Group
}

// FindLeftovers errs towards keeping. An LBU needs a service tag, which the kube-api's never has.
// mentioned reports whether any annotation has a group's id in it.
func FindLeftovers(cloud inventory.Snapshot, balancers []Desired, mentioned func(cluster.GroupID) bool) (found Leftovers) {
	owners := lists.Set(lists.Map(balancers, func(d Desired) cluster.OwnerID { return d.Owner.ID }))
	left := cloud.LBUs.Where(func(lbu *outscale.LBU) bool {
		if lbu.State == outscale.LBUDeleting || !cloud.Cluster.Owns(lbu.Tags) || lbu.Tags.Service() == "" || cloud.InOtherNet(lbu.Net) {
			return false
		}
		if id, ok := lbu.Tags[cluster.TagServiceUID]; ok {
			return !owners[cluster.OwnerID(id)]
		}
		return !slices.ContainsFunc(balancers, func(d Desired) bool { return d.Owner.fitsTags(lbu) })
	})
	// The groups of a clone's LBU, and of a retained one, are in their place.
	inPlace := map[cluster.GroupID]bool{}
	for _, lbu := range left {
		if theirs := cloud.ServesOthers(lbu); !theirs && !lbu.Tags.Retains() {
			found.LBUs = append(found.LBUs, lbu)
			continue
		} else if !theirs {
			found.Retained = append(found.Retained, lbu)
		}
		maps.Copy(inPlace, lists.Set(lbu.Groups))
	}
	found.Groups = cloud.Groups.Where(func(group *outscale.Group) bool {
		mark := cloud.MarkOf(group)
		if mark.Kind != cluster.ServiceGroup || !mark.Ours || owners[mark.Owner] || inPlace[group.ID] || cloud.InOtherNet(group.Net) || mentioned(group.ID) {
			return false
		}
		lbu := cloud.LBUs[cluster.LBUOfGroup(group.Name)]
		return mark.Owner != "" || (lbu.IsLost() || slices.Contains(found.LBUs, lbu)) &&
			!slices.ContainsFunc(balancers, func(d Desired) bool { return d.ownsGroup(cloud, group, nil) })
	})
	return found
}

// planClosings closes the listeners that lead to node ports, which other Services get next. A Service that is about
// to take an LBU back keeps those that lead to its own.
func (l Leftovers) planClosings(cloud inventory.Snapshot, balancers []Desired, nodePorts PortRange) (p change.Plan) {
	for _, lbu := range slices.Concat(l.LBUs, l.Retained) {
		namesake := slices.IndexFunc(balancers, func(d Desired) bool { return d.Owner.String() == lbu.Tags.Service() && d.takesBack(cloud, lbu) })
		for _, listener := range lbu.Listeners {
			if nodePorts.has(listener.BackendPort) && lbu.Net != "" &&
				(namesake < 0 || !slices.ContainsFunc(balancers[namesake].Ports, func(port Port) bool { return port.BackendPort == listener.BackendPort })) {
				// Unlike a Service's own plan, this one rests on what was read, so it waits for a fresh read.
				p.Steps[closeListener(&p, lbu, listener)[0]].Closes = false
			}
		}
	}
	return p
}

// WithRetained returns the leftovers with some retained LBUs, and their groups, among the orphans.
func (l Leftovers) WithRetained(cloud inventory.Snapshot, names []cluster.LBUName) (Leftovers, error) {
	for _, name := range names {
		lbu := cloud.LBUs[name]
		if lbu.IsLost() {
			continue
		}
		if !slices.Contains(l.Retained, lbu) {
			return l, fmt.Errorf("LBU %s is not a retained LBU of this cluster, so it is not deleted", name)
		}
		l.LBUs = lists.AppendNew(l.LBUs, lbu)
		l.Groups = lists.AppendNew(l.Groups, cloud.Groups.Where(func(g *outscale.Group) bool {
			return slices.Contains(lbu.Groups, g.ID) && cloud.MarkOf(g).Ours && string(cloud.MarkOf(g).Owner) == lbu.Tags[cluster.TagServiceUID]
		})...)
	}
	return l, nil
}

// PlanCollection closes the node ports of the LBUs, and deletes the copies of Secrets that this frees. It removes the
// groups that go without being asked for: attached to nothing, and either made by osc-ccm or marked for deletion by v1.
func (l Leftovers) PlanCollection(cloud inventory.Snapshot, balancers []Desired, nodePorts PortRange) change.Plan {
	p := l.planClosings(cloud, balancers, nodePorts)
	removeUnusedUploads(&p, cloud, lists.Map(slices.Concat(l.LBUs, l.Retained), func(lbu *outscale.LBU) cluster.OwnerID {
		return cluster.OwnerID(lbu.Tags[cluster.TagServiceUID])
	}), nil)
	for _, group := range l.Groups {
		if (cloud.MarkOf(group).Owner != "" || group.Tags.Has(cluster.TagToDelete)) && cloud.UserOf(group.ID, nil) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the Service of group "+group.Name+" is gone")
		}
	}
	return p
}

// PlanCleanup removes all leftovers. A group can go only once its LBU has, so its steps fail until then.
func (l Leftovers) PlanCleanup(cloud inventory.Snapshot) (p change.Plan) {
	var deleted []change.StepID
	for _, lbu := range l.LBUs {
		deleted = append(deleted, p.Add(change.DeleteLBU{LBU: lbu.Name}, "its Service "+lbu.Tags.Service()+" is gone")...)
	}
	leaving := append(cloud.LBUs.Where(func(lbu *outscale.LBU) bool { return lbu.State == outscale.LBUDeleting }), l.LBUs...)
	for _, group := range l.Groups {
		if cloud.UserOf(group.ID, leaving) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the Service of group "+group.Name+" is gone", deleted...)
		}
	}
	return p
}
