package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// Cluster is what a command knows of Kubernetes.
type Cluster struct {
	// Services that osc-ccm does not serve are left out of the report.
	Services []*v1.Service
	// Nodes is nil if Kubernetes could not be read. The backends are then taken to be those that are linked, and no
	// LBU counts as an orphan, since the Services are not all known either.
	Nodes []*v1.Node
	// Client, if set, reads endpoints and TLS Secrets.
	Client kubernetes.Interface
}

// DryRun goes down the pipeline as a controller that had just started would, and stops before it applies anything.
// It reads the settings of each LBU, two calls apiece, and its health if a Node has come back or is leaving.
func DryRun(ctx context.Context, inv *inventory.Inventory, options Options, known Cluster) (Report, error) {
	listed := &listedCluster{Cluster: known, inv: inv, options: options}
	inv.Track(kube.ProviderVMs(known.Nodes)...)
	if err := inv.Read(ctx, inventory.Core, inventory.Cached); err != nil {
		return Report{}, err
	}
	var report Report
	if inv.ReadQuotas(outscale.WithoutRetries(ctx)) == nil {
		report.Warnings = quotaWarnings(inv.Snapshot().Quotas)
	}
	// A policy that does not allow this read has allowed no upload either.
	err := inv.Read(outscale.WithoutRetries(ctx), inventory.Certificates, inventory.Cached)
	if err != nil && !inv.Client.Denied(outscale.ReadServerCertificates) {
		report.Warnings = append(report.Warnings, UnreadCopies(err))
	}

	if len(known.Services) > 0 {
		if err := readRoutes(ctx, inv); err != nil {
			report.Warnings = append(report.Warnings, err.Error())
		}
	}

	o := &observer{inv: inv, options: options, cluster: listed, monitor: health.NewMonitor(inv, time.Time{})}
	listed.nodes(inv.Snapshot())
	var quota lbuQuota
	for _, group := range build.ParseAll(known.Services, options).Groups(options, inv.Snapshot()) {
		report.Services = append(report.Services, dryRun(ctx, o, &quota, *group)...)
	}
	report.Warnings = append(report.Warnings, listed.unreadSecrets...)
	inOrderOf(known.Services, report.Services)
	report.addLeftovers(inv.Snapshot(), options, listed)
	return report, nil
}

// dryRun is reconcile for a command.
func dryRun(ctx context.Context, o *observer, quota *lbuQuota, group build.Group) []ServiceReport {
	for _, service := range group.Staying {
		o.readSecret(ctx, service)
	}
	desired := build.Build(group, model.Desired{}, o.inv.Snapshot(), time.Now())
	settingsErr := readDetails(ctx, o, desired.Desired)
	// A command has read the cloud a moment ago, so all that is known counts as fresh.
	actual := o.observe(ctx, desired, question{freshness: inventory.Slow, since: time.Unix(1, 0)})
	actual.NoRoom = quota.reserveIfNeeded(desired.Desired, actual.Actual, o.cluster)
	target := resolve.Resolve(desired.Desired, actual.Actual)
	steps := diff.Diff(target, actual.Actual)
	filtered := drift.Filter(steps, desired.Desired, target, actual.Actual, drift.History{})

	// An LBU that would be made keeps its room, so that the later Services see the quota as the controller would.
	if !slices.ContainsFunc(filtered.Plan.Batches(), createsLBU) {
		quota.release(group.Owner.ID)
	}
	last := round{desired: desired, actual: actual, target: target, steps: steps, filtered: filtered}
	return last.serviceReports(settingsErr)
}

// readDetails makes the reads that the health monitor makes for the controller.
func readDetails(ctx context.Context, o *observer, desired model.Desired) (settingsErr error) {
	if desired.Deleting {
		return nil
	}
	ctx = outscale.WithoutRetries(ctx)
	needsHealth := false
	if nodes := o.cluster.nodes(o.inv.Snapshot()); nodes != nil {
		for _, node := range nodes.ByVM {
			needsHealth = needsHealth || node.IsLeaving() || !node.ReturnedAt.IsZero()
		}
	}
	for _, lbu := range resolve.OwnedLBUs(desired, o.inv.Snapshot()) {
		if lbu.Starting() || lbu.Net == "" {
			continue
		}
		settingsErr = cmp.Or(settingsErr, o.inv.ReadSettings(ctx, lbu.Name))
		if needsHealth {
			// The inventory keeps a failure, and the stages allow for it.
			_ = o.inv.ReadHealth(ctx, lbu.Name)
		}
	}
	return settingsErr
}

