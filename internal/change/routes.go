package change

import (
	"context"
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

func (c CreateRoute) describe() description {
	return description{
		kind:     "create-route",
		resource: string(c.Table),
		item:     routeItem(c.Route),
		effect:   adds,
		text:     textf("route %s to %s in %s", c.Route.Destination, c.Route.Target(), c.Table),
	}
}

func (c CreateRoute) isDone(s inventory.Snapshot) bool {
	table := s.RouteTables[c.Table]
	if table == nil {
		return false
	}
	_, exists := table.Route(c.Route.Destination)
	return exists
}

func (c CreateRoute) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.CreateRoute(ctx, c.Table, c.Route)
	if err == nil {
		a.recordRoute(c.Table, c.Route)
	}
	return err
}

// UpdateRoute gives an existing route another target, with no moment in which the destination has no route.
type UpdateRoute struct {
	Table cluster.RouteTableID
	Route outscale.Route
}

func (c UpdateRoute) describe() description {
	return description{
		kind:     "update-route",
		resource: string(c.Table),
		item:     routeItem(c.Route),
		effect:   removes,
		text:     textf("point the route of %s in %s at %s", c.Route.Destination, c.Table, c.Route.Target()),
	}
}

func (c UpdateRoute) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.UpdateRoute(ctx, c.Table, c.Route)
	if err == nil {
		a.recordRoute(c.Table, c.Route)
	}
	return err
}

// DeleteRoute removes a route. The API goes by destination alone, whatever the target is by then.
type DeleteRoute struct {
	Table       cluster.RouteTableID
	Destination netip.Prefix
}

func (c DeleteRoute) describe() description {
	return description{
		kind:     "delete-route",
		resource: string(c.Table),
		item:     c.Destination.String(),
		effect:   removes,
		text:     textf("delete the route of %s from %s", c.Destination, c.Table),
	}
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

func routeItem(r outscale.Route) string { return r.Destination.String() + " " + r.Target() }

func (a *Applier) recordRoute(table cluster.RouteTableID, route outscale.Route) {
	a.inv.RouteTables.Changed(table, func(t *outscale.RouteTable) {
		// The VM is not compared, because a read may name only the NIC.
		have, exists := t.Route(route.Destination)
		if !exists || have.NAT != route.NAT || have.NIC != route.NIC {
			t.Routes = append(withoutRoute(t.Routes, route.Destination), route)
		}
	})
}

func withoutRoute(routes []outscale.Route, destination netip.Prefix) []outscale.Route {
	return slices.DeleteFunc(slices.Clone(routes), func(r outscale.Route) bool { return r.Destination == destination })
}
