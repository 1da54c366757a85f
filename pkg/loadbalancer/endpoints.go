package loadbalancer

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// readySlice is all that is kept of an EndpointSlice.
type readySlice struct {
	metav1.ObjectMeta
	service cache.ObjectName
	// nodes has the node of each ready endpoint.
	nodes []string
}

func trimSlice(slice *discovery.EndpointSlice) *readySlice {
	trimmed := &readySlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       slice.Namespace,
			Name:            slice.Name,
			ResourceVersion: slice.ResourceVersion,
		},
		service: cache.NewObjectName(slice.Namespace, slice.Labels[discovery.LabelServiceName]),
	}
	for _, endpoint := range slice.Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			trimmed.nodes = append(trimmed.nodes, ptr.Deref(endpoint.NodeName, ""))
		}
	}
	return trimmed
}

// endpointsIn counts the ready endpoints of a Service. They are unknown if it has no slice.
func endpointsIn(all []*readySlice) model.Endpoints {
	if len(all) == 0 {
		return nil
	}
	counts := model.Endpoints{}
	for _, slice := range all {
		for _, node := range slice.nodes {
			counts[node]++
		}
	}
	return counts
}

// endpointWatch follows the ready endpoints of all Services.
type endpointWatch struct{ informer cache.SharedIndexInformer }

const byService = "service"

func newEndpointWatch(factory informers.SharedInformerFactory) *endpointWatch {
	informer := factory.Discovery().V1().EndpointSlices().Informer()
	utilruntime.Must(informer.SetTransform(func(object any) (any, error) {
		if slice, ok := object.(*discovery.EndpointSlice); ok {
			return trimSlice(slice), nil
		}
		return object, nil
	}))
	utilruntime.Must(informer.AddIndexers(cache.Indexers{
		byService: func(object any) ([]string, error) { return []string{object.(*readySlice).service.String()}, nil },
	}))
	return &endpointWatch{informer}
}

func (w *endpointWatch) of(service *v1.Service) model.Endpoints {
	// It fails only for an index that does not exist.
	objects, _ := w.informer.GetIndexer().ByIndex(byService, cache.MetaObjectToName(service).String())
	return endpointsIn(lists.Map(objects, func(object any) *readySlice { return object.(*readySlice) }))
}

// endpointHandler calls changed for each Service whose ready endpoints have changed.
func endpointHandler(changed func(service cache.ObjectName)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(object.(*readySlice).service) },
		UpdateFunc: func(old, object any) {
			if slice := object.(*readySlice); !slices.Equal(old.(*readySlice).nodes, slice.nodes) {
				changed(slice.service)
			}
		},
		DeleteFunc: func(object any) { changed(unwrapTombstone(object).(*readySlice).service) },
	}
}

func (c *Controller) endpointsChanged(name cache.ObjectName) {
	service := c.services.get(name)
	if service == nil {
		return
	}
	c.memory.mu.Lock()
	if known := c.memory.members[service.UID]; known != nil {
		known.endpointsAt = time.Now()
	}
	c.memory.mu.Unlock()
	c.enqueueOwners(service)
}
