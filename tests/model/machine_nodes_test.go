package model

import (
	"slices"

	v1 "k8s.io/api/core/v1"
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

// cordonNode cordons a node, or uncordons one that is cordoned.
func (m *machine) cordonNode(t *rapid.T) {
	if vm, ok := pick(t, "node", m.nodes); ok {
		m.record(nodesChanged, everyOwner)
		m.EditNode(vm, cordoned(!m.isCordoned(vm)))
	}
}

func (m *machine) isCordoned(vm string) bool { return m.Node(vm).Spec.Unschedulable }

// selectedNodes returns the nodes that a Service's selector matches, cordoned or not.
func (m *machine) selectedNodes(s *v1.Service) []string {
	nodes := slices.Clone(m.nodes)
	if annotation(s, "target-node-labels") == "" {
		return nodes
	}
	return slices.DeleteFunc(nodes, func(vm string) bool { return m.Node(vm).Labels["pool"] != "edge" })
}

// placeEndpoints gives a Service a ready endpoint on each of its nodes, and maybe more on those that are cordoned.
func (m *machine) placeEndpoints(name string) {
	var endpoints []string
	for _, vm := range m.selectedNodes(m.service(name)) {
		count := 1
		if m.isCordoned(vm) {
			count = m.endpointsPerCordoned
		}
		endpoints = append(endpoints, slices.Repeat([]string{vm}, count)...)
	}
	m.setEndpoints(name, endpoints...)
}

// wantedBackends applies the rules of docs/guides/patch-nodes.md to a Service whose nodes are all up, and whose
// endpoints come from placeEndpoints.
func (m *machine) wantedBackends(s *v1.Service) []string {
	all := m.selectedNodes(s)
	uncordoned := slices.DeleteFunc(slices.Clone(all), m.isCordoned)
	cordonedCount := len(all) - len(uncordoned)
	if cordonedCount > len(uncordoned) {
		return all
	}
	isLocal := s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	if isLocal && cordonedCount*m.endpointsPerCordoned > len(uncordoned) {
		return all
	}
	return uncordoned
}
