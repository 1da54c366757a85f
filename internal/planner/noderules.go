package planner

import (
	"maps"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// nodeRules is the state of the rules that let the LBUs into the nodes.
type nodeRules struct {
	sets []*nodeSet
	// ruleGroups has the group that takes each set's rules, if it has one.
	ruleGroups map[*nodeSet]cluster.GroupID
	ports      []outscale.Port
	// steps are all the grants. bySet and byPort have those without which an LBU cannot reach a set, or a port.
	steps  []change.StepID
	bySet  map[*nodeSet][]change.StepID
	byPort map[outscale.Port][]change.StepID
	// full has the groups on which a quota keeps a rule out.
	full map[cluster.GroupID]bool
}

// backendPorts returns the ports of the nodes that the LBUs will use, sorted.
func (p *planner) backendPorts() (ports []outscale.Port) {
	for _, t := range p.targets {
		check, _ := p.checkOf(t)
		ports = append(ports, check.Port)
		for _, port := range t.ports {
			ports = append(ports, port.BackendPort)
		}
	}
	if !p.want.Frozen.Has(HealthCheck) {
		ports = append(ports, p.want.HealthCheck.Port)
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port outscale.Port) bool { return port == 0 })
}

// planNodeGrants opens every node port and the health check port on every backend, writing a rule only where the way is closed.
func (p *planner) planNodeGrants() nodeRules {
	rules := nodeRules{
		sets: p.reachableSets(), ports: p.backendPorts(), ruleGroups: map[*nodeSet]cluster.GroupID{},
		bySet: map[*nodeSet][]change.StepID{}, byPort: map[outscale.Port][]change.StepID{}, full: map[cluster.GroupID]bool{},
	}
	for _, set := range rules.sets {
		if id, ok := network.RuleGroup(p.cloud, set.groups, p.want.TargetRole); ok {
			rules.ruleGroups[set] = id
		}
	}
	var grants []change.Grant
	waiting, closedSets := map[change.Grant][]*nodeSet{}, map[outscale.Port]int{}
	for _, set := range rules.sets {
		for _, port := range p.closedPorts(rules, set) {
			if p.want.NoNodeRules || p.group == nil || rules.ruleGroups[set] == "" {
				p.note(Blocked, "no group among %s admits the LBU on port %d, and osc-ccm may not write that rule; add it", cluster.Join(set.groups), port)
				p.postponeAll(NodeRules)
				break
			}
			grant := change.Grant{Group: rules.ruleGroups[set], Rule: network.FromGroup(port, p.group.ID)}
			if i := slices.IndexFunc(set.groups, func(id cluster.GroupID) bool { return waiting[change.Grant{Group: id, Rule: grant.Rule}] != nil }); i >= 0 {
				grant.Group = set.groups[i]
			} else {
				grants = append(grants, grant)
			}
			waiting[grant] = append(waiting[grant], set)
			closedSets[port]++
		}
	}
	for _, grant := range grants {
		why := "the nodes with group " + string(grant.Group) + " do not admit the LBU"
		step := p.add(p.nodeRuleItem(grant, waiting[grant]), grant, why, p.groupExists...)
		rules.full[grant.Group] = rules.full[grant.Group] || p.observed.Failed[change.KeyOf(grant)].Quota
		rules.steps, rules.byPort[grant.Rule.From] = append(rules.steps, step...), append(rules.byPort[grant.Rule.From], step...)
		// A port that stays closed on every node must not keep new nodes from serving the other ports.
		port := grant.Rule.From
		if _, fails := p.observed.Failed[change.KeyOf(grant)]; fails && closedSets[port] == len(rules.sets) && port != p.want.HealthCheck.Port {
			continue
		}
		for _, set := range waiting[grant] {
			rules.bySet[set] = append(rules.bySet[set], step...)
		}
	}
	return rules
}

