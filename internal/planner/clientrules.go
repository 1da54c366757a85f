package planner

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// clientRules is the state of the rules that let clients into the LBUs.
type clientRules struct {
	// ports are sorted.
	ports  []Port
	wanted []outscale.Rule
	// granted has the steps that add rules, by their source.
	granted map[netip.Prefix][]change.StepID
	// refused are the rules for TCP that a quota keeps out.
	refused []outscale.Rule
}

// covered returns the ports that a rule is about.
func (c clientRules) covered(rule outscale.Rule) []Port {
	if rule.Protocol != outscale.TCP {
		return nil
	}
	find := func(port outscale.Port) int {
		i, _ := slices.BinarySearchFunc(c.ports, port, func(p Port, port outscale.Port) int { return cmp.Compare(p.Port, port) })
		return i
	}
	return c.ports[find(rule.From):max(find(rule.To+1), find(rule.From))]
}

func (p Port) admits(source netip.Prefix) bool {
	// The parser sorts the sources, which spares a scan for each rule of each port.
	_, listed := slices.BinarySearchFunc(p.Sources, source, netip.Prefix.Compare)
	return listed || slices.ContainsFunc(p.Sources, func(allowed netip.Prefix) bool { return network.Covers(allowed, source) })
}

// sourcesItem returns the item of a rule. One that spans ports, or is for ICMP, goes with any edit of the sources.
func (p *planner) sourcesItem(rule outscale.Rule, reshapes bool) item {
	it := item{Sources, rule.String()}
	if reshapes || rule.From != rule.To && p.pastEdited.Has(Sources) {
		p.History.edits[it] = true
	}
	return it
}

func (p *planner) planClientGrants() (c clientRules) {
	if p.group == nil {
		return c
	}
	c.ports, c.granted = p.frontPorts(), map[netip.Prefix][]change.StepID{}
	c.wanted = p.wantedClientRules(c.ports)
	bySource := map[netip.Prefix][]outscale.Rule{}
	for _, rule := range p.group.Rules {
		if rule.Flow == outscale.Inbound && rule.Protocol == outscale.TCP {
			bySource[rule.Range] = append(bySource[rule.Range], rule)
		}
	}
	// Such a rule replaces others for clients who get in already, so it comes first.
	reshapes := func(rule outscale.Rule) bool {
		return rule.Protocol == outscale.TCP && slices.ContainsFunc(bySource[rule.Range], func(have outscale.Rule) bool {
			return have.From <= rule.To && rule.From <= have.To
		})
	}
	missing := lists.Without(c.wanted, p.group.Rules)
	c.refused = lists.Select(missing, func(rule outscale.Rule) bool {
		return rule.Protocol == outscale.TCP && p.observed.Failed[change.KeyOf(change.Grant{Group: p.group.ID, Rule: rule})].Quota
	})
	if len(c.refused) > 0 {
		isTCP := func(rule outscale.Rule) bool { return rule.Protocol == outscale.TCP }
		c.wanted, missing = lists.Select(c.wanted, isTCP), lists.Select(missing, isTCP)
	}
	// On a shared LBU, a list that does not fit must not take the room of a shorter one.
	slices.SortStableFunc(missing, func(a, b outscale.Rule) int { return cmp.Compare(c.listLength(a), c.listLength(b)) })
	for _, rule := range lists.Without(slices.Concat(lists.Select(missing, reshapes), missing), nil) {
		grant, needs := change.Grant{Group: p.group.ID, Rule: rule}, slices.Concat(p.groupExists, p.closingsUnder(rule))
		it := p.sourcesItem(rule, reshapes(rule))
		step := p.add(it, grant, "the Service's group does not admit its clients", needs...)
		// Before a span is granted, the quota may come to allow a rule for each of its ports.
		if rule.From != rule.To && p.History.edits[it] {
			for _, port := range c.covered(rule) {
				p.History.edits[item{Sources, network.FromRange(port.Port, rule.Range).String()}] = true
			}
		}
		if rule.Protocol == outscale.TCP {
			c.granted[rule.Range] = append(c.granted[rule.Range], step...)
		}
	}
	if !slices.Contains(p.group.Rules, network.AllowAllOut) && !p.reachesBackends() {
		p.add(item{Sources, "out"}, change.Grant{Group: p.group.ID, Rule: network.AllowAllOut}, "the Service's group does not let the LBU out to its nodes", p.groupExists...)
	}
	p.noteLeftOut(c.refused)
	p.checkUserGroups()
	return c
}

// listLength returns the number of sources of a rule's first port. A rule for ICMP comes after any.
func (c clientRules) listLength(rule outscale.Rule) int {
	if ports := c.covered(rule); len(ports) > 0 {
		return len(ports[0].Sources)
	}
	return math.MaxInt
}

// closingsUnder returns the steps that close listeners on a rule's ports. Those lead where its clients do not belong.
func (p *planner) closingsUnder(rule outscale.Rule) (steps []change.StepID) {
	for at, step := range p.closed {
		if network.CoversPort(rule, at.port) {
			steps = append(steps, step...)
		}
	}
	slices.Sort(steps)
	return steps
}

func (p *planner) noteLeftOut(refused []outscale.Rule) {
	left := map[outscale.Port][]string{}
	for _, rule := range refused {
		if p.want.Owner.Share == "" {
			rule.From = 0
		}
		left[rule.From] = append(left[rule.From], rule.Range.String())
	}
	for _, port := range slices.Sorted(maps.Keys(left)) {
		p.noteFor(port, Failed, "the quota of %s lets the Service's group admit only part of its source ranges; these are left out: %s",
			outscale.QuotaRulesPerGroup, strings.Join(lists.Without(left[port], nil), ", "))
	}
}

