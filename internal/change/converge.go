package change

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Work is something to converge. Only Plan and Refresh are required.
type Work struct {
	// Plan plans against the inventory's current snapshot.
	Plan func() Plan
	// Refresh reads afresh all that Plan looks at. Creations and removals are made only after it has succeeded.
	Refresh func(ctx context.Context) error
	// Hold picks steps to leave undone.
	Hold func(Step) bool
	// Recall returns how often a step has failed before. If it is too early to try again, it returns the last error too.
	Recall func(Step) (attempts int, postponed error)
	// Before runs before each call. An error fails the call's steps.
	Before func(ctx context.Context, batch Batch) error
	// Done hears of each call as soon as it has succeeded.
	Done func(Batch)
	// Failed hears of each step as soon as it has failed. It does not hear of postponed ones.
	Failed func(Failure)
}

// Converge plans and applies until no step is left to try. It tries each change once, and a failure
// holds back only the steps that need it. It never waits for the cloud: the caller comes back later.
func (a *Applier) Converge(ctx context.Context, work Work) Result {
	c := convergence{
		Applier: a, work: work, succeeded: map[Key]bool{}, busy: map[string]bool{}, full: map[callKey]error{}, freed: map[string]bool{},
	}
	defer func() {
		if c.writing {
			a.running.count.Done()
		}
	}()
	for range MaxRounds {
		c.replan()
		if !c.fresh && c.result.ReadErr == nil && c.needsFreshRead() {
			if c.result.ReadErr = work.Refresh(ctx); c.result.ReadErr == nil {
				c.fresh = true
				c.replan()
			}
		}
		if !c.round(ctx) {
			break
		}
	}
	return c.result
}

// mayBegin lets only the second half of a pair, and a withdrawal of access, through once the process is stopping.
func (c *convergence) mayBegin(step Step) bool {
	if !c.running.isStopping() {
		return true
	}
	switch step.Change.(type) {
	case CreateListener, SetProxy, Link, Grant:
		return c.writing
	default:
		return c.writing && step.Closes
	}
}

// convergence is one run of Converge.
type convergence struct {
	*Applier
	work Work
	// plan is the latest, and keys has the key of each of its steps.
	plan Plan
	keys []Key
	// fresh is set once Work.Refresh has succeeded, and writing from the first call on.
	fresh, writing bool
	// succeeded has an entry for each change that was tried, held or postponed.
	succeeded map[Key]bool
	// busy holds the LBUs that refuse changes for now.
	busy map[string]bool
	// full holds the refusal of each kind of call that has met its quota, so that no further item is sent.
	full map[callKey]error
	// freed holds the resources from which something was removed.
	freed  map[string]bool
	result Result
}

// replan makes a new plan, and sets aside its steps that are held or postponed.
func (c *convergence) replan() {
	c.plan = c.work.Plan()
	c.keys = lists.Map(c.plan.Steps, Step.Key)
	for i, step := range c.plan.Steps {
		if c.isSettled(StepID(i)) {
			continue
		}
		if c.work.Hold != nil && c.work.Hold(step) {
			c.succeeded[c.keys[i]], c.result.Held = false, append(c.result.Held, step)
		} else if _, err := c.recall(step); err != nil {
			c.succeeded[c.keys[i]], c.result.Failed = false, append(c.result.Failed, Failure{Step: step, Backoff: Backoff{Err: err}})
		}
	}
}

func (c *convergence) recall(step Step) (attempts int, postponed error) {
	if c.work.Recall == nil {
		return 0, nil
	}
	if attempts, postponed = c.work.Recall(step); c.freed[step.Resource()] && outscale.ClassOf(postponed) == outscale.Quota && step.fillsResource() {
		return 0, nil
	}
	return attempts, postponed
}

func (c *convergence) isSettled(id StepID) bool {
	_, ok := c.succeeded[c.keys[id]]
	return ok
}

func (c *convergence) isMet(id StepID) bool { return c.succeeded[c.keys[id]] }

func (c *convergence) isDue(id StepID) bool {
	step := c.plan.Steps[id]
	return !c.isSettled(id) && !c.busy[step.Resource()] && (c.fresh || !step.needsFreshRead()) && c.mayBegin(step)
}

