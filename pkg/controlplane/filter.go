package controlplane

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// filter returns the steps that may be made now. It is pure.
//
// Nobody edits the endpoint through osc-ccm, so every step repairs drift, and --drift-repair=report holds back all.
// Until this reconcile has probed the API servers, only the steps that open a path are let through.
func filter(plan change.Plan, mode controller.RepairMode, probed bool) change.Plan {
	plan.Steps = slices.Clone(plan.Steps)
	for i := range plan.Steps {
		plan.Steps[i].Repair = true
	}
	return plan.Without(func(step change.Step) bool {
		waitsForProbes := !probed && !opensPath(step)
		return waitsForProbes || mode.Holds(step)
	})
}

// opensPath reports whether a step adds a rule or a route. Such a step is right whatever the probes show.
func opensPath(step change.Step) bool {
	switch step.Change.(type) {
	case change.CreateGroup, change.Grant, change.SetLBUGroup, change.CreateRoute, change.UpdateRoute:
		return true
	default:
		return false
	}
}
