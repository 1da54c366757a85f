package resolve

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolveDeletion removes all that an owner has, but for the LBUs that it retains, which it closes. The LBUs go first,
// since the cloud holds a group while an LBU has it. It needs no valid setting.
func (r *resolver) resolveDeletion() {
	if r.isOutsideNet() {
		for _, lbu := range r.owned.LBUs {
			r.Notes.Add(
				model.LeftBehind,
				"LBU %s is outside a Net, so it is left as it is; delete it yourself",
				lbu.Name,
			)
		}
		return
	}

	r.Removal.Why = "the Service no longer wants a load balancer"
	if len(r.owned.LBUs)+len(r.owned.Deleting) > 0 {
		r.Removal.ClaimGroups = r.owned.Groups
	}
	for _, lbu := range r.owned.Deleting {
		r.WaitsFor = lbu.Name
	}
	for _, lbu := range r.owned.LBUs {
		r.deleteOrRetain(lbu)
	}
	if r.WaitsFor != "" {
		return
	}

	for _, group := range r.owned.Groups {
		otherUser := r.cloud.UserOf(group.ID, slices.Concat(r.owned.LBUs, r.retiredLBUs()))
		switch {
		case otherUser != "":
			r.Notes.Add(model.LeftBehind,
				"security group %s stays because %s uses it; it is deleted once nothing does", group.ID, otherUser)
		case r.cloud.UserOf(group.ID, nil) != "":
			r.Removal.CloseGroups = append(r.Removal.CloseGroups, group)
		default:
			r.Removal.Groups = append(r.Removal.Groups, group)
		}
	}
	r.Certificates.Owners = r.certificateOwners()
}

func (r *resolver) deleteOrRetain(lbu *outscale.LBU) {
	retained := r.desired.Retain || !r.desired.PolicySet && lbu.Tags.Retains()
	// An LBU that was on its way in has no address worth keeping, if there is another.
	hasServed := func(other *outscale.LBU) bool { return !r.wasNeverPublished(other) }
	if !hasServed(lbu) && slices.ContainsFunc(r.owned.LBUs, hasServed) {
		retained = false
	}
	// The node ports are free again, or soon will be, so an LBU that stays must not lead to them.
	if retained || r.actual.RefusalOf(change.DeleteLBU{LBU: lbu.Name}).Refused {
		for _, listener := range lbu.Listeners {
			r.close(closingOf(lbu, listener))
		}
	}
	if !retained {
		r.Removal.LBUs = append(r.Removal.LBUs, lbu)
		r.WaitsFor = lbu.Name
		return
	}
	r.Serving = append(r.Serving, lbu)
	tags := r.ownerTags().With(cluster.Tags{cluster.TagDeletionPolicy: "retain"})
	// A Service that has left this controller's class may have any other by now.
	delete(tags, cluster.TagClass)
	// A Service that returns must get the address that this one had last.
	if r.phaseOf(lbu) == model.Retiring && !r.Owner.Published.Has(lbu) && len(lbu.Listeners) == 0 {
		tags[cluster.TagServiceUID] = string(r.Owner.RetiredID())
	}
	lacks := func(key string) bool { return tags.Has(key) && tags[key] != lbu.Tags[key] }
	needed := []string{cluster.TagServiceUID, model.TagShareOwners, model.TagReleasedPorts}
	if !lbu.Tags.Retains() || slices.ContainsFunc(needed, lacks) {
		r.Removal.Retain = append(r.Removal.Retain, change.TagLBU{LBU: lbu.Name, Tags: tags})
	}
}
