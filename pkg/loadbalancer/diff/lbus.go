package diff

import (
	"fmt"
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func (d *differ) diffAdoption() {
	if adoption := d.target.Adopt; adoption != nil {
		d.Add(adoption.AdoptLBU, adoption.Why)
	}
}

// diffCreations creates the group and the LBUs. They come first since an LBU takes longest.
func (d *differ) diffCreations() {
	if group := d.target.Group; group != nil && group.ID == change.NewGroup {
		create := change.CreateGroup{Net: group.Net, Name: group.Name, Description: group.Description}
		d.beforeGroupWrites = d.add(serving(model.OwnGroupItem), create, "the Service has no security group of its own")
		d.Pending.AddAll(model.AllSettings)
	}
	for _, lbu := range d.target.LBUs {
		if lbu.IsNew {
			purpose, create, why := creationOf(lbu)
			d.lbuExists[lbu.Name()] = d.add(purpose, create, why, d.beforeGroupWrites...)
		}
	}
	// Rules are under a quota, so none is written for an owner that gets no LBU.
	if len(d.target.Serving) == 0 {
		d.beforeGroupWrites = slices.Concat(d.beforeGroupWrites, d.lbuExists[d.target.LBUs[0].Name()])
	}
}

func (d *differ) diffPostponed() {
	for _, lbu := range d.target.Postponed {
		d.addPostponed(creationOf(lbu))
	}
}

func creationOf(lbu *model.LBU) (Purpose, change.Change, string) {
	purpose := serving(model.InstanceItem(model.Instances, lbu.Index))
	purpose.Follows = []model.Item{{Setting: model.Type}, {Setting: model.Place}}
	return purpose, change.CreateLBU{LBU: *lbu.Actual}, fmt.Sprintf("LBU %s does not exist", lbu.Name())
}

func groupsWhy(lbu *model.LBU) string {
	return fmt.Sprintf("LBU %s has the groups %s", lbu.Name(), cluster.Join(lbu.Actual.Groups))
}

func (d *differ) diffAttachments(lbu *model.LBU) needs {
	var steps needs
	for _, id := range lists.Without(lbu.Groups, lbu.Actual.Groups) {
		item := model.GroupItem(id)
		if id == d.target.Group.ID {
			item = model.OwnGroupItem
		}
		attach := change.SetLBUGroup{LBU: lbu.Name(), Group: id, Attached: true}
		purpose := serving(item)
		purpose.Expected = d.isOurSecondGroup(id)
		steps = append(steps, d.add(purpose, attach, groupsWhy(lbu), d.beforeGroupWrites...)...)
	}
	return steps
}

// diffDetachments withdraws the access that other groups give. Clients may get in by such a group, and the nodes may
// admit the LBU by it, so the attachments and the grants come first.
func (d *differ) diffDetachments(lbu *model.LBU, attached, granted needs) needs {
	unwanted := lists.Without(lbu.Actual.Groups, lbu.Groups)
	// An LBU cannot be left with no group.
	if len(unwanted) < len(lbu.Actual.Groups) {
		attached = d.unlessRefused(attached)
	}
	before := slices.Concat(attached, d.unlessRefused(granted))
	var steps needs
	for _, id := range unwanted {
		detach := change.SetLBUGroup{LBU: lbu.Name(), Group: id}
		purpose := serving(model.GroupItem(id))
		purpose.Expected = d.isOurSecondGroup(id)
		steps = append(steps, d.addClosing(purpose, detach, groupsWhy(lbu), before...)...)
	}
	return steps
}

// diffPublicIP moves an LBU to the address that is pinned, and off one that was pinned before. An address that
// someone else gave the LBU is left alone.
func (d *differ) diffPublicIP(lbu *model.LBU) needs {
	have := lbu.Actual.PublicIP
	differs := lbu.PinnedIP != have
	if !lbu.PinnedIP.IsValid() {
		differs = model.PinnedIP(lbu.Actual).IsValid()
	}
	if !differs || lbu.IsNew || lbu.Actual.Starting() {
		return nil
	}
	move := change.SetPublicIP{LBU: lbu.Name(), From: have, To: lbu.PinnedIP}
	why := fmt.Sprintf("LBU %s has the public IP %s", lbu.Name(), have)
	if lbu.Predecessor != nil && lbu.PinnedIP.IsValid() {
		return d.handOverPublicIP(lbu, move, why)
	}
	return d.add(serving(model.InstanceItem(model.PublicIPs, lbu.Index)), move, why)
}

// handOverPublicIP gives a new LBU its pinned address, which its predecessor may have. The address is dead from the
// release to the link, so nothing may stand between the two.
func (d *differ) handOverPublicIP(lbu *model.LBU, move change.SetPublicIP, why string) needs {
	expected := Purpose{Expected: true}
	old := lbu.Predecessor
	isReady := d.isReady(lbu) && lbu.Actual.State == outscale.LBUActive
	d.Unready.Insert(model.LBUPort{LBU: lbu.Name()})

	switch {
	case d.actual.RefusalOf(move).Postponed:
		d.addPostponed(expected, move, why)
		wasReleased := old.PublicIP != move.To && slices.Contains(d.target.Owner.Pins, move.To)
		if wasReleased && d.target.Transitions.Of(old.Name).Successor == lbu.Name() {
			giveBack := change.SetPublicIP{LBU: old.Name, From: old.PublicIP, To: move.To}
			d.add(expected, giveBack, "the cloud refuses to give the public IP to the new LBU")
		}
		return nil
	case old.PublicIP != move.To:
		return d.add(expected, move, why)
	case isReady:
		release := change.SetPublicIP{LBU: old.Name, From: old.PublicIP}
		released := d.add(expected, release, fmt.Sprintf("LBU %s is ready for the public IP", lbu.Name()))
		return d.add(expected, move, why, released...)
	default:
		return nil
	}
}

// isReady reports whether an LBU lacks nothing that its clients need, and has no step before this one.
func (d *differ) isReady(lbu *model.LBU) bool {
	for at := range d.Unready {
		if at.LBU == lbu.Name() {
			return false
		}
	}
	return !slices.ContainsFunc(d.Plan.Steps, func(step change.Step) bool {
		isRefused := d.actual.RefusalOf(step.Change).Refused
		return step.Resource() == string(lbu.Name()) && !step.Optional && !isRefused
	})
}

// diffTags removes before it writes, and waits for a change of address. That way, no tag that records what we did is
// lost before it has served.
func (d *differ) diffTags(lbu *model.LBU, readdressed needs) {
	have := lbu.Actual.Tags
	if lbu.IsNew || lbu.Actual.Starting() || maps.Equal(have, lbu.Tags) {
		return
	}
	why := fmt.Sprintf("the tags of LBU %s differ", lbu.Name())
	if !have.Has(cluster.TagServiceUID) {
		why = "the LBU is inherited from Outscale's CCM"
	}
	add := func(c change.Change, before needs) needs {
		if !lbu.TagsRequired {
			return d.AddOptional(c, why, before...)
		}
		purpose := serving(model.Item{Setting: model.Tags})
		purpose.Follows = []model.Item{model.InstanceItem(model.PublicIPs, lbu.Index)}
		return d.add(purpose, c, why, before...)
	}

	before := readdressed
	unwanted := lists.Select(slices.Sorted(maps.Keys(have)), func(key string) bool { return !lbu.Tags.Has(key) })
	if len(unwanted) > 0 {
		before = add(change.UntagLBU{LBU: lbu.Name(), Keys: unwanted}, before)
	}
	missing := maps.Clone(lbu.Tags)
	maps.DeleteFunc(missing, func(key, value string) bool { return have.Has(key) && have[key] == value })
	if len(missing) > 0 {
		add(change.TagLBU{LBU: lbu.Name(), Tags: missing}, before)
	}
}

func (d *differ) diffGroupTags() {
	group := d.target.Group
	if group == nil {
		return
	}
	claimed := d.claimGroup(group)
	// Outscale's CCM finds its groups by the cluster's tag, which matters to a user who goes back to it.
	if claimed == nil && !d.cloud.Cluster.Owns(group.Tags) {
		tag := change.TagGroup{Group: group.ID, Tags: d.cloud.Cluster.Tags()}
		d.AddOptional(tag, "the Service's group lacks the cluster's tag", d.beforeGroupWrites...)
	}
	if mark, isMarked := group.Tags[cluster.TagToDelete]; isMarked {
		untag := change.UntagGroup{Group: group.ID, Tags: cluster.Tags{cluster.TagToDelete: mark}}
		d.AddOptional(untag, "the Service's group is in use, yet marked for deletion")
	}
}

// claimGroup tags an inherited group as the owner's.
func (d *differ) claimGroup(group *outscale.Group) needs {
	if d.cloud.MarkOf(group).Owner != "" {
		return nil
	}
	tags := cluster.Tags{cluster.TagServiceUID: string(d.target.Owner.ID)}
	if !d.cloud.Cluster.Owns(group.Tags) {
		tags = tags.With(d.cloud.Cluster.Tags())
	}
	return d.AddOptional(change.TagGroup{Group: group.ID, Tags: tags}, "the group is inherited from Outscale's CCM")
}

// diffRemoval removes what the balancer no longer needs, and returns the deletions of LBUs.
func (d *differ) diffRemoval() needs {
	removal := d.target.Removal
	var claimed, deleted needs
	for _, group := range removal.ClaimGroups {
		claimed = append(claimed, d.claimGroup(group)...)
	}
	for _, lbu := range removal.LBUs {
		remove := change.DeleteLBU{LBU: lbu.Name}
		deleted = append(deleted, d.add(Purpose{Expected: true}, remove, removal.Why, claimed...)...)
	}
	for _, tag := range removal.Retain {
		d.AddOptional(tag, "the LBU is retained")
	}
	for _, group := range removal.CloseGroups {
		d.closeGroup(group, removal.Why)
	}
	for _, group := range removal.Groups {
		d.AddGroupRemoval(d.cloud.Groups, group.ID, removal.Why)
	}
	return deleted
}

// closeGroup takes away the rules that let anyone into a group, and those on other groups that use up their quota.
func (d *differ) closeGroup(group *outscale.Group, why string) {
	d.AddRevokes(group, func(rule outscale.Rule) bool { return rule.Flow == outscale.Inbound }, why)
	for _, other := range d.cloud.Groups.Sorted() {
		if other.ID != group.ID {
			d.AddRevokes(other, func(rule outscale.Rule) bool { return rule.Group == group.ID }, why)
		}
	}
}
