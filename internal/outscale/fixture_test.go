package outscale

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/golang/mock/gomock"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var testKeys = Credentials{AccessKey: "TESTACCESSKEY", SecretKey: "TESTSECRETKEY"}

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// mocked returns a client that talks to a mock.
func mocked(t *testing.T) (*Client, *MockRoundTripperMockRecorder) {
	transport := NewMockRoundTripper(gomock.NewController(t))
	return NewClient(Config{
		Region: "eu-west-2", APIEndpoint: "http://127.0.0.1:1/api/v1", LBUEndpoint: "http://127.0.0.1:1",
		Credentials: func() Credentials { return testKeys }, Transport: transport, Limits: DefaultLimits,
	}), transport.EXPECT()
}

type reply struct {
	status            int
	contentType, body string
}

func (r reply) send(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: r.status, Header: http.Header{"Content-Type": {r.contentType}},
		Body: io.NopCloser(strings.NewReader(r.body)), Request: req,
	}, nil
}

func oapiReply(fields string) reply {
	return reply{http.StatusOK, "application/json", `{` + fields + `"ResponseContext":{"RequestId":"r"}}`}
}

func oapiFailure(status int, code, details string) reply {
	r := oapiReply(`"Errors":[{"Code":"` + code + `","Type":"Type","Details":"` + details + `"}],`)
	r.status = status
	return r
}

func elbFailure(status int, code, message string) reply {
	return reply{
		status,
		"text/xml",
		"<ErrorResponse><Error><Code>" + code + "</Code><Message>" + message + "</Message></Error></ErrorResponse>",
	}
}

// simulatedAccount is a client on a simulated cloud with one VM and the LBU "web".
type simulatedAccount struct {
	*Client
	cloud *simulator.Cloud
	demo  simulator.Cluster
	vm    simulator.VM
	keys  Credentials
}

func newSimulatedAccount(t *testing.T, options simulator.Options) *simulatedAccount {
	cloud := simulator.New(options)
	w := &simulatedAccount{
		cloud: cloud,
		demo:  cloud.BuildCluster(simulator.ClusterSpec{}),
		keys:  Credentials(cloud.Credentials()),
	}
	w.vm = cloud.AddVM(w.demo.Worker(0))
	cloud.AddLoadBalancer(simulator.LoadBalancer{
		Name:      "web",
		SubnetID:  w.demo.Zones[0].Public.ID,
		Listeners: []simulator.Listener{simulator.TCPListener(80, 30080)},
	})
	w.Client = NewClient(Config{
		Region: cloud.Region(), APIEndpoint: cloud.Endpoints().API, LBUEndpoint: cloud.Endpoints().LBU,
		Credentials: func() Credentials { return w.keys }, Transport: cloud.Transport(), Limits: DefaultLimits,
	})
	t.Cleanup(func() {
		if misuses := cloud.Misuses(); len(misuses) > 0 {
			t.Errorf("the client misused the API: %q", misuses)
		}
	})
	return w
}

// A read and a write on each API.
func readOAPI(ctx context.Context, c *Client) error {
	_, err := c.ReadLBUs(ctx)
	return err
}

func readELB(ctx context.Context, c *Client) error {
	_, err := c.ReadAttributes(ctx, "web")
	return err
}

func writeOAPI(ctx context.Context, c *Client) error {
	return c.TagLBU(ctx, "web", map[string]string{"team": "a"})
}

func writeELB(ctx context.Context, c *Client) error {
	return c.SetAttributes(ctx, "web", DefaultAttributes)
}

type operation func(context.Context, *Client) error

var operations = map[string]operation{
	"OAPI read":  readOAPI,
	"ELB read":   readELB,
	"OAPI write": writeOAPI,
	"ELB write":  writeELB,
}
