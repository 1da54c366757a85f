package inproc

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

var (
	servicesResource = v1.SchemeGroupVersion.WithResource("services")
	nodesResource    = v1.SchemeGroupVersion.WithResource("nodes")
)

// APIServer adds to client-go's object tracker what Services depend on: finalizers, resource versions,
// node ports, and server-side apply for one manager.
type APIServer struct {
	Tracker clienttesting.ObjectTracker

	mu       sync.Mutex
	serial   int
	nodePort int32
	writes   int
	events   []v1.Event
	// taken is how many events TakeEvents has returned.
	taken int
	// watches are those on Services.
	watches   []*watch.RaceFreeFakeWatcher
	intercept func(clienttesting.Action) error
}

func newAPIServer() *APIServer {
	return &APIServer{
		Tracker:   clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()),
		nodePort:  30000,
		intercept: func(clienttesting.Action) error { return nil },
	}
}

// Client returns a client that works while alive says so.
func (a *APIServer) Client(alive func() bool) *fake.Clientset {
	client := &fake.Clientset{}
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		a.mu.Lock()
		intercept := a.intercept
		a.mu.Unlock()
		err := errors.New("the process is dead")
		if alive() {
			err = intercept(action)
		}
		return err != nil, nil, err
	})
	client.AddReactor("patch", "services", func(action clienttesting.Action) (bool, runtime.Object, error) {
		service, err := a.patchService(action.(clienttesting.PatchAction))
		return true, service, err
	})
	// Our events are recorded as they are raised. Those that reach the client are the framework's.
	client.AddReactor(
		"*",
		"events",
		func(clienttesting.Action) (bool, runtime.Object, error) { return true, &v1.Event{}, nil },
	)
	// listed has the objects of each resource's last list, by namespace. The client runs one reactor at a time.
	listed, react := map[[2]string][]runtime.Object{}, clienttesting.ObjectReaction(a.Tracker)
	scopeOf := func(action clienttesting.Action) [2]string {
		return [2]string{action.GetResource().Resource, action.GetNamespace()}
	}
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		handled, result, err := react(action)
		if err == nil && action.GetVerb() == "list" {
			listed[scopeOf(action)], err = meta.ExtractList(result.DeepCopyObject())
		}
		return handled, result, err
	})
	client.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		w, err := a.Tracker.Watch(
			action.GetResource(),
			action.GetNamespace(),
			action.(clienttesting.WatchActionImpl).ListOptions,
		)
		if err != nil {
			return true, nil, err
		}
		watcher := w.(*watch.RaceFreeFakeWatcher)
		// Of what happened between the list and the watch, the tracker replays all but deletions.
		for _, object := range listed[scopeOf(action)] {
			id := object.(metav1.Object)
			if _, err := a.Tracker.Get(
				action.GetResource(),
				id.GetNamespace(),
				id.GetName(),
			); apierrors.IsNotFound(
				err,
			) {
				watcher.Delete(object)
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if action.GetResource() == servicesResource {
			a.watches = append(a.watches, watcher)
		}
		return true, watcher, nil
	})
	return client
}

// Intercept has a function see every request but a watch, and fail those for which it returns an error.
func (a *APIServer) Intercept(intercept func(clienttesting.Action) error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.intercept = intercept
}

// NewUID returns a UID that no object has.
func (a *APIServer) NewUID() types.UID {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.serial++
	return types.UID(fmt.Sprintf("%08x-7c1d-4e2f-8a3b-%012x", 0xa0000000+a.serial*7919, a.serial))
}

// Service returns nil for a Service that does not exist.
func (a *APIServer) Service(namespace, name string) *v1.Service {
	object, err := a.Tracker.Get(servicesResource, namespace, name)
	if err != nil {
		return nil
	}
	return object.(*v1.Service)
}

// CreateService gives a Service its node ports, and stores it.
func (a *APIServer) CreateService(service *v1.Service) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.admit(service)
	utilruntime.Must(a.Tracker.Create(servicesResource, service, service.Namespace))
}

// UpdateService changes a Service, and removes it if that ends its deletion.
func (a *APIServer) UpdateService(namespace, name string, change func(*v1.Service) error) (*v1.Service, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	service := a.Service(namespace, name)
	if service == nil {
		return nil, apierrors.NewNotFound(servicesResource.GroupResource(), name)
	}
	if err := change(service); err != nil {
		return nil, err
	}
	a.admit(service)
	if service.DeletionTimestamp != nil && len(service.Finalizers) == 0 {
		return service, a.Tracker.Delete(servicesResource, namespace, name)
	}
	return service, a.Tracker.Update(servicesResource, service, namespace)
}

