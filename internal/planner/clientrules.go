package planner

import (
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// ICMP "fragmentation needed", without which path MTU discovery fails and large replies hang.
const (
	icmpUnreachable  outscale.Port = 3
	icmpFragmentCode outscale.Port = 4
)

// clientRules returns one rule for each source of each port.
func clientRules(ports []Port) (rules []outscale.Rule) {
	for _, port := range ports {
		for _, source := range port.Sources {
			rules = append(rules, network.FromRange(port.Port, source))
		}
	}
	return rules
}

func icmpRules(ports []Port) (rules []outscale.Rule) {
	for _, port := range ports {
		for _, source := range port.Sources {
			rules = append(rules, outscale.Rule{Flow: outscale.Inbound, Protocol: outscale.ICMP, From: icmpUnreachable, To: icmpFragmentCode, Range: source})
		}
	}
	return lists.Without(rules, nil)
}

func (p *planner) wantedClientRules() []outscale.Rule {
	return slices.Concat(clientRules(p.want.Ports), icmpRules(p.want.Ports))
}

func (p *planner) planClientGrants() (granted []plan.StepID) {
	if p.want.Frozen.Has(Sources) {
		return nil
	}
	grant := func(rule outscale.Rule, why string) {
		granted = append(granted, p.add(item{Sources, rule.String()}, plan.Grant{Group: p.group.ID, Rule: rule}, why, p.groupExists...)...)
	}
	for _, rule := range lists.Without(p.wantedClientRules(), p.group.Rules) {
		grant(rule, "the Service's group does not admit its clients")
	}
	if !slices.Contains(p.group.Rules, network.AllowAllOut) && !p.reachesBackends() {
		grant(network.AllowAllOut, "the Service's group does not let the LBU out to its nodes")
	}
	p.checkUserGroups()
	return granted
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

func (p *planner) planClientRevokes(granted []plan.StepID) {
	if p.want.Frozen.Has(Sources) {
		return
	}
	for _, rule := range lists.Without(p.group.Rules, p.wantedClientRules()) {
		if rule.Flow == outscale.Inbound {
			p.add(item{Sources, rule.String()}, plan.Revoke{Group: p.group.ID, Rule: rule}, "the Service's group admits more than the Service asks for", granted...)
		}
	}
}

// checkUserGroups warns of a group that defeats the source ranges. Groups only ever allow, and the user's are not ours to prune.
func (p *planner) checkUserGroups() {
	for _, id := range p.targets[0].groups {
		if id == p.group.ID || p.cloud.Groups[id] == nil {
			continue
		}
		if wider := lists.Select(p.cloud.Groups[id].Rules, p.admitsMore); len(wider) > 0 {
			p.note(TooOpen, "security group %s admits %s, which is more than the source ranges do; remove that rule or detach the group", id, wider[0])
		}
	}
}

func (p *planner) admitsMore(rule outscale.Rule) bool {
	return rule.Flow == outscale.Inbound && slices.ContainsFunc(p.want.Ports, func(port Port) bool {
		return !port.DefaultSources && network.CoversPort(rule, port.Port) &&
			!slices.ContainsFunc(port.Sources, func(allowed netip.Prefix) bool { return network.Covers(allowed, rule.Range) })
	})
}
