package leader

import (
	"fmt"
	"sync"
	"time"
)

// fence stops the writes of a process that may no longer lead. The election alone does not do that: after a freeze,
// client-go tries to renew for a whole renew deadline before it gives up, and the controllers run meanwhile.
//
// A process that has never held a Lease is not fenced. It runs no controller, or it has --leader-elect=false.
type fence struct {
	// stepDown is called when the Lease is seen in other hands.
	stepDown func(cause error)

	mu sync.Mutex
	// renewals has the latest renewal of each Lease, by name. A leader migration has two.
	renewals map[string]renewal
	// closedBy is why no write may ever follow, or nil.
	closedBy error
}

// renewal is a write of ours to a Lease that the API server has accepted.
type renewal struct {
	holder string
	// sentAt counts, and not the time of the reply, because a standby may have seen the write long before that came.
	sentAt instant
	// validFor is the renew deadline. The rest of the Lease's duration is for writes that are on their way.
	validFor time.Duration
}

// instant is a moment on both clocks. The monotonic clock may stand still while a machine is suspended, and the wall
// clock may be set back, so neither is enough.
type instant struct {
	monotonic time.Time
	wall      time.Time
}

func now() instant {
	t := time.Now()
	return instant{monotonic: t, wall: t.Round(0)}
}

func (i instant) age() time.Duration { return max(time.Since(i.monotonic), time.Since(i.wall)) }

func newFence(stepDown func(cause error)) *fence {
	return &fence{stepDown: stepDown, renewals: map[string]renewal{}}
}

// check returns an error if no write may be sent now.
func (f *fence) check() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closedBy != nil {
		return fmt.Errorf("the write was not sent: %w", f.closedBy)
	}
	for name, last := range f.renewals {
		if last.sentAt.age() >= last.validFor {
			return fmt.Errorf("the write was not sent: this replica has not renewed the Lease %s for over %s, "+
				"so another may lead; if this lasts, check its way to the API server", name, last.validFor)
		}
	}
	return nil
}

func (f *fence) recordRenewal(lease string, latest renewal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.renewals[lease] = latest
}

// checkHolder ends the lead if a Lease that we held has another holder, or none. To win it back would not be safe,
// because our caches may lack what the other leader did.
func (f *fence) checkHolder(lease, holder string) error {
	f.mu.Lock()
	last, wasHeld := f.renewals[lease]
	f.mu.Unlock()
	if !wasHeld || holder == last.holder {
		return nil
	}
	f.close(ErrLeaseLost)
	f.stepDown(ErrLeaseLost)
	return ErrLeaseLost
}

// close forbids all later writes.
func (f *fence) close(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closedBy = cause
}
