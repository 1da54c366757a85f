package resolve

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const editRemedy = "The LBU keeps serving as it is; " +
	"undo the edit, or make a new Service and move the clients over"

// chooseLBUs settles which LBUs there will be and which security group they get. An instance that cannot be had does
// not hold back the others. It returns the LBUs beyond the number asked for that a takeover keeps.
func (r *resolver) chooseLBUs() (extra []*outscale.LBU) {
	r.checkNamedGroups()
	r.chooseType()
	r.checkSurplus()
	r.Transitions = nil
	if r.Frozen.Has(model.Instances) {
		r.leaveLBUsAsTheyAre()
	} else {
		var rest []*outscale.LBU
		r.assigned, rest = r.assign()
		r.outgoing, rest = r.findOutgoing(rest)
		for i, lbu := range r.assigned {
			if lbu == nil {
				r.addNewLBU(i)
			} else {
				r.addExistingLBU(i, lbu)
			}
		}
		r.checkSpread()
		r.resolveIncoming()
		r.resolveOutgoing()
		extra = r.resolveSurplus(rest)
		r.Matched = true
	}
	r.closeOverduePublicLBUs()

	if len(r.LBUs) > 0 {
		r.Group = r.chooseGroup()
		if r.Group == nil {
			r.LBUs = slices.DeleteFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.IsNew })
			r.Frozen |= model.Groups | model.Sources
		}
	}
	byIndex := func(a, b *model.LBU) int { return a.Index - b.Index }
	for _, lbu := range slices.SortedStableFunc(slices.Values(r.LBUs), byIndex) {
		if !lbu.IsNew {
			r.Serving = append(r.Serving, lbu.Actual)
		}
	}
	return extra
}

// leaveLBUsAsTheyAre is for an owner whose instances are frozen. A move that has begun waits.
func (r *resolver) leaveLBUsAsTheyAre() {
	r.Frozen |= model.PublicIPs | model.Type | model.Place
	for i, lbu := range r.owned.LBUs {
		r.LBUs = append(r.LBUs, &model.LBU{Index: i, Actual: lbu, PinnedIP: model.PinnedIP(lbu)})
		if transition := r.Owner.Transitions.Of(lbu.Name); transition.Phase != "" {
			r.Transitions = append(r.Transitions, transition)
		} else if r.mustClose(lbu) {
			r.enter(model.Outgoing, lbu, "")
		}
	}
}

// chooseType lets the LBUs decide the type if the Service does not. So neither a lost annotation nor a new default
// moves an LBU.
func (r *resolver) chooseType() {
	if r.desired.TypeSet {
		r.keepType()
		return
	}
	if len(r.owned.LBUs) == 0 {
		// An address in the status, such as one from a backup, does not prove that the Service was ever public here.
		wasNeverServed := len(r.Owner.Had) == 0 && !r.desired.PinsPublicIP()
		if wasNeverServed && r.desired.TypeByDefault && !r.desired.PublicByDefault {
			r.Internal = true
		}
		return
	}
	inService := lists.Select(r.owned.LBUs, func(lbu *outscale.LBU) bool {
		return !r.wasNeverPublished(lbu) && !r.hasRetired(lbu)
	})
	if len(inService) == 0 {
		inService = r.owned.LBUs
	}
	first := inService[0]
	r.Internal = first.Internal
	if slices.ContainsFunc(inService, func(lbu *outscale.LBU) bool { return lbu.Internal != first.Internal }) {
		// The annotation was removed while the old LBU still serves. If the Service had none before, that is an undo.
		r.Internal = !r.desired.PublicByDefault
	}
	if r.Internal && r.desired.PublicByDefault && (!r.desired.TypeByDefault || first.Tags.Has(model.TagTakenFrom)) {
		r.Notes.Add(model.NotApplied, "LBU %s stays internal, although the Service does not ask for that; set the "+
			"annotation osc-load-balancer-internal to true, or to false to move to a public LBU", first.Name)
	}
}

// keepType lets the LBUs decide the type if it differed at a takeover or an upgrade.
func (r *resolver) keepType() {
	i := slices.IndexFunc(r.owned.LBUs, func(lbu *outscale.LBU) bool { return lbu.Internal != r.desired.Internal })
	if i < 0 || !r.MayKeep.Has(model.Type) {
		return
	}
	lbu := r.owned.LBUs[i]
	r.Internal = lbu.Internal
	if lbu.Internal {
		r.keep(model.Type, 0, "the Service asks for an internet-facing LBU, but %s is internal", lbu.Name)
	} else {
		r.keep(model.Type, 0, "the Service asks for an internal LBU, but %s is still public. No other LBU is made, "+
			"and no new port or source range is opened on this one", lbu.Name)
	}
}

