package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// account reaches the cloud. All that osc-ccm can do goes through its client. The bare SDKs are for what it
// cannot: building a Net, and reading details that the client hides.
type account struct {
	*outscale.Client
	sdk  *osc.APIClient
	elb  *elb.Client
	keys func() outscale.Credentials
	// elbThrottle is the status with which the ELB API last throttled a call, if it ever did.
	elbThrottle atomic.Int32
}

func newAccount(cfg outscale.Config) *account {
	a := &account{keys: cfg.Credentials}
	cfg.Transport, cfg.Limits = throttleWatch{cfg.Transport, &a.elbThrottle}, outscale.DefaultLimits
	client := &http.Client{
		Transport: cfg.Transport, Timeout: time.Minute,
		// Following a redirect would send the signature elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	sdk := osc.NewConfiguration()
	sdk.HTTPClient, sdk.UserAgent, sdk.Servers = client, "osc-ccm-selftest", osc.ServerConfigurations{
		{URL: cfg.APIEndpoint},
	}
	a.Client, a.sdk = outscale.NewClient(cfg), osc.NewAPIClient(sdk)
	a.elb = elb.New(elb.Options{
		Region: cfg.Region, BaseEndpoint: &cfg.LBUEndpoint, HTTPClient: client,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			keys := a.keys()
			return aws.Credentials{AccessKeyID: keys.AccessKey, SecretAccessKey: keys.SecretKey}, nil
		}),
	})
	return a
}

// throttleWatch notes the status of a throttled ELB call, which the client retries without telling its caller.
type throttleWatch struct {
	next   http.RoundTripper
	status *atomic.Int32
}

func (w throttleWatch) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.next.RoundTrip(req)
	if err != nil || resp.StatusCode < http.StatusBadRequest {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return nil, err
	}
	if bytes.Contains(body, []byte("<Code>Throttl")) {
		w.status.Store(int32(resp.StatusCode))
	}
	buffered := *resp
	buffered.Body = io.NopCloser(bytes.NewReader(body))
	return &buffered, nil
}

// sdkCall is a call of the SDK that is ready to be sent.
type sdkCall[Reply any] interface {
	Execute() (Reply, *http.Response, error)
}

// call sends a request through the SDK, given the SDK's two functions that start a call and set its body. Like the
// client, it returns an *outscale.Error, and never repeats a write that may have been applied.
func call[Call sdkCall[Reply], Request, Reply any](ctx context.Context, a *account,
	start func(context.Context) Call, with func(Call, Request) Call, request Request,
) (Reply, error) {
	return callAs[Reply](ctx, a, start, with, request)
}

// callAs is call for a reply that is decoded into a type of the caller's. The SDK's own type for a VM refuses a
// value that is newer than the SDK.
func callAs[Decoded any, Call sdkCall[Reply], Request, Reply any](ctx context.Context, a *account,
	start func(context.Context) Call, with func(Call, Request) Call, request Request,
) (Decoded, error) {
	action := outscale.Action("api:" + strings.TrimSuffix(reflect.TypeFor[Request]().Name(), "Request"))
	var reply Decoded
	err := a.CallUngated(ctx, action, func(ctx context.Context) (*http.Response, error) {
		_, resp, err := with(start(ctx), request).Execute()
		if resp != nil && decode(resp, &reply) {
			return resp, nil
		}
		return resp, cmp.Or(err, errors.New("the reply lacks its result"))
	})
	return reply, err
}

// decode reads a reply, and reports whether it is a success. A gateway's empty 200 has no ResponseContext.
func decode[Reply any](resp *http.Response, reply *Reply) bool {
	var envelope osc.ErrorResponse
	body, err := io.ReadAll(resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK && json.Unmarshal(body, &envelope) == nil &&
		envelope.HasResponseContext() &&
		json.Unmarshal(body, reply) == nil
}

// errorOf drops a reply that is of no interest.
func errorOf[Reply any](_ Reply, err error) error { return err }
