package change

import (
	"time"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	// quietAttempts is how often a failure that may pass is tried before it counts as lasting.
	quietAttempts = 3
	// quietConflicts is higher, because the ELB API answers with a conflict while an LBU reloads.
	quietConflicts = 5
)

// Backoff paces the retries of one thing that keeps failing. The zero value has not failed.
type Backoff struct {
	Err      error
	Attempts int
	RetryAt  time.Time
	// Since is the first failure.
	Since time.Time
	// At is the latest failure.
	At time.Time
}

// Note records the outcome of an attempt.
//
// A failure that may pass by itself is retried ever more slowly, down to once a period. Any other is retried once a
// period from the start. So work resumes within a period of the end of an outage. Only a request that the cloud refuses
// as such is retried more slowly still.
func (b *Backoff) Note(timing inventory.Timing, err error) {
	now := time.Now()
	if err == nil || b.Attempts == 0 {
		*b = Backoff{Since: now}
	}
	if err == nil {
		return
	}
	age := now.Sub(b.Since)
	delay := min(max(age, timing.Spacing()/2), timing.Period)
	if !outscale.IsRetryable(err) {
		delay = timing.Period
	}
	if outscale.IsRefusal(err) {
		delay = min(max(delay, age/4), timing.Slow()/2)
	}
	b.Err = err
	b.Attempts++
	b.At = now
	b.RetryAt = now.Add(delay)
}

// IsLasting reports whether the operator should hear of the failure.
func (b Backoff) IsLasting() bool {
	if outscale.ClassOf(b.Err) == outscale.Conflict {
		return b.Attempts >= quietConflicts
	}
	return b.Err != nil && (b.Attempts >= quietAttempts || !outscale.IsRetryable(b.Err))
}

// Earlier returns the earlier of two deadlines, where the zero time is none.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
