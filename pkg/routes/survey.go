package routes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
)

// Report is the state of the pod routes.
type Report struct {
	// Plan is what the controller would apply now.
	Plan change.Plan
	// Problems are what the plan does not cure.
	Problems []string
	// Paths has one path for each node with a pod CIDR.
	Paths []network.Path
}

// Survey reads the cloud and changes nothing. Without Nodes there is no plan, and the paths are those
// of the pod CIDRs that some table routes to a VM of the cluster.
func Survey(ctx context.Context, inv *inventory.Inventory, clusterCIDR netip.Prefix, nodes []*v1.Node) (Report, error) {
	o := newObserver(inv, clusterCIDR)
	if err := o.look(ctx, nodes, inv.Timing.Recent()); err != nil {
		return Report{}, err
	}
	if err := routable(inv.Snapshot(), clusterCIDR); err != nil {
		return Report{}, err
	}
	v := o.view(nodes)
	if len(nodes) == 0 {
		v = o.view(impliedNodes(v))
	}
	routing := planRouting(v)

	var report Report
	tables := slices.Sorted(maps.Keys(routing.users))
	for _, c := range slices.Backward(v.claims) {
		if c.routable() {
			report.Paths = append(report.Paths, network.PodsToVM(v.Snapshot, clusterCIDR, tables, c.vm, c.pods))
		} else if c.vm != nil && c.pods.IsValid() && len(nodes) > 0 {
			hop := network.Hop{Kind: network.HopPodCIDR, Resource: c.node.Name, State: network.Broken, Problem: c.err.Error()}
			report.Paths = append(report.Paths, network.Path{From: clusterCIDR.String(), To: string(c.vm.ID), Hops: []network.Hop{hop}})
		}
	}
	if len(nodes) > 0 {
		report.Plan = routing.Plan
		for _, name := range slices.Sorted(maps.Keys(routing.problems)) {
			report.Problems = append(report.Problems, fmt.Sprintf("node %s: %v", name, routing.problems[name]))
		}
	}
	return report, nil
}

// impliedNodes returns a Node for each pod CIDR and VM of the cluster that a route joins.
func impliedNodes(v view) []*v1.Node {
	implied := map[string]*v1.Node{}
	for _, route := range routesIn(v.Snapshot, v.clusterCIDR) {
		if v.ownerOf(route) == ours {
			vm := v.VMs[v.vmOf(route.Route)]
			name := fmt.Sprint(vm.ID, " ", route.Destination)
			implied[name] = &v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       v1.NodeSpec{ProviderID: cluster.ProviderID(vm.Zone, vm.ID), PodCIDRs: []string{route.Destination.String()}},
			}
		}
	}
	return slices.Collect(maps.Values(implied))
}
