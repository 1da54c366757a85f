package resolve

import (
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolveSurplus decides on the LBUs that no instance needs. It returns those that a takeover keeps.
func (r *resolver) resolveSurplus(surplus []*outscale.LBU) (extra []*outscale.LBU) {
	for _, lbu := range surplus {
		switch {
		case r.isAbandoned(lbu):
			r.Notes.Add(model.LeftBehind, "LBU %s was made for this Service but is not in its status, "+
				"so it is left as it is; delete it if nothing uses it", lbu.Name)
		case r.wasNeverPublished(lbu):
			r.enter(model.Incoming, lbu, "")
			r.remove(lbu, "the Service no longer needs the LBU, and its address was never published")
		case r.MayKeep.Has(model.Instances) && r.phaseOf(lbu) == "" && !r.mustClose(lbu):
			extra = append(extra, lbu)
		default:
			r.retire(lbu)
		}
	}
	return extra
}

// retire keeps an LBU serving for the clients that have cached its address, and then ends it.
func (r *resolver) retire(lbu *outscale.LBU) {
	transition := r.retirementOf(lbu)
	r.Transitions = append(r.Transitions, transition)
	end := r.endOf(transition)
	retains := r.desired.Retain || r.Frozen.Has(model.DeletionPolicy) && lbu.Tags.Retains()
	fate := "deleted"
	if retains {
		fate = "closed and retained"
	}

	if r.Frozen.Has(model.Retirement) {
		// The bad value has its own message.
		r.addUnassignedLBU(len(r.desired.Instances), lbu)
		return
	}
	if !retains || len(lbu.Listeners) > 0 {
		r.Notes.Add(model.RetiringLBU, "the old LBU %s (%s) serves until %s, and is then %s; point your DNS records "+
			"at the Service's present address before then", lbu.Name, lbu.DNSName, timeText(end), fate)
	}
	why := "LBU " + string(lbu.Name) + " has retired"
	switch {
	case r.actual.Now.Before(end):
		r.addUnassignedLBU(len(r.desired.Instances), lbu)
		r.DueAt = change.Earlier(r.DueAt, end)
	case !retains:
		r.remove(lbu, why)
	case len(lbu.Listeners) > 0:
		r.closeListeners(lbu, why)
	default:
		// From now on it is a retained LBU like any other.
		tags := cluster.Tags{cluster.TagServiceUID: string(r.Owner.RetiredID()), cluster.TagDeletionPolicy: "retain"}
		r.Removal.Retain = append(r.Removal.Retain, change.TagLBU{LBU: lbu.Name, Tags: r.ownerTags().With(tags)})
	}
}

// retirementOf returns the transition of an LBU that is retiring, or begins to.
func (r *resolver) retirementOf(lbu *outscale.LBU) model.Transition {
	last := r.Owner.Transitions.Of(lbu.Name)
	next := model.Transition{LBU: lbu.Name, Phase: model.Retiring, Since: r.nextSecond(), Successor: last.Successor}

	// The time counts from when no member's status has the address, but a public LBU that must close does not wait.
	hasBegun := last.Phase == model.Retiring && (!r.Owner.Published.Has(lbu) || r.mustClose(lbu))
	wasClosed := last.Phase == model.Outgoing && r.mustClose(lbu) && len(lbu.Listeners) == 0
	if hasBegun || wasClosed {
		next.Since = last.Since
	}
	// After an undo both LBUs may fit. Clear Successor then, or assign would swap the two again.
	i := positionOf(last.Successor, r.assigned)
	if last.Phase != model.Retiring && i >= 0 && r.fits(i, lbu) {
		next.Successor = ""
	}
	return next
}

// hasRetired reports whether the time of a retiring LBU is over.
func (r *resolver) hasRetired(lbu *outscale.LBU) bool {
	last := r.Owner.Transitions.Of(lbu.Name)
	return last.Phase == model.Retiring && !r.Frozen.Has(model.Retirement) && !r.actual.Now.Before(r.endOf(last))
}

// remove deletes an LBU of a Service that stays. If the cloud refuses that, the LBU is closed.
func (r *resolver) remove(lbu *outscale.LBU, why string) {
	r.Removal.Why = why
	r.Removal.LBUs = append(r.Removal.LBUs, lbu)
	if r.actual.RefusalOf(change.DeleteLBU{LBU: lbu.Name}).Refused {
		r.closeListeners(lbu, why)
	}
}

// retiredLBUs returns the LBUs that the owner has retired and retained. They still have its group.
func (r *resolver) retiredLBUs() []*outscale.LBU {
	retired := r.Owner.RetiredID()
	return r.cloud.LBUsFor(retired, func(lbu *outscale.LBU) bool { return model.OwnerTag(lbu) == retired })
}
