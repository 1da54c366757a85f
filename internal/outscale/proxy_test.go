package outscale

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestBothAPIsAreCalledThroughTheProxy(t *testing.T) {
	cloud := simulator.New(simulator.Options{Security: simulator.ServerTLS})
	require.NoError(t, cloud.Listen())
	t.Cleanup(func() { assert.NoError(t, cloud.Close()) })
	target, err := url.Parse(cloud.Endpoints().API)
	require.NoError(t, err)

	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", target.Host)
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.Copy(client, server)
	}))
	defer proxy.Close()

	// Go uses no proxy for a loopback address, and never looks up a .onion name. So only the proxy leads to the cloud.
	cfg, err := settings{zone: "eu-west-2a", env: pairs{
		"OSC_ACCESS_KEY": cloud.Credentials().AccessKey, "OSC_SECRET_KEY": cloud.Credentials().SecretKey,
		"OSC_ENDPOINT_API": "api.onion", "OSC_ENDPOINT_LBU": "lbu.onion", "OSC_TLS_SKIP_VERIFY": "Yes",
		"HTTPS_PROXY": proxy.URL, "NO_PROXY": "elsewhere.onion",
	}}.load(t)
	require.NoError(t, err)
	client := NewClient(cfg)
	require.NoError(t, readOAPI(t.Context(), client))
	assert.Equal(t, NotFound, ClassOf(readELB(t.Context(), client)))
	assert.Equal(t, []string{"ReadLoadBalancers", "DescribeLoadBalancerAttributes"}, cloud.Calls().Actions())

	direct, err := cfg.Transport.(*http.Transport).Proxy(
		httptest.NewRequest(http.MethodPost, "https://elsewhere.onion", nil),
	)
	require.NoError(t, err)
	assert.Nil(t, direct, "a host in NO_PROXY is not sent to the proxy")
}
