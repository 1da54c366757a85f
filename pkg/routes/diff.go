package routes

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// steps is the plan for all Nodes.
type steps struct {
	change.Plan
	// waiting has, for each step, the Nodes that are not routed without it.
	waiting map[change.Key][]*v1.Node
}

// addFor adds a step that one Node waits for.
func (s *steps) addFor(node *targetNode, c change.Change, why string, needs ...change.StepID) {
	s.waiting[change.KeyOf(c)] = []*v1.Node{node.Node}
	s.Add(c, why, needs...)
}

// diff returns the steps from the actual state to the target. It is pure.
func diff(t target, a actual) steps {
	s := steps{waiting: map[change.Key][]*v1.Node{}}
	// Existing routes come first, because a deletion makes room in a full table.
	for _, route := range a.routes {
		s.diffRoute(route, t, a)
	}
	if t.needsPodGroup {
		s.diffPodGroup(t, a)
	}
	tables := t.sortedTables()
	for _, node := range t.routableNodes() {
		s.diffNode(node, tables, a)
	}
	return s
}

func (s *steps) diffRoute(route tableRoute, t target, a actual) {
	if t.kept.Has(route) {
		return
	}
	node := t.nodeOf[route.Destination]
	if node == nil {
		why := "no Node has that pod CIDR"
		if a.classOf(route) == dead {
			why = whyDead
		}
		s.Add(deletionOf(route), why)
		return
	}
	if !network.LeadsTo(route.Route, node.vm) {
		why := fmt.Sprintf("%s does not send %s to node %s", route.table, route.Destination, node.Name)
		s.addFor(node, change.UpdateRoute{Table: route.table, Route: node.route()}, why)
	}
}

const whyDead = "its target is gone"

func deletionOf(route tableRoute) change.DeleteRoute {
	return change.DeleteRoute{Table: route.table, Destination: route.Destination}
}

func (s *steps) diffNode(node *targetNode, tables []cluster.RouteTableID, a actual) {
	if node.vm.SourceDestChecked {
		why := fmt.Sprintf("%s drops the packets of the pods of node %s", node.vm.ID, node.Name)
		s.addFor(node, change.DisableSourceDestCheck{VM: node.vm.ID}, why)
	}
	for _, table := range tables {
		if _, exists := a.RouteTables[table].Route(node.podCIDR); !exists {
			why := fmt.Sprintf("%s has no route to the pods of node %s", table, node.Name)
			s.addFor(node, change.CreateRoute{Table: table, Route: node.route()}, why)
		}
	}
}

// diffPodGroup opens the VMs to the pods through a security group of our own.
func (s *steps) diffPodGroup(t target, a actual) {
	why := fmt.Sprintf("the nodes' security groups are closed to the pod range %s", t.clusterCIDR)
	creation := change.CreateGroup{
		Net:         a.Net,
		Name:        a.Cluster.GroupName(cluster.PodGroup),
		Description: a.Cluster.GroupDescription(),
	}
	group, created := s.AddGroup(a.podGroup(), creation, why)

	rules := podGroupRules(t, group.ID)
	granted := s.AddGrants(group, rules, why, created...)
	isExtra := func(rule outscale.Rule) bool { return rule.Group == "" && !slices.Contains(rules, rule) }
	revoked := s.AddRevokes(group, isExtra, "the pods' group allows more than the pod range",
		slices.Concat(created, granted)...)
	// A new group lets everything out, which would undo the nodes' own outbound rules. So a VM joins only after that
	// rule is revoked.
	groupSteps := slices.Concat(created, granted, revoked)

	nodes := t.routableNodes()
	for _, id := range groupSteps {
		s.waiting[s.Steps[id].Key()] = lists.Map(nodes, func(node *targetNode) *v1.Node { return node.Node })
	}
	for _, node := range nodes {
		if !slices.Contains(node.vm.Groups, group.ID) {
			why := fmt.Sprintf("node %s lacks the group that admits pods", node.Name)
			s.addFor(node, change.JoinGroup{VM: node.vm.ID, Group: group.ID}, why, groupSteps...)
		}
	}
}

func podGroupRules(t target, group cluster.GroupID) []outscale.Rule {
	allTraffic := func(flow outscale.Flow) outscale.Rule {
		return outscale.Rule{Flow: flow, Protocol: outscale.AnyProtocol, From: outscale.AnyPort, To: outscale.AnyPort}
	}
	fromPods := allTraffic(outscale.Inbound)
	fromPods.Range = t.clusterCIDR
	// A node reaches the pods of another from its own address, for example when the API server calls a webhook.
	fromNodes := allTraffic(outscale.Inbound)
	fromNodes.Group = group
	toPods := allTraffic(outscale.Outbound)
	toPods.Range = t.clusterCIDR
	return []outscale.Rule{fromPods, fromNodes, toPods}
}
