package routes

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// routing is the plan for all Nodes, and what it means for each.
type routing struct {
	change.Plan
	// waiting lists, for each step, the Nodes that are not routed without it.
	waiting map[change.Key][]*v1.Node
	// users lists the Nodes that each route table serves.
	users map[cluster.RouteTableID][]*v1.Node
	// problems are what no step can cure, by the name of the Node.
	problems map[string]error
	// kept are the running VMs whose routes stay only because no Node is left.
	kept []cluster.VMID
}

func (r *routing) add(edit change.Change, why string, waiting []*v1.Node, needs ...change.StepID) []change.StepID {
	r.waiting[change.KeyOf(edit)] = waiting
	return r.Add(edit, why, needs...)
}

// planRouting is pure. Deletions come first, because they make room in a full table.
func planRouting(v view) routing {
	r := routing{waiting: map[change.Key][]*v1.Node{}, users: map[cluster.RouteTableID][]*v1.Node{}, problems: map[string]error{}}
	var routed []*claim
	for _, c := range slices.Backward(v.claims) {
		if c.vm != nil {
			if table := network.TableOfVM(v.Snapshot, c.vm); table != nil {
				r.users[table.ID] = append(r.users[table.ID], c.node)
			} else {
				r.problems[c.node.Name] = fmt.Errorf("%w to show the route table of %s", errUnsettled, c.vm.Subnet)
			}
		}
		if c.routable() {
			routed = append(routed, c)
		} else if c.pods.IsValid() {
			r.problems[c.node.Name] = c.err
		}
	}
	for _, route := range routesIn(v.Snapshot, v.clusterCIDR) {
		r.review(v, route)
	}
	r.planGroup(v, routed)
	for _, c := range routed {
		if c.vm.SourceDestChecked {
			r.add(change.DisableSourceDestCheck{VM: c.vm.ID}, fmt.Sprintf("%s drops the packets of the pods of node %s", c.vm.ID, c.node.Name), []*v1.Node{c.node})
		}
		for _, table := range slices.Sorted(maps.Keys(r.users)) {
			if _, ok := v.RouteTables[table].Route(c.pods); !ok {
				r.add(change.CreateRoute{Table: table, Route: c.route()}, fmt.Sprintf("%s has no route to the pods of node %s", table, c.node.Name), []*v1.Node{c.node})
			}
		}
	}
	for i, step := range r.Steps {
		r.Steps[i].Repair = r.isRepair(v, step)
	}
	return r
}

// isRepair tells a step that undoes damage from one that follows the arrival or departure of a Node.
func (r *routing) isRepair(v view, step change.Step) bool {
	if create, ok := step.Change.(change.CreateRoute); ok && !slices.ContainsFunc(r.users[create.Table], v.wasRouted) {
		return false
	}
	waiting := r.waiting[step.Key()]
	return len(waiting) > 0 && !slices.ContainsFunc(waiting, func(node *v1.Node) bool { return !v.wasRouted(node) })
}

// route names the primary NIC: a VM with several cannot be a target, and only that one can have its check turned off.
func (c *claim) route() outscale.Route {
	return outscale.Route{Destination: c.pods, VM: c.vm.ID, NIC: c.vm.NICs[0].ID}
}

