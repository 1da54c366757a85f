package outscale

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Class is what an error means for the caller. Many exact codes are unknown, so callers decide by the class alone.
type Class string

// The classes of errors. They are also the outcomes in the metrics.
const (
	// Transient is a server fault, a gateway's page, a time-out or an empty reply. A write may have been applied.
	Transient Class = "transient"
	// Throttled means that the call was turned away unapplied.
	Throttled Class = "throttled"
	// BadCredentials means that the cloud refuses the keys for every action.
	BadCredentials Class = "bad_credentials" //nolint:gosec // A label, not a secret.
	// Denied means that the keys work, but not for this action, this request or the ELB-compatible API.
	Denied Class = "denied"
	// NotFound is about the target or about something that the request names.
	NotFound Class = "not_found"
	Conflict Class = "conflict"
	// Busy means that an LBU's state forbids changes for now.
	Busy    Class = "busy"
	Quota   Class = "quota"
	Invalid Class = "invalid"
)

const (
	codeUnknownKey      = "4120"
	codeDuplicatePolicy = "DuplicatePolicyName"
	// sdkBlank is what the ELB client puts for a code or a message that the reply lacks.
	sdkBlank = "UnknownError"
)

// accountAdvice has the codes that are about the account and not the keys, with what to do about each.
var accountAdvice = map[string]string{
	"11": "the account is locked after too many failed attempts; only Outscale's support can unlock it",
	"13": "the account is locked for a minute after failed attempts; look for a tool that still uses a wrong key",
	"14": "the account's API access rules refuse this source address or client certificate; " +
		"allow the public IP that the calls come from, which is often a NAT service's",
}

// Error is a failed call. Its text holds no secret, and nothing that differs from one repeat to the next.
type Error struct {
	Action Action
	Class  Class
	// Status and Code are zero if no answer came from the API.
	Status    int
	Code      string
	Detail    string
	RequestID string

	retryAfter time.Duration
	// actionAllowed marks a refusal of one request, by an API that allows the action.
	actionAllowed bool
	// tooLarge marks a reply that would be as large the next time.
	tooLarge bool
}

func (e *Error) blocksAccount() bool { return accountAdvice[e.Code] != "" }

func (e *Error) refusesKeysOnELB() bool {
	return slices.Contains([]string{"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch"}, e.Code)
}

func (e *Error) Error() string {
	var facts []string
	if e.Status != 0 {
		facts = append(facts, fmt.Sprintf("HTTP %d", e.Status))
	}
	if e.Code != "" {
		facts = append(facts, "code "+e.Code)
	}
	if e.Detail != "" {
		facts = append(facts, e.Detail)
	}
	text := strings.Join(facts, ", ")
	switch {
	case e.Class == Denied && e.refusesKeysOnELB():
		return fmt.Sprintf("the ELB-compatible API refuses the credentials (%s), so time-outs and the PROXY protocol "+
			"cannot be read or set; check the region and OSC_ENDPOINT_LBU", text)
	case e.Class == Denied && e.actionAllowed:
		return fmt.Sprintf("%s: the API allows the action but refuses this request (%s); "+
			"check that the credentials may use each certificate, group and address that it names",
			e.Action.Name(), text)
	case e.Class == Denied:
		return fmt.Sprintf("the credentials lack the action %s (%s); add it to their EIM policy", e.Action, text)
	case e.Class == BadCredentials && e.blocksAccount():
		return fmt.Sprintf("the API refuses the credentials (%s): %s", text, accountAdvice[e.Code])
	case e.Class == BadCredentials:
		return fmt.Sprintf(
			"the API refuses the credentials (%s); check the access key, the secret key and the region",
			text,
		)
	case e.Class == Quota:
		return fmt.Sprintf(
			"%s: a quota is exhausted (%s); free some of it or ask Outscale to raise it",
			e.Action.Name(),
			text,
		)
	default:
		return fmt.Sprintf("%s: %s", e.Action.Name(), text)
	}
}

// ClassOf returns the class of the failed call behind err, or "" if there is none.
func ClassOf(err error) Class {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Class
	}
	return ""
}

// IsRetryable reports whether trying again soon can help, as opposed to someone having to act first.
func IsRetryable(err error) bool {
	return !slices.Contains([]Class{Quota, Invalid, Denied, BadCredentials}, ClassOf(err))
}

// IsRefusal reports whether the cloud turned down the request itself, so that repeating it is unlikely to help.
func IsRefusal(err error) bool {
	return slices.Contains([]Class{Invalid, Conflict, NotFound}, ClassOf(err))
}

// IsRequestDenied reports whether the policy allows an action, but not something that this request names.
func IsRequestDenied(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Class == Denied && failure.actionAllowed
}

func isTooLarge(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.tooLarge
}
