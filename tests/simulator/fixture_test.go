package simulator_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	osc "github.com/outscale/osc-sdk-go/v2"
	"github.com/stretchr/testify/require"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

const nodePort = 30080

// fixture is a cluster with two workers, and the official clients.
type fixture struct {
	*sim.Cloud
	t       *testing.T
	cluster sim.Cluster
	workers []sim.VM
	http    *http.Client
	api     *osc.APIClient
	elb     *elb.Client
	ctx     context.Context
}

func newFixture(t *testing.T, opts sim.Options) *fixture {
	cloud := sim.New(opts)
	return populate(t, cloud, cloud.Transport())
}

func populate(t *testing.T, cloud *sim.Cloud, transport http.RoundTripper) *fixture {
	f := &fixture{Cloud: cloud, t: t, http: &http.Client{Transport: transport}}
	f.cluster = f.BuildCluster(sim.ClusterSpec{Subregions: 2, KubeAPI: sim.PublicKubeAPI, NodePortsClosed: true})
	for zone := range 2 {
		spec := f.cluster.Worker(zone)
		spec.Answers = map[int]sim.Answer{nodePort: sim.Accepts}
		f.workers = append(f.workers, f.AddVM(spec))
	}

	config := osc.NewConfiguration()
	config.HTTPClient, config.Servers = f.http, osc.ServerConfigurations{{URL: f.Endpoints().API}}
	f.api, f.ctx = osc.NewAPIClient(config), signedWith(t.Context(), f.Credentials())
	f.elb = elb.New(elb.Options{
		Region: f.Region(), BaseEndpoint: new(f.Endpoints().LBU), HTTPClient: f.http, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{
				AccessKeyID:     f.Credentials().AccessKey,
				SecretAccessKey: f.Credentials().SecretKey,
			}, nil
		}),
	})
	return f
}

func signedWith(ctx context.Context, key sim.Credentials) context.Context {
	return context.WithValue(ctx, osc.ContextAWSv4, osc.AWSv4{AccessKey: key.AccessKey, SecretKey: key.SecretKey})
}

func (f *fixture) workerIDs() []string { return []string{f.workers[0].ID, f.workers[1].ID} }

// plantWeb plants the LBU "web", which lets anyone reach both workers on port
// 80, and returns the id of its group.
func (f *fixture) plantWeb(edits ...func(*sim.LoadBalancer)) string {
	group := f.AddGroup(sim.Group{NetID: f.cluster.NetID, Inbound: sim.Allow(sim.TCP, 80, 80, sim.Anywhere)})
	f.EditGroup(
		f.cluster.Groups.Node,
		func(g *sim.Group) { g.Inbound = append(g.Inbound, sim.AllowGroup(nodePort, group.ID)) },
	)
	lb := sim.LoadBalancer{
		Name:      "web",
		SubnetID:  f.cluster.Zones[0].Public.ID,
		GroupIDs:  []string{group.ID},
		Listeners: []sim.Listener{sim.TCPListener(80, nodePort)},
		Check: sim.HealthCheck{
			Protocol:           "TCP",
			Port:               nodePort,
			Interval:           10,
			Timeout:            5,
			HealthyThreshold:   2,
			UnhealthyThreshold: 3,
		},
		Backends: sim.UpBackends(f.workerIDs()...),
	}
	for _, edit := range edits {
		edit(&lb)
	}
	f.AddLoadBalancer(lb)
	return group.ID
}

func (f *fixture) web() sim.LoadBalancer {
	lb, ok := f.LoadBalancer("web")
	require.True(f.t, ok)
	return lb
}

func (f *fixture) reachWeb() sim.Reach {
	return f.ClientToLoadBalancer(f.Ranges().Client(0), "web", 80)
}

// args are the parameters of a call.
type args = map[string]any

// answer is the reply to a call made with [fixture.call].
type answer struct {
	status int
	code   string
	body   []byte
}

// call makes any call to the Outscale API, signed as the SDK signs.
func (f *fixture) call(action string, params args) answer {
	f.t.Helper()
	a, err := f.callAs(f.t.Context(), f.Credentials(), action, params)
	require.NoError(f.t, err)
	return a
}

func (f *fixture) callAs(ctx context.Context, key sim.Credentials, action string, params args) (answer, error) {
	body, err := json.Marshal(params)
	require.NoError(f.t, err)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.Endpoints().API+"/"+action, bytes.NewReader(body))
	require.NoError(f.t, err)
	credentials := aws.Credentials{AccessKeyID: key.AccessKey, SecretAccessKey: key.SecretKey}
	require.NoError(
		f.t,
		v4.NewSigner().
			SignHTTP(ctx, credentials, req, fmt.Sprintf("%x", sha256.Sum256(body)), "oapi", "eu-west-2", time.Now()),
	)

	resp, err := f.http.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode}
	a.body, err = io.ReadAll(resp.Body)
	var refusal osc.ErrorResponse
	if json.Unmarshal(a.body, &refusal) == nil && refusal.HasErrors() {
		a.code = refusal.GetErrors()[0].GetCode()
	}
	return a, err
}

// must makes a call that has to succeed.
func (f *fixture) must(action string, params args) answer {
	f.t.Helper()
	a := f.call(action, params)
	require.Equal(f.t, http.StatusOK, a.status, "%s: %s", action, a.body)
	return a
}

func decode[T any](t *testing.T, a answer) *T {
	t.Helper()
	var v T
	require.NoError(t, json.Unmarshal(a.body, &v))
	return &v
}

func (f *fixture) createWeb(groupIDs ...string) args {
	return args{
		"LoadBalancerName": "web", "Subnets": []string{f.cluster.Zones[0].Public.ID}, "SecurityGroups": groupIDs,
		"Listeners": []args{tcpListener(80)},
	}
}

func tcpListener(port int) args {
	return args{
		"LoadBalancerPort":     port,
		"LoadBalancerProtocol": "TCP",
		"BackendPort":          nodePort,
		"BackendProtocol":      "TCP",
	}
}

func backends(ids ...string) args { return args{"LoadBalancerName": "web", "BackendVmIds": ids} }

func inbound(groupID string, port int, ranges ...string) args {
	return args{"SecurityGroupId": groupID, "Flow": "Inbound", "Rules": []args{
		{"IpProtocol": "tcp", "FromPortRange": port, "ToPortRange": port, "IpRanges": ranges},
	}}
}

func elbCode(err error) string {
	var coded interface{ ErrorCode() string }
	if errors.As(err, &coded) {
		return coded.ErrorCode()
	}
	return ""
}
