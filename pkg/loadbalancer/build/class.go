package build

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

// The finalizers of a Service.
const (
	// Finalizer is upstream's, which operators and their tools already know.
	Finalizer = servicehelpers.LoadBalancerCleanupFinalizer
	// ClassFinalizer is for Services with a class, since upstream's controller takes its own off those.
	ClassFinalizer = "osc-ccm/load-balancer-cleanup"
)

// FinalizerOf returns the finalizer that a Service should have.
func FinalizerOf(service *v1.Service) string {
	if service.Spec.LoadBalancerClass != nil {
		return ClassFinalizer
	}
	return Finalizer
}

// HasFinalizer reports whether a Service has the finalizer that it should have.
func HasFinalizer(service *v1.Service) bool {
	return slices.Contains(service.Finalizers, FinalizerOf(service))
}

// WasReportedOn reports whether osc-ccm has written a Service's conditions, and has not removed them since.
func WasReportedOn(service *v1.Service) bool {
	return meta.FindStatusCondition(service.Status.Conditions, ConditionInSync) != nil
}

// MayHaveLoadBalancer reports whether a Service has, or may have, a load balancer from any controller. The options of
// other controllers are not known, so any finalizer of ours counts.
func MayHaveLoadBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer ||
		Options{}.NeedsCleanup(service) ||
		slices.Contains(service.Finalizers, ClassFinalizer)
}

// Serves reports whether a Service is one for which a controller with these options makes a load balancer.
func (o Options) Serves(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && o.hasClassOf(service)
}

// Wants reports whether a Service should have a load balancer from this controller now.
func (o Options) Wants(service *v1.Service) bool {
	return o.Serves(service) && service.DeletionTimestamp == nil
}

// NeedsCleanup reports whether a Service that wants no load balancer may still have one from this controller.
func (o Options) NeedsCleanup(service *v1.Service) bool {
	if o.Wants(service) {
		return false
	}
	// A change of type erases the class, but not the finalizer that goes with it.
	if service.Spec.LoadBalancerClass == nil && slices.Contains(service.Finalizers, ClassFinalizer) {
		return o.Class != ""
	}
	// Our conditions outlast a finalizer that kubectl replace has dropped.
	return o.hasClassOf(service) && (HasFinalizer(service) || WasReportedOn(service))
}

// Manages reports whether this controller has work for a Service.
func (o Options) Manages(service *v1.Service) bool {
	return o.Wants(service) || o.NeedsCleanup(service)
}

func (o Options) hasClassOf(service *v1.Service) bool {
	if class := service.Spec.LoadBalancerClass; class != nil {
		return *class == o.Class
	}
	return !o.ClassOnly
}
