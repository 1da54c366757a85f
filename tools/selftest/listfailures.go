package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// listPatience is how long a sweep waits for a list once nothing else is left. A call that the API lacks looks like a
// passing fault.
const listPatience = 2 * time.Minute

// listFailures has the error of each kind of resource that could not be listed.
type listFailures map[kind]error

// note records the outcome of listing a kind.
func (u listFailures) note(k kind, err error) {
	if err != nil {
		u[k] = fmt.Errorf("cannot list %ss: %w", k, err)
	}
}

// errors returns them in a fixed order.
func (u listFailures) errors() []error {
	var all []error
	for _, k := range slices.Sorted(maps.Keys(u)) {
		all = append(all, u[k])
	}
	return all
}

// err names every kind, or is nil if all were listed.
func (u listFailures) err() error { return errors.Join(u.errors()...) }

// worthWaiting reports whether another survey may list more, given for how long surveys have been incomplete.
func (u listFailures) worthWaiting(failingFor time.Duration) bool {
	// Without the Nets, the whole API may be down.
	if err := u[kindNet]; err != nil && outscale.IsRetryable(err) {
		return true
	}
	return failingFor < listPatience && slices.ContainsFunc(u.errors(), outscale.IsRetryable)
}

// refusesKeys reports whether no call can work. More calls could then lock the account.
func refusesKeys(err error) bool { return outscale.ClassOf(err) == outscale.BadCredentials }
