package loadbalancer

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file says how fresh the reads of a round must be. A cache may show that nothing needs doing, or that something
// is missing. It can be wrong, so it never justifies a creation or a removal.

// firstFreshness starts from the cache if a read would be needed, so that a withdrawal does not wait for it.
func (r *reconciliation) firstFreshness() inventory.Freshness {
	if r.env.Inventory.Has(inventory.Core, inventory.Swept) && len(r.group.Staying) > 0 && !r.hasUnreadEdit {
		return inventory.Swept
	}
	return inventory.Cached
}

// freshnessNeeded returns how fresh the reads must be for a round to be applied and reported on.
func (r *reconciliation) freshnessNeeded(round round, run *change.Run) inventory.Freshness {
	// An edit often names something that was made just before.
	if r.hasUnreadEdit {
		return inventory.Fresh
	}
	if run.NeedsFreshRead(round.filtered.Plan) {
		return r.freshnessToCreateOrRemove(round)
	}
	if !round.desired.Deleting {
		return inventory.Swept
	}
	// The cloud refuses to delete a group that an LBU has, so that deletion proves that no LBU is left. Otherwise only
	// a fresh read does.
	if isDeleted(round, run.Refused()) && !r.deletedGroup {
		return inventory.Fresh
	}
	return inventory.VeryRecent
}

// freshnessToCreateOrRemove asks for a fresh read, but in two cases in which many Services can share one.
func (r *reconciliation) freshnessToCreateOrRemove(round round) inventory.Freshness {
	if round.desired.Deleting {
		return inventory.VeryRecent
	}
	// The cloud itself refuses a name that is taken.
	if r.isFirstCreation() && len(round.target.Serving) == 0 && !takesSomething(round.filtered.Plan) {
		return inventory.Recent
	}
	return inventory.Fresh
}

// isFirstCreation reports whether the balancer has never had an LBU, and its Services name nothing in the cloud.
func (r *reconciliation) isFirstCreation() bool {
	for _, service := range r.group.Staying {
		d := service.Unshared
		namesSubnet := slices.ContainsFunc(d.Instances, func(i model.Instance) bool { return i.Subnet != "" })
		namesSomething := d.Named || d.PinsPublicIP() || namesSubnet || len(d.Groups)+len(d.Adopt) > 0
		if namesSomething || len(d.Owner.Had)+len(d.Owner.Published) > 0 {
			return false
		}
	}
	return true
}

func takesSomething(plan change.Plan) bool {
	return slices.ContainsFunc(plan.Steps, func(step change.Step) bool {
		switch step.Change.(type) {
		case change.AdoptLBU, change.DeleteGroup, change.Revoke:
			return true
		default:
			return false
		}
	})
}
