// Package model holds the values that go down the pipeline of a load balancer:
//
//   - Desired is what the Services ask for.
//   - Actual is what the cloud and the rest of the cluster have.
//   - Target is what the cloud should have, given both.
//
// A balancer is one or more LBUs that serve the same ports for one owner. The owner is a Service, or a share key.
package model

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Desired is what the Services of one balancer ask for.
type Desired struct {
	Owner Owner
	// Deleting is true if no Service wants the balancer any more. Only Owner, Retain and PolicySet count then.
	Deleting bool

	// Instances has one entry for each LBU.
	Instances []Instance
	Internal  bool
	// Named is true if the Service chose the names of its LBUs, and TypeSet if it chose their type.
	Named, TypeSet bool
	// TypeByDefault is true if the operator's default decides the type, or once did. It never moves an LBU.
	TypeByDefault bool
	// PublicByDefault is true if the operator chooses no type, and the Service neither does nor chose a public LBU.
	PublicByDefault bool
	// Adopt names retained LBUs to take.
	Adopt []cluster.LBUName
	// Retain keeps the LBUs when their owner goes. Without PolicySet, their tag decides that.
	Retain, PolicySet bool
	// RetireAfter is how long an LBU goes on serving once its address has left the status.
	RetireAfter time.Duration
	IPPool      string
	// Groups are the user's security groups, which are attached beside ours.
	Groups []cluster.GroupID
	Tags   cluster.Tags
	Ports  []Port

	// HealthCheck has the defaults that hold in any cluster. Package resolve may choose better ones.
	HealthCheck outscale.HealthCheck
	// CheckTimingSet says which parts of the check's timing the Service or a default chose.
	CheckTimingSet TimingSet
	// CustomCheck is true if annotations chose the port of the check, where nothing is known to answer.
	CustomCheck bool
	AccessLog   outscale.AccessLog
	Attributes  outscale.Attributes
	// DrainingSet is false if nobody chose the draining, so that it may be turned on for a node that leaves.
	DrainingSet bool

	// Selector chooses the nodes. It is nil if its annotation is unreadable.
	Selector labels.Selector
	// Local is true under externalTrafficPolicy Local.
	Local      bool
	TargetRole cluster.Role
	// NoNodeRules forbids rules on the security groups of the nodes.
	NoNodeRules bool

	// Frozen are the settings whose value is unusable. The cloud keeps what it has for them.
	Frozen Settings
	// Keeps are the settings that stay as the cloud has them if they differ, because of a takeover or an upgrade.
	Keeps Keeps
	// PausedBy names what pauses repairs. It is empty if nothing does.
	PausedBy string
	// Annotations is a digest of the owner's annotations.
	Annotations string
	// SharedSettings is a digest of what the Services of a shared LBU agree on. It is empty while they do not.
	SharedSettings string
	// Records has what each Service's condition says of earlier work.
	Records []ServiceRecord
}

// Owner is whom a balancer is for.
type Owner struct {
	ID              cluster.OwnerID
	Namespace, Name string
	// Share is the key of a balancer that several Services use.
	Share string
	// ShareOwners are the namespaces that own the key, and Releases the ports that they or their guests have given up.
	ShareOwners []string
	Releases    Releases
	// Class is the loadBalancerClass.
	Class string
	// Had are the LBUs that the owner was last known to have, lost ones included.
	Had []cluster.LBUName
	// Published are the addresses that clients have been given, in order.
	Published Addresses
	// Pins are the public IPs that the owner asked for and got.
	Pins []netip.Addr
	// Transitions are those of the last reconcile.
	Transitions Transitions
}

func (o Owner) String() string { return o.Namespace + "/" + o.Name }

// IsShared reports whether the owner is a share key.
func (o Owner) IsShared() bool { return o.Share != "" }

// Port is a listener, and what else is particular to it.
type Port struct {
	outscale.Listener
	// Service tells the ports of a shared LBU apart by whose they are.
	Service cluster.OwnerID
	// Proxy sends the PROXY header to the backend port.
	Proxy bool
	// Sources are the clients to admit, sorted.
	Sources []netip.Prefix
	// DefaultSources is true if nobody chose the sources.
	DefaultSources bool
	// AccessGroups are the user's groups that decide who may connect if nobody chose the sources. If someone did,
	// these groups must admit no other client.
	AccessGroups []cluster.GroupID
	// ExtraGroups are the user's groups whose clients get in as well.
	ExtraGroups []cluster.GroupID
	// Private is true if the Service asks for an internal LBU, or may be asking for one.
	Private bool
	// Pair is set if the listener's certificate is FromSecret, and the Secret is usable.
	Pair   *certs.Pair
	Cookie Cookie
	// Frozen is Desired.Frozen for the PortSettings, and MayKeep the same for Desired.Keeps.
	Frozen, MayKeep Settings
}

