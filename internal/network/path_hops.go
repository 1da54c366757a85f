package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// walk is a path under construction. Each method judges one stretch and appends its hops.
type walk struct {
	Path
	cloud inventory.Snapshot
	// oneSubnet is true for a path that never leaves a subnet.
	oneSubnet bool
	// sourceGroups are those of the VM at the start, if Sources is its own public IP.
	sourceGroups []cluster.GroupID
}

func newWalk(s inventory.Snapshot, from, to string, port outscale.Port) *walk {
	return &walk{Path: Path{From: from, To: to, Port: port}, cloud: s}
}

// setEnds records the subnets at the two ends of a path that stays inside the Net.
func (w *walk) setEnds(from, to cluster.SubnetID) { w.oneSubnet = from != "" && from == to }

func (w *walk) checkRunning(vm *outscale.VM) {
	if vm.State != outscale.VMRunning {
		w.stop(HopVM, string(vm.ID), fmt.Sprintf("it is %s", vm.State), "start it")
	}
}

// describeVM names a VM by its subnet, so that the VMs of one subnet get the same text.
func (w *walk) describeVM(vm *outscale.VM) string {
	if subnet := w.cloud.Subnets[vm.Subnet]; subnet != nil {
		return fmt.Sprintf("the VM in %s", subnet.Range)
	}
	return "the VM"
}

// LBUPeer returns an LBU as the rules of a VM see it.
// Its private address can change, so a range must cover its whole subnet.
func LBUPeer(s inventory.Snapshot, lbu *outscale.LBU) Peer {
	if subnet := s.Subnets[lbu.Subnet]; subnet != nil {
		return Peer{Range: subnet.Range, Groups: lbu.Groups}
	}
	return Peer{Range: hostOrAnywhere(lbu.PrivateIP), Groups: lbu.Groups}
}

// checkGroups judges whether the carried groups allow the connection with all the peers, which who describes.
func (w *walk) checkGroups(kind HopKind, carried []cluster.GroupID, flow outscale.Flow, who string, peers ...Peer) {
	if w.Groups == nil {
		w.Groups = map[HopKind][]cluster.GroupID{}
	}
	w.Groups[kind] = carried
	resource := cmp.Or(cluster.Join(carried), "(none)")
	refused := lists.Select(peers, func(p Peer) bool { return !Allows(w.cloud.Groups, carried, flow, w.Port, p) })
	switch {
	case len(refused) == 0:
		w.pass(kind, resource)
		return
	case slices.ContainsFunc(carried, func(id cluster.GroupID) bool { return w.cloud.Groups[id] == nil }):
		w.unknown(kind, resource, "not all of these security groups could be read")
		return
	case flow == outscale.Outbound:
		problem := fmt.Sprintf("no rule lets tcp %d out to %s", w.Port, who)
		w.stop(kind, resource, problem, "add an outbound rule for it to one of these security groups")
	default:
		problem := fmt.Sprintf("no rule admits tcp %d from %s", w.Port, who)
		w.stop(kind, resource, problem, "add an inbound rule for it to one of these security groups")
	}

	// The cloud may match a public address with a rule that names a group of the VM or LBU that has the address.
	refusedAsMember := func(p Peer) bool {
		return !Allows(w.cloud.Groups, carried, flow, w.Port, Peer{Groups: p.ownerGroups})
	}
	if w.oneSubnet {
		w.mayPass("the traffic may pass all the same, because it stays inside one subnet")
	} else if !slices.ContainsFunc(refused, refusedAsMember) {
		w.mayPass("the traffic may pass all the same, because a rule names a group of the VM or LBU with that address")
	}
}

// mayPass turns the last hop from Broken into Unknown, because the cloud may let the traffic pass without the rule.
func (w *walk) mayPass(reason string) {
	hop := &w.Hops[len(w.Hops)-1]
	hop.State = Unknown
	hop.lacksRule = true
	hop.Problem += " (" + reason + ")"
}

// checkOutbound judges a VM's outbound rules, which exist only in a Net.
func (w *walk) checkOutbound(vm *outscale.VM, to Peer, who string) {
	if vm.Net != "" {
		w.checkGroups(HopGroupsOut, vm.Groups, outscale.Outbound, who, to)
	}
}

