package loadbalancer

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

func ownerOf(service *v1.Service) cluster.OwnerID { return cluster.OwnerID(service.UID) }

func wantsLoadBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil && service.DeletionTimestamp == nil
}

// needsCleanup reports whether a Service that wants no load balancer may still have one.
// Our conditions outlast a finalizer that kubectl replace has dropped.
func needsCleanup(service *v1.Service) bool {
	return !wantsLoadBalancer(service) && service.Spec.LoadBalancerClass == nil &&
		(servicehelpers.HasLBFinalizer(service) || meta.FindStatusCondition(service.Status.Conditions, conditionInSync) != nil)
}

// asDeleted returns a Service in the form that asks for its clean-up.
func asDeleted(service *v1.Service) *v1.Service {
	if wantsLoadBalancer(service) {
		service = service.DeepCopy()
		service.DeletionTimestamp = new(metav1.Now())
	}
	return service
}

// compareVersions orders two copies of one Service. It takes the first for the newer if it cannot tell.
func compareVersions(a, b *v1.Service) int {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	if err != nil {
		return 1
	}
	return order
}

// track starts to follow a Service, or takes note of another copy of it. It reports whether the copy is news.
func (c *Controller) track(service *v1.Service) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.balancers[ownerOf(service)]
	if b == nil {
		b = &balancer{syncing: make(chan struct{}, 1), reboots: map[cluster.LBUName]*rebootWatch{}}
		c.balancers[ownerOf(service)] = b
	} else if b.watched.gone || compareVersions(service, b.watched.Service) <= 0 {
		return false
	}
	b.watched = watchedService{Service: service}
	return true
}

// watchedService returns nil for an owner that is not followed.
func (c *Controller) watchedService(owner cluster.OwnerID) *v1.Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b := c.balancers[owner]; b != nil {
		return b.watched.Service
	}
	return nil
}

func (c *Controller) isTracked(service *v1.Service) bool {
	return c.watchedService(ownerOf(service)) != nil
}

// wrote takes note of the Service as a write of ours returned it, since the watch may be behind.
func (s *balancerSync) wrote(service *v1.Service) {
	service.ManagedFields = nil
	// The reply may be the first to show someone else's edit.
	edited := !equality.Semantic.DeepEqual(service.Spec, s.service.Spec) || !maps.Equal(service.Annotations, s.service.Annotations) ||
		!service.DeletionTimestamp.Equal(s.service.DeletionTimestamp) || wantsLoadBalancer(service) && !servicehelpers.HasLBFinalizer(service)
	if s.c.track(service) && edited {
		s.c.enqueue(ownerOf(service))
	}
	s.service = s.service.DeepCopy()
	s.service.Finalizers, s.service.Status = service.Finalizers, service.Status
}

// serviceHandler implements cache.ResourceEventHandler.
type serviceHandler struct{ *Controller }

func (h serviceHandler) OnAdd(object any, _ bool) {
	service, ok := object.(*v1.Service)
	if ok && (wantsLoadBalancer(service) || needsCleanup(service) || h.isTracked(service)) && h.track(service) {
		h.enqueue(ownerOf(service))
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
	if b := c.balancers[ownerOf(service)]; b != nil {
		b.watched = watchedService{service, gone}
		c.enqueueLocked(ownerOf(service))
	}
}
