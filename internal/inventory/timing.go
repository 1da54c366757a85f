package inventory

import "time"

// Timing holds the periods that follow from --drift-period.
type Timing struct {
	// Period is the time between sweeps.
	Period time.Duration
}

// AbsenceProof is how long a VM must be missing from the API before it counts as gone.
// It is a safety margin, so it does not follow --drift-period.
const AbsenceProof = 30 * time.Second

// MaxLag is the longest that reads are assumed to miss a write.
const MaxLag = 65 * time.Second

// Spacing is the time between shared reads of one kind under sustained demand.
// Callers that arrive meanwhile share the next one.
func (t Timing) Spacing() time.Duration { return min(t.Period/15, 2*time.Second) }

// Lag is how long after a write a read may well miss it.
// If a later read misses it too, the write is repeated, provided that this is harmless.
func (t Timing) Lag() time.Duration { return min(t.Period/2, 5*time.Second) }

// Recent is the oldest read that may answer a question about a Node.
func (t Timing) Recent() time.Duration { return min(t.Period, 10*time.Second) }

// Slow is the oldest read that may answer for what hardly changes, such as subnets.
func (t Timing) Slow() time.Duration { return 20 * t.Period }

// Later returns the later of two moments.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
