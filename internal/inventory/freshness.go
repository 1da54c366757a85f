package inventory

import (
	"cmp"
	"context"
	"time"
)

// Freshness says how old a read may be.
type Freshness int

// The levels of freshness, from the oldest to the newest. The ages are those of the default period of 30 s.
const (
	// Cached accepts any read, even one that was invalidated.
	Cached Freshness = iota
	// Slow accepts 10 minutes. It is for what hardly changes, such as subnets.
	Slow
	// Swept accepts 60 s, so the last sweep's read will do even if the next sweep is late.
	Swept
	// Periodic accepts a little over 30 s, so a loop that runs once a period can share the sweep's read.
	Periodic
	// Recent accepts 10 s.
	Recent
	// VeryRecent accepts 2 s, so callers that come together share one read.
	VeryRecent
	// Fresh asks for a read that begins after the call.
	Fresh
)

func (t Timing) maxAge(freshness Freshness) time.Duration {
	switch freshness {
	case Slow:
		return t.Slow()
	case Swept:
		return 2 * t.Period
	case Periodic:
		return t.Period + t.Period/20
	case Recent:
		return t.Recent()
	case VeryRecent:
		return t.Spacing()
	default:
		return 0
	}
}

// oldestAccepted returns when a read of a source must have begun.
func (inv *Inventory) oldestAccepted(source anySource, freshness Freshness, now time.Time) time.Time {
	// Reads from before the cluster turned out to be in another Net are about the wrong Net.
	oldest := inv.tracker.status().movedAt
	if freshness == Cached {
		return oldest
	}
	oldest = Later(oldest, source.invalidatedAt())
	return Later(oldest, now.Add(-inv.Timing.maxAge(freshness)))
}

// Read makes the snapshot fresh enough for some kinds of resources. It makes no call for a kind that is fresh enough
// already, and callers that wait for the same kind share one call.
//
// That call has the highest priority of its callers. A caller without retries gets the first failure, even if the call
// is retried for the others.
func (inv *Inventory) Read(ctx context.Context, kinds Kinds, freshness Freshness) error {
	now := time.Now()
	// The VMs show which Net the other reads are about, so they come first.
	if inv.VMs.Current() == nil {
		if err := inv.VMs.readSince(ctx, time.Time{}).await(ctx); err != nil {
			return err
		}
	}
	for {
		movedAt := inv.tracker.status().movedAt
		var reads []pendingRead
		for _, source := range inv.sources(kinds) {
			reads = append(reads, source.readSince(ctx, inv.oldestAccepted(source, freshness, now)))
		}
		var err error
		for _, r := range reads {
			err = cmp.Or(err, r.await(ctx))
		}
		if err != nil || inv.tracker.status().movedAt.Equal(movedAt) {
			return err
		}
	}
}

// Has reports whether the snapshot is fresh enough for some kinds of resources, so that Read would make no call.
func (inv *Inventory) Has(kinds Kinds, freshness Freshness) bool {
	for _, source := range inv.sources(kinds) {
		readAt := source.lastRead()
		if readAt.IsZero() || readAt.Before(inv.oldestAccepted(source, freshness, time.Now())) {
			return false
		}
	}
	return true
}

// Invalidate says that the cloud has changed in a way that the snapshot does not show, for example because a write
// failed or a Node came back. The next Read of these kinds makes a call, unless it accepts Cached.
func (inv *Inventory) Invalidate(kinds Kinds) {
	for _, source := range inv.sources(kinds) {
		source.invalidate()
	}
}
