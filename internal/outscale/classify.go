package outscale

import (
	"encoding/json"
	"errors"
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

// The error codes of the native API that do not follow from their range.
var (
	throttlingCodes     = []int{6, 24, 25}
	authenticationCodes = []int{1, 4, 5, 7, 11, 13, 14, 20, 4000, 4120}
)

const codeInvalidLBUState = 6031

// base64Run matches a piece of PEM, and no ordinary word.
var base64Run = regexp.MustCompile(`[A-Za-z0-9+/]{24}`)

// oapiError is an error reply of the native API. The SDK decodes only some, so all are read from the body.
type oapiError interface {
	error
	Body() []byte
}

// badReply is the error for a reply that reports a success and cannot be used.
func badReply(action Action, cause error) *Error {
	return &Error{Action: action, Class: Transient, Detail: cause.Error()}
}

// classify explains what either SDK returned. It believes only a well-formed error of the API. Anything else, even a
// bare 404, is Transient. A failed authentication comes out as Denied, and handleRefusal then finds its cause.
func classify(action Action, resp *http.Response, err error) *Error {
	e := &Error{Action: action, Class: Transient, Detail: describe(err), tooLarge: errors.Is(err, errTooLarge)}
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failed.Response != nil {
		resp = failed.Response.Response
	}
	if resp == nil || resp.StatusCode == 0 {
		return e
	}
	e.Status = resp.StatusCode
	e.Detail = "the reply is not the API's"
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

// describe returns the text of a network error without the URL, and without the local port, which differs each time.
func describe(err error) string {
	text := err.Error()
	if failed, ok := errors.AsType[*url.Error](err); ok {
		text = failed.Err.Error()
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Source != nil {
		text = strings.Replace(text, failed.Source.String()+"->", "", 1)
	}
	return text
}

func (e *Error) readOAPI(body []byte) {
	var reply osc.ErrorResponse
	if json.Unmarshal(body, &reply) != nil || len(reply.GetErrors()) == 0 {
		return
	}
	first := reply.GetErrors()[0]
	details := first.GetDetails()
	if e.Action == CreateServerCertificate && base64Run.MatchString(details) {
		details = "[the details may quote the private key]"
	}
	e.Code = first.GetCode()
	e.RequestID = reply.ResponseContext.GetRequestId()
	e.Detail = strings.TrimSpace(first.GetType() + " " + details)
	e.Class = e.oapiClass()
}

func (e *Error) oapiClass() Class {
	code, _ := strconv.Atoi(e.Code) // A code that is not a number matches no case, like 0.
	thousands := code / 1000
	switch {
	case slices.Contains(throttlingCodes, code):
		return Throttled
	case e.Status >= http.StatusInternalServerError:
		return Transient
	case slices.Contains(authenticationCodes, code):
		return Denied
	case code == codeInvalidLBUState:
		return Busy
	case thousands == 5:
		return NotFound
	case thousands == 10:
		return Quota
	case thousands == 6, thousands == 9, e.Status == http.StatusConflict:
		return Conflict
	default:
		return Invalid
	}
}

func (e *Error) readELB(failed smithy.APIError) {
	e.Code = failed.ErrorCode()
	e.Detail = strings.TrimPrefix(failed.ErrorMessage(), sdkBlank)
	e.Class = e.elbClass()
}

func (e *Error) elbClass() Class {
	switch {
	case strings.HasPrefix(e.Code, "Throttl"), e.Code == "RequestLimitExceeded":
		return Throttled
	case e.Status >= http.StatusInternalServerError:
		return Transient
	case e.Code == "AccessDenied", e.refusesKeysOnELB():
		return Denied
	case strings.HasSuffix(e.Code, "NotFound"):
		return NotFound
	case strings.HasPrefix(e.Code, "TooMany"):
		return Quota
	case e.Code == codeDuplicatePolicy, e.Code == "InvalidConfigurationRequest", e.Status == http.StatusConflict:
		return Conflict
	default:
		return Invalid
	}
}
