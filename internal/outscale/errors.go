package outscale

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	osc "github.com/outscale/osc-sdk-go/v2"
)

// Class is what an error means for the caller. Many exact codes are unknown, so callers branch on the class and read again.
type Class string

// The classes of errors. They are also the outcomes in the metrics.
const (
	// Transient is a server fault, a gateway's page, a time-out or an empty reply. A write may have been applied.
	Transient Class = "transient"
	// Throttled means that the call was turned away unapplied.
	Throttled Class = "throttled"
	// BadCredentials means that the keys open nothing.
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

// base64Run matches a piece of PEM, and no ordinary word.
var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{24}`)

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
	// hasAction marks a refusal of one request, by an API that allows the action.
	hasAction bool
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
	case e.Class == Denied && e.hasAction:
		return fmt.Sprintf("%s: the API allows the action but refuses this request (%s); "+
			"check that the credentials may use each certificate, group and address that it names", e.Action.Name(), text)
	case e.Class == Denied:
		return fmt.Sprintf("the credentials lack the action %s (%s); add it to their EIM policy", e.Action, text)
	case e.Class == BadCredentials && e.blocksAccount():
		return fmt.Sprintf("the API refuses the credentials (%s): %s", text, accountAdvice[e.Code])
	case e.Class == BadCredentials:
		return fmt.Sprintf("the API refuses the credentials (%s); check the access key, the secret key and the region", text)
	case e.Class == Quota:
		return fmt.Sprintf("%s: a quota is exhausted (%s); free some of it or ask Outscale to raise it", e.Action.Name(), text)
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
	return ok && failure.Class == Denied && failure.hasAction
}

// oapiError is an error reply of the native API. The SDK decodes only some, so all are read from the body.
type oapiError interface {
	error
	Body() []byte
}

// Classify explains what either SDK returned. Only a well-formed error of the API is believed;
// anything else, a bare 404 included, is Transient. Refused authentication comes out as Denied
// for Client.refused to settle.
func Classify(action Action, resp *http.Response, err error) *Error {
	e := &Error{Action: action, Class: Transient, Detail: err.Error()}
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failed.Response != nil {
		resp = failed.Response.Response
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		e.Detail = failed.Err.Error()
	}
	// The local port differs at each try.
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Source != nil {
		e.Detail = strings.Replace(e.Detail, failed.Source.String()+"->", "", 1)
	}
	if e.tooLarge = errors.Is(err, errTooLarge); e.tooLarge || resp == nil || resp.StatusCode == 0 {
		return e
	}
	e.Status, e.Detail = resp.StatusCode, "the reply is not the API's"
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		e.retryAfter = time.Duration(seconds) * time.Second
	}
	if failed, ok := errors.AsType[oapiError](err); ok {
		e.readOAPI(failed.Body())
	} else if failed, ok := errors.AsType[smithy.APIError](err); ok && failed.ErrorCode() != sdkBlank {
		e.readELB(failed)
	}
	switch e.Status {
	case http.StatusTooManyRequests:
		e.Class = Throttled
	case http.StatusUnauthorized, http.StatusForbidden:
		// A proxy's HTML page says nothing about the keys.
		if !strings.Contains(resp.Header.Get("Content-Type"), "html") {
			e.Class = Denied
		}
	}
	return e
}

func (e *Error) readOAPI(body []byte) {
	var reply osc.ErrorResponse
	if json.Unmarshal(body, &reply) != nil || len(reply.GetErrors()) == 0 {
		return
	}
	first := reply.GetErrors()[0]
	e.Code, e.RequestID = first.GetCode(), reply.ResponseContext.GetRequestId()
	details := first.GetDetails()
	if e.Action == CreateServerCertificate && base64Run.MatchString(details) {
		details = "[the details may quote the private key]"
	}
	e.Detail = strings.TrimSpace(first.GetType() + " " + details)
	switch code, _ := strconv.Atoi(e.Code); {
	case slices.Contains([]int{6, 24, 25}, code):
		e.Class = Throttled
	case e.Status >= http.StatusInternalServerError:
		e.Class = Transient
	case slices.Contains([]int{1, 4, 5, 7, 11, 13, 14, 20, 4000, 4120}, code):
		e.Class = Denied
	case code == 6031:
		e.Class = Busy
	case code/1000 == 5:
		e.Class = NotFound
	case code/1000 == 10:
		e.Class = Quota
	case code/1000 == 6 || code/1000 == 9 || e.Status == http.StatusConflict:
		e.Class = Conflict
	default:
		e.Class = Invalid
	}
}

func (e *Error) readELB(failed smithy.APIError) {
	e.Code, e.Detail = failed.ErrorCode(), strings.TrimPrefix(failed.ErrorMessage(), sdkBlank)
	switch {
	case strings.HasPrefix(e.Code, "Throttl") || e.Code == "RequestLimitExceeded":
		e.Class = Throttled
	case e.Status >= http.StatusInternalServerError:
		e.Class = Transient
	case e.Code == "AccessDenied" || e.refusesKeysOnELB():
		e.Class = Denied
	case strings.HasSuffix(e.Code, "NotFound"):
		e.Class = NotFound
	case strings.HasPrefix(e.Code, "TooMany"):
		e.Class = Quota
	case e.Code == codeDuplicatePolicy || e.Code == "InvalidConfigurationRequest" || e.Status == http.StatusConflict:
		e.Class = Conflict
	default:
		e.Class = Invalid
	}
}
