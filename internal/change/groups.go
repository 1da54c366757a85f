package change

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// NewGroup stands for a group that an earlier step creates. Steps that name it must need that step:
// they are there to be printed, and are planned again once the group has an id.
const NewGroup cluster.GroupID = "(new group)"

// CreateGroup creates a security group. Its name and description must be enough to recognise it as ours.
type CreateGroup struct {
	Net               cluster.NetID
	Name, Description string
}

func (c CreateGroup) Kind() Kind       { return "create-group" }
func (c CreateGroup) Resource() string { return c.Name }
func (c CreateGroup) item() string     { return string(c.Net) }
func (c CreateGroup) String() string   { return "create security group " + c.Name }
func (c CreateGroup) effect() effect   { return creates }

func (c CreateGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	group, err := a.inv.Client.CreateGroup(ctx, c.Net, c.Name, c.Description)
	if err == nil {
		a.inv.Groups.Added(group.ID, group)
	}
	return err
}

// DeleteGroup deletes one of our security groups.
type DeleteGroup struct{ Group cluster.GroupID }

func (c DeleteGroup) Kind() Kind       { return "delete-group" }
func (c DeleteGroup) Resource() string { return string(c.Group) }
func (c DeleteGroup) item() string     { return "" }
func (c DeleteGroup) String() string   { return fmt.Sprintf("delete security group %s", c.Group) }
func (c DeleteGroup) effect() effect   { return removes }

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

func (c TagGroup) Kind() Kind       { return "tag-group" }
func (c TagGroup) Resource() string { return string(c.Group) }
func (c TagGroup) item() string     { return listTags(c.Tags) }
func (c TagGroup) String() string   { return fmt.Sprintf("tag %s with %s", c.Group, listTags(c.Tags)) }
func (c TagGroup) effect() effect   { return adds }

func (c TagGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	key := callKey{kind: c.Kind(), variant: c.item()}
	err := a.tagged.write(ctx, key, []cluster.GroupID{c.Group}, func(groups []cluster.GroupID) error {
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

func (c UntagGroup) Kind() Kind       { return "untag-group" }
func (c UntagGroup) Resource() string { return string(c.Group) }
func (c UntagGroup) item() string     { return listTags(c.Tags) }
func (c UntagGroup) effect() effect   { return adds }
func (c UntagGroup) String() string {
	return fmt.Sprintf("remove tag %s from %s", listTags(c.Tags), c.Group)
}

func (c UntagGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.UntagGroup(ctx, c.Group, c.Tags)
	if err == nil {
		a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Tags = withoutTags(g.Tags, slices.Collect(maps.Keys(c.Tags))) })
	}
	return err
}

// Group returns the group as it will be once it is created.
func (c CreateGroup) Group() *outscale.Group {
	return &outscale.Group{ID: NewGroup, Net: c.Net, Name: c.Name, Description: c.Description, Rules: []outscale.Rule{network.AllowAllOut}}
}

// AddGroup returns a group that exists. If that is nil, it adds the step that creates one, and returns the step too.
func (p *Plan) AddGroup(existing *outscale.Group, create CreateGroup, why string) (*outscale.Group, []StepID) {
	if existing != nil {
		return existing, nil
	}
	return create.Group(), p.Add(create, why)
}

// AddGroupRemoval adds the steps that delete one of our groups: first the rules that name it, which would block that.
func (p *Plan) AddGroupRemoval(groups inventory.Set[cluster.GroupID, outscale.Group], id cluster.GroupID, why string, needs ...StepID) {
	names := func(r outscale.Rule) bool { return r.Group == id }
	all := slices.Clone(needs)
	for _, other := range groups.Where(func(g *outscale.Group) bool { return g.ID != id && slices.ContainsFunc(g.Rules, names) }) {
		all = append(all, p.AddRevokes(other, names, why, needs...)...)
	}
	p.Add(DeleteGroup{id}, why, all...)
}
