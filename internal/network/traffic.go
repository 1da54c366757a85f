package network

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// This file walks all the paths through an LBU. The controller and the commands share it.

// Traffic is what should get through an LBU.
type Traffic struct {
	Listeners []outscale.Listener
	// KeptClosed are those of the Listeners' ports that osc-ccm keeps closed on purpose. No fix says to open them.
	KeptClosed []outscale.Port
	// Clients has the ranges for each port. For a port that has none, the LBU's own rules tell who the clients are.
	Clients map[outscale.Port][]netip.Prefix
	// OnlyClient, if it is valid, replaces the Clients of every port.
	OnlyClient netip.Addr
	Backends   []cluster.VMID
	// Local is true if nodes without a pod of the Service fail the health check by design.
	Local bool
}

// PortPaths are the paths through one port of an LBU. They come in two halves, so that a fault before the LBU is not
// repeated for every node.
type PortPaths struct {
	// Port is zero if the LBU has no listener at all.
	Port outscale.Port
	// FromClients lead to the listener, and ToNodes from the LBU to the node port of each backend that runs.
	FromClients, ToNodes []Path
	// ToStoppedNodes lead to the other backends. That is no fault, because their traffic goes to those that run.
	ToStoppedNodes []Path
}

// ThroughLBU walks from the clients to each listener of an LBU, and from there to each backend.
// health is nil if it was not read.
func ThroughLBU(
	s inventory.Snapshot, lbu *outscale.LBU, want Traffic, health map[cluster.VMID]outscale.Health,
) []PortPaths {
	name := string(lbu.Name)
	if len(want.Listeners) == 0 {
		hop := Hop{Kind: HopListener, Resource: name, Problem: "it has no listener", Fix: "create one"}
		return []PortPaths{{FromClients: []Path{DeadEnd("clients", name, hop)}}}
	}
	anyUp := hasBackendUp(health)
	if want.Local && anyUp {
		// The nodes that are down have no pod, which is no fault.
		health = allUp(health, want.Backends)
	}

	var all, closed []PortPaths
	for _, listener := range want.Listeners {
		if _, exists := lbu.Listener(listener.Port); !exists && slices.Contains(want.KeptClosed, listener.Port) {
			closed = append(closed, closedPort(lbu.Name, listener.Port))
			continue
		}
		paths := PortPaths{Port: listener.Port}
		paths.FromClients = clientPaths(s, lbu, listener.Port, want)
		checkForwarding(paths.FromClients, lbu, listener)
		for _, id := range want.Backends {
			vm := s.VMs[id]
			if vm == nil {
				continue
			}
			path := LBUToBackend(s, lbu, vm, listener.BackendPort, health)
			if vm.State == outscale.VMRunning {
				paths.ToNodes = append(paths.ToNodes, path)
			} else {
				paths.ToStoppedNodes = append(paths.ToStoppedNodes, path)
			}
		}
		for _, path := range slices.Concat(paths.FromClients, paths.ToNodes) {
			improveFixes(s, lbu, path, anyUp)
		}
		all = append(all, paths)
	}
	if len(all) > 0 && len(all[0].ToNodes) == 0 {
		all[0].ToNodes = []Path{DeadEnd(name, "nodes", NoRunningBackend(lbu.Name))}
	}
	return append(all, closed...)
}

// DeadEnd returns a path that cannot be walked at all, because the resource of its first hop is missing.
func DeadEnd(from, to string, hop Hop) Path {
	hop.State = Broken
	return Path{From: from, To: to, Hops: []Hop{hop}}
}

// NoRunningBackend is the hop that stops the traffic of an LBU for which no node runs.
func NoRunningBackend(lbu cluster.LBUName) Hop {
	return Hop{
		Kind:     HopBackendLink,
		Resource: string(lbu),
		State:    Broken,
		Problem:  "no running node is a backend",
		Fix:      "start a node, or check which Nodes the Service selects and which are excluded from load balancers",
	}
}

func hasBackendUp(health map[cluster.VMID]outscale.Health) bool {
	for state := range maps.Values(health) {
		if state == outscale.HealthUp {
			return true
		}
	}
	return false
}

