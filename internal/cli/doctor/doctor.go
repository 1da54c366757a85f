// Package doctor is the doctor command: it walks the cluster's paths and names the hop that stops each.
// It only gathers and presents what the controllers' own surveys and package network find.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Request says what to examine. The options are those that the controller has.
type Request struct {
	Endpoint      controlplane.Options
	LoadBalancers loadbalancer.Options
	// ClusterCIDR is the zero range if pods are not routed.
	ClusterCIDR netip.Prefix
	// Cluster is empty if there is no kubeconfig, or if KubeErr says why it could not be read.
	loadbalancer.Cluster
	KubeErr error
	// Only narrows the examination to the paths of some Services.
	Only target.Selection
	// Resolve looks up the IPv4 addresses of a host.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
}

type examination struct {
	Request
	inv *inventory.Inventory
	// names has the name of each VM that is a Node.
	names map[cluster.VMID]string

	report Report
	// readFailed is true once an optional read has failed, and skipped if that left a whole subject out.
	readFailed, skipped bool
	// floatingIP is true if the kube-api endpoint is a public IP, not an LBU.
	floatingIP bool
}

// Examine reads the cloud and changes nothing. An error means that nothing can be said.
func Examine(ctx context.Context, inv *inventory.Inventory, req Request) (Report, error) {
	e := &examination{Request: req, inv: inv, report: Report{Cluster: inv.Cluster.ID(), Subjects: []Subject{}, Warnings: []string{}}}
	steps := []func(context.Context) error{e.read, e.examineEndpoint, e.examineServices, e.examinePods}
	if !e.Only.All() {
		steps = []func(context.Context) error{e.read, e.examineServices}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	e.checkNodes()
	if e.Only.All() {
		e.checkNodePorts()
		e.checkPermissions(ctx)
	}

	switch {
	case e.report.count(network.Broken) > 0:
		e.report.Verdict = Broken
	case e.KubeErr != nil || e.skipped || e.readFailed && e.report.count(network.Unknown) > 0:
		e.report.Verdict = Incomplete
	default:
		e.report.Verdict = Healthy
	}
	return e.report, ctx.Err()
}

// read goes on without Kubernetes, because an API server that is out of reach is the very thing to explain.
func (e *examination) read(ctx context.Context) error {
	if e.KubeErr != nil {
		e.warn("only the cloud was read: %v", e.KubeErr)
	}
	e.inv.Track(kube.ProviderVMs(e.Nodes)...)
	if err := e.inv.Refresh(ctx, inventory.Core, time.Time{}); err != nil {
		return err
	}
	s := e.inv.Snapshot()
	if !s.Located() {
		return fmt.Errorf("no VM has the tag %s%s; check OSC_CLUSTER_ID, the credentials and the region, or pass --kubeconfig", cluster.TagClusterPrefix, s.Cluster.ID())
	}
	e.names = target.NodeNames(s, e.Nodes)
	// One kind at a time, so that one failure cannot hide another.
	for _, kind := range []inventory.Kinds{inventory.Subnets, inventory.RouteTables, inventory.NATs, inventory.InternetServices} {
		e.tolerate(e.inv.Refresh(ctx, kind, time.Time{}))
	}
	return nil
}

// tolerate lets the examination go on past an optional read that failed. The hops that need it come out unknown.
func (e *examination) tolerate(err error) {
	if err != nil {
		e.readFailed = true
		e.warn("some hops were not checked: %v", err)
	}
}

func (e *examination) warn(format string, args ...any) {
	e.report.Warnings = lists.AppendNew(e.report.Warnings, fmt.Sprintf(format, args...))
}

func (e *examination) note(format string, args ...any) {
	e.report.Notes = append(e.report.Notes, fmt.Sprintf(format, args...))
}

func (e *examination) nameOf(id cluster.VMID) string {
	if name, ok := e.names[id]; ok {
		return name
	}
	return string(id)
}

// addNodePath adds a path that ends on a node. One that is not running is a warning: its traffic goes to the others.
func (e *examination) addNodePath(subject *Subject, purpose string, path network.Path) (added bool) {
	path.To = e.nameOf(cluster.VMID(path.To))
	if hop, _ := path.FirstBroken(); hop.Kind == network.HopVM {
		e.warn("the paths to node %s were not walked: %s", path.To, hop)
		return false
	}
	subject.add(purpose, path)
	return true
}

func (e *examination) examineEndpoint(ctx context.Context) error {
	survey, err := controlplane.Survey(ctx, e.inv, e.Endpoint.OrAuto(), e.Nodes)
	if err != nil {
		return err
	}
	endpoint := survey.Endpoint
	subject := newSubject("kube-api endpoint "+endpoint.Name, survey.Plan, survey.Problems)
	// Only an LBU that was found has a path to its control planes.
	unnamed := !e.Endpoint.Enabled() &&
		!slices.ContainsFunc(survey.Paths, func(p controlplane.Path) bool { return p.Purpose == controlplane.EndpointToControlPlane })
	if unnamed {
		subject = newSubject("control plane", survey.Plan, nil)
		e.warn("the kube-api endpoint was not checked: no LBU made by Cluster API was found; name it with --control-plane-lb or --control-plane-ip")
	}
	for _, path := range survey.Paths {
		if !unnamed || path.Purpose != controlplane.NodeToEndpoint {
			subject.add(string(path.Purpose), path.Path)
		}
	}
	subject.refix(e.clusterAPIFix)
	e.report.add(subject)
	for _, warning := range survey.Warnings {
		e.warn("%s", warning)
	}
	e.report.Notes = append(e.report.Notes, survey.Advice...)
	if name := cluster.LBUName(endpoint.Name); e.inv.Snapshot().LBUs[name] != nil && e.inv.Details(name).HealthAt.IsZero() {
		e.readFailed = true
	}
	e.floatingIP = endpoint.DNSName == "" && endpoint.Address.IsValid()
	e.checkName(ctx, endpoint)
	return nil
}

func (e *examination) examinePods(ctx context.Context) error {
	if !e.ClusterCIDR.IsValid() {
		return nil
	}
	survey, err := routes.Survey(ctx, e.inv, e.ClusterCIDR, e.Nodes)
	if outscale.ClassOf(err) != "" {
		e.skipped = true
		e.warn("the pods' paths were not walked: %v", err)
		return nil
	} else if err != nil {
		return err
	}
	subject := newSubject("pod network "+e.ClusterCIDR.String(), survey.Plan, survey.Problems)
	for _, path := range survey.Paths {
		e.addNodePath(&subject, "pod to pod", path)
	}
	switch {
	case e.Nodes == nil:
		e.warn("without the Nodes, only the pod CIDRs that some table routes were checked (%d)", len(survey.Paths))
	case len(survey.Paths) == 0:
		e.warn("no Node has a pod CIDR to route; run kube-controller-manager with --allocate-node-cidrs")
	}
	e.report.add(subject)
	return nil
}