// LoseService removes a Service behind the watches' backs and makes them list again, as a restore of etcd does.
func (a *APIServer) LoseService(namespace, name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, w := range a.watches {
		w.Error(&apierrors.NewResourceExpired("the watch is too old").ErrStatus)
		w.Stop()
	}
	a.watches = nil
	utilruntime.Must(a.Tracker.Delete(servicesResource, namespace, name))
}

func (a *APIServer) admit(service *v1.Service) {
	a.serial++
	service.ResourceVersion = strconv.Itoa(a.serial)
	allocate := func(port *int32, wanted bool) {
		if !wanted {
			*port = 0
		} else if *port == 0 {
			a.nodePort++
			*port = a.nodePort
		}
	}
	balanced := service.Spec.Type == v1.ServiceTypeLoadBalancer
	for i := range service.Spec.Ports {
		allocate(&service.Spec.Ports[i].NodePort, balanced)
	}
	allocate(
		&service.Spec.HealthCheckNodePort,
		balanced && service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal,
	)
	if !balanced {
		service.Status.LoadBalancer = v1.LoadBalancerStatus{}
	}
}

func (a *APIServer) patchService(action clienttesting.PatchAction) (*v1.Service, error) {
	if action.GetPatchType() == types.ApplyPatchType && action.GetSubresource() == "" &&
		a.Service(action.GetNamespace(), action.GetName()) == nil {
		a.CreateService(
			&v1.Service{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: action.GetNamespace(),
					Name:      action.GetName(),
					UID:       a.NewUID(),
				},
			},
		)
	}
	return a.UpdateService(action.GetNamespace(), action.GetName(), func(service *v1.Service) error {
		a.writes++
		patched, err := applyPatch(service, action)
		switch {
		case err != nil:
			return err
		case patched.UID != service.UID:
			return apierrors.NewConflict(servicesResource.GroupResource(), service.Name, errors.New("the UID differs"))
		case patched.ResourceVersion != service.ResourceVersion:
			return apierrors.NewConflict(
				servicesResource.GroupResource(),
				service.Name,
				errors.New("the object has been modified"),
			)
		case service.DeletionTimestamp != nil && len(patched.Finalizers) > len(service.Finalizers):
			return apierrors.NewForbidden(
				servicesResource.GroupResource(),
				service.Name,
				errors.New("it is being deleted"),
			)
		}
		*service = *patched
		return nil
	})
}

func applyPatch(service *v1.Service, action clienttesting.PatchAction) (*v1.Service, error) {
	patched := &v1.Service{}
	if action.GetPatchType() == types.ApplyPatchType {
		err := json.Unmarshal(action.GetPatch(), patched)
		result := service.DeepCopy()
		if result.UID = cmp.Or(patched.UID, service.UID); action.GetSubresource() == "" {
			result.Labels, result.Annotations, result.Spec = patched.Labels, patched.Annotations, patched.Spec
			return result, err
		}
		// Conditions whose type has a domain belong to other managers.
		theirs := slices.DeleteFunc(
			result.Status.Conditions,
			func(c metav1.Condition) bool { return !strings.Contains(c.Type, "/") },
		)
		result.Status = v1.ServiceStatus{
			LoadBalancer: patched.Status.LoadBalancer,
			Conditions:   append(patched.Status.Conditions, theirs...),
		}
		return result, err
	}
	original, err := json.Marshal(service)
	if err != nil {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergePatch(original, action.GetPatch(), service)
	if err != nil {
		return nil, err
	}
	return patched, json.Unmarshal(merged, patched)
}

// ServiceWrites counts the controllers' writes to Services.
func (a *APIServer) ServiceWrites() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.writes
}

// TakeEvents returns the events since its last call, as "type reason message".
func (a *APIServer) TakeEvents() (texts []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, event := range a.events[a.taken:] {
		texts = append(texts, event.Type+" "+event.Reason+" "+event.Message)
	}
	a.taken = len(a.events)
	return texts
}

// Events returns all events so far.
func (a *APIServer) Events() []v1.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.events)
}

// Event implements record.EventRecorder, without merging repeats.
func (a *APIServer) Event(object runtime.Object, kind, reason, message string) {
	event := v1.Event{Type: kind, Reason: reason, Message: message, FirstTimestamp: metav1.Now()}
	switch subject := object.(type) {
	case metav1.Object:
		event.InvolvedObject = v1.ObjectReference{Namespace: subject.GetNamespace(), Name: subject.GetName()}
	case *v1.ObjectReference:
		event.InvolvedObject = *subject
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events = append(a.events, event)
}

// Eventf implements record.EventRecorder.
func (a *APIServer) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	a.Event(object, kind, reason, fmt.Sprintf(format, args...))
}

// AnnotatedEventf implements record.EventRecorder.
func (a *APIServer) AnnotatedEventf(
	object runtime.Object,
	_ map[string]string,
	kind, reason, format string,
	args ...any,
) {
	a.Eventf(object, kind, reason, format, args...)
}
