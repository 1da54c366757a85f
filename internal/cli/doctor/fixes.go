package doctor

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// A hop's own fix is the change to the cloud that opens it. This file gives a better one where that change would be
// refused, would be undone, or would miss the cause.

// replaceFixes asks betterFix about each broken finding. If it returns "", the fix stays.
func (s *Subject) replaceFixes(betterFix func(Finding) string) {
	for i, finding := range s.Findings {
		if finding.State != network.Broken {
			continue
		}
		if fix := betterFix(finding); fix != "" {
			s.Findings[i].Hop.Fix = fix
		}
	}
}

// clusterAPIFixes say how to open each hop of groups through Cluster API.
var clusterAPIFixes = map[network.HopKind]string{
	network.HopGroupsOut:    "add that range to spec.network.allowToIPRanges of the OscCluster",
	network.HopLBUGroupsIn:  "add that range to spec.network.allowFromIPRanges of the OscCluster",
	network.HopLBUGroupsOut: "add an outbound rule to spec.network.additionalSecurityRules of the OscCluster",
	network.HopGroupsIn: "add an inbound rule with a group as its source, " +
		"or one in spec.network.additionalSecurityRules of the OscCluster",
}

// clusterAPIFix is for the groups of Cluster API. About once an hour, it removes from them the address ranges that
// its OscCluster does not list.
func (e *examination) clusterAPIFix(finding Finding) string {
	if !slices.ContainsFunc(finding.groups, e.isClusterAPIGroup) {
		return ""
	}
	return clusterAPIFixes[finding.Hop.Kind] + "; Cluster API removes an address range that is added by hand"
}

// isClusterAPIGroup goes by role tags, which only the groups of Cluster API v1 have.
func (e *examination) isClusterAPIGroup(id cluster.GroupID) bool {
	cloud := e.inv.Snapshot()
	group := cloud.Groups[id]
	if group == nil || cloud.MarkOf(group).Ours {
		return false
	}
	return cloud.Cluster.Owns(group.Tags) && len(group.Tags.Roles()) > 0
}

// repairable are the hops of a Service that the controller opens by itself, unless something stops it.
var repairable = []network.HopKind{
	network.HopLBU,
	network.HopLBUGroupsIn,
	network.HopListener,
	network.HopBackendLink,
	network.HopLBUGroupsOut,
	network.HopGroupsIn,
}

// serviceFix names what keeps the controller from repairing a hop of a Service.
func (e *examination) serviceFix(service loadbalancer.ServiceReport, finding Finding) string {
	if !slices.Contains(repairable, finding.Hop.Kind) || finding.noBackend {
		return ""
	}
	hasLBU := len(service.LBUs) > 0
	// A repair that is held back is not in the plan, but among the problems.
	repairIsHeld := service.Plan.Empty() && len(service.Problems) > 0
	if service.Paused && hasLBU && repairIsHeld {
		return "remove the annotation osc-load-balancer-paused, which holds back the controller's repair"
	}
	for _, quota := range e.inv.Snapshot().Quotas.Usage {
		if quota.Used >= quota.Max && repairUses(quota, finding, hasLBU) {
			return fmt.Sprintf("the quota of %s is full at %d; free some of it or ask Outscale to raise it, "+
				"and the controller repairs this", quota.Name, quota.Max)
		}
	}
	if !hasLBU && len(service.Problems) > 0 {
		return service.Problems[0]
	}
	if refusal := service.Refusal; refusal != "" {
		return "remove what stops the controller, which reports: " + refusal
	}
	return ""
}

// repairUses reports whether the repair of a finding needs room under a quota.
func repairUses(quota outscale.QuotaUsage, finding Finding, hasLBU bool) bool {
	switch quota.Name {
	case outscale.QuotaLBUs:
		return !hasLBU
	case outscale.QuotaListeners:
		return finding.Hop.Kind == network.HopListener && finding.Hop.Resource == quota.Resource
	case outscale.QuotaRulesPerGroup:
		return slices.Contains(finding.groups, cluster.GroupID(quota.Resource))
	default:
		return false
	}
}

// deadPortFix explains an LBU that has no backend up because its check goes to the pods of one of its ports.
func deadPortFix(lbu *outscale.LBU) string {
	checked, ok := checkedListener(lbu)
	if !ok {
		return ""
	}
	return fmt.Sprintf("no backend is up, and the check tests the pods behind port %d "+
		"(by default the Service's first port), so every port is down while they do not answer; bring them back, "+
		"or check kube-proxy with the annotations osc-load-balancer-healthcheck-port: \"%d\" and "+
		"osc-load-balancer-healthcheck-path: /healthz, or set healthcheck-port to another port's name",
		checked.Port, network.KubeProxyPort)
}

// checkedListener returns the listener whose node port the LBU's health check tests, if there is one.
func checkedListener(lbu *outscale.LBU) (outscale.Listener, bool) {
	for _, listener := range lbu.Listeners {
		if listener.BackendPort == lbu.HealthCheck.Port {
			return listener, true
		}
	}
	return outscale.Listener{}, false
}