// nodeRuleItem makes a rule part of an edit of its port or of the LBUs' groups, or of the arrival of all the nodes that lack it.
func (p *planner) nodeRuleItem(grant change.Grant, sets []*nodeSet) item {
	it := p.follow(item{NodeRules, string(grant.Group) + grant.Rule.String()}, portItem(NodeRules, grant.Rule.From), item{NodeRules, "peer"})
	// A cordoned node that is not linked has no edit of its own, and may be new.
	isOld := func(id cluster.VMID) bool {
		return !p.past.isEdited(item{BackendSet, string(id)}) && (p.want.Backends.Has(id) || p.isLinked(id))
	}
	if !slices.ContainsFunc(sets, func(set *nodeSet) bool { return slices.ContainsFunc(set.vms, isOld) }) {
		p.History.edits[it] = true
	}
	return it
}

// closedPorts returns the ports on which some LBU does not get into a set of nodes by a rule that will stay.
func (p *planner) closedPorts(rules nodeRules, set *nodeSet) (closed []outscale.Port) {
	for _, t := range p.targets {
		peer := network.LBUPeer(p.cloud, t.lbu)
		peer.Groups = t.groups
		ports := slices.Clone(rules.ports)
		for _, source := range append([]cluster.GroupID{""}, t.groups...) {
			for _, id := range set.groups {
				for _, rule := range p.cloud.RulesFrom(source)[id] {
					if network.NamesPeer(rule, peer) && !p.isStale(rules, id, rule) {
						ports = slices.DeleteFunc(ports, func(port outscale.Port) bool { return network.CoversPort(rule, port) })
					}
				}
			}
		}
		closed = append(closed, ports...)
	}
	return lists.Without(closed, nil)
}

// isStale reports whether an inbound rule on another group is ours and a fresh creation would not have written it.
// Until the annotations of an inherited Service change, any rule that serves a backend stays.
func (p *planner) isStale(rules nodeRules, on cluster.GroupID, rule outscale.Rule) bool {
	if p.group == nil || rule.Group != p.group.ID || on == p.group.ID || p.want.NoNodeRules {
		return false
	}
	lenient := p.want.Frozen.Has(NodeRules) || p.untouchedSinceTakeover(p.targets[0].lbu)
	serves := func(port outscale.Port) bool {
		return rule == network.FromGroup(port, p.group.ID) || lenient && network.CoversPort(rule, port)
	}
	// A check that a bad value has frozen may have had its rule already.
	return !slices.ContainsFunc(rules.ports, serves) && !serves(p.want.HealthCheck.Port) || !slices.ContainsFunc(rules.sets, func(set *nodeSet) bool {
		return rules.ruleGroups[set] == on || (lenient || rules.ruleGroups[set] == "") && slices.Contains(set.groups, on)
	})
}

// planNodeRevokes withdraws our stale rules, wherever they are, once nothing relies on them.
func (p *planner) planNodeRevokes(rules nodeRules, moved []change.StepID) {
	// A linked VM that the API does not list may carry any group.
	if p.group == nil || p.want.Backends.NoNodes && len(p.LBUs) > 0 && len(p.LBUs[0].Backends) > 0 || slices.ContainsFunc(p.want.Backends.unlisted, p.isLinked) {
		p.postponeAll(NodeRules)
		return
	}
	ours := p.cloud.RulesFrom(p.group.ID)
	for _, group := range slices.Sorted(maps.Keys(ours)) {
		needs := slices.Concat(rules.steps, moved)
		if rules.full[group] {
			// The old rules make room for the new ones.
			needs = nil
		}
		inUse := slices.ContainsFunc(rules.sets, func(set *nodeSet) bool { return rules.ruleGroups[set] == group })
		for _, rule := range lists.Select(ours[group], func(rule outscale.Rule) bool { return p.isStale(rules, group, rule) }) {
			it := p.follow(item{NodeRules, string(group) + rule.String()}, portItem(NodeRules, rule.From))
			// A rule that outlives its nodes is not damage.
			if !inUse {
				p.History.edits[it] = true
			}
			p.add(it, change.Revoke{Group: group, Rule: rule}, "the LBU no longer needs this way into group "+string(group), needs...)
		}
	}
}
