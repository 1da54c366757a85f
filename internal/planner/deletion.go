package planner

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// PlanDeletion removes all that an owner has. Its result has no step and waits for nothing once all is gone.
func PlanDeletion(want Desired, cloud inventory.Snapshot) Result {
	const why = "the Service no longer wants a load balancer"
	p := newPlanner(want, Observed{Cloud: cloud})
	if p.outsideNet() {
		for _, lbu := range p.owned.LBUs {
			p.note(LeftBehind, "LBU %s is outside a Net, so it is left as it is; delete it yourself", lbu.Name)
		}
		return p.Result
	}
	if all := slices.Concat(p.owned.LBUs, p.owned.Deleting); len(all) > 0 {
		// Once the LBU is gone, only its tag ties an inherited group to the Service.
		var tagged []plan.StepID
		for _, group := range p.owned.Groups {
			tagged = append(tagged, p.claimGroup(group)...)
		}
		for _, lbu := range p.owned.LBUs {
			p.Plan.Add(plan.DeleteLBU{LBU: lbu.Name}, why, tagged...)
		}
		p.Waiting = all[0].Name
		return p.Result
	}
	for _, group := range p.owned.Groups {
		if user := cloud.UserOf(group.ID, nil); user != "" {
			p.note(LeftBehind, "security group %s stays because %s uses it; it is deleted once nothing does", group.ID, user)
		} else {
			p.Plan.AddGroupRemoval(cloud.Groups, group.ID, why)
		}
	}
	return p.Result
}
