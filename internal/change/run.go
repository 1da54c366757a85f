package change

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// MaxRounds bounds how often one reconcile plans and applies. Creating the most LBUs that a Service can have takes
// fewer rounds.
const MaxRounds = 16

// Run applies the plans of one reconcile. It tries each step once, and a failure holds back only the steps that need
// it. It never waits for the cloud: its outcome says when to come back.
//
//	run := applier.Start(owner, &retries)
//	for range change.MaxRounds {
//		plan := ... // observe at the freshness, then diff
//		if freshness != inventory.Fresh && run.NeedsFreshRead(plan) {
//			freshness = inventory.Fresh
//			continue
//		}
//		if !run.Apply(ctx, plan, freshness == inventory.Fresh).Tried() {
//			break
//		}
//	}
//	outcome := run.Finish()
type Run struct {
	*Applier
	owner     cluster.OwnerID
	retries   *Retries
	startedAt time.Time

	// plan is the latest plan, and keys has the key of each of its steps.
	plan Plan
	keys []Key
	// fresh is true if the latest plan rests on a fresh read.
	fresh bool
	round Round

	// succeeded has an entry for each step that this run has tried or postponed.
	succeeded map[Key]bool
	// busy has the LBUs that refuse changes for now.
	busy sets.Set[string]
	// full has the refusal of each kind of call that has met its quota, so that no further item is sent.
	full map[callKey]error
	// written has the resources that this run has changed, and freed those from which it has removed something.
	written, freed sets.Set[string]
	// writing is true from the first call on. A process that is stopping waits for such a run.
	writing bool
	outcome Outcome
}

// Round is what one call of Apply has tried.
type Round struct {
	// Done has one batch for each call that succeeded.
	Done   []Batch
	Failed []Failure
}

// Tried reports whether the round tried any step. If it did, the next plan may differ.
func (r Round) Tried() bool { return len(r.Done)+len(r.Failed) > 0 }

// Start begins a run for an owner, which is a Service's balancer or another loop. The caller must call Finish.
func (a *Applier) Start(owner cluster.OwnerID, retries *Retries) *Run {
	return &Run{
		Applier:   a,
		owner:     owner,
		retries:   retries,
		startedAt: time.Now(),
		succeeded: map[Key]bool{},
		busy:      sets.New[string](),
		full:      map[callKey]error{},
		written:   sets.New[string](),
		freed:     sets.New[string](),
	}
}

// NeedsFreshRead reports whether a creation or a removal of the plan could have its turn now.
// Apply makes those only after a fresh read, because a cache can be wrong.
func (r *Run) NeedsFreshRead(plan Plan) bool {
	return slices.ContainsFunc(r.Due(plan, true), Step.mustReadFresh)
}

// Due returns the steps that Apply would send if all of them succeeded.
func (r *Run) Due(plan Plan, fresh bool) []Step {
	r.load(plan, fresh)
	var due []Step
	possible := make([]bool, len(plan.Steps))
	willBeMet := func(need StepID) bool { return possible[need] || r.isMet(need) }
	for i, step := range plan.Steps {
		possible[i] = r.isDue(StepID(i)) && plan.isReady(StepID(i), nil, willBeMet)
		if possible[i] {
			due = append(due, step)
		}
	}
	return due
}

// Refused returns the optional steps that the EIM policy has refused in this run.
func (r *Run) Refused() []Failure { return r.outcome.Refused }

// Apply makes the calls of the plan that are due, in order. It stops after a creation, because later steps need the
// new id. Unless the plan rests on a fresh read, it leaves out the creations and removals.
func (r *Run) Apply(ctx context.Context, plan Plan, fresh bool) Round {
	r.load(plan, fresh)
	r.round = Round{}
	for call := range plan.calls(r.isDue, r.isMet) {
		if !r.beginWriting() {
			break
		}
		r.send(ctx, call)
		if r.isMet(call[0]) && plan.Steps[call[0]].Creates() {
			break
		}
	}
	return r.round
}

// Finish ends the run. It forgets the failures of steps that the latest plan no longer has.
func (r *Run) Finish() Outcome {
	if r.writing {
		r.running.count.Done()
		r.writing = false
	}
	if r.keys == nil {
		return r.outcome
	}
	for i, step := range r.plan.Steps {
		if !r.isSettled(StepID(i)) && r.waitsForReload(step) {
			r.outcome.Reloading = cluster.LBUName(step.Resource())
		}
	}
	r.retries.keepOnly(r.keys)
	for _, key := range lists.Without(r.keys, nil) {
		failure, failed := r.retries.failures[key]
		if !failed {
			continue
		}
		r.outcome.Failed = append(r.outcome.Failed, failure)
		// A step that is overdue waits for another step, or for a read. It is tried when that has come.
		if failure.RetryAt.After(r.startedAt) {
			r.outcome.RetryAt = Earlier(r.outcome.RetryAt, failure.RetryAt)
		}
	}
	return r.outcome
}

func (r *Run) beginWriting() bool {
	if !r.writing {
		r.writing = r.running.begin()
	}
	return r.writing
}

// load takes a new plan, and postpones those of its steps that have failed too recently.
func (r *Run) load(plan Plan, fresh bool) {
	r.plan = plan
	r.fresh = fresh
	r.keys = make([]Key, len(plan.Steps))
	for i, step := range plan.Steps {
		r.keys[i] = step.Key()
		failure, failed := r.retries.failures[r.keys[i]]
		if !failed || r.isSettled(StepID(i)) {
			continue
		}
		if r.isStillBusy(failure) {
			r.busy.Insert(step.Resource())
		} else if r.mustWait(failure) {
			r.succeeded[r.keys[i]] = false
		}
	}
}

