// Package drift is the filter after the diff. The same step is part of an edit if the cluster asked for it, and a
// repair if the cloud has drifted. Only repairs are reported as such, and only they are held back by a pause.
//
// Each step says which items of the desired state it serves. An item is edited from the moment that its desired value
// changes until a diff has no step left for it. A step that serves no edited item is a repair.
//
// The package is pure: what it must remember goes out as a History, and comes back in with the next call.
package drift

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Result is the plan to apply, and what to remember of it.
type Result struct {
	// Plan has its repairs marked, and lacks those that are held back.
	Plan change.Plan
	// Notes name the repairs that are held back.
	Notes model.Notes
	// AwaitsSettings are the LBUs whose settings must be read before the plan is complete.
	AwaitsSettings []cluster.LBUName
	History        History
}

// Filter marks the steps that repair drift, and takes them out if the balancer is paused.
func Filter(steps diff.Steps, desired model.Desired, target model.Target, actual model.Actual, history History) Result {
	if desired.Deleting {
		return Result{Plan: steps.Plan}
	}
	f := filter{
		pausedBy: desired.PausedBy,
		edited:   history.editsUpTo(desired, target),
		wasHeld:  history.heldRepairs(desired),
		held:     sets.New[string](),
	}
	result := Result{Plan: f.classify(steps)}
	for _, batch := range f.heldSteps.Batches() {
		result.Notes.AddHeld(batch.Why(), f.pausedBy, batch.String())
	}

	// An edit that could not be compared with the cloud is not over.
	pending := target.Pending.Union(steps.Pending)
	if actual.MayLackWrites {
		// A rule that is no longer wanted may yet show up. It must then go as part of the edit, which no pause holds
		// back.
		pending.AddAll(model.Sources | model.NodeRules)
	}
	result.AwaitsSettings = f.awaitSettings(desired, target, &pending)
	if pending.WholeSettings() != 0 {
		f.keepOldHolds(target)
	}

	result.History = History{
		desired:  &desired,
		backends: target.Backends,
		kept:     target.Frozen | target.Kept,
		edited:   f.stillEdited.Union(f.edited.Intersection(pending)),
		held:     f.held,
	}
	return result
}

type filter struct {
	pausedBy string
	// edited has the items with an edit under way, and stillEdited those for which this plan has a step.
	edited, stillEdited model.Items
	// wasHeld has the digests of the repairs that were held back before, and held those that are now.
	wasHeld, held sets.Set[string]
	heldSteps     change.Plan
}

// classify returns the steps that may be applied, with the repairs marked.
func (f *filter) classify(steps diff.Steps) change.Plan {
	var plan change.Plan
	// newID has the place of each step in the new plan. A step that was taken out has none.
	newID := map[change.StepID]change.StepID{}
	for i, step := range steps.Steps {
		purpose, hasPurpose := steps.Purposes[change.StepID(i)]
		isRepair := hasPurpose && f.isRepair(step, purpose)

		isPossible := true
		var needs []change.StepID
		for _, need := range step.Needs {
			if id, isInPlan := newID[need]; isInPlan {
				needs = append(needs, id)
			} else if isPrerequisite(steps.Steps[need]) {
				isPossible = false
			}
		}
		if !isPossible {
			f.keepEdits(purpose)
			continue
		}
		if isRepair && f.pausedBy != "" && !purpose.Urgent {
			f.hold(step, purpose)
			continue
		}

		if !isRepair {
			f.stillEdited.Add(purpose.Serves...)
		}
		// Whatever follows for a new LBU is its setup, and no repair.
		if create, ok := step.Change.(change.CreateLBU); ok && !step.Postponed {
			f.edited.Add(model.SetupItem(create.LBU.Name))
			f.stillEdited.Add(model.SetupItem(create.LBU.Name))
		}
		step.Needs = needs
		step.Repair = isRepair && !purpose.Quiet
		newID[change.StepID(i)] = change.StepID(len(plan.Steps))
		plan.Steps = append(plan.Steps, step)
	}
	return plan
}

