package loadbalancer

import (
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// balancer is what the process remembers of one owner from one reconcile to the next. Only that owner's reconcile
// touches it. Losing it costs a few calls.
type balancer struct {
	// history tells edits from drift.
	history drift.History
	// retries has the back-off of each step that has failed, and reads that of the reads.
	retries change.Retries
	reads   change.Backoff
	// waitingSince is set while an LBU is starting, busy or going.
	waitingSince time.Time
	// hasUnreadEdit is true from an edit until the cloud has been read for it.
	hasUnreadEdit bool
	// resumed is true if an earlier process may have worked on the balancer.
	resumed bool
	// deletedGroup is true if the cloud has deleted the balancer's group, and nothing was created since.
	deletedGroup bool

	// stillNeeded says why leaving nodes stay linked. The loop for their condition reads it, so memory.mu guards it.
	stillNeeded map[cluster.VMID]string
}

// member is what the process remembers of one Service. Only the reconcile that has claimed it touches it.
type member struct {
	phase phase
	// lastSpec is the digest of the Service that the last reconcile saw.
	lastSpec string
	// record and published are those last seen or written. The cache of Services cannot stand in for them: the API
	// server wipes a Service's status when its type changes, and the clean-up that follows needs both.
	record    model.Record
	published model.Addresses
	// warned has the warnings that were raised and still hold.
	warned kube.Reported[model.Note]
	// availability is what the last report has found.
	availability availability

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

func (c *Controller) forgetBalancerLocked(owner cluster.OwnerID) {
	delete(c.memory.balancers, owner)
	c.observer.monitor.Forget(owner)
	c.quota.forget(owner)
}

// forgetServiceLocked drops a Service that needs no more work.
func (c *Controller) forgetServiceLocked(service *v1.Service) {
	delete(c.memory.members, service.UID)
	c.services.forgetDeleted(service)
	c.gauges.remove(service.UID)
}

// servesNobodyYet reports whether no client depends on the balancer, and no Service waits for its deletion.
func (r *reconciliation) servesNobodyYet() bool {
	isPublished := func(service *build.Service) bool { return len(service.Unshared.Owner.Published) > 0 }
	return len(r.group.Finalizing) == 0 && !slices.ContainsFunc(r.group.Staying, isPublished)
}

func (m *memory) endpointsAt(uid types.UID) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.members[uid]; known != nil {
		return known.endpointsAt
	}
	return time.Time{}
}

func (r *reconciliation) noteStillNeeded(reasons map[cluster.VMID]string) {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	r.stillNeeded = reasons
}

// whyStillNeeded returns why an owner keeps a leaving node linked, or "" if its last reconcile found no reason.
func (m *memory) whyStillNeeded(owner cluster.OwnerID, vm cluster.VMID) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if b := m.balancers[owner]; b != nil {
		return b.stillNeeded[vm]
	}
	return ""
}
