package controlplane

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// probeOutcome is the answer to a probe. It is also a label in metrics.
type probeOutcome string

const (
	notProbed probeOutcome = ""
	ready     probeOutcome = "ready"
	// anonymous is an API server of this cluster that does not say whether it is ready, because we have no token.
	anonymous   probeOutcome = "unauthorized"
	notReady    probeOutcome = "not_ready"
	unreachable probeOutcome = "unreachable"
	// untrusted is a server whose certificate is not from the cluster's CA.
	untrusted probeOutcome = "untrusted"
)

type probeResult struct {
	outcome probeOutcome
	// detail is the same for each repeat of one failure, because every new text would cause a new event.
	detail string
	// refusedWith is the status code with which /readyz was refused to a request without a token, or zero.
	refusedWith int
}

func (p probeResult) String() string { return cmp.Or(p.detail, string(p.outcome), "it was not probed") }
func (p probeResult) answers() bool  { return p.outcome == ready || p.outcome == anonymous }
func (p probeResult) failed() bool   { return p.outcome != notProbed && !p.answers() }

// passesAnonymously reports whether an LBU's check of /readyz, which has no token, would pass.
func (p probeResult) passesAnonymously() bool { return p.outcome == ready && p.refusedWith == 0 }

// surelyRefusesAnonymous is false for a 403 alone, because an API server that is starting gives that to everyone until
// it has loaded its roles.
func (p probeResult) surelyRefusesAnonymous() bool {
	return p.refusedWith == http.StatusUnauthorized || p.refusedWith != 0 && p.outcome == ready
}

func resultf(outcome probeOutcome, format string, args ...any) probeResult {
	return probeResult{outcome: outcome, detail: fmt.Sprintf(format, args...)}
}

// prober asks the API server at an address whether it is ready.
type prober func(ctx context.Context, address netip.AddrPort) probeResult

func proberWith(creds Credentials) prober {
	return func(ctx context.Context, address netip.AddrPort) probeResult { return probe(ctx, creds, address) }
}

// probe sends the token only to a server that has the cluster's certificate and asks for a token.
func probe(ctx context.Context, creds Credentials, address netip.AddrPort) probeResult {
	transport, err := creds.NewTransport()
	if err != nil {
		return resultf(notProbed, "there is no CA to verify it with (%v); set --control-plane-ca-file", err)
	}
	ctx, cancel := context.WithTimeout(ctx, controller.ProbeTimeout)
	defer cancel()

	code, err := getReadyz(ctx, transport, address, "")
	if code != http.StatusUnauthorized && code != http.StatusForbidden {
		return describeReply(ctx, address, code, err)
	}

	result := resultf(anonymous, "%s answers /readyz with HTTP %d, and there is no token to ask with", address, code)
	if token := creds.Token(); token != "" {
		codeWithToken, err := getReadyz(ctx, transport, address, token)
		result = describeReply(ctx, address, codeWithToken, err)
	}
	result.refusedWith = code
	return result
}

func describeReply(ctx context.Context, address netip.AddrPort, code int, err error) probeResult {
	switch {
	case err != nil:
		return describeFailure(ctx, address, err)
	case code != http.StatusOK:
		return resultf(notReady, "%s answers /readyz with HTTP %d", address, code)
	default:
		return probeResult{outcome: ready}
	}
}

func describeFailure(ctx context.Context, address netip.AddrPort, err error) probeResult {
	_, isBadCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	switch {
	case isBadCertificate:
		return resultf(untrusted, "the certificate of %s is not valid for %s under the cluster's CA",
			address, serverName)
	case ctx.Err() != nil:
		return resultf(unreachable, "%s does not answer within %s", address, controller.ProbeTimeout)
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return resultf(unreachable, "%s cuts the connection", address)
	case isOpErr:
		// The outer error names the local port, which is different for each probe.
		return resultf(unreachable, "%s: %v", address, opErr.Err)
	default:
		return resultf(unreachable, "%s: %v", address, err)
	}
}

// getReadyz returns the HTTP status code of /readyz. It follows no redirect.
func getReadyz(ctx context.Context, transport http.RoundTripper, address netip.AddrPort, token string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address.String()+"/readyz", nil)
	if err != nil {
		return 0, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}
