package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// checkInvariants checks what holds at every moment, whatever is going wrong.
func (m *machine) checkInvariants() {
	m.updateIncidents()
	m.checkForeignResources()
	m.checkClients()
	m.checkTLS()
	m.checkTenants()
	m.checkAddresses()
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

func wantsTLS(s *v1.Service) bool { return annotation(s, "ssl-cert")+annotation(s, "ssl-secret") != "" }

func (m *machine) recordTLS(s *v1.Service) {
	if !wantsTLS(s) {
		delete(m.wantsTLSSince, s.UID)
	} else if m.wantsTLSSince[s.UID].IsZero() {
		m.wantsTLSSince[s.UID] = time.Now()
	}
}

// checkTLS fails if a Service that asks for TLS still serves plain text, whatever has become of its certificate.
func (m *machine) checkTLS() {
	if m.IsCut() || m.isOngoing(faulted, everyOwner) || m.isOngoing(restarted, everyOwner) {
		return
	}
	holders := m.nodePortHolders()
	for _, lbu := range m.ourLBUs() {
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			if s == nil || !wantsTLS(s) || !belongsTo(lbu, s) || m.takenOver.Has(s.UID) {
				continue
			}
			isOverdue := time.Since(m.wantsTLSSince[s.UID]) > m.settleTime()
			require.False(m.T, isOverdue && listener.CertificateID == "" && !m.isOngoing(damaged, ownerOf(s)),
				"at %s, port %d of LBU %s serves plain text", clock(time.Now()), listener.Port, lbu.Name)
		}
	}
}

// checkTenants fails if a Service has the address of a shared LBU whose namespace has never invited it.
func (m *machine) checkTenants() {
	for _, name := range m.liveNames() {
		s := m.service(name)
		lbus, _ := m.lbus(name)
		for _, lbu := range lbus {
			keyOwner := lbu.Tags["OscK8sShareOwners"]
			require.True(m.T, !isShared(s) || keyOwner == s.Namespace || m.hosts.Has(keyOwner),
				"at %s, %s is on a shared LBU of namespace %q", clock(time.Now()), name, keyOwner)
		}
	}
}

// checkAddresses fails if the LBU at a Service's first address is deleted, unless the test has done that.
func (m *machine) checkAddresses() {
	for _, name := range m.liveNames() {
		s := m.service(name)
		lbus, _ := m.lbus(name)
		before, hadOne := m.firstLBUs[s.UID]
		delete(m.firstLBUs, s.UID)
		if len(lbus) > 0 {
			m.firstLBUs[s.UID] = lbus[0].Name
		}
		if hadOne && !m.isOngoing(lbuDeleted, ownerOf(s)) {
			exists := slices.ContainsFunc(m.ourLBUs(), func(l *simulator.LoadBalancer) bool { return l.Name == before })
			require.True(m.T, exists, "at %s, %s has lost LBU %s", clock(time.Now()), name, before)
		}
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