func (r *resolver) addExistingLBU(index int, actual *outscale.LBU) {
	pinned, err := r.choosePublicIP(index, actual)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v. Until then, LBU %s keeps the address that it has", err, actual.Name)
		r.Pending.Add(model.InstanceItem(model.PublicIPs, index))
		pinned = model.PinnedIP(actual)
	}
	r.addLBU(&model.LBU{Index: index, Actual: actual, PinnedIP: pinned})
}

func (r *resolver) addNewLBU(index int) {
	r.Pending.Add(model.InstanceItem(model.Instances, index), model.InstanceItem(model.PublicIPs, index))
	r.Pending.AddAll(model.Type | model.Place)
	described := r.describeNewLBU(index)
	if described == nil {
		return
	}
	pinned, err := r.choosePublicIP(index, described)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v. Until then, LBU %s is not made", err, described.Name)
		return
	}
	if old := r.outgoing[index]; old != nil && old.PublicIP == pinned {
		// The address moves once the new LBU is ready.
		pinned = netip.Addr{}
	}

	lbu := &model.LBU{Index: index, Actual: described, IsNew: true, PinnedIP: pinned}
	refusal := r.actual.RefusalOf(change.CreateLBU{LBU: *described})
	switch {
	case refusal.Final && refusal.Postponed:
		r.Postponed = append(r.Postponed, lbu)
	case r.actual.NoRoom != nil:
		r.Notes = append(r.Notes, *r.actual.NoRoom)
	default:
		r.addLBU(lbu)
	}
}

func (r *resolver) addLBU(lbu *model.LBU) {
	r.checkName(lbu)
	r.checkPlace(lbu)
	r.checkRoute(lbu.Actual)
	r.LBUs = append(r.LBUs, lbu)
}

// isExposureUnknown reports whether a new LBU might admit clients, or have an address, that nobody asked for.
func (r *resolver) isExposureUnknown() bool {
	return r.Frozen.Has(model.Groups | model.PublicIPs | model.Listeners | model.Sources)
}

// describeNewLBU returns the LBU to create for an instance, or nil if none can be created now.
func (r *resolver) describeNewLBU(index int) *outscale.LBU {
	instance := r.desired.Instances[index]
	old := r.outgoing[index]
	var listeners []outscale.Listener
	for _, port := range r.ports {
		if !port.Frozen.Has(model.Listeners | model.Sources) {
			listeners = append(listeners, port.Listener)
		}
	}
	if len(instance.Names) == 0 || len(listeners) == 0 || r.isExposureUnknown() {
		return nil
	}
	if !r.Internal && !r.mayAddPublicLBU(old) {
		return nil
	}
	name := r.freeName(instance)
	// An LBU that has retired and is retained still has its name.
	if other := cmp.Or(old, r.cloud.LBUs[name]); old != nil || slices.Contains(r.retiredLBUs(), other) {
		name = r.replacementName(instance, other)
	}
	if !r.isNameAvailable(name, instance) {
		return nil
	}
	subnet, err := r.chooseSubnet(index)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v", err)
		return nil
	}
	// Clients would leave an address that works for one that they cannot reach.
	if !r.Internal && !r.isPublic(subnet) && len(r.owned.LBUs) > 0 {
		r.Notes.Add(model.Blocked, "subnet %s has no route to an internet service, so no internet-facing LBU is made "+
			"there; add that route, or name another subnet", subnet.ID)
		return nil
	}
	lbu := &outscale.LBU{Name: name, Internal: r.Internal, Net: subnet.Net, Subnet: subnet.ID, Listeners: listeners}
	if old != nil && old.Internal == lbu.Internal && r.isInOtherZone(instance, lbu) {
		r.Notes.Add(model.NotApplied, "the Service prefers subregion %s, which has no fitting subnet, so LBU %s stays "+
			"in %s; tag a subnet there, or undo the edit", instance.Zone, old.Name, r.zoneOf(old))
		return nil
	}
	return lbu
}

// mayAddPublicLBU reports whether a new public LBU would admit only the clients that are asked for. It gets the owner's
// group, which may still have wider rules from the time when it was on an internal LBU.
func (r *resolver) mayAddPublicLBU(old *outscale.LBU) bool {
	if r.desired.TypeSet && r.desired.Internal {
		return false
	}
	if old == nil || !old.Internal {
		return true
	}
	for _, group := range r.owned.Groups {
		for _, port := range r.ports {
			// Our group may stand in for an access group that was detached.
			standsIn := port.GroupsDecide() && slices.ContainsFunc(port.AccessGroups, r.isTooOpen)
			if standsIn || port.Frozen.Has(model.Sources) || r.isInterimGroup(group) {
				continue
			}
			if slices.ContainsFunc(group.Rules, func(rule outscale.Rule) bool { return admitsOthers(rule, port) }) {
				return false
			}
		}
	}
	return true
}

