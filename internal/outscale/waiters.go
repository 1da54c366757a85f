package outscale

import (
	"context"
	"sync"
)

// Waiters are the callers that wait for one shared read. Its calls have the highest priority of any waiter, and are
// retried only if some waiter wants that. A waiter that joins while the read is under way counts too.
type Waiters struct {
	mu sync.Mutex
	// callers has the context of each caller, since its priority can rise while it waits.
	callers     []context.Context
	wantRetries bool
	// retrying is closed at the first retry, and err is the failure that caused the latest one.
	retrying chan struct{}
	err      error
}

// NewWaiters returns the waiters of a read for which nobody waits yet.
func NewWaiters() *Waiters { return &Waiters{retrying: make(chan struct{})} }

type waitersKey struct{}

// Context returns the context for the calls of the shared read.
func (w *Waiters) Context(parent context.Context) context.Context {
	ctx := context.WithValue(parent, waitersKey{}, w)
	return WithPriorityFunc(ctx, w.currentPriority)
}

// Add takes the priority and the retry setting of a caller's context.
func (w *Waiters) Add(ctx context.Context) {
	w.Raise(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wantRetries = w.wantRetries || WantsRetries(ctx)
}

// Raise takes only the priority of a caller's context. It is for a caller that needs the read to be out of its way.
func (w *Waiters) Raise(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.callers = append(w.callers, ctx)
}

// Retrying returns a channel that is closed once a call of the read has failed and is going to be retried.
func (w *Waiters) Retrying() <-chan struct{} { return w.retrying }

// Err returns the failure that caused the latest retry.
func (w *Waiters) Err() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *Waiters) currentPriority() Priority {
	w.mu.Lock()
	defer w.mu.Unlock()
	priority := Background
	for _, caller := range w.callers {
		priority = max(priority, priorityOf(caller))
	}
	return priority
}

// beginRetry reports whether the callers behind a context want a call to be retried that has failed.
func beginRetry(ctx context.Context, err error) bool {
	w, isShared := ctx.Value(waitersKey{}).(*Waiters)
	if !isShared {
		return WantsRetries(ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.wantRetries {
		return false
	}
	if w.err == nil {
		close(w.retrying)
	}
	w.err = err
	return true
}