// GroupsDecide reports whether the user's groups alone decide who may connect.
func (p Port) GroupsDecide() bool { return p.DefaultSources && len(p.AccessGroups) > 0 }

// IsForwardedBy reports whether one of some LBUs forwards the port to its Service.
func (p Port) IsForwardedBy(lbus ...*outscale.LBU) bool {
	return slices.ContainsFunc(lbus, func(lbu *outscale.LBU) bool {
		listener, exists := lbu.Listener(p.Port)
		return exists && listener.BackendPort == p.BackendPort
	})
}

// UnusableCertificate stands for the certificate of a listener whose annotation has a bad value.
const UnusableCertificate = "(unusable)"

// FromSecret stands for the certificate of a listener until the copy of its Secret has an ORN.
const FromSecret = "(from a Secret)"

// Cookie is a kind of sticky session: the LBU's own cookie, or the application's. The zero value is none.
type Cookie struct {
	Seconds int32
	Name    string
}

// Instance is what is particular to one of a balancer's LBUs.
type Instance struct {
	// Names are what osc-ccm and the two versions of Outscale's CCM would each call the LBU. A new LBU gets the
	// first. There are none if the name is invalid.
	Names  []cluster.LBUName
	Zone   cluster.Zone
	Subnet cluster.SubnetID
	IP     PublicIP
}

// HasName reports whether an LBU has one of the instance's names, with or without the suffix of a replacement.
func (i Instance) HasName(name cluster.LBUName) bool {
	return slices.Contains(i.Names, name) || len(i.Names) > 0 && slices.Contains(ReplacementNames(i.Names[0]), name)
}

// ReplacementNames returns the names for an LBU that is made beside the one that it replaces.
func ReplacementNames(name cluster.LBUName) []cluster.LBUName {
	// A name has at most 32 characters.
	stem := strings.TrimRight(string(name[:min(len(name), 30)]), "-")
	var names []cluster.LBUName
	for digit := '2'; digit <= '9'; digit++ {
		names = append(names, cluster.LBUName(stem+"-"+string(digit)))
	}
	return names
}

// PublicIP names a public address by id or by value. The zero value names none.
type PublicIP struct {
	ID      cluster.PublicIPID
	Address netip.Addr
}

func (ip PublicIP) String() string {
	if ip.ID != "" {
		return string(ip.ID)
	}
	return ip.Address.String()
}

// IsSet reports whether an address is named.
func (ip PublicIP) IsSet() bool { return ip != PublicIP{} }

// Is reports whether this is the name of a public IP of the account.
func (ip PublicIP) Is(other *outscale.PublicIP) bool {
	return ip.ID == other.ID || ip.Address == other.Address
}

// PinsPublicIP reports whether the owner chooses an address.
func (d Desired) PinsPublicIP() bool {
	if d.Frozen.Has(PublicIPs) {
		return false
	}
	return d.IPPool != "" || slices.ContainsFunc(d.Instances, func(i Instance) bool { return i.IP.IsSet() })
}

// WantsProxy reports whether any port asks for the PROXY header.
func (d Desired) WantsProxy() bool {
	return slices.ContainsFunc(d.Ports, func(p Port) bool { return p.Proxy && !p.Frozen.Has(Proxy) })
}

// UsesELB reports whether any setting needs the ELB-compatible API.
func (d Desired) UsesELB() bool { return d.WantsProxy() || d.Attributes != outscale.DefaultAttributes }

// AsksForName reports whether an LBU of the owner would have this name. A name alone proves no ownership.
func (d Desired) AsksForName(name cluster.LBUName) bool {
	return slices.ContainsFunc(d.Instances, func(i Instance) bool { return i.HasName(name) })
}

// TypeName is Outscale's word for the type of an LBU.
func TypeName(internal bool) string {
	if internal {
		return "internal"
	}
	return "internet-facing"
}