// freeName returns the name for a new LBU. A name that is derived from the position may be taken by a sibling that
// has moved in the list, so the names of the other positions are tried too.
func (r *resolver) freeName(instance model.Instance) cluster.LBUName {
	candidates := []cluster.LBUName{instance.Names[0]}
	if !r.desired.Named {
		for _, sibling := range r.desired.Instances {
			candidates = append(candidates, sibling.Names[0])
		}
	}
	taken := sets.New[cluster.LBUName]()
	for _, lbu := range r.owned.LBUs {
		taken.Insert(lbu.Name)
	}
	for _, lbu := range r.LBUs {
		taken.Insert(lbu.Name())
	}
	for _, name := range candidates {
		if !taken.Has(name) {
			return name
		}
	}
	return candidates[0]
}

// replacementName returns a free name for the successor of an LBU. A move does not apply an edit of the name.
func (r *resolver) replacementName(instance model.Instance, old *outscale.LBU) cluster.LBUName {
	names := model.ReplacementNames(instance.Names[0])
	if r.desired.Named && !instance.HasName(old.Name) {
		names = model.ReplacementNames(old.Name)
	}
	for _, name := range names {
		isPlanned := slices.ContainsFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.Name() == name })
		isForSibling := slices.ContainsFunc(r.desired.Instances, func(i model.Instance) bool {
			return slices.Contains(i.Names, name)
		})
		if r.cloud.LBUs[name] == nil && !isPlanned && !isForSibling {
			return name
		}
	}
	return names[0]
}

func (r *resolver) isNameAvailable(name cluster.LBUName, instance model.Instance) bool {
	// An LBU that is being deleted still has its name and its address.
	for _, lbu := range r.owned.Deleting {
		if lbu.Name == name || slices.Contains(instance.Names, lbu.Name) {
			r.WaitsFor = lbu.Name
			return false
		}
	}
	other := r.cloud.LBUs[name]
	switch {
	case other == nil:
		return true
	case other.State == outscale.LBUDeleting:
		r.WaitsFor = name
	default:
		r.Notes.Add(model.Blocked, "LBU %s exists and is not this Service's (%s), so it is left alone; "+
			"choose another name with the annotation osc-load-balancer-name", name, r.describeOwner(other))
	}
	return false
}

func (r *resolver) checkName(lbu *model.LBU) {
	instance := r.desired.Instances[lbu.Index]
	if len(instance.Names) > 0 && !instance.HasName(lbu.Name()) && !r.acceptsName(lbu) {
		r.Notes.Add(model.NotApplied, "the Service asks for the name %s, but its LBU is %s, and cannot be renamed. %s",
			instance.Names[0], lbu.Name(), editRemedy)
	}
}

// checkPlace reports that an LBU stays in another place than its instance asks for.
func (r *resolver) checkPlace(lbu *model.LBU) {
	instance := r.desired.Instances[lbu.Index]
	actual := lbu.Actual
	if !lbu.IsNew && r.differences(instance, actual).Has(model.Place) {
		r.keep(model.Place, 0, "the Service asks for %s, but LBU %s is in %s",
			cmp.Or(string(instance.Subnet), string(instance.Zone)), actual.Name, actual.Subnet)
	} else if r.isInOtherZone(instance, actual) {
		r.Notes.Add(model.PoorPlacement, "the Service prefers subregion %s, but LBU %s is in %s, because %[1]s had no "+
			"fitting subnet or the LBU was taken over; to move it, set the annotation osc-load-balancer-subnet-id",
			instance.Zone, actual.Name, r.zoneOf(actual))
	}
}

// acceptsName reports whether an LBU may have another name than its instance, because the Service chose none.
func (r *resolver) acceptsName(lbu *model.LBU) bool {
	if r.desired.Named {
		return false
	}
	isDerived := r.Owner.ID.Derives(lbu.Name()) || r.desired.AsksForName(lbu.Name())
	return isDerived || lbu.IsNew || r.Owner.IsShared() || lbu.Actual.Tags.Has(model.TagTakenFrom)
}

// resolveExtra keeps the backends of the LBUs that a takeover keeps beyond the number asked for.
func (r *resolver) resolveExtra(lbus []*outscale.LBU) {
	for _, actual := range lbus {
		if r.Owner.Published.Has(actual) {
			r.Serving = append(r.Serving, actual)
		}
		r.keep(model.Instances, 0, "the Service has more LBUs than it asks for, and LBU %s still serves", actual.Name)
		extra := &model.LBU{Actual: actual, Details: r.cloud.Details[actual.Name]}
		r.resolveAttributes(extra)
		r.resolveKeepLinked(extra)
		r.Extra = append(r.Extra, extra)
	}
}
