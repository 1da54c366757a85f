package simulator

import (
	"net/netip"
	"slices"
	"strings"
)

func (w *world) readRouteTables(req readRequest) (object, *apiError) {
	return listing[RouteTable]{
		key: "RouteTables", resources: w.RouteTables,
		tags: func(t *RouteTable) Tags { return t.Tags },
		filters: map[string]filter[RouteTable]{
			"RouteTableIds": by("rtb", func(t *RouteTable) string { return t.ID }),
			"NetIds":        by("vpc", func(t *RouteTable) string { return t.NetID }),
			"LinkSubnetIds": {"subnet", w.linkedSubnets},
		},
		render: func(t *RouteTable) object {
			routes := w.allRoutes(t)
			slices.SortFunc(
				routes,
				func(a, b Route) int { return strings.Compare(a.Destination.String(), b.Destination.String()) },
			)
			return w.renderRouteTable(t, routes)
		},
	}.read(w, req)
}

type deleteRouteRequest struct {
	common
	RouteTableID       string
	DestinationIPRange string
}

type routeRequest struct {
	deleteRouteRequest
	GatewayID, NATServiceID, VMID, NICID string
}

func (w *world) createRoute(req routeRequest) (object, *apiError) {
	table, route, index, err := w.findRoute(req.deleteRouteRequest)
	if err != nil {
		return nil, err
	}
	if err := w.aim(&route, table, req); err != nil {
		return nil, err
	}
	netRange := w.Nets[table.NetID].Range
	inside := netRange.Overlaps(route.Destination) && route.Destination.Bits() > netRange.Bits()
	switch {
	case index >= 0 || route.Destination == netRange:
		return nil, conflict(codeAssumedConflict)
	case inside && !w.Behavior.RoutesInsideNetAccepted:
		return nil, invalid("%s is inside the Net", route.Destination)
	case exceeds(len(w.allRoutes(table))+1, w.Quotas.RoutesPerTable):
		return nil, overQuota()
	}
	table.Routes = append(table.Routes, route)
	return w.routeTableResult(table), nil
}

func (w *world) updateRoute(req routeRequest) (object, *apiError) {
	table, route, index, err := w.findRoute(req.deleteRouteRequest)
	if err != nil {
		return nil, err
	}
	if index < 0 {
		return nil, notFound(codeAssumedNotFound)
	}
	if err := w.aim(&route, table, req); err != nil {
		return nil, err
	}
	table.Routes[index] = route
	return w.routeTableResult(table), nil
}

func (w *world) deleteRoute(req deleteRouteRequest) (object, *apiError) {
	table, _, index, err := w.findRoute(req)
	if err != nil {
		return nil, err
	}
	if index < 0 {
		return nil, notFound(codeAssumedNotFound)
	}
	table.Routes = slices.Delete(table.Routes, index, index+1)
	return w.routeTableResult(table), nil
}

// findRoute returns a route with only its destination, and where the table has
// one to that destination, or -1.
func (w *world) findRoute(req deleteRouteRequest) (table *RouteTable, route Route, index int, err *apiError) {
	if table, err = get(w.RouteTables, "rtb", req.RouteTableID); err != nil {
		return nil, route, 0, err
	}
	if route.Destination, err = parseRange(req.DestinationIPRange); err != nil {
		return nil, route, 0, err
	}
	return table, route, slices.IndexFunc(
		table.Routes,
		func(r Route) bool { return r.Destination == route.Destination },
	), nil
}

func parseRange(text string) (netip.Prefix, *apiError) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() {
		return prefix, invalid("%q is not an IPv4 range", text)
	}
	if prefix != prefix.Masked() {
		return prefix, misuse("%s has host bits set", text)
	}
	return prefix, nil
}

