package controlplane

import (
	"context"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// unlinkPollInterval is the time between reconciles while a leaving backend waits for its unlink.
const unlinkPollInterval = time.Second

// reconciler keeps one endpoint, for the controller or for a guard. Only one goroutine may use it.
type reconciler struct {
	options Options
	repair  controller.RepairMode
	timing  inventory.Timing

	observer *observer
	monitor  *monitor
	applier  *change.Applier
	retries  change.Retries
	reporter reporter
}

func newReconciler(
	observer *observer, monitor *monitor, applier *change.Applier, repair controller.RepairMode,
) *reconciler {
	registerMetrics()
	return &reconciler{
		options:  observer.options,
		repair:   repair,
		timing:   observer.inv.Timing,
		observer: observer,
		monitor:  monitor,
		applier:  applier,
	}
}

// reconcile checks and repairs the endpoint once. It returns its result, and the time to come back.
//
// The stages run in a loop, and start again from the top after each fresh read, write or round of probes.
// The probes come in the middle: a probe on a closed path takes its whole timeout, so paths are opened first.
func (r *reconciler) reconcile(ctx context.Context) (result, time.Time) {
	comeBackAt := time.Now().Add(r.interval())
	// A failed call is not retried at once, because the next reconcile has newer probes.
	ctx = outscale.WithoutRetries(outscale.Urgent(ctx))

	r.observer.read(ctx)
	if !r.observer.hasReadEndpoint() {
		return r.reporter.reportUnreadable(ctx, r.observer.readErr), comeBackAt
	}

	var (
		actual actualState
		target targetState
		found  findings
		fresh  freshRead
		probed bool
	)
	run := r.startRun(ctx)
	for range change.MaxRounds {
		actual = r.observer.observe()
		target = resolve(r.options, actual, r.monitor.facts(actual, r.retries.Failures()))
		found = diff(target, actual)
		// Only diff knows which paths are open. The monitor must hear of each round, because a later one may have
		// repaired a closed path, and the backend behind it must then be timed from the start.
		r.monitor.noteAnswering(found)
		plan := filter(found, r.repair, probed)

		isFresh := fresh.covers(r.observer.kindsBehind(plan))
		if !isFresh && fresh.err == nil && run.NeedsFreshRead(plan) {
			fresh = r.readFresh(ctx, plan, target)
			continue
		}
		if r.apply(ctx, run, plan, isFresh).Tried() {
			if target.waitsToUnlink() {
				fresh = freshRead{} // A change of the draining makes the LBU reload.
			}
			continue
		}
		if probed {
			break
		}
		r.checkHealth(ctx, target, found)
		r.observer.readForUnlink(ctx, target.lbu)
		probed = true
		fresh = freshRead{}
	}
	r.monitor.noteBackends(actual, found)
	r.monitor.noteLeaving(target)
	if target.waitsToUnlink() {
		comeBackAt = change.Earlier(comeBackAt, time.Now().Add(unlinkPollInterval))
	}

	return r.reporter.report(ctx, summary{
		actual:       actual,
		target:       target,
		found:        found,
		dials:        r.monitor.dials,
		repair:       r.repair,
		freshReadErr: fresh.err,
		outcome:      run.Finish(),
	}), comeBackAt
}

// interval is the time between reconciles. Even the longest lets three failed probes and a move of the floating IP
// fit in 15 s. A failed step never shortens it, because three quick probes would prove less than three slow ones.
func (r *reconciler) interval() time.Duration {
	return min(max(r.timing.Period/3, 250*time.Millisecond), 3*time.Second)
}

// readFresh reads what a plan rests on. If the cloud was slow, the probes are too old to act on, so it repeats them.
// It also repeats them if an outage has just ended, because the same outage may have made them fail.
func (r *reconciler) readFresh(ctx context.Context, plan change.Plan, target targetState) freshRead {
	wasDown := !r.observer.waitingSince.IsZero() && outscale.ClassOf(r.observer.readErr) != outscale.Denied
	startedAt := time.Now()
	fresh := r.observer.readFor(ctx, plan, r.monitor.unlinkOverdue())
	wasSlow := time.Since(startedAt) > r.interval()+controller.ProbeTimeout
	if fresh.err == nil && (wasSlow || wasDown) {
		r.monitor.probeAll(ctx, target)
	}
	return fresh
}

// checkHealth probes the API servers and reads the LBU's view of them. If the probes show something that the last
// reads do not explain, it reads again without waiting for the next period.
func (r *reconciler) checkHealth(ctx context.Context, target targetState, found findings) {
	probesChanged := r.monitor.probeAll(ctx, target)

	failedDials := r.monitor.dials.failures
	beginsToFail := failedDials == 1 && found.Plan.Empty() && time.Since(r.observer.pathsReadAt) >= r.timing.Recent()
	// If no API server behind the endpoint answers, that explains the failure. More reads would only delay a failover.
	stillServes := slices.ContainsFunc(found.serving, r.monitor.answers)
	pathMayBeClosed := stillServes && (beginsToFail || failedDials == failuresToAct)

	// Reads lag, so the read that followed a VM's first answer may still show the VM as stopped.
	vmHasStarted := r.monitor.hasAnswerFromStoppedVM(target) &&
		time.Since(r.observer.endpointReadAt) >= r.timing.Recent()/2

	switch {
	case pathMayBeClosed:
		r.observer.rereadPaths(ctx)
	case probesChanged, vmHasStarted:
		r.observer.rereadEndpoint(ctx)
	}
	r.observer.readHealth(ctx, target.expectsBackendToComeUp())
}

// sleepUntil returns at a time, or as soon as wake fires or ctx ends. wake may be nil.
func sleepUntil(ctx context.Context, wakeAt time.Time, wake <-chan struct{}) {
	select {
	case <-wake:
	case <-time.After(time.Until(wakeAt)):
	case <-ctx.Done():
	}
}
