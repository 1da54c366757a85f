package outscale

import (
	"context"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Four failures in a row lock the account for a minute and more, so a refusal is repeated only slowly.
const (
	firstHold   = time.Minute
	longestHold = 10 * time.Minute
)

// allActions is the key of the hold that bad credentials cause.
const allActions Action = "*"

// gate holds back calls that the cloud would refuse. What it knows is about one pair of keys, and new keys start afresh.
type gate struct {
	// single admits one call at a time while the keys are in doubt, so that a burst cannot lock the account.
	single chan struct{}

	mu     sync.Mutex
	keys   Credentials
	proven bool
	holds  map[Action]hold
	// answeredAt is when the native API last showed that the keys work.
	answeredAt time.Time
}

type hold struct {
	cause *Error
	pace  wait.Backoff
	until time.Time
}

func newGate() *gate {
	return &gate{single: make(chan struct{}, 1), holds: map[Action]hold{}}
}

// held returns the refusal that still stands against an action, if any.
func (g *gate) held(keys Credentials, action Action) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		g.keys, g.proven, g.holds, g.answeredAt = keys, false, map[Action]hold{}, time.Time{}
	}
	for _, key := range []Action{allActions, action} {
		if h, ok := g.holds[key]; ok && time.Now().Before(h.until) {
			return h.cause
		}
	}
	return nil
}

// enter admits a call. The caller reports its outcome and then calls leave.
func (g *gate) enter(ctx context.Context, keys Credentials, action Action) (leave func(), err error) {
	leave = func() {}
	if !g.isProven() {
		select {
		case g.single <- struct{}{}:
			leave = func() { <-g.single }
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err := g.held(keys, action); err != nil {
		leave()
		return nil, err
	}
	if g.isProven() {
		leave()
		leave = func() {}
	}
	return leave, nil
}

func (g *gate) isProven() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.proven
}

// distrusted reports whether the last that is known of the keys is that they open nothing.
func (g *gate) distrusted() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, refused := g.holds[allActions]
	return refused
}

// provesKeys reports whether an outcome shows that the keys work: any answer from the API itself but a refusal does.
func provesKeys(failure *Error) bool {
	return failure == nil || failure.Class != Transient && failure.Class != Throttled && failure.Class != Denied
}

// answered records an outcome that is not a refusal.
func (g *gate) answered(keys Credentials, action Action, failure *Error) {
	if !provesKeys(failure) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys == g.keys {
		g.proven = true
		delete(g.holds, allActions)
		delete(g.holds, action)
		if !action.isELB() {
			g.answeredAt = time.Now()
		}
	}
}

// LastAnswered returns when the native API last gave the current keys a proper answer, or the zero time if it never
// has. A refusal of the keys, throttling, a server fault and a gateway's page are not proper answers.
func (c *Client) LastAnswered() time.Time {
	keys := c.credentials()
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if keys != c.gate.keys {
		return time.Time{}
	}
	return c.gate.answeredAt
}

// refused settles what a refusal means, sets its class accordingly and starts the hold.
// canary tries another action with the same keys.
func (g *gate) refused(ctx context.Context, keys Credentials, failure *Error, canary func() *Error) {
	g.mu.Lock()
	g.proven = false
	g.mu.Unlock()

	key := allActions
	if failure.Code != codeUnknownKey && failure.Code != codeUnknownELBKey && !g.distrusted() {
		switch second := canary(); {
		case provesKeys(second):
			key = failure.Action
		case second.Class != Denied:
			failure.Class = Transient
			return
		}
	}
	if key == allActions {
		failure.Class = BadCredentials
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		return
	}
	if g.proven = key != allActions; g.proven {
		delete(g.holds, allActions)
	}
	last, repeated := g.holds[key]
	if time.Now().Before(last.until) {
		return
	}
	if !repeated {
		last.pace = wait.Backoff{Duration: firstHold, Factor: 2, Steps: math.MaxInt, Cap: longestHold}
	}
	length := last.pace.Step()
	g.holds[key] = hold{cause: failure, pace: last.pace, until: time.Now().Add(length)}
	if !repeated || key == allActions {
		klog.FromContext(ctx).Error(failure, "Holding back calls that the cloud refuses", "retryIn", length)
	}
}