// aim gives a route the target in a request.
func (w *world) aim(route *Route, table *RouteTable, req routeRequest) *apiError {
	var netID string
	switch {
	case countSet(req.GatewayID != "", req.NATServiceID != "", req.VMID != "", req.NICID != "") != 1:
		return invalid("give exactly one target")
	case req.GatewayID != "":
		gateway, err := get(w.InternetServices, "igw", req.GatewayID)
		if err != nil {
			return err
		}
		route.GatewayID, netID = gateway.ID, gateway.NetID
	case req.NATServiceID != "":
		nat, err := get(w.NATServices, "nat", req.NATServiceID)
		if err != nil {
			return err
		}
		if nat.State == NATDeleted {
			return notFound(codeNoNATService)
		}
		route.NATServiceID, netID = nat.ID, w.netOf(nat.SubnetID)
	default:
		vm, nic, err := w.getTarget(req.VMID, req.NICID)
		if err != nil {
			return err
		}
		route.VMID, route.NICID, netID = vm.ID, nic.ID, vm.NetID
	}
	if netID != table.NetID {
		return invalid("the target is not in the Net of %s", table.ID)
	}
	return nil
}

const localGateway = "local"

func (w *world) allRoutes(t *RouteTable) []Route {
	return append([]Route{{Destination: w.Nets[t.NetID].Range, GatewayID: localGateway}}, t.Routes...)
}

func (w *world) linkedSubnets(t *RouteTable) (ids []string) {
	for _, subnet := range inOrder(w.Subnets) {
		if subnet.RouteTableID == t.ID {
			ids = append(ids, subnet.ID)
		}
	}
	return ids
}

func (w *world) routeTableResult(t *RouteTable) object {
	return object{"RouteTable": w.renderRouteTable(t, w.allRoutes(t))}
}

func (w *world) renderRouteTable(t *RouteTable, routes []Route) object {
	link := func(owner string, main bool) object {
		_, digits, _ := strings.Cut(owner, "-")
		return object{"LinkRouteTableId": "rtbassoc-" + digits, "RouteTableId": t.ID, "Main": main}
	}
	links := each(w.linkedSubnets(t), func(id string) object { return link(id, false).with("SubnetId", id) })
	if w.Nets[t.NetID].MainRouteTableID == t.ID {
		links = append(links, link(t.NetID, true))
	}
	return object{
		"RouteTableId": t.ID, "NetId": t.NetID, "LinkRouteTables": links, "Routes": each(routes, w.renderRoute),
		"RoutePropagatingVirtualGateways": []object{}, "Tags": renderTags(t.Tags),
	}
}

func (w *world) renderRoute(r Route) object {
	rendered := object{"DestinationIpRange": r.Destination, "State": "active", "CreationMethod": "CreateRoute"}
	if r.GatewayID == localGateway {
		rendered["CreationMethod"] = "CreateRouteTable"
	}
	dead := w.dead(r)
	if dead && w.Behavior.DeadRoutesBlackhole {
		rendered["State"] = "blackhole"
	}
	if r.VMID != "" && r.NICID != "" {
		switch w.Behavior.RouteTargets {
		case VMAndNIC:
		case VMOnly:
			r.NICID = ""
		case NICOnly:
			r.VMID = ""
		}
	}
	if r.VMID != "" && (!dead || !w.Behavior.DeadRoutesLoseVM) {
		rendered.with("VmId", r.VMID, "VmAccountId", accountID)
	}
	return rendered.with(
		"GatewayId",
		r.GatewayID,
		"NatServiceId",
		r.NATServiceID,
		"NetPeeringId",
		r.PeeringID,
		"NicId",
		r.NICID,
	)
}

func (w *world) dead(r Route) bool {
	switch {
	case r.NATServiceID != "":
		nat := w.NATServices[r.NATServiceID]
		return nat == nil || nat.State == NATDeleted
	case r.VMID != "":
		vm, _ := w.running(r.VMID)
		return vm == nil
	case r.NICID != "":
		vm, _ := w.nic(r.NICID)
		return vm == nil || vm.State != VMRunning
	}
	return false
}