// allUp returns a reading in which those of some backends that were checked are up.
func allUp(health map[cluster.VMID]outscale.Health, backends []cluster.VMID) map[cluster.VMID]outscale.Health {
	up := map[cluster.VMID]outscale.Health{}
	for _, id := range backends {
		if _, checked := health[id]; checked {
			up[id] = outscale.HealthUp
		}
	}
	return up
}

// clientPaths returns the path from each range of clients to a listener.
func clientPaths(s inventory.Snapshot, lbu *outscale.LBU, port outscale.Port, want Traffic) []Path {
	if want.OnlyClient.IsValid() {
		return []Path{AddressToLBU(s, want.OnlyClient, lbu, port)}
	}
	clients := want.Clients[port]
	if len(clients) == 0 {
		clients = admittedRanges(s, lbu, port)
	}
	return lists.Map(clients, func(client netip.Prefix) Path { return ClientToLBU(s, client, lbu, port) })
}

// checkForwarding breaks the paths to a listener that leads to another port than it should.
func checkForwarding(paths []Path, lbu *outscale.LBU, want outscale.Listener) {
	have, _ := lbu.Listener(want.Port)
	for _, path := range paths {
		for i := range path.Hops {
			hop := &path.Hops[i]
			if hop.Kind == HopListener && hop.State == Open && have.BackendPort != want.BackendPort {
				hop.State = Broken
				hop.Problem = fmt.Sprintf("port %d forwards to port %d", want.Port, have.BackendPort)
				hop.Fix = fmt.Sprintf("make it forward to node port %d", want.BackendPort)
			}
		}
	}
}

// ClosedOnPurpose is the hop that stops the traffic of a port that osc-ccm keeps closed.
func ClosedOnPurpose(lbu cluster.LBUName, port outscale.Port) Hop {
	return Hop{
		Kind:     HopListener,
		Resource: string(lbu),
		State:    Broken,
		Problem:  fmt.Sprintf("osc-ccm keeps port %d closed on purpose", port),
		Fix:      "read why in the Service's condition LoadBalancerInSync",
	}
}

// closedPort returns one broken path for a port that is closed on purpose. The port has no security group rules
// either, and those are not reported.
func closedPort(lbu cluster.LBUName, port outscale.Port) PortPaths {
	path := DeadEnd("clients", string(lbu), ClosedOnPurpose(lbu, port))
	path.Port = port
	return PortPaths{Port: port, FromClients: []Path{path}}
}

// admittedRanges returns the ranges that an LBU's groups admit on a port. If they admit nobody, it returns the whole
// internet, so that a path is broken. If they admit only other groups, there is no range to walk from.
func admittedRanges(s inventory.Snapshot, lbu *outscale.LBU, port outscale.Port) []netip.Prefix {
	admitted := Admitted(s, lbu, port)
	if len(admitted) == 0 || slices.ContainsFunc(admitted, Admission.IsUnknown) {
		return []netip.Prefix{Anywhere}
	}
	var ranges []netip.Prefix
	for _, admission := range admitted {
		if admission.Range.IsValid() {
			ranges = append(ranges, admission.Range)
		}
	}
	return ranges
}

// AlikeBackends sorts backends into sets whose paths from an LBU have the same hops, so that one walk will do for each
// set. It leaves out the VMs that the snapshot lacks.
func AlikeBackends(
	s inventory.Snapshot, lbu *outscale.LBU, backends []cluster.VMID, health map[cluster.VMID]outscale.Health,
) [][]cluster.VMID {
	type traits struct {
		subnet cluster.SubnetID
		state  outscale.VMState
		linked bool
		health outscale.Health
	}
	var alike [][]cluster.VMID
	// indexes has the positions in alike of the sets with some traits. Those sets differ in their groups.
	indexes := map[traits][]int{}
	for _, id := range backends {
		vm := s.VMs[id]
		if vm == nil {
			continue
		}
		key := traits{subnet: vm.Subnet, state: vm.State, linked: lbu.HasBackend(id), health: health[id]}
		candidates := indexes[key]
		hasSameGroups := func(i int) bool { return slices.Equal(s.VMs[alike[i][0]].Groups, vm.Groups) }
		if found := slices.IndexFunc(candidates, hasSameGroups); found >= 0 {
			i := candidates[found]
			alike[i] = append(alike[i], id)
		} else {
			indexes[key] = append(candidates, len(alike))
			alike = append(alike, []cluster.VMID{id})
		}
	}
	return alike
}
