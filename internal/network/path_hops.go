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
	s inventory.Snapshot
	// oneSubnet is true for a path that never leaves a subnet.
	oneSubnet bool
	// sourceGroups are those of the VM at the start, if Sources is its own public IP.
	sourceGroups []cluster.GroupID
}

func newWalk(s inventory.Snapshot, from, to string, port outscale.Port) *walk {
	return &walk{Path: Path{From: from, To: to, Port: port}, s: s}
}

// between records the subnets at the two ends of a path that stays inside the Net.
func (w *walk) between(from, to cluster.SubnetID) { w.oneSubnet = from != "" && from == to }

func (w *walk) running(vm *outscale.VM) {
	if vm.State != outscale.VMRunning {
		w.stop(HopVM, string(vm.ID), fmt.Sprintf("it is %s", vm.State), "start it")
	}
}

// describe names a VM by its subnet, which its neighbours share.
func (w *walk) describe(vm *outscale.VM) string {
	if subnet := w.s.Subnets[vm.Subnet]; subnet != nil {
		return fmt.Sprintf("the VM in %s", subnet.Range)
	}
	return "the VM"
}

// LBUPeer returns an LBU as the rules of a VM see it. Its private address can change, so a range must cover its whole subnet.
func LBUPeer(s inventory.Snapshot, lbu *outscale.LBU) Peer {
	if subnet := s.Subnets[lbu.Subnet]; subnet != nil {
		return Peer{Range: subnet.Range, Groups: lbu.Groups}
	}
	return Peer{Range: hostOrAnywhere(lbu.PrivateIP), Groups: lbu.Groups}
}

// groups judges whether the carried groups allow the connection with all the peers, which who describes.
func (w *walk) groups(kind HopKind, carried []cluster.GroupID, flow outscale.Flow, who string, peers ...Peer) {
	if w.Groups == nil {
		w.Groups = map[HopKind][]cluster.GroupID{}
	}
	w.Groups[kind] = carried
	resource := cmp.Or(cluster.Join(carried), "(none)")
	refused := lists.Select(peers, func(p Peer) bool { return !Allows(w.s.Groups, carried, flow, w.Port, p) })
	switch {
	case len(refused) == 0:
		w.pass(kind, resource)
		return
	case slices.ContainsFunc(carried, func(id cluster.GroupID) bool { return w.s.Groups[id] == nil }):
		w.doubt(kind, resource, "not all of the groups could be read")
		return
	case flow == outscale.Outbound:
		w.stop(kind, resource, fmt.Sprintf("no rule lets tcp %d out to %s", w.Port, who), "add an outbound rule for it")
	default:
		w.stop(kind, resource, fmt.Sprintf("no rule admits tcp %d from %s", w.Port, who), "add an inbound rule for it")
	}

	refusedAsMember := func(p Peer) bool {
		return !Allows(w.s.Groups, carried, flow, w.Port, Peer{Groups: p.ownerGroups})
	}
	if w.oneSubnet {
		w.mayPass("groups may not filter traffic inside one subnet")
	} else if !slices.ContainsFunc(refused, refusedAsMember) {
		w.mayPass("a rule names the group of that address's owner, which may cover it")
	}
}

// mayPass turns the last hop from Broken into Unknown, because the cloud may let the traffic pass without the rule.
func (w *walk) mayPass(reason string) {
	hop := &w.Hops[len(w.Hops)-1]
	hop.State, hop.lacksRule = Unknown, true
	hop.Problem += " (" + reason + ")"
}

// leave judges a VM's outbound rules, which exist only in a Net.
func (w *walk) leave(vm *outscale.VM, to Peer, who string) {
	if vm.Net != "" {
		w.groups(HopGroupsOut, vm.Groups, outscale.Outbound, who, to)
	}
}

// leaveNet judges the way from a VM to a public address, and sets Sources if there is one.
func (w *walk) leaveNet(vm *outscale.VM, to netip.Prefix, ownerGroups []cluster.GroupID) {
	w.leave(vm, Peer{Range: to, ownerGroups: ownerGroups}, to.String())
	if vm.Subnet != "" {
		table, route, ok := w.route(vm.Subnet, to, "add one to a NAT service")
		switch {
		case !ok:
			return
		case route.NAT != "":
			w.pass(HopRouteTable, table)
			w.throughNAT(table, route.NAT, to)
			return
		case !route.ToInternet():
			w.unusualRoute(table, route, to)
			return
		}
		w.pass(HopRouteTable, table)
		w.gateway(vm.Subnet, route.Gateway)
	}
	if own := OwnPublicIP(vm); own.IsValid() {
		w.Sources, w.sourceGroups = []netip.Prefix{Host(own)}, vm.Groups
	} else {
		w.stop(HopPublicIP, string(vm.ID), "the VM has no public IP, and no NAT service on its way out",
			"run it in a subnet that routes to a NAT service")
	}
}

