package leader

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// deferringLock gives the replicas that reach the cloud the first claim to a vacant Lease. One that has lost the cloud
// takes it only if it stays vacant, since even in an outage someone must say that the conditions are out of date.
type deferringLock struct {
	resourcelock.Interface
	contact *Contact
	delay   time.Duration

	// held is true once this replica has taken the Lease, so that renewals are never delayed.
	held bool
	// vacantSince is when the Lease was first found vacant after its latest transition.
	vacantSince time.Time
	transitions int
}

// Update is called only for a Lease that is vacant, or ours.
func (l *deferringLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if !l.held && !l.contact.isCurrent() {
		if l.vacantSince.IsZero() || l.transitions != record.LeaderTransitions {
			l.vacantSince = time.Now()
			l.transitions = record.LeaderTransitions
		}
		if time.Since(l.vacantSince) < l.delay {
			return errors.New("the cloud does not answer this replica, so the others come first")
		}
	}
	err := l.Interface.Update(ctx, record)
	if err == nil {
		l.held = true
	}
	return err
}

// Create makes the first Lease of a cluster.
func (l *deferringLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := l.Interface.Create(ctx, record)
	if err == nil {
		l.held = true
	}
	return err
}
