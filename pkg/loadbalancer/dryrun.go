package loadbalancer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// Cluster is what a dry run knows of Kubernetes.
type Cluster struct {
	// Services that osc-ccm does not serve are left out of the report. Orphans make sense only if these are all of the cluster's.
	Services []*v1.Service
	// Nodes is nil if they are unknown. Each Service's backends are then taken to be those that are linked.
	Nodes []*v1.Node
	// Client, if set, reads endpoints and TLS Secrets.
	Client kubernetes.Interface
}

// Survey is DryRun without a client.
func Survey(ctx context.Context, inv *inventory.Inventory, options Options, services []*v1.Service, nodes []*v1.Node) (Report, error) {
	return DryRun(ctx, inv, options, Cluster{Services: services, Nodes: nodes})
}

// DryRun plans as a controller that had just started would, and changes nothing. It reads the settings of each LBU,
// two calls apiece, and its health if a Node has come back.
func DryRun(ctx context.Context, inv *inventory.Inventory, options Options, client Cluster) (report Report, err error) {
	inv.Track(kube.ProviderVMs(client.Nodes)...)
	// The first read of the VMs may show another Net, which voids the others.
	if err := cmp.Or(inv.VMs.Refresh(ctx, time.Time{}), inv.Refresh(ctx, inventory.Core, time.Time{})); err != nil {
		return Report{}, err
	}
	if inv.ReadQuotas(outscale.WithoutRetries(ctx)) == nil {
		report.Warnings = quotaWarnings(inv.Snapshot().Quotas)
	}
	run := dryRun{inv: inv, options: options, kube: client, all: neighboursAmong(client.Services, options, requestOf)}
	run.view.returns = map[types.UID]nodeReturn{}
	for _, node := range client.Nodes {
		if back, ok := earlierReturn(node); ok {
			run.view.returns[node.UID] = back
		}
	}
	run.view.setNodes(inv.Snapshot(), client.Nodes)
	inv.Track(slices.Collect(maps.Keys(run.view.nodes))...)
	for _, service := range client.Services {
		run.nodePorts = withNodePorts(run.nodePorts, service)
	}
	report.Services = run.all.reportByBalancer(options, inv.Snapshot(), func(owner planner.Owner, staying, leaving []*request) []ServiceReport {
		return run.planBalancer(ctx, owner, staying, leaving)
	})
	found := run.all.leftovers(inv.Snapshot(), options)
	report.Collection = run.all.planCollection(found, inv.Snapshot(), options, run.nodePorts)
	report.OrphanLBUs, report.Retained = found.LBUs, found.Retained
	for _, lbu := range found.LBUs {
		report.Orphans = append(report.Orphans, "LBU "+string(lbu.Name)+" has outlived its Service "+lbu.Tags.Service())
	}
	for _, group := range found.Groups {
		report.Orphans = append(report.Orphans, "security group "+string(group.ID)+" ("+group.Name+") has outlived its Service")
	}
	return report, nil
}

type dryRun struct {
	inv       *inventory.Inventory
	options   Options
	kube      Cluster
	view      nodeView
	all       neighbours
	nodePorts planner.PortRange
	// created counts the LBUs that the plans so far would make.
	created int
}

func (d *dryRun) planBalancer(ctx context.Context, owner planner.Owner, staying, leaving []*request) (reports []ServiceReport) {
	var result planner.Result
	if len(staying) == 0 {
		result = planner.PlanDeletion(deletionFor(owner, leaving), planner.Observed{Cloud: d.inv.Snapshot()})
	} else {
		reports, result = d.planServices(ctx, owner, staying)
	}
	for _, r := range leaving {
		reports = append(reports, r.report(owner, result.LBUs, result.Notes))
	}
	reports[0].Plan = result.Plan
	return reports
}

