package resolve

import (
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// pairing says whether an LBU suits an instance.
type pairing func(model.Instance, *outscale.LBU) bool

// assign pairs each instance with an LBU that fits it, or with nil, and returns the LBUs that are left over. An LBU
// whose name is no longer asked for still fills a free place: it is never replaced for its name.
func (r *resolver) assign() (assigned, rest []*outscale.LBU) {
	assigned, rest = r.pair(r.owned.LBUs, r.fits)

	// An LBU that was replaced and fits again shows that the edit was undone, so it gets its place back.
	for j, old := range rest {
		transition := r.Owner.Transitions.Of(old.Name)
		i := positionOf(transition.Successor, assigned)
		if transition.Phase == model.Retiring && !r.hasRetired(old) && i >= 0 && r.fits(i, old) {
			rest[j] = assigned[i]
			assigned[i] = old
		}
	}
	return assigned, rest
}

// positionOf returns the position of the instance that has an LBU, or -1.
func positionOf(name cluster.LBUName, assigned []*outscale.LBU) int {
	return slices.IndexFunc(assigned, func(lbu *outscale.LBU) bool { return lbu != nil && lbu.Name == name })
}

// pair gives each instance the best of some LBUs that is allowed for its position, or nil. It also returns the others.
func (r *resolver) pair(
	lbus []*outscale.LBU, isAllowed func(index int, lbu *outscale.LBU) bool,
) (paired, rest []*outscale.LBU) {
	published := r.Owner.Published
	position := func(lbu *outscale.LBU) int {
		if i := published.IndexOf(lbu); i >= 0 {
			return i
		}
		return len(published)
	}
	rest = slices.Clone(lbus)
	slices.SortStableFunc(rest, func(a, b *outscale.LBU) int { return position(a) - position(b) })

	paired = make([]*outscale.LBU, len(r.desired.Instances))
	for _, suits := range r.pairings() {
		for i, instance := range r.desired.Instances {
			if paired[i] != nil {
				continue
			}
			j := slices.IndexFunc(rest, func(l *outscale.LBU) bool { return suits(instance, l) && isAllowed(i, l) })
			if j >= 0 {
				paired[i] = rest[j]
				rest = slices.Delete(rest, j, j+1)
			}
		}
	}
	return paired, rest
}

// fits reports whether an LBU can serve the instance at a position without being replaced.
func (r *resolver) fits(index int, lbu *outscale.LBU) bool {
	instance := r.desired.Instances[index]
	if r.differences(instance, lbu)&^r.MayKeep != 0 {
		return false
	}
	// Two LBUs cannot exchange their public IPs in place, so each is replaced.
	if r.wouldExchangeIPs(instance, lbu) && !r.MayKeep.Has(model.PublicIPs|model.Place) {
		return false
	}
	// The name that the Service has chosen for one instance does not pass to another.
	hasName := func(other model.Instance) bool { return slices.Contains(other.Names, lbu.Name) }
	return !r.desired.Named || hasName(instance) || !slices.ContainsFunc(r.desired.Instances, hasName)
}

// wouldExchangeIPs reports whether an LBU has the public IP of another instance, and another LBU has this instance's.
func (r *resolver) wouldExchangeIPs(instance model.Instance, lbu *outscale.LBU) bool {
	hasOthersIP := slices.ContainsFunc(r.desired.Instances, func(other model.Instance) bool {
		return other.IP != instance.IP && r.isAddressOf(other.IP, lbu.PublicIP)
	})
	hasThisIP := func(other *outscale.LBU) bool { return r.isAddressOf(instance.IP, other.PublicIP) }
	return hasOthersIP && slices.ContainsFunc(r.owned.LBUs, hasThisIP)
}

// differences returns how an LBU differs from an instance in what only a new LBU can change.
func (r *resolver) differences(instance model.Instance, lbu *outscale.LBU) model.Settings {
	var settings model.Settings
	if lbu.Internal != r.Internal {
		settings |= model.Type
	}
	// A subregion is only preferred. If the LBU was put elsewhere from the start, nothing has been edited.
	wasAskedBefore := slices.Contains(strings.Fields(lbu.Tags[model.TagAskedZones]), string(instance.Zone))
	isInOtherSubnet := instance.Subnet != "" && instance.Subnet != lbu.Subnet
	if isInOtherSubnet || r.isInOtherZone(instance, lbu) && !wasAskedBefore {
		settings |= model.Place
	}
	return settings
}

func (r *resolver) isInOtherZone(instance model.Instance, lbu *outscale.LBU) bool {
	zone := r.zoneOf(lbu)
	return instance.Subnet == "" && instance.Zone != "" && zone != "" && zone != instance.Zone
}

// pairings returns the reasons to pair an LBU with an instance, from the strongest to the weakest. Each is tried
// for all instances before the next one. If a reason suits several LBUs, the one that is first in the status wins.
func (r *resolver) pairings() []pairing {
	hasName := func(i model.Instance, l *outscale.LBU) bool { return slices.Contains(i.Names, l.Name) }
	hasChosenName := func(i model.Instance, l *outscale.LBU) bool { return r.desired.Named && hasName(i, l) }
	isInSubnet := func(i model.Instance, l *outscale.LBU) bool { return i.Subnet == l.Subnet }
	hasSubnetAndName := func(i model.Instance, l *outscale.LBU) bool { return isInSubnet(i, l) && hasName(i, l) }
	isInZone := func(i model.Instance, l *outscale.LBU) bool {
		return i.Subnet == "" && i.Zone != "" && i.Zone == r.zoneOf(l)
	}
	hasIP := func(i model.Instance, l *outscale.LBU) bool { return r.isAddressOf(i.IP, l.PublicIP) }
	isPublished := func(_ model.Instance, l *outscale.LBU) bool { return r.Owner.Published.Has(l) }
	hasSuffixedName := func(i model.Instance, l *outscale.LBU) bool {
		isReplacement := i.HasName(l.Name) && !hasName(i, l)
		return r.desired.Named && isReplacement && r.Owner.Transitions.Of(l.Name).Phase != model.Retiring
	}
	isAny := func(model.Instance, *outscale.LBU) bool { return true }

	// If some LBU must go, prefer the published ones, unless the instance names the other's subnet, subregion or IP.
	mayStay := func(i model.Instance, l *outscale.LBU) bool {
		if len(r.owned.LBUs) <= len(r.desired.Instances) || isPublished(i, l) {
			return true
		}
		return l.Tags.Has(cluster.TagServiceUID) && (isInSubnet(i, l) || isInZone(i, l) || hasIP(i, l))
	}

	ifItMayStay := func(suits pairing) pairing {
		return func(i model.Instance, l *outscale.LBU) bool { return suits(i, l) && mayStay(i, l) }
	}

	return []pairing{
		// The Service names the LBU, or the LBU has replaced one of that name.
		ifItMayStay(hasChosenName),
		hasSuffixedName,
		// The Service names its place or its address.
		ifItMayStay(hasSubnetAndName),
		ifItMayStay(isInSubnet),
		ifItMayStay(isInZone),
		ifItMayStay(hasIP),
		// Its name was derived from this position.
		ifItMayStay(hasName),
		// Any LBU is better than a new one, and one that clients use is best.
		isPublished,
		hasName,
		isAny,
	}
}

// checkSurplus freezes the instances if one has the name of one LBU and the subnet of another, so that one of the two
// addresses would go by accident.
func (r *resolver) checkSurplus() {
	if len(r.owned.LBUs) <= len(r.desired.Instances) || r.Frozen.Has(model.Instances) || !r.desired.Named {
		return
	}
	assigned, rest := r.assign()
	for i, instance := range r.desired.Instances {
		inSubnet := assigned[i]
		isPublished := inSubnet != nil && r.Owner.Published.Has(inSubnet)
		if instance.Subnet == "" || !isPublished || instance.HasName(inSubnet.Name) {
			continue
		}
		for _, named := range rest {
			if slices.Contains(instance.Names, named.Name) && r.Owner.Published.Has(named) {
				r.Notes.Add(model.NotApplied, "the Service asks for fewer LBUs, but osc-load-balancer-name names "+
					"LBU %s, and osc-load-balancer-subnet-id names the subnet of LBU %s. Both go on serving; make "+
					"the two annotations name the same LBU", named.Name, inSubnet.Name)
				r.Frozen |= model.Instances
			}
		}
	}
}
