package controlplane

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Endpoint is where clients reach the API servers. It has no address if it was not found.
type Endpoint struct {
	// Name is the LBU's name or the public IP's id.
	Name    string        `json:"name"`
	DNSName string        `json:"dnsName,omitempty"`
	Address netip.Addr    `json:"address,omitzero"`
	Port    outscale.Port `json:"port"`
}

// Purpose says why a path must be open. It reads as a heading.
type Purpose string

// The paths that the cluster depends on.
const (
	NodeToEndpoint         Purpose = "node to kube-api endpoint"
	EndpointToControlPlane Purpose = "kube-api endpoint to control plane"
	ControlPlaneToKubelet  Purpose = "control plane to kubelet"
	BetweenEtcdMembers     Purpose = "etcd between control planes"
)

// Path is one of those paths, between running VMs. An end that has a Node goes by the Node's name.
type Path struct {
	Purpose Purpose `json:"purpose"`
	network.Path
}

// Report is the state of the endpoint, and what would be done about it.
type Report struct {
	Endpoint Endpoint
	// Paths are grouped by purpose. An endpoint that does not exist is one broken path.
	Paths []Path
	// Warnings are about what breaks no path now.
	Warnings []string
	// Advice is about a choice that works, but has a better one. It is no fault, so no condition shows it.
	Advice []string
	// Problems say why the plan leaves something broken.
	Problems []string
	Plan     change.Plan
}

// Broken returns the paths that stop traffic, or lack a rule that the cloud may enforce.
func (r Report) Broken() []Path {
	return slices.DeleteFunc(slices.Clone(r.Paths), func(p Path) bool { return !p.NeedsRepair() })
}

// Survey reads the cloud and returns what the controller would find and do. It writes nothing and probes
// nothing, so it takes the API server of every running control plane to answer. nodes may be empty.
func Survey(ctx context.Context, inv *inventory.Inventory, options Options, nodes []*v1.Node) (Report, error) {
	if !options.Enabled() {
		return Report{}, errors.New("no kube-api endpoint is named; set --control-plane-lb or --control-plane-ip")
	}
	if err := options.Validate(); err != nil {
		return Report{}, err
	}
	if err := inv.Read(ctx, options.endpointKinds()|inventory.Groups, inventory.Periodic); err != nil {
		return Report{}, err
	}
	if unlisted := options.track(inv); len(unlisted) > 0 {
		if err := inv.Read(ctx, inventory.VMs, inventory.Fresh); err != nil {
			return Report{}, err
		}
	}
	e := evidence{nodes: nodes}
	failures := []error{inv.Read(ctx, network.PathKinds, inventory.Periodic)}
	if lbu, _ := options.findLBU(inv.Snapshot()); lbu != nil {
		failures = append(failures, inv.ReadHealth(ctx, lbu.Name))
		e.health = inv.Details(lbu.Name).Health
	}
	report := assess(inv.Snapshot(), options, e).Report
	for _, err := range failures {
		if err != nil {
			report.Warnings = append(report.Warnings, "some hops were not checked: "+err.Error())
		}
	}
	return report, ctx.Err()
}

// attached returns the VMs that the endpoint sends traffic to.
func (o Options) attached(s inventory.Snapshot) []cluster.VMID {
	if lbu, _ := o.findLBU(s); lbu != nil {
		return lbu.Backends
	}
	if ip := o.findIP(s); ip != nil && ip.VM != "" {
		return []cluster.VMID{ip.VM}
	}
	return nil
}

// track has the coming reads account for the attached VMs, and returns those of which nothing is known yet.
func (o Options) track(inv *inventory.Inventory) []cluster.VMID {
	s := inv.Snapshot()
	attached := o.attached(s)
	inv.TrackOthers(attached...)
	return slices.DeleteFunc(slices.Clone(attached), func(id cluster.VMID) bool { return s.VMs[id] != nil || s.Gone.Has(id) })
}