// review plans for a route that exists.
func (r *routing) review(v view, route placedRoute) {
	owner, whose := v.owners[route.Destination], v.ownerOf(route)
	remove := change.DeleteRoute{Table: route.table, Destination: route.Destination}
	switch {
	case owner == nil && whose == dead:
		r.add(remove, "its target is gone", nil)
	case owner == nil && whose == ours:
		// Pods outlive their Node, and deleting every Node is more likely a mistake than a scale-down.
		vm := v.VMs[v.vmOf(route.Route)]
		if vm.State == outscale.VMRunning && len(v.claims) == 0 {
			r.kept = lists.AppendNew(r.kept, vm.ID)
		} else if vm.State != outscale.VMRunning || !v.departing {
			r.add(remove, "no Node has that pod CIDR", nil)
		}
	case owner == nil || !owner.routable() || network.LeadsTo(route.Route, owner.vm):
	// A live Node need not wait for the proof that a VM of ours, which the API no longer lists, is gone.
	case whose == ours || whose == dead || whose == unproven && v.wereOurs.Has(v.vmOf(route.Route)):
		r.add(change.UpdateRoute{Table: route.table, Route: owner.route()},
			fmt.Sprintf("%s does not send %s to node %s", route.table, route.Destination, owner.node.Name), []*v1.Node{owner.node})
	case r.users[route.table] == nil:
	case whose == foreign:
		r.problems[owner.node.Name] = fmt.Errorf("%s sends its pod CIDR %s to %s, which is not of this cluster; delete that route, or give each cluster a range of its own",
			route.table, route.Destination, route.Target())
	case route.NIC != "" && v.nicErr != nil:
		r.problems[owner.node.Name] = fmt.Errorf("cannot tell whether %s, the target of %s in %s, is gone: %w", route.NIC, route.Destination, route.table, v.nicErr)
	case route.Target() != "" || owner.vm.State == outscale.VMRunning:
		r.problems[owner.node.Name] = fmt.Errorf("%w to prove that the former target of %s in %s is gone; if it is, you can delete that route",
			errUnsettled, route.Destination, route.table)
	}
}

// planGroup opens the VMs to the pods through a group of our own, unless their other groups do so already.
func (r *routing) planGroup(v view, routed []*claim) {
	if !slices.ContainsFunc(routed, func(c *claim) bool {
		others := slices.DeleteFunc(slices.Clone(c.vm.Groups), func(id cluster.GroupID) bool { return v.podGroup != nil && id == v.podGroup.ID })
		return !network.AllowsPods(v.Groups, others, outscale.Inbound, v.clusterCIDR) || !network.AllowsPods(v.Groups, others, outscale.Outbound, v.clusterCIDR)
	}) {
		return
	}
	var all []*v1.Node
	for _, c := range routed {
		all = append(all, c.node)
	}
	closed := fmt.Sprintf("the nodes' security groups are closed to the pod range %s", v.clusterCIDR)
	create := change.CreateGroup{Net: v.Net, Name: v.Cluster.GroupName(cluster.PodGroup), Description: v.Cluster.GroupDescription()}
	group, created := r.AddGroup(v.podGroup, create, closed)
	everything := outscale.Rule{Protocol: outscale.AnyProtocol, From: outscale.AnyPort, To: outscale.AnyPort}
	fromPods, fromNodes, toPods := everything, everything, everything
	fromPods.Flow, fromPods.Range = outscale.Inbound, v.clusterCIDR
	// A node reaches another's pods from its own address: the API server calling a webhook, or a forwarded node port.
	fromNodes.Flow, fromNodes.Group = outscale.Inbound, group.ID
	toPods.Flow, toPods.Range = outscale.Outbound, v.clusterCIDR

	wanted := []outscale.Rule{fromPods, fromNodes, toPods}
	ready := slices.Concat(created, r.AddGrants(group, wanted, closed, created...))
	// A new group lets everything out, which would undo the nodes' own outbound rules. So no VM joins before this.
	isExtra := func(rule outscale.Rule) bool { return rule.Group == "" && !slices.Contains(wanted, rule) }
	ready = slices.Concat(ready, r.AddRevokes(group, isExtra, "the pods' group allows more than the pod range", ready...))
	for _, id := range ready {
		r.waiting[r.Steps[id].Key()] = all
	}
	for _, c := range routed {
		if !slices.Contains(c.vm.Groups, group.ID) {
			r.add(change.JoinGroup{VM: c.vm.ID, Group: group.ID}, fmt.Sprintf("node %s lacks the group that admits pods", c.node.Name), []*v1.Node{c.node}, ready...)
		}
	}
}
