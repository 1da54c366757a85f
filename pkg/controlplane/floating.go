package controlplane

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// autoAttachTag makes the cloud link the address in its value to a VM whenever that VM starts.
const autoAttachTag = "osc.fcu.eip.auto-attach"

// candidate is a control plane that can take the floating IP, and the private address to link it to.
type candidate struct {
	member
	private netip.Addr
}

func (o Options) findIP(s inventory.Snapshot) *outscale.PublicIP {
	found := s.PublicIPs.Where(func(ip *outscale.PublicIP) bool { return string(ip.ID) == o.ip || ip.Address.String() == o.ip })
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

func (a *assessment) assessFloatingIP() {
	a.Endpoint = Endpoint{Name: a.options.ip, Port: a.options.apiPort()}
	if a.ip = a.options.findIP(a.s); a.ip == nil {
		missing := network.Hop{Kind: network.HopPublicIP, Resource: a.options.ip, Problem: "the account has no such public IP", Fix: "check --control-plane-ip"}
		a.addDeadEnd(NodeToEndpoint, missing)
		a.problem("%s (osc-ccm never allocates one)", missing)
		return
	}
	a.Endpoint.Name, a.Endpoint.Address = string(a.ip.ID), a.ip.Address
	for _, m := range a.members {
		if m.running() {
			path := network.VMToPublicIP(a.s, m.VM, a.ip, a.Endpoint.Port)
			a.addPath(NodeToEndpoint, m.name(), a.ip.Address.String(), path)
			if hop, broken := path.FirstBroken(); broken && hop.Resource != string(a.ip.ID) && hop.Kind != network.HopVM {
				a.problem("%s (with a floating IP, osc-ccm changes no rule or route on the way to it)", hop)
			}
		}
	}
	if stranger := a.stranger(); stranger != "" {
		held := network.Hop{
			Kind: network.HopPublicIP, Resource: a.Endpoint.Name, Problem: fmt.Sprintf("%s is held by %s", a.ip.Address, stranger), Fix: "unlink it, or name another",
		}
		a.addDeadEnd(EndpointToControlPlane, held)
		a.problem("%s (osc-ccm never takes an IP from outside the control plane)", held)
		return
	}
	a.planHolder()
}

// stranger describes the holder of the floating IP if it is outside this control plane.
func (a *assessment) stranger() string {
	// An address that an LBU holds may look free.
	if lbus := a.s.LBUs.Where(func(l *outscale.LBU) bool { return l.PublicIP == a.ip.Address }); len(lbus) > 0 {
		return "LBU " + string(lbus[0].Name)
	}
	switch holder, _ := a.member(a.ip.VM); {
	case holder.controlPlane, a.s.Gone.Has(a.ip.VM), !a.ip.Linked && a.ip.VM == "":
		return ""
	case a.ip.VM != "":
		return fmt.Sprintf("%s, which is not known as a control plane of this cluster", a.ip.VM)
	default:
		return cmp.Or(string(a.ip.NIC), "a NAT service or an LBU")
	}
}

func (a *assessment) planHolder() {
	holder, held := a.member(a.ip.VM)
	if held && a.answers(holder) {
		a.serving = append(a.serving, holder.ID)
	}
	candidates := a.candidates()
	var why string
	switch {
	case !held:
		why = fmt.Sprintf("%s is linked to no control plane", a.ip.Address)
	case a.addOnly && holder.running():
	case a.failed.Has(holder.ID):
		why = fmt.Sprintf("holder %s failed %d probes in a row: %s", holder, failuresToAct, a.probeOf(holder))
	case a.probes == nil && !holder.running():
		why = fmt.Sprintf("holder %s is %s", holder, holder.State)
	case holder.retiring != "" && len(candidates) > 0 && candidates[0].retiring == "":
		why = fmt.Sprintf("holder %s is being retired: %s", holder, holder.retiring)
	}
	switch {
	case why != "" && len(candidates) > 0:
		to := candidates[0]
		move := change.LinkPublicIP{IP: a.ip.ID, Address: a.ip.Address, From: a.ip.VM, To: to.ID, NIC: to.NICs[0].ID, Private: to.private}
		a.planAutoAttach(to.member, a.Plan.Add(move, why+a.unprobedSuffix()))
	case why != "":
		a.problem("%s, and no other control plane can take it", why)
	default:
		a.planAutoAttach(holder, nil)
	}
}

// candidates returns the control planes that could take the floating IP now, the best first.
func (a *assessment) candidates() []candidate {
	var found []candidate
	for _, m := range a.controlPlanes {
		if m.ID == a.ip.VM || !m.running() {
			continue
		}
		private, obstacle := a.freeAddress(m)
		switch p := a.probeOf(m); {
		case obstacle != "":
			a.skipped = append(a.skipped, fmt.Sprintf("%s cannot take %s: %s", m, a.ip.Address, obstacle))
			a.warn("control plane %s", a.skipped[len(a.skipped)-1])
		case p.outcome != ready:
			a.skipped = append(a.skipped, fmt.Sprintf("%s is not known to be ready: %s", m, p))
		default:
			found = append(found, candidate{m, private})
			a.spares = append(a.spares, m.ID)
		}
	}
	// In an upgrade the newest Node is the last to be retired, so choosing it saves moves.
	slices.SortStableFunc(found, func(x, y candidate) int {
		return cmp.Or(
			lists.TrueFirst(x.retiring == "", y.retiring == ""),
			lists.TrueFirst(!a.refused.Has(x.ID), !a.refused.Has(y.ID)),
			lists.TrueFirst(a.autoAttaches(x.VM), a.autoAttaches(y.VM)),
			y.readyNodeMadeAt().Compare(x.readyNodeMadeAt()))
	})
	return found
}

func (m member) readyNodeMadeAt() time.Time {
	if m.node == nil || !kube.IsReady(m.node) {
		return time.Time{}
	}
	return m.node.CreationTimestamp.Time
}

// freeAddress returns a private address that has no public one, which a link might silently replace, or else why there is none.
func (a *assessment) freeAddress(m member) (private netip.Addr, obstacle string) {
	if hop, blocked := network.ExposureObstacle(a.s, m.Subnet); blocked {
		return private, "its subnet must route to the internet service: " + hop.String()
	}
	if len(m.NICs) == 0 {
		return private, "it is in no Net"
	}
	for _, address := range m.NICs[0].Addresses {
		if !address.Public.IsValid() || address.Public == a.ip.Address {
			return address.Private, ""
		}
	}
	return private, fmt.Sprintf("it has the public IP %s and no free secondary private IP; add one to NIC %s", network.OwnPublicIP(m.VM), m.NICs[0].ID)
}

func (a *assessment) autoAttaches(vm *outscale.VM) bool {
	return vm.Tags[autoAttachTag] == a.ip.Address.String()
}

// planAutoAttach keeps the other control planes from taking the IP back when they next start.
func (a *assessment) planAutoAttach(holder member, needs []change.StepID) {
	for _, vm := range a.s.VMs.Where(func(vm *outscale.VM) bool { return vm.ID != holder.ID && a.autoAttaches(vm) }) {
		why := fmt.Sprintf("%s may take %s from its holder when it next starts", vm.ID, a.ip.Address)
		if m, _ := a.member(vm.ID); m.controlPlane && !a.addOnly {
			a.Plan.Add(change.UntagVM{VM: vm.ID, Key: autoAttachTag, Value: vm.Tags[autoAttachTag]}, why, needs...)
		} else {
			a.warn("%s; remove its tag %s", why, autoAttachTag)
		}
	}
}
