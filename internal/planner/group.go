package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// planGroup finds or creates the owner's own group, and returns false if it can do neither.
func (p *planner) planGroup() bool {
	if i := slices.IndexFunc(p.owned.Groups, func(g *outscale.Group) bool { return g.Net == p.net() }); i >= 0 {
		p.group = p.owned.Groups[i]
		return true
	}
	if p.want.Frozen.Has(Groups | Sources) {
		return false
	}
	owner := p.want.Owner
	create := change.CreateGroup{
		Net: p.net(), Name: cluster.ServiceGroupName(p.targets[0].lbu.Name),
		Description: p.cloud.Cluster.ServiceGroupDescription(owner.ID, owner.String()),
	}
	for _, other := range p.cloud.Groups.Where(func(g *outscale.Group) bool { return g.Name == create.Name && g.Net == p.net() }) {
		if mark := p.cloud.MarkOf(other); mark.Owner == "" && !p.targets[0].lbu.Tags.Has(tagTakenFrom) {
			p.note(Blocked, "security group %s (%s) exists and is not this Service's; "+
				"delete it, or choose another name with the annotation osc-load-balancer-name", create.Name, other.ID)
			return false
		}
		// The cloud can hold the group of an earlier owner of this LBU name for minutes.
		create.Name += "-" + cluster.Digest(owner.ID)
	}
	if p.groupExists = p.add(item{Groups, "own"}, create, "the Service has no security group of its own"); p.groupExists == nil {
		return false
	}
	p.group = create.Group()
	p.postponeAll(AllSettings)
	return true
}

func (p *planner) planGroupTags() {
	if p.group == nil {
		return
	}
	// v1 finds its groups by the cluster tag, which matters after a rollback.
	if p.claimGroup(p.group) == nil && !p.cloud.Cluster.Owns(p.group.Tags) {
		p.Plan.AddOptional(change.TagGroup{Group: p.group.ID, Tags: p.cloud.Cluster.Tags()}, "the Service's group lacks the cluster's tag", p.groupExists...)
	}
	if mark, marked := p.group.Tags[cluster.TagToDelete]; marked {
		p.Plan.AddOptional(change.UntagGroup{Group: p.group.ID, Tags: cluster.Tags{cluster.TagToDelete: mark}}, "the Service's group is in use, yet marked for deletion")
	}
}

// claimGroup marks an inherited group as the Service's.
func (p *planner) claimGroup(group *outscale.Group) []change.StepID {
	if p.cloud.MarkOf(group).Owner != "" {
		return nil
	}
	tags := cluster.Tags{cluster.TagServiceUID: string(p.want.Owner.ID)}
	if !p.cloud.Cluster.Owns(group.Tags) {
		tags = tags.With(p.cloud.Cluster.Tags())
	}
	return p.Plan.AddOptional(change.TagGroup{Group: group.ID, Tags: tags}, "the group is inherited from Outscale's CCM")
}

// checkNamedGroups freezes the groups if one that the user names does not exist, or serves another purpose.
func (p *planner) checkNamedGroups() {
	for _, id := range p.want.Groups {
		if group := p.cloud.Groups[id]; p.want.Frozen.Has(Groups) {
			return
		} else if group == nil {
			p.note(Blocked, "security group %s does not exist in the cluster's Net; correct the annotation or the cloud-config that names it", id)
			p.want.Frozen |= Groups
		} else if purpose := p.purposeOf(group); purpose != "" {
			p.note(Blocked, "security group %s (%s) was made by osc-ccm for %s, so it is not attached; name a group of your own", id, group.Name, purpose)
			p.want.Frozen |= Groups
		}
	}
}

func (p *planner) purposeOf(group *outscale.Group) string {
	switch mark := p.cloud.MarkOf(group); {
	case mark.Kind == cluster.PodGroup:
		return "the pods"
	case mark.Kind == cluster.APIGroup, strings.HasPrefix(group.Description, cluster.ClientsGroupDescription):
		return "the kube-api"
	case mark.Owner == "" || mark.Owner == p.want.Owner.ID:
		return ""
	default:
		_, name, _ := strings.Cut(group.Description, " service=")
		return "Service " + cmp.Or(name, string(mark.Owner))
	}
}

// groupsOf returns the groups that an LBU should have.
func (p *planner) groupsOf(t *target) []cluster.GroupID {
	if p.group == nil {
		return t.lbu.Groups
	}
	if p.want.Frozen.Has(Groups) {
		return lists.AppendNew(slices.Clone(t.lbu.Groups), p.group.ID)
	}
	groups := lists.AppendNew([]cluster.GroupID{p.group.ID}, p.want.Groups...)
	if extra := lists.Without(t.lbu.Groups, groups); len(extra) > 0 && p.keepsInherited(t.lbu) {
		p.noteKept("LBU %s has security group %s, which the Service does not name", t.lbu.Name, cluster.Join(extra))
		return slices.Concat(groups, extra)
	}
	return groups
}

func groupsWhy(lbu *outscale.LBU) string {
	return fmt.Sprintf("LBU %s has the groups %s", lbu.Name, cluster.Join(lbu.Groups))
}

func (p *planner) planAttachments(t *target) (steps []change.StepID) {
	for _, id := range lists.Without(t.groups, t.lbu.Groups) {
		it := item{Groups, string(id)}
		if id == p.group.ID {
			it.id = "own"
		}
		steps = append(steps, p.add(it, change.SetLBUGroup{LBU: t.lbu.Name, Group: id, Attached: true}, groupsWhy(t.lbu), p.groupExists...)...)
	}
	return steps
}

// planDetachments withdraws the access that other groups give. It waits only if the LBU would be left with no group.
func (p *planner) planDetachments(t *target, attached []change.StepID) (steps []change.StepID) {
	extra := lists.Without(t.lbu.Groups, t.groups)
	if len(extra) < len(t.lbu.Groups) {
		attached = nil
	}
	for _, id := range extra {
		steps = append(steps, p.addClosing(item{Groups, string(id)}, change.SetLBUGroup{LBU: t.lbu.Name, Group: id}, groupsWhy(t.lbu), attached...)...)
	}
	t.detached = steps
	return steps
}
