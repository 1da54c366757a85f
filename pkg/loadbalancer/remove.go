package loadbalancer

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// remove deletes or retains what a balancer has. It needs the Services' identity only, never a valid spec.
func (s *balancerSync) remove(ctx context.Context) {
	s.design = nil
	done := s.removeResources(ctx, deletionFor(s.owner, requestsOf(s.leaving)))
	if done {
		s.c.mu.Lock()
		s.lbus = nil
		s.c.mu.Unlock()
	}
	forEach(s.leaving, func(m *memberSync) {
		m.noteFailures()
		m.leave(ctx, done)
	})
}

// leaveShared lets a Service go once the balancer that others still use has nothing left of its ports.
func (m *memberSync) leaveShared(ctx context.Context, applied change.Result) {
	isOpen := slices.ContainsFunc(m.sync.result.LBUs, func(lbu *outscale.LBU) bool {
		return slices.ContainsFunc(m.desired.Ports, func(port planner.Port) bool { return listensOn([]*outscale.LBU{lbu}, port) })
	})
	isLeft := slices.ContainsFunc(m.sync.result.Plan.Steps, func(step change.Step) bool {
		mine, _ := m.hasPortOf(step)
		return mine && step.Closes
	})
	if isOpen || isLeft || applied.ReadErr != nil {
		m.noteFailures()
	}
	// A Service that is gone may have lost its node ports to another member already.
	m.leave(ctx, !isLeft && (!isOpen || m.gone))
}

func (m *memberSync) leave(ctx context.Context, done bool) {
	if done {
		m.finalize(ctx)
		return
	}
	m.notes.Add(planner.Deleting, "deleting the load balancer")
	m.report(ctx, m.service.Status.LoadBalancer.Ingress)
}

func (s *balancerSync) removeResources(ctx context.Context, want planner.Desired) (done bool) {
	timing := s.inv.Timing
	// It reads no VMs, since the cloud itself refuses to delete a group that a VM carries.
	// Any read since the deletion began shows the groups: nothing of ours adds to them any more.
	refresh := func(ctx context.Context) error {
		return cmp.Or(s.inv.Refresh(ctx, inventory.LBUs, s.readsOf(timing.Spacing())), s.inv.Refresh(ctx, inventory.Groups, s.readsOf(timing.Period)))
	}
	planDeletion := func() change.Plan {
		s.result = new(planner.PlanDeletion(want, planner.Observed{Cloud: s.inv.Snapshot(), Failed: s.refusals()}))
		return s.result.Plan
	}
	applied := change.Result{ReadErr: refresh(ctx)}
	// A policy that does not allow this read has allowed no upload either.
	certificatesErr := s.readCertificates(ctx)
	if !outscale.IsRetryable(certificatesErr) {
		certificatesErr = nil
	}
	if applied.ReadErr == nil {
		applied.ReadErr = s.confirmLosses(ctx, want)
	}
	if applied.ReadErr != nil {
		s.classifyFailures("", applied)
		return false
	}
	applied = s.retries.Converge(ctx, s.c.env.Applier, timing, change.Work{Plan: planDeletion, Refresh: refresh, Done: func(batch change.Batch) {
		switch edit := batch[0].Change.(type) {
		case change.DeleteGroup:
			// Lagging reads may have shown a group that has had a successor since.
			s.proven.group = !batch[0].WasGone
		case change.DeleteLBU:
			s.proven.lbus = append(s.proven.lbus, edit.LBU)
		}
	}})
	applied.ReadErr = cmp.Or(applied.ReadErr, certificatesErr)
	if done = applied.ReadErr == nil && s.result.IsDone(applied.Refused); done && !s.proven.group {
		// Only a fresh read can show that nothing is left.
		done = false
		if applied.ReadErr = s.inv.Refresh(ctx, inventory.LBUs|inventory.Groups, s.start); applied.ReadErr == nil {
			planDeletion()
			done = s.result.IsDone(applied.Refused)
		}
	}
	s.classifyFailures(s.result.Waiting, applied)
	s.notes = append(s.notes, s.result.Notes...)
	return done && (s.proven.group || len(s.result.LBUs) > 0 || s.trustsEmptyReads())
}

// trustsEmptyReads decides whether reads that show nothing of the balancer's prove that there is nothing.
func (s *balancerSync) trustsEmptyReads() bool {
	cloud, createdAt, wasServed := s.inv.Snapshot(), s.wait.createdAt, false
	for _, m := range s.leaving {
		wasServed = wasServed || len(m.told.published) > 0 || m.record.wasApplied()
		// The process before this one may have created something, unless it had found that it could not.
		if inSync := meta.FindStatusCondition(m.service.Status.Conditions, conditionInSync); m.service.CreationTimestamp.Time.Before(s.c.started) &&
			(inSync == nil || len(m.record.lbus) > 0 || !slices.Contains([]planner.Reason{planner.Invalid, planner.Blocked}, planner.Reason(inSync.Reason))) {
			createdAt = inventory.Later(createdAt, s.c.started)
		}
	}
	// A process that starts with another account's keys sees nothing either.
	if wasServed && !cloud.Located() && !cloud.Groups.Any(func(g *outscale.Group) bool { return cloud.Cluster.Owns(g.Tags) }) {
		s.notes.Add(planner.Blocked, "the credentials see no VM and no security group of cluster %s, so the Service's LBU may still exist; "+
			"check the cluster id, and the credentials' account and region", cloud.Cluster.ID())
		return false
	}
	if settled := createdAt.Add(inventory.MaxLag); s.start.Before(settled) {
		s.retryBy(settled)
		return false
	}
	return true
}
