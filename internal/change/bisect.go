package change

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// After this many items were refused alone and none was accepted, the resource itself is taken to be at fault.
const maxLoneRefusals = 3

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
		(&bisection{convergence: c}).start(ctx, left, err)
	}
}

func mayBlameItem(err error) bool {
	return outscale.IsRefusal(err) || outscale.IsRequestDenied(err) || outscale.ClassOf(err) == outscale.Quota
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

// bisection halves a refused call until the bad items stand alone.
type bisection struct {
	*convergence
	accepted     bool
	loneRefusals int
}

// start spares the search for items that have all failed before. It tries one of them, another each time, and goes on
// only if that one is accepted.
func (b *bisection) start(ctx context.Context, call []StepID, refusal error) {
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
