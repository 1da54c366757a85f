package controlplane

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/osc-ccm/osc-ccm/internal/controller"
)

const (
	// serverName is in the certificate of every API server, whatever its addresses.
	serverName    = "kubernetes.default.svc"
	podCAFile     = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
	podTokenFile  = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	kubeadmCAFile = "/etc/kubernetes/pki/ca.crt"
)

// outcome is the result of a probe, and a label in metrics. The zero outcome means that none was made.
type outcome string

const (
	ready outcome = "ready"
	// anonymous is an API server of this cluster that will not say whether it is ready, for want of a token.
	anonymous   outcome = "unauthorized"
	notReady    outcome = "not_ready"
	unreachable outcome = "unreachable"
	// untrusted is a server whose certificate is not from the cluster's CA.
	untrusted outcome = "untrusted"
)

type probe struct {
	outcome outcome
	// detail holds nothing that differs from one repeat to the next.
	detail string
}

func (p probe) String() string { return cmp.Or(p.detail, string(p.outcome), "it was not probed") }
func (p probe) answers() bool  { return p.outcome == ready || p.outcome == anonymous }
func (p probe) failed() bool   { return p.outcome != "" && !p.answers() }

// prober asks the API server at an address whether it is ready.
type prober func(ctx context.Context, address netip.AddrPort) probe

// credentials are read for every probe: tokens rotate, and a guard starts before kubeadm has written the CA.
type credentials struct {
	// ca is used if set, else the first of caFiles that exists.
	ca      []byte
	caFiles []string
	// tokenFile is used if it can be read, else token.
	tokenFile, token string
	// transport is that of a client configuration that brings its own, and so names no CA.
	transport http.RoundTripper
}

func (c credentials) roots() (*x509.CertPool, error) {
	pem, origin, err := c.ca, "the kubeconfig", error(nil)
	for _, origin = range c.caFiles {
		if pem, err = os.ReadFile(origin); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", origin)
	}
	return pool, nil
}

func (c credentials) bearer() string {
	token, _ := os.ReadFile(c.tokenFile)
	return cmp.Or(strings.TrimSpace(string(token)), c.token)
}

// newTransport uses a new connection and no proxy, so a probe sees what a new client of that very address would.
func (c credentials) newTransport() (http.RoundTripper, error) {
	if c.transport != nil {
		return c.transport, nil
	}
	roots, err := c.roots()
	return &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: serverName, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}, err
}

func (c credentials) probe(ctx context.Context, address netip.AddrPort) probe {
	transport, err := c.newTransport()
	if err != nil {
		return probe{detail: fmt.Sprintf("there is no CA to verify it with (%v); set --control-plane-ca-file", err)}
	}
	ctx, cancel := context.WithTimeout(ctx, controller.ProbeTimeout)
	defer cancel()
	status, err := readyz(ctx, transport, address, "")
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		token := c.bearer()
		if token == "" {
			return probe{anonymous, fmt.Sprintf("%s answers /readyz with HTTP %d, and there is no token to ask with", address, status)}
		}
		status, err = readyz(ctx, transport, address, token)
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case badCertificate:
		return probe{untrusted, fmt.Sprintf("the certificate of %s is not valid for %s under the cluster's CA", address, serverName)}
	case err != nil && ctx.Err() != nil:
		return probe{unreachable, fmt.Sprintf("%s does not answer within %s", address, controller.ProbeTimeout)}
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return probe{unreachable, fmt.Sprintf("%s cuts the connection", address)}
	case err != nil:
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err // Without the local port.
		}
		return probe{unreachable, fmt.Sprintf("%s: %v", address, err)}
	case status != http.StatusOK:
		return probe{notReady, fmt.Sprintf("%s answers /readyz with HTTP %d", address, status)}
	default:
		return probe{outcome: ready}
	}
}

func readyz(ctx context.Context, transport http.RoundTripper, address netip.AddrPort, token string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address.String()+"/readyz", nil)
	if err != nil {
		return 0, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
