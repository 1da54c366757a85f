package diff

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Collection returns what the controller does with leftovers by itself. It closes their node ports and deletes their
// copies of Secrets. It deletes a group only if nothing uses it, and osc-ccm made it or Outscale's CCM marked it for
// deletion.
func Collection(leftovers model.Leftovers, cloud inventory.Snapshot) change.Plan {
	var plan change.Plan
	// These steps rest on what was read, so unlike a Service's own closings they wait for a fresh read.
	for _, closing := range leftovers.Close {
		plan.Add(change.DeleteListener{LBU: closing.LBU, Listener: closing.Listener}, closing.Why)
	}
	copiesDeleted := deleteCopies(&plan, leftovers.Copies, cloud, nil)
	for _, group := range leftovers.Groups {
		mayGo := cloud.MarkOf(group).Owner != "" || group.Tags.Has(cluster.TagToDelete)
		if mayGo && cloud.UserOf(group.ID, nil) == "" {
			plan.AddGroupRemoval(cloud.Groups, group.ID, whyGroupGoes(group), copiesDeleted.of(group, cloud)...)
		}
	}
	return plan
}

// Cleanup removes the orphans, the copies that no other LBU uses, and all leftover groups. A group, and perhaps a copy,
// can go only once its LBU has, so its steps fail until then.
func Cleanup(leftovers model.Leftovers, cloud inventory.Snapshot) change.Plan {
	var plan change.Plan
	var deleted needs
	for _, lbu := range leftovers.Orphans {
		deleted = append(
			deleted,
			plan.Add(change.DeleteLBU{LBU: lbu.Name}, "its Service "+lbu.Tags.Service()+" is gone")...)
	}
	going := cloud.LBUs.Where(func(lbu *outscale.LBU) bool { return lbu.State == outscale.LBUDeleting })
	going = append(going, leftovers.Orphans...)
	copiesDeleted := deleteCopies(&plan, leftovers.Copies, cloud, going, deleted...)
	for _, group := range leftovers.Groups {
		if cloud.UserOf(group.ID, going) == "" {
			first := slices.Concat(deleted, copiesDeleted.of(group, cloud))
			plan.AddGroupRemoval(cloud.Groups, group.ID, whyGroupGoes(group), first...)
		}
	}
	return plan
}

// deleteCopies deletes the copies that no LBU uses, other than those that are going.
func deleteCopies(
	plan *change.Plan, copies []model.Copy, cloud inventory.Snapshot, going []*outscale.LBU, first ...change.StepID,
) copyDeletions {
	deletions := copyDeletions{}
	for _, uploaded := range copies {
		if len(lists.Without(uploaded.Users(cloud), going)) > 0 {
			continue
		}
		step := plan.Add(change.DeleteCertificate{Name: uploaded.Name}, "its Service is gone", first...)
		if uploaded.ClusterDigest == "" {
			deletions[uploaded.Owner] = append(deletions[uploaded.Owner], step...)
		}
	}
	return deletions
}

// copyDeletions are the steps that delete copies of format 2. The owner's group must outlast these, because it may be
// all that ties such a copy to the cluster.
type copyDeletions map[model.OwnerDigest]needs

func (d copyDeletions) of(group *outscale.Group, cloud inventory.Snapshot) needs {
	return d[model.DigestOwner(group.Net, cloud.MarkOf(group).Owner)]
}

func whyGroupGoes(group *outscale.Group) string {
	return "the Service of group " + group.Name + " is gone"
}
