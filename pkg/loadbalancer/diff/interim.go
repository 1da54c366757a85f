package diff

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// diffInterimGroup makes the group that admits the clients of an internal LBU during a move, and keeps its rules right.
// It returns the steps without which those clients do not get in.
func (d *differ) diffInterimGroup() needs {
	interim := d.target.Interim
	if interim == nil {
		return nil
	}
	group := interim.Group
	expected := Purpose{Expected: true}
	if group.ID == change.NewGroup {
		create := change.CreateGroup{Net: group.Net, Name: group.Name, Description: group.Description}
		return d.add(expected, create, "the internal LBU needs clients that the public one may not gain")
	}
	var granted needs
	for _, rule := range lists.Without(interim.Rules, group.Rules) {
		grant := change.Grant{Group: group.ID, Rule: rule}
		granted = append(granted, d.add(expected, grant, "the internal LBU does not admit its clients")...)
	}
	have := slices.Concat(group.Rules, d.cloud.UnconfirmedRules(group.ID, d.actual.Now))
	for _, rule := range lists.Without(have, interim.Rules) {
		if rule.Flow == outscale.Inbound {
			revoke := change.Revoke{Group: group.ID, Rule: rule}
			step := d.addClosing(expected, revoke, "the internal LBU admits more than the Service asks for")
			d.revoked[rule] = append(d.revoked[rule], step...)
		}
	}
	return granted
}

// isOurSecondGroup reports whether osc-ccm made a group for the owner beside its own, as it does an interim group.
func (d *differ) isOurSecondGroup(id cluster.GroupID) bool {
	group := d.cloud.Groups[id]
	return group != nil && id != d.target.Group.ID && d.cloud.MarkOf(group).Owner == d.target.Owner.ID
}
