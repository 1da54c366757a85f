package controlplane

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// owner is the name under which the inventory keeps the writes of this package.
const owner cluster.OwnerID = ControllerName

// startRun begins the writes of one reconcile, and repeats the earlier ones that reads still do not show.
// A guard repeats none, because the controller may have undone them for a reason that the guard does not know yet.
func (r *reconciler) startRun(ctx context.Context) *change.Run {
	run := r.applier.Start(owner, &r.retries)
	if r.repair != controller.Report && !r.monitor.isGuard {
		run.RepeatUnseen(ctx)
	}
	return run
}

// apply makes the steps that are due. Unless the plan rests on a fresh read, it creates and removes nothing.
func (r *reconciler) apply(ctx context.Context, run *change.Run, plan change.Plan, isFresh bool) change.Round {
	round := run.Apply(ctx, plan, isFresh)
	r.monitor.noteRound(round)
	for _, failure := range round.Failed {
		// The condition Repaired shows a failure for as long as it lasts, so one line in the log is enough.
		if failure.Attempts == 1 {
			klog.FromContext(ctx).Error(failure.Err, "Cannot repair the kube-api endpoint", "change", failure.String())
		}
	}
	return round
}
