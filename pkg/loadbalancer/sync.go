package loadbalancer

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// balancerSync is one sync of one balancer: observe, plan, apply, report.
type balancerSync struct {
	*balancer
	c       *Controller
	inv     *inventory.Inventory
	service *v1.Service
	gone    bool
	start   time.Time
	// finalizerErr holds back every creation, since the Service could vanish without a clean-up.
	finalizerErr error

	request request
	view    nodeView
	// result is the latest plan, or nil if the cloud could not be read.
	result *planner.Result

	notes planner.Notes
	// retryAt is zero if the next sweep is soon enough.
	retryAt time.Time
}

// ensure brings the cloud as close to the Service as it can get without waiting, and reports.
func (s *balancerSync) ensure(ctx context.Context) {
	if s.phase >= deleting {
		s.phase = idle
	}
	s.request = requestOf(s.service, s.c.options)
	owned, err := s.observe(ctx)
	if err != nil {
		s.classifyFailures(s.stillWaitingFor(owned), plan.Result{ReadErr: err})
		s.report(ctx, s.service.Status.LoadBalancer.Ingress)
		return
	}
	if lbu := s.stillWaitingFor(owned); lbu != "" && time.Since(s.wait.refusedAt) < s.inv.Timing.Period {
		s.waitFor(lbu)
		return
	}
	s.watchReboots(ctx, owned)
	s.plan()
	// A failure of the ELB API holds back nothing else.
	settingsErr := readSettings(ctx, s.inv, s.result.Unread)
	applied := plan.Result{}
	if !s.result.Plan.Empty() || len(s.result.Unread) > 0 {
		applied = s.apply(ctx)
	}
	s.retries.Prune(s.result.Plan)
	if len(s.result.Unread) > 0 && settingsErr == nil {
		s.retryIn(0)
	}
	applied.ReadErr = cmp.Or(applied.ReadErr, settingsErr)
	retrying := s.classifyFailures(s.result.Waiting, applied)
	s.notes = slices.Concat(s.notes, s.request.notes(s.result.LBUs), s.result.Notes)
	s.scheduleRebootChecks()
	s.announceEnsured()
	s.publish(ctx, retrying)
}

// plan plans against the current snapshot, and keeps the history for the next plan.
func (s *balancerSync) plan() plan.Plan {
	cloud := s.inv.Snapshot()
	s.view = s.c.nodes.current(cloud)
	want := s.request.desired
	if s.request.selector != nil {
		s.told.selector = s.request.selector
	}
	if s.told.selector != nil {
		want.Backends = s.view.selected(cloud, s.told.selector)
	} else {
		want.Backends = s.view.linked(cloud, want.OwnedLBUs(cloud))
	}
	if s.desired == nil {
		s.told.record, s.history = recall(s.service, s.c.options, want, want.OwnedLBUs(cloud))
		s.told.addressDue = s.history.Unknown.Has(planner.Instances)
	} else {
		s.history = s.history.WithEdits(*s.desired, want)
	}
	result := planner.Plan(want, planner.Observed{Cloud: cloud, History: s.history, Failed: s.refusals(), Stuck: s.stuckBackends(cloud)})
	s.desired, s.history, s.result = &want, result.History, &result
	s.told.addressDue = s.told.addressDue || result.MovesAddress()
	return result.Plan
}

func (s *balancerSync) refusals() map[plan.Key]planner.Refusal {
	refusals := map[plan.Key]planner.Refusal{}
	for key, backoff := range s.retries.Steps {
		if backoff.IsLasting() && outscale.ClassOf(backoff.Err) != outscale.Busy {
			refusals[key] = planner.Refusal{Due: !time.Now().Before(backoff.RetryAt)}
		}
	}
	return refusals
}

func (s *balancerSync) apply(ctx context.Context) plan.Result {
	applied := s.retries.Converge(ctx, s.c.env.Applier, s.inv.Timing, plan.Work{
		Plan: s.plan, Refresh: s.refresh, Before: s.beforeCall, Done: s.afterCall,
	})
	for _, refusal := range applied.Refused {
		s.c.reportMissingAction(s.service, refusal.Err, "osc-ccm works without it, but cannot "+refusal.String())
	}
	return applied
}

func isEdit(step plan.Step) bool { return !step.Repair && !step.Optional }

func (s *balancerSync) beforeCall(ctx context.Context, batch plan.Batch) error {
	if isEdit(batch[0]) && s.phase != editing {
		s.phase = editing
		if s.history.Edited().Has(planner.AllSettings &^ planner.BackendSet) {
			s.event(reasonEnsuring, "Ensuring load balancer")
		}
		// If the process died now and the edit were undone, the next would take this write for damage, and hold its repair.
		if s.desired.HeldBy != "" {
			s.writeStatus(ctx, s.service.Status.LoadBalancer.Ingress)
		}
	}
	switch change := batch[0].Change.(type) {
	case plan.CreateGroup, plan.CreateLBU:
		s.wait.createdAt = time.Now()
		return s.finalizerErr
	case plan.Relink:
		s.reboots[change.LBU].Relinking(change.VM)
	}
	return nil
}

func (s *balancerSync) afterCall(batch plan.Batch) {
	s.c.env.Journal.Repaired(s.service, batch)
	s.noteHealthChanges(batch)
	if create, ok := batch[0].Change.(plan.CreateLBU); ok {
		s.wait.createdAt = time.Now()
		if batch[0].Repair || len(s.result.LBUs) < min(len(s.desired.Owner.Published), len(s.desired.Instances)) {
			s.c.env.Events.Eventf(s.service, v1.EventTypeWarning, reasonRecreated,
				"LBU %s had been deleted and was created again. Its address may have changed; update whatever points at the old one", create.LBU.Name)
		}
	}
}

func (s *balancerSync) announceEnsured() {
	if s.phase == editing && len(s.result.Unread) == 0 && !slices.ContainsFunc(s.result.Plan.Steps, isEdit) &&
		!s.notes.Include(planner.Invalid, planner.Blocked, planner.Waiting, planner.Failed) {
		s.phase = idle
		s.event(reasonEnsured, "Ensured load balancer")
	}
}

func (s *balancerSync) event(reason, message string) {
	s.c.env.Events.Event(s.service, v1.EventTypeNormal, reason, message)
}
