package controlplane

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// apiGroupNeeds is what the API group must allow. That is osc-ccm's own security group on the kube-api LBU.
//
// The LBU's other groups cannot take these rules: Cluster API removes the address ranges that it did not add,
// and osc-ccm adds no outbound rule to a group that is not its own.
type apiGroupNeeds struct {
	// rules are those that the LBU's groups lack, and why is the reason for the first of them.
	rules []outscale.Rule
	why   string
	// sources are the ranges that the nodes connect from. hasUnknownSource is true if that list may be incomplete.
	sources          []netip.Prefix
	hasUnknownSource bool
}

func (n *apiGroupNeeds) addRule(rule outscale.Rule, why string) {
	n.rules = lists.AppendNew(n.rules, rule)
	if n.why == "" {
		n.why = why
	}
}

// diffAPIGroup creates the API group, fills it and attaches it, but only once a rule is needed.
func (d *differ) diffAPIGroup(needs apiGroupNeeds) {
	var existing *outscale.Group
	if ours := d.cloud.OwnGroups(cluster.APIGroup); len(ours) > 0 {
		existing = ours[0]
		d.revokeUnusedSources(existing, needs)
	}
	if len(needs.rules) == 0 {
		return
	}

	lbu := d.target.lbu
	create := change.CreateGroup{
		Net:         lbu.Net,
		Name:        d.cloud.Cluster.GroupName(cluster.APIGroup),
		Description: d.cloud.Cluster.GroupDescription(),
	}
	group, created := d.Plan.AddGroup(existing, create, needs.why)
	granted := d.Plan.AddGrants(group, needs.rules, needs.why, created...)
	for _, id := range granted {
		// An old read may show an address that has been released since, and that now belongs to another customer.
		d.Plan.Steps[id].NeedsFreshRead = !lbu.Internal
	}
	if !slices.Contains(lbu.Groups, group.ID) {
		attach := change.SetLBUGroup{LBU: lbu.Name, Group: group.ID, Attached: true}
		d.Plan.Add(attach, needs.why, slices.Concat(created, granted)...)
	}
}

// revokeUnusedSources removes the ranges that no node uses any more, because a released public IP goes to another
// customer. It does not wait for new rules to be added: in a full group, those need the room that it makes.
func (d *differ) revokeUnusedSources(group *outscale.Group, needs apiGroupNeeds) {
	if d.target.addOnly || needs.hasUnknownSource || len(needs.sources) == 0 {
		return
	}
	isUnused := func(rule outscale.Rule) bool {
		admitsRange := rule.Range.IsValid() && rule == network.FromRange(d.Endpoint.Port, rule.Range)
		// An overlap is enough to keep a rule. A wider one, added by hand, may be all that admits a node.
		return admitsRange && !slices.ContainsFunc(needs.sources, rule.Range.Overlaps)
	}
	why := fmt.Sprintf("no node arrives at LBU %s from there any more", d.target.lbu.Name)
	d.Plan.AddRevokes(group, isUnused, why)
}
