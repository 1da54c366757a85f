package controlplane

import (
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
)

// diffFloatingIP checks the paths from the nodes to the floating IP, and plans the move of the IP.
func (d *differ) diffFloatingIP() {
	ip := d.target.floatingIP
	for _, vm := range d.target.members {
		if vm.running() {
			d.addPathToIP(vm)
		}
	}
	if ip.foreignHolder != "" {
		d.explainForeignHolder()
		return
	}

	if holder, isHeld := d.target.member(ip.VM); isHeld && holder.answers() {
		d.serving = append(d.serving, holder.ID)
	}
	for _, reason := range ip.unfit {
		d.addWarning("control plane %s", reason)
	}
	switch {
	case ip.whyMove == "":
		d.removeAutoAttachTags(ip.VM)
	case len(ip.candidates) == 0:
		d.addProblem("%s, and no other control plane can take it", ip.whyMove)
	default:
		d.moveIP(ip.candidates[0])
	}
}

func (d *differ) addPathToIP(vm member) {
	ip := d.target.floatingIP
	path := network.VMToPublicIP(d.cloud, vm.VM, ip.PublicIP, d.Endpoint.Port)
	d.addPath(NodeToEndpoint, vm.name(), ip.Address.String(), path)

	hop, isBroken := path.FirstBroken()
	moveRepairsIt := hop.Resource == string(ip.ID) || hop.Kind == network.HopVM
	if isBroken && !moveRepairsIt {
		d.cannotRepair(hop, "with a floating IP, osc-ccm changes no rule or route on the way to it")
	}
}

func (d *differ) explainForeignHolder() {
	ip := d.target.floatingIP
	hop := network.Hop{
		Kind:     network.HopPublicIP,
		Resource: d.Endpoint.Name,
		Problem:  fmt.Sprintf("%s is held by %s", ip.Address, ip.foreignHolder),
		Fix:      "unlink it, or name another",
	}
	d.addDeadEnd(EndpointToControlPlane, hop)
	d.cannotRepair(hop, "osc-ccm never takes an IP from outside the control plane")
}

func (d *differ) moveIP(to candidate) {
	ip := d.target.floatingIP
	move := change.LinkPublicIP{
		IP:      ip.ID,
		Address: ip.Address,
		From:    ip.VM,
		To:      to.ID,
		NIC:     to.NICs[0].ID,
		Private: to.privateIP,
	}
	moved := d.Plan.Add(move, d.ifAnswering(ip.whyMove))
	d.removeAutoAttachTags(to.ID, moved...)
}

// removeAutoAttachTags keeps other VMs from taking the IP away from its holder when they next start.
func (d *differ) removeAutoAttachTags(holder cluster.VMID, needs ...change.StepID) {
	ip := d.target.floatingIP
	for _, vm := range d.cloud.VMs.Where(ip.autoAttachesTo) {
		if vm.ID == holder {
			continue
		}
		why := fmt.Sprintf("%s may take %s from its holder when it next starts", vm.ID, ip.Address)
		if d.target.addOnly || !d.target.isControlPlane(vm.ID) {
			d.addWarning("%s; remove its tag %s", why, autoAttachTag)
			continue
		}
		d.Plan.Add(change.UntagVM{VM: vm.ID, Key: autoAttachTag, Value: vm.Tags[autoAttachTag]}, why, needs...)
	}
}
