package loadbalancer

import (
	"cmp"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// The indexes of the Services.
const (
	// byOwner has each Service that the controller manages, under every owner that may serve it.
	byOwner = "osc-ccm/owner"
	// byLBU has each Service that wants a load balancer, under the LBUs in its record.
	byLBU = "osc-ccm/lbu"
)

// serviceCache is the informer's cache of Services, with the results of our own writes until the watch delivers them.
type serviceCache struct {
	options Options
	indexer cache.Indexer
	current cache.MutationCache
	// deleted has the Services that were deleted without our finalizer, until their load balancers are.
	deleted cache.Indexer

	mu        sync.Mutex
	nodePorts model.PortRange
}

func newServiceCache(informer cache.SharedIndexInformer, options Options) *serviceCache {
	s := &serviceCache{options: options, indexer: informer.GetIndexer()}
	utilruntime.Must(informer.AddIndexers(cache.Indexers{
		byOwner: func(object any) ([]string, error) {
			if service := object.(*v1.Service); options.Manages(service) {
				return s.ownerKeys(service), nil
			}
			return nil, nil
		},
		byLBU: func(object any) ([]string, error) {
			if service := object.(*v1.Service); options.Wants(service) {
				return asStrings(build.RecordOf(service).LBUs), nil
			}
			return nil, nil
		},
	}))
	// An entry goes as soon as the watch catches up, so the limits matter only if the watch has stopped.
	s.current = cache.NewIntegerResourceVersionMutationCacheWithOptions(klog.Background(), s.indexer,
		cache.MutationCacheOptions{Indexer: s.indexer, TTL: time.Minute, MaxCacheSize: 1000})

	uidOf := func(object any) (string, error) { return string(object.(*v1.Service).UID), nil }
	s.deleted = cache.NewIndexer(uidOf, cache.Indexers{
		byOwner: func(object any) ([]string, error) { return s.ownerKeys(object.(*v1.Service)), nil },
	})
	return s
}

func (s *serviceCache) ownerKeys(service *v1.Service) []string {
	return asStrings(build.Parse(service, s.options).OwnerIDs())
}

func asStrings[T ~string](ids []T) []string {
	return lists.Map(ids, func(id T) string { return string(id) })
}

func asServices(objects []any) []*v1.Service {
	return lists.Map(objects, func(object any) *v1.Service { return object.(*v1.Service) })
}

// The stores below are in memory and their indexes exist, so their methods cannot fail.

// ofOwner returns the Services that an owner may serve.
func (s *serviceCache) ofOwner(owner cluster.OwnerID) []*v1.Service {
	existing, _ := s.current.ByIndex(byOwner, string(owner))
	deleted, _ := s.deleted.ByIndex(byOwner, string(owner))
	return asServices(append(existing, deleted...))
}

// owners returns every owner that may serve a Service.
func (s *serviceCache) owners() []cluster.OwnerID {
	keys := append(s.indexer.ListIndexFuncValues(byOwner), s.deleted.ListIndexFuncValues(byOwner)...)
	return lists.Map(keys, func(key string) cluster.OwnerID { return cluster.OwnerID(key) })
}

// get returns the Service with a name, or nil.
func (s *serviceCache) get(name cache.ObjectName) *v1.Service {
	object, _, _ := s.current.GetByKey(name.String())
	service, _ := object.(*v1.Service)
	return service
}

// list returns all Services, and those that are deleted and still being cleaned up.
func (s *serviceCache) list() []*v1.Service {
	all := s.listDeleted()
	for _, listed := range asServices(s.indexer.List()) {
		if service := s.get(cache.MetaObjectToName(listed)); service != nil {
			all = append(all, service)
		}
	}
	return all
}

func (s *serviceCache) listDeleted() []*v1.Service { return asServices(s.deleted.List()) }

// recordedLBUs returns the LBUs that Services have, or have lost and still want.
func (s *serviceCache) recordedLBUs() []cluster.LBUName {
	return lists.Map(
		s.indexer.ListIndexFuncValues(byLBU),
		func(key string) cluster.LBUName { return cluster.LBUName(key) },
	)
}

// wrote records a Service as a write of ours returned it.
func (s *serviceCache) wrote(service *v1.Service) {
	service.ManagedFields = nil
	s.current.Mutation(service)
}

// keepDeleted keeps a Service that the API server no longer has, in the form that asks for its clean-up.
func (s *serviceCache) keepDeleted(service *v1.Service) {
	service = service.DeepCopy()
	service.DeletionTimestamp = cmp.Or(service.DeletionTimestamp, new(metav1.Now()))
	_ = s.deleted.Add(service)
}

func (s *serviceCache) forgetDeleted(service *v1.Service) { _ = s.deleted.Delete(service) }

// isGone reports whether the API server no longer has a Service that is still being cleaned up.
func (s *serviceCache) isGone(service *v1.Service) bool {
	_, isGone, _ := s.deleted.Get(service)
	return isGone
}

func (s *serviceCache) noteNodePorts(service *v1.Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodePorts = build.WithNodePorts(s.nodePorts, service)
}

func (s *serviceCache) nodePortRange() model.PortRange {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nodePorts
}

// serviceHandler queues the owners of each Service that changes.
func (c *Controller) serviceHandler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { c.serviceAdded(object.(*v1.Service)) },
		UpdateFunc: func(oldObject, object any) {
			old := oldObject.(*v1.Service)
			service := object.(*v1.Service)
			switch {
			case old.UID != service.UID:
				c.serviceDeleted(old, false)
				c.serviceAdded(service)
			case wasEdited(old, service):
				c.services.noteNodePorts(service)
				c.enqueueEdit(old)
				c.enqueueEdit(service)
			case needsRepair(old, service):
				c.enqueueOwners(old)
				c.enqueueOwners(service)
			}
		},
		DeleteFunc: func(object any) {
			if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
				c.serviceDeleted(tombstone.Obj.(*v1.Service), false)
			} else {
				c.serviceDeleted(object.(*v1.Service), true)
			}
		},
	}
}

