package change

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// runningWork counts the runs that have begun to write, so that a process that is stopping can let them end.
type runningWork struct {
	mu       sync.Mutex
	stopping bool
	count    sync.WaitGroup
}

// begin counts one more run, unless the process is stopping.
func (r *runningWork) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopping {
		r.count.Add(1)
	}
	return !r.stopping
}

func (r *runningWork) isStopping() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopping
}

// Shutdown lets no new run write, and returns once the runs that are writing have ended, or ctx has. Those runs make
// only the steps without which a port could stay closed or open by mistake. Call it before the controllers' context is
// cancelled.
func (a *Applier) Shutdown(ctx context.Context) {
	a.running.mu.Lock()
	a.running.stopping = true
	a.running.mu.Unlock()
	ended := make(chan struct{})
	go func() {
		a.running.count.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// finishPair makes a write. While the process is stopping, it repeats the write for as long as the LBU is busy, because
// no later reconcile will. The write may be the second of a pair, such as the listener that replaces a deleted one.
func (a *Applier) finishPair(ctx context.Context, write func() error) error {
	var err error
	isFinished := func(context.Context) (bool, error) {
		err = write()
		return !a.running.isStopping() || outscale.ClassOf(err) != outscale.Busy, nil
	}
	// If the time runs out, the error of the last write says more than the timeout.
	_ = wait.PollUntilContextTimeout(ctx, a.inv.Timing.Spacing()/2, a.inv.Timing.Recent(), true, isFinished)
	return err
}
