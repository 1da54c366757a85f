package planner

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// assign pairs each wanted instance with its LBU, or nil, and returns the LBUs that are left over.
// An LBU whose name is no longer asked for still fills a free place: it is never replaced to satisfy an edit.
func (p *planner) assign() (assigned, surplus []*outscale.LBU) {
	owner, instances, lbus := p.want.Owner, p.want.Instances, p.owned.LBUs
	position := func(l *outscale.LBU) int {
		if i := indexOf(owner.Published, l); i >= 0 {
			return i
		}
		return len(owner.Published)
	}
	surplus = slices.Clone(lbus)
	slices.SortStableFunc(surplus, func(a, b *outscale.LBU) int { return position(a) - position(b) })
	assigned = make([]*outscale.LBU, len(instances))
	fill := func(fits func(Instance, *outscale.LBU) bool) {
		for i, instance := range instances {
			if j := slices.IndexFunc(surplus, func(l *outscale.LBU) bool { return fits(instance, l) }); assigned[i] == nil && j >= 0 {
				assigned[i] = surplus[j]
				surplus = slices.Delete(surplus, j, j+1)
			}
		}
	}
	// Clients know the published addresses, so an unpublished LBU that happens to have a wanted name must not displace one.
	crowded := len(lbus) > len(instances)
	// What the user has set counts before a derived name, which only says where in the list an LBU was at first.
	for _, fits := range []func(Instance, *outscale.LBU) bool{
		func(i Instance, l *outscale.LBU) bool { return p.want.Named && slices.Contains(i.Names, l.Name) },
		func(i Instance, l *outscale.LBU) bool {
			return i.Subnet == l.Subnet && slices.Contains(i.Names, l.Name)
		},
		func(i Instance, l *outscale.LBU) bool { return i.Subnet == l.Subnet },
		func(i Instance, l *outscale.LBU) bool { return i.Subnet == "" && i.Zone != "" && i.Zone == p.zoneOf(l) },
		func(i Instance, l *outscale.LBU) bool { return p.pins(i.IP, l.PublicIP) },
		func(i Instance, l *outscale.LBU) bool { return slices.Contains(i.Names, l.Name) },
	} {
		fill(func(i Instance, l *outscale.LBU) bool {
			return fits(i, l) && (!crowded || owner.publishes(l) || l.Tags.Has(cluster.TagServiceUID) && p.asksFor(i, l))
		})
	}
	fill(func(_ Instance, l *outscale.LBU) bool { return owner.publishes(l) })
	fill(func(i Instance, l *outscale.LBU) bool { return slices.Contains(i.Names, l.Name) })
	fill(func(Instance, *outscale.LBU) bool { return true })
	return assigned, surplus
}

// asksFor reports whether an instance names the place or the address of an LBU.
func (p *planner) asksFor(i Instance, l *outscale.LBU) bool {
	return i.Subnet == l.Subnet || i.Subnet == "" && i.Zone != "" && i.Zone == p.zoneOf(l) || p.pins(i.IP, l.PublicIP)
}

// checkSurplus freezes the instances if one asks for the name of one LBU and the subnet of another, which would be deleted.
func (p *planner) checkSurplus() {
	assigned, surplus := p.assign()
	for i, instance := range p.want.Instances {
		for _, lbu := range surplus {
			if instance.Subnet == lbu.Subnet && assigned[i].Subnet != lbu.Subnet && p.want.Owner.publishes(lbu) {
				p.note(NotApplied, "the Service asks for fewer LBUs, with the name of %s and the subnet of %s, so both stay; make the two annotations agree",
					assigned[i].Name, lbu.Name)
				p.want.Frozen |= Instances
			}
		}
	}
}

// checkFixed names the edits that the cloud cannot make.
func (p *planner) checkFixed(t *target) {
	name := t.lbu.Name
	keepsName := !p.want.Named && (p.want.Owner.ID.Derives(name) || p.want.asksForName(name) || t.isNew || p.want.Owner.Share != "" || t.lbu.Tags.Has(tagTakenFrom))
	if len(t.Names) > 0 && !slices.Contains(t.Names, name) && !keepsName {
		p.note(NotApplied, "the Service asks for the name %s, but its LBU is %s. %s", t.Names[0], name, editRemedy)
	}
	if p.want.Internal && !t.lbu.Internal {
		p.note(NotApplied, "the Service asks for an internal LBU, but %s is internet-facing, so it is still public. "+
			"To close it now, set spec.loadBalancerSourceRanges. %s", name, editRemedy)
	} else if t.lbu.Internal != p.want.Internal {
		p.note(NotApplied, "the Service asks for an internet-facing LBU, but %s is internal. %s", name, editRemedy)
	}
	if t.Subnet != "" && t.Subnet != t.lbu.Subnet {
		p.note(NotApplied, "the Service asks for subnet %s, but LBU %s is in %s. %s", t.Subnet, name, t.lbu.Subnet, editRemedy)
	}
	if zone := p.zoneOf(t.lbu); t.Subnet == "" && t.Zone != "" && zone != "" && zone != t.Zone {
		p.note(PoorPlacement, "the Service prefers subregion %s, but LBU %s is in %s and cannot move; a new Service gets there if %[1]s has a fitting subnet",
			t.Zone, name, zone)
	}
}
