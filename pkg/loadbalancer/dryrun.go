package loadbalancer

import (
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// Report is the controller's view of some Services, for the read-only commands.
type Report struct {
	Services []ServiceReport
	// Collection is what the controller would delete of Services that are gone.
	Collection plan.Plan
	// Orphans describes the LBUs and groups whose Service is gone.
	Orphans []string
}

// ServiceReport is what one Service has, what it should have, and the plan that leads there.
type ServiceReport struct {
	Service *v1.Service
	LBUs    []*outscale.LBU
	// Listeners, HealthCheck and SourceRanges are what the Service asks for. They are empty if it is invalid or being deleted.
	Listeners    []outscale.Listener
	HealthCheck  outscale.HealthCheck
	SourceRanges []netip.Prefix
	Backends     []cluster.VMID
	// Plan leaves out the repairs that are held back. They are among the Problems.
	Plan plan.Plan
	// Problems keep the Service from being in sync, and Warnings do not.
	Problems, Warnings []string
}

// Cluster is what a dry run knows of Kubernetes.
type Cluster struct {
	// Services that osc-ccm does not serve are left out of the report. Orphans make sense only if these are all of the cluster's.
	Services []*v1.Service
	// Nodes is nil if they are unknown. Each Service's backends are then taken to be those that are linked.
	Nodes []*v1.Node
	// Client, if set, tells whether a backend that is down has endpoints.
	Client kubernetes.Interface
}

// Survey is DryRun without a client.
func Survey(ctx context.Context, inv *inventory.Inventory, options Options, services []*v1.Service, nodes []*v1.Node) (Report, error) {
	return DryRun(ctx, inv, options, Cluster{Services: services, Nodes: nodes})
}

// DryRun plans as a controller that had just started would, and changes nothing. It reads the settings of each LBU,
// two calls apiece, and its health if a Node has come back.
func DryRun(ctx context.Context, inv *inventory.Inventory, options Options, kube Cluster) (report Report, err error) {
	if err := inv.Refresh(ctx, inventory.Core, time.Time{}); err != nil {
		return Report{}, err
	}
	run := dryRun{inv: inv, options: options, kube: kube, view: nodeView{returns: map[types.UID]nodeReturn{}}}
	run.view.setNodes(inv.Snapshot(), kube.Nodes)
	for _, node := range kube.Nodes {
		if back, ok := earlierReturn(node); ok {
			run.view.returns[node.UID] = back
		}
	}
	for _, service := range kube.Services {
		if needsCleanup(service) {
			report.Services = append(report.Services, reportOf(service, planner.PlanDeletion(requestOf(service, options).desired, inv.Snapshot())))
		} else if wantsLoadBalancer(service) {
			r, err := run.planService(ctx, service)
			if err != nil {
				return Report{}, err
			}
			report.Services = append(report.Services, r)
		}
	}
	found := findLeftovers(inv.Snapshot(), kube.Services)
	if !options.ReportOnly {
		report.Collection = found.PlanCollection(inv.Snapshot())
	}
	for _, lbu := range found.LBUs {
		report.Orphans = append(report.Orphans, "LBU "+string(lbu.Name)+" has outlived its Service "+lbu.Tags.Service())
	}
	for _, group := range found.Groups {
		report.Orphans = append(report.Orphans, "security group "+string(group.ID)+" ("+group.Name+") has outlived its Service")
	}
	return report, nil
}

type dryRun struct {
	inv     *inventory.Inventory
	options Options
	kube    Cluster
	view    nodeView
}

func (d *dryRun) planService(ctx context.Context, service *v1.Service) (ServiceReport, error) {
	asked := requestOf(service, d.options)
	want := asked.desired
	owned := want.OwnedLBUs(d.inv.Snapshot())
	if err := d.inv.Refresh(ctx, want.Reads(d.inv.Snapshot(), owned), time.Time{}); err != nil {
		return ServiceReport{}, err
	}
	settingsErr := readSettings(ctx, d.inv, owned)
	observed := planner.Observed{Stuck: d.stuckBackends(ctx, service, owned), Cloud: d.inv.Snapshot()}
	want.Backends = d.backends(asked.selector, owned)
	_, observed.History = recall(service, d.options, want, owned)

	result := planner.Plan(want, observed)
	status := planner.Status{Published: want.Owner.Published, Form: asked.form, Edited: observed.History.Unknown.Has(planner.Instances) || result.MovesAddress()}
	publication := result.Publish(status, false)
	result.Notes = slices.Concat(asked.notes(result.LBUs), result.Notes, publication.Notes)
	r := reportOf(service, result)
	r.Backends = want.Backends.IDs
	if len(asked.parsed.Errors) == 0 {
		r.Listeners, r.HealthCheck, r.SourceRanges = asked.parsed.Listeners, want.HealthCheck, asked.parsed.SourceRanges
	}
	if publication.Damage != "" {
		r.Warnings = append(r.Warnings, publication.Damage+"; the controller writes it")
	}
	if settingsErr != nil {
		r.Warnings = append(r.Warnings, settingsErr.Error())
	}
	return r, nil
}

func (d *dryRun) backends(selector labels.Selector, owned []*outscale.LBU) *planner.Backends {
	switch cloud := d.inv.Snapshot(); {
	case d.kube.Nodes == nil:
		names := map[cluster.VMID]string{}
		for _, lbu := range owned[:min(len(owned), 1)] {
			for _, id := range lbu.Backends {
				names[id] = string(id)
			}
		}
		return planner.NewBackends(cloud, names)
	case selector == nil:
		return d.view.linked(cloud, owned)
	default:
		return d.view.selected(cloud, selector)
	}
}

func (d *dryRun) stuckBackends(ctx context.Context, service *v1.Service, lbus []*outscale.LBU) map[cluster.LBUName]planner.StuckBackends {
	stuck, hasEndpoint := map[cluster.LBUName]planner.StuckBackends{}, endpointsOf(ctx, d.kube.Client, service)
	for _, lbu := range lbus {
		if len(d.view.returns) > 0 && d.inv.ReadHealth(outscale.WithoutRetries(ctx), lbu.Name) == nil {
			var w rebootWatch
			w.noteReturns(d.view, lbu, d.inv.Details(lbu.Name), time.Time{})
			w.review(d.view, d.inv.Snapshot(), lbu, hasEndpoint)
			stuck[lbu.Name] = w.stuck(d.inv.Snapshot(), lbu)
		}
	}
	return stuck
}

func reportOf(service *v1.Service, result planner.Result) ServiceReport {
	r := ServiceReport{Service: service, LBUs: result.LBUs, Plan: result.Plan}
	for _, note := range result.Notes {
		if note.Reason.BreaksSync() {
			r.Problems = append(r.Problems, note.Message)
		} else {
			r.Warnings = append(r.Warnings, note.Message)
		}
	}
	return r
}