func (d *dryRun) planServices(ctx context.Context, owner planner.Owner, requests []*request) (reports []ServiceReport, result planner.Result) {
	var readErr error
	for _, r := range requests {
		if r.parsed.Secret != "" && d.kube.Client != nil {
			r.readSecret(func(namespace, name string) (*tlsSecret, error) { return d.secret(ctx, namespace, name) })
			readErr = d.inv.Certificates.Refresh(ctx, time.Time{})
		}
	}
	design := designFor(owner, requests, d.inv.Snapshot())
	owned := design.OwnedLBUs(d.inv.Snapshot())
	if err := d.inv.Refresh(ctx, design.Reads(d.inv.Snapshot(), owned), time.Time{}); err != nil {
		failed := planner.Notes{{Reason: planner.Failed, Message: "cannot plan for the Service: " + err.Error()}}
		return lists.Map(requests, func(r *request) ServiceReport { return r.report(owner, owned, append(r.notes(owned), failed...)) }), result
	}
	settingsErr := readSettings(ctx, d.inv, owned)
	ready := sync.OnceValue(func() endpoints { return d.endpoints(ctx, requests[0].service) })
	design.Backends = d.backends(design, requests[0], ready)
	hasEndpoint := func(node string) bool { return owner.Share != "" || ready().serve(node, requests[0].isLocal()) }
	observed := planner.Observed{
		Stuck: d.stuckBackends(ctx, owned, hasEndpoint), Cloud: d.inv.Snapshot(), Now: time.Now(), NoELB: settingsErr != nil,
		History: recall(requests, design.Backends, owned),
		Others:  othersOf(design.Desired, requests, d.options, d.nodePorts, func() neighbours { return d.all }),
	}
	if limit, known := observed.Cloud.Quotas.Limit(outscale.QuotaLBUs); known && len(observed.Cloud.LBUs)+d.created >= limit {
		observed.NoRoom = noRoomFor(limit)
	}
	result = planner.Plan(design.Desired, observed)
	d.created += len(lists.Select(result.Plan.Steps, createsLBU))
	for _, r := range requests {
		publication := r.publish(design.Desired, result, observed.History.Unknown.Has(planner.Instances) || result.MovesAddress(), false)
		notes := slices.Concat(r.notes(result.LBUs), r.notesAmong(owner, result.Notes), publication.Notes)
		if readErr != nil && r.parsed.Secret != "" {
			notes.Add(planner.Failed, "cannot read the server certificates: %v", readErr)
		}
		report := r.report(owner, result.LBUs, notes)
		report.Backends = design.Backends.IDs
		if !r.isExposureInDoubt() && !design.Frozen.Has(planner.HealthCheck) {
			report.Listeners = lists.Map(r.ports, func(p planner.Port) outscale.Listener { return p.Listener })
			report.HealthCheck, report.SourceRanges = design.HealthCheck, r.parsed.SourceRanges
		}
		if publication.Damage != "" {
			report.Warnings = append(report.Warnings, publication.Damage+"; the controller writes it")
		}
		if settingsErr != nil {
			report.Warnings = append(report.Warnings, settingsErr.Error())
		}
		reports = append(reports, report)
	}
	return reports, result
}

func (d *dryRun) secret(ctx context.Context, namespace, name string) (*tlsSecret, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	secret, err := d.kube.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && secret.Type != v1.SecretTypeTLS:
		return nil, errNoSecret
	case err != nil:
		return nil, err
	default:
		return trimSecret(secret), nil
	}
}

// endpoints are unknown if they cannot be read.
func (d *dryRun) endpoints(ctx context.Context, service *v1.Service) endpoints {
	if d.kube.Client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	ofService := metav1.ListOptions{LabelSelector: discovery.LabelServiceName + "=" + service.Name}
	list, err := d.kube.Client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, ofService)
	if err != nil {
		return nil
	}
	return endpointsIn(lists.Map(lists.Pointers(list.Items), trimSlice))
}

func (d *dryRun) backends(design design, first *request, ready func() endpoints) *planner.Backends {
	cloud := d.inv.Snapshot()
	if d.kube.Nodes != nil {
		return d.view.backendsFor(design, first, cloud, d.options, func(*v1.Service) endpoints { return ready() })
	}
	linked, owned := map[cluster.VMID]planner.Node{}, design.OwnedLBUs(cloud)
	for _, lbu := range owned[:min(len(owned), 1)] {
		for _, id := range lbu.Backends {
			linked[id] = planner.Node{Name: string(id)}
		}
	}
	return planner.NewBackends(cloud, linked)
}

// stuckBackends also reads the health on which the unlinking of a cordoned node depends.
func (d *dryRun) stuckBackends(ctx context.Context, lbus []*outscale.LBU, hasEndpoint func(node string) bool) map[cluster.LBUName]planner.StuckBackends {
	stuck := map[cluster.LBUName]planner.StuckBackends{}
	for _, lbu := range lbus {
		if len(d.view.returns)+len(d.view.cordons) > 0 && d.inv.ReadHealth(outscale.WithoutRetries(ctx), lbu.Name) == nil {
			var w rebootWatch
			w.noteReturns(d.view, lbu, d.inv.Details(lbu.Name), time.Time{})
			w.review(d.view, d.inv.Snapshot(), lbu, hasEndpoint)
			stuck[lbu.Name] = w.stuck(d.inv.Snapshot(), lbu)
		}
	}
	return stuck
}
