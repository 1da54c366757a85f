package loadbalancer

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	servicecontroller "k8s.io/cloud-provider/controllers/service"

	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
)

var _ cloudprovider.LoadBalancer = (*Controller)(nil)

// NewUpstream returns upstream's service controller for a provider whose load balancer is c, to run in place of Run.
// It repairs drift only when something else makes it sync. Call it before the informers start.
func (c *Controller) NewUpstream(provider cloudprovider.Interface, kube kubernetes.Interface) (*servicecontroller.Controller, error) {
	core := c.env.Informers.Core().V1()
	return servicecontroller.New(provider, kube, core.Services(), core.Nodes(), "", feature.DefaultFeatureGate)
}

// EnsureLoadBalancer syncs a Service once. While the cloud is at work, or a failure may pass, it returns a RetryError.
// The Nodes come from the watch, since the caller's list can be older than the last sync's.
func (c *Controller) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, error) {
	c.track(service)
	m, err := c.syncNow(ctx, service)
	switch {
	case err != nil:
		return nil, err
	case !c.options.wants(m.service):
		return nil, errors.New("the Service no longer wants a load balancer")
	case len(m.service.Status.LoadBalancer.Ingress) == 0 || m.notes.Include(planner.Waiting, planner.Failed):
		err = m.retryError()
	}
	return m.service.Status.LoadBalancer.DeepCopy(), err
}

// UpdateLoadBalancer is EnsureLoadBalancer for a Service that has been through that. The argument may be outdated,
// so nothing is created from it.
func (c *Controller) UpdateLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) error {
	if c.balancerOf(service) == nil {
		return nil
	}
	_, err := c.EnsureLoadBalancer(ctx, clusterName, service, nodes)
	return err
}

// GetLoadBalancer reports whether the Service may have anything in the cloud. Only a deletion proves that it has not.
func (c *Controller) GetLoadBalancer(_ context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	exists := c.options.needsCleanup(service) || c.balancerOf(service) != nil || c.options.wants(service) && len(service.Status.LoadBalancer.Ingress) > 0
	return service.Status.LoadBalancer.DeepCopy(), exists, nil
}

// EnsureLoadBalancerDeleted deletes what a Service has. It returns a RetryError until all is gone.
func (c *Controller) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	if service.Spec.LoadBalancerClass != nil {
		return nil
	}
	c.track(service)
	c.setWatched(asDeleted(service), false)
	m, err := c.syncNow(ctx, service)
	if err == nil && !m.left {
		return m.retryError()
	}
	return err
}

// GetLoadBalancerName returns the name of the first LBU that a creation would make.
func (c *Controller) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	if names := annotations.Parse(service).Instances[0].Names; len(names) > 0 {
		return string(names[0])
	}
	return ""
}

// syncNow syncs the balancer of a Service, and returns the Service's part in that.
func (c *Controller) syncNow(ctx context.Context, service *v1.Service) (*memberSync, error) {
	if !cache.WaitForCacheSync(ctx.Done(), c.synced...) {
		return nil, ctx.Err()
	}
	c.secrets.start(ctx)
	c.nodes.catchUp()
	if b := c.balancerOf(service); b != nil {
		// Upstream's controller brings one Service at a time, and a sync without the others would close their ports.
		if b.owner.Share != "" {
			for _, other := range c.cachedNeighbours() {
				if c.options.wants(other.service) && other.owner(c.env.Inventory.Snapshot()).ID == b.owner.ID {
					c.track(other.service)
				}
			}
		}
		s := c.sync(ctx, b)
		for _, m := range slices.Concat(s.staying, s.leaving) {
			if m.service.UID == service.UID {
				return m, nil
			}
		}
	}
	return nil, api.NewRetryError("the Service has changed", c.env.Inventory.Timing.Spacing())
}

func (m *memberSync) retryError() error {
	m.sync.retryIn(m.sync.inv.Timing.Period)
	return api.NewRetryError(inSyncCondition(m.notes).Message, time.Until(m.sync.retryAt))
}
