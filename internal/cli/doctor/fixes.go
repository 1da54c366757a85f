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

func (e *examination) clusterAPIFix(finding Finding) string {
	return network.ClusterAPIFix(e.inv.Snapshot(), finding.Hop.Kind, finding.groups)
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
	lbu := cluster.LBUName(finding.Hop.Resource)
	lacksNodes := finding.Hop == network.NoRunningBackend(lbu)
	isIntended := len(finding.Ports) > 0 && finding.Hop == network.ClosedOnPurpose(lbu, finding.Ports[0])
	if !slices.Contains(repairable, finding.Hop.Kind) || lacksNodes || isIntended {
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
