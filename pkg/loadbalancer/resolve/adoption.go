package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolveAdoption takes over an LBU that the owner names, or that an earlier Service of its name has left.
// It reports whether everything else must wait for that.
func (r *resolver) resolveAdoption() (mustWait bool) {
	if !r.mayAdopt() {
		return false
	}
	if len(r.Owner.Published) == 0 {
		r.noteMismatches()
	}
	if len(r.desired.Adopt) > 0 {
		r.adoptNamed()
	} else if len(r.owned.LBUs) < len(r.desired.Instances) {
		r.takeBack()
	}
	return len(r.owned.LBUs) == 0 && (r.Adopt != nil || r.WaitsFor != "")
}

func (r *resolver) mayAdopt() bool {
	return !r.Frozen.Has(model.Instances) && !r.isExposureUnknown() && len(r.ports) > 0
}

// adoptNamed takes the first LBU of the annotation adopt that the owner does not have yet.
func (r *resolver) adoptNamed() {
	room := len(r.desired.Instances) - len(r.owned.LBUs)
	for _, name := range r.desired.Adopt {
		lbu := r.cloud.LBUs[name]
		wasLost := lbu == nil && slices.Contains(r.Owner.Had, name)
		wasReplaced := room <= 0 && (lbu.IsLost() || model.OwnerTag(lbu) == r.Owner.RetiredID())
		if wasLost || wasReplaced || slices.Contains(r.owned.LBUs, lbu) {
			continue
		}
		if room <= 0 {
			r.Notes.Add(model.NotApplied,
				"the Service asks to adopt LBU %s, but has its own already. %s", name, editRemedy)
			continue
		}
		if obstacle := r.obstacleToAdoption(lbu); obstacle != "" {
			r.Notes.Add(model.Blocked, "LBU %s cannot be adopted: %s. No other LBU is made in its place; to get a "+
				"new one, remove the annotation osc-load-balancer-adopt", name, obstacle)
			r.Frozen |= model.Instances
			room--
			continue
		}
		r.adopt(lbu, "the Service asks for the retained LBU "+string(name))
		return
	}
}

// takeBack takes an LBU that an earlier Service of the same name has left.
func (r *resolver) takeBack() {
	left := r.cloud.LBUs.Where(r.belongedToSameNamedService)
	// Clients know the address that the earlier Service had last.
	slices.SortStableFunc(left, func(a, b *outscale.LBU) int {
		return lists.TrueFirst(!model.IsRetired(a), !model.IsRetired(b))
	})
	for _, lbu := range left {
		if Mismatch(r.desired, lbu) != "" {
			continue
		}
		// An EIM policy that forbids tagging must not leave the Service without an LBU, unless the address was to be
		// kept.
		if r.actual.RefusalOf(r.adoptionOf(lbu)).Final && !lbu.Tags.Retains() {
			continue
		}
		if !r.ownerExists(lbu) {
			r.adopt(lbu, "an earlier Service of this name has left LBU "+string(lbu.Name))
			return
		}
		// The earlier Service is still being cleaned up.
		if lbu.Tags.Retains() && len(r.owned.LBUs) == 0 {
			r.WaitsFor = lbu.Name
			return
		}
	}
}

// noteMismatches tells a new Service why it does not get the address of an earlier one of its name.
func (r *resolver) noteMismatches() {
	for _, lbu := range r.cloud.LBUs.Where(r.belongedToSameNamedService) {
		if mismatch := Mismatch(r.desired, lbu); mismatch != "" {
			r.Notes.Add(model.LeftBehind, "an earlier Service of this name has left LBU %s. This Service does not "+
				"get that LBU or its address, because %s; if nothing needs it, delete it with osc-ccm cleanup",
				lbu.Name, mismatch)
		}
	}
}

// willTakeBack reports whether the owner's next reconcile takes an LBU whose Service is gone.
func willTakeBack(desired model.Desired, cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	r := newResolver(desired, model.Actual{Cloud: cloud})
	hasRoom := len(r.owned.LBUs) < len(desired.Instances)
	isWanted := (len(desired.Adopt) == 0 || slices.Contains(desired.Adopt, lbu.Name)) && Mismatch(desired, lbu) == ""
	return r.mayAdopt() && isWanted && hasRoom && r.belongedToSameNamedService(lbu)
}

