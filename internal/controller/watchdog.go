package controller

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Watchdog finds a loop that is stuck. An outage of the cloud does not count: passes then fail, but they do end.
// The zero value is ready to use.
type Watchdog struct {
	mu      sync.Mutex
	running map[string]time.Time
}

// Watch runs one pass of a loop under a deadline. Passes that overlap need different names.
func (w *Watchdog) Watch(ctx context.Context, name string, pass func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	w.mu.Lock()
	if w.running == nil {
		w.running = map[string]time.Time{}
	}
	w.running[name] = time.Now()
	w.mu.Unlock()

	pass(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.running, name)
}

// Check fails if a pass is still running long after its deadline.
func (w *Watchdog) Check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, started := range w.running {
		if age := time.Since(started); age > stuckAfter {
			return fmt.Errorf("%s has been stuck for %s", name, age.Round(time.Second))
		}
	}
	return nil
}
