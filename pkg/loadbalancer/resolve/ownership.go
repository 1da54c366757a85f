package resolve

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resources are the cloud resources that are provably one owner's.
type resources struct {
	LBUs     []*outscale.LBU
	Deleting []*outscale.LBU
	// Groups has one entry, unless an edit of the name under Outscale's CCM left more. Those in use come first.
	Groups []*outscale.Group
}

// OwnedLBUs returns the owner's LBUs that are not being deleted.
func OwnedLBUs(desired model.Desired, cloud inventory.Snapshot) []*outscale.LBU {
	return cloud.LBUsFor(desired.Owner.ID, func(lbu *outscale.LBU) bool {
		return lbu.State != outscale.LBUDeleting && ownsLBU(&desired, cloud, lbu)
	})
}

// findOwned finds an owner's resources. It needs no valid setting.
func findOwned(cloud inventory.Snapshot, desired model.Desired) resources {
	var owned resources
	all := cloud.LBUsFor(desired.Owner.ID, func(lbu *outscale.LBU) bool { return ownsLBU(&desired, cloud, lbu) })
	inUse := sets.New[cluster.GroupID]()
	for _, lbu := range all {
		if lbu.State == outscale.LBUDeleting {
			owned.Deleting = append(owned.Deleting, lbu)
			continue
		}
		owned.LBUs = append(owned.LBUs, lbu)
		if desired.Owner.Published.Has(lbu) {
			inUse.Insert(lbu.Groups...)
		}
	}
	owned.Groups = cloud.GroupsFor(desired.Owner.ID, func(group *outscale.Group) bool {
		return ownsGroup(&desired, cloud, group, all)
	})
	slices.SortStableFunc(owned.Groups, func(a, b *outscale.Group) int {
		return lists.TrueFirst(inUse.Has(a.ID), inUse.Has(b.ID))
	})
	return owned
}

func ownsLBU(desired *model.Desired, cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	owner := desired.Owner
	if cloud.InOtherNet(lbu.Net) {
		return false
	}
	if !lbu.Tags.Has(cluster.TagServiceUID) {
		return ownsInheritedLBU(desired, cloud, lbu)
	}
	if model.OwnerTag(lbu) != owner.ID || !hasClusterMark(owner, cloud, lbu) {
		return false
	}
	// A clone of the cluster has the same share keys, so the tags of a shared LBU prove less than a UID does.
	return !owner.IsShared() || owner.Published.Has(lbu) || !cloud.ServesOthers(lbu)
}

// ownsInheritedLBU judges an LBU that has no owner's tag: Outscale's CCM made it, and we have not tagged it.
func ownsInheritedLBU(desired *model.Desired, cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	owner := desired.Owner
	if !fitsTags(owner, lbu) || !cloud.Cluster.Owns(lbu.Tags) {
		return false
	}
	// The narrowest EIM policy cannot tag an LBU, but it can tag its group.
	for _, id := range lbu.Groups {
		group := cloud.Groups[id]
		if group == nil {
			continue
		}
		groupOwner := cloud.MarkOf(group).Owner
		if groupOwner != "" && group.Name == cluster.ServiceGroupName(lbu.Name) {
			return groupOwner == owner.ID
		}
		if groupOwner == owner.ID && desired.AsksForName(lbu.Name) {
			return true
		}
	}
	// Anyone who can write a status can put any address there, such as that of the kube-api's LBU. So the address
	// counts only for an LBU that was made for some Service.
	return owner.ID.Derives(lbu.Name) || owner.Published.Has(lbu) && lbu.Tags.Service() != ""
}

// hasClusterMark accepts the owner's group in place of a cluster tag that someone has removed.
func hasClusterMark(owner model.Owner, cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	if cloud.Cluster.Owns(lbu.Tags) {
		return true
	}
	if cloud.Cluster.IsForeign(lbu.Tags) {
		return false
	}
	ours := cluster.GroupMark{Kind: cluster.ServiceGroup, Owner: owner.ID, Ours: true}
	return slices.ContainsFunc(lbu.Groups, func(id cluster.GroupID) bool {
		return cloud.Groups[id] != nil && cloud.MarkOf(cloud.Groups[id]) == ours
	})
}

