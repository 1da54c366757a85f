package network

import (
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// TableOf returns the route table that serves a subnet: the linked one, else the Net's main table, else nil.
func TableOf(s inventory.Snapshot, subnet *outscale.Subnet) *outscale.RouteTable {
	var main *outscale.RouteTable
	for _, table := range s.RouteTables {
		if slices.Contains(table.Subnets, subnet.ID) {
			return table
		}
		if table.Main && table.Net == subnet.Net {
			main = table
		}
	}
	return main
}

// TableOfSubnet is TableOf for an id. It returns nil if the subnet was not read.
func TableOfSubnet(s inventory.Snapshot, id cluster.SubnetID) *outscale.RouteTable {
	if subnet := s.Subnets[id]; subnet != nil {
		return TableOf(s, subnet)
	}
	return nil
}

// bestRoute returns the route with the longest prefix that covers a range.
func bestRoute(table *outscale.RouteTable, to netip.Prefix) (best outscale.Route, found bool) {
	for _, route := range table.Routes {
		if !route.Destination.IsValid() || !Covers(route.Destination, to) {
			continue
		}
		if !found || route.Destination.Bits() > best.Destination.Bits() {
			best = route
			found = true
		}
	}
	return best, found
}

// IsPublic reports whether a subnet's default route leads to an internet service that is not known to be broken.
func IsPublic(s inventory.Snapshot, subnet cluster.SubnetID) bool {
	_, blocked := ExposureObstacle(s, subnet)
	return !blocked
}

// ExposureObstacle returns the hop that keeps a subnet from being public.
func ExposureObstacle(s inventory.Snapshot, subnet cluster.SubnetID) (Hop, bool) {
	w := newWalk(s, string(subnet), Anywhere.String(), outscale.AnyPort)
	w.checkPublicSubnet(subnet, Anywhere)
	for _, hop := range w.Hops {
		tableIsUnknown := hop.State == Unknown && hop.Kind == HopRouteTable
		if hop.State == Broken || tableIsUnknown {
			return hop, true
		}
	}
	return Hop{}, false
}
