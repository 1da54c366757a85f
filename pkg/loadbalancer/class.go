package loadbalancer

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

const (
	// finalizer is upstream's, which operators and their tools already know.
	finalizer = servicehelpers.LoadBalancerCleanupFinalizer
	// classFinalizer is for Services with a class, since upstream's controller takes its own off those.
	classFinalizer = "osc-ccm/load-balancer-cleanup"
)

func finalizerOf(service *v1.Service) string {
	if service.Spec.LoadBalancerClass != nil {
		return classFinalizer
	}
	return finalizer
}

// Serves reports whether a Service is one for which a controller with these options makes a load balancer.
func (o Options) Serves(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && o.hasClassOf(service)
}

func (o Options) hasClassOf(service *v1.Service) bool {
	if class := service.Spec.LoadBalancerClass; class != nil {
		return *class == o.Class
	}
	return !o.ClassOnly
}

func (o Options) wants(service *v1.Service) bool {
	return o.Serves(service) && service.DeletionTimestamp == nil
}

// needsCleanup reports whether a Service that wants no load balancer may still have one. A change of type erases the
// class, but not its finalizer. Our conditions outlast a finalizer that kubectl replace has dropped.
func (o Options) needsCleanup(service *v1.Service) bool {
	switch {
	case o.wants(service):
		return false
	case service.Spec.LoadBalancerClass == nil && slices.Contains(service.Finalizers, classFinalizer):
		return o.Class != ""
	default:
		return o.hasClassOf(service) &&
			(slices.Contains(service.Finalizers, finalizerOf(service)) || meta.FindStatusCondition(service.Status.Conditions, conditionInSync) != nil)
	}
}

// asDeleted returns a Service in the form that asks for its clean-up.
func asDeleted(service *v1.Service) *v1.Service {
	if service.DeletionTimestamp == nil {
		service = service.DeepCopy()
		service.DeletionTimestamp = new(metav1.Now())
	}
	return service
}
