// Package outscale is the only code that knows the wire: the native API, the ELB-compatible API and the metadata
// service. It loads the settings and the credentials, and handles paging, the rate limit, retries and error classes.
package outscale

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	osc "github.com/outscale/osc-sdk-go/v2"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/version"
)

//go:generate go tool mockgen -destination=mock_test.go -package=outscale net/http RoundTripper

// attemptTimeout bounds one request. Time spent waiting for the rate limit does not count.
const attemptTimeout = 20 * time.Second

// Limits are the rate limit and the retry settings of a Client.
type Limits struct {
	// Rate is in calls per second, over both APIs.
	Rate             int
	Retries          int
	WaitMin, WaitMax time.Duration
}

// DefaultLimits are those of Outscale's own clients.
var DefaultLimits = Limits{Rate: 5, Retries: 5, WaitMin: time.Second, WaitMax: 30 * time.Second}

// Config says where and how to call the APIs.
type Config struct {
	Region      string
	APIEndpoint string
	LBUEndpoint string
	// Credentials returns the current keys. It is called for every request.
	Credentials func() Credentials
	Transport   http.RoundTripper
	Limits      Limits
	// Fence is asked just before each write is sent. It may be nil.
	Fence WriteFence
}

// Client calls both APIs. Every error of a call is an *Error, unless the context ended first.
type Client struct {
	api         *osc.APIClient
	elb         *elb.Client
	http        *http.Client
	endpoint    string
	credentials func() Credentials
	limits      Limits
	limiter     *limiter
	gate        *gate
	fence       WriteFence
}

// NewClient returns a client. It makes no call.
func NewClient(cfg Config) *Client {
	registerMetrics()
	client := &http.Client{
		Transport: replyTransport{fenceTransport{cfg.Transport}},
		// A redirect comes from a gateway, and following it would resend the signature elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	sdk := osc.NewConfiguration()
	sdk.HTTPClient = client
	sdk.UserAgent = "osc-ccm/" + version.String()
	sdk.Servers = osc.ServerConfigurations{{URL: cfg.APIEndpoint}}
	return &Client{
		api:         osc.NewAPIClient(sdk),
		elb:         newELB(cfg, client),
		http:        client,
		endpoint:    cfg.APIEndpoint,
		credentials: cfg.Credentials,
		limits:      cfg.Limits,
		limiter:     newLimiter(cmp.Or(cfg.Limits.Rate, DefaultLimits.Rate)),
		gate:        newGate(),
		fence:       cfg.Fence,
	}
}

type noRetriesKey struct{}

// WithoutRetries marks calls that are not retried, for a caller that must not wait or that tries again itself.
func WithoutRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, noRetriesKey{}, true)
}

// WantsRetries reports whether a context lacks the mark of WithoutRetries.
func WantsRetries(ctx context.Context) bool { return ctx.Value(noRetriesKey{}) == nil }

// A Request is one exchange with an API. Its context has the keys for the SDK to sign with. The body of the response
// has been read and closed when it returns.
type Request func(context.Context) (*http.Response, error)

// CallUngated makes a request for which the client has no method, with the same keys, rate limit, retries and error
// classes. It is for a tool that studies the API: a refusal is not looked into, and holds back no other call.
func (c *Client) CallUngated(ctx context.Context, action Action, req Request) error {
	return c.withRetries(ctx, action, func() error {
		if err := c.limiter.wait(ctx); err != nil {
			return err
		}
		if failure := c.send(ctx, c.credentials(), action, req); failure != nil {
			return failure
		}
		return nil
	})
}

// call makes a request through the gate, with retries.
func (c *Client) call(ctx context.Context, s scope, req Request) error {
	return c.withRetries(ctx, s.action, func() error { return c.attempt(ctx, s, req) })
}