// wasEdited reports whether an update changes what a Service asks for. A deletion does.
func wasEdited(old, service *v1.Service) bool {
	return !equality.Semantic.DeepEqual(old.Spec, service.Spec) ||
		!maps.Equal(old.Annotations, service.Annotations) ||
		!old.DeletionTimestamp.Equal(service.DeletionTimestamp)
}

// needsRepair is false for the updates that osc-ccm makes itself: a new finalizer, conditions and a first address.
func needsRepair(old, service *v1.Service) bool {
	wasPublished := len(old.Status.LoadBalancer.Ingress) > 0
	return !build.HasFinalizer(service) ||
		wasPublished && !equality.Semantic.DeepEqual(old.Status.LoadBalancer, service.Status.LoadBalancer)
}

// serviceAdded queues a Service that is new, or new to this process. It may have been edited while no process ran.
func (c *Controller) serviceAdded(service *v1.Service) {
	c.services.noteNodePorts(service)
	record := build.RecordOf(service)
	missedEdit := record.Exists() && record.Spec != build.Parse(service, c.options).Digests.Spec
	if missedEdit || service.DeletionTimestamp != nil {
		c.enqueueEdit(service)
	} else {
		c.enqueueOwners(service)
	}
}

// enqueueOwners queues the owners of a Service as routine work.
func (c *Controller) enqueueOwners(service *v1.Service) {
	for _, owner := range c.ownersToQueue(service) {
		c.queue().Add(owner)
	}
}

// enqueueEdit queues the owners of a Service ahead of routine work.
func (c *Controller) enqueueEdit(service *v1.Service) {
	for _, owner := range c.ownersToQueue(service) {
		c.queue().addEdit(owner)
	}
}

func (c *Controller) ownersToQueue(service *v1.Service) []cluster.OwnerID {
	if !c.options.Manages(service) && !c.services.isGone(service) {
		return nil
	}
	return build.Parse(service, c.options).OwnerIDs()
}

// serviceDeleted has the load balancer of a Service deleted, if that has not happened yet. seen is false for a Service
// that is merely missing from a new list. Nobody may have deleted that one, so its LBU is left as an orphan.
func (c *Controller) serviceDeleted(service *v1.Service, seen bool) {
	c.memory.mu.Lock()
	isWanted := c.options.Wants(service)
	isUnfinished := c.memory.members[service.UID] != nil ||
		isWanted ||
		c.options.NeedsCleanup(service) && build.WasReportedOn(service)
	if isUnfinished && (seen || !isWanted) {
		c.services.keepDeleted(service)
	} else {
		c.forgetServiceLocked(service)
	}
	c.memory.mu.Unlock()

	c.enqueueEdit(service)
	if isWanted && !seen {
		c.collectSoon()
	}
}
