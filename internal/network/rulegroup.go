package network

import (
	"cmp"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// MayEdit reports whether osc-ccm may add a rule to a node's group. It leaves out other clusters' groups,
// and its own, which it prunes.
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

// CompareRuleGroups puts first the group that serves a role's future nodes too and opens the least: the role's
// narrowest, then the main group, any of the cluster, and any other.
func CompareRuleGroups(s inventory.Snapshot, role cluster.Role) func(a, b cluster.GroupID) int {
	const last = 1 << 10
	rank := func(id cluster.GroupID) int {
		switch group := s.Groups[id]; {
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
