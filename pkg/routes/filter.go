package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// routedNodes are the Nodes that this process has seen with all their routes.
type routedNodes sets.Set[types.UID]

// has reports whether a Node has had its routes. After a restart, only the Node's condition shows that.
func (r routedNodes) has(node *v1.Node) bool {
	_, seen := r[node.UID]
	return seen || hasCondition(node, v1.ConditionFalse, reasonRouted)
}

// filtered is the steps of a diff, split by whether they may be applied.
type filtered struct {
	// plan lacks the held steps, and the steps that need them.
	plan change.Plan
	// held are the repairs that --drift-repair=report leaves undone.
	held []change.Step
}

// filter marks the steps that repair drift, and holds them back if drift is only to be reported. It is pure.
func filter(s steps, t target, routed routedNodes, mode controller.RepairMode) filtered {
	marked := change.Plan{Steps: slices.Clone(s.Steps)}
	for i, step := range marked.Steps {
		marked.Steps[i].Repair = isDrift(step, s.waiting[step.Key()], t, routed)
	}
	return filtered{plan: marked.Without(mode.Holds), held: lists.Select(marked.Steps, mode.Holds)}
}

// isDrift reports whether a step restores what once worked. The other steps follow a Node that came or went.
func isDrift(step change.Step, waiting []*v1.Node, t target, routed routedNodes) bool {
	creation, createsRoute := step.Change.(change.CreateRoute)
	if createsRoute && !slices.ContainsFunc(t.tables[creation.Table], routed.has) {
		// The table serves only new Nodes, so it never had the route.
		return false
	}
	for _, node := range waiting {
		if !routed.has(node) {
			return false
		}
	}
	return len(waiting) > 0
}
