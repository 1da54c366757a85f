// Package preview is the plan command: what the controllers would change now.
package preview

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Request says what to plan, with the settings that the controller would have.
type Request struct {
	// Cluster is empty if it was not read.
	loadbalancer.Cluster
	// Manifests, if not nil, are planned instead of everything else.
	Manifests []*v1.Service

	LoadBalancers loadbalancer.Options
	Endpoint      controlplane.Options
	ClusterCIDR   netip.Prefix
}

// Report is the output of the command.
type Report struct {
	Subjects []Subject `json:"subjects"`
	// Notes say what could not be taken into account.
	Notes []string `json:"notes,omitempty"`
}

// Subject is the plan for one Service, the kube-api endpoint, the pod routes or the leftovers.
type Subject struct {
	Name     string       `json:"name"`
	Changes  []plan.Entry `json:"changes"`
	Problems []string     `json:"problems,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
}

// Make reads the cloud and changes nothing.
func Make(ctx context.Context, inv *inventory.Inventory, req Request) (Report, error) {
	report := Report{Subjects: []Subject{}}
	planned := req.Cluster
	if req.Manifests != nil {
		if err := inv.Refresh(ctx, inventory.LBUs, time.Time{}); err != nil {
			return report, err
		}
		planned.Services, report.Notes = asApplied(inv.Snapshot(), req.Manifests, req.Services)
	}
	if req.Nodes == nil {
		report.Notes = append(report.Notes, "Without --kubeconfig, the cluster's Services and Nodes are unknown, so what follows from them is not planned.")
	}
	survey, err := loadbalancer.DryRun(ctx, inv, req.LoadBalancers, planned)
	if err != nil {
		return report, err
	}
	for _, s := range survey.Services {
		report.add("Service "+s.Service.Namespace+"/"+s.Service.Name, s.Plan, s.Problems, s.Warnings)
	}
	if req.Manifests != nil {
		return report, nil
	}
	if req.Services != nil && len(survey.Orphans) > 0 {
		report.add("leftovers", survey.Collection, nil, survey.Orphans)
	}
	if req.Endpoint.Enabled() {
		endpoint, err := controlplane.Survey(ctx, inv, req.Endpoint, req.Nodes)
		if err != nil {
			return report, err
		}
		held := req.holdRepairs(&endpoint.Plan)
		report.add("kube-api endpoint", endpoint.Plan, append(endpoint.Problems, held...), endpoint.Warnings)
	}
	if req.ClusterCIDR.IsValid() && req.Nodes != nil {
		pods, err := routes.Survey(ctx, inv, req.ClusterCIDR, req.Nodes)
		if err != nil {
			return report, err
		}
		held := req.holdRepairs(&pods.Plan)
		report.add("pod routes", pods.Plan, append(pods.Problems, held...), nil)
	}
	return report, nil
}

// holdRepairs takes out of a plan what --drift-repair=report holds back, and describes it.
func (req Request) holdRepairs(p *plan.Plan) (held []string) {
	if !req.LoadBalancers.ReportOnly {
		return nil
	}
	var allowed plan.Plan
	for _, batch := range p.Batches() {
		if batch[0].Repair {
			held = append(held, fmt.Sprintf("%s; --drift-repair=report holds back the repair: %s", batch.Why(), batch))
			continue
		}
		for _, step := range batch {
			allowed.Add(step.Change, step.Why)
		}
	}
	*p = allowed
	return held
}

func (r *Report) add(name string, p plan.Plan, problems, warnings []string) {
	r.Subjects = append(r.Subjects, Subject{Name: name, Changes: p.Entries(), Problems: problems, Warnings: warnings})
}

func (r Report) String() string {
	var out strings.Builder
	changes := 0
	for _, s := range r.Subjects {
		if changes += len(s.Changes); len(s.Changes) == 0 {
			fmt.Fprintf(&out, "%s: no change\n", s.Name)
		} else {
			fmt.Fprintf(&out, "%s:\n", s.Name)
		}
		for _, change := range s.Changes {
			fmt.Fprintf(&out, "  - %s\n", change)
		}
		for _, problem := range s.Problems {
			fmt.Fprintf(&out, "  problem: %s\n", problem)
		}
		for _, warning := range s.Warnings {
			fmt.Fprintf(&out, "  warning: %s\n", warning)
		}
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&out, note)
	}
	fmt.Fprintf(&out, "Changes planned: %d. Nothing was changed.\n", changes)
	return out.String()
}
