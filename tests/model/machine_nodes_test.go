package model

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
)

func (m *machine) joinNode(t *rapid.T) {
	spec := m.Cluster.Worker(rapid.IntRange(0, 1).Draw(t, "zone"))
	spec.GroupIDs = drawOne(t, "groups", m.groupChoices...)
	m.record(nodesChanged, everyOwner)
	m.recordUnderLongLag(joinedUnderLag)
	m.addNode(spec, drawOne(t, "pool", nodePools...))
}

func (m *machine) removeNode(t *rapid.T) {
	if vm, ok := pick(t, "node", m.nodes); ok {
		m.record(nodesChanged, everyOwner)
		m.record(nodeLeft, everyOwner)
		m.recordUnderLongLag(leftUnderLag)
		m.leave(vm)
	}
}

func (m *machine) rebootNode(t *rapid.T) {
	downtime := drawDuration(t)
	if vm, ok := pick(t, "node", m.nodes); ok {
		m.record(rebooted, everyOwner)
		m.rebootedVMs.Insert(vm)
		m.reboot(vm, downtime)
		m.record(rebooted, everyOwner)
	}
}

func (m *machine) relabelNode(t *rapid.T) {
	pool := drawOne(t, "pool", nodePools...)
	if vm, ok := pick(t, "node", m.nodes); ok {
		m.record(nodesChanged, everyOwner)
		m.EditNode(vm, inproc.Labelled("pool", pool))
	}
}

// toggleLeaving makes a node leave in one of the ways, or makes one stay that is leaving.
func (m *machine) toggleLeaving(t *rapid.T) {
	way := drawOne(t, "way to leave", slices.Sorted(maps.Keys(waysToLeave))...)
	if vm, ok := pick(t, "node", m.nodes); ok {
		m.record(nodesChanged, everyOwner)
		if m.isLeaving(vm) {
			m.EditNode(vm, stays)
		} else {
			m.EditNode(vm, waysToLeave[way])
		}
	}
}

func (m *machine) isLeaving(vm string) bool {
	node := m.Node(vm)
	return node.Spec.Unschedulable || len(node.Spec.Taints) > 0 || node.DeletionTimestamp != nil
}

// selectedNodes returns the nodes that a Service's selector matches, leaving or not.
func (m *machine) selectedNodes(s *v1.Service) []string {
	nodes := slices.Clone(m.nodes)
	if annotation(s, "target-node-labels") == "" {
		return nodes
	}
	return slices.DeleteFunc(nodes, func(vm string) bool { return m.Node(vm).Labels["pool"] != "edge" })
}

// placeEndpoints gives a Service a ready endpoint on each of its nodes, and maybe more on those that are leaving.
func (m *machine) placeEndpoints(name string) {
	var endpoints []string
	for _, vm := range m.selectedNodes(m.service(name)) {
		count := 1
		if m.isLeaving(vm) {
			count = m.endpointsPerLeaving
		}
		endpoints = append(endpoints, slices.Repeat([]string{vm}, count)...)
	}
	m.setEndpoints(name, endpoints...)
}

// wantedBackends applies the rules of docs/guides/patch-nodes.md to a Service whose nodes are all up, and whose
// endpoints come from placeEndpoints. Which leaving nodes are out depends on the history, so it accepts those of the
// Service's first LBU if no rule speaks against them.
func (m *machine) wantedBackends(s *v1.Service) []string {
	all := m.selectedNodes(s)
	staying := slices.DeleteFunc(slices.Clone(all), m.isLeaving)
	lbus, _ := m.lbus(s.Namespace + "/" + s.Name)
	linked := slices.DeleteFunc(slices.Clone(all), func(vm string) bool {
		return m.isLeaving(vm) && (len(lbus) == 0 || !slices.Contains(lbus[0].BackendIDs(), vm))
	})
	holdHalf := func(nodes []string) bool {
		endpointsOf := func(count int) int { return len(staying) + (count-len(staying))*m.endpointsPerLeaving }
		isLocal := s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
		return !isLocal || 2*endpointsOf(len(nodes)) >= endpointsOf(len(all))
	}
	if len(linked) == 0 || !holdHalf(linked) {
		return all
	}
	oneMoreMayGo := len(staying) > 0 && holdHalf(staying) && 2*(len(all)-len(linked)+1) <= len(all)
	if oneMoreMayGo {
		return staying
	}
	return linked
}

// removalsConverged checks that RemovedFromLoadBalancers is true on exactly the leaving nodes that no LBU serves.
func (m *machine) removalsConverged() error {
	serving := sets.New[string]()
	for _, lbu := range m.Cloud.Snapshot().LoadBalancers {
		if len(lbu.Listeners) > 0 {
			serving.Insert(lbu.BackendIDs()...)
		}
	}
	for _, vm := range m.nodes {
		condition := m.removal(vm)
		if isRemoved := m.isLeaving(vm) && !serving.Has(vm); isRemoved != (condition.Status == v1.ConditionTrue) {
			return fmt.Errorf("node %s has the condition %v", vm, condition)
		}
	}
	return nil
}
