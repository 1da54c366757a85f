package loadbalancer

import (
	"context"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
)

// This file is the apply stage. Package change makes the calls; this is what comes just before and just after them.

// apply makes the calls of a round, and reports whether it tried any. Unless the round is fresh, it leaves out the
// creations and removals.
func (r *reconciliation) apply(ctx context.Context, run *change.Run, round round) bool {
	plan := round.filtered.Plan
	r.history = round.filtered.History
	r.movedAddress = r.movedAddress || movesAddress(plan)

	edited := r.beginEdits(round, run.Due(plan, round.isFresh))
	r.announceEdits(edited)
	if round.desired.PausedBy != "" {
		r.recordEdits(ctx, round, edited)
	}

	tried := run.Apply(ctx, plan, round.isFresh)
	r.rememberCalls(round, tried)
	r.announceCalls(round, tried)
	return tried.Tried()
}

// withdrawAccess applies a round at once if it shuts clients out. What is desired justifies that, so it waits for no
// read, which may be slow or failing.
func (r *reconciliation) withdrawAccess(ctx context.Context, run *change.Run, round round) {
	if round.filtered.Plan.Closes() {
		r.apply(ctx, run, round)
	}
}

func isEdit(step change.Step) bool { return !step.Repair && !step.Optional }

// beginEdits returns the Services whose edit begins with the steps that are about to be sent.
func (r *reconciliation) beginEdits(round round, due []change.Step) []*build.Member {
	var edited []*build.Member
	for _, member := range round.concerned(lists.Select(due, isEdit)) {
		if known := r.members[member.UID]; known.phase != editing {
			known.phase = editing
			edited = append(edited, member)
		}
	}
	return edited
}

// recordEdits writes in each Service's record that its edit has begun. Under a pause, that must come before the first
// call. If the process died after the call and the edit were undone, the next process would take our write for drift,
// and would hold back its repair. If this write fails, the edit goes on all the same, since it may take access away.
func (r *reconciliation) recordEdits(ctx context.Context, round round, edited []*build.Member) {
	forEach(edited, func(member *build.Member) {
		record := round.record(member, round.isAddressDue(member, r.movedAddress))
		r.writeStatus(ctx, member.Service, status{ingress: member.Status.LoadBalancer.Ingress, record: &record})
	})
}

// rememberCalls passes the results of a round's calls to those who depend on them.
func (r *reconciliation) rememberCalls(round round, tried change.Round) {
	owner := r.group.Owner.ID
	r.observer.monitor.Wrote(owner, tried)

	for _, batch := range tried.Done {
		if r.openBeforeEdit == nil && slices.ContainsFunc(batch, isEdit) {
			r.openBeforeEdit = round.openings(round.actual.Cloud)
		}
		switch batch[0].Change.(type) {
		case change.CreateGroup:
			r.deletedGroup = false
		case change.DeleteGroup:
			// Reads that lag may have shown a group that has had a successor since.
			r.deletedGroup = !batch[0].WasGone
		case change.CreateLBU:
			r.quota.noteCreation(owner)
			// The snapshot has the LBU now, so a reservation would count it twice.
			r.releaseQuota()
		case change.SetPublicIP:
			// Another Service may be waiting for the address that the LBU had.
			r.env.Inventory.Invalidate(inventory.PublicIPs)
			r.enqueueAll()
		}
	}

	for _, failure := range tried.Failed {
		if _, creates := failure.Change.(change.CreateLBU); creates && outscale.ClassOf(failure.Err) == outscale.Quota {
			// From here on, the room in the quota decides when to try again.
			r.quota.noteRefusal(owner, failure.Err, len(r.env.Inventory.LBUs.Current()))
			r.retries.Forget(failure.Key())
		}
	}
}
