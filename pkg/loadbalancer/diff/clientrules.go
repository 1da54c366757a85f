package diff

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// clientGrants is what diffClientGrants hands to diffClientRevokes.
type clientGrants struct {
	// wanted are the target's rules, without the optional ones if the quota keeps others out.
	wanted []outscale.Rule
	// bySource has the steps that add rules for TCP.
	bySource map[netip.Prefix]needs
	// all has those steps, and the one that lets the LBU out.
	all needs
	// refused are the rules for TCP that the quota keeps out.
	refused []outscale.Rule
}

func isTCP(rule outscale.Rule) bool { return rule.Protocol == outscale.TCP }

// diffClientGrants adds the rules that let clients into the LBUs.
func (d *differ) diffClientGrants() clientGrants {
	group := d.target.Group
	if group == nil {
		return clientGrants{}
	}
	grants := clientGrants{wanted: d.target.Clients.Rules, bySource: map[netip.Prefix]needs{}}
	missing := lists.Without(grants.wanted, group.Rules)
	grants.refused = lists.Select(missing, func(rule outscale.Rule) bool {
		return isTCP(rule) && d.actual.RefusalOf(change.Grant{Group: group.ID, Rule: rule}).Quota
	})
	if len(grants.refused) > 0 {
		grants.wanted = lists.Select(grants.wanted, isTCP)
		missing = lists.Select(missing, isTCP)
	}

	// The order decides who gets the last room in the quota. First come the rules for clients who get in already. Then,
	// on a shared LBU, a list that does not fit must not take the room of a shorter one.
	overlapping := overlappingRules(missing, group.Rules)
	slices.SortStableFunc(missing, func(a, b outscale.Rule) int {
		return cmp.Or(
			lists.TrueFirst(overlapping.Has(a), overlapping.Has(b)),
			cmp.Compare(d.listLength(a), d.listLength(b)),
		)
	})
	for _, rule := range missing {
		purpose := clientRulePurpose(rule, overlapping.Has(rule))
		if isSpan(rule) {
			// Before the span is granted, the quota may come to allow a rule for each of its ports.
			for _, port := range d.target.Clients.CoveredBy(rule) {
				purpose.Serves = append(purpose.Serves, model.SourceItem(network.FromRange(port.Port, rule.Range)))
			}
		}
		before := slices.Concat(d.beforeGroupWrites, d.closingsUnder(rule))
		step := d.add(purpose, change.Grant{Group: group.ID, Rule: rule},
			"the Service's group does not admit its clients", before...)
		if isTCP(rule) {
			grants.bySource[rule.Range] = append(grants.bySource[rule.Range], step...)
			grants.all = append(grants.all, step...)
		}
	}

	if !slices.Contains(group.Rules, network.AllowAllOut) && !d.reachesBackends() {
		grant := change.Grant{Group: group.ID, Rule: network.AllowAllOut}
		step := d.add(serving(model.SourceItem(grant.Rule)), grant,
			"the Service's group does not let the LBU out to its nodes", d.beforeGroupWrites...)
		grants.all = append(grants.all, step...)
	}
	d.noteLeftOut(grants.refused)
	return grants
}

// clientRulePurpose ties a rule to its own item. A span, or a rule for ICMP, also follows any edit of the sources.
func clientRulePurpose(rule outscale.Rule, expected bool) Purpose {
	purpose := Purpose{Serves: []model.Item{model.SourceItem(rule)}, Expected: expected}
	if isSpan(rule) {
		purpose.Follows = []model.Item{model.AnySourceItem}
	}
	return purpose
}

// overlappingRules returns the missing rules that replace rules for the same source and some of the same ports.
func overlappingRules(missing, have []outscale.Rule) sets.Set[outscale.Rule] {
	bySource := map[netip.Prefix][]outscale.Rule{}
	for _, rule := range have {
		if rule.Flow == outscale.Inbound && isTCP(rule) {
			bySource[rule.Range] = append(bySource[rule.Range], rule)
		}
	}
	overlapping := sets.New[outscale.Rule]()
	for _, rule := range lists.Select(missing, isTCP) {
		overlaps := func(other outscale.Rule) bool { return other.From <= rule.To && rule.From <= other.To }
		if slices.ContainsFunc(bySource[rule.Range], overlaps) {
			overlapping.Insert(rule)
		}
	}
	return overlapping
}

// listLength returns the number of sources of a rule's first port. A rule for ICMP comes after any other.
func (d *differ) listLength(rule outscale.Rule) int {
	if ports := d.target.Clients.CoveredBy(rule); len(ports) > 0 {
		return len(ports[0].Sources)
	}
	return math.MaxInt
}

// closingsUnder returns the steps that close listeners on a rule's ports. The rule must wait for them, since those
// listeners lead where its clients do not belong.
func (d *differ) closingsUnder(rule outscale.Rule) needs {
	var steps needs
	for at, step := range d.closed {
		if network.CoversPort(rule, at.Port) {
			steps = append(steps, step...)
		}
	}
	slices.Sort(steps)
	return steps
}

// reachesBackends reports whether the outbound rules of the LBUs' groups let them out to every backend.
func (d *differ) reachesBackends() bool {
	first := d.target.LBUs[0]
	for _, id := range d.target.Backends.IDs {
		vm := d.cloud.VMs[id]
		if vm == nil || vm.Net != first.Actual.Net {
			continue
		}
		for _, port := range d.target.NodeRules.Ports {
			if !network.Allows(d.cloud.Groups, first.Groups, outscale.Outbound, port, network.VMPeer(vm)) {
				return false
			}
		}
	}
	return true
}