// planClientRevokes withdraws access at once. A rule whose clients are all still wanted waits for those that
// replace it, unless only its own going makes room for them.
func (p *planner) planClientRevokes(c clientRules) {
	if p.group == nil {
		return
	}
	const why = "the Service's group admits more than the Service asks for"
	p.withdrawn = map[outscale.Rule][]change.StepID{}
	wantedICMP := lists.Set(icmpRules(c.wanted))
	var waiting []change.StepID
	first := len(p.Plan.Steps)
	for _, rule := range lists.Without(slices.Concat(p.group.Rules, p.doubtfulRules()), c.wanted) {
		revoke, covered := change.Revoke{Group: p.group.ID, Rule: rule}, lists.Select(c.covered(rule), p.isListening)
		switch harmless := len(covered) > 0 && !slices.ContainsFunc(covered, func(port Port) bool { return !port.admits(rule.Range) }); {
		case rule.Flow == outscale.Outbound:
		case wantedICMP[rule]:
			p.addStep(false, revoke, "the quota leaves no room for this rule, which is optional")
		case harmless:
			var needs []change.StepID
			for _, source := range covered[0].Sources {
				if network.Covers(source, rule.Range) {
					needs = append(needs, c.granted[source]...)
				}
			}
			p.withdrawn[rule] = p.add(p.sourcesItem(rule, len(needs)+len(c.refused) > 0), revoke, why, needs...)
			// Frozen sources are known only from the rules, so those never go first.
			if len(needs) > 0 && !slices.ContainsFunc(covered, func(port Port) bool { return port.Frozen.Has(Sources) }) {
				waiting = append(waiting, p.withdrawn[rule]...)
			}
		default:
			p.withdrawn[rule] = p.addClosing(p.sourcesItem(rule, !slices.Contains(p.group.Rules, rule)), revoke, why)
		}
	}
	room := len(lists.Select(p.Plan.Steps[first:], func(step change.Step) bool { return len(step.Needs) == 0 }))
	if limit, known := p.cloud.Quotas.Limit(outscale.QuotaRulesPerGroup); known {
		room += limit - len(p.group.Rules)
	}
	for _, id := range waiting[:min(max(len(c.refused)-room, 0), len(waiting))] {
		p.Plan.Steps[id].Needs = nil
	}
}

func (p *planner) isListening(port Port) bool {
	return len(p.LBUs) == 0 || slices.ContainsFunc(p.LBUs, func(l *outscale.LBU) bool {
		_, ok := l.Listener(port.Port)
		return ok
	})
}

// doubtfulRules returns the rules that the group may have although no read shows them yet.
func (p *planner) doubtfulRules() (rules []outscale.Rule) {
	for doubtful, at := range p.cloud.DoubtfulRules {
		if doubtful.Group == p.group.ID && p.observed.Now.Sub(at) <= inventory.MaxLag {
			rules = append(rules, doubtful.Rule)
		}
	}
	slices.SortFunc(rules, func(a, b outscale.Rule) int { return cmp.Compare(a.String(), b.String()) })
	return rules
}

// openingNeeds returns what must go before a port gets its listener: all that would admit other clients than its own.
func (p *planner) openingNeeds(t *target, port Port) []change.StepID {
	needs := slices.Clone(t.detached)
	for rule, step := range p.withdrawn {
		if network.CoversPort(rule, port.Port) && !port.admits(rule.Range) {
			needs = append(needs, step...)
		}
	}
	slices.Sort(needs)
	return needs
}

// checkUserGroups warns of a group that defeats the source ranges, or that they defeat. Groups only ever allow,
// and the user's are not ours to prune.
func (p *planner) checkUserGroups() {
	for _, id := range p.targets[0].groups {
		if id == p.group.ID || p.cloud.Groups[id] == nil {
			continue
		}
		rules := p.cloud.Groups[id].Rules
		if wider := lists.Select(rules, p.admitsMore); len(wider) > 0 {
			p.note(TooOpen, "security group %s admits %s, which is more than the source ranges do; remove that rule or detach the group", id, wider[0])
		}
		if slices.ContainsFunc(p.want.Ports, func(port Port) bool {
			relevant := lists.Select(rules, func(r outscale.Rule) bool { return r.Flow == outscale.Inbound && network.CoversPort(r, port.Port) })
			return port.DefaultSources && len(port.Sources) > 0 && len(relevant) > 0 &&
				!slices.ContainsFunc(relevant, func(r outscale.Rule) bool { return r.Range == network.Anywhere })
		}) {
			p.note(TooOpen, "security group %s admits only some clients, but the Service has no source ranges, so its own group admits everyone; "+
				"set spec.loadBalancerSourceRanges to those clients", id)
		}
	}
}

func (p *planner) reachesBackends() bool {
	for _, port := range p.backendPorts() {
		for _, id := range p.want.Backends.IDs {
			vm := p.cloud.VMs[id]
			if vm != nil && vm.Net == p.net() && !network.Allows(p.cloud.Groups, p.targets[0].groups, outscale.Outbound, port, network.VMPeer(vm)) {
				return false
			}
		}
	}
	return true
}

func (p *planner) admitsMore(rule outscale.Rule) bool {
	return rule.Flow == outscale.Inbound && slices.ContainsFunc(p.want.Ports, func(port Port) bool {
		return !port.DefaultSources && !port.Frozen.Has(Sources) && network.CoversPort(rule, port.Port) && !port.admits(rule.Range)
	})
}
