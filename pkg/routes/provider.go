package routes

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

var _ cloudprovider.Routes = (*Routes)(nil)

// ListRoutes lists the pod CIDRs of the Nodes that are routed. It makes no call.
//
// It never lists the cloud's own routes, because the upstream controller would delete any that touches the cluster
// CIDR. It does list IPv6 ranges and the Nodes of other providers: they are not ours to route, and must not make a Node
// unavailable.
func (r *Routes) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	latest, err := r.awaitStatus(ctx, func(s *status) bool { return s.nodes != nil })
	if err != nil {
		return nil, err
	}
	var routes []*cloudprovider.Route
	for name, found := range latest.nodes {
		// A replacement can have the name and the pod CIDR of the Node that the status is about.
		node, err := r.lister.Get(name)
		if err != nil || node.UID != found.uid || found.err != nil {
			continue
		}
		for _, podCIDR := range found.podCIDRs {
			route := &cloudprovider.Route{Name: name, TargetNode: types.NodeName(name), DestinationCIDR: podCIDR}
			routes = append(routes, route)
		}
	}
	return routes, nil
}

// CreateRoute waits for the reconcile that the Node's arrival has started, and returns why the Node is not routed.
func (r *Routes) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	name := string(route.TargetNode)
	latest, err := r.awaitStatus(ctx, func(s *status) bool {
		node, err := r.lister.Get(name)
		return err != nil || s.nodes[name].uid == node.UID
	})
	if err != nil {
		return err
	}
	return latest.nodes[name].err
}

// DeleteRoute has nothing to do. The deletion of a Node starts a reconcile, which checks the route's target first.
func (r *Routes) DeleteRoute(context.Context, string, *cloudprovider.Route) error { return nil }

// awaitStatus returns the first status that is enough, or the error of a reconcile that could not read the cloud.
func (r *Routes) awaitStatus(ctx context.Context, isEnough func(*status) bool) (*status, error) {
	ctx, cancel := context.WithTimeout(ctx, controller.FrameworkTimeout)
	defer cancel()
	for {
		latest := r.latestStatus()
		if latest.err != nil || isEnough(latest) {
			return latest, latest.err
		}
		select {
		case <-latest.superseded:
		case <-ctx.Done():
			return nil, fmt.Errorf("the routes are still being written: %w", ctx.Err())
		}
	}
}
