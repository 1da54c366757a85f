package diff

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// nodeGrants are the steps that let the LBUs into the nodes.
type nodeGrants struct {
	// ruleGroups has the group that takes the rules of each pool, if there is one.
	ruleGroups map[*model.Pool]cluster.GroupID
	all        needs
	// byPool and byPort have the steps without which an LBU cannot reach a pool, or a port.
	byPool map[*model.Pool]needs
	byPort map[outscale.Port]needs
	// noRoom counts the rules that a quota keeps out of each group.
	noRoom map[cluster.GroupID]int
}

// missingRule is a rule that some pools lack.
type missingRule struct {
	change.Grant
	pools []*model.Pool
}

// diffNodeGrants opens each node port and the port of the health check on every backend. Rules are under a quota, so
// it writes one only where the way is closed.
func (d *differ) diffNodeGrants() nodeGrants {
	target := d.target.NodeRules
	grants := nodeGrants{
		ruleGroups: map[*model.Pool]cluster.GroupID{},
		byPool:     map[*model.Pool]needs{},
		byPort:     map[outscale.Port]needs{},
		noRoom:     map[cluster.GroupID]int{},
	}
	for _, pool := range target.Pools {
		if id, found := network.RuleGroup(d.cloud, pool.Groups, target.Role); found {
			grants.ruleGroups[pool] = id
		}
	}

	missing := d.missingNodeRules(grants)
	closedPools := map[outscale.Rule]int{}
	for _, rule := range missing {
		closedPools[rule.Rule] += len(rule.pools)
	}
	for _, rule := range missing {
		why := fmt.Sprintf("the nodes with group %s do not admit the LBU", rule.Group)
		step := d.add(d.nodeRulePurpose(rule), rule.Grant, why, d.beforeGroupWrites...)
		grants.all = append(grants.all, step...)
		for _, port := range target.Ports {
			if network.CoversPort(rule.Rule, port) {
				grants.byPort[port] = append(grants.byPort[port], step...)
			}
		}

		refusal := d.actual.RefusalOf(rule.Grant)
		if refusal.Quota {
			grants.noRoom[rule.Group]++
		}
		// A port that stays closed on every node must not keep new nodes from serving the other ports.
		isClosedEverywhere := closedPools[rule.Rule] == len(target.Pools)
		if refusal.Refused && isClosedEverywhere && !network.CoversPort(rule.Rule, target.CheckPort) {
			continue
		}
		for _, pool := range rule.pools {
			grants.byPool[pool] = append(grants.byPool[pool], step...)
		}
	}
	return grants
}

// missingNodeRules returns the rules to add. Pools that have a group in common share a rule on it.
func (d *differ) missingNodeRules(grants nodeGrants) []*missingRule {
	var missing []*missingRule
	for _, pool := range d.target.NodeRules.Pools {
		closed := d.closedPorts(grants, pool)
		mayWrite := !d.target.NodeRules.Forbidden && d.target.Group != nil && grants.ruleGroups[pool] != ""
		if len(closed) > 0 && !mayWrite {
			d.noteForbiddenRule(pool, closed)
			d.Pending.AddAll(model.NodeRules)
			continue
		}
		for _, port := range closed {
			rule := d.target.NodeRules.RuleFor(port, d.target.Group.ID)
			i := slices.IndexFunc(missing, func(other *missingRule) bool {
				return other.Rule == rule && slices.Contains(pool.Groups, other.Group)
			})
			if i >= 0 {
				missing[i].pools = lists.AppendNew(missing[i].pools, pool)
				continue
			}
			grant := change.Grant{Group: grants.ruleGroups[pool], Rule: rule}
			missing = append(missing, &missingRule{Grant: grant, pools: []*model.Pool{pool}})
		}
	}
	return missing
}

// noteForbiddenRule asks the operator for the rules that osc-ccm may not write.
func (d *differ) noteForbiddenRule(pool *model.Pool, closed []outscale.Port) {
	why := "those groups are another cluster's, or serve another purpose"
	if d.target.NodeRules.Forbidden {
		why = "the cloud-config sets DisableSecurityGroupIngress"
	} else if d.target.Group == nil {
		why = "the LBU has no security group of its own"
	}
	source := "the LBU's security group"
	if group := d.target.Group; group != nil && group.ID != change.NewGroup {
		source += " " + string(group.ID)
	}
	ports := lists.Map(closed, func(port outscale.Port) string { return fmt.Sprint(port) })
	d.Notes.Add(model.Blocked, "the LBU cannot reach port %s of the nodes with security group %s, because no rule "+
		"admits it. osc-ccm may not write that rule, as %s; add one that allows TCP on that port from %s",
		cluster.Join(ports), cluster.Join(pool.Groups), why, source)
}

func nodeRuleItem(group cluster.GroupID, rule outscale.Rule) model.Item {
	return model.Item{Setting: model.NodeRules, ID: string(group) + " " + rule.String()}
}

// nodeRulePurpose makes a rule follow an edit of its port or of the LBUs, or the arrival of all nodes that lack it.
func (d *differ) nodeRulePurpose(rule *missingRule) Purpose {
	purpose := serving(nodeRuleItem(rule.Group, rule.Rule))
	purpose.Follows = []model.Item{portsItem(rule.Rule), model.NodeRuleSourceItem}
	for _, pool := range rule.pools {
		for _, id := range pool.VMs {
			// A leaving node that is not linked may have joined without any edit of the backends.
			if d.target.Backends.Has(id) || outscale.IsLinked(d.target.Serving, id) {
				purpose.ForNodes = append(purpose.ForNodes, id)
			}
		}
	}
	// A span takes the place of our rules for single ports, or those take the place of a span.
	isOtherShape := func(other outscale.Rule) bool { return isSpan(other) != isSpan(rule.Rule) }
	isReshaped := slices.ContainsFunc(d.cloud.RulesFrom(rule.Rule.Group)[rule.Group], isOtherShape)
	purpose.Expected = len(purpose.ForNodes) == 0 || isReshaped || d.precedesKubeProxyCheck(rule.Rule)
	return purpose
}

