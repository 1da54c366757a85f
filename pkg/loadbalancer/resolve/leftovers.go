package resolve

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Cluster is what the Services of the whole cluster ask for.
type Cluster struct {
	// Balancers has one entry for each Service, and one for each share key.
	Balancers []model.Desired
	// Annotations has the value of every annotation. A group that any of them mentions is not left over.
	Annotations []string
	NodePorts   model.PortRange
}

// FindLeftovers returns the cluster's resources whose owner is gone. It errs towards keeping.
func FindLeftovers(all Cluster, cloud inventory.Snapshot) model.Leftovers {
	owners := sets.New[cluster.OwnerID]()
	for _, desired := range all.Balancers {
		owners.Insert(desired.Owner.ID)
	}

	var found model.Leftovers
	// The groups of a retained LBU, and of a clone's, are where they belong.
	groupsInPlace := sets.New[cluster.GroupID]()
	for _, lbu := range cloud.LBUs.Where(func(l *outscale.LBU) bool { return all.isLeftOver(l, owners, cloud) }) {
		switch {
		case cloud.ServesOthers(lbu):
			groupsInPlace.Insert(lbu.Groups...)
			continue
		case lbu.Tags.Retains():
			groupsInPlace.Insert(lbu.Groups...)
			found.Retained = append(found.Retained, lbu)
		default:
			found.Orphans = append(found.Orphans, lbu)
		}
		found.Close = append(found.Close, all.closingsOf(lbu, cloud)...)
	}

	found.Groups = cloud.Groups.Where(func(group *outscale.Group) bool {
		mark := cloud.MarkOf(group)
		isOfService := mark.Kind == cluster.ServiceGroup && mark.Ours && !cloud.InOtherNet(group.Net)
		if !isOfService || owners.Has(mark.Owner) || groupsInPlace.Has(group.ID) || all.mentions(group.ID) {
			return false
		}
		return mark.Owner != "" || all.isInheritedGroupLeftOver(group, found.Orphans, cloud)
	})
	found.Copies, found.UnknownCopies = leftOverCopies(owners, found, cloud)
	return found
}

// leftOverCopies returns the cluster's copies whose owner is gone, and the unused copies whose cluster is unknown.
func leftOverCopies(
	owners sets.Set[cluster.OwnerID], found model.Leftovers, cloud inventory.Snapshot,
) (ours, unknown []model.Copy) {
	copies := model.Copies(cloud)
	if len(copies) == 0 {
		return nil, nil
	}
	gone, inPlace := copyOwners(owners, found, cloud)
	for _, uploaded := range copies {
		isOwner := func(owner cluster.OwnerID) bool {
			return model.DigestOwner(cmp.Or(uploaded.Net, cloud.Net), owner) == uploaded.Owner
		}
		if inPlace.Has(uploaded.Owner) || slices.ContainsFunc(owners.UnsortedList(), isOwner) {
			continue
		}
		hasOurPath := cloud.Cluster.HasDigest(uploaded.ClusterDigest) && !cloud.InOtherNet(uploaded.Net)
		switch {
		case hasOurPath || gone.Has(uploaded.Owner):
			ours = append(ours, uploaded)
		case uploaded.ClusterDigest == "" && len(uploaded.Users(cloud)) == 0:
			unknown = append(unknown, uploaded)
		}
	}
	return ours, unknown
}

// copyOwners returns the owners that the leftovers name, and those that any other LBU names, such as a clone's.
func copyOwners(
	owners sets.Set[cluster.OwnerID], found model.Leftovers, cloud inventory.Snapshot,
) (gone, inPlace sets.Set[model.OwnerDigest]) {
	gone = sets.New[model.OwnerDigest]()
	inPlace = sets.New[model.OwnerDigest]()
	for _, group := range found.Groups {
		gone.Insert(model.DigestOwner(group.Net, cloud.MarkOf(group).Owner))
	}
	leftOver := sets.New(found.LBUs()...)
	for _, lbu := range cloud.LBUs {
		isGoing := lbu.State == outscale.LBUDeleting && cloud.Cluster.Owns(lbu.Tags) && !cloud.InOtherNet(lbu.Net)
		for _, owner := range []cluster.OwnerID{model.OwnerTag(lbu), cluster.OwnerID(lbu.Tags[model.TagTakenFrom])} {
			if (leftOver.Has(lbu) || isGoing) && !owners.Has(owner) {
				gone.Insert(model.DigestOwner(lbu.Net, owner))
			} else {
				inPlace.Insert(model.DigestOwner(lbu.Net, owner))
			}
		}
	}
	return gone, inPlace
}

// isLeftOver needs an LBU to have a Service's tag, which the kube-api's never has.
func (c Cluster) isLeftOver(lbu *outscale.LBU, owners sets.Set[cluster.OwnerID], cloud inventory.Snapshot) bool {
	isOfService := cloud.Cluster.Owns(lbu.Tags) && lbu.Tags.Service() != "" && !cloud.InOtherNet(lbu.Net)
	if !isOfService || lbu.State == outscale.LBUDeleting {
		return false
	}
	if lbu.Tags.Has(cluster.TagServiceUID) {
		return !owners.Has(model.OwnerTag(lbu))
	}
	return !slices.ContainsFunc(c.Balancers, func(desired model.Desired) bool { return fitsTags(desired.Owner, lbu) })
}

func (c Cluster) isInheritedGroupLeftOver(
	group *outscale.Group,
	orphans []*outscale.LBU,
	cloud inventory.Snapshot,
) bool {
	lbu := cloud.LBUs[cluster.LBUOfGroup(group.Name)]
	if !lbu.IsLost() && !slices.Contains(orphans, lbu) {
		return false
	}
	return !slices.ContainsFunc(c.Balancers, func(desired model.Desired) bool {
		return ownsGroup(&desired, cloud, group, nil)
	})
}

func (c Cluster) mentions(group cluster.GroupID) bool {
	return slices.ContainsFunc(c.Annotations, func(value string) bool { return strings.Contains(value, string(group)) })
}

// closingsOf closes the listeners of a leftover that lead to node ports, which other Services get next. A Service that
// is about to take the LBU back keeps the listeners that lead to its own.
func (c Cluster) closingsOf(lbu *outscale.LBU, cloud inventory.Snapshot) []model.Closing {
	if lbu.Net == "" {
		return nil
	}
	spared := sets.New[outscale.Port]()
	for _, desired := range c.Balancers {
		if desired.Owner.String() == lbu.Tags.Service() && willTakeBack(desired, cloud, lbu) {
			for _, port := range desired.Ports {
				spared.Insert(port.BackendPort)
			}
		}
	}
	var closings []model.Closing
	for _, listener := range lbu.Listeners {
		if c.NodePorts.Has(listener.BackendPort) && !spared.Has(listener.BackendPort) {
			closings = append(closings, closingOf(lbu, listener))
		}
	}
	return closings
}
