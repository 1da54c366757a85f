package change

import (
	"context"
	"sync"
)

// sharedCalls merges the writes of many Services that one call can make, such as rules on one node group.
// It waits for no time window: the writes that arrive while one call is under way share the next call.
type sharedCalls[T comparable] struct {
	mu sync.Mutex
	// last is the newest call of each key that has not finished.
	last map[callKey]*sharedCall[T]
}

type sharedCall[T comparable] struct {
	items   []T
	writers int
	// previous is closed when the call before this one has finished. It is nil if there was none.
	previous <-chan struct{}
	sent     bool
	done     chan struct{}
	err      error
}

// write sends some items, perhaps together with those of other writers that have the same key.
func (s *sharedCalls[T]) write(ctx context.Context, key callKey, items []T, send func([]T) error) error {
	call, isFirstWriter := s.join(key, items)
	if isFirstWriter {
		s.sendInTurn(key, call, send)
	}
	select {
	case <-call.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A refusal may be about the item of another writer, or about the sum, so each writer then tries alone.
	if call.writers > 1 && mayBlameItem(call.err) {
		return send(items)
	}
	return call.err
}

// join adds items to the call that has not been sent yet, or else to a new call.
func (s *sharedCalls[T]) join(key callKey, items []T) (call *sharedCall[T], isFirstWriter bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[callKey]*sharedCall[T]{}
	}
	last := s.last[key]
	switch {
	case last == nil:
		call = &sharedCall[T]{done: make(chan struct{})}
	case last.sent || len(last.items)+len(items) > maxBatch:
		call = &sharedCall[T]{done: make(chan struct{}), previous: last.done}
	default:
		call = last
	}
	s.last[key] = call
	call.items = edited(call.items, items, nil)
	call.writers++
	return call, call.writers == 1
}

func (s *sharedCalls[T]) sendInTurn(key callKey, call *sharedCall[T], send func([]T) error) {
	if call.previous != nil {
		<-call.previous
	}
	s.mu.Lock()
	call.sent = true
	s.mu.Unlock()

	call.err = send(call.items)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last[key] == call {
		delete(s.last, key)
	}
	close(call.done)
}