// needsFreshRead reports whether a creation or a removal can get its turn.
func (c *convergence) needsFreshRead() bool {
	possible := make([]bool, len(c.keys))
	for i, step := range c.plan.Steps {
		id := StepID(i)
		possible[i] = !c.isSettled(id) && c.plan.isReady(id, nil, func(need StepID) bool { return possible[need] || c.isMet(need) })
		if possible[i] && step.needsFreshRead() {
			return true
		}
	}
	return false
}

// round tries the steps that are due, and reports whether there were any. A creation ends it, since later steps need the new id.
func (c *convergence) round(ctx context.Context) (tried bool) {
	for call := range c.plan.calls(c.isDue, c.isMet) {
		if c.writing = c.writing || c.running.begin(); !c.writing {
			return false
		}
		tried = true
		c.send(ctx, call)
		if c.isMet(call[0]) && c.plan.Steps[call[0]].Creates() {
			break
		}
	}
	return tried
}

// try makes one call, and records it if it succeeds.
func (c *convergence) try(ctx context.Context, call []StepID) (err error) {
	batch := c.plan.batch(call)
	if batch[0].Closes {
		ctx = outscale.WithPriority(ctx, outscale.Closing)
	}
	if err = c.full[batch[0].quotaKey()]; err == nil && c.work.Before != nil {
		err = c.work.Before(ctx, batch)
	}
	if err == nil {
		err = c.finishPair(ctx, func() error { return batch[0].apply(ctx, c.Applier, batch) })
	}
	if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Changed the cloud", "change", batch.String(), "reason", batch.Why())
	for _, id := range call {
		c.succeeded[c.keys[id]] = true
	}
	c.result.Done = append(c.result.Done, batch...)
	if batch[0].effect() == removes {
		c.madeRoom(batch[0].Resource())
	}
	if c.work.Done != nil {
		c.work.Done(batch)
	}
	return nil
}

// madeRoom gives the steps that met a quota of a resource another turn, since something was just removed from it.
func (c *convergence) madeRoom(resource string) {
	c.freed[resource] = true
	maps.DeleteFunc(c.full, func(key callKey, _ error) bool { return key.resource == resource })
	c.result.Failed = slices.DeleteFunc(c.result.Failed, func(f Failure) bool {
		again := f.Resource() == resource && outscale.ClassOf(f) == outscale.Quota && f.fillsResource()
		if again {
			delete(c.succeeded, f.Key())
		}
		return again
	})
}

func (c *convergence) fail(call []StepID, err error) {
	class := outscale.ClassOf(err)
	for _, id := range call {
		failure := Failure{Step: c.plan.Steps[id], Backoff: Backoff{Err: err}}
		if c.succeeded[c.keys[id]] = class == outscale.Denied && failure.Optional; c.isMet(id) {
			c.result.Refused = append(c.result.Refused, failure)
			continue
		}
		if c.busy[failure.Resource()] = class == outscale.Busy; class == outscale.Quota && failure.fillsResource() {
			c.full[failure.quotaKey()] = err
		}
		c.result.Failed = append(c.result.Failed, failure)
		if c.work.Failed != nil {
			c.work.Failed(failure)
		}
	}
}

// send makes a call. One bad item fails a whole call, so after a refusal it looks for the items that do get through.
func (c *convergence) send(ctx context.Context, call []StepID) {
	err := c.try(ctx, call)
	switch {
	case err == nil:
	case len(call) == 1 || !mayBlameItem(err) || c.full[c.plan.Steps[call[0]].quotaKey()] != nil || !c.readTarget(ctx, call[0]):
		c.fail(call, err)
	default:
		cloud := c.inv.Snapshot()
		left := slices.DeleteFunc(call, func(id StepID) bool {
			done := c.plan.Steps[id].Change.(batchable).isDone(cloud)
			if done {
				c.succeeded[c.keys[id]] = true
			}
			return done
		})
		(&oldBisection{convergence: c}).start(ctx, left, err)
	}
}

