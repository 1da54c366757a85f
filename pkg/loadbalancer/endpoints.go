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
)

// endpoints is the number of a Service's ready endpoints on each node. It is nil if that is unknown.
type endpoints map[string]int

// serve reports whether a node should pass the Service's check.
func (e endpoints) serve(node string, local bool) bool {
	return e[node] > 0 || !local && (e == nil || len(e) > 0)
}

func (e endpoints) areNone() bool { return e != nil && len(e) == 0 }

// readySlice is all that is kept of an EndpointSlice.
type readySlice struct {
	metav1.ObjectMeta
	service string
	// nodes has the node of each ready endpoint.
	nodes []string
}

func trimSlice(slice *discovery.EndpointSlice) *readySlice {
	trimmed := &readySlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: slice.Namespace, Name: slice.Name, ResourceVersion: slice.ResourceVersion},
		service:    slice.Labels[discovery.LabelServiceName],
	}
	for _, endpoint := range slice.Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			trimmed.nodes = append(trimmed.nodes, ptr.Deref(endpoint.NodeName, ""))
		}
	}
	return trimmed
}

func endpointsIn(all []*readySlice) endpoints {
	if len(all) == 0 {
		return nil
	}
	counts := endpoints{}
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

func newEndpointWatch(factory informers.SharedInformerFactory, changed func(namespace, name string)) *endpointWatch {
	informer := factory.Discovery().V1().EndpointSlices().Informer()
	utilruntime.Must(informer.SetTransform(func(object any) (any, error) {
		if slice, ok := object.(*discovery.EndpointSlice); ok {
			return trimSlice(slice), nil
		}
		return object, nil
	}))
	utilruntime.Must(informer.AddIndexers(cache.Indexers{byService: func(object any) ([]string, error) {
		slice := object.(*readySlice)
		return []string{slice.Namespace + "/" + slice.service}, nil
	}}))
	tell := func(old, object any) {
		before, _ := old.(*readySlice)
		if slice, ok := object.(*readySlice); ok && (before == nil || !slices.Equal(before.nodes, slice.nodes)) {
			changed(slice.Namespace, slice.service)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { tell(nil, object) }, UpdateFunc: tell, DeleteFunc: func(object any) { tell(nil, object) },
	})
	utilruntime.Must(err) // It fails only on an informer that has stopped.
	return &endpointWatch{informer}
}

func (w *endpointWatch) of(service *v1.Service) endpoints {
	objects, _ := w.informer.GetIndexer().ByIndex(byService, service.Namespace+"/"+service.Name) // The index exists.
	return endpointsIn(lists.Map(objects, func(object any) *readySlice { return object.(*readySlice) }))
}

func (c *Controller) endpointsChanged(namespace, name string) {
	service, err := c.services.Services(namespace).Get(name)
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.members[service.UID]; m != nil {
		m.watched.endpointsAt = time.Now()
		c.enqueueLocked(m.balancer.owner.ID)
	}
}
