package loadbalancer

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// balancer is what the process remembers of one owner from one reconcile to the next. Only that owner's reconcile
// touches it. Losing it costs a few calls.
type balancer struct {
	// history tells edits from drift, and takeover says how far the takeover of an inherited LBU has got.
	history  drift.History
	takeover model.Takeover
	// retries has the back-off of each step that has failed, and reads that of the reads.
	retries change.Retries
	reads   change.Backoff
	// waitingSince is set while an LBU is starting, busy or going.
	waitingSince time.Time
	// resumed is true if an earlier process may have worked on the balancer.
	resumed bool
	// deletedGroup is true if the cloud has deleted the balancer's group, and nothing was created since.
	deletedGroup bool
}

// member is what the process remembers of one Service. Only the reconcile that has claimed it touches it.
type member struct {
	phase phase
	// lastSpec is the digest of the Service that the last reconcile saw.
	lastSpec string
	// record and published are those last seen or written. The Service may lose both, as it does with a change of type.
	record    model.Record
	published model.Addresses
	// warned has the warnings that were raised and still hold.
	warned kube.Reported[model.Note]
	// isDown is the last verdict on its health.
	isDown bool

	// claimed and endpointsAt are guarded by memory.mu.
	claimed bool
	// endpointsAt is when its ready endpoints last changed.
	endpointsAt time.Time
}

// phase is how far the work for a Service has got. Each change of phase raises an event.
type phase int

const (
	idle phase = iota
	// editing lasts from the first write of an edit until the edit is applied.
	editing
	deleting
)

// memory holds the balancers and the members. The zero value is ready to use.
type memory struct {
	mu        sync.Mutex
	balancers map[cluster.OwnerID]*balancer
	members   map[types.UID]*member
	// missingActions are the actions that the EIM policy was found to lack.
	missingActions kube.Reported[outscale.Action]
}

// begin gathers the Services of an owner, and claims them. It returns nil if there is nothing to reconcile now.
func (c *Controller) begin(ctx context.Context, owner cluster.OwnerID) (r *reconciliation, comeBackAt time.Time) {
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
		if !c.options.Manages(object) && !c.services.isGone(object) || c.ownerOf(service, cloud).ID != owner {
			continue
		}
		known := c.memory.members[service.UID]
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
	r.group.LastSelector = r.history.LastSelector()
	return r, time.Time{}
}

// ownerOf keeps a Service with its own balancer while that may have created something that reads do not show yet.
func (c *Controller) ownerOf(service *build.Service, cloud inventory.Snapshot) model.Owner {
	alone := service.Alone.Owner
	if time.Now().Before(c.env.Inventory.AbsenceProvenAt(alone.ID)) {
		return alone
	}
	return service.Owner(cloud)
}

// complete returns a Service with what it may have lost of its status.
func (m *member) complete(service *build.Service, owner model.Owner, options Options) *build.Service {
	if m.record.Exists() && m.record.Share == owner.Share && !reflect.DeepEqual(m.record, service.Record) {
		service = build.ParseWithRecord(service.Service, m.record, options)
	}
	if published := service.Alone.Owner.Published; len(published) > 0 {
		m.published = published
	} else if !options.Wants(service.Service) {
		// The address may be all that ties an inherited LBU to the Service.
		service.Alone.Owner.Published = m.published
	}
	return service
}

// wasBegun reports whether a Service shows work of an earlier process. The finalizer comes before the first write, and
// the record and the address only after it.
func wasBegun(service *build.Service) bool {
	return service.Record.Exists() || build.HasFinalizer(service.Service) && len(service.Alone.Owner.Published) == 0
}

// end gives up what the reconcile has claimed.
func (r *reconciliation) end() {
	for _, waiting := range r.observer.quota.release(r.group.Owner.ID) {
		r.queue.Add(waiting)
	}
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

func (c *Controller) forgetBalancerLocked(owner cluster.OwnerID) {
	delete(c.memory.balancers, owner)
	c.observer.monitor.Forget(owner)
	c.observer.quota.forget(owner)
}

// forgetServiceLocked drops a Service that needs no more work.
func (c *Controller) forgetServiceLocked(service *v1.Service) {
	delete(c.memory.members, service.UID)
	c.services.forgetDeleted(service)
	c.gauges.remove(service.UID)
}

// servesNobodyYet reports whether no client depends on the balancer, and no Service waits for its deletion.
func (r *reconciliation) servesNobodyYet() bool {
	isPublished := func(service *build.Service) bool { return len(service.Alone.Owner.Published) > 0 }
	return len(r.group.Leaving) == 0 && !slices.ContainsFunc(r.group.Staying, isPublished)
}

func (r *reconciliation) endpointsAt(uid types.UID) time.Time {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	return r.members[uid].endpointsAt
}
