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

// diffDefaultRoute restores the route by which a node leaves the Net to reach the LBU, or says why it does not.
func (d *differ) diffDefaultRoute(vm member, path network.Path) {
	i := slices.IndexFunc(path.Hops, isBrokenWayOut)
	if i < 0 {
		return
	}
	hop := path.Hops[i]
	if hop.Kind == network.HopPublicIP {
		d.cannotRepair(hop, "osc-ccm never gives a node a public IP")
		return
	}
	table := network.TableOfSubnet(d.cloud, vm.Subnet)
	if table == nil {
		return
	}

	route, hasRoute := table.Route(network.Anywhere)
	nat := d.cloud.NATs[route.NAT]
	routeIsMissing := !hasRoute && hop.Resource == string(table.ID)
	natIsDeleted := hop.Resource == string(route.NAT) && (nat == nil || nat.Deleted)
	isRepairable := routeIsMissing || natIsDeleted
	switch {
	case !isRepairable, d.servesPublicIPs(table):
		d.cannotRepair(hop, "osc-ccm only restores the default route of a private subnet of nodes")
	case !d.target.repairRoutes:
		d.cannotRepair(hop, "with --control-plane-repair-routes, osc-ccm does it")
	default:
		d.routeToNAT(table, d.cloud.Subnets[vm.Subnet].Zone, hop)
	}
}

func isBrokenWayOut(hop network.Hop) bool {
	switch hop.Kind {
	case network.HopRouteTable, network.HopNAT, network.HopPublicIP:
		return hop.State == network.Broken
	default:
		return false
	}
}

// servesPublicIPs reports whether something with a public IP uses a route table. Such a table must route to the
// internet service, so a route to a NAT service would be the wrong repair.
func (d *differ) servesPublicIPs(table *outscale.RouteTable) bool {
	usesTable := func(id cluster.SubnetID) bool { return network.TableOfSubnet(d.cloud, id) == table }
	hasNAT := d.cloud.NATs.Any(func(nat *outscale.NAT) bool { return !nat.Deleted && usesTable(nat.Subnet) })
	hasLBU := d.cloud.LBUs.Any(func(lbu *outscale.LBU) bool { return !lbu.Internal && usesTable(lbu.Subnet) })
	hasVM := d.cloud.VMs.Any(func(vm *outscale.VM) bool { return vm.PublicIP.IsValid() && usesTable(vm.Subnet) })
	return hasNAT || hasLBU || hasVM
}

func (d *differ) routeToNAT(table *outscale.RouteTable, zone cluster.Zone, broken network.Hop) {
	nat := d.chooseNAT(zone)
	if nat == nil {
		d.cannotRepair(broken, "the Net has no working NAT service, and osc-ccm creates none")
		return
	}
	changesTable := func(step change.Step) bool { return step.Resource() == string(table.ID) }
	if slices.ContainsFunc(d.Plan.Steps, changesTable) {
		return // Another node uses the same table.
	}

	route := outscale.Route{Destination: network.Anywhere, NAT: nat.ID}
	why := fmt.Sprintf("nodes cannot reach LBU %s: %s %s: %s",
		d.target.lbu.Name, broken.Kind, broken.Resource, broken.Problem)
	if _, hasRoute := table.Route(network.Anywhere); hasRoute {
		d.Plan.Add(change.UpdateRoute{Table: table.ID, Route: route}, why)
	} else {
		d.Plan.Add(change.CreateRoute{Table: table.ID, Route: route}, why)
	}
}

// chooseNAT returns a working NAT service, or nil. It prefers one in the zone, and then one with the cluster's tag.
func (d *differ) chooseNAT(zone cluster.Zone) *outscale.NAT {
	usable := d.cloud.NATs.Where(func(nat *outscale.NAT) bool {
		return nat.Available && !d.cloud.Cluster.IsForeign(nat.Tags) && network.IsPublic(d.cloud, nat.Subnet)
	})
	if len(usable) == 0 {
		return nil
	}
	isInZone := func(nat *outscale.NAT) bool { return d.cloud.Subnets[nat.Subnet].Zone == zone }
	return slices.MinFunc(usable, func(a, b *outscale.NAT) int {
		return cmp.Or(
			lists.TrueFirst(isInZone(a), isInZone(b)),
			lists.TrueFirst(d.cloud.Cluster.Owns(a.Tags), d.cloud.Cluster.Owns(b.Tags)),
		)
	})
}
