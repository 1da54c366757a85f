package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// HopKind is a kind of place where traffic can be stopped.
type HopKind string

// The hops, in the order in which a packet meets them.
const (
	HopVM              HopKind = "VM"
	HopGroupsOut       HopKind = "groups out"
	HopRouteTable      HopKind = "route table"
	HopNAT             HopKind = "NAT service"
	HopInternetService HopKind = "internet service"
	HopPublicIP        HopKind = "public IP"
	HopLBU             HopKind = "LBU"
	HopLBUGroupsIn     HopKind = "LBU groups in"
	HopListener        HopKind = "listener"
	HopBackendLink     HopKind = "backend link"
	HopLBUGroupsOut    HopKind = "LBU groups out"
	HopGroupsIn        HopKind = "groups in"
	HopBackendHealth   HopKind = "backend health"
)

// State is the verdict on a hop or a path.
type State string

// The verdicts.
const (
	Open   State = "open"
	Broken State = "broken"
	// Unknown means that the API does not show enough to tell.
	Unknown State = "unknown"
)

// Hop is one place on a path. Its texts do not name the VMs at the ends, so that all paths that one cause stops have
// an equal hop.
type Hop struct {
	Kind HopKind `json:"kind"`
	// Resource is the id of what decides: for a hop of groups, all the groups that are carried there.
	Resource string `json:"resource"`
	State    State  `json:"state"`
	Problem  string `json:"problem,omitempty"`
	Fix      string `json:"fix,omitempty"`

	// lacksRule marks an Unknown hop whose groups lack the rule, where the cloud may let the traffic pass without it.
	lacksRule bool
}

// NeedsRepair reports whether the hop is broken, or lacks a rule that the cloud may require.
func (h Hop) NeedsRepair() bool { return h.State == Broken || h.lacksRule }

func (h Hop) String() string {
	text := fmt.Sprintf("%s %s", h.Kind, h.Resource)
	if h.Problem != "" {
		text += ": " + h.Problem
	}
	if h.Fix != "" {
		text += "; " + h.Fix
	}
	return text
}

// Path is the way of a TCP connection. It goes on past a broken hop wherever the rest can still be judged.
type Path struct {
	From string        `json:"from"`
	To   string        `json:"to"`
	Port outscale.Port `json:"port"`
	Hops []Hop         `json:"hops"`
	// Sources are the addresses that the far end sees the connection come from.
	// There are none if it does not get that far.
	Sources []netip.Prefix `json:"sources,omitempty"`
	// Groups has the security groups that decide each hop of groups.
	Groups map[HopKind][]cluster.GroupID `json:"-"`
}

// State returns Broken if any hop is, else Unknown if any hop is, else Open.
func (p Path) State() State {
	for _, state := range []State{Broken, Unknown} {
		if slices.ContainsFunc(p.Hops, func(h Hop) bool { return h.State == state }) {
			return state
		}
	}
	return Open
}

// FirstBroken returns the hop that stops the traffic, or else the first that lacks a rule and may stop it.
func (p Path) FirstBroken() (Hop, bool) {
	i := slices.IndexFunc(p.Hops, func(h Hop) bool { return h.State == Broken })
	if i < 0 {
		i = slices.IndexFunc(p.Hops, Hop.NeedsRepair)
	}
	if i < 0 {
		return Hop{}, false
	}
	return p.Hops[i], true
}

// BrokenAt reports whether any hop of this kind needs a repair. That includes a missing rule that the cloud may not
// enforce: such a hop is only Unknown, but the rule must be written all the same.
func (p Path) BrokenAt(kind HopKind) bool {
	return slices.ContainsFunc(p.Hops, func(h Hop) bool { return h.Kind == kind && h.NeedsRepair() })
}

// NeedsRepair reports whether BrokenAt holds for any kind of hop.
func (p Path) NeedsRepair() bool { return slices.ContainsFunc(p.Hops, Hop.NeedsRepair) }

func (p *Path) pass(kind HopKind, resource string) {
	p.Hops = append(p.Hops, Hop{Kind: kind, Resource: resource, State: Open})
}

func (p *Path) stop(kind HopKind, resource, problem, fix string) {
	p.Hops = append(p.Hops, Hop{Kind: kind, Resource: resource, State: Broken, Problem: problem, Fix: fix})
}

func (p *Path) unknown(kind HopKind, resource, problem string) {
	p.Hops = append(p.Hops, Hop{Kind: kind, Resource: resource, State: Unknown, Problem: problem})
}
