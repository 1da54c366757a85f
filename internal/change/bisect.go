package change

import (
	"context"
	"math"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// maxLoneRefusals ends a search. Once this many items were refused alone and none was accepted, the resource itself
// is taken to be at fault.
const maxLoneRefusals = 3

// search looks for the items of a refused call that do get through.
func (r *Run) search(ctx context.Context, call []StepID, refusal error) {
	if !r.rereadResource(ctx, r.plan.Steps[call[0]]) {
		r.fail(call, refusal)
		return
	}
	cloud := r.inv.Snapshot()
	var left []StepID
	for _, id := range call {
		if r.plan.Steps[id].Change.(batchable).isDone(cloud) {
			r.succeed(id)
		} else {
			left = append(left, id)
		}
	}
	halving := bisection{Run: r}
	halving.start(ctx, left, refusal)
}

func mayBlameItem(err error) bool {
	return outscale.IsRefusal(err) || outscale.IsRequestDenied(err) || outscale.ClassOf(err) == outscale.Quota
}

// rereadResource reads a step's resource again, because part of the call may have been done before. It reports
// whether the resource takes changes.
func (r *Run) rereadResource(ctx context.Context, step Step) bool {
	switch step.Change.(type) {
	case Grant, Revoke:
		err := r.inv.Read(ctx, inventory.Groups, inventory.Fresh)
		if err != nil && !step.Closes {
			return false
		}
		return r.inv.Groups.Current()[cluster.GroupID(step.Resource())] != nil
	default:
		lbu, err := r.freshLBU(ctx, cluster.LBUName(step.Resource()))
		return err == nil && lbu.State == outscale.LBUActive
	}
}

// bisection halves a refused call until the bad items stand alone.
type bisection struct {
	*Run
	accepted     bool
	loneRefusals int
}

// start spares the search if all the items have failed before. It then tries one of them, another each time, and
// goes on only if the cloud accepts that one.
func (b *bisection) start(ctx context.Context, call []StepID, refusal error) {
	attempts := math.MaxInt
	for _, id := range call {
		attempts = min(attempts, b.attemptsOf(id))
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

// attemptsOf returns how often a step has failed. Failures for lack of room do not count once there is new room.
func (b *bisection) attemptsOf(id StepID) int {
	failure, failed := b.retries.failures[b.keys[id]]
	if !failed || failure.State == LBUBusy || failure.isForLackOfRoom() && b.freed.Has(failure.Resource()) {
		return 0
	}
	return failure.Attempts
}

func (b *bisection) sendHalves(ctx context.Context, call []StepID) {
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
		err := b.try(ctx, ready)
		switch {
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
