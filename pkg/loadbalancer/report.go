package loadbalancer

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// Report is the controller's view of some Services, for the read-only commands.
type Report struct {
	Services []ServiceReport
	// Collection is what the controller would delete of Services that are gone.
	Collection change.Plan
	// Orphans describes the LBUs and groups whose Service is gone.
	Orphans []string
	// OrphanLBUs are those LBUs, and Retained the ones that were meant to outlive their Service.
	OrphanLBUs, Retained []*outscale.LBU
	// Warnings are about the account, such as a quota that is nearly reached.
	Warnings []string
}

// ServiceReport is what one Service has, what it should have, and the plan that leads there.
type ServiceReport struct {
	Service *v1.Service
	LBUs    []*outscale.LBU
	// Share is the key of a shared LBU. The plan for the whole LBU is then in the report of its first Service.
	Share  string
	Paused bool
	// Listeners, HealthCheck and SourceRanges are what the Service asks for. They are empty if they are invalid, or it is being deleted.
	Listeners    []outscale.Listener
	HealthCheck  outscale.HealthCheck
	SourceRanges []netip.Prefix
	Backends     []cluster.VMID
	// Plan leaves out the repairs that are held back. They are among the Problems.
	Plan change.Plan
	// Problems keep the Service from being in sync, and Warnings do not.
	Problems, Warnings []string
}

// reportByBalancer has the Services of each balancer reported on together, and returns the reports in the Services' order.
func (n neighbours) reportByBalancer(options Options, cloud inventory.Snapshot,
	report func(owner planner.Owner, staying, leaving []*request) []ServiceReport,
) (all []ServiceReport) {
	ours := lists.Pointers(lists.Select(n, func(r request) bool { return options.wants(r.service) || options.needsCleanup(r.service) }))
	members, order := map[cluster.OwnerID][]*request{}, map[*v1.Service]int{}
	for i, r := range ours {
		members[r.owner(cloud).ID], order[r.service] = append(members[r.owner(cloud).ID], r), i
	}
	for _, r := range ours {
		if owner := r.owner(cloud); members[owner.ID][0] == r {
			staying := lists.Select(members[owner.ID], func(r *request) bool { return options.wants(r.service) })
			all = append(all, report(owner, staying, lists.Without(members[owner.ID], staying))...)
		}
	}
	slices.SortFunc(all, func(a, b ServiceReport) int { return order[a.Service] - order[b.Service] })
	return all
}

func (r *request) report(owner planner.Owner, lbus []*outscale.LBU, notes planner.Notes) ServiceReport {
	report := ServiceReport{Service: r.service, Share: owner.Share, Paused: r.parsed.Paused}
	if owner.Share == "" || len(r.ports) > 0 {
		report.LBUs = lbus
	}
	for _, note := range notes {
		if note.Reason.BreaksSync() {
			report.Problems = append(report.Problems, note.Message)
		} else {
			report.Warnings = append(report.Warnings, note.Message)
		}
	}
	return report
}