func (r *resolver) belongedToSameNamedService(lbu *outscale.LBU) bool {
	if lbu.Tags[cluster.TagService] != r.Owner.Name || lbu.Tags[cluster.TagNamespace] != r.Owner.Namespace {
		return false
	}
	// A share key may have passed to another namespace since.
	if lbu.Tags[model.TagShareOwners] != model.JoinForTag(r.Owner.ShareOwners) {
		return false
	}
	if former := model.OwnerTag(lbu); former == "" || former == r.Owner.ID {
		return false
	}
	isInCluster := lbu.Net == r.cloud.Net && r.cloud.Cluster.Owns(lbu.Tags) && !r.cloud.ServesOthers(lbu)
	return isInCluster && lbu.State != outscale.LBUDeleting
}

// Mismatch says how an LBU differs from an owner's wishes in a way that the cloud cannot change, or returns "".
// An owner that does not choose a type may have a more private LBU than it would get, but never a more public one.
func Mismatch(desired model.Desired, lbu *outscale.LBU) string {
	allowsSubnet := func(i model.Instance) bool { return i.Subnet == "" || i.Subnet == lbu.Subnet }
	switch {
	case lbu.Internal != desired.Internal && (desired.TypeSet || desired.Internal):
		return "it is " + model.TypeName(lbu.Internal) + ", and the Service asks for the other type"
	case desired.Named && !desired.AsksForName(lbu.Name):
		return "the Service asks for another name"
	case !slices.ContainsFunc(desired.Instances, allowsSubnet):
		return "it is in subnet " + string(lbu.Subnet) + ", and the Service asks for another"
	default:
		return ""
	}
}

// obstacleToAdoption says why an LBU that the owner names cannot be adopted, or returns "".
func (r *resolver) obstacleToAdoption(lbu *outscale.LBU) string {
	switch {
	case lbu.IsLost():
		return "it does not exist; run osc-ccm status to see the retained LBUs"
	case lbu.Net != r.cloud.Net:
		return "it is in another Net"
	case lbu.Tags[cluster.TagNamespace] != r.Owner.Namespace:
		return "its tag " + cluster.TagNamespace + " does not name this namespace"
	case r.isInUse(lbu):
		user := cmp.Or(strings.TrimSuffix(lbu.Tags.Service(), "/"), "something else")
		return "it is still in use by " + user + ", so the Service waits until it is released"
	case !lbu.Tags.Retains() && !r.belongedToSameNamedService(lbu):
		return "it is not retained; tag it " + cluster.TagDeletionPolicy + "=retain to offer it"
	default:
		return Mismatch(r.desired, lbu)
	}
}

// isInUse goes by the owner if the LBU is this cluster's. Of another cluster's LBU, only listeners and VMs tell.
func (r *resolver) isInUse(lbu *outscale.LBU) bool {
	if lbu.Tags.Has(cluster.TagServiceUID) && r.cloud.Cluster.Owns(lbu.Tags) && r.ownerExists(lbu) {
		return true
	}
	if len(lbu.Listeners) == 0 {
		return false
	}
	if r.cloud.ServesOthers(lbu) {
		return true
	}
	otherIDs := lists.Select(lbu.Tags.ClusterIDs(), func(id string) bool { return !r.cloud.Cluster.Is(id) })
	if len(otherIDs) == 0 {
		return false
	}
	otherCluster := cluster.NewIdentity(otherIDs[0], otherIDs[1:]...)
	return r.cloud.VMs.Any(func(vm *outscale.VM) bool { return otherCluster.Owns(vm.Tags) })
}

// adopt changes the owner in one call. The rest follows as for any LBU that differs from what is desired.
func (r *resolver) adopt(lbu *outscale.LBU, why string) {
	r.Adopt = &model.Adoption{AdoptLBU: r.adoptionOf(lbu), Why: why}
	r.Frozen |= model.Instances
}

func (r *resolver) adoptionOf(lbu *outscale.LBU) change.AdoptLBU {
	tags := r.ownerTags().With(r.cloud.Cluster.Tags())
	tags[model.TagTakenFrom] = cmp.Or(lbu.Tags[cluster.TagServiceUID], "none")
	// The LBU stays where it is, even if the new owner prefers another subregion.
	if zones := r.askedZones(lbu, r.desired.Instances...); zones != "" {
		tags[model.TagAskedZones] = zones
	}
	// The address stays, whether or not the new owner pins it.
	if lbu.Tags.Has(model.TagPinnedIP) {
		tags[model.TagPinnedIP] = "none"
	}
	return change.AdoptLBU{TagLBU: change.TagLBU{LBU: lbu.Name, Tags: tags}, From: model.OwnerTag(lbu)}
}