func (c *Client) withRetries(ctx context.Context, action Action, attempt func() error) error {
	backoff := wait.Backoff{
		Duration: c.limits.WaitMin,
		Factor:   2,
		Jitter:   0.5,
		Steps:    c.limits.Retries,
		Cap:      c.limits.WaitMax,
	}
	for retries := 0; ; retries++ {
		err := attempt()
		failure, ok := errors.AsType[*Error](err)
		if !ok || retries >= c.limits.Retries || !shouldRetry(action, failure) || !beginRetry(ctx, err) {
			return err
		}
		delay := max(backoff.Step(), failure.retryAfter)
		select {
		case <-time.After(min(delay, c.limits.WaitMax)):
		case <-ctx.Done():
			return err
		}
	}
}

// shouldRetry never repeats a write that may have been applied, because the API cannot tell a repeat from a new
// request. The caller of such a write reads again and decides again.
func shouldRetry(action Action, failure *Error) bool {
	switch failure.Class {
	case Throttled:
		return true
	case Transient:
		return action.IsRead() && !failure.tooLarge
	default:
		return false
	}
}

// attempt sends a request once, if the gate lets it through.
func (c *Client) attempt(ctx context.Context, s scope, req Request) error {
	if err := c.gate.check(c.credentials(), s); err != nil {
		return err
	}
	if err := c.limiter.wait(ctx); err != nil {
		return err
	}
	// The wait can be long, and the keys may have been rotated meanwhile.
	keys := c.credentials()
	leave, err := c.gate.enter(ctx, keys, s)
	if err != nil {
		return err
	}
	defer leave()

	// Test keys that were refused with ReadVms, which every policy allows. A refusal of another action would need a
	// second call to explain it, and each failure counts towards a lock-out.
	if s.action != ReadVms && c.gate.keysRefused() {
		err := c.exchange(ctx, keys, scope{action: ReadVms}, c.dryRun(ReadVms))
		if err != nil && c.gate.keysRefused() {
			return err
		}
		if err := c.limiter.wait(Urgent(ctx)); err != nil {
			return err
		}
	}
	return c.exchange(ctx, keys, s, req)
}

// exchange sends a request and tells the gate and the metrics how it went.
func (c *Client) exchange(ctx context.Context, keys Credentials, s scope, req Request) error {
	start := time.Now()
	failure := c.send(ctx, keys, s.action, req)
	took := time.Since(start)
	if isDenied(failure) {
		c.handleRefusal(ctx, keys, s, failure)
	} else {
		c.gate.recordAnswer(keys, s, failure)
	}
	record(ctx, s.action, failure, took)
	if failure != nil {
		return failure
	}
	return nil
}

// send makes one request with a time-out, and tells the rate limiter whether the cloud throttled it.
func (c *Client) send(ctx context.Context, keys Credentials, action Action, req Request) *Error {
	ctx = context.WithValue(ctx, osc.ContextAWSv4, osc.AWSv4{AccessKey: keys.AccessKey, SecretKey: keys.SecretKey})
	ctx = withFence(ctx, action, c.fence)
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	resp, err := req(ctx) //nolint:bodyclose // A Request closes the body itself.
	if err == nil {
		c.limiter.succeeded()
		return nil
	}
	failure := classify(action, resp, err)
	failure.Detail = keys.redact(failure.Detail)
	if failure.Class == Throttled {
		c.limiter.throttled()
	}
	return failure
}

// record logs a request and counts it in the metrics.
func record(ctx context.Context, action Action, failure *Error, took time.Duration) {
	outcome := "success"
	logger := klog.FromContext(ctx).V(4)
	if failure != nil {
		outcome = string(failure.Class)
		logger = logger.WithValues("err", failure, "requestID", failure.RequestID)
	}
	logger.Info("Called the cloud", "action", action.Name(), "outcome", outcome, "took", took)
	apiCalls.WithLabelValues(action.Name(), outcome).Inc()
	apiLatency.WithLabelValues(action.Name()).Observe(took.Seconds())
}
