package controlplane

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// planDefaultRoute restores a node's way out of the Net, or says why it does not.
func (a *assessment) planDefaultRoute(m member, path network.Path) {
	i := slices.IndexFunc(path.Hops, func(h network.Hop) bool {
		return h.State == network.Broken && (h.Kind == network.HopRouteTable || h.Kind == network.HopNAT || h.Kind == network.HopPublicIP)
	})
	if i < 0 || !m.running() {
		return
	}
	hop := path.Hops[i]
	if hop.Kind == network.HopPublicIP {
		a.problem("%s (osc-ccm never gives a node a public IP)", hop)
		return
	}
	table := network.TableOfSubnet(a.s, m.Subnet)
	if table == nil {
		return
	}
	route, exists := table.Route(network.Anywhere)
	nat := a.s.NATs[route.NAT]
	absent := !exists && hop.Resource == string(table.ID)
	dead := hop.Resource == string(route.NAT) && (nat == nil || nat.Deleted)
	switch {
	case !absent && !dead, a.servesPublicIPs(table):
		a.problem("%s (osc-ccm only restores the default route of a private subnet of nodes)", hop)
	case !a.options.repairRoutes:
		a.problem("%s (with --control-plane-repair-routes, osc-ccm does it)", hop)
	default:
		a.planRouteToNAT(table.ID, a.s.Subnets[m.Subnet].Zone, exists, hop)
	}
}

func (a *assessment) planRouteToNAT(table cluster.RouteTableID, zone cluster.Zone, exists bool, hop network.Hop) {
	usable := a.s.NATs.Where(func(nat *outscale.NAT) bool {
		return nat.Available && !a.s.Cluster.IsForeign(nat.Tags) && network.IsPublic(a.s, nat.Subnet)
	})
	if len(usable) == 0 {
		a.problem("%s (the Net has no working NAT service, and osc-ccm creates none)", hop)
		return
	}
	if slices.ContainsFunc(a.Plan.Steps, func(s change.Step) bool { return s.Resource() == string(table) }) {
		return
	}
	best := slices.MinFunc(usable, func(x, y *outscale.NAT) int {
		return cmp.Or(
			lists.TrueFirst(a.s.Subnets[x.Subnet].Zone == zone, a.s.Subnets[y.Subnet].Zone == zone),
			lists.TrueFirst(a.s.Cluster.Owns(x.Tags), a.s.Cluster.Owns(y.Tags)))
	})
	route := outscale.Route{Destination: network.Anywhere, NAT: best.ID}
	why := fmt.Sprintf("nodes cannot reach LBU %s: %s %s: %s", a.lbu.Name, hop.Kind, hop.Resource, hop.Problem)
	if exists {
		a.Plan.Add(change.UpdateRoute{Table: table, Route: route}, why)
	} else {
		a.Plan.Add(change.CreateRoute{Table: table, Route: route}, why)
	}
}

// servesPublicIPs reports whether a table is meant to route to the internet service. A NAT service would be the wrong cure there.
func (a *assessment) servesPublicIPs(table *outscale.RouteTable) bool {
	served := func(id cluster.SubnetID) bool { return network.TableOfSubnet(a.s, id) == table }
	return a.s.NATs.Any(func(n *outscale.NAT) bool { return !n.Deleted && served(n.Subnet) }) ||
		a.s.LBUs.Any(func(l *outscale.LBU) bool { return !l.Internal && served(l.Subnet) }) ||
		a.s.VMs.Any(func(vm *outscale.VM) bool { return vm.PublicIP.IsValid() && served(vm.Subnet) })
}
