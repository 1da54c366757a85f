package planner

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ICMP "fragmentation needed", without which path MTU discovery fails and large replies hang.
const (
	icmpUnreachable  outscale.Port = 3
	icmpFragmentCode outscale.Port = 4
)

// mostRules stands in for a quota that is not known. No account is known to allow as many on one group.
const mostRules = 1000

// perPortRules returns one rule for each source of each port, with those of one source together.
func perPortRules(ports []Port) (rules []outscale.Rule) {
	for _, port := range ports {
		for _, source := range port.Sources {
			rules = append(rules, network.FromRange(port.Port, source))
		}
	}
	slices.SortStableFunc(rules, func(a, b outscale.Rule) int { return a.Range.Compare(b.Range) })
	return rules
}

// spanRules returns one rule for each run of ports that admit a source. An LBU answers only on its listeners,
// so the numbers between them do not matter. The ports are sorted.
func spanRules(ports []Port) (rules []outscale.Rule) {
	var open map[netip.Prefix]int
	for _, port := range ports {
		next := make(map[netip.Prefix]int, len(port.Sources))
		for _, source := range port.Sources {
			i, continues := open[source]
			if !continues {
				i, rules = len(rules), append(rules, network.FromRange(port.Port, source))
			}
			rules[i].To, next[source] = port.Port, i
		}
		open = next
	}
	return rules
}

func icmpRules(tcp []outscale.Rule) []outscale.Rule {
	return lists.Without(lists.Map(tcp, func(rule outscale.Rule) outscale.Rule {
		return outscale.Rule{Flow: outscale.Inbound, Protocol: outscale.ICMP, From: icmpUnreachable, To: icmpFragmentCode, Range: rule.Range}
	}), nil)
}

// frontPorts returns, sorted, every port that an LBU will listen on, with the sources that it is to admit. Frozen
// sources are those that the group admits now. A listener that we fail to remove admits nobody.
func (p *planner) frontPorts() []Port {
	ports, wanted := slices.Clone(p.want.Ports), byPort(listenersOf(p.want.Ports))
	listening := map[outscale.Port]bool{}
	for _, lbu := range p.owned.LBUs {
		for _, listener := range lbu.Listeners {
			_, fails := p.observed.Failed[change.KeyOf(change.DeleteListener{LBU: lbu.Name, Listener: listener})]
			if _, ok := wanted[listener.Port]; !ok && !listening[listener.Port] && (fails || p.want.HeldBy != "") {
				ports = append(ports, Port{Listener: listener})
			}
			listening[listener.Port] = true
		}
	}
	// A port that cannot be opened gets no rules. If it has some from before, they keep following its sources.
	ports = slices.DeleteFunc(ports, func(port Port) bool {
		return port.Frozen.Has(Listeners) && !listening[port.Port] &&
			!slices.ContainsFunc(p.group.Rules, func(rule outscale.Rule) bool { return isWrittenFor(rule, port.Port) })
	})
	for i, port := range ports {
		if !port.Frozen.Has(Sources) {
			continue
		}
		ports[i].Sources = nil
		for _, rule := range p.group.Rules {
			spans := listening[port.Port] && (listening[rule.From] || listening[rule.To]) && isWrittenFor(rule, rule.From) && network.CoversPort(rule, port.Port)
			if isWrittenFor(rule, port.Port) || spans {
				ports[i].Sources = lists.AppendNew(ports[i].Sources, rule.Range)
			}
		}
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Compare(a.Port, b.Port) })
	return ports
}

// isWrittenFor reports whether a rule for clients begins or ends at a port, as ours do.
func isWrittenFor(rule outscale.Rule, port outscale.Port) bool {
	return rule.Flow == outscale.Inbound && rule.Protocol == outscale.TCP && rule.Range.IsValid() && (rule.From == port || rule.To == port)
}

// roomForClients returns how many inbound rules fit the owner's group, and whether the quota is known.
func (p *planner) roomForClients() (room int, known bool) {
	limit, known := p.cloud.Quotas.Limit(outscale.QuotaRulesPerGroup)
	if !known {
		limit = mostRules
	}
	return limit - len(lists.Select(p.group.Rules, func(r outscale.Rule) bool { return r.Flow == outscale.Outbound })), known
}

// refuseCrowdingPorts closes a port of a shared LBU, or leaves it closed, if it lies inside other members' spans and
// the quota has no room to split those. They would lose clients. Withdrawn access must close in any case, so the
// spans are split after all if the listener cannot be removed now.
func (p *planner) refuseCrowdingPorts() {
	if p.want.Owner.Share == "" || p.group == nil {
		return
	}
	if room, _ := p.roomForClients(); len(spanRules(p.frontPorts())) <= room {
		return
	}
	p.want.Ports = lists.Select(p.want.Ports, func(port Port) bool {
		if p.isListening(port) && !p.mayCloseNow(port) || !slices.ContainsFunc(p.group.Rules, func(rule outscale.Rule) bool {
			return rule.Flow == outscale.Inbound && rule.Protocol == outscale.TCP && rule.From < port.Port && port.Port < rule.To && !port.admits(rule.Range)
		}) {
			return true
		}
		p.noteFor(port.Port, Failed, "the quota of %s leaves no room for port %d between ports of the shared LBU that have other source ranges, "+
			"so it is closed; use their ranges, a port above or below theirs, or another key", outscale.QuotaRulesPerGroup, port.Port)
		for _, lbu := range p.LBUs {
			at := lbuPort{lbu.Name, port.Port}
			p.unready[at] = true
			if listener, ok := lbu.Listener(port.Port); ok && p.closed[at] == nil {
				it := portItem(Listeners, port.Port)
				p.History.edits[it] = true
				p.closed[at] = p.addClosing(it, change.DeleteListener{LBU: lbu.Name, Listener: listener}, "its port admits other members' clients")
			}
		}
		return false
	})
}

func (p *planner) mayCloseNow(port Port) bool {
	return len(p.LBUs) > 0 && p.want.HeldBy == "" && !port.Frozen.Has(Sources) && !slices.ContainsFunc(p.LBUs, func(lbu *outscale.LBU) bool {
		listener, _ := lbu.Listener(port.Port)
		_, fails := p.observed.Failed[change.KeyOf(change.DeleteListener{LBU: lbu.Name, Listener: listener})]
		return fails || lbu.State != outscale.LBUActive
	})
}

// wantedClientRules returns the inbound rules of the owner's group. They span ports only where rules per port do not
// fit the quota, and those for ICMP fill what room is left.
func (p *planner) wantedClientRules(ports []Port) []outscale.Rule {
	room, known := p.roomForClients()
	count := 0
	for _, port := range ports {
		count += len(port.Sources)
	}
	rules, have := spanRules(ports), lists.Set(p.group.Rules)
	// Without a known quota, a span that exists shows that an earlier process met it.
	if count <= room && (known || !slices.ContainsFunc(rules, func(r outscale.Rule) bool { return r.From != r.To && have[r] })) {
		rules = perPortRules(ports)
	}
	icmp := icmpRules(rules)
	slices.SortStableFunc(icmp, func(a, b outscale.Rule) int { return lists.TrueFirst(have[a], have[b]) })
	return append(rules, icmp[:min(len(icmp), max(room-len(rules), 0))]...)
}
