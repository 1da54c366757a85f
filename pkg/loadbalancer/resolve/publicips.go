package resolve

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// choosePublicIP returns the address that the owner pins for an LBU, or the zero address. It never allocates one.
func (r *resolver) choosePublicIP(index int, lbu *outscale.LBU) (netip.Addr, error) {
	instance := r.desired.Instances[index]
	old := r.outgoing[index]
	switch {
	case r.Frozen.Has(model.PublicIPs):
		return model.PinnedIP(lbu), nil
	case lbu.Internal:
		return netip.Addr{}, nil
	case old != nil && r.pins(instance, old.PublicIP) && !r.pins(instance, lbu.PublicIP):
		return old.PublicIP, nil
	case instance.IP.IsSet():
		return r.namedPublicIP(instance.IP, lbu)
	case r.desired.IPPool != "":
		return r.pooledPublicIP(lbu)
	default:
		return netip.Addr{}, nil
	}
}

// pins reports whether an address is the one that an instance names, or one of its pool.
func (r *resolver) pins(instance model.Instance, address netip.Addr) bool {
	if instance.IP.IsSet() {
		return r.isAddressOf(instance.IP, address)
	}
	return r.cloud.PublicIPs.Any(func(ip *outscale.PublicIP) bool { return r.isInPool(ip) && ip.Address == address })
}

func (r *resolver) isInPool(ip *outscale.PublicIP) bool {
	return r.desired.IPPool != "" && ip.Tags[cluster.TagIPPool] == r.desired.IPPool
}

func (r *resolver) namedPublicIP(named model.PublicIP, lbu *outscale.LBU) (netip.Addr, error) {
	if r.isAddressOf(named, lbu.PublicIP) {
		return lbu.PublicIP, nil
	}
	found := r.cloud.PublicIPs.Where(named.Is)
	if len(found) == 0 {
		return netip.Addr{}, fmt.Errorf("public IP %s is not allocated in this account; allocate one, and name "+
			"it in the annotation osc-load-balancer-ip-id or in spec.loadBalancerIP", named)
	}
	if holder := r.holderOf(found[0], true); holder != "" {
		return netip.Addr{}, fmt.Errorf("public IP %s is in use elsewhere, by %s; free it or name another",
			named, holder)
	}
	return found[0].Address, nil
}

func (r *resolver) pooledPublicIP(lbu *outscale.LBU) (netip.Addr, error) {
	pool := r.desired.IPPool
	var free []netip.Addr
	for _, ip := range r.cloud.PublicIPs.Where(r.isInPool) {
		if ip.Address == lbu.PublicIP {
			return ip.Address, nil
		}
		if r.holderOf(ip, false) == "" {
			free = append(free, ip.Address)
		}
	}
	if len(free) == 0 {
		return netip.Addr{}, fmt.Errorf(
			"IP pool %q has no free address; give one more public IP the tag %s=%[1]s", pool, cluster.TagIPPool)
	}
	for _, address := range free {
		if slices.Contains(r.Owner.Pins, address) {
			return address, nil
		}
	}
	// Services that draw from a pool at once start at different places. Whoever loses a race picks again.
	hash := fnv.New32a()
	hash.Write([]byte(lbu.Name))
	return free[int(hash.Sum32())%len(free)], nil
}

// isAddressOf reports whether an id or a value names an address.
func (r *resolver) isAddressOf(named model.PublicIP, address netip.Addr) bool {
	if !address.IsValid() {
		return false
	}
	if ip := r.cloud.PublicIPs[named.ID]; ip != nil {
		return ip.Address == address
	}
	return named.Address == address
}

// holderOf says who has an address or a claim on it, or returns "". named is true if the owner asks for this very one.
func (r *resolver) holderOf(ip *outscale.PublicIP, named bool) string {
	if lbus := r.cloud.LBUs.Where(func(l *outscale.LBU) bool { return l.PublicIP == ip.Address }); len(lbus) > 0 {
		if service := lbus[0].Tags.Service(); service != "" {
			return fmt.Sprintf("LBU %s of %s", lbus[0].Name, service)
		}
		return "LBU " + string(lbus[0].Name)
	}
	for _, claim := range r.actual.Others.Claims {
		if claim.IP.Is(ip) && (claim.Prior || !named) {
			return claim.Holder
		}
	}
	if slices.ContainsFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.PinnedIP == ip.Address }) {
		return "another LBU of this Service"
	}
	// An address that has just left an outgoing LBU may still show as linked.
	isMoving := len(r.Owner.Transitions) > 0 && slices.Contains(r.Owner.Pins, ip.Address) && ip.VM == "" && ip.NIC == ""
	if ip.Linked && !isMoving {
		return cmp.Or(string(ip.VM), string(ip.NIC), "a NAT service or an LBU")
	}
	return ""
}
