package inventory

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// readBurst is how many reads of one kind may follow each other before Timing.Spacing applies.
const readBurst = 8

// Source keeps the latest read of one kind of resource, with our own writes laid over it. Callers share its reads.
type Source[ID ~string, T any] struct {
	// lifetime bounds reads, which belong to no one caller.
	lifetime context.Context
	fetch    fetcher[ID, T]
	spacing  *rate.Limiter

	mu    sync.Mutex
	items Set[ID, T]
	// asRead is the latest read without our writes.
	asRead Set[ID, T]
	readAt time.Time
	// invalidAt is the last call of Invalidate. Reads that began before it may be wrong.
	invalidAt time.Time
	version   uint64
	edits     []edit[ID, T]
	// queued is the read that has yet to start, and running the one in flight.
	queued, running *read
}

// fetcher reads all resources of one kind. It gets the set that it will replace.
type fetcher[ID ~string, T any] func(ctx context.Context, previous Set[ID, T]) (Set[ID, T], error)

type read struct {
	waiters *outscale.Waiters
	started time.Time
	done    chan struct{}
	err     error
}

// edit is a write of ours that reads may not show yet. apply takes and returns nil for an absent resource.
type edit[ID ~string, T any] struct {
	id    ID
	at    time.Time
	apply func(*T) *T
}

func newSource[ID ~string, T any](ctx context.Context, timing Timing, fetch fetcher[ID, T]) *Source[ID, T] {
	return &Source[ID, T]{
		lifetime: ctx,
		fetch:    fetch,
		spacing:  rate.NewLimiter(rate.Every(timing.Spacing()), readBurst),
	}
}

// Current returns what is known, without a call.
func (s *Source[ID, T]) Current() Set[ID, T] {
	items, _ := s.versioned()
	return items
}

func (s *Source[ID, T]) versioned() (Set[ID, T], uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.items, s.version
}

// AsRead returns the latest read without the writes that it missed, and when it began.
func (s *Source[ID, T]) AsRead() (Set[ID, T], time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asRead, s.readAt
}

func (s *Source[ID, T]) lastRead() time.Time {
	_, at := s.AsRead()
	return at
}

func (s *Source[ID, T]) invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.invalidAt = time.Now()
}

func (s *Source[ID, T]) invalidatedAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.invalidAt
}

// pendingRead is what one caller has to wait for. The zero value is nothing.
type pendingRead struct {
	needed *read
	// first is the read that runs first: the needed one, or the one behind which that is queued.
	first *read
}

func (p pendingRead) await(ctx context.Context) error {
	if p.needed == nil {
		return nil
	}
	// A nil channel never fires, so a caller that wants retries waits through them.
	var firstRetrying, neededRetrying <-chan struct{}
	if !outscale.WantsRetries(ctx) {
		firstRetrying = p.first.waiters.Retrying()
		neededRetrying = p.needed.waiters.Retrying()
	}
	select {
	case <-p.needed.done:
		return p.needed.err
	case <-firstRetrying:
		return p.first.waiters.Err()
	case <-neededRetrying:
		return p.needed.waiters.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// readSince makes a caller wait for a read that begins at or after since, unless the last read did.
func (s *Source[ID, T]) readSince(ctx context.Context, since time.Time) pendingRead {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.items != nil && !s.readAt.Before(since) {
		return pendingRead{}
	}
	if s.running != nil && !s.running.started.Before(since) {
		s.running.waiters.Add(ctx)
		return pendingRead{needed: s.running, first: s.running}
	}

	if s.queued == nil {
		s.queued = &read{waiters: outscale.NewWaiters(), done: make(chan struct{})}
		go s.run(s.queued, s.running)
	}
	s.queued.waiters.Add(ctx)
	if s.running == nil {
		return pendingRead{needed: s.queued, first: s.queued}
	}
	s.running.waiters.Raise(ctx)
	return pendingRead{needed: s.queued, first: s.running}
}

func (s *Source[ID, T]) run(r, before *read) {
	defer close(r.done)
	if before != nil {
		<-before.done
	}
	r.err = s.spacing.Wait(s.lifetime)

	s.mu.Lock()
	r.started = time.Now()
	s.queued = nil
	s.running = r
	previous := s.items
	s.mu.Unlock()

	var items Set[ID, T]
	if r.err == nil {
		items, r.err = s.fetch(r.waiters.Context(s.lifetime), previous)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = nil
	if r.err == nil {
		s.publish(items, r.started)
	}
}

// publish makes a read current, and lays over it the writes that it missed, because it was under way or because the
// cloud lags. The caller holds the lock.
func (s *Source[ID, T]) publish(items Set[ID, T], started time.Time) {
	s.asRead = items
	s.items = maps.Clone(items)
	s.readAt = started
	s.version++

	var unseen []edit[ID, T]
	for _, e := range s.edits {
		if started.Sub(e.at) > MaxLag {
			continue
		}
		wasMissing := e.applyTo(s.items)
		// Forget a write once a later read shows it. Otherwise it would hide drift.
		if wasMissing || !started.After(e.at) {
			unseen = append(unseen, e)
		}
	}
	s.edits = unseen
}

func (e edit[ID, T]) applyTo(items Set[ID, T]) (changed bool) {
	before := items[e.id]
	after := e.apply(before)
	if after == nil {
		delete(items, e.id)
	} else {
		items[e.id] = after
	}
	return !reflect.DeepEqual(before, after)
}

// Added records a resource that was just created.
func (s *Source[ID, T]) Added(id ID, item *T) {
	s.mu.Lock()
	// Earlier writes under this id were to another resource.
	s.edits = slices.DeleteFunc(s.edits, func(e edit[ID, T]) bool { return e.id == id })
	s.mu.Unlock()
	s.record(id, func(known *T) *T {
		if known != nil {
			return known
		}
		return item
	})
}

// Removed records a resource that was just deleted.
func (s *Source[ID, T]) Removed(id ID) { s.record(id, func(*T) *T { return nil }) }

// Changed records a write. change gets a shallow copy, so it must replace slices and maps, not modify them.
// It is applied to later reads too, and must leave alone one that shows the write already.
func (s *Source[ID, T]) Changed(id ID, change func(*T)) {
	s.record(id, func(known *T) *T {
		if known == nil {
			return nil
		}
		changed := *known
		change(&changed)
		return &changed
	})
}

func (s *Source[ID, T]) record(id ID, apply func(*T) *T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := edit[ID, T]{id: id, at: time.Now(), apply: apply}
	s.edits = append(s.edits, e)
	if s.items != nil {
		s.items = maps.Clone(s.items)
		e.applyTo(s.items)
		s.version++
	}
}
