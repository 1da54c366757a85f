package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// apiGroupNeeds is what the LBU's own groups fail to allow. Cluster API prunes address ranges from
// those groups, and outbound rules are not ours to add there, so both go on a group of ours beside them.
type apiGroupNeeds struct {
	rules []outscale.Rule
	why   string
	// used has a rule for every source that a node arrives from, and complete is true if all of those are known.
	used     []outscale.Rule
	complete bool
}

func (n *apiGroupNeeds) add(rule outscale.Rule, why string) {
	if n.rules = lists.AppendNew(n.rules, rule); n.why == "" {
		n.why = why
	}
}

func (a *assessment) planAPIGroup(needs apiGroupNeeds) {
	var existing *outscale.Group
	if ours := a.s.OwnGroups(cluster.APIGroup); len(ours) > 0 {
		existing = ours[0]
	}
	a.pruneAPIGroup(existing, needs)
	if len(needs.rules) == 0 {
		return
	}
	c := a.s.Cluster
	group, created := a.Plan.AddGroup(existing, change.CreateGroup{Net: a.lbu.Net, Name: c.GroupName(cluster.APIGroup), Description: c.GroupDescription()}, needs.why)
	granted := a.Plan.AddGrants(group, needs.rules, needs.why, created...)
	if !slices.Contains(a.lbu.Groups, group.ID) {
		a.Plan.Add(change.SetLBUGroup{LBU: a.lbu.Name, Group: group.ID, Attached: true}, needs.why, slices.Concat(created, granted)...)
	}
}

// pruneAPIGroup withdraws the addresses that no node uses any more: a released one goes to another customer.
// It waits for no grant, since in a full group the grant waits for the room.
func (a *assessment) pruneAPIGroup(group *outscale.Group, needs apiGroupNeeds) {
	if group == nil || a.addOnly || !needs.complete || len(needs.used) == 0 {
		return
	}
	a.Plan.AddRevokes(group, func(r outscale.Rule) bool {
		// A wider rule, added by hand in an emergency, may be all that admits a node.
		return r.Range.IsValid() && r == network.FromRange(a.Endpoint.Port, r.Range) &&
			!slices.ContainsFunc(needs.used, func(used outscale.Rule) bool { return r.Range.Overlaps(used.Range) })
	}, fmt.Sprintf("no node arrives at LBU %s from there any more", a.lbu.Name))
}
