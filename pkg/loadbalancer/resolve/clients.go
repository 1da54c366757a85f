package resolve

import (
	"cmp"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// mostRules stands in for a quota that is not known. No account is known to allow as many rules on one group.
const mostRules = 1000

// resolveClients decides whom the owner's group admits, and with which rules.
func (r *resolver) resolveClients() {
	if r.Group == nil {
		return
	}
	r.Clients.Ports = r.clientPorts()
	r.Clients.Rules = r.clientRules(r.Clients.Ports)
	r.makeRoomForEqualShares()
	r.checkClosedPorts()
}

// admitsOthers reports whether a rule lets clients into a port that the port does not ask for.
func admitsOthers(rule outscale.Rule, port model.Port) bool {
	if rule.Flow != outscale.Inbound || !network.CoversPort(rule, port.Port) {
		return false
	}
	return !model.ClientPort{Sources: port.Sources}.Admits(rule.Range)
}

// clientPorts returns every port that an LBU will listen on, sorted, with the clients that it admits.
func (r *resolver) clientPorts() []model.ClientPort {
	listening := sets.New[outscale.Port]()
	stuckOpen := sets.New[outscale.Port]()
	for _, lbu := range r.owned.LBUs {
		for _, listener := range lbu.Listeners {
			listening.Insert(listener.Port)
			if r.actual.RefusalOf(change.DeleteListener{LBU: lbu.Name, Listener: listener}).Refused {
				stuckOpen.Insert(listener.Port)
			}
		}
	}

	var ports []model.ClientPort
	for _, port := range r.ports {
		stuckOpen.Delete(port.Port)
		// A port that cannot be opened gets no rules. If it has some from before, they keep following its sources.
		if port.Frozen.Has(model.Listeners) && !listening.Has(port.Port) && !r.hasRuleFor(port.Port) {
			continue
		}
		client := model.ClientPort{Port: port.Port, Sources: port.Sources, Listening: r.isListening(port.Port)}
		client.OnlyInRules = r.isTooPublic(port)
		if port.Frozen.Has(model.Sources) {
			client.Sources = r.admittedNow(port.Port, listening)
			client.OnlyInRules = true
		}
		ports = append(ports, client)
	}
	// A listener that the cloud refuses to remove admits nobody.
	for port := range stuckOpen {
		ports = append(ports, model.ClientPort{Port: port, Listening: r.isListening(port)})
	}
	slices.SortFunc(ports, func(a, b model.ClientPort) int { return cmp.Compare(a.Port, b.Port) })
	return ports
}

func (r *resolver) isListening(port outscale.Port) bool {
	return len(r.Serving) == 0 || slices.ContainsFunc(r.Serving, func(lbu *outscale.LBU) bool {
		_, exists := lbu.Listener(port)
		return exists
	})
}

func (r *resolver) hasRuleFor(port outscale.Port) bool {
	return slices.ContainsFunc(r.Group.Rules, func(rule outscale.Rule) bool {
		return isClientRule(rule) && (rule.From == port || rule.To == port)
	})
}

func isClientRule(rule outscale.Rule) bool {
	return rule.Flow == outscale.Inbound && rule.Protocol == outscale.TCP && rule.Range.IsValid()
}

// admittedNow returns the sources that rules of ours admit to a port. Ours begin or end at the port, or span it from
// another listener.
func (r *resolver) admittedNow(port outscale.Port, listening sets.Set[outscale.Port]) []netip.Prefix {
	var sources []netip.Prefix
	for _, rule := range r.Group.Rules {
		if !isClientRule(rule) || !network.CoversPort(rule, port) {
			continue
		}
		isSpan := listening.Has(port) && listening.HasAny(rule.From, rule.To)
		if rule.From == port || rule.To == port || isSpan {
			sources = lists.AppendNew(sources, rule.Range)
		}
	}
	return sources
}

// clientRules returns the inbound rules of the owner's group. There is one for each source of each port if those fit
// the quota. Otherwise a rule spans several ports. Rules for ICMP fill the room that is left.
func (r *resolver) clientRules(ports []model.ClientPort) []outscale.Rule {
	room, isKnown := r.roomForClients()
	have := sets.New(r.Group.Rules...)
	count := 0
	for _, port := range ports {
		count += len(port.Sources)
	}

	rules := spanRules(ports)
	// Without a known quota, a span that exists shows that an earlier process met the quota.
	hasSpan := slices.ContainsFunc(
		rules,
		func(rule outscale.Rule) bool { return rule.From != rule.To && have.Has(rule) },
	)
	if count <= room && (isKnown || !hasSpan) {
		rules = perPortRules(ports)
	}

	icmp := icmpRules(rules)
	slices.SortStableFunc(icmp, func(a, b outscale.Rule) int { return lists.TrueFirst(have.Has(a), have.Has(b)) })
	roomLeft := max(room-len(rules), 0)
	return append(rules, icmp[:min(len(icmp), roomLeft)]...)
}

// roomForClients returns how many inbound rules fit the owner's group, and whether the quota is known.
func (r *resolver) roomForClients() (room int, isKnown bool) {
	room, isKnown = r.cloud.Quotas.RuleLimit(r.Group.ID)
	if !isKnown {
		room = mostRules
	}
	for _, rule := range r.Group.Rules {
		if rule.Flow == outscale.Outbound {
			room--
		}
	}
	return room, isKnown
}

// perPortRules returns one rule for each source of each port, with those of one source together.
func perPortRules(ports []model.ClientPort) []outscale.Rule {
	var rules []outscale.Rule
	for _, port := range ports {
		for _, source := range port.Sources {
			rules = append(rules, network.FromRange(port.Port, source))
		}
	}
	slices.SortStableFunc(rules, func(a, b outscale.Rule) int { return a.Range.Compare(b.Range) })
	return rules
}

// spanRules returns one rule for each run of ports that admit a source. An LBU answers only on its listeners, so the
// numbers between them do not matter. The ports are sorted.
func spanRules(ports []model.ClientPort) []outscale.Rule {
	var rules []outscale.Rule
	// ruleOf has the index of the rule that admits each source of the previous port.
	var ruleOf map[netip.Prefix]int
	for _, port := range ports {
		next := make(map[netip.Prefix]int, len(port.Sources))
		for _, source := range port.Sources {
			i, continues := ruleOf[source]
			if !continues {
				i = len(rules)
				rules = append(rules, network.FromRange(port.Port, source))
			}
			rules[i].To = port.Port
			next[source] = i
		}
		ruleOf = next
	}
	return rules
}

func icmpRules(tcp []outscale.Rule) []outscale.Rule {
	var rules []outscale.Rule
	for _, rule := range tcp {
		rules = append(rules, model.ICMPRuleFor(rule.Range))
	}
	return lists.Without(rules, nil)
}
