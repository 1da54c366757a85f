package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// A hop's own fix is the change to the cloud that opens it. This file replaces it where that change would be refused,
// undone, or beside the point.

// refix offers each broken hop of a subject to fix, which returns "" to leave it.
func (s *Subject) refix(fix func(network.Hop) string) {
	for i, finding := range s.Findings {
		if finding.State != network.Broken {
			continue
		}
		if better := fix(finding.Hop); better != "" {
			s.Findings[i].Hop.Fix = better
		}
	}
}

// clusterAPIFix is for the groups of Cluster API v1, the only ones with role tags. It removes the address ranges that its
// OscCluster does not list, about once an hour.
func (e *examination) clusterAPIFix(hop network.Hop) string {
	const undone = "; Cluster API removes an address range that is added by hand"
	s := e.inv.Snapshot()
	if !s.Groups.Any(func(g *outscale.Group) bool {
		return strings.Contains(hop.Resource, string(g.ID)) && s.Cluster.Owns(g.Tags) && len(g.Tags.Roles()) > 0 && !s.MarkOf(g).Ours
	}) {
		return ""
	}
	return map[network.HopKind]string{
		network.HopGroupsOut:    "add that range to spec.network.allowToIPRanges of the OscCluster" + undone,
		network.HopLBUGroupsIn:  "add that range to spec.network.allowFromIPRanges of the OscCluster" + undone,
		network.HopLBUGroupsOut: "add an outbound rule to spec.network.additionalSecurityRules of the OscCluster" + undone,
		network.HopGroupsIn:     "add an inbound rule with a group as its source, or one in spec.network.additionalSecurityRules of the OscCluster" + undone,
	}[hop.Kind]
}

// repairable are the hops of a Service that the controller opens by itself, unless something stops it.
var repairable = []network.HopKind{
	network.HopLBU, network.HopLBUGroupsIn, network.HopListener, network.HopBackendLink, network.HopLBUGroupsOut, network.HopGroupsIn,
}

// quotaOf is the quota that the repair of a hop uses.
var quotaOf = map[network.HopKind]outscale.QuotaName{
	network.HopLBU:          outscale.QuotaLBUs,
	network.HopListener:     outscale.QuotaListeners,
	network.HopLBUGroupsIn:  outscale.QuotaRulesPerGroup,
	network.HopLBUGroupsOut: outscale.QuotaRulesPerGroup,
	network.HopGroupsIn:     outscale.QuotaRulesPerGroup,
}

const pausedKey = "osc-load-balancer-paused"

// serviceFix names what keeps the controller from repairing a hop of a Service.
func (e *examination) serviceFix(r loadbalancer.ServiceReport, hop network.Hop) string {
	if !slices.Contains(repairable, hop.Kind) || hop.Problem == noRunningBackend {
		return ""
	}
	if r.Paused && slices.ContainsFunc(r.Problems, func(p string) bool { return strings.Contains(p, pausedKey) }) {
		return fmt.Sprintf("remove the annotation %s, which holds back the controller's repair", pausedKey)
	}
	for _, quota := range e.inv.Snapshot().Quotas.Usage {
		applies := quota.Resource == "" && hop.Resource == noLBU || quota.Resource != "" && strings.Contains(hop.Resource, quota.Resource)
		if applies && quotaOf[hop.Kind] == quota.Name && quota.Used >= quota.Max {
			return fmt.Sprintf("the quota of %s is full at %d; free some of it or ask Outscale to raise it, and the controller repairs this", quota.Name, quota.Max)
		}
	}
	if hop.Resource == noLBU && len(r.Problems) > 0 {
		return r.Problems[0]
	}
	if refusal := target.Refusal(r.Service); refusal != "" {
		return "remove what stops the controller, which reports: " + refusal
	}
	return ""
}

// deadPortFix explains an LBU that has no backend up because its check goes to the pods of one of its ports.
func deadPortFix(lbu *outscale.LBU) string {
	i := slices.IndexFunc(lbu.Listeners, func(l outscale.Listener) bool { return l.BackendPort == lbu.HealthCheck.Port })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("no backend is up, and the check tests the pods behind port %d (by default the Service's first port), so every port is down while "+
		"they do not answer; bring them back, or check kube-proxy with the annotations osc-load-balancer-healthcheck-port: \"%d\" and "+
		"osc-load-balancer-healthcheck-path: /healthz, or set healthcheck-port to another port's name", lbu.Listeners[i].Port, network.KubeProxyPort)
}
