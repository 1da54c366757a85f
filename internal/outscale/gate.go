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

// Four failures in a row lock the account for a minute and more, so a refused call waits this long to be sent again.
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
	return scope{action: action, request: sha256.Sum256(encoded)}
}

// enclosing returns the scopes that a call falls in, the widest first.
func (s scope) enclosing() []scope {
	if s.action.isELB() {
		return []scope{bothAPIs, elbAPI, s}
	}
	return []scope{bothAPIs, {action: s.action}, s}
}

// gate holds back calls that the cloud would refuse. It forgets what it knows when the keys change.
type gate struct {
	// mu guards all but the channels of the lanes.
	mu     sync.Mutex
	native lane
	elb    lane
	keys   Credentials
	holds  map[scope]hold
	// answeredAt is when the native API last showed that the keys work.
	answeredAt time.Time
}

// lane admits one call at a time while an API may refuse the keys, so that a burst cannot lock the account.
type lane struct {
	// slot is full while the one admitted call runs.
	slot chan struct{}
	// parallel is true once calls no longer need the slot.
	parallel bool
}

// hold is a refusal that is returned to callers, without a call to the cloud, until a time.
type hold struct {
	cause   *Error
	backoff wait.Backoff
	until   time.Time
}

func newGate() *gate {
	return &gate{
		native: lane{slot: make(chan struct{}, 1)},
		elb:    lane{slot: make(chan struct{}, 1)},
		holds:  map[scope]hold{},
	}
}

// check returns the refusal that still stands against a call, if any.
func (g *gate) check(keys Credentials, s scope) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		g.keys = keys
		g.holds = map[scope]hold{}
		g.answeredAt = time.Time{}
		g.native.parallel = false
		g.elb.parallel = false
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
			<-l.slot
		}
	}
	for _, l := range lanes {
		if g.isParallel(l) {
			continue
		}
		select {
		case l.slot <- struct{}{}:
		case <-ctx.Done():
			leave()
			return nil, ctx.Err()
		}
		// The call ahead of this one may have shown that the keys work.
		if g.isParallel(l) {
			<-l.slot
		} else {
			taken = append(taken, l)
		}
	}
	if err := g.check(keys, s); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

func (g *gate) isParallel(l *lane) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return l.parallel
}

// keysRefused reports whether the cloud has refused the keys themselves, and has not accepted them since.
func (g *gate) keysRefused() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, refused := g.holds[bothAPIs]
	return refused
}

// provesKeysWork reports whether the API itself has answered, with a success or with an error that is no refusal.
func provesKeysWork(failure *Error) bool {
	if failure == nil {
		return true
	}
	return failure.Class != Transient && failure.Class != Throttled && failure.Class != Denied
}

// recordAnswer notes an outcome that is not a refusal.
func (g *gate) recordAnswer(keys Credentials, s scope, failure *Error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if keys != g.keys {
		return
	}
	// Even a time-out ends the queue for the ELB API. Otherwise each caller would wait for the time-outs of the others.
	if s.action.isELB() {
		g.elb.parallel = true
	}
	if !provesKeysWork(failure) {
		return
	}
	g.native.parallel = true
	for _, key := range s.enclosing() {
		delete(g.holds, key)
	}
	if !s.action.isELB() {
		g.answeredAt = time.Now()
	}
}

// serialize lets only one call at a time go to an API that has refused a call, until it is known why.
func (g *gate) serialize(action Action) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if action.isELB() {
		g.elb.parallel = false
	} else {
		g.native.parallel = false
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
		g.native.parallel = false
		g.elb.parallel = false
	}
	// Forget the old holds on single requests. Most are never made again, because their Service changes.
	maps.DeleteFunc(g.holds, func(key scope, h hold) bool {
		isOneRequest := key != scope{action: key.action}
		return isOneRequest && time.Since(h.until) > longestHold
	})
	last, repeated := g.holds[s]
	if time.Now().Before(last.until) {
		return
	}
	if !repeated {
		last.backoff = wait.Backoff{Duration: firstHold, Factor: 2, Steps: math.MaxInt, Cap: longestHold}
	}
	length := last.backoff.Step()
	g.holds[s] = hold{cause: cause, backoff: last.backoff, until: time.Now().Add(length)}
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
