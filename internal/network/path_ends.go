package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// PathKinds are the reads that paths rest on. A hop whose kind was never read is Unknown.
const PathKinds = inventory.VMs | inventory.LBUs | inventory.Groups | inventory.Subnets |
	inventory.RouteTables | inventory.NATs | inventory.InternetServices

// VMToVM judges the way between the primary addresses of two VMs.
func VMToVM(s inventory.Snapshot, from, to *outscale.VM, port outscale.Port) Path {
	w := newWalk(s, string(from.ID), string(to.ID), port)
	w.checkRunning(from)
	if from.ID == to.ID {
		return w.Path
	}
	w.checkRunning(to)
	w.setEnds(from.Subnet, to.Subnet)
	w.checkOutbound(from, VMPeer(to), w.describeVM(to))
	if from.Net != to.Net {
		w.stop(HopRouteTable, w.tableID(from.Subnet), "the two VMs are in different Nets", "keep all nodes in one Net")
		return w.Path
	}
	w.Sources = []netip.Prefix{Host(from.PrivateIP)}
	w.checkGroups(HopGroupsIn, to.Groups, outscale.Inbound, w.describeVM(from), VMPeer(from))
	return w.Path
}

// VMToLBU judges the way from a VM to a listener. To an internet-facing LBU, it leaves the Net and comes back.
func VMToLBU(s inventory.Snapshot, vm *outscale.VM, lbu *outscale.LBU, port outscale.Port) Path {
	w := newWalk(s, string(vm.ID), string(lbu.Name), port)
	w.checkRunning(vm)
	switch {
	case !lbu.Internal:
		w.leaveNet(vm, hostOrAnywhere(lbu.PublicIP), lbu.Groups)
		w.enterLBUFromOutside(lbu)
	case vm.Net != lbu.Net:
		w.stop(HopLBU, string(lbu.Name), "it is internal to another Net", "use an LBU in the VM's Net")
	default:
		w.setEnds(vm.Subnet, lbu.Subnet)
		w.checkOutbound(vm, LBUPeer(w.cloud, lbu), "the LBU")
		w.Sources = []netip.Prefix{Host(vm.PrivateIP)}
		w.enterLBU(lbu, w.describeVM(vm), VMPeer(vm))
	}
	return w.Path
}

// ClientToLBU judges the way to a listener for every address of a range.
// The clients of an internal LBU are taken to have a private route to it.
func ClientToLBU(s inventory.Snapshot, clients netip.Prefix, lbu *outscale.LBU, port outscale.Port) Path {
	w := newWalk(s, clients.String(), string(lbu.Name), port)
	w.Sources = []netip.Prefix{clients}
	if lbu.Internal {
		w.enterLBU(lbu, clients.String(), Peer{Range: clients})
	} else {
		w.enterLBUFromOutside(lbu)
	}
	return w.Path
}

// LBUToVM judges the network between an LBU and a port of a VM, whether or not the VM is a backend.
func LBUToVM(s inventory.Snapshot, lbu *outscale.LBU, vm *outscale.VM, port outscale.Port) Path {
	w := newWalk(s, string(lbu.Name), string(vm.ID), port)
	w.checkRunning(vm)
	w.forwardToVM(lbu, vm)
	return w.Path
}

// LBUToBackend judges what LBUToVM does, and also the backend's link, the way to the port of the health check, and the
// backend's health. health is nil if it was not read.
func LBUToBackend(
	s inventory.Snapshot,
	lbu *outscale.LBU,
	vm *outscale.VM,
	port outscale.Port,
	health map[cluster.VMID]outscale.Health,
) Path {
	w := newWalk(s, string(lbu.Name), string(vm.ID), port)
	name := string(lbu.Name)
	linked := lbu.HasBackend(vm.ID)
	w.checkRunning(vm)
	if linked {
		w.pass(HopBackendLink, name)
	} else {
		w.stop(HopBackendLink, name, "the VM is not a backend", "link it to the LBU")
	}
	w.forwardToVM(lbu, vm)
	if checkPort := lbu.HealthCheck.Port; checkPort != 0 && checkPort != port {
		for _, hop := range LBUToVM(s, lbu, vm, checkPort).Hops {
			// The VM and the LBU do not depend on the port, and have been judged already.
			if hop.State != Open && hop.Kind != HopVM && hop.Kind != HopLBU {
				w.Hops = append(w.Hops, hop)
			}
		}
	}
	if linked {
		w.checkHealth(lbu, health[vm.ID])
	}
	return w.Path
}

// VMToPublicIP judges the way from a VM to whichever VM holds a public IP.
func VMToPublicIP(s inventory.Snapshot, vm *outscale.VM, ip *outscale.PublicIP, port outscale.Port) Path {
	w := newWalk(s, string(vm.ID), ip.Address.String(), port)
	w.checkRunning(vm)
	holder := s.VMs[ip.VM]
	subnet, groups := placeOf(holder, ip.NIC)
	w.leaveNet(vm, Host(ip.Address), groups)
	if holder == nil {
		w.stop(
			HopPublicIP,
			string(ip.ID),
			fmt.Sprintf("%s is linked to no VM of the Net", ip.Address),
			"link it to one",
		)
		return w.Path
	}
	w.pass(HopPublicIP, string(ip.ID))
	w.checkRunning(holder)
	if len(w.Sources) > 0 {
		w.checkPublicSubnet(subnet, w.Sources[0])
		w.checkGroups(HopGroupsIn, groups, outscale.Inbound, listRanges(w.Sources), w.sourcePeers()...)
	}
	return w.Path
}

// placeOf returns the subnet and the groups of a NIC. If the VM lacks that NIC, it returns the VM's own.
func placeOf(vm *outscale.VM, id cluster.NICID) (cluster.SubnetID, []cluster.GroupID) {
	if vm == nil {
		return "", nil
	}
	if i := slices.IndexFunc(vm.NICs, func(nic outscale.NIC) bool { return nic.ID == id }); i >= 0 {
		return vm.NICs[i].Subnet, vm.NICs[i].Groups
	}
	return vm.Subnet, vm.Groups
}

// OwnPublicIP returns the public address that a VM's connections leave from when they pass no NAT service.
// It is the zero address if the VM has none.
func OwnPublicIP(vm *outscale.VM) netip.Addr {
	if len(vm.NICs) > 0 && len(vm.NICs[0].Addresses) > 0 {
		return vm.NICs[0].Addresses[0].Public
	}
	return vm.PublicIP
}

// VMPeer returns a VM as the rules of others see it.
func VMPeer(vm *outscale.VM) Peer { return Peer{Range: Host(vm.PrivateIP), Groups: vm.Groups} }

func hostOrAnywhere(addr netip.Addr) netip.Prefix {
	if addr.IsValid() {
		return Host(addr)
	}
	return Anywhere
}
