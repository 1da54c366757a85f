package controlplane

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// autoAttachTag makes the cloud link the address in the tag's value to a VM, each time that the VM starts.
const autoAttachTag = "osc.fcu.eip.auto-attach"

// floatingIPTarget is the floating IP, and where it should be.
type floatingIPTarget struct {
	*outscale.PublicIP
	// foreignHolder describes the holder if it is not one of our control planes. The IP is then left where it is,
	// and the other fields are empty.
	foreignHolder string
	// whyMove says why the IP should move. It is empty if the IP should stay.
	whyMove string
	// candidates has the other control planes that could take the IP now, the best one first.
	candidates []candidate
	// skipped says why each of the other running control planes could not.
	skipped []string
	// unfit has those of the reasons in skipped that need a change to the VM or to its subnet.
	unfit []string
}

// candidate is a control plane that can take the floating IP.
type candidate struct {
	member
	// privateIP is the address that the floating IP would be linked to.
	privateIP netip.Addr
}

func (t *targetState) resolveFloatingIP(options Options, cloud inventory.Snapshot, known facts) {
	ip := options.findIP(cloud)
	if ip == nil {
		t.endpoint = Endpoint{Name: options.ip, Port: t.apiPort}
		t.notFound = network.Hop{
			Kind:     network.HopPublicIP,
			Resource: options.ip,
			Problem:  "the account has no such public IP",
			Fix:      "check --control-plane-ip",
		}
		return
	}

	t.endpoint = Endpoint{Name: string(ip.ID), Address: ip.Address, Port: t.apiPort}
	t.floatingIP = &floatingIPTarget{PublicIP: ip, foreignHolder: t.findForeignHolder(ip, cloud)}
	if t.floatingIP.foreignHolder != "" {
		return
	}
	t.floatingIP.findCandidates(t.controlPlanes, cloud)
	t.floatingIP.sortCandidates(known.refusedIP)
	t.floatingIP.whyMove = t.whyMoveIP(known.failing)
}

func (t targetState) findForeignHolder(ip *outscale.PublicIP, cloud inventory.Snapshot) string {
	// The API may show an IP as free although an LBU has it.
	lbus := cloud.LBUs.Where(func(lbu *outscale.LBU) bool { return lbu.PublicIP == ip.Address })
	isFree := !ip.Linked && ip.VM == ""
	switch {
	case len(lbus) > 0:
		return "LBU " + string(lbus[0].Name)
	case isFree, t.isControlPlane(ip.VM), cloud.Gone.Has(ip.VM):
		return ""
	case ip.VM != "":
		return fmt.Sprintf("%s, which is not known as a control plane of this cluster", ip.VM)
	case ip.NIC != "":
		return string(ip.NIC)
	default:
		return "a NAT service or an LBU"
	}
}

func (t targetState) whyMoveIP(failing sets.Set[cluster.VMID]) string {
	ip := t.floatingIP
	holder, isHeld := t.member(ip.VM)
	hasSuccessor := len(ip.candidates) > 0 && !ip.candidates[0].leaving
	switch {
	case !isHeld:
		return fmt.Sprintf("%s is linked to no control plane", ip.Address)
	case t.addOnly && holder.running():
		// Several guards that disagree would pass the IP back and forth.
		return ""
	case failing.Has(holder.ID):
		return fmt.Sprintf("holder %s failed %d probes in a row: %s", holder, failuresToAct, holder.probe)
	case t.assumeReady && !holder.running():
		return fmt.Sprintf("holder %s is %s", holder, holder.State)
	case holder.leaving && hasSuccessor:
		return fmt.Sprintf("holder %s is leaving", holder)
	default:
		return ""
	}
}

func (ip *floatingIPTarget) findCandidates(controlPlanes []member, cloud inventory.Snapshot) {
	for _, vm := range controlPlanes {
		if vm.ID == ip.VM || !vm.running() {
			continue
		}
		privateIP, err := ip.findFreePrivateIP(vm, cloud)
		switch {
		case err != nil:
			reason := fmt.Sprintf("%s cannot take %s: %v", vm, ip.Address, err)
			ip.skipped = append(ip.skipped, reason)
			ip.unfit = append(ip.unfit, reason)
		case vm.probe.outcome != ready:
			ip.skipped = append(ip.skipped, fmt.Sprintf("%s is not known to be ready: %s", vm, vm.probe))
		default:
			ip.candidates = append(ip.candidates, candidate{member: vm, privateIP: privateIP})
		}
	}
}

// findFreePrivateIP returns a private IP of a VM that has no other public IP, because a link might replace that one.
func (ip *floatingIPTarget) findFreePrivateIP(vm member, cloud inventory.Snapshot) (netip.Addr, error) {
	if hop, blocked := network.ExposureObstacle(cloud, vm.Subnet); blocked {
		return netip.Addr{}, fmt.Errorf("its subnet must route to the internet service: %s", hop)
	}
	if len(vm.NICs) == 0 {
		return netip.Addr{}, errors.New("it is in no Net")
	}
	for _, address := range vm.NICs[0].Addresses {
		if !address.Public.IsValid() || address.Public == ip.Address {
			return address.Private, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("it has the public IP %s and no free secondary private IP; add one to NIC %s",
		network.OwnPublicIP(vm.VM), vm.NICs[0].ID)
}

func (ip *floatingIPTarget) sortCandidates(refused sets.Set[cluster.VMID]) {
	slices.SortStableFunc(ip.candidates, func(a, b candidate) int {
		return cmp.Or(
			lists.TrueFirst(!a.leaving, !b.leaving),
			lists.TrueFirst(!refused.Has(a.ID), !refused.Has(b.ID)),
			lists.TrueFirst(ip.autoAttachesTo(a.VM), ip.autoAttachesTo(b.VM)),
			// An upgrade retires the newest Node last, so choosing it saves moves.
			readyNodeCreatedAt(b.node).Compare(readyNodeCreatedAt(a.node)),
		)
	})
}

func (ip *floatingIPTarget) autoAttachesTo(vm *outscale.VM) bool {
	return vm.Tags[autoAttachTag] == ip.Address.String()
}

// readyNodeCreatedAt returns the zero time for a Node that is absent or not Ready.
func readyNodeCreatedAt(node *v1.Node) time.Time {
	if node == nil || !kube.IsReady(node) {
		return time.Time{}
	}
	return node.CreationTimestamp.Time
}
