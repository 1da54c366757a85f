package loadbalancer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// ensure brings the cloud as close to the Services as it can get without waiting, and reports.
func (s *balancerSync) ensure(ctx context.Context) {
	owned, err := s.observe(ctx)
	if len(s.staying) == 0 {
		return
	}
	if err != nil {
		s.closeBlindly(ctx)
		s.classifyFailures(s.stillWaitingFor(owned), change.Result{ReadErr: err})
		forEach(s.staying, func(m *memberSync) {
			m.noteFailures()
			m.report(ctx, m.service.Status.LoadBalancer.Ingress)
		})
		return
	}
	if lbu := s.stillWaitingFor(owned); lbu != "" && time.Since(s.wait.refusedAt) < s.inv.Timing.Period {
		s.waitFor(lbu)
		forEach(s.staying, func(m *memberSync) { m.noteFailures() })
		return
	}
	certificatesErr := s.readCertificates(ctx)
	s.watchReboots(ctx, owned)
	s.plan()
	s.readHealthForCordons(ctx)
	applied := s.applyIfNeeded(ctx)
	// The ELB API comes second, so that its failure holds back nothing else.
	if len(s.result.Unread) > 0 && !time.Now().Before(s.elbReads.RetryAt) {
		s.elbReads.Note(s.inv.Timing, readSettings(ctx, s.inv, s.result.Unread))
		s.plan()
		applied = s.applyIfNeeded(ctx)
	}
	s.retries.Prune(s.result.Plan)
	if len(s.result.Unread) > 0 {
		applied.ReadErr = cmp.Or(applied.ReadErr, s.elbReads.Err)
		s.retryBy(inventory.Later(s.elbReads.RetryAt, time.Now()))
	}
	if s.design.HeldBy == "" {
		s.retries.Written.Repeat(ctx, s.c.env.Applier)
	}
	applied.ReadErr = cmp.Or(applied.ReadErr, certificatesErr)
	s.classifyFailures(s.result.Waiting, applied)
	s.scheduleRebootChecks()
	s.noteLBUs()
	s.publish(ctx)
	forEach(s.leaving, func(m *memberSync) { m.leaveShared(ctx, applied) })
}

// plan plans against the current snapshot, and keeps the history for the next plan.
func (s *balancerSync) plan() change.Plan {
	cloud, requests := s.inv.Snapshot(), requestsOf(s.staying)
	s.view = s.c.nodes.current(cloud)
	d := s.designNow(cloud)
	if d.selector == nil && s.design != nil {
		d.selector = s.design.selector
	}
	d.Backends = s.view.backendsFor(d, requests[0], cloud, s.c.options, s.c.endpoints.of)
	if s.design == nil {
		s.history = recall(requests, d.Backends, d.OwnedLBUs(cloud))
	} else {
		s.history = s.history.WithEdits(s.design.Desired, d.Desired)
	}
	s.c.mu.Lock()
	changedAt, resumed, nodePorts := s.changedAt, s.resumed, s.c.nodePorts
	s.c.mu.Unlock()
	observed := planner.Observed{
		Cloud: cloud, History: s.history, Failed: s.refusals(), Stuck: s.stuckBackends(cloud), NoELB: s.elbReads.Err != nil,
		Now: time.Now(), ChangedAt: changedAt, Settle: s.inv.Timing.Period,
		JustResumed: resumed && s.inv.ReadAt(inventory.Groups).Sub(s.c.started) < inventory.MaxLag,
		Others:      othersOf(d.Desired, requests, s.c.options, nodePorts, sync.OnceValue(s.c.cachedNeighbours)),
	}
	result := planner.Plan(d.Desired, observed)
	if !slices.ContainsFunc(result.Plan.Steps, createsLBU) {
		s.c.slots.forget(s.owner.ID)
	} else if observed.NoRoom = s.reserveSlot(cloud); observed.NoRoom != "" {
		result = planner.Plan(d.Desired, observed)
	}
	for _, m := range s.staying {
		m.told.addressDue = m.told.addressDue || result.MovesAddress() || s.design == nil && s.history.Unknown.Has(planner.Instances) ||
			s.owner.Share != "" && len(m.record.ports) == 0
	}
	s.design, s.history, s.result = &d, result.History, &result
	return result.Plan
}

func (s *balancerSync) designNow(cloud inventory.Snapshot) design {
	d := designFor(s.owner, requestsOf(s.staying), cloud)
	d.Owner.Had = s.knownLBUs()
	return d
}

func createsLBU(step change.Step) bool {
	_, creates := step.Change.(change.CreateLBU)
	return creates
}

func (s *balancerSync) refusals() map[change.Key]planner.Refusal {
	refusals := map[change.Key]planner.Refusal{}
	for key, backoff := range s.retries.Steps {
		if class := outscale.ClassOf(backoff.Err); backoff.IsLasting() && class != outscale.Busy {
			refusals[key] = planner.Refusal{Due: !time.Now().Before(backoff.RetryAt), Final: !outscale.IsRetryable(backoff.Err), Quota: class == outscale.Quota}
		}
	}
	return refusals
}

func (s *balancerSync) work() change.Work {
	return change.Work{Plan: s.plan, Refresh: s.refresh, Before: s.beforeCall, Done: s.afterCall}
}

func (s *balancerSync) applyIfNeeded(ctx context.Context) change.Result {
	if s.result.Plan.Empty() {
		return change.Result{}
	}
	applied := s.retries.Converge(ctx, s.c.env.Applier, s.inv.Timing, s.work())
	for _, refusal := range slices.Concat(applied.Refused, lists.Select(applied.Failed, s.isAbandonedAdoption)) {
		s.c.reportMissingAction(s.staying[0].service, refusal.Err, "osc-ccm works without it, but cannot "+refusal.String())
	}
	return applied
}

func (s *balancerSync) isAbandonedAdoption(failure change.Failure) bool {
	_, adopts := failure.Change.(change.AdoptLBU)
	return adopts && !s.result.Plan.Contains(failure.Change)
}

// closeBlindly withdraws access while the cloud cannot be read, going by the last read. The grants that take its place go too.
func (s *balancerSync) closeBlindly(ctx context.Context) {
	cloud := s.inv.Snapshot()
	if cloud.VMs == nil || cloud.LBUs == nil || cloud.Groups == nil {
		return
	}
	if slices.ContainsFunc(s.plan().Steps, func(step change.Step) bool { return step.Closes }) {
		work := s.work()
		work.Hold = func(step change.Step) bool {
			_, grants := step.Change.(change.Grant)
			return !step.Closes && !grants
		}
		s.retries.Converge(ctx, s.c.env.Applier, s.inv.Timing, work)
	}
	s.result = nil
}
