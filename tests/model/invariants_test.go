package model

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// checkSafety holds after every step, whatever is going wrong.
func (m *machine) checkSafety(t *rapid.T) {
	state := m.Cloud.Snapshot()
	for name, before := range m.foreign.LoadBalancers {
		require.EqualExportedValues(t, before, state.LoadBalancers[name], "a foreign LBU changed")
	}
	for id, before := range m.foreign.Groups {
		now := state.Groups[id]
		require.NotNil(t, now, "foreign group %s was deleted", before.Name)
		now.Inbound = slices.DeleteFunc(now.Inbound, func(r simulator.Rule) bool { return r.GroupID != "" && m.foreign.Groups[r.GroupID] == nil })
		require.Equal(t, fmt.Sprint(before), fmt.Sprint(now), "a foreign group changed by more than rules from our groups")
	}
	for _, lbu := range m.ourLBUs(state) {
		require.NotContains(t, lbu.BackendIDs(), m.held[lbu.Name], "a held repair was made")
		// An inherited LBU has no tag at first.
		uid := types.UID(lbu.Tags["OscK8sServiceID"])
		for client := range clientRanges + 1 {
			for _, port := range frontPorts {
				allowed := uid == "" || m.allowed[uid].Has(client)
				admitted := m.Cloud.ClientToLoadBalancer(m.Cloud.Ranges().Client(client), lbu.Name, int(port)).Admitted
				require.False(t, admitted && !allowed, "client %d gets into port %d of %s", client, port, lbu.Name)
			}
		}
	}
}

// calm is how long a cloud without faults may take to come right. The client retries a refused action slowly on purpose.
func (m *machine) calm() time.Duration {
	if m.happened.Has(forbidden) {
		return 4*period + 10*time.Minute
	}
	return 4 * period
}

// settle ends the faults. Soon after, no client that a Service has withdrawn may get in.
func (m *machine) settle(*rapid.T) {
	m.Cloud.ClearFaults()
	m.Pass(m.calm())
	for _, name := range m.existing() {
		if s := m.service(name); isValid(s) && !m.happened.HasAll(paused, damaged) {
			m.allowed[s.UID] = m.wantedRanges(s)
		}
	}
}

// checkEvents lets an event appear only after an incident that explains it.
func (m *machine) checkEvents() {
	explanations := map[string][]incident{
		"Repaired": {damaged, rebooted}, "RepairRepeated": {damaged, rebooted}, "RepairHeld": {damaged, rebooted},
		"LoadBalancerRecreated": {damaged}, "InvalidService": {mistyped}, "PermissionMissing": {forbidden},
		"SyncLoadBalancerFailed": {faulted, damaged, rebooted}, "NodeSkipped": {faulted},
		"KeptAtTakeover": {inherited}, "CannotProvision": {damaged}, "BackendStuck": {rebooted},
	}
	for _, event := range m.Kube.Events() {
		if causes, known := explanations[event.Reason]; known || event.Type == v1.EventTypeWarning && event.Reason != "PoorPlacement" {
			require.True(m.T, m.happened.HasAny(causes...), "%s: %s, after %v", event.Reason, event.Message, sets.List(m.happened))
		}
	}
}

func (m *machine) wantedNodes(s *v1.Service) []string {
	return slices.DeleteFunc(slices.Clone(m.nodes), func(vm string) bool {
		return s.Annotations[annotationPrefix+"target-node-labels"] != "" && m.Node(vm).Labels["pool"] != "edge"
	})
}

