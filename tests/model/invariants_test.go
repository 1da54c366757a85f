package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// checkInvariants checks what holds at every moment, whatever is going wrong.
func (m *machine) checkInvariants() {
	m.updateIncidents()
	m.checkForeignResources()
	m.checkClients()
	m.checkHeldRepairs()
	m.checkEvents()
}

// checkForeignResources fails if something that is not ours has changed, apart from rules that admit our groups.
func (m *machine) checkForeignResources() {
	state := m.Cloud.Snapshot()
	for name, before := range m.foreign.LoadBalancers {
		if m.allLoops && name == m.Cluster.KubeAPI {
			continue
		}
		require.EqualExportedValues(m.T, before, state.LoadBalancers[name], "a foreign LBU changed")
	}
	admitsOurGroup := func(r simulator.Rule) bool { return r.GroupID != "" && m.foreign.Groups[r.GroupID] == nil }
	for id, before := range m.foreign.Groups {
		now := state.Groups[id]
		require.NotNil(m.T, now, "foreign group %s was deleted", before.Name)
		now.Inbound = slices.DeleteFunc(now.Inbound, admitsOurGroup)
		require.Equal(m.T, fmt.Sprint(before), fmt.Sprint(now), "a foreign group changed")
	}
}

// heldBackend is a backend that was unlinked by hand while its Service was paused.
type heldBackend struct {
	lbu, vm string
}

// checkHeldRepairs fails if a paused Service has got back a backend that was unlinked by hand.
func (m *machine) checkHeldRepairs() {
	for name, held := range m.held {
		if !m.mustStayUnlinked(name, held.vm) {
			delete(m.held, name)
			continue
		}
		lbu, _ := m.Cloud.LoadBalancer(held.lbu)
		require.NotContains(m.T, lbu.BackendIDs(), held.vm, "at %s, paused Service %s has been repaired\nincidents: %v",
			clock(time.Now()), name, m.incidents)
	}
}

func (m *machine) mustStayUnlinked(name, vm string) bool {
	s := m.service(name)
	if s == nil || s.DeletionTimestamp != nil || !isPaused(s) {
		return false
	}
	// Once the node has stopped being a backend, its return is a change of nodes, which a pause does not hold back.
	if !slices.Contains(m.selectedNodes(s), vm) || m.isCordoned(vm) {
		return false
	}
	// After a restart in the middle of an edit, drift may count as part of the edit.
	editing := m.isOngoing(edited, ownerOf(s)) || m.isOngoing(nodesChanged, everyOwner)
	return !editing || !m.isOngoing(restarted, everyOwner)
}

// checkNodePorts fails if a listener leads to a node port that is not its own Service's.
func (m *machine) checkNodePorts() {
	holders := m.nodePortHolders()
	for _, lbu := range m.ourLBUs() {
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			require.True(m.T, s != nil && belongsTo(lbu, s),
				"listener %v of LBU %s leads to a node port that is not its Service's", listener, lbu.Name)
		}
	}
}
