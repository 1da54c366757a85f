package outscale

import (
	"context"
	"time"
)

// refused finds out how far a refusal reaches, sets its class accordingly and holds back the calls that would meet it.
// The same code can mean bad keys, a missing action or one forbidden resource, so dry runs tell them apart.
func (c *Client) refused(ctx context.Context, keys Credentials, call scope, failure *Error) {
	c.gate.doubt(call.action)
	holdAll := func() {
		failure.Class = BadCredentials
		c.gate.hold(ctx, keys, bothAPIs, failure)
	}
	if !call.action.isELB() && (c.gate.distrusted() || failure.blocksAccount()) {
		holdAll()
		return
	}

	// Every policy has both of these actions.
	canary := scope{action: ReadVms}
	if call.action == ReadVms {
		canary.action = ReadSubnets
	}
	second := c.tryAction(ctx, keys, canary.action)
	switch {
	case second != nil && second.Class == Denied:
		// The native API's own answer is what stops it, so that is the one to show.
		if call.action.isELB() {
			failure.Status, failure.Code, failure.Detail = second.Status, second.Code, second.Detail
		}
		holdAll()
	case failure.refusesKeysOnELB():
		c.gate.hold(ctx, keys, elbAPI, failure)
	case provesKeys(second):
		c.gate.hold(ctx, keys, c.narrow(ctx, keys, call, failure), failure)
	case failure.Code == codeUnknownKey:
		holdAll()
	default:
		failure.Class = Transient
	}
	if provesKeys(second) {
		c.gate.answered(keys, canary, second)
	}
}

// narrow returns the whole action only if a dry run of it is refused too. Otherwise the cause may be something that one
// Service names, such as a certificate, and that must not hold back the requests of the others.
func (c *Client) narrow(ctx context.Context, keys Credentials, call scope, failure *Error) scope {
	action := scope{action: call.action}
	if call == action {
		return action
	}
	dry := c.tryAction(ctx, keys, call.action)
	if dry != nil && dry.Class == Denied {
		return action
	}
	failure.hasAction = dry == nil || dry.Class == NotFound
	return call
}

// tryAction makes a dry run without telling the gate, whose lane the caller may hold.
func (c *Client) tryAction(ctx context.Context, keys Credentials, action Action) *Error {
	if err := c.limiter.wait(Urgent(ctx)); err != nil {
		return Classify(action, nil, err)
	}
	start := time.Now()
	failure := c.send(ctx, keys, action, c.dryRun(action))
	record(ctx, action, failure, time.Since(start))
	return failure
}
