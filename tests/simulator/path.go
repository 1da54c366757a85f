package simulator

import (
	"cmp"
	"net/netip"
	"slices"
)

// peer is the other end of a connection, as a security group sees it. Group
// membership is known only for a NIC's own addresses.
type peer struct {
	addr     netip.Addr
	groupIDs []string
}

func (v *VM) peer() peer { return peer{v.IP(), v.NICs[0].GroupIDs} }

// publicPeer returns a public address as the groups of a Net see it.
func (w *world) publicPeer(addr netip.Addr) peer {
	p := peer{addr: addr}
	if !w.Behavior.GroupsCoverPublicIPs {
		return p
	}
	if lb := w.loadBalancerWhere(func(lb *LoadBalancer) bool { return lb.PublicIP == addr }); lb != nil {
		p.groupIDs = lb.GroupIDs
	} else if ip := w.publicIPAt(addr); ip != nil {
		if _, nic := w.nic(ip.NICID); nic != nil {
			p.groupIDs = nic.GroupIDs
		}
	}
	return p
}

// skipsGroups reports whether traffic of a kind goes unfiltered between two subnets.
func (w *world) skipsGroups(kind SameSubnet, fromSubnetID, toSubnetID string) bool {
	return w.Behavior.SameSubnet >= kind && fromSubnetID != "" && fromSubnetID == toSubnetID
}

var protocolNumbers = map[Protocol]Protocol{ICMP: "1", TCP: "6", UDP: "17"}

func (p Protocol) number() Protocol { return cmp.Or(protocolNumbers[p], p) }

func (r Rule) covers(protocol Protocol, port int) bool {
	if r.Protocol == AnyProtocol {
		return true
	}
	return (r.From == -1 || r.From <= port && port <= r.To) && r.Protocol.number() == protocol.number()
}

func allows(rules []Rule, other peer, protocol Protocol, port int) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool {
		return r.covers(protocol, port) && (r.Range.Contains(other.addr) || slices.Contains(other.groupIDs, r.GroupID))
	})
}

func (s *State) letsIn(groupIDs []string, from peer, protocol Protocol, port int) bool {
	return slices.ContainsFunc(groupIDs, func(id string) bool {
		return s.Groups[id] != nil && allows(s.Groups[id].Inbound, from, protocol, port)
	})
}

func (s *State) letsOut(groupIDs []string, to peer, protocol Protocol, port int) bool {
	return slices.ContainsFunc(groupIDs, func(id string) bool {
		return s.Groups[id] != nil && allows(s.Groups[id].Outbound, to, protocol, port)
	})
}

// running returns a VM if it can send and receive.
func (s *State) running(id string) (*VM, Verdict) {
	if vm := s.VMs[id]; vm != nil && vm.State == VMRunning {
		return vm, Verdict{}
	}
	return nil, Verdict{HopVM, id}
}

// route returns the table of a subnet and its most specific route to an
// address outside the Net. With no such route, the result has no target.
func (s *State) route(subnetID string, to netip.Addr) (tableID string, best Route) {
	subnet := s.Subnets[subnetID]
	if subnet == nil {
		return "", best
	}
	n := s.Nets[subnet.NetID]
	tableID = cmp.Or(subnet.RouteTableID, n.MainRouteTableID)
	if table := s.RouteTables[tableID]; table != nil && !n.Range.Contains(to) {
		for _, r := range table.Routes {
			if r.Destination.Contains(to) && r.Destination.Bits() > best.Destination.Bits() {
				best = r
			}
		}
	}
	return tableID, best
}

// exposed judges whether a subnet sends packets for an outside address straight
// to the internet, as anything with a public IP needs in order to reply.
func (s *State) exposed(subnetID string, outside netip.Addr) Verdict {
	if subnetID == "" {
		return Verdict{}
	}
	tableID, route := s.route(subnetID, outside)
	if route.GatewayID == "" {
		return Verdict{HopRouteTable, tableID}
	}
	if gateway := s.InternetServices[route.GatewayID]; gateway == nil || gateway.NetID != s.netOf(subnetID) {
		return Verdict{HopInternetService, route.GatewayID}
	}
	return Verdict{}
}

// origin is where a connection starts: on a VM, or else at an outside address.
type origin struct {
	vmID string
	addr netip.Addr
}