func isKubeProxyRule(rule outscale.Rule) bool {
	return rule == network.FromGroup(network.KubeProxyPort, rule.Group)
}

// precedesKubeProxyCheck reports whether a rule opens the way for a default check that no LBU has yet.
func (d *differ) precedesKubeProxyCheck(rule outscale.Rule) bool {
	hasCheck := func(lbu *model.LBU) bool { return lbu.Actual.HealthCheck.Port == network.KubeProxyPort }
	isAskedFor := d.target.NodeRules.CheckPort == network.KubeProxyPort
	return isKubeProxyRule(rule) && !isAskedFor && !slices.ContainsFunc(d.target.LBUs, hasCheck)
}

func isSpan(rule outscale.Rule) bool { return rule.From != rule.To }

// portsItem returns the item whose edit explains a change to a rule on the nodes.
func portsItem(rule outscale.Rule) model.Item {
	if isSpan(rule) {
		return model.AnyNodeRuleItem
	}
	return model.PortItem(model.NodeRules, rule.From)
}

// closedPorts returns the ports on which some LBU does not get into a pool by a rule that will stay.
func (d *differ) closedPorts(grants nodeGrants, pool *model.Pool) []outscale.Port {
	var closed []outscale.Port
	for _, lbu := range d.target.LBUs {
		open := d.rulesThatAdmit(lbu, pool, grants)
		for _, port := range d.target.NodeRules.Ports {
			if !slices.ContainsFunc(open, func(rule outscale.Rule) bool { return network.CoversPort(rule, port) }) {
				closed = lists.AppendNew(closed, port)
			}
		}
	}
	return closed
}

// rulesThatAdmit returns the rules of a pool that admit an LBU, and will stay.
func (d *differ) rulesThatAdmit(lbu *model.LBU, pool *model.Pool, grants nodeGrants) []outscale.Rule {
	peer := network.LBUPeer(d.cloud, lbu.Actual)
	peer.Groups = lbu.Groups
	// The empty id stands for the rules that admit a range of addresses.
	sources := append([]cluster.GroupID{""}, lbu.Groups...)

	var rules []outscale.Rule
	for _, source := range sources {
		for _, id := range pool.Groups {
			for _, rule := range d.cloud.RulesFrom(source)[id] {
				if network.NamesPeer(rule, peer) && !d.isStale(grants, id, rule) {
					rules = append(rules, rule)
				}
			}
		}
	}
	return rules
}

// isStale reports whether an inbound rule on a group is ours, and a new creation would not have written it.
// Rules have no tags, so one is ours only if its source is our group.
func (d *differ) isStale(grants nodeGrants, on cluster.GroupID, rule outscale.Rule) bool {
	own := d.target.Group
	target := d.target.NodeRules
	if own == nil || rule.Group != own.ID || on == own.ID || target.Forbidden {
		return false
	}
	servesPort := func(port outscale.Port) bool {
		return rule == target.RuleFor(port, own.ID) || target.KeepUseful && network.CoversPort(rule, port)
	}
	servesPool := func(pool *model.Pool) bool {
		if target.KeepUseful || grants.ruleGroups[pool] == "" {
			return slices.Contains(pool.Groups, on)
		}
		return grants.ruleGroups[pool] == on
	}
	isForPort := slices.ContainsFunc(target.Ports, servesPort) || servesPort(target.CheckPort)
	return !isForPort || !slices.ContainsFunc(target.Pools, servesPool)
}

// diffNodeRevokes withdraws our stale rules, wherever they are, once nothing relies on them. In a group that is full,
// as many go first as the new rules need room.
func (d *differ) diffNodeRevokes(grants nodeGrants, moved needs) {
	target := d.target.NodeRules
	if d.target.Group == nil || target.KeepAll {
		d.Pending.AddAll(model.NodeRules)
		return
	}
	isUnused := func(rule outscale.Rule) bool {
		opens := func(port outscale.Port) bool { return network.CoversPort(rule, port) }
		return !slices.ContainsFunc(target.Ports, opens)
	}
	inUse := sets.New(slices.Collect(maps.Values(grants.ruleGroups))...)
	ours := d.cloud.RulesFrom(d.target.Group.ID)
	for _, group := range slices.Sorted(maps.Keys(ours)) {
		stale := lists.Select(ours[group], func(rule outscale.Rule) bool { return d.isStale(grants, group, rule) })
		slices.SortStableFunc(stale, func(a, b outscale.Rule) int { return lists.TrueFirst(isUnused(a), isUnused(b)) })
		for i, rule := range stale {
			before := slices.Concat(grants.all, moved)
			if lacking := grants.noRoom[group]; lacking > 0 && (i < lacking || isUnused(rule)) {
				before = nil
			}
			purpose := serving(nodeRuleItem(group, rule))
			purpose.Follows = []model.Item{portsItem(rule)}
			// A rule that has outlived its nodes is no drift, and neither is one that a span replaces.
			purpose.Expected = !inUse.Has(group) || !isSpan(rule) && isSpan(target.RuleFor(rule.From, rule.Group))
			// Nor is that of a default check that was given up.
			purpose.Expected = purpose.Expected || isKubeProxyRule(rule) && isUnused(rule)
			why := "the LBU no longer needs this way into group " + string(group)
			d.add(purpose, change.Revoke{Group: group, Rule: rule}, why, before...)
		}
	}
}