// readTarget reads a step's resource afresh, since part of a call may have been done before. It reports whether the
// resource takes changes.
func (c *convergence) readTarget(ctx context.Context, id StepID) bool {
	step := c.plan.Steps[id]
	switch step.Change.(type) {
	case Grant, Revoke:
		return (c.inv.Groups.Refresh(ctx, time.Now()) == nil || step.Closes) && c.inv.Groups.Current()[cluster.GroupID(step.Resource())] != nil
	default:
		lbu, err := c.freshLBU(ctx, cluster.LBUName(step.Resource()))
		return err == nil && lbu.State == outscale.LBUActive
	}
}

// oldBisection halves a refused call until the bad items stand alone.
type oldBisection struct {
	*convergence
	accepted     bool
	loneRefusals int
}

// start spares the search for items that have all failed before. It tries one of them, another each time, and goes on
// only if that one is accepted.
func (b *oldBisection) start(ctx context.Context, call []StepID, refusal error) {
	attempts := math.MaxInt
	for _, id := range call {
		n, _ := b.recall(b.plan.Steps[id])
		attempts = min(attempts, n)
	}
	if attempts > 0 && len(call) > 1 {
		i := attempts % len(call)
		if outscale.ClassOf(refusal) == outscale.Quota || !b.plan.isReady(call[i], nil, b.isMet) {
			i = 0
		}
		if err := b.try(ctx, call[i:i+1]); err != nil {
			b.fail(call, refusal)
			return
		}
		call = slices.Delete(call, i, i+1)
	}
	b.sendHalves(ctx, call)
}

func (b *oldBisection) sendHalves(ctx context.Context, call []StepID) {
	for half := range slices.Chunk(call, max((len(call)+1)/2, 1)) {
		var ready []StepID
		for _, id := range half {
			if b.isDue(id) && b.plan.isReady(id, ready, b.isMet) {
				ready = append(ready, id)
			}
		}
		if len(ready) == 0 {
			continue
		}
		switch err := b.try(ctx, ready); {
		case err == nil:
			b.accepted = true
		case !mayBlameItem(err):
			b.fail(slices.DeleteFunc(slices.Clone(call), b.isSettled), err)
			return
		case len(ready) == 1:
			b.loneRefusals++
			b.fail(ready, err)
		case !b.accepted && b.loneRefusals >= maxLoneRefusals:
			b.fail(ready, err)
		default:
			b.sendHalves(ctx, ready)
		}
	}
}

// Written is the writes of one loop that no read has shown yet. The zero value is empty.
//
// A read that lacks a write either lags, or shows damage that came right after it. Snapshots assume the first, so
// that nothing is removed by mistake. Repeating the write covers the second.
type Written struct{ steps []writtenStep }

type writtenStep struct {
	Step
	// at is the first write, and repeatedAt the latest.
	at, repeatedAt time.Time
}

// Add remembers the steps that are harmless to repeat.
func (w *Written) Add(batch Batch) {
	switch batch[0].Change.(type) {
	case Link, Unlink, Grant, Revoke, CreateListener, SetHealthCheck, CreateRoute:
		for _, step := range batch {
			step.Needs = nil
			w.steps = append(w.steps, writtenStep{step, time.Now(), time.Now()})
		}
	}
}

// Repeat makes the writes again that a later read still lacks, unless one of ours has undone them.
// Its failures mean that the read lagged, or come back as steps of a later plan.
func (w *Written) Repeat(ctx context.Context, a *Applier) {
	if len(w.steps) == 0 || a.running.isStopping() {
		return
	}
	current := a.inv.Snapshot()
	asRead, readAt := a.inv.AsRead()
	var again Plan
	var unseen []writtenStep
	for _, step := range w.steps {
		change, read := step.Change.(verifiable), readAt[step.shownBy()]
		if read.Sub(step.at) > inventory.MaxLag || !change.isDone(current) || read.After(step.at) && change.isDone(asRead) {
			continue
		}
		if read.Sub(step.repeatedAt) > a.inv.Timing.Lag() {
			step.repeatedAt, again.Steps = time.Now().Add(a.inv.Timing.Period/2), append(again.Steps, step.Step)
		}
		unseen = append(unseen, step)
	}
	w.steps = unseen
	for _, batch := range again.Batches() {
		err := batch[0].apply(ctx, a, batch)
		klog.FromContext(ctx).V(2).Info("Repeated a write that reads do not show", "change", batch.String(), "err", err)
	}
}
