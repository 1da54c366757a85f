package routes

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

var _ cloudprovider.Routes = (*Routes)(nil)

// ListRoutes lists the pod CIDRs of the Nodes that are routed, without a call. It never lists a route of the cloud
// as such, because the framework would delete any that touches the cluster CIDR. IPv6 ranges and Nodes of
// other providers are listed too: they are not ours to route, and must not make a Node unavailable.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	found, err := r.await(ctx, func(o *outcome) bool { return o.verdicts != nil })
	if err != nil {
		return nil, err
	}
	var routes []*cloudprovider.Route
	for name, verdict := range found.verdicts {
		// A replacement can have the name and the pod CIDR of the Node that the verdict is about.
		if node, err := r.lister.Get(name); err != nil || node.UID != verdict.uid || verdict.err != nil {
			continue
		}
		for _, podCIDR := range verdict.podCIDRs {
			routes = append(routes, &cloudprovider.Route{Name: name, TargetNode: types.NodeName(name), DestinationCIDR: podCIDR})
		}
	}
	return routes, nil
}

// CreateRoute returns the verdict of the pass that the Node's arrival set off.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	name := string(route.TargetNode)
	found, err := r.await(ctx, func(o *outcome) bool {
		node, err := r.lister.Get(name)
		return err != nil || o.verdicts[name].uid == node.UID
	})
	if err != nil {
		return err
	}
	return found.verdicts[name].err
}

// DeleteRoute has nothing to do: a Node's departure sets off a pass, which checks the route's target first.
func (r *Routes) DeleteRoute(context.Context, string, *cloudprovider.Route) error { return nil }

// await returns the first outcome that is enough, or the error of a pass that could not read the cloud.
func (r *Routes) await(ctx context.Context, enough func(*outcome) bool) (*outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, controller.FrameworkTimeout)
	defer cancel()
	for {
		latest := r.outcome()
		if latest.err != nil || enough(latest) {
			return latest, latest.err
		}
		select {
		case <-latest.superseded:
		case <-ctx.Done():
			return nil, fmt.Errorf("the routes are still being written: %w", ctx.Err())
		}
	}
}
