package controlplane

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// filter returns the steps that may be made now. It is pure.
//
// Every step repairs drift, unless it follows a change of a Node. --drift-repair=report holds back both kinds.
// Until this reconcile has probed the API servers, only the steps that open a path are let through.
func filter(found findings, mode controller.RepairMode, probed bool) change.Plan {
	plan := change.Plan{Steps: slices.Clone(found.Plan.Steps)}
	for i, step := range plan.Steps {
		plan.Steps[i].Repair = !slices.Contains(found.expected, step.Key())
	}
	return plan.Without(func(step change.Step) bool {
		waitsForProbes := !probed && !opensPath(step)
		return waitsForProbes || mode == controller.Report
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
