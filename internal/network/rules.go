// Package network answers, without a call, whether traffic gets through and which hop stops it.
package network

import (
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// KubeProxyPort serves /healthz on every node, whatever becomes of a Service's pods.
const KubeProxyPort outscale.Port = 10256

// Anywhere is every IPv4 address.
var Anywhere = netip.PrefixFrom(netip.IPv4Unspecified(), 0)

// AllowAllOut is the rule that a new group starts with.
var AllowAllOut = outscale.Rule{
	Flow:     outscale.Outbound,
	Protocol: outscale.AnyProtocol,
	From:     outscale.AnyPort,
	To:       outscale.AnyPort,
	Range:    Anywhere,
}

// Peer is the far end of a connection, as a rule sees it.
type Peer struct {
	// Range holds every address that the peer may use, so a rule must cover all of it. It may be unknown.
	Range netip.Prefix
	// Groups count only inside the Net.
	Groups []cluster.GroupID
	// ownerGroups are those of the VM or LBU that has a public address. We do not know whether the cloud matches
	// rules against them, so no plan relies on them.
	ownerGroups []cluster.GroupID
}

// Host returns the range of one address.
func Host(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// Covers reports whether inner lies wholly inside outer.
func Covers(outer, inner netip.Prefix) bool {
	return inner.IsValid() && outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// FromRange returns the rule that admits TCP on a port from a range.
func FromRange(port outscale.Port, source netip.Prefix) outscale.Rule {
	return outscale.Rule{Flow: outscale.Inbound, Protocol: outscale.TCP, From: port, To: port, Range: source}
}

// FromGroup returns the rule that admits TCP on a port from the members of a group.
func FromGroup(port outscale.Port, source cluster.GroupID) outscale.Rule {
	return outscale.Rule{Flow: outscale.Inbound, Protocol: outscale.TCP, From: port, To: port, Group: source}
}

// CoversPort reports whether a rule is about TCP on a port.
func CoversPort(rule outscale.Rule, port outscale.Port) bool {
	if rule.Protocol != outscale.TCP {
		return rule.Protocol == outscale.AnyProtocol
	}
	return rule.From == outscale.AnyPort || (rule.From <= port && port <= rule.To)
}

// Matches reports whether one rule allows TCP with a peer on a port. All fields must match in the same rule.
func Matches(rule outscale.Rule, flow outscale.Flow, port outscale.Port, peer Peer) bool {
	return rule.Flow == flow && CoversPort(rule, port) && NamesPeer(rule, peer)
}

// NamesPeer reports whether a rule is about a peer.
func NamesPeer(rule outscale.Rule, peer Peer) bool {
	if rule.Group != "" {
		return slices.Contains(peer.Groups, rule.Group)
	}
	return Covers(rule.Range, peer.Range)
}

// Allows reports whether any of the carried groups allows TCP with a peer on a port.
func Allows(
	groups inventory.Set[cluster.GroupID, outscale.Group],
	carried []cluster.GroupID,
	flow outscale.Flow,
	port outscale.Port,
	peer Peer,
) bool {
	return hasRule(groups, carried, func(rule outscale.Rule) bool { return Matches(rule, flow, port, peer) })
}

// hasRule reports whether any of the carried groups has a rule that matches.
func hasRule(
	groups inventory.Set[cluster.GroupID, outscale.Group],
	carried []cluster.GroupID,
	matches func(outscale.Rule) bool,
) bool {
	for _, id := range carried {
		if group := groups[id]; group != nil && slices.ContainsFunc(group.Rules, matches) {
			return true
		}
	}
	return false
}
