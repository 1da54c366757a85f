package loadbalancer

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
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
		s.classifyFailures(s.stillWaitingFor(owned), plan.Result{ReadErr: err})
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
func (s *balancerSync) plan() plan.Plan {
	cloud, requests := s.inv.Snapshot(), requestsOf(s.staying)
	s.view = s.c.nodes.current(cloud)
	d := s.designNow(cloud)
	if d.selector == nil && s.design != nil {
		d.selector = s.design.selector
	}
	d.Backends = s.view.backendsFor(d, requests[0], cloud, s.c.options, s.c.endpoints.of)
	if s.design == nil {
		s.history = recall(requests, s.c.options, d.Backends, d.OwnedLBUs(cloud))
		s.resumed = slices.ContainsFunc(requests, func(r *request) bool { return r.record.spec != "" })
	} else {
		s.history = s.history.WithEdits(s.design.Desired, d.Desired)
	}
	s.c.mu.Lock()
	changedAt, nodePorts := s.changedAt, s.c.nodePorts
	s.c.mu.Unlock()
	observed := planner.Observed{
		Cloud: cloud, History: s.history, Failed: s.refusals(), Stuck: s.stuckBackends(cloud), NoELB: s.elbReads.Err != nil,
		Now: time.Now(), ChangedAt: changedAt, Settle: s.inv.Timing.Period,
		JustResumed: s.resumed && s.inv.ReadAt(inventory.Groups).Sub(s.c.started) < inventory.MaxLag,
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

func createsLBU(step plan.Step) bool {
	_, creates := step.Change.(plan.CreateLBU)
	return creates
}

func (s *balancerSync) refusals() map[plan.Key]planner.Refusal {
	refusals := map[plan.Key]planner.Refusal{}
	for key, backoff := range s.retries.Steps {
		if class := outscale.ClassOf(backoff.Err); backoff.IsLasting() && class != outscale.Busy {
			refusals[key] = planner.Refusal{Due: !time.Now().Before(backoff.RetryAt), Final: !outscale.IsRetryable(backoff.Err), Quota: class == outscale.Quota}
		}
	}
	return refusals
}

func (s *balancerSync) work() plan.Work {
	return plan.Work{Plan: s.plan, Refresh: s.refresh, Before: s.beforeCall, Done: s.afterCall}
}

func (s *balancerSync) applyIfNeeded(ctx context.Context) plan.Result {
	if s.result.Plan.Empty() {
		return plan.Result{}
	}
	applied := s.retries.Converge(ctx, s.c.env.Applier, s.inv.Timing, s.work())
	for _, refusal := range slices.Concat(applied.Refused, lists.Select(applied.Failed, s.isAbandonedAdoption)) {
		s.c.reportMissingAction(s.staying[0].service, refusal.Err, "osc-ccm works without it, but cannot "+refusal.String())
	}
	return applied
}

func (s *balancerSync) isAbandonedAdoption(failure plan.Failure) bool {
	_, adopts := failure.Change.(plan.AdoptLBU)
	return adopts && !s.result.Plan.Contains(failure.Change)
}

// closeBlindly withdraws access while the cloud cannot be read, going by the last read. The grants that take its place go too.
func (s *balancerSync) closeBlindly(ctx context.Context) {
	cloud := s.inv.Snapshot()
	if cloud.VMs == nil || cloud.LBUs == nil || cloud.Groups == nil {
		return
	}
	if slices.ContainsFunc(s.plan().Steps, func(step plan.Step) bool { return step.Closes }) {
		work := s.work()
		work.Hold = func(step plan.Step) bool {
			_, grants := step.Change.(plan.Grant)
			return !step.Closes && !grants
		}
		s.retries.Converge(ctx, s.c.env.Applier, s.inv.Timing, work)
	}
	s.result = nil
}

func isEdit(step plan.Step) bool { return !step.Repair && !step.Optional }

func (s *balancerSync) beforeCall(ctx context.Context, batch plan.Batch) error {
	if isEdit(batch[0]) {
		forEach(s.concerned(batch), func(m *memberSync) { m.beginEdit(ctx) })
	}
	switch change := batch[0].Change.(type) {
	case plan.CreateGroup, plan.CreateLBU, plan.AdoptLBU:
		s.wait.createdAt, s.proven = time.Now(), absence{lbus: s.proven.lbus}
		return s.staying[0].finalizerErr
	case plan.Relink:
		s.reboots[change.LBU].Relinking(change.VM)
	}
	return nil
}

func (m *memberSync) beginEdit(ctx context.Context) {
	if m.phase == editing {
		return
	}
	m.phase = editing
	if m.sync.history.Edited().Has(planner.AllSettings &^ planner.BackendSet) {
		m.event(reasonEnsuring, "Ensuring load balancer")
	}
	// If the process died now and the edit were undone, the next would take this write for damage, and hold its repair.
	if m.sync.design.HeldBy != "" {
		m.writeStatus(ctx, m.service.Status.LoadBalancer.Ingress)
	}
}

func (s *balancerSync) afterCall(batch plan.Batch) {
	s.noteHealthChanges(batch)
	concerned := s.concerned(batch)
	switch change := batch[0].Change.(type) {
	case plan.Relink:
		s.reboots[change.LBU].relinks[change.VM] = batch
		return
	case plan.CreateLBU:
		s.wait.createdAt = time.Now()
		s.releaseSlot()
		for _, m := range concerned {
			if batch[0].Repair || len(s.result.LBUs) < min(len(m.desired.Owner.Published), len(s.design.Instances)) {
				s.c.env.Events.Eventf(m.service, v1.EventTypeWarning, reasonRecreated,
					"LBU %s had been deleted and was created again. Its address may have changed; update whatever points at the old one", change.LBU.Name)
			}
		}
	case plan.AdoptLBU:
		for _, m := range concerned {
			m.event(reasonAdopted, "Took over LBU "+string(change.LBU)+" with its address; from now on, this Service's deletion policy applies to it")
		}
	case plan.CreateListener:
		s.spareRestoredListeners(batch)
	case plan.SetPublicIP:
		s.c.released([]netip.Addr{change.From})
	}
	s.c.env.Journal.Repaired(append(concerned, s.staying[0])[0].service, batch)
}

// spareRestoredListeners puts off the next try at a replacement whose old listener was just put back, since each
// try closes the port for a moment.
func (s *balancerSync) spareRestoredListeners(made plan.Batch) {
	for _, step := range s.result.Plan.Steps {
		refused, ok := step.Change.(plan.CreateListener)
		if ok && slices.ContainsFunc(made, func(done plan.Step) bool {
			restored := done.Change.(plan.CreateListener)
			return restored.LBU == refused.LBU && restored.Listener.Port == refused.Listener.Port
		}) {
			s.retries.Slow(step.Key(), s.inv.Timing)
		}
	}
}

// noteLBUs remembers what the balancer has, and what it has lost and still wants.
func (s *balancerSync) noteLBUs() {
	names := lists.Map(s.result.LBUs, func(l *outscale.LBU) cluster.LBUName { return l.Name })
	s.proven.lbus = lists.Without(s.proven.lbus, names)
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	all := lists.AppendNew(names, s.lbus...)
	s.lbus = all[:min(len(all), max(len(names), len(s.design.Instances)))]
}

func (s *balancerSync) knownLBUs() []cluster.LBUName {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.lbus
}

func (m *memberSync) announceEnsured() {
	s := m.sync
	if m.phase == editing && len(s.result.Unread) == 0 && !m.notes.Include(planner.Invalid, planner.Blocked, planner.Waiting, planner.Failed) &&
		!slices.ContainsFunc(s.result.Plan.Steps, func(step plan.Step) bool { return isEdit(step) && m.concerns(s.owner, step) }) {
		m.phase = idle
		m.event(reasonEnsured, "Ensured load balancer")
	}
}
