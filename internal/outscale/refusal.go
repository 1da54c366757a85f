package outscale

import (
	"context"
	"time"
)

// handleRefusal finds out how much the cloud refuses, corrects the class of the failure, and holds back the calls
// that would be refused too. The same error code can mean bad keys, a missing action or one forbidden resource, so
// it takes dry runs to tell them apart.
func (c *Client) handleRefusal(ctx context.Context, keys Credentials, call scope, failure *Error) {
	c.gate.serialize(call.action)
	holdAllCalls := func() {
		failure.Class = BadCredentials
		c.gate.hold(ctx, keys, bothAPIs, failure)
	}
	knownToBeBad := c.gate.keysRefused() || failure.blocksAccount()
	if knownToBeBad && !call.action.isELB() {
		holdAllCalls()
		return
	}

	// Every policy allows both of these actions, so a refusal of the probe means that the keys are bad.
	probe := ReadVms
	if call.action == ReadVms {
		probe = ReadSubnets
	}
	probeFailure := c.tryAction(ctx, keys, probe)
	switch {
	case isDenied(probeFailure):
		// Show the answer of the native API, since its refusal is the reason why all calls stop.
		if call.action.isELB() {
			failure.Status = probeFailure.Status
			failure.Code = probeFailure.Code
			failure.Detail = probeFailure.Detail
		}
		holdAllCalls()
	case failure.refusesKeysOnELB():
		c.gate.hold(ctx, keys, elbAPI, failure)
	case provesKeysWork(probeFailure):
		c.gate.hold(ctx, keys, c.refusedScope(ctx, keys, call, failure), failure)
	case failure.Code == codeUnknownKey:
		holdAllCalls()
	default:
		// The probe got no answer, so the cause stays unknown and the caller may try again.
		failure.Class = Transient
	}
	if provesKeysWork(probeFailure) {
		c.gate.recordAnswer(keys, scope{action: probe}, probeFailure)
	}
}

// refusedScope returns the whole action if a dry run of it is refused too, and otherwise only this request. The cause
// may be something that one Service names, such as a certificate, and that must not hold back the other Services.
func (c *Client) refusedScope(ctx context.Context, keys Credentials, call scope, failure *Error) scope {
	wholeAction := scope{action: call.action}
	if call == wholeAction {
		return wholeAction
	}
	dryRunFailure := c.tryAction(ctx, keys, call.action)
	if isDenied(dryRunFailure) {
		return wholeAction
	}
	failure.actionAllowed = dryRunFailure == nil || dryRunFailure.Class == NotFound
	return call
}

// tryAction makes a dry run. It does not pass the gate, where it would wait for the call that it is to explain.
func (c *Client) tryAction(ctx context.Context, keys Credentials, action Action) *Error {
	if err := c.limiter.wait(Urgent(ctx)); err != nil {
		return classify(action, nil, err)
	}
	start := time.Now()
	failure := c.send(ctx, keys, action, c.dryRun(action))
	record(ctx, action, failure, time.Since(start))
	return failure
}

func isDenied(failure *Error) bool { return failure != nil && failure.Class == Denied }
