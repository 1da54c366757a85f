package loadbalancer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file decides when a Service that no longer wants a load balancer may go. Its finalizer comes off last.

// beginDeletions notices each Service that has just stopped wanting the balancer, or wants it again.
func (r *reconciliation) beginDeletions() {
	for _, service := range r.group.Staying {
		if known := r.members[service.UID]; known.phase == deleting {
			known.phase = idle
		}
	}
	for _, service := range r.group.Finalizing {
		if known := r.members[service.UID]; known.phase != deleting {
			known.phase = deleting
			r.event(service, reasonDeleting, "Deleting load balancer")
			// What has failed gets a new try, and a deletion must not go by a read from before it began.
			r.retries.Reset()
			r.env.Inventory.Invalidate(inventory.LBUs | inventory.Groups | inventory.Certificates)
		}
	}
}

// isDeleted reports whether a deletion has nothing left to do, but for steps that the EIM policy has refused.
func isDeleted(last round, refused []change.Failure) bool {
	isLeft := func(step change.Step) bool {
		return !slices.ContainsFunc(refused, func(failure change.Failure) bool { return failure.Key() == step.Key() })
	}
	return last.target.WaitsFor == "" && !slices.ContainsFunc(last.filtered.Plan.Steps, isLeft)
}

// reportDeletion reports on a balancer that no Service wants any more.
func (r *reconciliation) reportDeletion(ctx context.Context, s *summary) {
	s.notes = append(s.notes, s.target.Notes...)
	isDone := s.readErr == nil && isDeleted(s.round, s.outcome.Refused)
	// Deleting the group, or finding the LBU that is retained, proves that the reads show the balancer.
	if isDone && !r.deletedGroup && len(s.target.Serving) == 0 {
		isDone = r.trustsEmptyReads(s)
	}
	notes, _ := s.failureNotes(func(change.Step) bool { return true })
	forEach(s.desired.Finalizing, func(member *build.Member) {
		r.finalize(ctx, member.Service, s.round, notes, isDone)
	})
	if isDone {
		// Services that waited for a port of a shared LBU now start afresh.
		*r.balancer = balancer{}
	}
}

// trustsEmptyReads decides whether reads that show nothing of the balancer prove that there is nothing.
func (r *reconciliation) trustsEmptyReads(s *summary) bool {
	inv := r.env.Inventory
	provenAt := inv.AbsenceProvenAt(r.group.Owner.ID)
	wasServed := false
	for _, service := range r.group.Finalizing {
		wasServed = wasServed || len(service.Unshared.Owner.Published) > 0 || service.Record.WasApplied()
		existedBefore := service.CreationTimestamp.Add(inventory.MaxLag).Before(inv.TakeoverEndsAt())
		if existedBefore && mayHaveCreated(service) {
			provenAt = inventory.Later(provenAt, inv.TakeoverEndsAt())
		}
	}

	// A process that starts with the keys of another account sees nothing either.
	cloud := s.actual.Cloud
	seesCluster := cloud.Located() ||
		cloud.Groups.Any(func(g *outscale.Group) bool { return cloud.Cluster.Owns(g.Tags) })
	if wasServed && !seesCluster {
		s.notes.Add(model.Blocked, "the credentials see no VM and no security group of cluster %s, so the Service's "+
			"LBU may still exist; check the cluster id, and the credentials' account and region", cloud.Cluster.ID())
		return false
	}
	if r.startedAt.Before(provenAt) {
		s.comeBackBy(provenAt)
		return false
	}
	return true
}

// mayHaveCreated reports whether an earlier process may have created something for a Service. It has not if it said
// that it could not.
func mayHaveCreated(service *build.Service) bool {
	inSync := meta.FindStatusCondition(service.Status.Conditions, build.ConditionInSync)
	if inSync == nil || len(service.Record.LBUs) > 0 {
		return true
	}
	reason := model.Reason(inSync.Reason)
	return reason != model.Invalid && reason != model.Blocked
}

// reportFinalizing lets a Service go once a shared LBU that others still use has nothing left of its ports.
func (r *reconciliation) reportFinalizing(ctx context.Context, member *build.Member, s summary) {
	isOpen := slices.ContainsFunc(member.Unshared.Ports, func(port model.Port) bool {
		return port.IsForwardedBy(s.target.Serving...)
	})
	// A Service that is gone may have lost its node ports to another member already.
	isOpen = isOpen && !r.services.isGone(member.Service.Service)
	isClosing := slices.ContainsFunc(s.filtered.Plan.Steps, func(step change.Step) bool {
		return step.Closes && hasPortOf(member, step)
	})

	// Until the tag reserves its ports, only the Service shows whose they were.
	isReserving := slices.ContainsFunc(s.outcome.Failed, func(failure change.Failure) bool {
		tag, isTag := failure.Change.(change.TagLBU)
		return isTag && tag.Tags.Has(model.TagReleasedPorts) && outscale.IsRetryable(failure.Err)
	})
	isDone := !isOpen && !isClosing && !isReserving
	var notes model.Notes
	if !isDone {
		notes, _ = s.failureNotes(func(change.Step) bool { return true })
	}
	r.finalize(ctx, member.Service, s.round, notes, isDone)
}

// finalize lets a Service go if it has nothing left in the cloud. Otherwise it says what the Service waits for.
func (r *reconciliation) finalize(
	ctx context.Context,
	service *build.Service,
	last round,
	notes model.Notes,
	isDone bool,
) {
	r.warn(service, notes, last)
	ingress := service.Status.LoadBalancer.Ingress
	if !isDone {
		notes = slices.Clone(notes)
		notes.Add(model.Deleting, "deleting the load balancer")
		inSync := inSyncCondition(notes)
		r.setGauges(service, r.gauges.get(service.UID), inSync)
		r.writeStatus(ctx, service, status{ingress: ingress, conditions: []metav1.Condition{inSync}})
		return
	}

	// Another finalizer may hold the Service for long, and its address is dead.
	if !r.options.IsServedElsewhere(service.Service) {
		ingress = nil
	}
	if !r.replaceStatus(ctx, service, kube.Status{Ingress: ingress}) || !r.removeFinalizer(ctx, service) {
		return
	}
	r.event(service, reasonDeleted, "Deleted load balancer")
	r.memory.mu.Lock()
	r.forgetServiceLocked(service.Service)
	r.memory.mu.Unlock()

	// Other Services may be waiting for its name, its LBU, its address or its room in a quota.
	if len(service.Record.Pins) > 0 {
		r.env.Inventory.Invalidate(inventory.PublicIPs)
	}
	r.enqueueAll()
}
