// Package diff lists the steps that lead from what the cloud has to a target, in a safe order. It is pure, and it has
// no memory. All that it knows of the past is which steps the cloud has refused, and that is part of its input.
package diff

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Steps is a plan, and what each of its steps is for.
type Steps struct {
	change.Plan
	// Purposes says what a step is for. A step without one is housekeeping, and never counts as drift.
	Purposes map[change.StepID]Purpose
	// Pending are the items that differ, or may, and have no step yet.
	Pending model.Items
	// Unready are the ports that lack something on which their backends depend.
	Unready sets.Set[model.LBUPort]
	Notes   model.Notes
}

// Purpose ties a step to the desired state, so that package drift can tell an edit from a repair.
type Purpose struct {
	// Serves are the items that the step applies.
	Serves []model.Item
	// Follows are other items whose edit would explain the step.
	Follows []model.Item
	// ForNodes is set if the step would be explained by the arrival of all these nodes.
	ForNodes []cluster.VMID
	// Expected marks a step that nobody's tampering caused, whatever was edited.
	Expected bool
	// Quiet marks a step that is not worth reporting as a repair.
	Quiet bool
	// Urgent marks a step that no pause may hold back, because the wrong clients get in without it.
	Urgent bool
}

func serving(items ...model.Item) Purpose { return Purpose{Serves: items} }

// needs are steps that must succeed before another.
type needs = []change.StepID

// differ builds the steps for one target.
type differ struct {
	Steps
	target model.Target
	actual model.Actual
	cloud  inventory.Snapshot

	// beforeGroupWrites is what each step needs that names the owner's group: its creation, and that of a first LBU.
	beforeGroupWrites needs
	// lbuExists has the creation of each new LBU.
	lbuExists map[cluster.LBUName]needs
	// closed has the steps that close listeners, and revoked those that take away the rules of clients.
	closed  map[model.LBUPort]needs
	revoked map[outscale.Rule]needs
}

// Diff returns the steps that lead to a target.
func Diff(target model.Target, actual model.Actual) Steps {
	d := &differ{
		Steps:     Steps{Purposes: map[change.StepID]Purpose{}, Unready: sets.New(target.Unready...)},
		target:    target,
		actual:    actual,
		cloud:     actual.Cloud,
		lbuExists: map[cluster.LBUName]needs{},
		closed:    map[model.LBUPort]needs{},
		revoked:   map[outscale.Rule]needs{},
	}
	d.diffAdoption()
	d.diffClosings()
	d.diffUploads()
	d.diffPostponed()
	if len(target.LBUs) > 0 {
		d.diffLBUs()
	} else {
		d.diffRemoval()
	}
	d.diffUnusedCertificates()
	return d.Steps
}

// diffLBUs adds what is missing before it removes what that replaces, so that allowed clients see no gap. But no
// withdrawal of access waits for a step that the cloud refuses.
func (d *differ) diffLBUs() {
	d.diffCreations()

	grants := d.diffClientGrants()
	var attached needs
	for _, lbu := range d.target.LBUs {
		attached = append(attached, d.diffAttachments(lbu)...)
	}
	d.diffClientRevokes(grants, attached)
	interim := d.diffInterimGroup()

	nodeRules := d.diffNodeGrants()
	lacksRules := len(slices.Concat(interim, attached, d.unlessRefused(grants.all), d.unlessRefused(nodeRules.all))) > 0
	// moved are the steps after which the old rules on the nodes are no longer in use.
	moved := slices.Clone(attached)
	for _, lbu := range d.target.LBUs {
		if lbu.Predecessor != nil && lacksRules {
			d.Unready.Insert(model.LBUPort{LBU: lbu.Name()})
		}
		detached := d.diffDetachments(lbu, attached, slices.Concat(grants.all, nodeRules.all))
		checked := d.diffHealthCheck(lbu, nodeRules)
		listeners := d.diffListeners(lbu, detached)
		proxied := d.diffProxy(lbu, listeners)
		d.diffCookies(lbu, listeners)
		drained := d.diffDraining(lbu)
		drained = append(drained, d.diffAttributes(lbu, len(drained) > 0)...)
		d.diffAccessLog(lbu)
		unlinked := d.diffBackends(lbu, nodeRules, proxied, drained)
		readdressed := d.diffPublicIP(lbu)
		d.diffTags(lbu, readdressed)
		moved = slices.Concat(moved, detached, checked, listeners.removed, unlinked)
	}
	for _, lbu := range d.target.Extra {
		drained := d.diffDraining(lbu)
		d.diffBackends(lbu, nodeGrants{}, nil, drained)
	}
	moved = append(moved, d.diffRemoval()...)

	d.diffNodeRevokes(nodeRules, moved)
	d.diffRelink()
	d.diffGroupTags()
}

// unlessRefused returns those of some steps that the cloud has not refused. A withdrawal of access waits for these, so
// that allowed clients see no gap, and goes ahead without the others.
func (d *differ) unlessRefused(steps needs) needs {
	return lists.Select(steps, func(id change.StepID) bool {
		return !d.actual.RefusalOf(d.Plan.Steps[id].Change).Refused
	})
}

// add appends a step, and returns it in the form of a later step's needs.
func (d *differ) add(purpose Purpose, c change.Change, why string, before ...change.StepID) needs {
	step := d.Add(c, why, before...)
	d.Purposes[step[0]] = purpose
	return step
}

// addClosing appends a step that withdraws access.
func (d *differ) addClosing(purpose Purpose, c change.Change, why string, before ...change.StepID) needs {
	// On a shared LBU the access may be that of a member who left while no process ran, which looks like drift.
	purpose.Urgent = purpose.Urgent || d.target.Owner.IsShared()
	step := d.add(purpose, c, why, before...)
	d.Plan.Steps[step[0]].Closes = true
	return step
}

// addPostponed appends a step that the cloud has refused. It is not sent. It is there to be reported, and so that its
// back-off is not forgotten.
func (d *differ) addPostponed(purpose Purpose, c change.Change, why string) {
	step := d.add(purpose, c, why)
	d.Plan.Steps[step[0]].Postponed = true
}