// isStillBusy reports whether an LBU that refused a step is known not to be active yet. The step is tried once a
// period all the same, in case the state that reads show is wrong.
func (r *Run) isStillBusy(failure Failure) bool {
	lbu := r.inv.LBUs.Current()[cluster.LBUName(failure.Resource())]
	if failure.State != LBUBusy || lbu == nil || lbu.State == outscale.LBUActive {
		return false
	}
	return r.inv.Has(inventory.LBUs, inventory.VeryRecent) && time.Since(failure.At) < r.inv.Timing.Period
}

// mustWait reports whether a step that has failed is still in its back-off.
func (r *Run) mustWait(failure Failure) bool {
	class := outscale.ClassOf(failure.Err)
	switch {
	case failure.State == LBUBusy, class == outscale.BadCredentials:
		// Neither says anything about the step. The client itself holds back calls with refused keys.
		return false
	case failure.isForLackOfRoom() && r.freed.Has(failure.Resource()):
		return false
	default:
		return time.Now().Before(failure.RetryAt)
	}
}

func (r *Run) isSettled(id StepID) bool {
	_, settled := r.succeeded[r.keys[id]]
	return settled
}

func (r *Run) isMet(id StepID) bool { return r.succeeded[r.keys[id]] }

func (r *Run) isDue(id StepID) bool {
	step := r.plan.Steps[id]
	if step.Postponed || r.isSettled(id) || r.busy.Has(step.Resource()) || r.waitsForReload(step) {
		return false
	}
	if step.mustReadFresh() && !r.fresh {
		return false
	}
	return !r.running.isStopping() || r.writing && step.mayFinishAtShutdown()
}

// waitsForReload reports whether a step needs its LBU to be active, and the last read does not prove that.
func (r *Run) waitsForReload(step Step) bool {
	if !step.NeedsActiveLBU {
		return false
	}
	lbu := r.inv.LBUs.Current()[cluster.LBUName(step.Resource())]
	return r.written.Has(step.Resource()) || lbu != nil && lbu.State != outscale.LBUActive
}

// mayFinishAtShutdown reports whether a step withdraws access, or may be the second half of a pair: the listener
// that follows a deleted one, its PROXY header, a link or a rule.
func (s Step) mayFinishAtShutdown() bool {
	switch s.Change.(type) {
	case CreateListener, SetProxy, Link, Grant:
		return true
	default:
		return s.Closes
	}
}

// send makes a call. One bad item fails a whole call, so after a refusal it searches for the others.
func (r *Run) send(ctx context.Context, call []StepID) {
	err := r.try(ctx, call)
	if err == nil {
		return
	}
	first := r.plan.Steps[call[0]]
	if len(call) == 1 || !mayBlameItem(err) || r.full[first.quotaKey()] != nil {
		r.fail(call, err)
		return
	}
	// A search takes many calls, and withdrawn access must not stay open meanwhile.
	if !first.Closes {
		isClosing := func(id StepID) bool {
			return r.plan.Steps[id].Closes && r.isDue(id) && !slices.Contains(call, id)
		}
		for closing := range r.plan.calls(isClosing, r.isMet) {
			r.send(ctx, closing)
		}
	}
	r.search(ctx, call, err)
}

// try makes one call, and records it if it succeeds.
func (r *Run) try(ctx context.Context, call []StepID) error {
	batch := r.plan.batch(call)
	first := batch[0]
	if err := r.full[first.quotaKey()]; err != nil {
		return err
	}
	if first.Closes {
		ctx = outscale.WithPriority(ctx, outscale.Closing)
	}
	err := r.finishPair(ctx, func() error { return first.apply(ctx, r.Applier, batch) })
	if first.Creates() && mayHaveApplied(err) {
		r.inv.MayHaveCreated(r.owner)
	}
	if err != nil {
		return err
	}

	klog.FromContext(ctx).Info("Changed the cloud", "change", batch.String(), "reason", batch.Why())
	for _, id := range call {
		r.succeed(id)
	}
	r.round.Done = append(r.round.Done, batch)
	r.outcome.Done = append(r.outcome.Done, batch)
	r.written.Insert(first.Resource())
	r.noteRepeatable(batch)
	if first.effect() == removes {
		r.madeRoom(first.Resource())
	}
	return nil
}

func (r *Run) succeed(id StepID) {
	r.succeeded[r.keys[id]] = true
	r.retries.Forget(r.keys[id])
}

// madeRoom gives the steps that met a quota of a resource another turn, since something was just removed from it.
func (r *Run) madeRoom(resource string) {
	r.freed.Insert(resource)
	maps.DeleteFunc(r.full, func(key callKey, _ error) bool { return key.resource == resource })
	for key, failure := range r.retries.failures {
		if failure.Resource() == resource && failure.isForLackOfRoom() {
			delete(r.succeeded, key)
		}
	}
}

func (r *Run) fail(call []StepID, err error) {
	for _, id := range call {
		step := r.plan.Steps[id]
		if step.Optional && outscale.ClassOf(err) == outscale.Denied {
			r.succeed(id)
			r.outcome.Refused = append(r.outcome.Refused, Failure{Step: step, Backoff: Backoff{Err: err}})
			continue
		}
		failure := r.retries.note(r.inv, step, err, r.written.Has(step.Resource()))
		r.succeeded[r.keys[id]] = false
		r.round.Failed = append(r.round.Failed, failure)
		if outscale.ClassOf(err) == outscale.Busy {
			r.busy.Insert(step.Resource())
		}
		if failure.isForLackOfRoom() {
			r.full[step.quotaKey()] = err
		}
	}
}
