// Package outscale is the only code that knows the wire: the native API, the ELB-compatible API and
// the metadata service, with credentials, paging, the rate limit, retries and error classes.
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

// Limits are the pace and the patience of a Client.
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
}

// Client calls both APIs. Every error of a call is an *Error, unless the context ended first.
// What a read returns may not be changed, but for the slice that lists it.
type Client struct {
	api         *osc.APIClient
	elb         *elb.Client
	http        *http.Client
	endpoint    string
	credentials func() Credentials
	limits      Limits
	limiter     *limiter
	gate        *gate

	// These are the lists that every sweep reads.
	vms    listMemo[VM]
	lbus   listMemo[LBU]
	groups listMemo[Group]
	// backends serves the health of all LBUs, since most have the same.
	backends listMemo[backend]
}

// NewClient returns a client. It makes no call.
func NewClient(cfg Config) *Client {
	registerMetrics()
	client := &http.Client{
		Transport: replyTransport{cfg.Transport},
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
	}
}

type onceKey struct{}

// WithoutRetries marks calls that are not retried, for a caller with better things to do than wait.
func WithoutRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, onceKey{}, true)
}

// call makes a request, with retries. No write takes a client token, so one that may have been applied
// is never repeated here: its caller reads again and makes a new plan.
func (c *Client) call(ctx context.Context, s scope, req request) error {
	backoff := wait.Backoff{Duration: c.limits.WaitMin, Factor: 2, Jitter: 0.5, Steps: c.limits.Retries, Cap: c.limits.WaitMax}
	for retries := 0; ; retries++ {
		err := c.attempt(ctx, s, req)
		failure, ok := errors.AsType[*Error](err)
		retry := ok && (failure.Class == Throttled || failure.Class == Transient && s.action.IsRead() && !failure.tooLarge)
		if !retry || retries >= c.limits.Retries || ctx.Value(onceKey{}) != nil {
			return err
		}
		select {
		case <-time.After(min(max(backoff.Step(), failure.retryAfter), c.limits.WaitMax)):
		case <-ctx.Done():
			return err
		}
	}
}

// A request is one exchange with an API. Its body has been read and closed when it returns.
type request func(context.Context) (*http.Response, error)

// attempt sends a request once, if the gate lets it through.
func (c *Client) attempt(ctx context.Context, s scope, req request) error {
	if err := c.gate.held(c.credentials(), s); err != nil {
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

	// Keys that were refused are tried on an action that every policy has, so each try costs one failure, not two.
	if s.action != ReadVms && c.gate.distrusted() {
		if err := c.exchange(ctx, keys, scope{action: ReadVms}, c.dryRun(ReadVms)); err != nil && c.gate.distrusted() {
			return err
		}
		if err := c.limiter.wait(Urgent(ctx)); err != nil {
			return err
		}
	}
	return c.exchange(ctx, keys, s, req)
}

// exchange sends a request and tells the gate and the metrics how it went.
func (c *Client) exchange(ctx context.Context, keys Credentials, s scope, req request) error {
	start := time.Now()
	failure := c.send(ctx, keys, s.action, req)
	took := time.Since(start)
	if failure != nil && failure.Class == Denied {
		c.refused(ctx, keys, s, failure)
	} else {
		c.gate.answered(keys, s, failure)
	}
	record(ctx, s.action, failure, took)
	if failure != nil {
		return failure
	}
	return nil
}

func (c *Client) send(ctx context.Context, keys Credentials, action Action, req request) *Error {
	ctx = context.WithValue(ctx, osc.ContextAWSv4, osc.AWSv4{AccessKey: keys.AccessKey, SecretKey: keys.SecretKey})
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	resp, err := req(ctx) //nolint:bodyclose // See request.
	if err == nil {
		c.limiter.succeeded()
		return nil
	}
	failure := Classify(action, resp, err)
	failure.Detail = keys.redact(failure.Detail)
	if failure.Class == Throttled {
		c.limiter.throttled()
	}
	return failure
}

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
