package plan

import (
	"context"
	"sync"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ruleBatcher merges the rule writes that many Services make on one node group.
// There is no time window: writes that arrive while a call waits its turn share the next call.
type ruleBatcher struct {
	mu sync.Mutex
	// last is the newest call of each key that has not finished.
	last map[callKey]*ruleCall
}

type ruleCall struct {
	rules   []outscale.Rule
	writers int
	sent    bool
	done    chan struct{}
	err     error
}

func (b *ruleBatcher) write(ctx context.Context, key callKey, rules []outscale.Rule, send func([]outscale.Rule) error) error {
	mine, before, leads := b.join(key, rules)
	if leads {
		if before != nil {
			<-before.done
		}
		b.mu.Lock()
		mine.sent = true
		b.mu.Unlock()
		mine.err = send(mine.rules)
		b.finish(key, mine)
	}
	select {
	case <-mine.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	// A refusal may be about someone else's rule, or about the sum, so each writer then tries alone.
	if mine.writers > 1 && mayBlameItem(mine.err) {
		return send(rules)
	}
	return mine.err
}

func (b *ruleBatcher) join(key callKey, rules []outscale.Rule) (mine, before *ruleCall, leads bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last == nil {
		b.last = map[callKey]*ruleCall{}
	}
	mine = b.last[key]
	if leads = mine == nil || mine.sent || len(mine.rules)+len(rules) > maxBatch; leads {
		before, mine = mine, &ruleCall{done: make(chan struct{})}
		b.last[key] = mine
	}
	mine.rules = edited(mine.rules, rules, nil)
	mine.writers++
	return mine, before, leads
}

func (b *ruleBatcher) finish(key callKey, done *ruleCall) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last[key] == done {
		delete(b.last, key)
	}
	close(done.done)
}
