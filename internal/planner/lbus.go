package planner

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const editRemedy = "The cloud cannot change that, so the LBU keeps serving as it is; undo the edit, or make a new Service and move the clients over"

// TypeName is Outscale's word for the type of an LBU.
func TypeName(internal bool) string {
	return map[bool]string{true: "internal", false: "internet-facing"}[internal]
}

// chooseTargets settles which LBUs there will be and which group they get, and returns the LBUs that are left over.
// An instance that cannot be had does not hold back the others.
func (p *planner) chooseTargets() (surplus []*outscale.LBU) {
	p.checkNamedGroups()
	if lbus := p.owned.LBUs; len(lbus) > 0 && (p.want.TypeByDefault || !p.want.TypeSet && lbus[0].Tags.Has(tagTakenFrom)) {
		p.want.Internal, p.KeepsType = lbus[0].Internal, true
	}
	if len(p.owned.LBUs) > len(p.want.Instances) && !p.want.Frozen.Has(Instances) {
		p.checkSurplus()
	}
	if !p.want.Frozen.Has(Instances) {
		var assigned []*outscale.LBU
		assigned, surplus = p.assign()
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
	if t.isNew && !p.mayCreate(t) {
		p.postpone(t.item(Instances))
		return
	}
	p.checkFixed(t)
	p.checkRoute(t.lbu)
	p.targets = append(p.targets, t)
}

// mayCreate reports whether a creation will be tried now. If not, the plan has its step only to report on it.
func (p *planner) mayCreate(t *target) bool {
	create := change.CreateLBU{LBU: *t.lbu}
	switch refusal := p.observed.Failed[change.KeyOf(create)]; {
	case p.want.HeldBy != "" && p.isRepair(create, t.item(Instances)):
		p.creationHeld = true
		p.planCreation(t)
	case refusal.Final && !refusal.Due:
		p.planCreation(t)
	case p.observed.NoRoom != "":
		p.note(Failed, "%s", p.observed.NoRoom)
	default:
		return true
	}
	return false
}

// planRelease gives back the group and the rules of an owner that has no LBU, and gets none now.
func (p *planner) planRelease() {
	if len(p.owned.LBUs)+len(p.owned.Deleting) > 0 || p.creationHeld || p.Waiting != "" {
		return
	}
	for _, group := range p.owned.Groups {
		if p.cloud.MarkOf(group).Owner != "" && p.cloud.UserOf(group.ID, nil) == "" {
			p.Plan.AddGroupRemoval(p.cloud.Groups, group.ID, "the Service has no LBU, and other Services need the quotas")
		}
	}
}

// describeNewLBU fills in a target that does not exist yet, and reports whether it can be created now.
func (p *planner) describeNewLBU(t *target) bool {
	listeners := listenersOf(lists.Select(p.want.Ports, func(port Port) bool { return !port.Frozen.Has(Listeners | Sources) }))
	if len(t.Names) == 0 || len(listeners) == 0 || p.exposureInDoubt() {
		return false
	}
	name := p.freeName(t)
	// The address and the name of an LBU that is being deleted are still taken.
	if i := slices.IndexFunc(p.owned.Deleting, func(l *outscale.LBU) bool { return l.Name == name || slices.Contains(t.Names, l.Name) }); i >= 0 {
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
	t.lbu = &outscale.LBU{Name: name, Internal: p.want.Internal, Net: subnet.Net, Subnet: subnet.ID, Listeners: listeners}
	return true
}

// freeName returns a new LBU's name. One that is derived may be taken by a sibling that has changed its place in the list.
func (p *planner) freeName(t *target) cluster.LBUName {
	names := t.Names[:1]
	for _, instance := range p.want.Instances {
		if !p.want.Named {
			names = slices.Concat(names, instance.Names[:1])
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(p.owned.LBUs, func(l *outscale.LBU) bool { return l.Name == name }) &&
			!slices.ContainsFunc(p.targets, func(other *target) bool { return other.lbu.Name == name }) {
			return name
		}
	}
	return names[0]
}

// sharedFirstListeners returns those that a shared LBU is created with. A port waits while the group admits its last
// holder's clients. One bad certificate would fail the creation, so TLS ports wait too, unless there are no others
// and the cloud has not refused them yet. If none is left, a trial listener stands in, which admits nobody.
func (p *planner) sharedFirstListeners(t *target) []outscale.Listener {
	ready := listenersOf(lists.Select(p.want.Ports, func(port Port) bool {
		return !port.Frozen.Has(Listeners|Sources) && !slices.ContainsFunc(p.group.Rules, func(rule outscale.Rule) bool {
			return rule.Flow == outscale.Inbound && network.CoversPort(rule, port.Port) && !port.admits(rule.Range)
		})
	}))
	if plain := lists.Select(ready, func(l outscale.Listener) bool { return l.Certificate == "" }); len(plain) > 0 {
		return plain
	}
	if _, refused := p.observed.Failed[change.KeyOf(change.CreateLBU{LBU: *t.lbu})]; len(ready) > 0 && !refused {
		return ready
	}
	return []outscale.Listener{{
		Port: firstTrialPort, Protocol: outscale.ProtocolTCP, BackendPort: t.lbu.Listeners[0].BackendPort, BackendProtocol: outscale.ProtocolTCP,
	}}
}

// exposureInDoubt reports whether a new LBU might admit clients, or have an address, that nobody asked for.
func (p *planner) exposureInDoubt() bool {
	return p.want.Frozen.Has(Groups | PublicIPs | Listeners | Sources)
}

// planCreations creates LBUs as early as it can, since they take longest. Their group admits nobody until later steps.
func (p *planner) planCreations() {
	var first []change.StepID
	for _, t := range p.targets {
		if t.isNew && p.want.Owner.Share != "" {
			t.lbu.Listeners = p.sharedFirstListeners(t)
		}
		t.groups, t.ports = p.groupsOf(t), p.portsOf(t)
		switch name := t.lbu.Name; {
		case t.isNew:
			t.lbu.Groups, t.lbu.PublicIP = t.groups, t.publicIP
			t.lbu.Tags = p.wantedTags(t)
			t.exists = p.planCreation(t)
			if len(p.LBUs) == 0 && t == p.targets[0] {
				// Rules are under a quota, so none is written for an owner that gets no LBU.
				first = t.exists
			}
			p.History.edits[item{setup, string(name)}] = true
		case t.lbu.Starting():
			p.postpone(item{setup, string(name)})
		}
	}
	p.groupExists = slices.Concat(p.groupExists, first)
}

func (p *planner) planCreation(t *target) []change.StepID {
	return p.add(t.item(Instances), change.CreateLBU{LBU: *t.lbu}, fmt.Sprintf("LBU %s does not exist", t.lbu.Name), p.groupExists...)
}

// planSurplus deletes the LBUs beyond the wanted number. One that Outscale's CCM abandoned may still have clients, and goes only with the Service.
func (p *planner) planSurplus(surplus []*outscale.LBU) (deleted []change.StepID) {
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
			deleted = append(deleted, p.add(item{Instances, "count"}, change.DeleteLBU{LBU: lbu.Name}, "the Service asks for fewer LBUs")...)
		}
	}
	return deleted
}
