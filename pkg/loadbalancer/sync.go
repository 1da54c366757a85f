package loadbalancer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// balancerSync is one sync of one balancer: observe, plan, apply, report.
type balancerSync struct {
	*balancer
	c     *Controller
	inv   *inventory.Inventory
	start time.Time
	// finalizes is false under upstream's controller, which handles the finalizer and its events itself.
	finalizes bool

	// staying want the balancer, and leaving no longer do.
	staying, leaving []*memberSync
	view             nodeView
	// result is the latest plan, or nil if the cloud could not be read.
	result *planner.Result
	// notes are for all its Services, and failures for those that they concern.
	notes    planner.Notes
	failures failures

	retryMu sync.Mutex
	// retryAt is zero if the next sweep is soon enough.
	retryAt time.Time
}

// memberSync is one Service's part in a sync.
type memberSync struct {
	*member
	request
	sync *balancerSync
	gone bool
	// endpointsAt is when its ready endpoints last changed.
	endpointsAt time.Time
	// finalizerErr holds back every creation, since the Service could vanish without a clean-up.
	finalizerErr error

	notes planner.Notes
	// left is set once the Service has been let go.
	left bool
}

// sync runs one sync of a balancer, once no other is running.
func (c *Controller) sync(ctx context.Context, b *balancer) *balancerSync {
	b.syncing <- struct{}{}
	defer func() { <-b.syncing }()
	s := &balancerSync{balancer: b, c: c, inv: c.env.Inventory, start: time.Now()}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("service", b.owner.String()))
	c.env.Watchdog.Watch(ctx, fmt.Sprint("Service ", b.owner, " ", b.owner.ID), func(ctx context.Context) {
		defer s.releaseSlot()
		s.gatherMembers()
		s.run(ctx)
	})
	return s
}

func (s *balancerSync) gatherMembers() {
	var all []*memberSync
	s.c.mu.Lock()
	s.finalizes = s.c.queue != nil
	for _, m := range s.members {
		all = append(all, &memberSync{member: m, sync: s, request: request{service: m.watched.Service}, gone: m.watched.gone, endpointsAt: m.watched.endpointsAt})
	}
	s.c.mu.Unlock()
	for _, m := range all {
		if m.request = s.c.requests.get(m.service, s.c.options); m.told.record.spec != "" {
			m.record = m.told.record
		}
		if published := m.desired.Owner.Published; len(published) > 0 {
			m.told.published = published
		}
		switch {
		case !s.c.options.wants(m.service):
			m.desired.Owner.Published, s.leaving = m.told.published, append(s.leaving, m)
			m.beginLeaving()
		case m.gone:
			m.forget()
			s.c.collectSoon()
		default:
			if m.phase == deleting {
				m.phase = idle
			}
			m.readSecret(s.c.secrets.get)
			s.staying = append(s.staying, m)
		}
	}
	slices.SortFunc(s.staying, func(a, b *memberSync) int { return oldestFirst(&a.request, &b.request) })
}

func (s *balancerSync) run(ctx context.Context) {
	forEach(s.staying, func(m *memberSync) { m.addFinalizer(ctx) })
	isSeated := func(m *memberSync) bool {
		return m.isSeated(planner.Desired{Owner: s.owner}.OwnedLBUs(s.inv.Snapshot()))
	}
	switch {
	// The last one out deletes or retains the LBU. Those who waited for it then get one on their own terms.
	case len(s.leaving) > 0 && (len(s.staying) == 0 || slices.ContainsFunc(s.leaving, isSeated) && !slices.ContainsFunc(s.staying, isSeated)):
		s.remove(ctx)
		return
	case s.owner.Share == "":
		s.staying = slices.DeleteFunc(s.staying, (*memberSync).isOutdated)
	default:
		s.staying = slices.DeleteFunc(s.staying, func(m *memberSync) bool { return m.finalizerErr != nil && !isSeated(m) })
	}
	if len(s.staying) > 0 {
		s.ensure(ctx)
	}
}

// forEach keeps one slow call to the API server from holding up the other Services of a balancer.
func forEach(members []*memberSync, do func(*memberSync)) {
	if len(members) == 1 {
		do(members[0])
		return
	}
	var all sync.WaitGroup
	for _, m := range members {
		all.Go(func() { do(m) })
	}
	all.Wait()
}

func requestsOf(members []*memberSync) []*request {
	return lists.Map(members, func(m *memberSync) *request { return &m.request })
}

// reseat hands over the Services that belong to another balancer by now. What this one may just have made keeps them.
func (s *balancerSync) reseat(cloud inventory.Snapshot) {
	s.staying = slices.DeleteFunc(s.staying, func(m *memberSync) bool {
		owner := m.owner(cloud)
		if owner.ID == s.owner.ID || s.owner.Share == "" && time.Since(s.wait.createdAt) < inventory.MaxLag {
			return false
		}
		s.c.mu.Lock()
		defer s.c.mu.Unlock()
		m.told.record = record{}
		s.c.seatLocked(m.member, s.c.balancerLocked(owner))
		s.c.enqueueLocked(owner.ID)
		return true
	})
}

// concerned returns the Services that a call is for.
func (s *balancerSync) concerned(batch change.Batch) []*memberSync {
	return lists.Select(s.staying, func(m *memberSync) bool {
		return slices.ContainsFunc(batch, func(step change.Step) bool { return m.concerns(s.owner, step) })
	})
}

func (m *memberSync) event(reason, message string) {
	m.sync.c.env.Events.Event(m.service, v1.EventTypeNormal, reason, message)
}
