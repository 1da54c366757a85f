package loadbalancer

import (
	"context"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file gathers the Services of an owner at the start of a reconcile. A Service can move from one balancer to
// another, so each reconcile claims its Services, and no two work on one at once.

// claimServices gathers and parses the Services of an owner. It returns nil if there is nothing to reconcile now.
func (c *Controller) claimServices(
	ctx context.Context, owner cluster.OwnerID,
) (r *reconciliation, comeBackAt time.Time) {
	inv := c.env.Inventory
	// Whose a Service is can depend on the cloud. If this first read fails, the reconcile reports that.
	c.nodes.current(inv.Snapshot())
	_ = inv.Read(ctx, inventory.Core, inventory.Cached)
	cloud := inv.Snapshot()

	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	r = &reconciliation{Controller: c, startedAt: time.Now(), members: map[types.UID]*member{}}
	for _, object := range c.services.ofOwner(owner) {
		service := build.Parse(object, c.options)
		if c.ownerOf(service, cloud).ID != owner {
			continue
		}
		known := c.memory.members[service.UID]
		if !service.IsManaged(cloud, known != nil) && !c.services.isGone(object) {
			continue
		}
		if known == nil {
			known = &member{}
		}
		if known.claimed {
			// The Service is moving here from another balancer, whose reconcile has yet to end.
			return nil, time.Now().Add(inv.Timing.Spacing())
		}
		r.members[service.UID] = known
		r.group.Owner = c.ownerOf(service, cloud)
		r.group.Add(known.complete(service, r.group.Owner, c.options), c.options)
	}
	if len(r.members) == 0 {
		c.forgetBalancerLocked(owner)
		return nil, time.Time{}
	}

	if c.memory.members == nil {
		c.memory.members = map[types.UID]*member{}
		c.memory.balancers = map[cluster.OwnerID]*balancer{}
	}
	for uid, known := range r.members {
		known.claimed = true
		c.memory.members[uid] = known
	}
	if c.memory.balancers[owner] == nil {
		c.memory.balancers[owner] = &balancer{resumed: slices.ContainsFunc(r.group.Staying, wasBegun)}
	}
	r.balancer = c.memory.balancers[owner]
	return r, time.Time{}
}

// ownerOf keeps a Service with its own balancer while that may have created something that reads do not show yet.
func (c *Controller) ownerOf(service *build.Service, cloud inventory.Snapshot) model.Owner {
	unshared := service.Unshared.Owner
	if time.Now().Before(c.env.Inventory.AbsenceProvenAt(unshared.ID)) {
		return unshared
	}
	return service.Owner(cloud)
}

// complete returns a Service with what it may have lost of its status.
func (m *member) complete(service *build.Service, owner model.Owner, options Options) *build.Service {
	if m.record.Exists() && m.record.Share == owner.Share && !reflect.DeepEqual(m.record, service.Record) {
		service = build.ParseWithRecord(service.Service, m.record, options)
	}
	if published := service.Unshared.Owner.Published; len(published) > 0 {
		m.published = published
	} else if !options.Wants(service.Service) {
		// The address may be all that ties an inherited LBU to the Service.
		service.Unshared.Owner.Published = m.published
	}
	return service
}

// wasBegun reports whether a Service shows work of an earlier process. The finalizer comes before the first write, and
// the record and the address only after it.
func wasBegun(service *build.Service) bool {
	return service.Record.Exists() || build.HasFinalizer(service.Service) && len(service.Unshared.Owner.Published) == 0
}

// releaseServices gives up what the reconcile has claimed.
func (r *reconciliation) releaseServices() {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	anyIsLeft := false
	for uid, known := range r.members {
		known.claimed = false
		if r.memory.members[uid] == known {
			anyIsLeft = true
		} else {
			r.gauges.remove(uid)
		}
	}
	if !anyIsLeft {
		r.forgetBalancerLocked(r.group.Owner.ID)
	}
}
