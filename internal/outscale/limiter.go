package outscale

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// slowestRate is the floor under throttling, in calls per second.
	slowestRate = 1
	// recoverySteps is how many successes lead from the floor back to the full rate.
	recoverySteps = 10
)

// Priority decides which of the calls that wait for the rate limit goes next.
type Priority int

// The priorities, from the lowest to the highest.
const (
	// Background is for reads that only watch.
	Background Priority = iota - 3
	// NewService is for a Service that has never had an LBU.
	NewService
	// Routine is for what Nodes and sweeps ask of Services that exist. That can be a call for each of them.
	Routine
	// Traffic is for an edit or a deletion of a Service, and is the default.
	Traffic
	// Closing is for access that was withdrawn.
	Closing
	// Endpoint is for the kube-api endpoint.
	Endpoint
)

// priorityKey holds a function that returns the priority, because that can rise while a call waits.
type priorityKey struct{}

func priorityOf(ctx context.Context) Priority {
	if priority, ok := ctx.Value(priorityKey{}).(func() Priority); ok {
		return priority()
	}
	return Traffic
}

// WithPriority sets the priority of the calls that are made with the returned context.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return WithPriorityFunc(ctx, func() Priority { return p })
}

// WithPriorityFunc is WithPriority for a priority that can change while a call waits. The function must not block.
func WithPriorityFunc(ctx context.Context, priority func() Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

// Urgent marks calls that go ahead of any backlog.
func Urgent(ctx context.Context) context.Context { return WithPriority(ctx, Endpoint) }

// limiter paces the calls to both APIs. The account's limit is shared with other tools,
// so it halves its rate when the cloud throttles and regains it as calls succeed.
type limiter struct {
	bucket   *rate.Limiter
	fullRate rate.Limit

	mu sync.Mutex
	// queue is in the order of arrival.
	queue []waiter
	// reserved is true while a timer waits for the next slot. The slot goes to the highest priority when the timer
	// fires.
	reserved bool
	slowedAt time.Time
}

type waiter struct {
	ctx      context.Context
	admitted chan struct{}
}

func newLimiter(perSecond int) *limiter {
	fullRate := rate.Limit(perSecond)
	apiRate.Set(float64(fullRate))
	return &limiter{bucket: rate.NewLimiter(fullRate, 1), fullRate: fullRate}
}

func (l *limiter) wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w := waiter{ctx: ctx, admitted: make(chan struct{})}
	l.enqueue(w)
	select {
	case <-w.admitted:
		return nil
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.queue = slices.DeleteFunc(l.queue, func(other waiter) bool { return other.admitted == w.admitted })
		return ctx.Err()
	}
}

func (l *limiter) enqueue(w waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, w)
	l.reserve()
}

// reserve asks for the next slot if anyone waits for it. The caller holds the lock.
func (l *limiter) reserve() {
	if !l.reserved && len(l.queue) > 0 {
		l.reserved = true
		time.AfterFunc(l.bucket.Reserve().Delay(), l.admit)
	}
}

// admit lets the call with the highest priority go. Of several, that is the one that came first.
func (l *limiter) admit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved = false
	if len(l.queue) > 0 {
		next := 0
		for i, w := range l.queue {
			if priorityOf(w.ctx) > priorityOf(l.queue[next].ctx) {
				next = i
			}
		}
		close(l.queue[next].admitted)
		l.queue = slices.Delete(l.queue, next, next+1)
	}
	l.reserve()
}

func (l *limiter) throttled() {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The cloud counts per second, so slow down only once for all the refusals of one second.
	if time.Since(l.slowedAt) >= time.Second {
		l.slowedAt = time.Now()
		l.setRate(max(l.bucket.Limit()/2, slowestRate))
	}
}

func (l *limiter) succeeded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if current := l.bucket.Limit(); current < l.fullRate {
		l.setRate(min(current+l.fullRate/recoverySteps, l.fullRate))
	}
}

func (l *limiter) setRate(limit rate.Limit) {
	l.bucket.SetLimit(limit)
	apiRate.Set(float64(limit))
}
