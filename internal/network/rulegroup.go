package network

import (
	"cmp"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// MayEdit reports whether osc-ccm may add a rule to a node's group. It may not edit a group of another cluster.
// Its own groups do not count either, because it removes from them every rule that does not belong there.
func MayEdit(s inventory.Snapshot, id cluster.GroupID) bool {
	group := s.Groups[id]
	return group != nil && !s.Cluster.IsForeign(group.Tags) && !s.MarkOf(group).Ours
}

// RuleGroup returns which of a node's groups takes a rule that opens a port of it.
func RuleGroup(s inventory.Snapshot, carried []cluster.GroupID, role cluster.Role) (cluster.GroupID, bool) {
	editable := lists.Select(carried, func(id cluster.GroupID) bool { return MayEdit(s, id) })
	if len(editable) == 0 {
		return "", false
	}
	return slices.MinFunc(editable, CompareRuleGroups(s, role)), true
}

// CompareRuleGroups orders groups by how well they suit a rule for a role. The best one also covers the role's future
// nodes, and covers the fewest others. So the role's own groups come first, the one with the fewest roles before the
// others. Then come the cluster's main group, its other groups, and all the rest.
func CompareRuleGroups(s inventory.Snapshot, role cluster.Role) func(a, b cluster.GroupID) int {
	const last = 1 << 10
	rank := func(id cluster.GroupID) int {
		group := s.Groups[id]
		switch {
		case group.Tags.HasRole(role):
			return len(group.Tags.Roles())
		// Under Cluster API v0 the workers' rules go on the main group, where Outscale's CCM has always put them.
		case role == cluster.RoleControlPlane && s.Cluster.GroupRole(group.Name, group.Tags) == role:
			return 1
		case s.Cluster.IsMainGroup(group.Tags):
			return last - 2
		case s.Cluster.Owns(group.Tags):
			return last - 1
		default:
			return last
		}
	}
	return func(a, b cluster.GroupID) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) }
}
