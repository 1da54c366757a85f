package controlplane

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAProbeTrustsOnlyTheClustersCAAndSendsTheTokenOnlyWhenAsked(t *testing.T) {
	ca, otherCA := simulator.New(simulator.Options{}).Authority(), simulator.New(simulator.Options{}).Authority()
	genuine := ca.Issue("api", serverName)
	for name, c := range map[string]struct {
		certificate          simulator.KeyPair
		anonymous, withToken int
		token                string
		want                 probeOutcome
		sendsToken           bool
	}{
		"ready":                 {genuine, 200, 200, "secret", ready, false},
		"not ready":             {genuine, 500, 200, "secret", notReady, false},
		"redirect":              {genuine, 302, 200, "secret", notReady, false},
		"401, no token":         {genuine, 401, 200, "", anonymous, false},
		"401, then ready":       {genuine, 401, 200, "secret", ready, true},
		"403, then ready":       {genuine, 403, 200, "secret", ready, true},
		"401, then not ready":   {genuine, 401, 500, "secret", notReady, true},
		"401, token refused":    {genuine, 401, 401, "secret", notReady, true},
		"another CA":            {otherCA.Issue("api", serverName), 401, 200, "secret", untrusted, false},
		"a kubelet of this one": {ca.Issue("node", "127.0.0.1"), 401, 200, "secret", untrusted, false},
	} {
		t.Run(name, func(t *testing.T) {
			var gotToken atomic.Bool
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path != "/readyz":
					w.WriteHeader(http.StatusNotFound)
				case r.Header.Get("Authorization") == "Bearer secret":
					gotToken.Store(true)
					w.WriteHeader(c.withToken)
				default:
					w.WriteHeader(c.anonymous)
				}
			}))
			server.TLS, server.Config.ErrorLog = &tls.Config{
				Certificates: []tls.Certificate{c.certificate.TLS},
			}, log.New(
				io.Discard,
				"",
				0,
			)
			server.StartTLS()
			defer server.Close()
			creds := credentials{
				caFiles:   []string{filepath.Join(t.TempDir(), "absent"), writeFile(t, string(ca.PEM()))},
				tokenFile: writeFile(t, c.token+"\n"),
			}

			got := probe(t.Context(), creds, netip.MustParseAddrPort(server.Listener.Addr().String()))

			require.Equal(t, c.want, got.outcome, got)
			require.Equal(t, c.anonymous == 200, got.passesAnonymously())
			refuses := c.anonymous > 400 && c.anonymous < 500 && c.want != untrusted
			require.Equal(t, refuses, got.surelyRefusesAnonymous())
			require.Equal(t, c.sendsToken, gotToken.Load())
		})
	}
}

func TestWithoutACAAProbeNeitherPassesNorFails(t *testing.T) {
	creds := credentials{caFiles: []string{filepath.Join(t.TempDir(), "absent")}}
	got := probe(t.Context(), creds, netip.AddrPort{})

	require.False(t, got.answers() || got.failed())
	require.Contains(t, got.String(), "--control-plane-ca-file")
}

func TestBadFlagsGetAClearError(t *testing.T) {
	for message, flags := range map[string][]string{
		"exclude each other":       {"--control-plane-lb=auto", "--control-plane-ip=203.0.113.7"},
		"is not an LBU's name":     {"--control-plane-lb=api.example.com"},
		"neither an IPv4 address":  {"--control-plane-ip=2001:db8::1"},
		"out of range":             {"--control-plane-lb=auto", "--control-plane-port=70000"},
		"needs --control-plane-lb": {"--control-plane-lb=", repairRoutes},
		"use readyz":               {"--control-plane-lb=auto", "--control-plane-health-check=tcp"},
		"no such file":             {"--control-plane-ca-file=" + filepath.Join(t.TempDir(), "absent")},
		"holds no PEM certificate": {"--control-plane-ca-file=" + writeFile(t, "text")},
	} {
		require.ErrorContains(t, parseOptions(t, flags...).Validate(), message)
	}
}
