package model

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (m *machine) wantedNodes(s *v1.Service) []string {
	return slices.DeleteFunc(slices.Clone(m.nodes), func(vm string) bool {
		return annotation(s, "target-node-labels") != "" && m.Node(vm).Labels["pool"] != "edge"
	})
}

// checkConvergence ends the faults and the bad input. Everything must then come right by itself, and deletion must leave nothing.
func (m *machine) checkConvergence() {
	m.Cloud.ClearFaults()
	// Only an edit that follows the takeover ends its restraint.
	if m.happened.Has(inherited) {
		m.Pass(m.calm())
	}
	m.Cloud.Configure(func(o *simulator.Options) { o.Quotas = simulator.Quotas{} })
	for _, vm := range m.nodes {
		m.EditNode(vm, cordoned(false))
	}
	for _, name := range m.existing() {
		if s := m.service(name); !isValid(s) || isPaused(s) || m.happened.Has(inherited) {
			m.edit(name, corrected, m.noteAllowed)
		}
		if annotation(m.service(name), "share") != "" {
			m.edit(name, agreeing, ports(frontPorts[slices.Index(serviceNames, name)]), m.noteAllowed)
		}
	}
	// Under the Local policy, a stuck backend is cured only where the Service has an endpoint.
	for _, name := range m.existing() {
		m.setEndpoints(name, m.nodes...)
	}
	calm := m.calm()
	// A refusal that has lasted is tried again only now and then.
	if m.happened.Has(limited) {
		calm += 10 * period
	}
	m.Within(calm, func() error { return m.converged(false) })
	// Stuck backends are cured one at a time with a cool-down, and no sweep reads the PROXY setting.
	patience := 2*period + m.timing.ReadLag + 40*m.timing.Latency
	// A route is taken from a VM that the process has never seen only once no lag can explain its absence.
	if m.allLoops && m.happened.Has(emptied) {
		patience += inventory.MaxLag
	}
	if m.happened.HasAny(rebooted, damaged) {
		patience = 15 * time.Minute
	}
	// An optional rule that a quota kept out is not tried, and comes back with the next read of the quotas.
	if m.happened.Has(limited) {
		patience += inventory.Timing{Period: period}.Slow()
	}
	m.Within(patience, func() error {
		if err := cmp.Or(m.converged(true), m.otherLoopsConverged()); err != nil {
			return err
		}
		return m.nothingPlanned()
	})
	m.checkNodePorts()
	m.checkEvents()
	require.Empty(m.T, m.syncs.found())

	for _, name := range m.existing() {
		m.delete(name)
	}
	m.Within(ample+m.calm(), func() error {
		if left := lists.Select(serviceNames, func(name string) bool { return m.service(name) != nil }); len(left) > 0 {
			return fmt.Errorf("%s still exists: %s", left[0], m.condition(left[0], inSync).Message)
		}
		return nil
	})
	m.checkNodePorts()
	left := m.ourLBUs(m.Cloud.Snapshot())
	for _, lbu := range left {
		require.True(m.T, m.mayStayBehind(lbu), "LBU %s was leaked", lbu.Name)
		m.Cloud.DeleteLoadBalancer(lbu.Name)
	}
	// The groups of what was retained or orphaned go once reads show that their LBU has, whoever deleted it.
	if len(left) > 0 || len(m.mayStay) > 0 && m.happened.HasAny(orphaned, damaged) {
		m.Pass(m.calm())
	}
	require.Equal(m.T, m.emptyPrint, slices.DeleteFunc(m.footprint(), func(line string) bool {
		return strings.Contains(line, string(cluster.PodGroup)) || strings.Contains(line, string(cluster.APIGroup))
	}))
}

// corrected removes typos and pauses. It is an edit of the annotations in any case, which ends a takeover's restraint.
func corrected(s *v1.Service) {
	maps.DeleteFunc(s.Annotations, func(_, value string) bool { return value == typo })
	both(annotated("healthcheck-interval", "7"), annotated("paused", ""))(s)
	if !isValid(s) {
		annotated("backend-protocol", "http")(s)
	}
}

// agreeing gives up what the members of a shared LBU could disagree on.
func agreeing(s *v1.Service) {
	for _, suffix := range []string{"healthcheck-interval", "target-node-labels", "instances", "deletion-policy"} {
		annotated(suffix, "")(s)
	}
	policy(v1.ServiceExternalTrafficPolicyCluster)(s)
}

func (m *machine) mayStayBehind(lbu *simulator.LoadBalancer) bool {
	return m.mayStay.Has(path.Base(cluster.Tags(lbu.Tags).Service()))
}

