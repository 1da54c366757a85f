package change

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// CloudTimeout is how long the cloud may take to start an LBU, to delete it or to release its group.
const CloudTimeout = 10 * time.Minute

// Retries remembers which steps of one owner have failed, so that none is tried too soon.
// The zero value is ready to use.
type Retries struct {
	failures Failures
}

// Failures are steps that have failed, by key.
type Failures map[Key]Failure

// Failures returns the steps that have failed and have not succeeded since.
func (r *Retries) Failures() Failures { return maps.Clone(r.failures) }

// Reset lets every step be tried at once.
func (r *Retries) Reset() { r.failures = nil }

// Forget lets one step be tried at once.
func (r *Retries) Forget(key Key) { delete(r.failures, key) }

func (r *Retries) keepOnly(keys []Key) {
	if len(r.failures) == 0 {
		return
	}
	planned := sets.New(keys...)
	maps.DeleteFunc(r.failures, func(key Key, _ Failure) bool { return !planned.Has(key) })
}

// note records that a step has failed. afterOwnWrite says that the same run has just changed the step's resource.
func (r *Retries) note(inv *inventory.Inventory, step Step, err error, afterOwnWrite bool) Failure {
	failure := r.failures[step.Key()]
	class := outscale.ClassOf(err)
	busy := isBusy(inv.LBUs.Current()[cluster.LBUName(step.Resource())], err)

	// An LBU may refuse each change that closely follows another. That says nothing about the change.
	followsTooClosely := class == outscale.Conflict && afterOwnWrite && !failure.IsLasting()
	if busy || failure.State == LBUBusy || followsTooClosely {
		failure.Attempts = 0
	}
	// The step may have failed because the snapshot is wrong.
	if !busy && (failure.Attempts == 0 || outscale.IsRetryable(err)) {
		inv.Invalidate(step.dependsOn())
	}

	failure.Step = step
	failure.Note(inv.Timing, err)
	failure.State = stateOf(inv, failure, busy)
	if failure.isCostlyToRetry() {
		delay := min(max(time.Since(failure.Since)/2, inv.Timing.Period), inv.Timing.Slow()/2)
		failure.RetryAt = inventory.Later(failure.RetryAt, time.Now().Add(delay))
	}

	if r.failures == nil {
		r.failures = Failures{}
	}
	r.failures[step.Key()] = failure
	return failure
}

// isBusy reports whether an error only says that an LBU is not ready for changes. The ELB-compatible API says so in
// other words, and may not even know a new LBU yet.
func isBusy(lbu *outscale.LBU, err error) bool {
	class := outscale.ClassOf(err)
	if class == outscale.Busy {
		return true
	}
	return lbu != nil && lbu.State != outscale.LBUActive && (class == outscale.NotFound || class == outscale.Conflict)
}

func stateOf(inv *inventory.Inventory, failure Failure, busy bool) FailureState {
	age := time.Since(failure.Since)
	_, deletesGroup := failure.Change.(DeleteGroup)
	// The step may have been made already, by the previous leader or by an earlier try, and reads may not show it yet.
	mayBeUnseen := time.Now().Before(inv.TakeoverEndsAt()) || failure.Creates() && age < inventory.MaxLag
	switch {
	case busy:
		return LBUBusy
	case deletesGroup && outscale.ClassOf(failure.Err) == outscale.Conflict && age < CloudTimeout:
		return GroupInUse
	case failure.LooksRepeated() && mayBeUnseen:
		return Retrying
	case failure.IsLasting():
		return Lasting
	default:
		return Retrying
	}
}

// isCostlyToRetry reports whether each try costs more than its call. A try at an LBU also makes and deletes its
// group. A try at a listener that replaces another closes the port for a moment.
func (f Failure) isCostlyToRetry() bool {
	switch c := f.Change.(type) {
	case CreateLBU:
		return !outscale.IsRetryable(f.Err)
	case CreateListener:
		return f.State == Lasting && c.Replaces != outscale.Listener{}
	default:
		return false
	}
}

// dependsOn returns the kinds of resources whose reads may be wrong if the step fails.
func (s Step) dependsOn() inventory.Kinds {
	switch s.Change.(type) {
	case CreateRoute, UpdateRoute, DeleteRoute:
		return inventory.Core | inventory.RouteTables | inventory.NATs
	case CreateLBU:
		return inventory.Core | inventory.Subnets | inventory.PublicIPs | inventory.Certificates
	case SetPublicIP, LinkPublicIP:
		return inventory.Core | inventory.PublicIPs
	case UploadCertificate, DeleteCertificate, SetCertificate, CreateListener:
		return inventory.Core | inventory.Certificates
	default:
		return inventory.Core
	}
}
