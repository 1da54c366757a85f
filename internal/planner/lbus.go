package planner

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

const editRemedy = "The cloud cannot change that, so the LBU keeps serving as it is; undo the edit, or make a new Service and move the clients over"

// chooseTargets settles which LBUs there will be and which group they get, and returns the LBUs that are left over.
// An instance that cannot be had does not hold back the others.
func (p *planner) chooseTargets() (surplus []*outscale.LBU) {
	for _, id := range p.want.Groups {
		if p.cloud.Groups[id] == nil && !p.want.Frozen.Has(Groups) {
			p.note(Blocked, "security group %s does not exist in the cluster's Net; correct the annotation or the cloud-config that names it", id)
			p.want.Frozen |= Groups
		}
	}
	if !p.want.Frozen.Has(Instances) {
		var assigned []*outscale.LBU
		assigned, surplus = assign(p.want.Owner, p.want.Instances, p.owned.LBUs)
		for i, instance := range p.want.Instances {
			p.chooseTarget(&target{Instance: instance, index: i, lbu: assigned[i], isNew: assigned[i] == nil})
		}
		p.checkSpread()
		p.matched = true
	} else {
		for i, lbu := range p.owned.LBUs {
			p.targets = append(p.targets, &target{index: i, lbu: lbu})
		}
		p.want.Frozen |= PublicIPs
	}
	if len(p.targets) > 0 && !p.planGroup() {
		p.targets = slices.DeleteFunc(p.targets, func(t *target) bool { return t.isNew })
		p.want.Frozen |= Groups | Sources
	}
	for _, t := range p.targets {
		if !t.isNew {
			p.LBUs = append(p.LBUs, t.lbu)
		}
	}
	return surplus
}

func (p *planner) chooseTarget(t *target) {
	if t.isNew && !p.describeNewLBU(t) {
		p.postpone(t.item(Instances))
		return
	}
	var err error
	if t.publicIP, err = p.choosePublicIP(t); err != nil {
		p.note(Blocked, "%v", err)
		p.postpone(t.item(PublicIPs))
		if t.isNew {
			p.postpone(t.item(Instances))
			return
		}
		t.publicIP = pinnedIP(t.lbu)
	}
	if t.isNew && p.want.HeldBy != "" && p.isRepair(plan.CreateLBU{LBU: *t.lbu}, t.item(Instances)) {
		p.planCreation(t)
		return
	}
	p.checkFixed(t)
	p.checkRoute(t.lbu)
	p.targets = append(p.targets, t)
}

// describeNewLBU fills in a target that does not exist yet, and reports whether it can be created now.
func (p *planner) describeNewLBU(t *target) bool {
	if len(t.Names) == 0 || len(p.want.Ports) == 0 || p.exposureInDoubt() {
		return false
	}
	name := t.Names[0]
	// The address and the name of an LBU that is being deleted are still taken.
	if i := slices.IndexFunc(p.owned.Deleting, func(l *outscale.LBU) bool { return slices.Contains(t.Names, l.Name) }); i >= 0 {
		p.Waiting = p.owned.Deleting[i].Name
		return false
	}
	if other := p.cloud.LBUs[name]; other != nil && other.State == outscale.LBUDeleting {
		p.Waiting = name
		return false
	} else if other != nil {
		p.note(Blocked, "LBU %s exists and is not this Service's (%s), so it is left alone; choose another name with the annotation osc-load-balancer-name",
			name, p.describeOwner(other))
		return false
	}
	subnet, err := p.chooseSubnet(t.Instance)
	if err != nil {
		p.note(Blocked, "%v", err)
		return false
	}
	t.lbu = &outscale.LBU{Name: name, Internal: p.want.Internal, Net: subnet.Net, Subnet: subnet.ID, Listeners: listenersOf(p.want.Ports)}
	return true
}

// exposureInDoubt reports whether a new LBU might admit clients, or have an address, that nobody asked for.
func (p *planner) exposureInDoubt() bool {
	return p.want.Frozen.Has(Groups | PublicIPs | Listeners | Sources)
}

