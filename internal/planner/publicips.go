package planner

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// choosePublicIP returns the address that the Service pins for an LBU, or the zero address. It never allocates one.
func (p *planner) choosePublicIP(t *target) (netip.Addr, error) {
	named := t.IP != PublicIP{}
	if t.lbu.Internal || p.want.Frozen.Has(PublicIPs) || !named && p.want.IPPool == "" {
		return netip.Addr{}, nil
	}
	if named && t.IP.Address.IsValid() && t.IP.Address == t.lbu.PublicIP {
		return t.lbu.PublicIP, nil
	}
	fitting := p.cloud.PublicIPs.Where(func(ip *outscale.PublicIP) bool {
		if named {
			return t.IP.names(ip)
		}
		return ip.Tags[cluster.TagIPPool] == p.want.IPPool
	})
	if slices.ContainsFunc(fitting, func(ip *outscale.PublicIP) bool { return ip.Address == t.lbu.PublicIP }) {
		return t.lbu.PublicIP, nil
	}
	free := lists.Select(fitting, func(ip *outscale.PublicIP) bool { return p.holderOf(ip, named) == "" })
	switch {
	case len(free) > 0:
		// Services that draw from a pool at once start at different places. Whoever loses a race picks again.
		hash := fnv.New32a()
		hash.Write([]byte(t.lbu.Name))
		return free[int(hash.Sum32())%len(free)].Address, nil
	case !named:
		return netip.Addr{}, fmt.Errorf("IP pool %q has no free address; tag one more public IP %s=%[1]s", p.want.IPPool, cluster.TagIPPool)
	case len(fitting) == 0:
		return netip.Addr{}, fmt.Errorf("public IP %s is not allocated in this account; allocate one and name that", t.IP)
	default:
		return netip.Addr{}, fmt.Errorf("public IP %s is in use elsewhere, by %s; free it or name another", t.IP, p.holderOf(fitting[0], true))
	}
}

// Claim is a public IP that is meant for another Service, or for the kube-api, even while nothing has it.
type Claim struct {
	IP     PublicIP
	Holder string
	// Prior is false for a claim that yields to an owner who names the same address. It still keeps it out of pools.
	Prior bool
}

func (ip PublicIP) names(other *outscale.PublicIP) bool {
	return ip.ID == other.ID || ip.Address == other.Address
}

func (p *planner) pins(pin PublicIP, address netip.Addr) bool {
	return address.IsValid() && (pin.Address == address || p.cloud.PublicIPs[pin.ID] != nil && p.cloud.PublicIPs[pin.ID].Address == address)
}

// holderOf says who has an address, or a claim on it, or returns "".
func (p *planner) holderOf(ip *outscale.PublicIP, named bool) string {
	for _, lbu := range p.cloud.LBUs.Where(func(l *outscale.LBU) bool { return l.PublicIP == ip.Address }) {
		return strings.TrimSuffix(fmt.Sprintf("LBU %s of %s", lbu.Name, lbu.Tags.Service()), " of ")
	}
	for _, claim := range p.observed.Others.Claims {
		if claim.IP.names(ip) && (claim.Prior || !named) {
			return claim.Holder
		}
	}
	switch {
	case slices.ContainsFunc(p.targets, func(t *target) bool { return t.publicIP == ip.Address }):
		return "another LBU of this Service"
	case ip.Linked:
		return cmp.Or(string(ip.VM), string(ip.NIC), "a NAT service or an LBU")
	default:
		return ""
	}
}

// PinnedIPs returns the addresses that the owner has, and has asked for.
func (r Result) PinnedIPs() []netip.Addr {
	return lists.Select(lists.Map(r.LBUs, pinnedIP), netip.Addr.IsValid)
}

// planPublicIP moves an LBU to the address that the Service pins, and off one that it pinned before.
// An address that someone else gave the LBU is left alone.
func (p *planner) planPublicIP(t *target) []change.StepID {
	have := t.lbu.PublicIP
	if p.want.Frozen.Has(PublicIPs) {
		t.publicIP = pinnedIP(t.lbu)
	}
	unpinned := !t.publicIP.IsValid() && pinnedIP(t.lbu).IsValid()
	if t.isNew || t.lbu.Starting() || !unpinned && (!t.publicIP.IsValid() || t.publicIP == have) {
		return nil
	}
	if p.keepsInherited(t.lbu) {
		p.noteKept("LBU %s has the public IP %s, not %s", t.lbu.Name, have, t.publicIP)
		t.publicIP = netip.Addr{}
		return nil
	}
	return p.add(t.item(PublicIPs), change.SetPublicIP{LBU: t.lbu.Name, From: have, To: t.publicIP}, fmt.Sprintf("LBU %s has the public IP %s", t.lbu.Name, have))
}

// pinnedIP returns an LBU's address if its owner asked for it. One that Outscale chose is never a pin.
func pinnedIP(lbu *outscale.LBU) netip.Addr {
	if lbu.Tags[tagPinnedIP] == lbu.PublicIP.String() {
		return lbu.PublicIP
	}
	return netip.Addr{}
}
