package planner

import (
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Desired is all that the cluster says about one balancer: one or more LBUs that serve the same ports.
type Desired struct {
	Owner     Owner
	Instances []Instance
	Internal  bool
	// Named and TypeSet say whether the names and the type were asked for. With TypeByDefault, any type will do for an LBU that exists.
	Named, TypeSet, TypeByDefault bool
	// Adopt names retained LBUs to take.
	Adopt []cluster.LBUName
	// Retain keeps the LBUs when their owner goes. Without PolicySet, their tag decides that.
	Retain, PolicySet bool
	// PolicyInDoubt leaves that tag as it is.
	PolicyInDoubt bool
	IPPool        string
	// Groups are the user's, attached beside ours.
	Groups []cluster.GroupID
	Tags   cluster.Tags
	Ports  []Port

	HealthCheck outscale.HealthCheck
	// CustomCheck is true if annotations chose the check's port, where nothing is known to answer.
	CustomCheck bool
	AccessLog   outscale.AccessLog
	Attributes  outscale.Attributes
	// DrainingSet is false if draining may be turned on for a node that leaves.
	DrainingSet bool

	Backends *Backends
	// Selective is true if a selector chose the backends.
	Selective  bool
	TargetRole cluster.Role
	// NoNodeRules forbids rules on the nodes' groups.
	NoNodeRules bool

	// Frozen are the settings whose value is unusable. The cloud keeps what it has for them.
	Frozen Settings
	// HeldBy names what holds repairs back, if anything does.
	HeldBy string
	// Annotations is a digest of the owner's annotations. A takeover's restraint ends when it changes.
	Annotations string
}

// Owner is whom a balancer is for.
type Owner struct {
	ID              cluster.OwnerID
	Namespace, Name string
	// Share is the key of a balancer that several Services use, and Class the loadBalancerClass.
	Share, Class string
	// Had are the LBUs that the owner was last known to have.
	Had []cluster.LBUName
	// Published are the addresses that clients have been given, in order.
	Published []Address
}

func (o Owner) String() string { return o.Namespace + "/" + o.Name }

// Port is a listener, and what else is particular to it.
type Port struct {
	outscale.Listener
	// Proxy sends the PROXY header to the backend port.
	Proxy   bool
	Sources []netip.Prefix
	// DefaultSources is true if nobody chose the sources.
	DefaultSources bool
	// Pair is set if the listener's certificate is FromSecret, and the Secret is usable.
	Pair   *certs.Pair
	Cookie Cookie
	// Frozen is Desired.Frozen for PortSettings.
	Frozen Settings
}

// Cookie is a kind of sticky session: the LBU's own cookie, or the application's. The zero value is none.
type Cookie struct {
	Seconds int32
	Name    string
}

// Instance is what is particular to one of a Service's LBUs.
type Instance struct {
	// Names are what v0, v1 and osc-ccm would each call it. The first is for a new LBU, and there are none if the name is invalid.
	Names  []cluster.LBUName
	Zone   cluster.Zone
	Subnet cluster.SubnetID
	IP     PublicIP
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

// Settings is a set of the things that a user can ask for.
type Settings uint

// The settings.
const (
	// Instances covers the number of LBUs, and their names, type and place.
	Instances Settings = 1 << iota
	PublicIPs
	Groups
	Tags
	Listeners
	Proxy
	Sources
	// HealthCheck is what is checked, and CheckTiming how often.
	HealthCheck
	CheckTiming
	Cookies
	Addresses
	Attributes
	AccessLog
	NodeRules
	BackendSet
	// setup is all that a new LBU needs. Its items are the names of LBUs.
	setup

	AllSettings Settings = 1<<iota - 1
	// PortSettings are those that each port has for itself.
	PortSettings = Listeners | Proxy | Sources | Cookies
)

// Has reports whether the set has any of the others.
func (s Settings) Has(others Settings) bool { return s&others != 0 }

// PinsPublicIP reports whether the owner chooses an address.
func (d Desired) PinsPublicIP() bool {
	return !d.Frozen.Has(PublicIPs) &&
		(d.IPPool != "" || slices.ContainsFunc(d.Instances, func(i Instance) bool { return i.IP != PublicIP{} }))
}

func (d Desired) wantsProxy() bool {
	return slices.ContainsFunc(d.Ports, func(p Port) bool { return p.Proxy && !p.Frozen.Has(Proxy) })
}

// UsesELB reports whether any setting needs the ELB-compatible API.
func (d Desired) UsesELB() bool { return d.wantsProxy() || d.Attributes != outscale.DefaultAttributes }

// Reads returns what a plan needs beyond inventory.Core. A subnet's range never changes, so one read of it lasts.
func (d Desired) Reads(cloud inventory.Snapshot, owned []*outscale.LBU) (kinds inventory.Kinds) {
	if cloud.PublicCloud {
		return 0
	}
	if !d.Frozen.Has(Instances) && len(owned) < len(d.Instances) {
		kinds |= inventory.Subnets | inventory.RouteTables
	}
	if slices.ContainsFunc(owned, func(l *outscale.LBU) bool { return l.Subnet != "" && cloud.Subnets[l.Subnet] == nil }) {
		kinds |= inventory.Subnets
	}
	if d.PinsPublicIP() {
		kinds |= inventory.PublicIPs
	}
	return kinds
}
