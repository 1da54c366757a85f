package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

func TestAMistakeInTheSettingsEndsStartUpWithOneLine(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	const noMetadata = "i-ffffffff"
	for want, command := range map[string]testbed.Command{
		`missing settings: OSC_ACCESS_KEY, OSC_SECRET_KEY .*, OSC_REGION .*OSC_CLUSTER_ID`: {
			VM: noMetadata, Env: map[string]string{"OSC_ACCESS_KEY": "", "OSC_SECRET_KEY": ""},
		},
		`missing settings: OSC_REGION \(metadata`: {VM: noMetadata, Env: map[string]string{"OSC_CLUSTER_ID": "prod", "AWS_DEFAULT_REGION": "eu-west-2"}},
		`--cloud-provider is "aws"`:               {Args: []string{"--cloud-provider=aws"}},
		`--extra-node-labels: template: team`:     {Args: []string{"--extra-node-labels=team={{"}},
		`--cloud-config: open nowhere`:            {Args: []string{"--cloud-config=nowhere"}},
	} {
		result, err := s.start(command).Wait(s.ctx)
		s.must(err)
		assert.Equal(t, 1, result.ExitCode)
		assert.Regexp(t, "^osc-ccm: "+want+".*\n$", result.Stderr)
	}
	for _, arg := range []string{"version", "--version"} {
		result, err := s.Run(s.ctx, testbed.Command{Args: []string{arg}, VM: noMetadata})
		s.must(err)
		assert.Zero(t, result.ExitCode)
		assert.Regexp(t, `^osc-ccm \S+\n$`, result.Stdout)
	}
	assert.Empty(t, s.Cloud.Calls())
}

// freeAddress returns a port on an address that no other bed has, so that it stays free.
func (s *scene) freeAddress() netip.AddrPort {
	listener, err := net.Listen("tcp", s.servingIP()+":0")
	s.must(err)
	s.must(listener.Close())
	return netip.MustParseAddrPort(listener.Addr().String())
}

func (s *scene) servingIP() string { return s.Cloud.Ranges().Client(1).String() }

// securePort returns the flags that serve /healthz and /metrics on a free port, and a way to wait for a page there.
func (s *scene) securePort() (flags []string, get func(path string) string) {
	address := s.freeAddress()
	client := &http.Client{
		Timeout:   patience,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	}
	flags = []string{
		"--bind-address=" + s.servingIP(),
		fmt.Sprint("--secure-port=", address.Port()),
		"--authorization-always-allow-paths=/healthz,/metrics",
	}
	return flags, func(path string) string {
		var page []byte
		s.await(func() error {
			resp, err := client.Get("https://" + address.String() + path)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if page, err = io.ReadAll(resp.Body); err == nil && resp.StatusCode != http.StatusOK {
				err = fmt.Errorf("%s: %s: %s", path, resp.Status, page)
			}
			return err
		})
		return string(page)
	}
}

func TestTheControllerWaitsOutAnOutageServesMetricsLogsNoSecretAndStops(t *testing.T) {
	t.Parallel()
	s := newScene(t, testbed.Options{DeclareOnly: true})
	worker := s.join(testbed.NodeSpec{})
	flags, get := s.securePort()
	endOutage := s.Cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage})
	ccm := s.start(testbed.Command{
		Args: append(flags, "--leader-elect=true", "--logging-format=json", "-v=10",
			"--cloud-config=cloud.conf", "--extra-node-labels=node-role.kubernetes.io/worker="),
		Files: map[string]string{"cloud.conf": "[Global]\nZome = eu-west-2a\n"},
	})
	assert.Equal(t, "ok", get("/healthz"))
	s.awaitLog(ccm, "Waiting for the Outscale API")

	endOutage()
	s.awaitNodeObject(worker, isInitialized)
	s.createService("web", idleTimeout(120))
	s.awaitIdleTimeout("web", 120)
	assert.Equal(t, "ok", get("/healthz"))
	metrics := get("/metrics")
	for _, series := range []string{`{action="ReadVms",outcome="transient"}`, `{action="ModifyLoadBalancerAttributes",outcome="success"}`} {
		assert.Contains(t, metrics, "osc_ccm_api_calls_total"+series)
	}

	s.Cloud.Inject(simulator.Fault{Kind: simulator.Hang})
	logs := s.stopCleanly(ccm)
	for line := range strings.Lines(logs) {
		require.True(t, json.Valid([]byte(line)), "not JSON: %s", line)
	}
	for _, secret := range []string{s.Cloud.Credentials().AccessKey, s.Cloud.Credentials().SecretKey, "Signature="} {
		assert.False(t, strings.Contains(logs, secret), "the log has %s", secret)
	}
	for _, ignored := range []string{`["zome"]`, `["node-role.kubernetes.io/worker"]`} {
		assert.True(t, strings.Contains(logs, ignored), "the log has no warning of %s", ignored)
	}
}
