package loadbalancer

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// compareVersions orders two copies of one Service. It takes the first for the newer if it cannot tell.
func compareVersions(a, b *v1.Service) int {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	if err != nil {
		return 1
	}
	return order
}

// wasLetGoLocked reports whether a copy of a Service is no newer than the end of its clean-up.
func (c *Controller) wasLetGoLocked(service *v1.Service) bool {
	last := c.finalized[service.UID]
	return last != nil && compareVersions(service, last) <= 0
}

// track starts to follow a Service, or takes note of another copy of it. It reports whether the copy is news.
func (c *Controller) track(service *v1.Service) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch m := c.members[service.UID]; {
	case m == nil && c.wasLetGoLocked(service):
		return false
	case m == nil:
		asked := c.requests.get(service, c.options)
		c.seatLocked(&member{watched: watchedService{Service: service}}, c.balancerLocked(asked.owner(c.env.Inventory.Snapshot())))
	case m.watched.gone || compareVersions(service, m.watched.Service) <= 0:
		return false
	default:
		m.watched.Service = service
	}
	return true
}

// balancerOf returns nil for a Service that is not followed.
func (c *Controller) balancerOf(service *v1.Service) *balancer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.members[service.UID]; m != nil {
		return m.balancer
	}
	return nil
}

func (c *Controller) enqueueService(service *v1.Service) {
	if b := c.balancerOf(service); b != nil {
		c.enqueue(b.owner.ID)
	}
}

// wrote takes note of the Service as a write of ours returned it, since the watch may be behind.
func (m *memberSync) wrote(service *v1.Service) {
	c := m.sync.c
	service.ManagedFields = nil
	// The reply may be the first to show someone else's edit.
	edited := !equality.Semantic.DeepEqual(service.Spec, m.service.Spec) || !maps.Equal(service.Annotations, m.service.Annotations) ||
		!service.DeletionTimestamp.Equal(m.service.DeletionTimestamp) || c.options.wants(service) && !slices.Contains(service.Finalizers, finalizerOf(service))
	if c.track(service) && edited {
		c.enqueueService(service)
	}
	m.service = m.service.DeepCopy()
	m.service.Finalizers, m.service.Status = service.Finalizers, service.Status
}

// serviceHandler implements cache.ResourceEventHandler.
type serviceHandler struct{ *Controller }

func (h serviceHandler) OnAdd(object any, _ bool) {
	service, ok := object.(*v1.Service)
	if !ok {
		return
	}
	h.mu.Lock()
	h.nodePorts = withNodePorts(h.nodePorts, service)
	h.mu.Unlock()
	if (h.options.wants(service) || h.options.needsCleanup(service) || h.balancerOf(service) != nil) && h.track(service) {
		h.enqueueService(service)
	}
}

func (h serviceHandler) OnUpdate(oldObject, object any) {
	old, _ := oldObject.(*v1.Service)
	service, ok := object.(*v1.Service)
	switch {
	case !ok || old == nil:
		return
	case old.UID != service.UID:
		h.noteGone(old, false)
	case compareVersions(service, old) < 0:
		// The API server went back in time, as after a restore of etcd.
		h.setWatched(service, false)
	}
	h.OnAdd(service, false)
}

func (h serviceHandler) OnDelete(object any) {
	tombstone, missed := object.(cache.DeletedFinalStateUnknown)
	if missed {
		object = tombstone.Obj
	}
	if service, ok := object.(*v1.Service); ok {
		h.noteGone(service, !missed)
	}
}

// noteGone has a Service cleaned up if the watch delivered its deletion, with or without our finalizer. One that is
// merely missing from a new list may not have been deleted by anyone, so its LBU is left as an orphan.
func (h serviceHandler) noteGone(service *v1.Service, delivered bool) {
	if delivered {
		service = asDeleted(service)
	}
	h.setWatched(service, true)
}

func (c *Controller) setWatched(service *v1.Service, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.finalized, service.UID)
	if m := c.members[service.UID]; m != nil {
		m.watched.Service, m.watched.gone = service, gone
		c.enqueueLocked(m.balancer.owner.ID)
	}
}
