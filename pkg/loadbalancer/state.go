package loadbalancer

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// balancer is what the process remembers of one owner. Losing it costs calls, and delays a relink.
type balancer struct {
	// owner has only what never changes.
	owner planner.Owner

	// members, lbus, changedAt and resumed are guarded by Controller.mu.
	members map[types.UID]*member
	// lbus are those that it has, and those that it has lost and not replaced.
	lbus []cluster.LBUName
	// changedAt is the last write, or change of endpoints, after which the backends need their checks.
	changedAt time.Time
	// resumed is set if an earlier process may have worked on it.
	resumed bool

	// syncing admits one sync at a time, which then owns the rest, and the members' reports.
	syncing chan struct{}
	// design is that of the last plan, and history what that plan handed on.
	design  *design
	history planner.History
	retries controller.Retries
	// reads paces the reads that a plan needs, and elbReads those of the settings.
	reads, elbReads controller.Backoff
	wait            cloudWait
	reboots         map[cluster.LBUName]*rebootWatch
	// proven is what the cloud has confirmed to be gone.
	proven absence
}

// member is what the process remembers of one Service.
type member struct {
	// watched and balancer are guarded by Controller.mu.
	watched  watchedService
	balancer *balancer

	phase phase
	told  serviceReport
}

// watchedService is the newest that is known of a Service.
type watchedService struct {
	*v1.Service
	// gone is set once the API server no longer has it.
	gone bool
	// endpointsAt is when its ready endpoints last changed.
	endpointsAt time.Time
}

// phase is how far the work for a Service has got. Each change of phase raises an event.
type phase int

const (
	idle phase = iota
	// editing lasts from an edit's first write until it is applied.
	editing
	deleting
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
	// record is empty until the first plan, which takes it from the Service.
	record record
	// lastSpec is the digest of the Service that the last sync saw.
	lastSpec string
	// published are its last addresses. They may be all that ties an inherited LBU to it, and a change of type erases them.
	published []planner.Address
	// addressDue is set while its addresses are expected to change.
	addressDue bool
	warned     kube.Reported[planner.Note]
	gauges     gauges
}

// balancerLocked returns the balancer of an owner, which it makes if need be.
func (c *Controller) balancerLocked(owner planner.Owner) *balancer {
	if c.balancers[owner.ID] == nil {
		c.balancers[owner.ID] = &balancer{
			owner:   planner.Owner{ID: owner.ID, Namespace: owner.Namespace, Name: owner.Name, Share: owner.Share, Class: owner.Class},
			members: map[types.UID]*member{}, syncing: make(chan struct{}, 1), reboots: map[cluster.LBUName]*rebootWatch{},
		}
	}
	return c.balancers[owner.ID]
}

// wantedByLocked returns the Service with the least UID of those that want the balancer, or nil.
func (b *balancer) wantedByLocked(options Options) (first *v1.Service) {
	for uid, m := range b.members {
		if options.wants(m.watched.Service) && (first == nil || uid < first.UID) {
			first = m.watched.Service
		}
	}
	return first
}

// seatLocked moves a member to a balancer, or with nil out of all. A balancer without members is forgotten.
func (c *Controller) seatLocked(m *member, to *balancer) {
	uid := m.watched.UID
	if from := m.balancer; from != nil {
		if delete(from.members, uid); len(from.members) == 0 {
			delete(c.balancers, from.owner.ID)
			c.slots.forget(from.owner.ID)
		}
	}
	if m.balancer = to; to == nil {
		delete(c.members, uid)
		return
	}
	c.members[uid], to.members[uid] = m, m
	record := recordOf(m.watched.Service)
	to.lbus = lists.AppendNew(to.lbus, record.lbus...)
	// The finalizer comes before the first writes, and the record and the address only after them.
	wasBegun := slices.Contains(m.watched.Finalizers, finalizerOf(m.watched.Service)) && len(m.watched.Status.LoadBalancer.Ingress) == 0
	to.resumed = to.resumed || record.spec != "" || wasBegun
}

// forget drops a Service that needs no more work, unless it has asked for a load balancer again meanwhile.
func (m *memberSync) forget() {
	m.told.gauges.remove(m.service)
	c := m.sync.c
	c.mu.Lock()
	defer c.mu.Unlock()
	m.phase, m.told, m.left = idle, serviceReport{}, true
	if m.watched.gone || !c.options.wants(m.watched.Service) {
		c.seatLocked(m.member, nil)
	}
	if m.balancer == nil && !m.watched.gone && m.sync.finalizes {
		c.finalized[m.service.UID] = m.watched.Service
	}
}