// leaveNet judges the way from a VM to a public address, and sets Sources if there is one.
func (w *walk) leaveNet(vm *outscale.VM, to netip.Prefix, ownerGroups []cluster.GroupID) {
	w.checkOutbound(vm, Peer{Range: to, ownerGroups: ownerGroups}, to.String())
	if vm.Subnet == "" {
		w.leaveFromOwnIP(vm)
		return
	}
	table, route, ok := w.findRoute(vm.Subnet, to, "add one to a NAT service")
	switch {
	case !ok:
		// findRoute has added the hop.
	case route.NAT != "":
		w.pass(HopRouteTable, table)
		w.checkNAT(table, route.NAT, to)
	case route.ToInternet():
		w.pass(HopRouteTable, table)
		w.checkInternetService(vm.Subnet, route.Gateway)
		w.leaveFromOwnIP(vm)
	default:
		w.checkUnusualRoute(table, route, to)
	}
}

func (w *walk) leaveFromOwnIP(vm *outscale.VM) {
	own := OwnPublicIP(vm)
	if !own.IsValid() {
		w.stop(HopPublicIP, string(vm.ID), "the VM has no public IP, and no NAT service on its way out",
			"run it in a subnet that routes to a NAT service")
		return
	}
	w.Sources = []netip.Prefix{Host(own)}
	w.sourceGroups = vm.Groups
}

// checkUnusualRoute judges a way out through a VM or a peering. The API does not show what happens behind those.
func (w *walk) checkUnusualRoute(table string, route outscale.Route, to netip.Prefix) {
	if route.Target() == "" {
		w.stop(
			HopRouteTable,
			table,
			fmt.Sprintf("the route to %s has lost its target", route.Destination),
			"point it at a NAT service",
		)
		return
	}
	w.unknown(
		HopRouteTable,
		table,
		fmt.Sprintf("it sends %s to %s, and osc-ccm cannot see where the traffic goes from there", to, route.Target()),
	)
}

func (w *walk) checkNAT(table string, id cluster.NATID, to netip.Prefix) {
	nat := w.cloud.NATs[id]
	switch {
	case w.cloud.NATs == nil:
		w.unknown(HopNAT, string(id), "NAT services could not be read")
	case nat == nil || nat.Deleted:
		w.stop(
			HopNAT,
			string(id),
			fmt.Sprintf("it is deleted, but route table %s still names it", table),
			"point the route at a NAT service that exists",
		)
	case !nat.Available || len(nat.PublicIPs) == 0:
		w.stop(HopNAT, string(id), "it is not available yet", "wait for it")
	default:
		w.pass(HopNAT, string(id))
		w.checkPublicSubnet(nat.Subnet, to)
		for _, addr := range nat.PublicIPs {
			w.Sources = append(w.Sources, Host(addr))
		}
	}
}

// checkPublicSubnet judges whether a subnet sends packets for an outside range straight to the internet.
// A public IP works only in such a subnet.
func (w *walk) checkPublicSubnet(subnet cluster.SubnetID, outside netip.Prefix) {
	if subnet == "" {
		return
	}
	table, route, ok := w.findRoute(subnet, outside, "add one to the internet service")
	switch {
	case !ok:
		// findRoute has added the hop.
	case route.ToInternet():
		w.pass(HopRouteTable, table)
		w.checkInternetService(subnet, route.Gateway)
	default:
		problem := fmt.Sprintf("it sends traffic for %s to %s, so no public IP works in %s",
			route.Destination, targetOf(route), subnet)
		w.stop(HopRouteTable, table, problem, "point that route at the internet service")
	}
}

// findRoute returns the route that a subnet takes to a range.
// If there is none, it appends the hop that says why.
func (w *walk) findRoute(
	id cluster.SubnetID,
	to netip.Prefix,
	fix string,
) (table string, best outscale.Route, ok bool) {
	found := TableOfSubnet(w.cloud, id)
	if found == nil {
		w.unknown(HopRouteTable, string(id), "the route table of this subnet could not be read")
		return "", best, false
	}
	best, ok = bestRoute(found, to)
	if !ok {
		w.stop(HopRouteTable, string(found.ID), "it has no default route", fix)
	}
	return string(found.ID), best, ok
}

func (w *walk) tableID(id cluster.SubnetID) string {
	if table := TableOfSubnet(w.cloud, id); table != nil {
		return string(table.ID)
	}
	return string(id)
}

