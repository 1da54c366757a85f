package change

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// runningWork counts the runs of Converge that have begun to write, so that a process that stops can let them end.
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

// Shutdown lets no new write begin, but for those that complete a pair: the listener that follows a deleted one, its
// PROXY header, a link, a rule. It returns once the work under way has ended, or ctx has. Call it before the
// controllers' context is cancelled.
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

// finishPair repeats the second write of a pair while the LBU is busy with the first. The controller would come back
// for it, but a process that is stopping will not.
func (a *Applier) finishPair(ctx context.Context, write func() error) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, a.inv.Timing.Spacing()/2, a.inv.Timing.Recent(), true, func(context.Context) (bool, error) {
		err = write()
		return !a.running.isStopping() || outscale.ClassOf(err) != outscale.Busy, nil
	})
	return err
}
