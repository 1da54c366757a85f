// Package annotations reads a Service, annotations included, into what its load balancer should be. It makes no call.
package annotations

import (
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Spec is what a Service asks for. Stored format 1 has a digest of its JSON form, so a field may be added, and none
// may be renamed.
type Spec struct {
	Instances []model.Instance
	Internal  bool
	IPPool    string
	// Groups are the user's, attached beside ours.
	Groups []cluster.GroupID
	// AccessGroups are those of them that decide who may connect if there are no source ranges.
	AccessGroups []cluster.GroupID
	Tags         cluster.Tags

	// Listeners are in the order of the Service's ports.
	Listeners []outscale.Listener
	// ProxyPorts are the node ports that get the PROXY header.
	ProxyPorts  []outscale.Port
	HealthCheck outscale.HealthCheck
	// CustomCheck is true if annotations chose the check's port, where nothing is known to answer.
	CustomCheck  bool
	AccessLog    outscale.AccessLog
	Attributes   outscale.Attributes
	SourceRanges []netip.Prefix
	// DefaultRanges is true if SourceRanges is everyone only because none were set.
	DefaultRanges bool

	TargetRole   string
	TargetLabels map[string]string
	// TargetKeys are the keys among those labels that match any value.
	TargetKeys []string

	Address AddressKind
	IPMode  v1.LoadBalancerIPMode

	RetireAfter time.Duration
	Retain      bool
	Adopt       []cluster.LBUName
	Share       string
	// Invited are the other namespaces that may join the shared LBU, or AllNamespaces.
	Invited []string
	// Secret names the TLS Secret. Its listeners then have the certificate model.FromSecret.
	Secret string
	Cookie model.Cookie
}

// AllNamespaces invites every namespace to a shared LBU.
const AllNamespaces = "*"

type deletionPolicy string

const (
	deleteLBU deletionPolicy = "delete"
	retainLBU deletionPolicy = "retain"
)

// scheme is AWS's name for the type of an LBU.
type scheme string

const (
	schemeInternal scheme = "internal"
	schemePublic   scheme = "internet-facing"
)

// AddressKind is what the Service's status shows.
type AddressKind string

// The values of the ingress-address annotation.
const (
	Hostname AddressKind = "hostname"
	IP       AddressKind = "ip"
	Both     AddressKind = "both"
)

// Result is a Spec and everything that was wrong with the Service. Each message has the key, the value and the remedy.
type Result struct {
	Spec
	// Paused holds repairs back.
	Paused bool
	// ApplyKept ends all that a takeover or an upgrade has kept.
	ApplyKept bool
	// Reinterpreted are the settings for which the release before stored format 3 read the Service in another way.
	Reinterpreted model.Settings
	// Errors are about values that cannot be used, and Frozen has the settings that follow from those.
	Errors []string
	Frozen model.Settings
	// Named and TypeSet are true if the Service itself chose the names or the type of its LBUs.
	Named, TypeSet bool
	// TypeInDoubt is true if the Service may or may not ask for an internal LBU.
	TypeInDoubt bool
	// DrainingSet and PolicySet are true if the Service or a default chose the draining or the deletion policy.
	DrainingSet, PolicySet bool
	// CheckTimingSet says which parts of the check's timing the Service or a default chose.
	CheckTimingSet model.TimingSet
	// Unserved are the ports that get no listener.
	Unserved []v1.PortStatus
	// NameErrors forbid creating an LBU. One that exists already, as v0 named it, is not affected.
	NameErrors []string
	// Warnings are about settings that have no effect.
	Warnings []string
}