// noteLeftOut names the source ranges that do not fit the quota. On a shared LBU, each port's Service hears of its own.
func (d *differ) noteLeftOut(refused []outscale.Rule) {
	leftOut := map[outscale.Port][]string{}
	for _, rule := range refused {
		var port outscale.Port
		if d.target.Owner.IsShared() {
			port = rule.From
		}
		leftOut[port] = lists.AppendNew(leftOut[port], rule.Range.String())
	}
	for _, port := range slices.Sorted(maps.Keys(leftOut)) {
		d.Notes.AddFor(port, model.Failed,
			"the quota of %s lets the Service's group admit only part of its source ranges; these are left out: %s. "+
				"Those clients cannot connect; merge ranges, or ask Outscale's support to raise the quota",
			outscale.QuotaRulesPerGroup, strings.Join(leftOut[port], ", "))
	}
}

// diffClientRevokes withdraws access at once. A rule whose clients are all still wanted waits for the rules that
// replace it, unless only its going makes room for them. attached are the steps that attach groups.
func (d *differ) diffClientRevokes(grants clientGrants, attached needs) {
	group := d.target.Group
	if group == nil {
		return
	}
	const why = "the Service's group admits more than the Service asks for"
	// A rule that a call without a clear answer may have added is withdrawn too.
	have := slices.Concat(group.Rules, d.cloud.UnconfirmedRules(group.ID, d.actual.Now))
	optional := sets.New[outscale.Rule]()
	for _, rule := range grants.wanted {
		optional.Insert(model.ICMPRuleFor(rule.Range))
	}

	first := len(d.Plan.Steps)
	var waiting needs
	for _, rule := range lists.Without(have, grants.wanted) {
		revoke := change.Revoke{Group: group.ID, Rule: rule}
		ports := lists.Select(d.target.Clients.CoveredBy(rule), func(p model.ClientPort) bool { return p.Listening })
		excludes := func(port model.ClientPort) bool { return !port.Admits(rule.Range) }
		switch {
		case rule.Flow == outscale.Outbound:
		case optional.Has(rule):
			d.Add(revoke, "the quota leaves no room for this rule, which is optional")
		case len(ports) == 0 || slices.ContainsFunc(ports, excludes):
			isUnconfirmed := !slices.Contains(group.Rules, rule)
			// A port without sources gets its clients from the user's groups.
			var before needs
			if slices.ContainsFunc(ports, func(port model.ClientPort) bool { return len(port.Sources) == 0 }) {
				before = d.unlessRefused(attached)
			}
			d.revoked[rule] = d.addClosing(clientRulePurpose(rule, isUnconfirmed), revoke, why, before...)
		default:
			replacements := grants.covering(rule.Range, ports[0])
			// A rule for one port and one of its sources is what we write, until the quota calls for spans.
			isOurs := rule.From == rule.To && slices.Contains(ports[0].Sources, rule.Range)
			isReshaped := isOurs || len(replacements)+len(grants.refused) > 0
			d.revoked[rule] = d.add(clientRulePurpose(rule, isReshaped), revoke, why, replacements...)
			isOnlyRecord := slices.ContainsFunc(ports, func(port model.ClientPort) bool { return port.OnlyInRules })
			if len(replacements) > 0 && !isOnlyRecord {
				waiting = append(waiting, d.revoked[rule]...)
			}
		}
	}
	d.makeRoom(len(grants.refused), d.Plan.Steps[first:], waiting)
}

// covering returns the grants that will admit a range to a port.
func (g clientGrants) covering(clients netip.Prefix, port model.ClientPort) needs {
	var steps needs
	for _, source := range port.Sources {
		if network.Covers(source, clients) {
			steps = append(steps, g.bySource[source]...)
		}
	}
	return steps
}

// makeRoom lets as many waiting revokes go first as it takes for the refused rules to fit the quota.
func (d *differ) makeRoom(refused int, revokes []change.Step, waiting needs) {
	room := 0
	for _, step := range revokes {
		if len(step.Needs) == 0 {
			room++
		}
	}
	if limit, isKnown := d.cloud.Quotas.RuleLimit(d.target.Group.ID); isKnown {
		room += limit - len(d.target.Group.Rules)
	}
	// The quota may have been lowered below the rules that exist. A rule that goes could then not be replaced.
	if refused == 0 || room < 0 && room+len(waiting) < refused {
		return
	}
	lacking := min(max(refused-room, 0), len(waiting))
	for _, id := range waiting[:lacking] {
		d.Plan.Steps[id].Needs = nil
	}
}

// revokesBeforeOpening returns the steps that must succeed before a port gets its listener. They take away the rules
// that would admit other clients than the port's own.
func (d *differ) revokesBeforeOpening(port outscale.Port) needs {
	var client model.ClientPort
	if found := d.target.Clients.CoveredBy(network.FromRange(port, network.Anywhere)); len(found) > 0 {
		client = found[0]
	}
	var steps needs
	for rule, step := range d.revoked {
		if network.CoversPort(rule, port) && !client.Admits(rule.Range) {
			steps = append(steps, step...)
		}
	}
	slices.Sort(steps)
	return steps
}
