package loadbalancer

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// reconciliation is one reconcile of one balancer.
type reconciliation struct {
	*Controller
	*balancer
	startedAt time.Time
	group     build.Group
	// members has what is remembered of each of the group's Services.
	members map[types.UID]*member

	// movedAddress is true if a plan of this reconcile has added, removed or changed an address.
	movedAddress bool
	// openBeforeEdit has the ways into each Service before the first call of an edit. It is nil if there was none.
	openBeforeEdit map[types.UID][]opening
	// kubeFailed is true if a write to Kubernetes has failed, which is tried again soon.
	kubeFailed atomic.Bool
}

// round has the value of each stage, for one way down the pipeline.
type round struct {
	desired  build.Balancer
	actual   observation
	target   model.Target
	steps    diff.Steps
	filtered drift.Result
	// isFresh is true if the reads are fresh enough for creations and removals.
	isFresh bool
}

// reconcile brings the cloud as close to the Services as it can get without waiting. It returns when to come back, or
// the zero time if the next sweep is soon enough.
//
// It goes down the pipeline again whenever a step needs a fresher read, and after each round of calls, since those
// give new ids and new facts. A balancer that matches takes one round and no call. If the rounds run out, the
// report is on the last whole one, and the next sweep goes on from there.
func (r *reconciliation) reconcile(ctx context.Context) time.Time {
	if !r.prepare(ctx) {
		return r.comeBackAt(time.Time{})
	}
	run := r.env.Applier.Start(r.group.Owner.ID, &r.retries)
	freshness := r.firstFreshness()
	defer r.releaseQuota()

	var last round
	for range change.MaxRounds {
		desired := build.Build(r.group, r.history.LastDesired(), r.env.Inventory.Snapshot(), r.startedAt)
		actual := r.observer.observe(ctx, desired, r.question(freshness))
		if actual.isBlind() {
			last = round{desired: desired, actual: actual}
			break
		}
		if actual.hasNewRead {
			// The build stage looks at the cloud too, to see who has which port of a shared LBU.
			continue
		}
		actual.NoRoom = r.quota.reserveIfNeeded(desired.Desired, actual.Actual, r.observer.cluster)
		target := resolve.Resolve(desired.Desired, actual.Actual)
		steps := diff.Diff(target, actual.Actual)
		filtered := drift.Filter(steps, desired.Desired, target, actual.Actual, r.history)
		last = round{desired: desired, actual: actual, target: target, steps: steps, filtered: filtered}

		if actual.err != nil {
			r.withdrawAccess(ctx, run, last)
			break
		}
		if needed := r.freshnessNeeded(last, run); freshness < needed {
			r.withdrawAccess(ctx, run, last)
			freshness = needed
			continue
		}
		r.hasUnreadEdit = false
		last.isFresh = freshness >= r.freshnessToCreateOrRemove(last)
		if triedAnything := r.apply(ctx, run, last); !triedAnything {
			break
		}
	}
	if last.actual.err == nil && last.desired.PausedBy == "" && !last.desired.Deleting {
		run.RepeatUnseen(ctx)
	}
	return r.report(ctx, last, run.Finish())
}

// releaseQuota ends the reservation of room for a new LBU, and queues the owners that it has kept waiting.
func (r *reconciliation) releaseQuota() {
	for _, waiting := range r.quota.release(r.group.Owner.ID) {
		r.queue().Add(waiting)
	}
}

// prepare does what must come before any call to the cloud. It reports whether any Service is left to reconcile.
func (r *reconciliation) prepare(ctx context.Context) bool {
	r.addFinalizers(ctx)
	r.beginDeletions()
	for _, service := range r.group.Staying {
		r.observer.readSecret(ctx, service)
	}
	if r.noticeEdits() {
		// An edit gives what has failed a new try.
		r.retries.Reset()
		r.hasUnreadEdit = !r.isFirstCreation()
	}
	return len(r.group.Staying)+len(r.group.Finalizing) > 0
}

// noticeEdits reports whether a Service differs from what the last reconcile saw or, after a restart, from what was
// last applied.
func (r *reconciliation) noticeEdits() bool {
	edited := false
	for _, service := range r.group.Staying {
		member := r.members[service.UID]
		edited = edited || cmp.Or(member.lastSpec, service.Record.Spec) != service.Digests.Spec
		member.lastSpec = service.Digests.Spec
	}
	return edited
}

func (r *reconciliation) question(freshness inventory.Freshness) question {
	return question{
		freshness:  freshness,
		since:      r.startedAt,
		waitsOnLBU: !r.waitingSince.IsZero(),
		afterEdit:  r.hasUnreadEdit,
		resumed:    r.resumed,
		failures:   r.retries.Failures(),
	}
}
