package build

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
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

// Manages reports whether this controller may have work for a Service. Service.IsManaged gives the final answer.
func (o Options) Manages(service *v1.Service) bool {
	return o.Wants(service) || o.NeedsCleanup(service) || o.mayHaveLeftClass(service)
}

// mayHaveLeftClass reports whether a Service of another class has a finalizer that this controller gives. It may have
// changed its class while no controller ran.
func (o Options) mayHaveLeftClass(service *v1.Service) bool {
	if service.Spec.LoadBalancerClass == nil || o.hasClassOf(service) {
		return false
	}
	if slices.Contains(service.Finalizers, ClassFinalizer) {
		return o.Class != ""
	}
	return !o.ClassOnly && slices.Contains(service.Finalizers, Finalizer)
}

// IsManaged reports whether this controller has work for a Service. Other controllers use the same finalizers, so for
// a Service of another class the LBU's tag decides. hasBegun is true if this process is working on the Service already.
func (s *Service) IsManaged(cloud inventory.Snapshot, hasBegun bool) bool {
	if !s.options.mayHaveLeftClass(s.Service) {
		return s.options.Manages(s.Service)
	}
	desired := s.Unshared
	desired.Owner = s.Owner(cloud)
	if lbus := resolve.OwnedLBUs(desired, cloud); len(lbus) > 0 {
		return s.options.servesClass(lbus[0].Tags[cluster.TagClass])
	}
	// Any osc-ccm that serves its new class would have given it the finalizer of a class.
	return hasBegun || WasReportedOn(s.Service) && !HasFinalizer(s.Service)
}

// IsServedElsewhere reports whether a Service's address is for another controller to write.
func (o Options) IsServedElsewhere(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && !o.hasClassOf(service)
}

func (o Options) hasClassOf(service *v1.Service) bool {
	return o.servesClass(ptr.Deref(service.Spec.LoadBalancerClass, ""))
}

// servesClass takes "" for the Services that have no class.
func (o Options) servesClass(class string) bool {
	if class == "" {
		return !o.ClassOnly
	}
	return class == o.Class
}
