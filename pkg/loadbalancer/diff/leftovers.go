package diff

import (
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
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
	for _, lbu := range leftovers.LBUs() {
		copies := model.CertificateTarget{Net: lbu.Net, Owners: []cluster.OwnerID{model.OwnerTag(lbu)}}
		deleteUnusedCertificates(&plan, cloud, copies)
	}
	for _, group := range leftovers.Groups {
		mayGo := cloud.MarkOf(group).Owner != "" || group.Tags.Has(cluster.TagToDelete)
		if mayGo && cloud.UserOf(group.ID, nil) == "" {
			plan.AddGroupRemoval(cloud.Groups, group.ID, whyGroupGoes(group))
		}
	}
	return plan
}

// Cleanup removes the orphans and all leftover groups. A group can go only once its LBU has, so its steps fail
// until then.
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
	for _, group := range leftovers.Groups {
		if cloud.UserOf(group.ID, going) == "" {
			plan.AddGroupRemoval(cloud.Groups, group.ID, whyGroupGoes(group), deleted...)
		}
	}
	return plan
}

func whyGroupGoes(group *outscale.Group) string {
	return "the Service of group " + group.Name + " is gone"
}
