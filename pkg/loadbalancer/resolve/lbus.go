package resolve

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const editRemedy = "The cloud cannot change that, so the LBU keeps serving as it is; " +
	"undo the edit, or make a new Service and move the clients over"

// chooseLBUs settles which LBUs there will be and which security group they get. It returns the LBUs that are left
// over. An instance that cannot be had does not hold back the others.
func (r *resolver) chooseLBUs() (surplus []*outscale.LBU) {
	r.checkNamedGroups()
	r.keepExistingType()
	r.checkSurplus()

	if r.Frozen.Has(model.Instances) {
		for i, lbu := range r.owned.LBUs {
			r.LBUs = append(r.LBUs, &model.LBU{Index: i, Actual: lbu, PinnedIP: model.PinnedIP(lbu)})
		}
		r.Frozen |= model.PublicIPs
	} else {
		var assigned []*outscale.LBU
		assigned, surplus = r.assign()
		for i, lbu := range assigned {
			if lbu == nil {
				r.addNewLBU(i)
			} else {
				r.addExistingLBU(i, lbu)
			}
		}
		r.checkSpread()
		r.Matched = true
	}

	if len(r.LBUs) > 0 {
		r.Group = r.chooseGroup()
		if r.Group == nil {
			r.LBUs = slices.DeleteFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.IsNew })
			r.Frozen |= model.Groups | model.Sources
		}
	}
	for _, lbu := range r.LBUs {
		if !lbu.IsNew {
			r.Serving = append(r.Serving, lbu.Actual)
		}
	}
	return surplus
}

// keepExistingType lets the LBUs decide the type if the Service does not, and they came from a default or an adoption.
func (r *resolver) keepExistingType() {
	if len(r.owned.LBUs) == 0 {
		return
	}
	first := r.owned.LBUs[0]
	if r.desired.TypeByDefault || !r.desired.TypeSet && first.Tags.Has(model.TagTakenFrom) {
		r.internal = first.Internal
		r.KeepsType = true
	}
	if first.Internal && r.desired.PublicByDefault && first.Tags.Has(model.TagTakenFrom) {
		r.Notes.Add(model.NotApplied, "the Service has taken over LBU %s, which is internal, so clients on the "+
			"Internet cannot reach it; if that is right, set the annotation osc-load-balancer-internal to true",
			first.Name)
	}
}

func (r *resolver) addExistingLBU(index int, actual *outscale.LBU) {
	pinned, err := r.choosePublicIP(r.desired.Instances[index], actual)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v", err)
		r.Pending.Add(model.InstanceItem(model.PublicIPs, index))
		pinned = model.PinnedIP(actual)
	}
	r.addLBU(&model.LBU{Index: index, Actual: actual, PinnedIP: pinned})
}

func (r *resolver) addNewLBU(index int) {
	r.Pending.Add(model.InstanceItem(model.Instances, index), model.InstanceItem(model.PublicIPs, index))
	instance := r.desired.Instances[index]
	described := r.describeNewLBU(instance)
	if described == nil {
		return
	}
	pinned, err := r.choosePublicIP(instance, described)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v", err)
		return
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
	r.checkUnchangeable(lbu)
	r.checkRoute(lbu.Actual)
	r.LBUs = append(r.LBUs, lbu)
}

// isExposureUnknown reports whether a new LBU might admit clients, or have an address, that nobody asked for.
func (r *resolver) isExposureUnknown() bool {
	return r.Frozen.Has(model.Groups | model.PublicIPs | model.Listeners | model.Sources)
}

// describeNewLBU returns the LBU to create for an instance, or nil if none can be created now.
func (r *resolver) describeNewLBU(instance model.Instance) *outscale.LBU {
	var listeners []outscale.Listener
	for _, port := range r.ports {
		if !port.Frozen.Has(model.Listeners | model.Sources) {
			listeners = append(listeners, port.Listener)
		}
	}
	if len(instance.Names) == 0 || len(listeners) == 0 || r.isExposureUnknown() {
		return nil
	}
	name := r.freeName(instance)
	if !r.isNameAvailable(name, instance) {
		return nil
	}
	subnet, err := r.chooseSubnet(instance)
	if err != nil {
		r.Notes.Add(model.Blocked, "%v", err)
		return nil
	}
	return &outscale.LBU{Name: name, Internal: r.internal, Net: subnet.Net, Subnet: subnet.ID, Listeners: listeners}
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

// checkUnchangeable names the edits that the cloud cannot make: those of an LBU's name, type and place.
func (r *resolver) checkUnchangeable(lbu *model.LBU) {
	instance := r.desired.Instances[lbu.Index]
	name := lbu.Name()
	if len(instance.Names) > 0 && !slices.Contains(instance.Names, name) && !r.acceptsName(lbu) {
		r.Notes.Add(model.NotApplied,
			"the Service asks for the name %s, but its LBU is %s. %s", instance.Names[0], name, editRemedy)
	}

	if r.internal && !lbu.Actual.Internal {
		r.Notes.Add(model.NotApplied, "the Service asks for an internal LBU, but %s is internet-facing, so it is "+
			"still public. It gains no port and no client; to close it now, set spec.loadBalancerSourceRanges. %s",
			name, editRemedy)
	}
	if !r.internal && lbu.Actual.Internal {
		r.Notes.Add(model.NotApplied,
			"the Service asks for an internet-facing LBU, but %s is internal. %s", name, editRemedy)
	}

	if instance.Subnet != "" && instance.Subnet != lbu.Actual.Subnet {
		r.Notes.Add(model.NotApplied, "the Service asks for subnet %s, but LBU %s is in %s. %s",
			instance.Subnet, name, lbu.Actual.Subnet, editRemedy)
	}
	zone := r.zoneOf(lbu.Actual)
	if instance.Subnet == "" && instance.Zone != "" && zone != "" && zone != instance.Zone {
		r.Notes.Add(model.PoorPlacement, "the Service prefers subregion %s, but LBU %s is in %s and cannot move; "+
			"a new Service gets there if %[1]s has a fitting subnet", instance.Zone, name, zone)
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

// resolveSurplus deletes the LBUs beyond the number asked for. One that Outscale's CCM abandoned may still have
// clients, so it goes only with the Service.
func (r *resolver) resolveSurplus(surplus []*outscale.LBU) {
	for _, actual := range surplus {
		published := r.Owner.Published.Has(actual)
		if published {
			r.Serving = append(r.Serving, actual)
		}
		switch {
		case !published && !actual.Tags.Has(cluster.TagServiceUID):
			r.Notes.Add(model.LeftBehind, "LBU %s was made for this Service but is not in its status, "+
				"so it is left as it is; delete it if nothing uses it", actual.Name)
		case r.MayKeep.Has(model.Instances):
			r.keep(model.Instances, 0, "LBU %s is one more than the Service asks for", actual.Name)
			extra := &model.LBU{Actual: actual, Details: r.cloud.Details[actual.Name]}
			r.resolveAttributes(extra)
			r.resolveKeepLinked(extra)
			r.Extra = append(r.Extra, extra)
		default:
			r.Removal.Why = "the Service asks for fewer LBUs"
			r.Removal.LBUs = append(r.Removal.LBUs, actual)
		}
	}
}
