// Package doctor is the doctor command: it walks the cluster's paths and names the hop that stops each.
// It only gathers and presents what the controllers' own surveys and package network find.
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// Request says what to examine. The options are those that the controller has.
type Request struct {
	Endpoint      controlplane.Options
	LoadBalancers loadbalancer.Options
	// ClusterCIDR is the zero range if pods are not routed.
	ClusterCIDR netip.Prefix
	// Cluster is empty if there is no kubeconfig, or if KubeErr says why it could not be read.
	Cluster loadbalancer.Cluster
	KubeErr error
	// Only narrows the examination to the paths of some Services.
	Only target.Selection
	// Client, if it is valid, narrows the examination to whether that one client gets in.
	Client netip.Addr
	// Resolve looks up the IPv4 addresses of a host.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
}

type examination struct {
	Request
	inv *inventory.Inventory
	// nodeNames has the name of each VM that is a Node.
	nodeNames map[cluster.VMID]string

	report Report
	// examined has the namespace/name of each Service in the report.
	examined []string
	// readFailed is true once an optional read has failed.
	readFailed bool
	// subjectSkipped is true if a failed read left a whole subject out.
	subjectSkipped bool
	// hasFloatingIP is true if the kube-api endpoint is a public IP, not an LBU.
	hasFloatingIP bool
}

// Examine reads the cloud and changes nothing. An error means that nothing can be said.
func Examine(ctx context.Context, inv *inventory.Inventory, req Request) (Report, error) {
	e := &examination{Request: req, inv: inv}
	e.report = Report{Cluster: inv.Cluster.ID(), Subjects: []Subject{}, Warnings: []string{}}

	for _, step := range e.steps() {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	if e.Client.IsValid() {
		return e.answerClient(ctx)
	}
	e.checkNodes()
	if e.Only.All() {
		e.checkNodePorts()
		e.checkPermissions(ctx)
	}
	e.report.Verdict = e.verdict()
	return e.report, ctx.Err()
}

func (e *examination) steps() []func(context.Context) error {
	steps := []func(context.Context) error{e.read}
	hasEndpoint := e.Only.All() || slices.Contains(e.Only.Names, controlplane.StatusService)
	switch {
	case hasEndpoint && e.Client.IsValid():
		steps = append(steps, e.examineEndpointForClient)
	case hasEndpoint:
		steps = append(steps, e.examineEndpoint)
	}
	steps = append(steps, e.examineServices)
	if e.Only.All() && !e.Client.IsValid() {
		steps = append(steps, e.examinePods)
	}
	return steps
}

func (e *examination) verdict() Verdict {
	if e.report.count(network.Broken) > 0 {
		return Broken
	}
	// A hop can also be unknown because the API never shows enough. That alone does not make the check incomplete.
	hopsUnread := e.readFailed && e.report.count(network.Unknown) > 0
	if hopsUnread || e.subjectSkipped || e.KubeErr != nil {
		return Incomplete
	}
	return Healthy
}

// read goes on without Kubernetes, because an API server that is out of reach may be the very thing to explain.
func (e *examination) read(ctx context.Context) error {
	if e.KubeErr != nil {
		e.warn("only the cloud was read: %v", e.KubeErr)
	}
	e.inv.Track(kube.ProviderVMs(e.Cluster.Nodes)...)
	if err := e.inv.Read(ctx, inventory.Core, inventory.Cached); err != nil {
		return err
	}
	cloud := e.inv.Snapshot()
	if !cloud.Located() {
		return fmt.Errorf("no VM has the tag %s%s; check OSC_CLUSTER_ID, the credentials and the region, "+
			"or pass --kubeconfig", cluster.TagClusterPrefix, cloud.Cluster.ID())
	}
	e.nodeNames = target.NodeNames(cloud, e.Cluster.Nodes)

	// Read one kind at a time, so that one failure cannot hide another.
	optional := []inventory.Kinds{inventory.Subnets, inventory.RouteTables, inventory.NATs, inventory.InternetServices}
	for _, kind := range optional {
		e.tolerate(e.inv.Read(ctx, kind, inventory.Cached))
	}
	return nil
}

// tolerate lets the examination go on after an optional read has failed. The hops that need it come out unknown.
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

// nameOf returns the name of a VM's Node, or else its id.
func (e *examination) nameOf(id cluster.VMID) string {
	if name, ok := e.nodeNames[id]; ok {
		return name
	}
	return string(id)
}

// addNodePath adds a path that ends on a node. A node that is not running gets only a warning, because its traffic
// goes to the others.
func (e *examination) addNodePath(subject *Subject, purpose string, path network.Path) {
	path.To = e.nameOf(cluster.VMID(path.To))
	if hop, _ := path.FirstBroken(); hop.Kind == network.HopVM {
		e.warn("the paths to node %s were not checked: %s", path.To, hop)
		return
	}
	subject.add(purpose, path)
}
