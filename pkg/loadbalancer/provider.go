package loadbalancer

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
)

// This file implements cloudprovider.LoadBalancer. Run does all the work by itself, the finalizer and the status
// included. So each method only queues the same reconcile, and answers from the Service's status.

var _ cloudprovider.LoadBalancer = (*Controller)(nil)

// latest queues the reconcile of a Service, and returns the newest copy of it. That is nil if the Service is gone.
func (c *Controller) latest(service *v1.Service) *v1.Service {
	c.enqueueOwners(service)
	latest := c.services.get(cache.MetaObjectToName(service))
	if latest == nil || latest.UID != service.UID {
		return nil
	}
	return latest
}

func (c *Controller) retryError(message string) error {
	return api.NewRetryError(message, c.env.Inventory.Timing.Recent())
}

// EnsureLoadBalancer returns the addresses of a Service, or a RetryError until the Service is in sync.
func (c *Controller) EnsureLoadBalancer(
	_ context.Context, _ string, service *v1.Service, _ []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	latest := c.latest(service)
	if latest == nil || !build.WasReportedOn(latest) {
		return nil, c.retryError("the Service has not been reconciled yet")
	}
	inSync := meta.FindStatusCondition(latest.Status.Conditions, build.ConditionInSync)
	if inSync.Status != metav1.ConditionTrue {
		return nil, c.retryError(inSync.Message)
	}
	return latest.Status.LoadBalancer.DeepCopy(), nil
}

// UpdateLoadBalancer is EnsureLoadBalancer without the addresses.
func (c *Controller) UpdateLoadBalancer(ctx context.Context, name string, service *v1.Service, nodes []*v1.Node) error {
	_, err := c.EnsureLoadBalancer(ctx, name, service, nodes)
	return err
}

// EnsureLoadBalancerDeleted returns a RetryError until a Service has nothing left in the cloud.
func (c *Controller) EnsureLoadBalancerDeleted(_ context.Context, _ string, service *v1.Service) error {
	latest := c.latest(service)
	if c.services.isGone(service) || latest != nil && c.options.Manages(latest) {
		return c.retryError("the load balancer has not been deleted yet")
	}
	return nil
}

// GetLoadBalancer reports whether a Service may have anything in the cloud.
func (c *Controller) GetLoadBalancer(
	_ context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	exists := c.options.Manages(service) && (build.HasFinalizer(service) || build.WasReportedOn(service))
	return service.Status.LoadBalancer.DeepCopy(), exists, nil
}

// GetLoadBalancerName returns the name that the first LBU of a Service with an LBU of its own would be created with.
func (c *Controller) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	if names := build.Parse(service, c.options).Unshared.Instances[0].Names; len(names) > 0 {
		return string(names[0])
	}
	return ""
}
