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
	"github.com/osc-ccm/osc-ccm/internal/controller"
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

// Survey runs the stages of a reconcile and stops before it would change anything. Without Nodes there is no plan, and
// the paths are those of the pod CIDRs that some table routes to a VM of the cluster.
func Survey(ctx context.Context, inv *inventory.Inventory, clusterCIDR netip.Prefix, nodes []*v1.Node) (Report, error) {
	d := build(nodes, clusterCIDR)
	o := &observer{inv: inv}
	if err := o.read(ctx, d, inventory.Recent); err != nil {
		return Report{}, err
	}
	a := o.actual(d)
	if err := checkRoutable(a.Snapshot, clusterCIDR); err != nil {
		return Report{}, err
	}
	if len(nodes) == 0 {
		t := resolve(build(impliedNodes(a), clusterCIDR), a)
		return Report{Paths: pathsTo(t.routableNodes(), t, a)}, nil
	}

	t := resolve(d, a)
	report := Report{Plan: filter(diff(t, a), t, nil, controller.Fix).plan, Paths: pathsTo(t.nodes, t, a)}
	for _, name := range slices.Sorted(maps.Keys(t.problems)) {
		report.Problems = append(report.Problems, fmt.Sprintf("node %s: %v", name, t.problems[name]))
	}
	return report, nil
}

func pathsTo(nodes []*targetNode, t target, a actual) []network.Path {
	var paths []network.Path
	tables := t.sortedTables()
	for _, node := range nodes {
		switch {
		case node.isRoutable():
			paths = append(paths, network.PodsToVM(a.Snapshot, t.clusterCIDR, tables, node.vm, node.podCIDR))
		case node.vm != nil && node.podCIDR.IsValid():
			hop := network.Hop{
				Kind:     network.HopPodCIDR,
				Resource: node.Name,
				State:    network.Broken,
				Problem:  node.err.Error(),
			}
			path := network.Path{From: t.clusterCIDR.String(), To: string(node.vm.ID), Hops: []network.Hop{hop}}
			paths = append(paths, path)
		}
	}
	return paths
}

// impliedNodes makes up a Node for each pod CIDR that a route sends to a VM of the cluster.
func impliedNodes(a actual) []*v1.Node {
	implied := map[string]*v1.Node{}
	for _, route := range a.routes {
		if a.classOf(route) != ours {
			continue
		}
		vm := a.VMs[a.vmOfRoute(route)]
		name := fmt.Sprint(vm.ID, " ", route.Destination)
		implied[name] = &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: v1.NodeSpec{
				ProviderID: cluster.ProviderID(vm.Zone, vm.ID),
				PodCIDRs:   []string{route.Destination.String()},
			},
		}
	}
	return slices.Collect(maps.Values(implied))
}