func (m *machine) otherLoopsConverged() error {
	if !m.allLoops {
		return nil
	}
	if api, _ := m.Cloud.LoadBalancer(m.Cluster.KubeAPI); !slices.Equal(api.BackendIDs(), []string{m.controlPlane}) {
		return fmt.Errorf("the kube-api's backends are %v", api.BackendIDs())
	}
	for _, from := range m.nodes {
		for _, to := range m.nodes {
			if verdict := m.Cloud.PodToPod(m.pod(from), m.pod(to), simulator.UDP, 53); !verdict.OK() {
				return fmt.Errorf("the pods of %s do not reach those of %s: %v", from, to, verdict)
			}
		}
	}
	return nil
}

// nothingPlanned asks the planner afresh, as osc-ccm plan does.
func (m *machine) nothingPlanned() error {
	ctx := m.Life
	services, nodes, err := m.Objects(ctx)
	require.NoError(m.T, err)
	report, err := loadbalancer.DryRun(ctx, m.Inventory(), m.options, loadbalancer.Cluster{Services: services, Nodes: nodes})
	for _, service := range report.Services {
		if slices.ContainsFunc(service.Plan.Steps, m.isPossible) {
			return fmt.Errorf("still planned: %v", service.Plan.Entries())
		}
	}
	if len(report.Orphans) > 0 && !m.happened.Has(orphaned) {
		return fmt.Errorf("leaked: %v", report.Orphans)
	}
	return err
}

// isPossible is false for the unlinking of terminated VMs in a cloud that refuses it. A new planner cannot know that.
func (m *machine) isPossible(step change.Step) bool {
	unlink, ok := step.Change.(change.Unlink)
	return !ok || m.behavior.TerminatedBackend != simulator.BackendUnremovable || slices.Contains(m.nodes, string(unlink.VM))
}

// converged compares the cloud with the Services. The slow part is the backends' health and the PROXY setting.
func (m *machine) converged(slowPart bool) error {
	serving := sets.New[string]()
	for _, name := range serviceNames {
		s := m.service(name)
		if s == nil {
			continue
		}
		if s.DeletionTimestamp != nil {
			return fmt.Errorf("%s is still being deleted", name)
		}
		if err := m.isInSync(name); err != nil {
			return err
		}
		if err := m.reaches(name, m.wantedNodes(s)...); slowPart && err != nil {
			return err
		}
		lbus, _ := m.lbus(name)
		instances := 1 + strings.Count(annotation(s, "instances"), "2")
		if len(lbus) != instances {
			return fmt.Errorf("%s has %d LBUs", name, len(lbus))
		}
		for _, lbu := range lbus {
			serving.Insert(lbu.Name)
			if err := m.matches(s, lbu, slowPart); err != nil {
				return fmt.Errorf("LBU %s of %s: %w", lbu.Name, name, err)
			}
		}
	}
	for _, lbu := range m.ourLBUs(m.Cloud.Snapshot()) {
		if !serving.Has(lbu.Name) && (len(lbu.Listeners) > 0 || !m.mayStayBehind(lbu)) {
			return fmt.Errorf("LBU %s is left over, with listeners %v", lbu.Name, lbu.Listeners)
		}
	}
	return nil
}

func (m *machine) matches(s *v1.Service, lbu simulator.LoadBalancer, slowPart bool) error {
	if missing := lists.Without(m.wantedNodes(s), lbu.BackendIDs()); len(missing) > 0 {
		return fmt.Errorf("it lacks %v", missing)
	}
	holders := m.holders()
	listeners := lists.Select(lbu.Listeners, func(l simulator.Listener) bool {
		holder := holders[int32(l.BackendPort)]
		return annotation(s, "share") == "" || holder == nil || holder.UID == s.UID
	})
	if len(listeners) != len(s.Spec.Ports) {
		return fmt.Errorf("its listeners are %v", lbu.Listeners)
	}
	for _, listener := range listeners {
		if !m.hasCertificateOf(s, listener) || (lbu.Sticky[listener.Port] != "") != (annotation(s, "sticky-cookie-seconds") != "") ||
			slowPart && lbu.ProxyProtocol(listener.BackendPort) != (annotation(s, "proxy-protocol") != "") {
			return fmt.Errorf("listener %v has the wrong certificate, cookie or PROXY setting", listener)
		}
		if clients := m.clientsOf(lbu.Name, listener.Port); !clients.Equal(m.wantedRanges(s)) {
			return fmt.Errorf("port %d admits the clients %v", listener.Port, sets.List(clients))
		}
	}
	return nil
}

func (m *machine) hasCertificateOf(s *v1.Service, listener simulator.Listener) bool {
	if annotation(s, "ssl-secret") == "" {
		return listener.CertificateID == annotation(s, "ssl-cert")
	}
	return m.certificateOf(listener) == m.certified
}
