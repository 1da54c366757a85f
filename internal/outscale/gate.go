package outscale

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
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

// scope is the calls that a hold applies to: those of an action, or only those that repeat one request.
type scope struct {
	action  Action
	request [sha256.Size]byte
}

// The scopes that span actions.
var (
	bothAPIs = scope{action: "*"}
	elbAPI   = scope{action: "elasticloadbalancing:*"}
)

func scopeOf(action Action, request any) scope {
	// The SDK reports a request that cannot be encoded.
	encoded, _ := json.Marshal(request)
	return scope{action, sha256.Sum256(encoded)}
}

// enclosing returns the scopes that a call falls in, the widest first.
func (s scope) enclosing() []scope {
	if s.action.isELB() {
		return []scope{bothAPIs, elbAPI, s}
	}
	return []scope{bothAPIs, {action: s.action}, s}
}

// gate holds back calls that the cloud would refuse. What it knows is about one pair of keys, and new keys start afresh.
type gate struct {
	// mu guards all but the channels of the lanes.
	mu          sync.Mutex
	native, elb lane
	keys        Credentials
	holds       map[scope]hold
	// answeredAt is when the native API last showed that the keys work.
	answeredAt time.Time
}

// lane admits one call at a time while an API may refuse the keys, so that a burst cannot lock the account.
type lane struct {
	single chan struct{}
	open   bool
}

type hold struct {
	cause *Error
	pace  wait.Backoff
	until time.Time
}

func newGate() *gate {
	return &gate{
		native: lane{single: make(chan struct{}, 1)},
		elb:    lane{single: make(chan struct{}, 1)},
		holds:  map[scope]hold{},
	}
}

// held returns the refusal that still stands against a call, if any.
func (g *gate) held(keys Credentials, s scope) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		g.keys, g.holds, g.answeredAt = keys, map[scope]hold{}, time.Time{}
		g.native.open, g.elb.open = false, false
	}
	for _, key := range s.enclosing() {
		if h, ok := g.holds[key]; ok && time.Now().Before(h.until) {
			return h.cause
		}
	}
	return nil
}

// enter admits a call. The caller reports its outcome and then calls leave.
// Both APIs count towards one lock-out, so a call to the ELB API passes the native lane too.
func (g *gate) enter(ctx context.Context, keys Credentials, s scope) (leave func(), err error) {
	lanes := []*lane{&g.native}
	if s.action.isELB() {
		lanes = []*lane{&g.elb, &g.native}
	}
	var taken []*lane
	leave = func() {
		for _, l := range taken {
			<-l.single
		}
	}
	for _, l := range lanes {
		if g.isOpen(l) {
			continue
		}
		select {
		case l.single <- struct{}{}:
		case <-ctx.Done():
			leave()
			return nil, ctx.Err()
		}
		if g.isOpen(l) {
			<-l.single
		} else {
			taken = append(taken, l)
		}
	}
	if err := g.held(keys, s); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

func (g *gate) isOpen(l *lane) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return l.open
}

// distrusted reports whether the last that is known of the keys is that they open nothing.
func (g *gate) distrusted() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, refused := g.holds[bothAPIs]
	return refused
}

// provesKeys reports whether an outcome shows that the keys work: any answer from the API itself but a refusal does.
func provesKeys(failure *Error) bool {
	return failure == nil || failure.Class != Transient && failure.Class != Throttled && failure.Class != Denied
}

// answered records an outcome that is not a refusal.
func (g *gate) answered(keys Credentials, s scope, failure *Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		return
	}
	// An ELB API that is silent refuses nothing, and its callers must not wait for each other's time-outs.
	g.elb.open = g.elb.open || s.action.isELB()
	if !provesKeys(failure) {
		return
	}
	g.native.open = true
	for _, key := range s.enclosing() {
		delete(g.holds, key)
	}
	if !s.action.isELB() {
		g.answeredAt = time.Now()
	}
}

// doubt narrows the lane of an API that has refused a call, until it is known why.
func (g *gate) doubt(action Action) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if action.isELB() {
		g.elb.open = false
	} else {
		g.native.open = false
	}
}

// hold starts to hold back the calls of a scope, for longer at each repeat.
func (g *gate) hold(ctx context.Context, keys Credentials, s scope, cause *Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		return
	}
	if s == bothAPIs {
		g.native.open, g.elb.open = false, false
	}
	// Most refused requests are never made again, because their Service changes.
	maps.DeleteFunc(g.holds, func(key scope, h hold) bool {
		return (key != scope{action: key.action}) && time.Since(h.until) > longestHold
	})
	last, repeated := g.holds[s]
	if time.Now().Before(last.until) {
		return
	}
	if !repeated {
		last.pace = wait.Backoff{Duration: firstHold, Factor: 2, Steps: math.MaxInt, Cap: longestHold}
	}
	length := last.pace.Step()
	g.holds[s] = hold{cause: cause, pace: last.pace, until: time.Now().Add(length)}
	if !repeated || s == bothAPIs {
		klog.FromContext(ctx).Error(cause, "Holding back calls that the cloud refuses", "retryIn", length)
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
