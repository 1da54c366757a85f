package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// diffLBU checks the paths from the nodes to the LBU, and from the LBU to the control planes.
func (d *differ) diffLBU() {
	if hop := d.target.lbu.wrongListener; hop != nil {
		d.addDeadEnd(NodeToEndpoint, *hop)
		d.cannotRepair(*hop, neverRepaired[network.HopListener])
	}
	d.adviseOnHealthCheck()

	var needs apiGroupNeeds
	for _, vm := range d.target.members {
		d.diffPathToLBU(vm, &needs)
	}
	d.addPathsToBackends()
	for _, vm := range d.target.controlPlanes {
		d.diffPathFromLBU(vm, &needs)
	}
	d.diffAPIGroup(needs)
	d.diffBackends()
	d.diffHealthCheck()
}

func (d *differ) diffHealthCheck() {
	lbu := d.target.lbu
	why := d.ifAnswering(fmt.Sprintf("LBU %s checks %s", lbu.Name, lbu.HealthCheck))
	if len(lbu.refusingAnonymous) > 0 {
		names := cluster.Join(lists.Map(lbu.refusingAnonymous, member.name))
		why = fmt.Sprintf("LBU %s cannot check /readyz, because the API server of %s refuses it without a token",
			lbu.Name, names)
		d.addWarning("%s; its TCP check also passes an API server that is not ready, "+
			"so allow anonymous requests for /readyz", why)
	}
	if lbu.check != lbu.HealthCheck {
		d.Plan.Add(change.SetHealthCheck{LBU: lbu.Name, Check: lbu.check}, why)
	}
}

func (d *differ) adviseOnHealthCheck() {
	lbu := d.target.lbu
	protocol := lbu.HealthCheck.Protocol
	if lbu.keepsCheck || protocol != outscale.ProtocolTCP && protocol != outscale.ProtocolSSL {
		return
	}
	d.Advice = append(d.Advice, fmt.Sprintf(
		"LBU %s has a %s health check, so it sends clients to an API server that listens but is not ready; "+
			"set --control-plane-health-check=readyz to check HTTPS /readyz instead", lbu.Name, protocol))
}

// diffPathToLBU checks the path from one node. A stopped VM gets its rule too, so that it can connect once it starts.
func (d *differ) diffPathToLBU(vm member, needs *apiGroupNeeds) {
	lbu := d.target.lbu.LBU
	path := network.VMToLBU(d.cloud, vm.VM, lbu, d.Endpoint.Port)
	if vm.running() {
		d.addPath(NodeToEndpoint, vm.name(), d.Endpoint.Name, path)
		d.explainNeverRepaired(path)
		d.diffDefaultRoute(vm, path)
	}

	subnet := d.cloud.Subnets[vm.Subnet]
	if len(path.Sources) == 0 || (lbu.Internal && subnet == nil) {
		needs.hasUnknownSource = true
	}
	for _, source := range path.Sources {
		if lbu.Internal && subnet != nil {
			source = subnet.Range // One rule then serves the nodes that will join this subnet later.
		}
		needs.sources = lists.AppendNew(needs.sources, source)
		if path.BrokenAt(network.HopLBUGroupsIn) {
			why := fmt.Sprintf("node %s arrives at LBU %s from %s, which is not admitted", vm.name(), lbu.Name, source)
			needs.addRule(network.FromRange(d.Endpoint.Port, source), why)
		}
	}
}

// addPathsToBackends adds the path to each control plane that should be a backend.
func (d *differ) addPathsToBackends() {
	lbu := d.target.lbu
	for _, vm := range lbu.wanted {
		path := network.LBUToBackend(d.cloud, lbu.LBU, vm.VM, d.target.apiPort, d.health)
		d.addPath(EndpointToControlPlane, d.Endpoint.Name, vm.name(), path)
	}
	if len(lbu.wanted) == 0 {
		d.addDeadEnd(EndpointToControlPlane, network.Hop{
			Kind:     network.HopBackendLink,
			Resource: d.Endpoint.Name,
			Problem:  "no running control plane was found",
			Fix:      "start one",
		})
	}
}

// diffPathFromLBU opens the API port and the port of the health check of a control plane, and notes if it serves.
func (d *differ) diffPathFromLBU(vm member, needs *apiGroupNeeds) {
	ports := []outscale.Port{d.target.apiPort}
	if checkPort := d.target.lbu.HealthCheck.Port; checkPort != 0 {
		ports = lists.AppendNew(ports, checkPort)
	}
	allOpen := true
	for _, port := range ports {
		if !d.diffBackendPort(vm, port, needs) {
			allOpen = false
		}
	}

	if !vm.attached || !allOpen || !vm.answers() {
		return
	}
	if vm.up {
		d.serving = append(d.serving, vm.ID)
	} else if d.health[vm.ID] == outscale.HealthDown {
		d.wronglyDown = append(d.wronglyDown, vm.ID)
	}
}

// diffBackendPort plans the rules that the LBU lacks to reach a port. It reports whether the path is open already.
func (d *differ) diffBackendPort(vm member, port outscale.Port, needs *apiGroupNeeds) (isOpen bool) {
	lbu := d.target.lbu.LBU
	path := network.LBUToVM(d.cloud, lbu, vm.VM, port)
	why := fmt.Sprintf("LBU %s cannot reach port %d of control plane %s", lbu.Name, port, vm)
	if path.BrokenAt(network.HopLBUGroupsOut) {
		needs.addRule(network.AllowAllOut, why)
	}
	// The rule names a group of the LBU. An LBU that has none gets ours first, and the rule in the next round.
	if path.BrokenAt(network.HopGroupsIn) && len(lbu.Groups) > 0 {
		d.allowInbound(vm, network.FromGroup(port, slices.Min(lbu.Groups)), why)
	}
	return !path.NeedsRepair()
}
