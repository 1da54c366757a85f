package loadbalancer

import (
	"context"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// deletionKinds are all that a deletion reads. The cloud itself refuses to delete a group that a VM carries.
const deletionKinds = inventory.LBUs | inventory.Groups

// remove deletes what a Service has, and reports whether all is gone. It needs the Service's identity only, never a valid spec.
func (s *balancerSync) remove(ctx context.Context) (done bool) {
	if s.phase < deleting {
		s.phase, s.retries, s.told.record = deleting, controller.Retries{}, recordOf(s.service)
	}
	s.desired = nil
	s.request = requestOf(s.service, s.c.options)
	s.request.desired.Owner.Published = s.told.published
	if !s.removeResources(ctx) {
		s.notes.Add(planner.Deleting, "deleting the load balancer")
		s.report(ctx, s.service.Status.LoadBalancer.Ingress)
		return false
	}
	s.warn()
	// Another Service may be waiting for the name or the address.
	s.c.enqueueAll()
	return s.setStatus(ctx, controller.Status{Ingress: s.service.Status.LoadBalancer.Ingress})
}

func (s *balancerSync) planDeletion() plan.Plan {
	s.result = new(planner.PlanDeletion(s.request.desired, s.inv.Snapshot()))
	return s.result.Plan
}

func (s *balancerSync) removeResources(ctx context.Context) (done bool) {
	timing := s.inv.Timing
	refresh := func(ctx context.Context) error { return s.inv.Refresh(ctx, deletionKinds, s.start) }
	var applied plan.Result
	if s.wait.since.IsZero() {
		applied.ReadErr = refresh(ctx)
	} else {
		applied.ReadErr = s.inv.LBUs.Refresh(ctx, s.start.Add(-timing.Spacing()/4))
	}
	if applied.ReadErr != nil {
		s.classifyFailures("", applied)
		return false
	}
	applied = s.retries.Converge(ctx, s.c.env.Applier, timing, plan.Work{Plan: s.planDeletion, Refresh: refresh, Done: func(batch plan.Batch) {
		if _, ok := batch[0].Change.(plan.DeleteGroup); ok {
			s.phase = groupDeleted
		}
	}})
	if applied.ReadErr == nil && s.result.Plan.Empty() && s.result.Waiting == "" {
		// Only a fresh read can show that nothing is left.
		if applied.ReadErr = refresh(ctx); applied.ReadErr == nil {
			done = s.planDeletion().Empty() && s.result.Waiting == ""
		}
	}
	s.classifyFailures(s.result.Waiting, applied)
	s.notes = append(s.notes, s.result.Notes...)
	return done && (s.phase == groupDeleted || s.trustsEmptyReads())
}

// trustsEmptyReads decides whether reads that show nothing of the Service's prove that there is nothing.
func (s *balancerSync) trustsEmptyReads() bool {
	cloud := s.inv.Snapshot()
	seesCluster := cloud.Located() || len(cloud.Groups.Where(func(g *outscale.Group) bool { return cloud.Cluster.Owns(g.Tags) })) > 0
	// A process that starts with another account's keys sees nothing either.
	if !seesCluster && (len(s.told.published) > 0 || s.told.record.wasApplied()) {
		s.notes.Add(planner.Blocked, "the credentials see no VM and no security group of cluster %s, so the Service's LBU may still exist; "+
			"check the cluster id, and the credentials' account and region", cloud.Cluster.ID())
		return false
	}
	// This process, or the one before, may have created something that reads do not show yet.
	if settled := inventory.Later(s.c.started, s.wait.createdAt).Add(controller.CreationSettle); s.start.Before(settled) {
		s.retryBy(settled)
		return false
	}
	return true
}
