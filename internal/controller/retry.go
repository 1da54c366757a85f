package controller

import (
	"context"
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Backoff is change.Backoff.
type Backoff = change.Backoff

// Retries remembers which steps of one loop's plan have failed, and keeps each from being tried too soon.
// The zero value is ready to use.
type Retries struct {
	// Steps has an entry for each step of the latest plan that has failed.
	Steps map[change.Key]Backoff
	// StaleBefore is the last failure that calls older reads into doubt.
	StaleBefore time.Time
	// Written has the writes that reads have yet to show.
	Written change.Written
}

// Converge is Applier.Converge with back-off. A step that must still wait is in the result with its last error.
func (r *Retries) Converge(ctx context.Context, applier *change.Applier, timing inventory.Timing, work change.Work) change.Result {
	if r.Steps == nil {
		r.Steps = map[change.Key]Backoff{}
	}
	var latest change.Plan
	written, inner := map[string]bool{}, work
	work.Plan = func() change.Plan {
		latest = inner.Plan()
		return latest
	}
	work.Recall = func(step change.Step) (int, error) {
		b := r.Steps[step.Key()]
		// A busy LBU and refused keys say nothing of the step, and the client itself holds back calls with such keys.
		if class := outscale.ClassOf(b.Err); time.Now().Before(b.RetryAt) && class != outscale.Busy && class != outscale.BadCredentials {
			return b.Attempts, b.Err
		}
		return b.Attempts, nil
	}
	work.Done = func(batch change.Batch) {
		for _, step := range batch {
			delete(r.Steps, step.Key())
		}
		r.Written.Add(batch)
		if written[batch[0].Resource()] = true; inner.Done != nil {
			inner.Done(batch)
		}
	}
	work.Failed = func(failure change.Failure) {
		r.noteFailure(timing, failure, written[failure.Resource()])
		if inner.Failed != nil {
			inner.Failed(failure)
		}
	}
	result := applier.Converge(ctx, work)
	r.Prune(latest)
	return result
}

func (r *Retries) noteFailure(timing inventory.Timing, failure change.Failure, afterOwnWrite bool) {
	b, class := r.Steps[failure.Key()], outscale.ClassOf(failure.Err)
	// An LBU may refuse each change that closely follows another, which says nothing about the change.
	wasBusy := outscale.ClassOf(b.Err) == outscale.Busy
	if wasBusy && (afterOwnWrite || class != outscale.Busy) || class == outscale.Conflict && afterOwnWrite && !b.IsLasting() {
		b.Attempts = 0
	}
	if class != outscale.Busy && (b.Attempts == 0 || outscale.IsRetryable(failure.Err)) {
		r.StaleBefore = time.Now()
	}
	b.Note(timing, failure.Err)
	r.Steps[failure.Key()] = b
	// Each try at an LBU costs the making and deleting of its group too.
	if _, creates := failure.Change.(change.CreateLBU); creates && !outscale.IsRetryable(failure) {
		r.Slow(failure.Key(), timing)
	}
}

// Slow puts off a step that has failed and whose tries have a cost, by more the longer it has been failing.
func (r *Retries) Slow(key change.Key, timing inventory.Timing) {
	if b, failed := r.Steps[key]; failed {
		b.RetryAt = inventory.Later(b.RetryAt, time.Now().Add(min(max(time.Since(b.Since)/2, timing.Period), timing.Slow()/2)))
		r.Steps[key] = b
	}
}

// Prune forgets the failures of steps that a plan no longer has.
func (r *Retries) Prune(p change.Plan) {
	if len(r.Steps) > 0 {
		planned := lists.Set(lists.Map(p.Steps, change.Step.Key))
		maps.DeleteFunc(r.Steps, func(key change.Key, _ Backoff) bool { return !planned[key] })
	}
}

// Earlier is change.Earlier.
var Earlier = change.Earlier

// Until is the loop of a command that waits for the cloud. It calls attempt until that is done, or fails in a way that
// needs a person. It gives up after change.CloudTimeout.
func Until(ctx context.Context, timing inventory.Timing, attempt func(context.Context) (done bool, err error)) error {
	var backoff change.Backoff
	isFinished := func(ctx context.Context) (bool, error) {
		if time.Now().Before(backoff.RetryAt) {
			return false, nil
		}
		done, err := attempt(ctx)
		backoff.Note(timing, err)
		return done || !outscale.IsRetryable(err), nil
	}
	timeoutErr := wait.PollUntilContextTimeout(ctx, timing.Spacing(), change.CloudTimeout, true, isFinished)
	return errors.Join(timeoutErr, backoff.Err)
}
