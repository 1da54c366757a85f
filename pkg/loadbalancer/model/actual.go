package model

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Actual is all that was observed for one balancer. The stages that follow read nothing else, not even the clock.
type Actual struct {
	Now   time.Time
	Cloud inventory.Snapshot
	// Timing has the periods that follow from --drift-period.
	Timing inventory.Timing
	// MayLackWrites is true while reads may not show what the previous leader wrote for this balancer.
	MayLackWrites bool
	// Failures has the balancer's steps that have failed.
	Failures change.Failures
	// NoRoom is set if the account's quota leaves no room for another LBU now, and says so.
	NoRoom *Note

	// Nodes is nil if they are unknown, as they are to a command that cannot reach Kubernetes.
	Nodes *Nodes
	// Endpoints is nil for a shared balancer.
	Endpoints Endpoints
	// EndpointsAt is when the ready endpoints of one of the balancer's Services last changed.
	EndpointsAt time.Time
	// DefaultCheck is the decision for the whole cluster.
	DefaultCheck DefaultCheck
	// WithoutKubeProxy are the nodes that have failed the survey of kube-proxy.
	WithoutKubeProxy sets.Set[cluster.VMID]
	Health           Health
	Others           Others
}

// Health is what the health monitor hands in.
type Health struct {
	// ChangedAt is our last write after which the backends need time to pass their checks.
	ChangedAt time.Time
	// Stuck has the backends of each LBU that are down although their Node came back in good time.
	Stuck map[cluster.LBUName]StuckBackends
}

// StuckBackends are those of one LBU.
type StuckBackends struct {
	// Due may be linked again now. Exhausted have had all their tries.
	Due, Exhausted []cluster.VMID
}

// Others is what the other Services of the cluster have.
type Others struct {
	// Owners are those that exist or are being cleaned up. It is nil if the balancer lacks no LBU and adopts none.
	Owners sets.Set[cluster.OwnerID]
	// Claims is nil unless the balancer pins a public IP.
	Claims    []Claim
	NodePorts PortRange
}

// Claim is a public IP that is meant for another Service, or for the kube-api, even while nothing has it.
type Claim struct {
	IP     PublicIP
	Holder string
	// Prior is false for a claim that yields to an owner who names the same address. It still keeps the address out
	// of pools.
	Prior bool
}

// Kubernetes' default range of node ports.
const (
	FirstNodePort outscale.Port = 30000
	LastNodePort  outscale.Port = 32767
)

// PortRange is the cluster's range of node ports. No API shows it, so it is Kubernetes' default range, widened by
// the ports in use. The zero value is the default range.
type PortRange struct{ first, last outscale.Port }

func (r PortRange) bounds() (first, last outscale.Port) {
	return cmp.Or(r.first, FirstNodePort), cmp.Or(r.last, LastNodePort)
}

// With returns a range that has a port too.
func (r PortRange) With(port outscale.Port) PortRange {
	first, last := r.bounds()
	return PortRange{min(first, port), max(last, port)}
}

// Has reports whether a port is a node port.
func (r PortRange) Has(port outscale.Port) bool {
	first, last := r.bounds()
	return first <= port && port <= last
}

// Refusal is what the cloud has answered to a step. The zero value means that it has not refused the step.
type Refusal struct {
	Refused bool
	// Postponed is true until the step may be tried again.
	Postponed bool
	// Final is true if trying again is unlikely to help, and Quota if a quota is the cause.
	Final, Quota bool
}

// RefusalOf says whether the cloud keeps refusing a change. A failure that may pass by itself does not count.
func (a Actual) RefusalOf(c change.Change) Refusal {
	if len(a.Failures) == 0 {
		return Refusal{}
	}
	failure := a.Failures[change.KeyOf(c)]
	class := outscale.ClassOf(failure.Err)
	// Refused keys say nothing about the change.
	if !failure.IsLasting() || failure.State == change.LBUBusy || class == outscale.BadCredentials {
		return Refusal{}
	}
	return Refusal{
		Refused:   true,
		Postponed: a.Now.Before(failure.RetryAt),
		Final:     !outscale.IsRetryable(failure.Err),
		Quota:     class == outscale.Quota,
	}
}

// IsRunning reports whether the API shows a VM as running.
func (a Actual) IsRunning(id cluster.VMID) bool {
	vm := a.Cloud.VMs[id]
	return vm != nil && vm.State == outscale.VMRunning
}