func (w *walk) checkInternetService(subnet cluster.SubnetID, id cluster.GatewayID) {
	service := w.cloud.InternetServices[id]
	net := w.cloud.Subnets[subnet].Net
	switch {
	case w.cloud.InternetServices == nil:
		w.unknown(HopInternetService, string(id), "internet services could not be read")
	case service == nil || service.Net != net:
		w.stop(
			HopInternetService,
			string(id),
			fmt.Sprintf("it is not linked to Net %s", net),
			"link it, or point the route at the one that is",
		)
	default:
		w.pass(HopInternetService, string(id))
	}
}

func (w *walk) enterLBUFromOutside(lbu *outscale.LBU) {
	if len(w.Sources) > 0 {
		w.checkPublicSubnet(lbu.Subnet, w.Sources[0])
	}
	w.enterLBU(lbu, listRanges(w.Sources), w.sourcePeers()...)
}

// enterLBU judges the front of an LBU. Without clients, its groups cannot be judged.
func (w *walk) enterLBU(lbu *outscale.LBU, who string, clients ...Peer) {
	name := string(lbu.Name)
	switch {
	case lbu.Starting():
		w.stop(HopLBU, name, fmt.Sprintf("it is still %s", lbu.State), "wait for it")
	case lbu.State == outscale.LBUDeleting:
		w.stop(HopLBU, name, "it is being deleted", "create it again once it is gone")
	}
	if lbu.Subnet != "" && len(clients) > 0 {
		w.checkGroups(HopLBUGroupsIn, lbu.Groups, outscale.Inbound, who, clients...)
	}
	if _, ok := lbu.Listener(w.Port); ok {
		w.pass(HopListener, name)
	} else {
		w.stop(HopListener, name, fmt.Sprintf("nothing listens on port %d", w.Port), "create the listener")
	}
}

func (w *walk) forwardToVM(lbu *outscale.LBU, vm *outscale.VM) {
	w.setEnds(lbu.Subnet, vm.Subnet)
	peer := LBUPeer(w.cloud, lbu)
	switch {
	case vm.Net != lbu.Net:
		w.stop(HopLBU, string(lbu.Name), "it is not in the VM's Net", "use an LBU in the VM's Net")
	case lbu.Net == "" && !Allows(w.cloud.Groups, vm.Groups, outscale.Inbound, w.Port, peer):
		w.unknown(
			HopGroupsIn,
			cluster.Join(vm.Groups),
			"the LBU is outside a Net, so osc-ccm cannot tell whether a rule admits its connections",
		)
	default:
		if lbu.Net != "" {
			w.checkGroups(HopLBUGroupsOut, lbu.Groups, outscale.Outbound, w.describeVM(vm), VMPeer(vm))
		}
		w.Sources = []netip.Prefix{peer.Range}
		w.checkGroups(
			HopGroupsIn,
			vm.Groups,
			outscale.Inbound,
			fmt.Sprintf("the LBU (%s)", cluster.Join(lbu.Groups)),
			peer,
		)
	}
}

func (w *walk) checkHealth(lbu *outscale.LBU, health outscale.Health) {
	name := string(lbu.Name)
	switch health {
	case outscale.HealthUp:
		w.pass(HopBackendHealth, name)
	case outscale.HealthDown:
		// The failing check is evidence that the cloud does enforce a rule that is missing.
		for i := range w.Hops {
			if w.Hops[i].lacksRule {
				w.Hops[i].State = Broken
			}
		}
		problem := fmt.Sprintf("the LBU reports the backend as DOWN, and its health check is %s", lbu.HealthCheck)
		fix := fmt.Sprintf("see that the VM answers on port %d; if it does, unlink it and link it again",
			lbu.HealthCheck.Port)
		w.stop(HopBackendHealth, name, problem, fix)
	default:
		w.unknown(HopBackendHealth, name, "the backend's health is not known yet")
	}
}

func (w *walk) sourcePeers() []Peer {
	return lists.Map(w.Sources, func(r netip.Prefix) Peer { return Peer{Range: r, ownerGroups: w.sourceGroups} })
}

func targetOf(route outscale.Route) string { return cmp.Or(route.Target(), "nothing") }

func listRanges(ranges []netip.Prefix) string {
	return strings.Join(lists.Map(ranges, netip.Prefix.String), ", ")
}
