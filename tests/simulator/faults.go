package simulator

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// FaultKind is a way for a call to go wrong.
type FaultKind int

// Only the last two kinds carry the call out.
const (
	// Throttle answers 429, or the ELB API's Throttling.
	Throttle FaultKind = iota
	// Overloaded answers 503, as when the whole platform is over its rate.
	Overloaded
	// ServerError answers 500.
	ServerError
	// HTMLPage answers with a gateway's 502 page.
	HTMLPage
	// HTML200 answers 200 with a page instead of a result.
	HTML200
	// Bare404 answers 404 with no error of the API in it.
	Bare404
	// Empty200 answers 200 with no body.
	Empty200
	// Hang answers nothing until the caller gives up or the fault is cleared.
	Hang
	// Disconnect cuts the connection.
	Disconnect
	// QuotaExceeded answers with a quota error.
	QuotaExceeded
	// Busy answers 409, as an LBU does while it is changing.
	Busy
	// Forbidden answers 401, or 403 on the ELB API, as when an EIM policy lacks the action.
	Forbidden
	// LostReply carries the call out and cuts the connection.
	LostReply
	// LateHTMLPage carries the call out and answers with a gateway's page.
	LateHTMLPage
)

// FaultKinds lists every kind, for tests that try them all.
func FaultKinds() []FaultKind {
	kinds := make([]FaultKind, LateHTMLPage+1)
	for i := range kinds {
		kinds[i] = FaultKind(i)
	}
	return kinds
}

func (k FaultKind) String() string {
	return [...]string{
		"Throttle", "Overloaded", "ServerError", "HTMLPage", "HTML200", "Bare404", "Empty200",
		"Hang", "Disconnect", "QuotaExceeded", "Busy", "Forbidden", "LostReply", "LateHTMLPage",
	}[k]
}

// Fault makes calls to either API go wrong. Of the faults that match a call,
// the one injected first applies.
type Fault struct {
	Kind FaultKind
	// API, Action, WritesOnly and BodyContains each narrow the fault when set.
	API          API
	Action       string
	WritesOnly   bool
	BodyContains string
	// Skip lets that many matching calls through first.
	Skip int
	// Times is how many calls fail. Zero means all, until it is cleared.
	Times int
}

type activeFault struct {
	Fault
	matched int
	cleared chan struct{}
}

// Inject starts a fault, and returns a function that clears it.
func (c *Cloud) Inject(fault Fault) (clearFault func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	active := &activeFault{Fault: fault, cleared: make(chan struct{})}
	c.faults = append(c.faults, active)
	return func() { c.clearFaults(func(f *activeFault) bool { return f == active }) }
}

// ClearFaults ends every fault. Calls that hang lose their connection.
func (c *Cloud) ClearFaults() { c.clearFaults(func(*activeFault) bool { return true }) }

func (c *Cloud) clearFaults(match func(*activeFault) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = slices.DeleteFunc(c.faults, func(f *activeFault) bool {
		if !match(f) {
			return false
		}
		close(f.cleared)
		return true
	})
}

func (c *Cloud) faultFor(call *Call) *activeFault {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.faults {
		if f.API != "" && f.API != call.API || f.Action != "" && f.Action != call.Action ||
			f.WritesOnly && !call.Write || !strings.Contains(call.Body, f.BodyContains) {
			continue
		}
		if f.matched++; f.matched > f.Skip && !exceeds(f.matched-f.Skip, f.Times) {
			return f
		}
	}
	return nil
}

// refusal returns the error of the kinds that the API itself answers with.
func (k FaultKind) refusal(api API, behavior *Behavior) *apiError {
	switch k {
	case Throttle:
		status := http.StatusServiceUnavailable
		if behavior.ELBThrottlesWith400 {
			status = http.StatusBadRequest
		}
		return byAPI(api, &apiError{http.StatusTooManyRequests, "24", "TooManyRequests", ""}, status, "Throttling")
	case Overloaded:
		return byAPI(
			api,
			&apiError{http.StatusServiceUnavailable, "6", "RequestLimitExceeded", ""},
			http.StatusServiceUnavailable,
			"ServiceUnavailable",
		)
	case QuotaExceeded:
		return byAPI(api, overQuota(), http.StatusBadRequest, "TooManyPolicies")
	case Busy:
		return byAPI(api, busy(), http.StatusConflict, "InvalidConfigurationRequest")
	case Forbidden:
		return byAPI(
			api,
			&apiError{http.StatusUnauthorized, "4", "AccessDenied", ""},
			http.StatusForbidden,
			"AccessDenied",
		)
	default:
		return byAPI(
			api,
			&apiError{http.StatusInternalServerError, "2000", "InternalError", ""},
			http.StatusInternalServerError,
			"InternalFailure",
		)
	}
}

func htmlPage(status int) reply {
	page := "<html><head><title>Gateway</title></head><body><h1>" + http.StatusText(
		status,
	) + "</h1><hr></body></html>\n"
	return reply{status: status, contentType: "text/html", body: []byte(page)}
}

// rateWindow counts the calls of the current second.
type rateWindow struct {
	start time.Time
	calls int
}

func (r *rateWindow) count(now time.Time) int {
	if now.Sub(r.start) >= time.Second {
		*r = rateWindow{start: now}
	}
	r.calls++
	return r.calls
}
