package planner

import (
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// resources are the cloud resources that are provably one owner's.
type resources struct {
	LBUs     []*outscale.LBU
	Deleting []*outscale.LBU
	// Groups has one entry, unless a name edit under Outscale's CCM left more. Those in use come first.
	Groups []*outscale.Group
}

// OwnedLBUs returns the owner's LBUs that are not being deleted.
func (d Desired) OwnedLBUs(cloud inventory.Snapshot) []*outscale.LBU {
	return cloud.LBUsFor(d.Owner.ID, func(l *outscale.LBU) bool { return l.State != outscale.LBUDeleting && d.ownsLBU(cloud, l) })
}

// findOwned finds an owner's resources. It needs no valid setting.
func findOwned(cloud inventory.Snapshot, want Desired) (owned resources) {
	all := cloud.LBUsFor(want.Owner.ID, func(l *outscale.LBU) bool { return want.ownsLBU(cloud, l) })
	for _, lbu := range all {
		if lbu.State == outscale.LBUDeleting {
			owned.Deleting = append(owned.Deleting, lbu)
		} else {
			owned.LBUs = append(owned.LBUs, lbu)
		}
	}
	var spare []*outscale.Group
	for _, group := range cloud.GroupsFor(want.Owner.ID, func(g *outscale.Group) bool { return want.ownsGroup(cloud, g, all) }) {
		if slices.ContainsFunc(owned.LBUs, func(l *outscale.LBU) bool { return slices.Contains(l.Groups, group.ID) && want.Owner.publishes(l) }) {
			owned.Groups = append(owned.Groups, group)
		} else {
			spare = append(spare, group)
		}
	}
	owned.Groups = append(owned.Groups, spare...)
	return owned
}

// asksForName reports whether the annotations ask for an LBU name. A name alone proves nothing.
func (d *Desired) asksForName(name cluster.LBUName) bool {
	return slices.ContainsFunc(d.Instances, func(i Instance) bool { return slices.Contains(i.Names, name) })
}

func (d *Desired) ownsLBU(cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	if id, ok := lbu.Tags[cluster.TagServiceUID]; ok {
		return id == string(d.Owner.ID) && !cloud.InOtherNet(lbu.Net) && d.hasClusterMark(cloud, lbu) &&
			// A clone's Services have the same key, so the tags of a shared LBU prove less than a UID does.
			(d.Owner.Share == "" || d.Owner.publishes(lbu) || !cloud.ServesOthers(lbu))
	}
	if !d.Owner.fitsTags(lbu) || !cloud.Cluster.Owns(lbu.Tags) || cloud.InOtherNet(lbu.Net) {
		return false
	}
	// An LBU that could not be tagged is settled by its group, which the narrowest policy can tag.
	for _, id := range lbu.Groups {
		if group := cloud.Groups[id]; group != nil {
			owner := cloud.MarkOf(group).Owner
			mine, namesake := owner == d.Owner.ID, group.Name == cluster.ServiceGroupName(lbu.Name)
			if owner != "" && namesake || mine && d.asksForName(lbu.Name) {
				return mine
			}
		}
	}
	// Anyone who can write a status can put any address there, such as that of the kube-api's LBU.
	return d.Owner.ID.Derives(lbu.Name) || d.Owner.publishes(lbu) && lbu.Tags.Service() != ""
}

// hasClusterMark accepts the owner's group in place of a cluster tag that someone has removed.
func (d *Desired) hasClusterMark(cloud inventory.Snapshot, lbu *outscale.LBU) bool {
	return cloud.Cluster.Owns(lbu.Tags) || !cloud.Cluster.IsForeign(lbu.Tags) && slices.ContainsFunc(lbu.Groups, func(id cluster.GroupID) bool {
		return cloud.Groups[id] != nil && cloud.MarkOf(cloud.Groups[id]) == cluster.GroupMark{Kind: cluster.ServiceGroup, Owner: d.Owner.ID, Ours: true}
	})
}

// fitsTags reports whether no tag left by v0 or v1 names another Service.
func (o Owner) fitsTags(lbu *outscale.LBU) bool {
	agrees := func(key, value string) bool { return !lbu.Tags.Has(key) || lbu.Tags[key] == value }
	return agrees(cluster.TagService, o.Name) && agrees(cluster.TagNamespace, o.Namespace) && agrees(cluster.TagServiceV0, o.String())
}

func (d *Desired) ownsGroup(cloud inventory.Snapshot, group *outscale.Group, lbus []*outscale.LBU) bool {
	mark, name := cloud.MarkOf(group), cluster.LBUOfGroup(group.Name)
	switch {
	case mark.Kind != cluster.ServiceGroup, cloud.InOtherNet(group.Net), mark.Owner != "" && mark.Owner != d.Owner.ID:
		return false
	case mark.Owner != "" && d.Owner.Share != "":
		// A clone has the same key, and so a group with the same mark.
		return mark.Ours && !cloud.LBUs.Any(func(l *outscale.LBU) bool {
			return slices.Contains(l.Groups, group.ID) && l.Tags[cluster.TagServiceUID] == string(d.Owner.ID) && !slices.Contains(lbus, l)
		})
	case mark.Owner != "":
		return mark.Ours
	case cloud.Cluster.IsForeign(group.Tags), slices.Contains(d.Groups, group.ID) && !mark.Ours:
		return false
	case d.Owner.ID.Derives(name), slices.ContainsFunc(lbus, func(l *outscale.LBU) bool { return l.Name == name && l.Net == group.Net }):
		return true
	default:
		// Outscale's CCM makes the group first, so a failed creation leaves one that would block the name for good.
		return d.asksForName(name) && mark.Ours && !group.Tags.Has(cluster.TagToDelete) &&
			cloud.LBUs[name] == nil && strings.Contains(group.Description, d.Owner.Name) && cloud.UserOf(group.ID, nil) == ""
	}
}

func (p *planner) describeOwner(lbu *outscale.LBU) string {
	switch {
	case p.cloud.Cluster.IsForeign(lbu.Tags):
		return "it belongs to cluster " + cluster.Join(lbu.Tags.ClusterIDs())
	case !p.cloud.Cluster.Owns(lbu.Tags):
		return "it has no tag of this cluster"
	case p.cloud.InOtherNet(lbu.Net), p.cloud.ServesOthers(lbu):
		return "it has this cluster's tag, but is in another Net or serves other nodes, as a clone's does"
	case lbu.Tags.Retains() && !p.exists(lbu):
		return "it is retained, for " + lbu.Tags.Service() + "; the annotation osc-load-balancer-adopt takes it in that namespace"
	case !p.want.Owner.fitsTags(lbu):
		return "it was made for another Service, " + lbu.Tags.Service()
	case lbu.Tags.Has(cluster.TagServiceUID):
		return "it was made for an earlier Service of this name"
	case lbu.Tags.Service() != "":
		return "it was made for a Service of this name, but this one's status does not show its address"
	default:
		return "nothing ties it to this Service"
	}
}