// checkConvergence ends the faults and the bad input. Everything must then come right by itself, and deletion must leave nothing.
func (m *machine) checkConvergence() {
	m.Cloud.ClearFaults()
	for _, name := range m.existing() {
		if s := m.service(name); !isValid(s) || isPaused(s) || m.happened.Has(inherited) {
			m.edit(name, annotated("healthcheck-interval", "7"), annotated("paused", ""))
		}
	}
	// Under the Local policy, a stuck backend is cured only where the Service has an endpoint.
	for _, name := range m.existing() {
		m.setEndpoints(name, m.nodes...)
	}
	m.Within(m.calm(), func() error { return m.converged(false) })
	// Stuck backends are cured one at a time with a cool-down, and no sweep reads the PROXY setting.
	patience := 2 * period
	if m.happened.HasAny(rebooted, damaged) {
		patience = 15 * time.Minute
	}
	m.Within(patience, func() error {
		if err := m.converged(true); err != nil {
			return err
		}
		return m.nothingPlanned()
	})
	m.checkEvents()

	for _, name := range m.existing() {
		m.delete(name)
	}
	for _, name := range serviceNames {
		m.awaitGone(name)
	}
	require.Equal(m.T, m.emptyPrint, m.footprint())
}

// nothingPlanned asks the planner afresh, as osc-ccm plan does.
func (m *machine) nothingPlanned() error {
	ctx := m.Life
	services, nodes, err := m.Objects(ctx)
	require.NoError(m.T, err)
	report, err := loadbalancer.Survey(ctx, m.Inventory(), m.options, services, nodes)
	for _, service := range report.Services {
		if slices.ContainsFunc(service.Plan.Steps, m.isPossible) {
			return fmt.Errorf("still planned: %v", service.Plan.Entries())
		}
	}
	if len(report.Orphans) > 0 {
		return fmt.Errorf("leaked: %v", report.Orphans)
	}
	return err
}

// isPossible is false for the unlinking of terminated VMs in a cloud that refuses it. A new planner cannot know that.
func (m *machine) isPossible(step plan.Step) bool {
	unlink, ok := step.Change.(plan.Unlink)
	return !ok || m.behavior.TerminatedBackend != simulator.BackendUnremovable || slices.Contains(m.nodes, string(unlink.VM))
}

// converged compares the cloud with the Services. The slow part is the backends' health and the PROXY setting.
func (m *machine) converged(slowPart bool) error {
	wantedLBUs := 0
	for _, name := range serviceNames {
		s := m.service(name)
		if s == nil {
			continue
		}
		if err := m.isInSync(name); err != nil {
			return err
		}
		if err := m.reaches(name, m.wantedNodes(s)...); slowPart && err != nil {
			return err
		}
		lbus, _ := m.lbus(name)
		instances := 1 + strings.Count(s.Annotations[annotationPrefix+"instances"], "2")
		if wantedLBUs += instances; len(lbus) != instances {
			return fmt.Errorf("%s has %d LBUs", name, len(lbus))
		}
		for _, lbu := range lbus {
			if err := m.matches(s, lbu, slowPart); err != nil {
				return fmt.Errorf("LBU %s of %s: %w", lbu.Name, name, err)
			}
		}
	}
	if have := len(m.ourLBUs(m.Cloud.Snapshot())); have != wantedLBUs {
		return fmt.Errorf("there are %d LBUs, not %d", have, wantedLBUs)
	}
	return nil
}

func (m *machine) matches(s *v1.Service, lbu simulator.LoadBalancer, slowPart bool) error {
	if missing := lists.Without(m.wantedNodes(s), lbu.BackendIDs()); len(missing) > 0 {
		return fmt.Errorf("it lacks %v", missing)
	}
	if len(lbu.Listeners) != len(s.Spec.Ports) {
		return fmt.Errorf("its listeners are %v", lbu.Listeners)
	}
	for _, listener := range lbu.Listeners {
		if listener.CertificateID != s.Annotations[annotationPrefix+"ssl-cert"] ||
			slowPart && lbu.ProxyProtocol(listener.BackendPort) != (s.Annotations[annotationPrefix+"proxy-protocol"] != "") {
			return fmt.Errorf("listener %v has the wrong certificate or PROXY setting", listener)
		}
		for client := range clientRanges + 1 {
			if m.Cloud.ClientToLoadBalancer(m.Cloud.Ranges().Client(client), lbu.Name, listener.Port).Admitted != m.wantedRanges(s).Has(client) {
				return fmt.Errorf("client %d is judged wrongly on port %d", client, listener.Port)
			}
		}
	}
	return nil
}