// assign pairs each wanted instance with its LBU, or nil, and returns the LBUs that are left over.
// An LBU whose name is no longer asked for still fills a free place: it is never replaced to satisfy an edit.
func assign(owner Owner, instances []Instance, lbus []*outscale.LBU) (assigned, surplus []*outscale.LBU) {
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
	fill(func(i Instance, l *outscale.LBU) bool {
		return slices.Contains(i.Names, l.Name) && (!crowded || owner.publishes(l))
	})
	fill(func(_ Instance, l *outscale.LBU) bool { return owner.publishes(l) })
	fill(func(i Instance, l *outscale.LBU) bool { return slices.Contains(i.Names, l.Name) })
	fill(func(Instance, *outscale.LBU) bool { return true })
	return assigned, surplus
}

func (p *planner) checkFixed(t *target) {
	name := t.lbu.Name
	if len(t.Names) > 0 && !slices.Contains(t.Names, name) {
		p.note(NotApplied, "the Service asks for the name %s, but its LBU is %s. %s", t.Names[0], name, editRemedy)
	}
	if t.lbu.Internal != p.want.Internal {
		kinds := map[bool]string{true: "internal", false: "internet-facing"}
		p.note(NotApplied, "the Service asks for an %s LBU, but %s is %s. %s", kinds[p.want.Internal], name, kinds[t.lbu.Internal], editRemedy)
	}
	if t.Subnet != "" && t.Subnet != t.lbu.Subnet {
		p.note(NotApplied, "the Service asks for subnet %s, but LBU %s is in %s. %s", t.Subnet, name, t.lbu.Subnet, editRemedy)
	}
	if zone := p.zoneOf(t.lbu); t.Subnet == "" && t.Zone != "" && zone != "" && zone != t.Zone {
		p.note(PoorPlacement, "the Service prefers subregion %s, but LBU %s is in %s and cannot move; a new Service gets there if %[1]s has a fitting subnet", t.Zone, name, zone)
	}
}

// planCreations creates LBUs as early as it can, since they take longest. Their group admits nobody until later steps.
func (p *planner) planCreations() {
	for _, t := range p.targets {
		t.groups, t.ports = p.groupsOf(t), p.portsOf(t)
		switch name := t.lbu.Name; {
		case t.isNew:
			t.lbu.Groups, t.lbu.PublicIP = t.groups, t.publicIP
			t.lbu.Tags = p.wantedTags(t).With(p.cloud.Cluster.Tags())
			t.exists = p.planCreation(t)
			p.History.edits[item{setup, string(name)}] = true
		case t.lbu.Starting():
			p.postpone(item{setup, string(name)})
		}
	}
}

func (p *planner) planCreation(t *target) []plan.StepID {
	return p.add(t.item(Instances), plan.CreateLBU{LBU: *t.lbu}, fmt.Sprintf("LBU %s does not exist", t.lbu.Name), p.groupExists...)
}

// planSurplus deletes the LBUs beyond the wanted number. One that Outscale's CCM abandoned may still have clients, and goes only with the Service.
func (p *planner) planSurplus(surplus []*outscale.LBU) (deleted []plan.StepID) {
	for _, lbu := range surplus {
		published := p.want.Owner.publishes(lbu)
		if published {
			p.LBUs = append(p.LBUs, lbu)
		}
		switch {
		case !lbu.Tags.Has(cluster.TagServiceUID) && !published:
			p.note(LeftBehind, "LBU %s was made for this Service but is not in its status, so it is left as it is; delete it if nothing uses it", lbu.Name)
		case p.keepsInherited(lbu):
			p.noteKept("LBU %s is one more than the Service asks for", lbu.Name)
			p.planBackends(&target{lbu: lbu}, nodeRules{}, nil)
		default:
			deleted = append(deleted, p.add(item{Instances, "count"}, plan.DeleteLBU{LBU: lbu.Name}, "the Service asks for fewer LBUs")...)
		}
	}
	return deleted
}