// publicSource returns the address from which a connection arrives at a public
// address.
func (w *world) publicSource(from origin, to netip.Addr, port int) (netip.Addr, Verdict) {
	var none netip.Addr
	if from.vmID == "" {
		return from.addr, Verdict{}
	}
	vm, verdict := w.running(from.vmID)
	if !verdict.OK() {
		return none, verdict
	}
	nic := vm.NICs[0]
	if vm.NetID != "" && !w.letsOut(nic.GroupIDs, w.publicPeer(to), TCP, port) {
		return none, Verdict{HopGroupsOut, vm.ID}
	}

	if _, route := w.route(nic.SubnetID, to); route.NATServiceID != "" {
		nat := w.NATServices[route.NATServiceID]
		if nat == nil || nat.State != NATAvailable || w.PublicIPs[nat.PublicIPID] == nil {
			return none, Verdict{HopNATService, route.NATServiceID}
		}
		return w.PublicIPs[nat.PublicIPID].Address, w.exposed(nat.SubnetID, to)
	}
	if verdict := w.exposed(nic.SubnetID, to); !verdict.OK() {
		return none, verdict
	}
	ip := w.publicIPOf(vm.IP())
	if ip == nil {
		return none, Verdict{HopPublicIP, vm.ID}
	}
	return ip.Address, Verdict{}
}

func (w *world) reachPublicIP(from origin, to netip.AddrPort) Reach {
	port := int(to.Port())
	source, verdict := w.publicSource(from, to.Addr(), port)
	if !verdict.OK() {
		return Reach{Verdict: verdict}
	}
	ip := w.publicIPAt(to.Addr())
	if ip == nil || ip.VMID == "" {
		return Reach{Verdict: Verdict{HopPublicIP, to.Addr().String()}}
	}
	vm, verdict := w.running(ip.VMID)
	if !verdict.OK() {
		return Reach{Verdict: verdict}
	}
	nic, _ := find(vm.NICs, func(nic NIC) bool { return nic.ID == ip.NICID })
	if verdict := w.exposed(nic.SubnetID, source); !verdict.OK() {
		return Reach{Verdict: verdict}
	}
	if !w.letsIn(nic.GroupIDs, w.publicPeer(source), TCP, port) {
		return Reach{Verdict: Verdict{HopGroupsIn, vm.ID}}
	}
	if verdict := w.answers(vm, port); !verdict.OK() {
		return Reach{Verdict: verdict, Admitted: true}
	}
	return Reach{Admitted: true, VMs: []string{vm.ID}}
}

func (w *world) answers(vm *VM, port int) Verdict {
	if vm.answer(port) == Silent || w.now.Before(vm.bootedAt) {
		return Verdict{HopPort, vm.ID}
	}
	return Verdict{}
}

func (s *State) bothRunning(fromID, toID string) (from, to *VM, verdict Verdict) {
	from, fromVerdict := s.running(fromID)
	to, toVerdict := s.running(toID)
	return from, to, cmp.Or(fromVerdict, toVerdict)
}

func (w *world) vmToVM(fromID, toID string, protocol Protocol, port int) Verdict {
	from, to, verdict := w.bothRunning(fromID, toID)
	switch {
	case !verdict.OK() || from == to || w.skipsGroups(SubnetOpenToVMs, from.NICs[0].SubnetID, to.NICs[0].SubnetID):
		return verdict
	case from.NetID != "" && !w.letsOut(from.NICs[0].GroupIDs, to.peer(), protocol, port):
		return Verdict{HopGroupsOut, fromID}
	case from.NetID != to.NetID:
		tableID, _ := w.route(from.NICs[0].SubnetID, to.IP())
		return Verdict{HopRouteTable, tableID}
	case !w.letsIn(to.NICs[0].GroupIDs, from.peer(), protocol, port):
		return Verdict{HopGroupsIn, toID}
	}
	return Verdict{}
}

func (s *State) podToPod(src, dst Pod, protocol Protocol, port int) Verdict {
	from, to, verdict := s.bothRunning(src.VMID, dst.VMID)
	switch {
	case !verdict.OK() || from == to:
		return verdict
	case from.SourceDestCheck:
		return Verdict{HopSourceDestCheck, from.ID}
	case !s.letsOut(from.NICs[0].GroupIDs, peer{addr: dst.IP}, protocol, port):
		return Verdict{HopGroupsOut, from.ID}
	}
	if verdict := s.routedTo(from, dst.IP, to); !verdict.OK() {
		return verdict
	}
	switch {
	case to.SourceDestCheck:
		return Verdict{HopSourceDestCheck, to.ID}
	case !s.letsIn(to.NICs[0].GroupIDs, peer{addr: src.IP}, protocol, port):
		return Verdict{HopGroupsIn, to.ID}
	}
	return s.routedTo(to, src.IP, from)
}

// routedTo judges whether packets from a VM for an address are handed to the
// primary NIC of another: no other NIC can have its source check turned off.
func (s *State) routedTo(from *VM, addr netip.Addr, to *VM) Verdict {
	tableID, route := s.route(from.NICs[0].SubnetID, addr)
	if target := cmp.Or(
		route.NICID,
		route.VMID,
	); from.NetID == to.NetID && target != "" &&
		(target == to.NICs[0].ID || target == to.ID) {
		return Verdict{}
	}
	return Verdict{HopRouteTable, tableID}
}
