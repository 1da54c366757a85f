package change

import (
	"errors"
	"fmt"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Failure is a step that failed, and when it is tried again.
type Failure struct {
	Step
	Backoff
	State FailureState
}

// FailureState says how much a failure should worry the operator.
type FailureState string

// The states of a failure.
const (
	// Retrying is a failure that may pass by itself.
	Retrying FailureState = "retrying"
	// Lasting is a failure that the operator should hear of.
	Lasting FailureState = "lasting"
	// LBUBusy means that the LBU is starting or reloading, and takes no change for now.
	LBUBusy FailureState = "LBU busy"
	// GroupInUse means that the cloud still holds the security group of an LBU that was deleted.
	GroupInUse FailureState = "group in use"
)

// isForLackOfRoom reports whether a quota of the step's resource kept it out.
func (f Failure) isForLackOfRoom() bool {
	return outscale.ClassOf(f.Err) == outscale.Quota && f.fillsResource()
}

// Outcome is what became of the steps of a run.
type Outcome struct {
	// Done has one batch for each call that succeeded.
	Done []Batch
	// Failed has the steps of the latest plan that have failed, in this run or in an earlier one.
	Failed []Failure
	// Refused has the optional steps that the EIM policy forbids.
	Refused []Failure
	// Reloading names an LBU that must be seen active before a step can have its turn.
	Reloading cluster.LBUName
	// RetryAt is when the first failed step is due. It is zero if none is.
	RetryAt time.Time
}

// Err joins all failures.
func (o Outcome) Err() error { return errors.Join(Summarize(o.Failed)...) }

func (f Failure) Error() string { return stepsError{Batch{f.Step}, f.Err}.Error() }
func (f Failure) Unwrap() error { return f.Err }

// LooksRepeated reports whether the cloud refused the step as it refuses one that has been made already.
func (f Failure) LooksRepeated() bool {
	if f.effect() == removes {
		return outscale.ClassOf(f.Err) == outscale.NotFound
	}
	return outscale.ClassOf(f.Err) == outscale.Conflict
}

type stepsError struct {
	steps Batch
	err   error
}

func (e stepsError) Unwrap() error { return e.err }

func (e stepsError) Error() string {
	return cluster.Printable(fmt.Sprintf("cannot %s: %v", e.steps, e.err))
}

// Summarize returns one error for all the items of a kind that failed on one resource for one cause.
func Summarize(failures []Failure) []error {
	type cause struct {
		call callKey
		text string
	}
	var order []cause
	steps := map[cause]Batch{}
	errs := map[cause]error{}
	for _, failure := range failures {
		key := cause{failure.callKey(), failure.Err.Error()}
		if steps[key] == nil {
			order = append(order, key)
			errs[key] = failure.Err
		}
		steps[key] = append(steps[key], failure.Step)
	}
	return lists.Map(order, func(key cause) error { return stepsError{steps[key], errs[key]} })
}
