package planner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// planAdoption takes over the LBUs that the owner names, or that an earlier Service of its name has left.
// It reports true if nothing else can be planned before that is done.
func (p *planner) planAdoption() bool {
	if !p.mayAdopt() {
		return false
	}
	room := len(p.want.Instances) - len(p.owned.LBUs)
	for _, name := range p.want.Adopt {
		lbu := p.cloud.LBUs[name]
		switch {
		case slices.Contains(p.owned.LBUs, lbu), lbu == nil && slices.Contains(p.want.Owner.Had, name):
		case room <= 0:
			p.note(NotApplied, "the Service asks to adopt LBU %s, but has its own already. %s", name, editRemedy)
		case p.obstacleToAdoption(lbu) != "":
			p.note(Blocked, "LBU %s cannot be adopted: %s", name, p.obstacleToAdoption(lbu))
			room--
			p.want.Frozen |= Instances
		default:
			p.adopt(lbu, "the Service asks for the retained LBU "+string(name))
			return len(p.owned.LBUs) == 0
		}
	}
	if room <= 0 || len(p.want.Adopt) > 0 {
		return false
	}
	for _, lbu := range p.cloud.LBUs.Where(p.wasNamesakes) {
		// A policy that forbids tagging must not leave the Service without an LBU, unless the address was to be kept.
		if p.observed.Failed[change.KeyOf(p.adoptionOf(lbu))].Final && !lbu.Tags.Retains() {
			continue
		}
		if !p.exists(lbu) {
			p.adopt(lbu, "an earlier Service of this name has left LBU "+string(lbu.Name))
			return len(p.owned.LBUs) == 0
		}
		if lbu.Tags.Retains() && len(p.owned.LBUs) == 0 {
			p.Waiting = lbu.Name
			return true
		}
	}
	return false
}

func (p *planner) mayAdopt() bool {
	return !p.want.Frozen.Has(Instances) && !p.exposureInDoubt() && len(p.want.Ports) > 0
}

// takesBack reports whether the owner's next plan takes an LBU whose Service is gone.
func (d Desired) takesBack(cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	p := newPlanner(d, Observed{Cloud: cloud})
	return p.mayAdopt() && len(d.Adopt) == 0 && len(p.owned.LBUs) < len(d.Instances) && p.wasNamesakes(lbu)
}

// exists reports whether the owner that an LBU's tag names is still in the cluster, or still being cleaned up.
func (p *planner) exists(lbu *outscale.LBU) bool {
	return p.observed.Others.Exists == nil || p.observed.Others.Exists(cluster.OwnerID(lbu.Tags[cluster.TagServiceUID]))
}

func (p *planner) wasNamesakes(lbu *outscale.LBU) bool {
	owner, id := p.want.Owner, lbu.Tags[cluster.TagServiceUID]
	return lbu.Tags[cluster.TagService] == owner.Name && lbu.Tags[cluster.TagNamespace] == owner.Namespace && id != "" && id != string(owner.ID) &&
		lbu.State != outscale.LBUDeleting && lbu.Net == p.cloud.Net && p.cloud.Cluster.Owns(lbu.Tags) && !p.cloud.ServesOthers(lbu) && p.misfit(lbu) == ""
}

// misfit says how an LBU differs from what the owner sets and the cloud cannot change, or returns "".
func (p *planner) misfit(lbu *outscale.LBU) string {
	switch {
	case p.want.TypeSet && lbu.Internal != p.want.Internal:
		return "it is " + TypeName(lbu.Internal)
	case p.want.Named && !p.want.asksForName(lbu.Name):
		return "the Service asks for another name"
	case !slices.ContainsFunc(p.want.Instances, func(i Instance) bool { return i.Subnet == "" || i.Subnet == lbu.Subnet }):
		return "it is in subnet " + string(lbu.Subnet)
	default:
		return ""
	}
}

func (p *planner) obstacleToAdoption(lbu *outscale.LBU) string {
	switch {
	case lbu.IsLost():
		return "it does not exist; osc-ccm status lists the retained ones"
	case lbu.Net != p.cloud.Net:
		return "it is in another Net"
	case lbu.Tags[cluster.TagNamespace] != p.want.Owner.Namespace:
		return "its tag " + cluster.TagNamespace + " does not name this namespace"
	case p.isInUse(lbu):
		return "it is still in use by " + cmp.Or(strings.TrimSuffix(lbu.Tags.Service(), "/"), "something else") + ", so the Service waits until it is released"
	case !lbu.Tags.Retains():
		return "it is not retained; tag it " + cluster.TagDeletionPolicy + "=retain to offer it"
	default:
		return p.misfit(lbu)
	}
}

// isInUse goes by the owner if that is ours. Of anyone else's LBU, only its listeners and backends tell.
func (p *planner) isInUse(lbu *outscale.LBU) bool {
	if lbu.Tags.Has(cluster.TagServiceUID) && p.cloud.Cluster.Owns(lbu.Tags) && p.exists(lbu) {
		return true
	}
	theirs := lists.Select(lbu.Tags.ClusterIDs(), func(id string) bool { return !p.cloud.Cluster.Is(id) })
	return len(lbu.Listeners) > 0 && (p.cloud.ServesOthers(lbu) || len(theirs) > 0 &&
		p.cloud.VMs.Any(func(vm *outscale.VM) bool { return cluster.NewIdentity(theirs[0], theirs[1:]...).Owns(vm.Tags) }))
}

// adopt changes the owner in one call. All else follows as for any LBU that differs from what is desired.
func (p *planner) adopt(lbu *outscale.LBU, why string) {
	p.addStep(false, p.adoptionOf(lbu), why)
	p.History.Unknown |= AllSettings
	p.want.Frozen |= Instances
}

func (p *planner) adoptionOf(lbu *outscale.LBU) change.AdoptLBU {
	tags := p.ownerTags().With(p.cloud.Cluster.Tags())
	tags[tagTakenFrom] = cmp.Or(lbu.Tags[cluster.TagServiceUID], "none")
	// The address stays, whether or not the new owner pins it.
	if lbu.Tags.Has(tagPinnedIP) {
		tags[tagPinnedIP] = "none"
	}
	return change.AdoptLBU{TagLBU: change.TagLBU{LBU: lbu.Name, Tags: tags}}
}
