package change

import (
	"context"
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// NewGroup stands for a group that an earlier step creates. A step that names it must need that earlier step.
// Such a step is only printed, never applied: it is planned again once the group has an id.
const NewGroup cluster.GroupID = "(new group)"

// CreateGroup creates a security group. Its name and description must be enough to recognise it as ours.
type CreateGroup struct {
	Net               cluster.NetID
	Name, Description string
}

func (c CreateGroup) describe() description {
	return description{
		kind:     "create-group",
		resource: c.Name,
		item:     string(c.Net),
		effect:   creates,
		text:     textf("create security group %s", c.Name),
	}
}

func (c CreateGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	group, err := a.inv.Client.CreateGroup(ctx, c.Net, c.Name, c.Description)
	if err == nil {
		a.inv.Groups.Added(group.ID, group)
	}
	return err
}

// DeleteGroup deletes one of our security groups.
type DeleteGroup struct{ Group cluster.GroupID }

func (c DeleteGroup) describe() description {
	return description{
		kind:     "delete-group",
		resource: string(c.Group),
		effect:   removes,
		text:     textf("delete security group %s", c.Group),
	}
}

func (c DeleteGroup) apply(ctx context.Context, a *Applier, b Batch) error {
	err := a.inv.Client.DeleteGroup(ctx, c.Group)
	if ignoreNotFound(err) != nil {
		return err
	}
	b[0].WasGone = err != nil
	a.inv.Groups.Removed(c.Group)
	return nil
}

// TagGroup sets tags on a security group.
type TagGroup struct {
	Group cluster.GroupID
	Tags  cluster.Tags
}

func (c TagGroup) describe() description {
	return description{
		kind:     "tag-group",
		resource: string(c.Group),
		item:     listTags(c.Tags),
		effect:   adds,
		text:     textf("tag %s with %s", c.Group, listTags(c.Tags)),
	}
}

func (c TagGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	key := callKey{kind: c.describe().kind, variant: listTags(c.Tags)}
	err := a.tagCalls.write(ctx, key, []cluster.GroupID{c.Group}, func(groups []cluster.GroupID) error {
		return a.inv.Client.TagGroups(ctx, groups, c.Tags)
	})
	if err == nil {
		a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Tags = g.Tags.With(c.Tags) })
	}
	return err
}

// UntagGroup removes tags from a security group.
type UntagGroup struct {
	Group cluster.GroupID
	Tags  cluster.Tags
}

func (c UntagGroup) describe() description {
	return description{
		kind:     "untag-group",
		resource: string(c.Group),
		item:     listTags(c.Tags),
		effect:   adds,
		text:     textf("remove tag %s from %s", listTags(c.Tags), c.Group),
	}
}

func (c UntagGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.UntagGroup(ctx, c.Group, c.Tags)
	if err == nil {
		a.inv.Groups.Changed(
			c.Group,
			func(g *outscale.Group) { g.Tags = withoutTags(g.Tags, slices.Collect(maps.Keys(c.Tags))) },
		)
	}
	return err
}

// Group returns the group as it will be once it is created.
func (c CreateGroup) Group() *outscale.Group {
	return &outscale.Group{
		ID:          NewGroup,
		Net:         c.Net,
		Name:        c.Name,
		Description: c.Description,
		Rules:       []outscale.Rule{network.AllowAllOut},
	}
}

// AddGroup returns the existing group. If that is nil, it adds a step that creates the group, and returns the future
// group and that step.
func (p *Plan) AddGroup(existing *outscale.Group, create CreateGroup, why string) (*outscale.Group, []StepID) {
	if existing != nil {
		return existing, nil
	}
	return create.Group(), p.Add(create, why)
}

// AddGroupRemoval adds the steps that delete one of our groups. The cloud refuses that while a rule of another group
// names it, so those rules go first.
func (p *Plan) AddGroupRemoval(
	groups inventory.Set[cluster.GroupID, outscale.Group],
	id cluster.GroupID,
	why string,
	needs ...StepID,
) {
	namesGroup := func(rule outscale.Rule) bool { return rule.Group == id }
	deletionNeeds := slices.Clone(needs)
	for _, other := range groups.Sorted() {
		if other.ID != id {
			deletionNeeds = append(deletionNeeds, p.AddRevokes(other, namesGroup, why, needs...)...)
		}
	}
	p.Add(DeleteGroup{id}, why, deletionNeeds...)
}
