package outscale

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"strings"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// RouteTable is a route table and the subnets that are linked to it.
type RouteTable struct {
	ID  cluster.RouteTableID
	Net cluster.NetID
	// Main marks the table that serves every subnet with no link of its own.
	Main    bool
	Subnets []cluster.SubnetID
	Routes  []Route
}

// Route returns the route whose destination is exactly this range.
func (t *RouteTable) Route(destination netip.Prefix) (Route, bool) {
	for _, route := range t.Routes {
		if route.Destination == destination {
			return route, true
		}
	}
	return Route{}, false
}

// Route sends a range to one target. A read may name both the VM and the NIC, or, once the VM is gone, neither.
// Its state is left out, because the API calls a dead route active.
type Route struct {
	Destination netip.Prefix
	Gateway     cluster.GatewayID
	NAT         cluster.NATID
	VM          cluster.VMID
	NIC         cluster.NICID
	// Other is a target that osc-ccm never writes: a Net peering or a Net access point.
	Other string
}

// Local reports whether this is the route of the Net's own range.
func (r Route) Local() bool { return r.Gateway == "local" }

// ToInternet reports whether the target is an internet service.
func (r Route) ToInternet() bool { return strings.HasPrefix(string(r.Gateway), "igw-") }

// ToVM reports whether the target is a VM or a NIC. A route with no target counts too, because the cloud clears the
// target only when it deletes a VM or a NIC.
func (r Route) ToVM() bool { return r.Gateway == "" && r.NAT == "" && r.Other == "" }

// Target returns the id of the target, for messages.
func (r Route) Target() string {
	return cmp.Or(string(r.Gateway), string(r.NAT), string(r.VM), string(r.NIC), r.Other)
}

// ReadRouteTables returns the route tables of a Net, or of the whole account if net is empty.
func (c *Client) ReadRouteTables(ctx context.Context, net cluster.NetID) ([]*RouteTable, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadRouteTablesRequest{
			Filters:        inNet(net, osc.FiltersRouteTable{NetIds: netIDs(net)}),
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.RouteTableApi.ReadRouteTables(ctx)
		return execute(call.ReadRouteTablesRequest(req))
	}
	return readList(ctx, c, ReadRouteTables, "RouteTables", newRouteTable, send)
}

// CreateRoute adds a route to a NAT service or a NIC. It never names a VM, since the API refuses that for a VM
// with several NICs.
func (c *Client) CreateRoute(ctx context.Context, table cluster.RouteTableID, route Route) error {
	req := osc.CreateRouteRequest{
		RouteTableId:       string(table),
		DestinationIpRange: route.Destination.String(),
		NatServiceId:       optional(route.NAT),
		NicId:              optional(route.NIC),
	}
	return c.write(ctx, CreateRoute, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.RouteApi.CreateRoute(ctx)
		return execute(call.CreateRouteRequest(req))
	})
}

// UpdateRoute points an existing route at a NAT service or a NIC.
func (c *Client) UpdateRoute(ctx context.Context, table cluster.RouteTableID, route Route) error {
	req := osc.UpdateRouteRequest{
		RouteTableId:       string(table),
		DestinationIpRange: route.Destination.String(),
		NatServiceId:       optional(route.NAT),
		NicId:              optional(route.NIC),
	}
	return c.write(ctx, UpdateRoute, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.RouteApi.UpdateRoute(ctx)
		return execute(call.UpdateRouteRequest(req))
	})
}

// DeleteRoute removes the route to a destination, whatever its target.
func (c *Client) DeleteRoute(ctx context.Context, table cluster.RouteTableID, destination netip.Prefix) error {
	req := osc.DeleteRouteRequest{RouteTableId: string(table), DestinationIpRange: destination.String()}
	return c.write(ctx, DeleteRoute, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.RouteApi.DeleteRoute(ctx)
		return execute(call.DeleteRouteRequest(req))
	})
}

type routeTableJSON struct {
	RouteTableID    cluster.RouteTableID
	NetID           cluster.NetID
	Routes          []routeJSON
	LinkRouteTables []struct {
		Main     bool
		SubnetID cluster.SubnetID
	}
}

type routeJSON struct {
	DestinationIPRange             string
	GatewayID                      cluster.GatewayID
	NATServiceID                   cluster.NATID
	VMID                           cluster.VMID
	NICID                          cluster.NICID
	NetPeeringID, NetAccessPointID string
}

func newRouteTable(w routeTableJSON) *RouteTable {
	table := &RouteTable{ID: w.RouteTableID, Net: w.NetID}
	for _, link := range w.LinkRouteTables {
		table.Main = table.Main || link.Main
		if link.SubnetID != "" {
			table.Subnets = append(table.Subnets, link.SubnetID)
		}
	}
	table.Routes = lists.Map(w.Routes, func(r routeJSON) Route {
		return Route{
			Destination: parsePrefix(r.DestinationIPRange),
			Gateway:     r.GatewayID,
			NAT:         r.NATServiceID,
			VM:          r.VMID,
			NIC:         r.NICID,
			Other:       cmp.Or(r.NetPeeringID, r.NetAccessPointID),
		}
	})
	return table
}
