package loadbalancer

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// balancer is what the process remembers of one owner. Losing it costs calls, and delays a relink.
type balancer struct {
	// watched and lbus are guarded by Controller.mu.
	watched watchedService
	// lbus are those that the detail poller reads.
	lbus []cluster.LBUName

	// syncing admits one sync at a time, which then owns the rest.
	syncing chan struct{}
	// desired is that of the last plan, and history what that plan handed on.
	desired *planner.Desired
	history planner.History
	retries controller.Retries
	reads   controller.Backoff
	wait    cloudWait
	reboots map[cluster.LBUName]*rebootWatch
	phase   phase
	told    serviceReport
}

// watchedService is the newest that is known of a Service.
type watchedService struct {
	*v1.Service
	// gone is set once the API server no longer has it.
	gone bool
}

// phase is how far the work on a balancer has got. Each change of phase raises an event.
type phase int

const (
	idle phase = iota
	// editing lasts from an edit's first write until it is applied.
	editing
	deleting
	// groupDeleted proves that no LBU, seen or unseen, is left to hold the group.
	groupDeleted
)

// cloudWait is a wait for an LBU to start, to reload or to go.
type cloudWait struct {
	// since is zero unless the balancer is waiting.
	since time.Time
	// refusedAt is when an LBU last refused a change for being busy.
	refusedAt time.Time
	// createdAt is the last attempt to create something, which reads may not show for a while.
	createdAt time.Time
}

// serviceReport is what a Service has been told.
type serviceReport struct {
	record record
	// lastSpec is the digest of the Service that the last sync saw.
	lastSpec string
	// published are its last addresses. They may be all that ties an inherited LBU to it, and a change of type erases them.
	published []planner.Address
	// addressDue is set while its addresses are expected to change.
	addressDue bool
	// selector is its last readable choice of Nodes.
	selector labels.Selector
	warned   controller.Reported[planner.Note]
	gauges   gauges
}

// withSync runs one sync of a balancer, if it is known, once no other is running.
func (c *Controller) withSync(ctx context.Context, owner cluster.OwnerID, run func(context.Context, *balancerSync)) {
	c.mu.Lock()
	b := c.balancers[owner]
	c.mu.Unlock()
	if b == nil {
		return
	}
	b.syncing <- struct{}{}
	defer func() { <-b.syncing }()

	c.mu.Lock()
	watched := b.watched
	c.mu.Unlock()
	s := &balancerSync{balancer: b, c: c, inv: c.env.Inventory, service: watched.Service, gone: watched.gone, start: time.Now()}
	if published := addressesOf(s.service); len(published) > 0 {
		b.told.published = published
	}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("service", klog.KObj(s.service).String()))
	c.env.Watchdog.Watch(ctx, fmt.Sprint("Service ", klog.KObj(s.service), " ", owner), func(ctx context.Context) { run(ctx, s) })
}

// forget drops a balancer that needs no more work, unless its Service has asked for one again meanwhile.
func (s *balancerSync) forget() {
	s.told.gauges.set(gauges{})
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	s.phase, s.told = idle, serviceReport{}
	if s.watched.gone || !wantsLoadBalancer(s.watched.Service) {
		delete(s.c.balancers, ownerOf(s.service))
	}
}