// unusualRoute judges a way out through a VM or a peering, where the API shows nothing of what happens next.
func (w *walk) unusualRoute(table string, route outscale.Route, to netip.Prefix) {
	if route.Target() == "" {
		w.stop(HopRouteTable, table, fmt.Sprintf("the route to %s has lost its target", route.Destination), "point it at a NAT service")
		return
	}
	w.doubt(HopRouteTable, table, fmt.Sprintf("it sends %s to %s, beyond which the API shows nothing", to, route.Target()))
}

func (w *walk) throughNAT(table string, id cluster.NATID, to netip.Prefix) {
	switch nat := w.s.NATs[id]; {
	case w.s.NATs == nil:
		w.doubt(HopNAT, string(id), "NAT services could not be read")
	case nat == nil || nat.Deleted:
		w.stop(HopNAT, string(id), fmt.Sprintf("it is deleted, but route table %s still names it", table), "point the route at a NAT service that exists")
	case !nat.Available || len(nat.PublicIPs) == 0:
		w.stop(HopNAT, string(id), "it is not available yet", "wait for it")
	default:
		w.pass(HopNAT, string(id))
		w.exposed(nat.Subnet, to)
		for _, addr := range nat.PublicIPs {
			w.Sources = append(w.Sources, Host(addr))
		}
	}
}

// exposed judges whether a subnet sends packets for an outside range straight to the internet, as a public IP needs.
func (w *walk) exposed(subnet cluster.SubnetID, outside netip.Prefix) {
	if subnet == "" {
		return
	}
	table, route, ok := w.route(subnet, outside, "add one to the internet service")
	switch {
	case !ok:
	case route.ToInternet():
		w.pass(HopRouteTable, table)
		w.gateway(subnet, route.Gateway)
	default:
		w.stop(HopRouteTable, table, fmt.Sprintf("it sends %s from %s to %s, so no public IP works there", route.Destination, subnet, cmp.Or(route.Target(), "nothing")),
			"point that route at the internet service")
	}
}

// route returns the route that a subnet takes to a range. If there is none, it appends the hop that says why.
func (w *walk) route(id cluster.SubnetID, to netip.Prefix, fix string) (table string, best outscale.Route, ok bool) {
	found := TableOfSubnet(w.s, id)
	if found == nil {
		w.doubt(HopRouteTable, string(id), "the route table of this subnet could not be read")
		return "", best, false
	}
	if best, ok = bestRoute(found, to); !ok {
		w.stop(HopRouteTable, string(found.ID), "it has no default route", fix)
	}
	return string(found.ID), best, ok
}

func (w *walk) tableID(id cluster.SubnetID) string {
	if table := TableOfSubnet(w.s, id); table != nil {
		return string(table.ID)
	}
	return string(id)
}

func (w *walk) gateway(subnet cluster.SubnetID, id cluster.GatewayID) {
	switch service, net := w.s.InternetServices[id], w.s.Subnets[subnet].Net; {
	case w.s.InternetServices == nil:
		w.doubt(HopInternetService, string(id), "internet services could not be read")
	case service == nil || service.Net != net:
		w.stop(HopInternetService, string(id), fmt.Sprintf("it is not linked to Net %s", net), "link it, or point the route at the one that is")
	default:
		w.pass(HopInternetService, string(id))
	}
}

func (w *walk) enterLBUFromOutside(lbu *outscale.LBU) {
	if len(w.Sources) > 0 {
		w.exposed(lbu.Subnet, w.Sources[0])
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
		w.groups(HopLBUGroupsIn, lbu.Groups, outscale.Inbound, who, clients...)
	}
	if _, ok := lbu.Listener(w.Port); ok {
		w.pass(HopListener, name)
	} else {
		w.stop(HopListener, name, fmt.Sprintf("nothing listens on port %d", w.Port), "create the listener")
	}
}

func (w *walk) forward(lbu *outscale.LBU, vm *outscale.VM) {
	w.between(lbu.Subnet, vm.Subnet)
	switch peer := LBUPeer(w.s, lbu); {
	case vm.Net != lbu.Net:
		w.stop(HopLBU, string(lbu.Name), "it is not in the VM's Net", "use an LBU in the VM's Net")
	case lbu.Net == "" && !Allows(w.s.Groups, vm.Groups, outscale.Inbound, w.Port, peer):
		w.doubt(HopGroupsIn, cluster.Join(vm.Groups), "outside a Net, the API does not show where an LBU's connections come from")
	default:
		if lbu.Net != "" {
			w.groups(HopLBUGroupsOut, lbu.Groups, outscale.Outbound, w.describe(vm), VMPeer(vm))
		}
		w.Sources = []netip.Prefix{peer.Range}
		w.groups(HopGroupsIn, vm.Groups, outscale.Inbound, fmt.Sprintf("the LBU (%s)", cluster.Join(lbu.Groups)), peer)
	}
}

func (w *walk) sourcePeers() []Peer {
	return lists.Map(w.Sources, func(r netip.Prefix) Peer { return Peer{Range: r, ownerGroups: w.sourceGroups} })
}

func listRanges(ranges []netip.Prefix) string {
	return strings.Join(lists.Map(ranges, netip.Prefix.String), ", ")
}