// UnreadCopies is the warning of a command that cannot list the server certificates.
func UnreadCopies(err error) string {
	return fmt.Sprintf("copies of Secrets may be left in the cloud, since they cannot be listed: %v", err)
}

// Cleanup is the deletion of what has no Service.
type Cleanup struct {
	Plan change.Plan
	// Warnings name the copies of Secrets that the plan cannot delete.
	Warnings []string
}

// PlanCleanup plans the deletion of every LBU, group and copy of a Secret of the cluster that has no Service among the
// known ones. Of the retained LBUs, it deletes those that are named. The snapshot needs VMs, LBUs, groups and
// certificates.
func PlanCleanup(
	cloud inventory.Snapshot, options Options, known Cluster, retained []cluster.LBUName,
) (Cleanup, error) {
	found, err := findLeftovers(known.Services, model.PortRange{}, cloud, options).WithRetained(cloud, retained)
	if err != nil {
		return Cleanup{}, err
	}
	cleanup := Cleanup{Plan: diff.Cleanup(found, cloud), Warnings: lists.Map(found.UnknownCopies, describeUnknownCopy)}
	for _, uploaded := range found.Copies {
		if cleanup.Plan.Contains(change.DeleteCertificate{Name: uploaded.Name}) {
			continue
		}
		users := lists.Map(uploaded.Users(cloud), func(lbu *outscale.LBU) cluster.LBUName { return lbu.Name })
		cleanup.Warnings = append(cleanup.Warnings,
			fmt.Sprintf("%s; it stays until LBU %s no longer uses it", describeCopy(uploaded), cluster.Join(users)))
	}
	return cleanup, nil
}

// listedCluster is a command's clusterReader.
type listedCluster struct {
	Cluster
	inv      *inventory.Inventory
	options  Options
	backends *model.Nodes
	// unreadSecrets has a warning for each Secret that could not be read.
	unreadSecrets []string
}

func (l *listedCluster) nodes(cloud inventory.Snapshot) *model.Nodes {
	if l.Nodes != nil && l.backends == nil {
		l.backends = build.Nodes(l.Nodes, nil, l.options, cloud, time.Now())
		trackVMs(l.inv, l.Nodes, l.backends)
	}
	return l.backends
}

func (l *listedCluster) services() []*v1.Service { return l.Services }

func (l *listedCluster) recordedLBUs() []cluster.LBUName {
	var names []cluster.LBUName
	for _, service := range l.Services {
		names = lists.AppendNew(names, build.RecordOf(service).LBUs...)
	}
	return names
}

func (l *listedCluster) nodePorts() model.PortRange {
	var ports model.PortRange
	for _, service := range l.Services {
		ports = build.WithNodePorts(ports, service)
	}
	return ports
}

// endpoints are unknown if they cannot be read.
func (l *listedCluster) endpoints(ctx context.Context, service *v1.Service) observedEndpoints {
	if l.Client == nil {
		return observedEndpoints{}
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	ofService := metav1.ListOptions{LabelSelector: discovery.LabelServiceName + "=" + service.Name}
	list, err := l.Client.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx, ofService)
	if err != nil {
		return observedEndpoints{}
	}
	return observedEndpoints{ready: endpointsIn(lists.Map(lists.Pointers(list.Items), trimSlice))}
}

// secret is unknown if it cannot be read. That is no fault of the Service, since the controller has rights of its own.
func (l *listedCluster) secret(ctx context.Context, namespace, name string) (*certs.Pair, error) {
	if l.Client == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	secret, err := l.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !slices.Contains(secretTypes, secret.Type) {
		return nil, errNoSecret
	}
	if err != nil {
		l.unreadSecrets = lists.AppendNew(l.unreadSecrets, fmt.Sprintf(
			"the ports that use Secret %s/%s are taken as they are, since this command cannot read it: %v",
			namespace, name, err))
		return nil, nil
	}
	return trimSecret(secret).validPair()
}

func createsLBU(batch change.Batch) bool {
	_, creates := batch[0].Change.(change.CreateLBU)
	return creates
}
