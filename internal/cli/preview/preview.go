// Package preview is the plan command: what the controllers would change now.
package preview

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/manifests"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Request says what to plan, with the settings that the controller would have.
type Request struct {
	// Cluster is empty if it was not read.
	loadbalancer.Cluster
	// OnlyManifests has the Manifests planned, as if they were applied, instead of everything else.
	OnlyManifests bool
	Manifests     []manifests.Manifest

	LoadBalancers loadbalancer.Options
	Endpoint      controlplane.Options
	ClusterCIDR   netip.Prefix
}

// Report is the output of the command.
type Report struct {
	Subjects []Subject `json:"subjects"`
	// Retained are the LBUs that are kept without a Service.
	Retained []cluster.LBUName `json:"retained,omitempty"`
	// Warnings are about the account, such as a quota that is nearly used up.
	Warnings []string `json:"warnings,omitempty"`
	// Notes say what was left out of the plan.
	Notes []string `json:"notes,omitempty"`
}

// Subject is the plan for one Service, a shared LBU, the kube-api endpoint, the pod routes or the leftovers.
type Subject struct {
	Name string `json:"name"`
	// Share is set for a Service whose changes are in the subject of its shared LBU.
	Share    string         `json:"share,omitempty"`
	Changes  []change.Entry `json:"changes"`
	Problems []string       `json:"problems,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
}

// Make reads the cloud and changes nothing.
func Make(ctx context.Context, inv *inventory.Inventory, req Request) (Report, error) {
	report := Report{Subjects: []Subject{}}
	if req.Nodes == nil {
		report.Notes = append(report.Notes, "Without --kubeconfig, the cluster's Services and Nodes are unknown, so what follows from them is not planned.")
	}
	if req.OnlyManifests {
		err := report.addManifests(ctx, inv, req)
		return report, err
	}
	survey, err := target.Survey(ctx, inv, req.LoadBalancers, req.Cluster)
	if err != nil {
		return report, err
	}
	report.addServices(survey, survey.Services)
	for _, lbu := range survey.Retained {
		report.Retained = append(report.Retained, lbu.Name)
		report.Notes = append(report.Notes, target.DescribeRetained(lbu)+".")
	}
	if len(survey.Orphans) > 0 || !survey.Collection.Empty() {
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
func (req Request) holdRepairs(p *change.Plan) (held []string) {
	if !req.LoadBalancers.ReportOnly {
		return nil
	}
	var allowed change.Plan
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

// addServices gives a shared LBU a subject of its own, since its plan is for all of its Services.
func (r *Report) addServices(survey loadbalancer.Report, services []loadbalancer.ServiceReport) {
	r.Warnings = survey.Warnings
	shares := map[string]bool{}
	for _, s := range services {
		if s.Share != "" && !shares[s.Share] {
			shares[s.Share] = true
			r.add("shared LBU "+s.Share, target.PlanOf(survey, s), nil, nil)
		}
		if s.Share != "" {
			s.Plan = change.Plan{}
		}
		r.add("Service "+manifests.Key(s.Service), s.Plan, s.Problems, s.Warnings)
		r.Subjects[len(r.Subjects)-1].Share = s.Share
	}
}

func (r *Report) add(name string, p change.Plan, problems, warnings []string) {
	r.Subjects = append(r.Subjects, Subject{Name: name, Changes: p.Entries(), Problems: problems, Warnings: warnings})
}

func (r Report) String() string {
	var page display.Page
	changes := 0
	for _, s := range r.Subjects {
		switch changes += len(s.Changes); {
		case s.Share != "":
			page.Linef("%s: see shared LBU %s", s.Name, s.Share)
		case len(s.Changes) == 0:
			page.Linef("%s: no change", s.Name)
		default:
			page.Linef("%s:", s.Name)
		}
		for _, edit := range s.Changes {
			page.Change(edit.Change, edit.Reason)
		}
		page.List("  problem: ", s.Problems)
		page.List("  warning: ", s.Warnings)
	}
	page.List("warning: ", r.Warnings)
	page.List("", r.Notes)
	page.Linef("Changes planned: %d. Nothing was changed.", changes)
	return page.String()
}
