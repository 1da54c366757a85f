package outscale

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// LBUState is the life-cycle state of an LBU.
type LBUState string

// The states that osc-ccm acts on. In any other state the LBU serves, but may refuse changes.
const (
	LBUProvisioning LBUState = "provisioning"
	LBUStarting     LBUState = "starting"
	LBUActive       LBUState = "active"
	LBUDeleting     LBUState = "deleting"
	lbuDeleted      LBUState = "deleted"
)

// LBUProtocol is the protocol of a listener or a health check.
type LBUProtocol string

// The protocols that an LBU speaks.
const (
	ProtocolTCP   LBUProtocol = "TCP"
	ProtocolSSL   LBUProtocol = "SSL"
	ProtocolHTTP  LBUProtocol = "HTTP"
	ProtocolHTTPS LBUProtocol = "HTTPS"
)

// LBU is a load balancer.
type LBU struct {
	Name     cluster.LBUName
	State    LBUState
	Internal bool
	// Net and Subnet are empty in the public cloud.
	Net       cluster.NetID
	Subnet    cluster.SubnetID
	DNSName   string
	PublicIP  netip.Addr
	PrivateIP netip.Addr
	Groups    []cluster.GroupID
	// Listeners are sorted by port.
	Listeners   []Listener
	HealthCheck HealthCheck
	AccessLog   AccessLog
	// Backends are sorted.
	Backends []cluster.VMID
	Tags     cluster.Tags
	// CookiePolicies are sorted by name. Sticky names the one that is on for each port, and is nil if none is.
	CookiePolicies []CookiePolicy
	Sticky         map[Port]string
}

// Starting reports whether the LBU has yet to serve.
func (l *LBU) Starting() bool { return l.State == LBUProvisioning || l.State == LBUStarting }

// IsLost reports whether the LBU is being deleted, or is nil because it is gone.
func (l *LBU) IsLost() bool { return l == nil || l.State == LBUDeleting }

// Address returns the address that clients connect to, if the cloud has given one yet.
func (l *LBU) Address() netip.Addr {
	if l.Internal {
		return l.PrivateIP
	}
	return l.PublicIP
}

// HasBackend reports whether the VM is linked.
func (l *LBU) HasBackend(vm cluster.VMID) bool {
	_, ok := slices.BinarySearch(l.Backends, vm)
	return ok
}

// IsLinked reports whether any of some LBUs has a VM as a backend.
func IsLinked(lbus []*LBU, vm cluster.VMID) bool {
	return slices.ContainsFunc(lbus, func(l *LBU) bool { return l.HasBackend(vm) })
}

// Listener returns the listener on a port.
func (l *LBU) Listener(port Port) (Listener, bool) {
	i := slices.IndexFunc(l.Listeners, func(listener Listener) bool { return listener.Port == port })
	if i < 0 {
		return Listener{}, false
	}
	return l.Listeners[i], true
}

// Listener forwards one port.
type Listener struct {
	Port            Port
	Protocol        LBUProtocol
	BackendPort     Port
	BackendProtocol LBUProtocol
	Certificate     string
}

func (l Listener) String() string {
	return fmt.Sprintf("%s %d to %s %d", l.Protocol, l.Port, l.BackendProtocol, l.BackendPort)
}

// SortListeners sorts listeners by port.
func SortListeners(listeners []Listener) {
	slices.SortFunc(listeners, func(a, b Listener) int { return cmp.Compare(a.Port, b.Port) })
}

// HealthCheck is the one check that an LBU runs on each backend. Times are in seconds.
type HealthCheck struct {
	Protocol           LBUProtocol
	Port               Port
	Path               string
	Interval           int32
	Timeout            int32
	HealthyThreshold   int32
	UnhealthyThreshold int32
}

// TimeToHealthy is how long the check needs to bring a working backend up.
func (h HealthCheck) TimeToHealthy() time.Duration {
	return time.Duration(h.Interval*h.HealthyThreshold) * time.Second
}

// TimeToBeUp is how long after a change a backend that works is surely up.
func (h HealthCheck) TimeToBeUp() time.Duration {
	return h.TimeToHealthy() + time.Duration(h.Interval+h.Timeout)*time.Second
}

func (h HealthCheck) String() string {
	return fmt.Sprintf("%s %d%s every %ds (timeout %ds, up after %d, down after %d)",
		h.Protocol, h.Port, h.Path, h.Interval, h.Timeout, h.HealthyThreshold, h.UnhealthyThreshold)
}

// AccessLog says where an LBU publishes its log. Interval is in minutes.
type AccessLog struct {
	Enabled  bool
	Bucket   string
	Prefix   string
	Interval int32
}
