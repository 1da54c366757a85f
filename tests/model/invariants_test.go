package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// checkSafety holds after every step, whatever is going wrong.
func (m *machine) checkSafety(t *rapid.T) {
	require.Empty(t, m.syncs.found())
	state := m.Cloud.Snapshot()
	for name, before := range m.foreign.LoadBalancers {
		if name != m.Cluster.KubeAPI || !m.allLoops {
			require.EqualExportedValues(t, before, state.LoadBalancers[name], "a foreign LBU changed")
		}
	}
	for id, before := range m.foreign.Groups {
		now := state.Groups[id]
		require.NotNil(t, now, "foreign group %s was deleted", before.Name)
		now.Inbound = slices.DeleteFunc(now.Inbound, func(r simulator.Rule) bool { return r.GroupID != "" && m.foreign.Groups[r.GroupID] == nil })
		require.Equal(t, fmt.Sprint(before), fmt.Sprint(now), "a foreign group changed by more than rules from our groups")
	}
	holders := m.holders()
	for _, lbu := range m.ourLBUs(state) {
		require.NotContains(t, lbu.BackendIDs(), m.held[lbu.Name], "a held repair was made")
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			if s == nil || !m.isOwnedBy(lbu, s) {
				continue
			}
			require.Empty(t, m.clientsOf(lbu.Name, listener.Port).Difference(m.allowed[s.UID]), "these clients get into port %d of %s", listener.Port, lbu.Name)
		}
	}
}

// isOwnedBy goes by the status for an inherited LBU, which has no tag at first.
func (m *machine) isOwnedBy(lbu *simulator.LoadBalancer, s *v1.Service) bool {
	return lbu.Tags[cluster.TagServiceUID] == string(s.UID) || annotation(s, "share") != "" && lbu.Tags[cluster.TagShare] != "" ||
		lbu.Tags[cluster.TagServiceUID] == "" && slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(i v1.LoadBalancerIngress) bool { return i.Hostname == lbu.DNSName })
}

// checkNodePorts fails if a listener leads to a node port that is not its own Service's.
func (m *machine) checkNodePorts() {
	holders := m.holders()
	for _, lbu := range m.ourLBUs(m.Cloud.Snapshot()) {
		for _, listener := range lbu.Listeners {
			s := holders[int32(listener.BackendPort)]
			require.True(m.T, s != nil && m.isOwnedBy(lbu, s), "%v of %s leads to strangers", listener, lbu.Name)
		}
	}
}

// calm is how long a cloud without faults may take to come right. The client retries a refused action slowly on purpose.
func (m *machine) calm() time.Duration {
	calm := 4*period + 2*m.timing.ReadLag + 40*m.timing.Latency
	if m.happened.Has(forbidden) {
		calm += 10 * time.Minute
	}
	return calm
}

// settle ends the faults, but no quota and no bad value. Soon after, no client that a Service has withdrawn may get in.
func (m *machine) settle(*rapid.T) {
	m.Cloud.ClearFaults()
	m.Pass(m.calm())
	m.syncs.calmed()
	for _, name := range m.existing() {
		if s := m.service(name); !m.happened.HasAll(paused, damaged) {
			m.allowed[s.UID] = m.wantedRanges(s)
		}
	}
	m.checkNodePorts()
}

// checkEvents lets an event appear only after an incident that explains it.
func (m *machine) checkEvents() {
	explanations := map[string][]incident{
		"Repaired": {damaged, rebooted}, "RepairRepeated": {damaged, rebooted}, "RepairHeld": {damaged, rebooted},
		"LoadBalancerRecreated": {damaged}, "InvalidService": {mistyped}, "PermissionMissing": {forbidden},
		"SyncLoadBalancerFailed": {faulted, damaged, rebooted, limited}, "NodeSkipped": {faulted, lagged},
		"KeptAtTakeover": {inherited}, "CannotProvision": {damaged, sharing}, "BackendStuck": {rebooted},
		"EditNotApplied": {sharing}, "OrphanLoadBalancer": {orphaned}, "UnAvailableLoadBalancer": {emptied}, "SettingIgnored": {sticky}, "GroupTooOpen": {damaged},
		"NoHealthyBackend": {faulted, damaged, rebooted, limited, emptied},
	}
	// After a restart, a write that reads do not show yet looks like damage, or like a retained LBU's missing tag.
	if m.happened.Has(restarted) {
		for _, reason := range []string{"Repaired", "RepairHeld", "OrphanLoadBalancer"} {
			explanations[reason] = append(explanations[reason], lagged)
		}
	}
	for _, event := range m.Kube.Events() {
		if !slices.ContainsFunc(serviceNames, func(name string) bool { return splitName(name).Name == event.InvolvedObject.Name }) {
			continue
		}
		causes, known := explanations[event.Reason]
		// Nothing records that a quota kept the optional rules out, so they come back as a repair.
		if strings.Contains(event.Message, ": allow icmp") {
			causes = append(causes, limited)
		}
		// Nor does anything record what a member had that vanished while no process ran.
		if event.Reason == "Repaired" && m.happened.Has(sharing) {
			causes = append(causes, orphaned)
		}
		// The cloud may refuse to unlink a terminated VM that lagging reads still show running.
		if strings.HasPrefix(event.Message, "cannot unlink") && m.happened.Has(emptied) {
			causes = append(causes, lagged)
		}
		if known || event.Type == v1.EventTypeWarning && event.Reason != "PoorPlacement" {
			require.True(m.T, m.happened.HasAny(causes...), "%s: %s, after %v", event.Reason, event.Message, sets.List(m.happened))
		}
	}
}
