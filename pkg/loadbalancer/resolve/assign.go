package resolve

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// pairing says whether an LBU suits an instance.
type pairing func(model.Instance, *outscale.LBU) bool

// assign pairs each instance with its LBU, or with nil, and returns the LBUs that are left over. An LBU whose name is
// no longer asked for still fills a free place: it is never replaced to satisfy an edit.
func (r *resolver) assign() (assigned, surplus []*outscale.LBU) {
	published := r.Owner.Published
	position := func(lbu *outscale.LBU) int {
		if i := published.IndexOf(lbu); i >= 0 {
			return i
		}
		return len(published)
	}
	surplus = slices.Clone(r.owned.LBUs)
	slices.SortStableFunc(surplus, func(a, b *outscale.LBU) int { return position(a) - position(b) })

	assigned = make([]*outscale.LBU, len(r.desired.Instances))
	for _, suits := range r.pairings() {
		for i, instance := range r.desired.Instances {
			j := slices.IndexFunc(surplus, func(lbu *outscale.LBU) bool { return suits(instance, lbu) })
			if assigned[i] == nil && j >= 0 {
				assigned[i] = surplus[j]
				surplus = slices.Delete(surplus, j, j+1)
			}
		}
	}
	return assigned, surplus
}

// pairings returns the reasons to pair an LBU with an instance, from the strongest to the weakest. What the user has
// set counts before a derived name, which only says where in the list an LBU was at first.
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
	isAny := func(model.Instance, *outscale.LBU) bool { return true }

	// Clients know the published addresses. So if some LBU must go, an unpublished one displaces a published one only
	// if the instance names its place or its address.
	mayStay := func(i model.Instance, l *outscale.LBU) bool {
		if len(r.owned.LBUs) <= len(r.desired.Instances) || isPublished(i, l) {
			return true
		}
		return l.Tags.Has(cluster.TagServiceUID) && (isInSubnet(i, l) || isInZone(i, l) || hasIP(i, l))
	}

	var all []pairing
	for _, suits := range []pairing{hasChosenName, hasSubnetAndName, isInSubnet, isInZone, hasIP, hasName} {
		all = append(all, func(i model.Instance, l *outscale.LBU) bool { return suits(i, l) && mayStay(i, l) })
	}
	return append(all, isPublished, hasName, isAny)
}

// checkSurplus freezes the instances if one has the name of one LBU and the subnet of another, which would be deleted.
func (r *resolver) checkSurplus() {
	if len(r.owned.LBUs) <= len(r.desired.Instances) || r.Frozen.Has(model.Instances) {
		return
	}
	assigned, surplus := r.assign()
	for i, instance := range r.desired.Instances {
		for _, lbu := range surplus {
			if instance.Subnet == lbu.Subnet && assigned[i].Subnet != lbu.Subnet && r.Owner.Published.Has(lbu) {
				r.Notes.Add(model.NotApplied, "the Service asks for fewer LBUs, with the name of %s and the subnet "+
					"of %s, so both stay; make the two annotations agree", assigned[i].Name, lbu.Name)
				r.Frozen |= model.Instances
			}
		}
	}
}
