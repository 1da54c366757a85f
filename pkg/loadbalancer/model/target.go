package model

import (
	"net/netip"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Target is what the cloud should have for one balancer. Where a setting is to stay as it is, the target has the
// cloud's own value, so the diff need not know why.
type Target struct {
	Owner Owner

	// LBUs are those to keep in line or to create, in the order of the instances. The unassigned ones come last.
	LBUs []*LBU
	// Group is the owner's own security group, or nil if it cannot be had. A new one has the id change.NewGroup.
	Group   *outscale.Group
	Clients Clients
	// Interim is set while an internal LBU needs clients that the owner's group may not admit yet.
	Interim *InterimGroup
	// Backends is nil for a balancer that is being deleted.
	Backends  *Backends
	NodeRules NodeRuleTarget
	// Certificates are the copies of Secrets that should exist.
	Certificates CertificateTarget
	// Relink is a backend that is stuck down, and is to be unlinked and linked again.
	Relink *change.Relink

	// Adopt is an LBU to take over. Everything else about it follows in the next round.
	Adopt *Adoption
	// Postponed are LBUs that the cloud has refused to create, and whose next try is not due.
	Postponed []*LBU
	// Close are listeners that must go at once, whatever else fails or is paused.
	Close []Closing
	// Extra are LBUs beyond the number asked for that stay. Only their backends are kept in line.
	Extra []*LBU
	// Removal is what should no longer exist.
	Removal Removal

	// Serving are the LBUs that exist and serve the owner, in the order of their addresses.
	Serving []*outscale.LBU
	// Matched is true if the LBUs were paired with the instances. Otherwise they are all that the owner has.
	Matched bool
	// Internal is the type that the LBUs should have. Those that exist decide it if the owner does not.
	Internal bool
	// Transitions has the LBUs that are on their way in or out.
	Transitions Transitions
	// DueAt is when the target will change with time alone, or the zero time.
	DueAt time.Time
	// WaitsFor names an LBU that has yet to start or to go.
	WaitsFor cluster.LBUName
	// StillNeeded says why each leaving node that stays linked does so.
	StillNeeded map[cluster.VMID]string
	// WaitsForHealthSince is set while a leaving node or a new address waits for a backend to be seen up.
	WaitsForHealthSince time.Time
	// Unready are the ports that must not be published yet.
	Unready []LBUPort

	// Frozen are the settings that stay as they are because their value is unusable, or cannot be had.
	Frozen Settings
	// Kept are the settings that stay as they are because of a takeover or an upgrade.
	Kept Settings
	// MayKeep are the settings whose Keep goes on, because they are kept or have not been compared yet.
	MayKeep Settings
	// Pending are the items that could not be decided yet. An edit of one is not over.
	Pending Items
	Notes   Notes
}

// LBU is what one LBU should become.
type LBU struct {
	// Index is the position of its instance. A retiring LBU comes after all instances.
	Index int
	// Actual is the LBU that exists. If IsNew, resolve has made it up: it is the request that creates the LBU, and so
	// what the cloud will have right after that call.
	Actual *outscale.LBU
	IsNew  bool
	// Predecessor is set while the LBU's address is yet to be published beside another's, or in its place. That other
	// LBU is the predecessor.
	Predecessor *outscale.LBU
	// Unassigned is true if no instance has the LBU any more. It is outgoing or retiring.
	Unassigned bool
	// Closed is true for a public LBU that may have no listener any more, since its owner asks for an internal one.
	Closed bool
	// Details are its settings that no sweep reads, which may be unknown.
	Details inventory.Details

	Groups      []cluster.GroupID
	Listeners   []Listener
	HealthCheck outscale.HealthCheck
	AccessLog   outscale.AccessLog
	Attributes  outscale.Attributes
	// HasOutdatedDefaultCheck is true if its check differs only in what osc-ccm chooses, which is no drift.
	HasOutdatedDefaultCheck bool
	// MayDrain allows draining to be turned on before a running node is unlinked.
	MayDrain bool
	// PinnedIP is the public IP that the owner chooses, if it does.
	PinnedIP netip.Addr
	// Tags are all that it should have, other people's included.
	Tags cluster.Tags
	// TagsRequired is true if the user asked for a change of tags, so that a refusal is a failure.
	TagsRequired bool
	// KeepLinked are VMs that are no longer backends, and stay linked for now.
	KeepLinked sets.Set[cluster.VMID]
	// OpensNoPort is true while the backends are another cluster's, where our node ports lead to other Services.
	OpensNoPort bool
}

// Name returns the name of the LBU.
func (l *LBU) Name() cluster.LBUName { return l.Actual.Name }

// InterimGroup admits the clients of an internal LBU. It exists while the owner's own group is also on a public LBU,
// which must gain no client.
type InterimGroup struct {
	// Group has the id change.NewGroup if it is yet to be made.
	Group *outscale.Group
	Rules []outscale.Rule
}

// Listener is a listener, and the settings that go with it.
type Listener struct {
	outscale.Listener
	Proxy bool
	// Cookie is the policy for sticky sessions. It has no name if there is none.
	Cookie outscale.CookiePolicy
	// FromSecret is true if the certificate is the copy of a Secret.
	FromSecret bool
}

// WholeLBU is the Port of an LBUPort that is about no single port.
const WholeLBU outscale.Port = 0

// LBUPort is one port of one LBU.
type LBUPort struct {
	LBU  cluster.LBUName
	Port outscale.Port
}

// FirstTrialPort starts the ports on which a listener is tried before it replaces one that works.
const FirstTrialPort outscale.Port = 65500

// Clients says whom the owner's security group admits.
type Clients struct {
	// Ports has every port that an LBU will listen on, sorted.
	Ports []ClientPort
	// Rules are the inbound rules that admit those clients.
	Rules []outscale.Rule
}

// ClientPort is a port, and the clients that it admits.
type ClientPort struct {
	Port    outscale.Port
	Sources []netip.Prefix
	// Listening is false if LBUs exist and none listens on the port yet.
	Listening bool
	// OnlyInRules is true if the sources were read from the group's rules, so that they would be lost with those.
	OnlyInRules bool
}

// Admits reports whether all the addresses of a range are allowed.
func (p ClientPort) Admits(source netip.Prefix) bool {
	// The sources are usually sorted, which spares a scan for each rule of each port.
	if _, listed := slices.BinarySearchFunc(p.Sources, source, netip.Prefix.Compare); listed {
		return true
	}
	return slices.ContainsFunc(p.Sources, func(allowed netip.Prefix) bool { return network.Covers(allowed, source) })
}

// CoveredBy returns the ports that a rule is about.
func (c Clients) CoveredBy(rule outscale.Rule) []ClientPort {
	if rule.Protocol != outscale.TCP {
		return nil
	}
	first := sort.Search(len(c.Ports), func(i int) bool { return c.Ports[i].Port >= rule.From })
	end := sort.Search(len(c.Ports), func(i int) bool { return c.Ports[i].Port > rule.To })
	return c.Ports[first:max(first, end)]
}

// ICMPRuleFor admits the ICMP message "fragmentation needed" from some clients. Without it, path MTU discovery fails
// and large replies hang. The rule is optional: it is left out if the quota has no room.
func ICMPRuleFor(clients netip.Prefix) outscale.Rule {
	const unreachable, fragmentationNeeded = 3, 4
	return outscale.Rule{
		Flow: outscale.Inbound, Protocol: outscale.ICMP, From: unreachable, To: fragmentationNeeded, Range: clients,
	}
}

// NodeRuleTarget says which ports of the nodes the LBUs must reach.
type NodeRuleTarget struct {
	// Pools are the backends that are in the Net of the LBUs.
	Pools []*Pool
	// Ports are sorted.
	Ports []outscale.Port
	// CheckPort is the port of the health check that the owner asks for. Its rule stays even while it is unused.
	CheckPort outscale.Port
	// Own are the node ports of the owner's Services.
	Own sets.Set[outscale.Port]
	// SpanFrom and SpanTo are the ports that one rule opens together. They are zero if each port has its own rule.
	SpanFrom, SpanTo outscale.Port
	Role             cluster.Role
	// Forbidden is true if osc-ccm may not write rules on the nodes' groups.
	Forbidden bool
	// KeepUseful keeps any rule of ours that serves a backend, even if we would have written it elsewhere.
	KeepUseful bool
	// KeepAll keeps every rule of ours, because the groups of some backend are unknown.
	KeepAll bool
}

// RuleFor returns the rule that opens one of the ports to a group.
func (t NodeRuleTarget) RuleFor(port outscale.Port, source cluster.GroupID) outscale.Rule {
	rule := network.FromGroup(port, source)
	if t.SpanFrom <= port && port <= t.SpanTo {
		rule.From = t.SpanFrom
		rule.To = t.SpanTo
	}
	return rule
}

// CertificateTarget says which copies of Secrets should exist.
type CertificateTarget struct {
	// Net is part of the path of each copy.
	Net    cluster.NetID
	Upload []change.UploadCertificate
	// Owners are those whose copies are deleted once no listener uses them.
	Owners []cluster.OwnerID
	// Wanted has the ORN of each copy that a port is meant to use.
	Wanted sets.Set[string]
}

// Adoption is the takeover of an LBU whose Service is gone.
type Adoption struct {
	change.AdoptLBU
	Why string
}

// Closing is a listener that lets in the wrong clients, or leads to the wrong Service.
type Closing struct {
	LBU      cluster.LBUName
	Listener outscale.Listener
	Why      string
	// Expected is true if nobody has tampered with the listener.
	Expected bool
}

// Removal is what a balancer no longer needs.
type Removal struct {
	Why string
	// LBUs are deleted.
	LBUs []*outscale.LBU
	// Retain are LBUs that stay and must be tagged so.
	Retain []change.TagLBU
	// ClaimGroups are inherited groups. They get the owner's tag before their LBU goes, which is their only other tie.
	ClaimGroups []*outscale.Group
	// Groups are deleted.
	Groups []*outscale.Group
	// CloseGroups stay with a retained LBU, and lose their rules.
	CloseGroups []*outscale.Group
}

// LBUOf returns the target for an LBU of the cloud, or nil if there is none.
func (t Target) LBUOf(actual *outscale.LBU) *LBU {
	for _, lbu := range t.LBUs {
		if lbu.Actual == actual {
			return lbu
		}
	}
	return nil
}

// PinnedIPs returns the addresses that the owner has, and has asked for.
func (t Target) PinnedIPs() []netip.Addr {
	return lists.Select(lists.Map(t.Serving, PinnedIP), netip.Addr.IsValid)
}
