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
	w.running(from)
	if from.ID == to.ID {
		return w.Path
	}
	w.running(to)
	w.between(from.Subnet, to.Subnet)
	w.leave(from, VMPeer(to), w.describe(to))
	if from.Net != to.Net {
		w.stop(HopRouteTable, w.tableID(from.Subnet), "the two VMs are in different Nets", "keep all nodes in one Net")
		return w.Path
	}
	w.Sources = []netip.Prefix{Host(from.PrivateIP)}
	w.groups(HopGroupsIn, to.Groups, outscale.Inbound, w.describe(from), VMPeer(from))
	return w.Path
}

// VMToLBU judges the way from a VM to a listener. To an internet-facing LBU, it leaves the Net and comes back.
func VMToLBU(s inventory.Snapshot, vm *outscale.VM, lbu *outscale.LBU, port outscale.Port) Path {
	w := newWalk(s, string(vm.ID), string(lbu.Name), port)
	w.running(vm)
	switch {
	case !lbu.Internal:
		w.leaveNet(vm, hostOrAnywhere(lbu.PublicIP), lbu.Groups)
		w.enterLBUFromOutside(lbu)
	case vm.Net != lbu.Net:
		w.stop(HopLBU, string(lbu.Name), "it is internal to another Net", "use an LBU in the VM's Net")
	default:
		w.between(vm.Subnet, lbu.Subnet)
		w.leave(vm, LBUPeer(w.s, lbu), "the LBU")
		w.Sources = []netip.Prefix{Host(vm.PrivateIP)}
		w.enterLBU(lbu, w.describe(vm), VMPeer(vm))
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
	w.running(vm)
	w.forward(lbu, vm)
	return w.Path
}

// LBUToBackend is LBUToVM with all else that a backend needs: its link, the way to the health check's port,
// and its health. health is nil if it was not read.
func LBUToBackend(s inventory.Snapshot, lbu *outscale.LBU, vm *outscale.VM, port outscale.Port, health map[cluster.VMID]outscale.Health) Path {
	w := newWalk(s, string(lbu.Name), string(vm.ID), port)
	name, linked := string(lbu.Name), lbu.HasBackend(vm.ID)
	w.running(vm)
	if linked {
		w.pass(HopBackendLink, name)
	} else {
		w.stop(HopBackendLink, name, "the VM is not a backend", "link it to the LBU")
	}
	w.forward(lbu, vm)
	if check := lbu.HealthCheck.Port; check != 0 && check != port {
		w.Hops = append(w.Hops, slices.DeleteFunc(LBUToVM(s, lbu, vm, check).Hops, func(h Hop) bool {
			return h.State == Open || h.Kind == HopVM || h.Kind == HopLBU
		})...)
	}
	switch {
	case !linked:
	case health[vm.ID] == outscale.HealthUp:
		w.pass(HopBackendHealth, name)
	case health[vm.ID] == outscale.HealthDown:
		// The failing check is evidence that the cloud does enforce a rule that is missing.
		for i := range w.Hops {
			if w.Hops[i].lacksRule {
				w.Hops[i].State = Broken
			}
		}
		w.stop(HopBackendHealth, name, fmt.Sprintf("the backend is DOWN for the check %s", lbu.HealthCheck),
			fmt.Sprintf("see that the VM answers on port %d; if it does, unlink it and link it again", lbu.HealthCheck.Port))
	default:
		w.doubt(HopBackendHealth, name, "the backend's health is not known yet")
	}
	return w.Path
}

// VMToPublicIP judges the way from a VM to whichever VM holds a public IP.
func VMToPublicIP(s inventory.Snapshot, vm *outscale.VM, ip *outscale.PublicIP, port outscale.Port) Path {
	w := newWalk(s, string(vm.ID), ip.Address.String(), port)
	w.running(vm)
	holder := s.VMs[ip.VM]
	subnet, groups := placeOf(holder, ip.NIC)
	w.leaveNet(vm, Host(ip.Address), groups)
	if holder == nil {
		w.stop(HopPublicIP, string(ip.ID), fmt.Sprintf("%s is linked to no VM of the Net", ip.Address), "link it to one")
		return w.Path
	}
	w.pass(HopPublicIP, string(ip.ID))
	w.running(holder)
	if len(w.Sources) > 0 {
		w.exposed(subnet, w.Sources[0])
		w.groups(HopGroupsIn, groups, outscale.Inbound, listRanges(w.Sources), w.sourcePeers()...)
	}
	return w.Path
}

// placeOf returns the subnet and the groups of a NIC, or else of its VM, which may be nil.
func placeOf(vm *outscale.VM, id cluster.NICID) (cluster.SubnetID, []cluster.GroupID) {
	if vm == nil {
		return "", nil
	}
	if i := slices.IndexFunc(vm.NICs, func(nic outscale.NIC) bool { return nic.ID == id }); i >= 0 {
		return vm.NICs[i].Subnet, vm.NICs[i].Groups
	}
	return vm.Subnet, vm.Groups
}

// OwnPublicIP returns the public address that a VM's connections leave from when they pass no NAT service, if it has one.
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