// fitsTags reports whether no tag that Outscale's CCM left names another Service.
func fitsTags(owner model.Owner, lbu *outscale.LBU) bool {
	agrees := func(key, value string) bool { return !lbu.Tags.Has(key) || lbu.Tags[key] == value }
	return agrees(cluster.TagService, owner.Name) &&
		agrees(cluster.TagNamespace, owner.Namespace) &&
		agrees(cluster.TagServiceV0, owner.String())
}

// ownsGroup judges a security group, given the owner's LBUs.
func ownsGroup(desired *model.Desired, cloud inventory.Snapshot, group *outscale.Group, lbus []*outscale.LBU) bool {
	owner := desired.Owner
	mark := cloud.MarkOf(group)
	switch {
	case mark.Kind != cluster.ServiceGroup, cloud.InOtherNet(group.Net):
		return false
	case mark.Owner == "":
		return ownsInheritedGroup(desired, cloud, group, lbus)
	case mark.Owner != owner.ID || !mark.Ours:
		return false
	case !owner.IsShared():
		return true
	}
	// A clone of the cluster has the same share keys, and so a group with the same mark.
	return !cloud.LBUs.Any(func(lbu *outscale.LBU) bool {
		return slices.Contains(lbu.Groups, group.ID) && model.OwnerTag(lbu) == owner.ID && !slices.Contains(lbus, lbu)
	})
}

func ownsInheritedGroup(
	desired *model.Desired, cloud inventory.Snapshot, group *outscale.Group, lbus []*outscale.LBU,
) bool {
	hasClusterTag := cloud.MarkOf(group).Ours
	isUsers := slices.Contains(desired.Groups, group.ID) && !hasClusterTag
	if isUsers || cloud.Cluster.IsForeign(group.Tags) {
		return false
	}
	name := cluster.LBUOfGroup(group.Name)
	ownsThatLBU := slices.ContainsFunc(lbus, func(l *outscale.LBU) bool { return l.Name == name && l.Net == group.Net })
	if ownsThatLBU || desired.Owner.ID.Derives(name) {
		return true
	}
	// Outscale's CCM makes the group first, so a failed creation leaves one that would block the name for good.
	isForThisService := desired.AsksForName(name) && hasClusterTag &&
		strings.Contains(group.Description, desired.Owner.Name)
	if !isForThisService || group.Tags.Has(cluster.TagToDelete) {
		return false
	}
	return cloud.LBUs[name] == nil && cloud.UserOf(group.ID, nil) == ""
}

// describeOwner says why an LBU is not this owner's.
func (r *resolver) describeOwner(lbu *outscale.LBU) string {
	switch {
	case r.cloud.Cluster.IsForeign(lbu.Tags):
		return "it belongs to cluster " + cluster.Join(lbu.Tags.ClusterIDs())
	case !r.cloud.Cluster.Owns(lbu.Tags):
		return "it has no tag of this cluster"
	case r.cloud.InOtherNet(lbu.Net), r.cloud.ServesOthers(lbu):
		return "it has this cluster's tag, but is in another Net or serves other nodes, as a clone's does"
	case lbu.Tags.Retains() && !r.ownerExists(lbu):
		return "it is retained, for " + lbu.Tags.Service() +
			"; the annotation osc-load-balancer-adopt takes it in that namespace"
	case !fitsTags(r.Owner, lbu):
		return "it was made for another Service, " + lbu.Tags.Service()
	case lbu.Tags.Has(cluster.TagServiceUID):
		return "it was made for an earlier Service of this name"
	case lbu.Tags.Service() != "":
		return "it was made for a Service of this name, but this one's status does not show its address"
	default:
		return "nothing ties it to this Service"
	}
}

// ownerExists reports whether the owner that an LBU's tag names is still in the cluster, or still being cleaned up.
// If the other owners are unknown, it is taken to exist.
func (r *resolver) ownerExists(lbu *outscale.LBU) bool {
	owners := r.actual.Others.Owners
	return owners == nil || owners.Has(model.OwnerTag(lbu))
}
