package loadbalancer

import (
	"cmp"
	"context"
	"slices"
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
}

// reconcile brings the cloud as close to the Services as it can get without waiting. It returns when to come back, or
// the zero time if the next sweep is soon enough.
//
// It goes down the pipeline again whenever a step needs a fresher read, and after each round of calls, since those
// give new ids and new facts. A balancer that matches takes one round and no call.
func (r *reconciliation) reconcile(ctx context.Context) time.Time {
	if !r.prepare(ctx) {
		return r.comeBackAt(time.Time{})
	}
	run := r.env.Applier.Start(r.group.Owner.ID, &r.retries)
	freshness := r.firstFreshness()

	var last round
	for range change.MaxRounds {
		desired := build.Build(r.group, r.env.Inventory.Snapshot())
		actual := r.observer.observe(ctx, desired, r.question(freshness))
		if actual.isBlind() {
			last = round{desired: desired, actual: actual}
			break
		}
		if actual.hasNewRead {
			// The build stage looks at the cloud too, to see who has which port of a shared LBU.
			continue
		}
		target := resolve.Resolve(desired.Desired, actual.Actual, r.takeover)
		steps := diff.Diff(target, actual.Actual)
		filtered := drift.Filter(steps, desired.Desired, target, actual.Actual, r.history)
		last = round{desired, actual, target, steps, filtered}

		if needed := r.freshnessFor(last, run); actual.err != nil || freshness < needed {
			// A withdrawal of access is justified by what is desired, so it waits for no read.
			if filtered.Plan.Closes() {
				r.apply(ctx, run, last, false)
			}
			if actual.err != nil {
				break
			}
			freshness = needed
			continue
		}
		if tried := r.apply(ctx, run, last, freshness >= r.freshnessToRemove(last)); !tried {
			break
		}
	}
	if last.actual.err == nil && last.desired.PausedBy == "" && !last.desired.Deleting {
		run.RepeatUnseen(ctx)
	}
	return r.report(ctx, last, run.Finish())
}

// apply makes the calls of a round, and reports whether it tried any. Unless the round rests on a fresh read, it
// leaves out creations and removals.
func (r *reconciliation) apply(ctx context.Context, run *change.Run, round round, fresh bool) bool {
	r.history = round.filtered.History
	r.takeover = round.target.Takeover
	r.movedAddress = r.movedAddress || movesAddress(round.filtered.Plan)

	r.announceEdit(ctx, round, run.Due(round.filtered.Plan, fresh))
	tried := run.Apply(ctx, round.filtered.Plan, fresh)
	r.observer.monitor.Wrote(r.group.Owner.ID, tried)
	r.noteCalls(round, tried)
	return tried.Tried()
}

// prepare does what must come before any call to the cloud. It reports whether any Service is left to reconcile.
func (r *reconciliation) prepare(ctx context.Context) bool {
	r.addFinalizers(ctx)
	r.announceLeaving()
	for _, service := range r.group.Staying {
		r.observer.readSecret(ctx, service)
	}
	if r.noticeEdits() {
		// An edit gives what has failed a new try. It often names something that was made just before.
		r.retries.Reset()
		if !r.isFirstCreation() {
			r.env.Inventory.Invalidate(inventory.All)
		}
	}
	return len(r.group.Staying)+len(r.group.Leaving) > 0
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

// firstFreshness starts from the cache if a read would be needed, so that a withdrawal does not wait for it.
func (r *reconciliation) firstFreshness() inventory.Freshness {
	if r.env.Inventory.Has(inventory.Core, inventory.Swept) && len(r.group.Staying) > 0 {
		return inventory.Swept
	}
	return inventory.Cached
}

// freshnessFor returns how fresh the reads must be for a round to be applied and reported on.
func (r *reconciliation) freshnessFor(round round, run *change.Run) inventory.Freshness {
	if run.NeedsFreshRead(round.filtered.Plan) {
		return r.freshnessToRemove(round)
	}
	if !round.desired.Deleting {
		return inventory.Swept
	}
	// The cloud refuses to delete a group that an LBU has, so that deletion proves that no LBU is left. Otherwise only
	// a fresh read does.
	if isDeleted(round, run.Refused()) && !r.deletedGroup {
		return inventory.Fresh
	}
	return inventory.Latest
}

// freshnessToRemove returns how fresh the reads must be for the creations and removals of a round. A cache can be
// wrong, so that is a fresh read, but for two cases in which many Services can share one.
func (r *reconciliation) freshnessToRemove(round round) inventory.Freshness {
	if round.desired.Deleting {
		return inventory.Latest
	}
	// The cloud itself refuses a name that is taken.
	if r.isFirstCreation() && len(round.target.Serving) == 0 && !takesSomething(round.filtered.Plan) {
		return inventory.Recent
	}
	return inventory.Fresh
}

// isFirstCreation reports whether the balancer has never had an LBU, and its Services name nothing in the cloud.
func (r *reconciliation) isFirstCreation() bool {
	for _, service := range r.group.Staying {
		d := service.Alone
		namesSubnet := slices.ContainsFunc(d.Instances, func(i model.Instance) bool { return i.Subnet != "" })
		namesSomething := d.Named || d.PinsPublicIP() || namesSubnet || len(d.Groups)+len(d.Adopt) > 0
		if namesSomething || len(d.Owner.Had)+len(d.Owner.Published) > 0 {
			return false
		}
	}
	return true
}

func takesSomething(plan change.Plan) bool {
	return slices.ContainsFunc(plan.Steps, func(step change.Step) bool {
		switch step.Change.(type) {
		case change.AdoptLBU, change.DeleteGroup, change.Revoke:
			return true
		default:
			return false
		}
	})
}

func (r *reconciliation) question(freshness inventory.Freshness) question {
	return question{
		freshness:  freshness,
		since:      r.startedAt,
		waitsOnLBU: !r.waitingSince.IsZero(),
		resumed:    r.resumed,
		failures:   r.retries.Failures(),
	}
}