// isRepair reports whether nothing that was edited explains a step.
func (f *filter) isRepair(step change.Step, purpose diff.Purpose) bool {
	_, createsLBU := step.Change.(change.CreateLBU)
	if !createsLBU && f.edited.HasSingle(model.SetupItem(cluster.LBUName(step.Resource()))) {
		return false
	}
	// A repair that was held back stays a repair, so that it does not ride along with a later edit.
	if f.wasHeld.Len() > 0 && f.wasHeld.Has(digestOf(step.Change)) {
		return true
	}
	if purpose.Expected {
		return false
	}
	if slices.ContainsFunc(purpose.Serves, f.edited.Has) || slices.ContainsFunc(purpose.Follows, f.edited.Has) {
		return false
	}
	isOldNode := func(id cluster.VMID) bool { return !f.edited.Has(model.BackendItem(id)) }
	return len(purpose.ForNodes) == 0 || slices.ContainsFunc(purpose.ForNodes, isOldNode)
}

// isPrerequisite reports whether the steps that need a step cannot be done without it. Other needs only set an order,
// so a repair that is held back does not hold back an edit that comes after it.
func isPrerequisite(step change.Step) bool {
	switch c := step.Change.(type) {
	case change.CreateGroup, change.CreateLBU, change.CreateListener, change.CreateCookiePolicy, change.SetSticky:
		return true
	case change.SetLBUGroup:
		return c.Attached
	default:
		return false
	}
}

// keepEdits keeps the edits that a step serves, for a step that cannot be applied now.
func (f *filter) keepEdits(purpose diff.Purpose) {
	f.stillEdited.Add(lists.Select(purpose.Serves, f.edited.Has)...)
}

func (f *filter) hold(step change.Step, purpose diff.Purpose) {
	if !purpose.Quiet {
		f.held.Insert(digestOf(step.Change))
		f.heldSteps.Add(step.Change, step.Why)
	}
}

// keepOldHolds is for a diff that may have missed repairs that were held back before.
func (f *filter) keepOldHolds(target model.Target) {
	f.held = f.held.Union(f.wasHeld)
	// A rule that the Service asks for by now is no drift, and a later edit must be able to withdraw it.
	for _, rule := range target.Clients.Rules {
		if f.held.Len() > 0 {
			f.held.Delete(digestOf(change.Revoke{Group: target.Group.ID, Rule: rule}))
		}
	}
}

// awaitSettings returns the LBUs whose unread settings matter now. It keeps the edits of those settings pending.
// Settings that do not matter now are read in the background.
func (f *filter) awaitSettings(desired model.Desired, target model.Target, pending *model.Items) []cluster.LBUName {
	var awaited []cluster.LBUName
	for _, lbu := range target.LBUs {
		unread := unreadSettings(lbu) &^ target.Frozen
		// An owner that uses none of these settings, and did not before, does without the ELB-compatible API.
		doesWithout := lbu.Details.SettingsErr != nil && !desired.UsesELB() && !f.edited.SingleSettings().Has(unread)
		if unread == 0 || doesWithout {
			continue
		}
		pending.AddAll(unread)
		if f.edited.HasSingle(model.SetupItem(lbu.Name())) {
			pending.Add(model.SetupItem(lbu.Name()))
		}

		isEdited := f.edited.Settings().Has(unread) || f.edited.HasSingle(model.SetupItem(lbu.Name()))
		servesProxy := unread.Has(model.Proxy) && desired.WantsProxy()
		// Under a pause, draining can be turned on for a leaving node only if the other attributes are known.
		mattersToPause := f.wasHeld.Len() > 0 || f.pausedBy != "" && !target.WaitsForHealthSince.IsZero()
		mayBeKept := target.MayKeep.Has(unread)
		matters := isEdited || servesProxy || mattersToPause || len(lbu.Actual.Backends) == 0 || mayBeKept
		if matters && !lbu.Actual.Starting() {
			awaited = append(awaited, lbu.Name())
		}
	}
	return awaited
}

func unreadSettings(lbu *model.LBU) model.Settings {
	var unread model.Settings
	if lbu.Details.ProxyPorts == nil {
		unread |= model.Proxy
	}
	if lbu.Details.Attributes == nil {
		unread |= model.Attributes
	}
	return unread
}

// digestOf names a held repair in the record. It is part of stored format 2, so the method must stay.
func digestOf(c change.Change) string {
	key := change.KeyOf(c)
	return cluster.Digest([]string{string(key.Kind), key.Resource, key.Item})[:8]
}
