package change

import (
	"context"
	"sync"
)

// sharedCalls merges the writes of many Services that one call can make, such as rules on one node group.
// There is no time window: writes that arrive while a call waits its turn share the next call.
type sharedCalls[T comparable] struct {
	mu sync.Mutex
	// last is the newest call of each key that has not finished.
	last map[callKey]*sharedCall[T]
}

type sharedCall[T comparable] struct {
	items   []T
	writers int
	sent    bool
	done    chan struct{}
	err     error
}

func (b *sharedCalls[T]) write(ctx context.Context, key callKey, items []T, send func([]T) error) error {
	mine, before, leads := b.join(key, items)
	if leads {
		if before != nil {
			<-before.done
		}
		b.mu.Lock()
		mine.sent = true
		b.mu.Unlock()
		mine.err = send(mine.items)
		b.finish(key, mine)
	}
	select {
	case <-mine.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A refusal may be about someone else's item, or about the sum, so each writer then tries alone.
	if mine.writers > 1 && mayBlameItem(mine.err) {
		return send(items)
	}
	return mine.err
}

func (b *sharedCalls[T]) join(key callKey, items []T) (mine, before *sharedCall[T], leads bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last == nil {
		b.last = map[callKey]*sharedCall[T]{}
	}
	mine = b.last[key]
	if leads = mine == nil || mine.sent || len(mine.items)+len(items) > maxBatch; leads {
		before, mine = mine, &sharedCall[T]{done: make(chan struct{})}
		b.last[key] = mine
	}
	mine.items = edited(mine.items, items, nil)
	mine.writers++
	return mine, before, leads
}

func (b *sharedCalls[T]) finish(key callKey, done *sharedCall[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last[key] == done {
		delete(b.last, key)
	}
	close(done.done)
}
