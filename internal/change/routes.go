package change

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// CreateRoute adds a route to a NAT service or a NIC. The cloud refuses it if the table has that destination already.
type CreateRoute struct {
	Table cluster.RouteTableID
	Route outscale.Route
}

func (c CreateRoute) Kind() Kind       { return "create-route" }
func (c CreateRoute) Resource() string { return string(c.Table) }
func (c CreateRoute) item() string     { return c.Route.Destination.String() + " " + c.Route.Target() }
func (c CreateRoute) effect() effect   { return adds }
func (c CreateRoute) String() string {
	return fmt.Sprintf("route %s to %s in %s", c.Route.Destination, c.Route.Target(), c.Table)
}

func (c CreateRoute) isDone(s inventory.Snapshot) bool {
	if table := s.RouteTables[c.Table]; table != nil {
		_, ok := table.Route(c.Route.Destination)
		return ok
	}
	return false
}

func (c CreateRoute) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.CreateRoute(ctx, c.Table, c.Route)
	if err == nil {
		a.routed(c.Table, c.Route)
	}
	return err
}

// UpdateRoute gives an existing route another target, with no moment in which the destination has no route.
type UpdateRoute struct {
	Table cluster.RouteTableID
	Route outscale.Route
}

func (c UpdateRoute) Kind() Kind       { return "update-route" }
func (c UpdateRoute) Resource() string { return string(c.Table) }
func (c UpdateRoute) item() string     { return c.Route.Destination.String() + " " + c.Route.Target() }
func (c UpdateRoute) effect() effect   { return removes }
func (c UpdateRoute) String() string {
	return fmt.Sprintf("point the route of %s in %s at %s", c.Route.Destination, c.Table, c.Route.Target())
}

func (c UpdateRoute) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.UpdateRoute(ctx, c.Table, c.Route)
	if err == nil {
		a.routed(c.Table, c.Route)
	}
	return err
}

// DeleteRoute removes a route. The API goes by destination alone, whatever the target is by then.
type DeleteRoute struct {
	Table       cluster.RouteTableID
	Destination netip.Prefix
}

func (c DeleteRoute) Kind() Kind       { return "delete-route" }
func (c DeleteRoute) Resource() string { return string(c.Table) }
func (c DeleteRoute) item() string     { return c.Destination.String() }
func (c DeleteRoute) effect() effect   { return removes }
func (c DeleteRoute) String() string {
	return fmt.Sprintf("delete the route of %s from %s", c.Destination, c.Table)
}

func (c DeleteRoute) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.DeleteRoute(ctx, c.Table, c.Destination))
	if err == nil {
		a.inv.RouteTables.Changed(c.Table, func(t *outscale.RouteTable) {
			if _, ok := t.Route(c.Destination); ok {
				t.Routes = withoutRoute(t.Routes, c.Destination)
			}
		})
	}
	return err
}

func (a *Applier) routed(table cluster.RouteTableID, route outscale.Route) {
	a.inv.RouteTables.Changed(table, func(t *outscale.RouteTable) {
		// A read may name the VM beside the NIC, or not.
		if have, ok := t.Route(route.Destination); !ok || have.NAT != route.NAT || have.NIC != route.NIC {
			t.Routes = append(withoutRoute(t.Routes, route.Destination), route)
		}
	})
}

func withoutRoute(routes []outscale.Route, destination netip.Prefix) []outscale.Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r outscale.Route) bool { return r.Destination == destination })
}
