package model

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// period and workers are the defaults of --drift-period and --concurrent-service-syncs.
const (
	period  = inproc.Period
	workers = 64
)

// setup describes a testCluster. The zero value is a Cluster API v1 cluster in a kind cloud, with no node.
type setup struct {
	cloud   simulator.Options
	cluster simulator.ClusterSpec
	// workers is how many nodes join at first.
	workers int
}

// realistic is a cloud that takes its time, with node ports closed and the harshest outcome of everything unknown.
func realistic(workers int) setup {
	return setup{
		workers: workers, cluster: simulator.ClusterSpec{NodePortsClosed: true},
		cloud: simulator.Options{Behavior: simulator.HarshBehavior(), Timing: simulator.Timing{
			Latency:       30 * time.Millisecond,
			Creation:      10 * time.Second,
			Reload:        time.Second,
			Deletion:      2 * time.Second,
			ListedDeleted: 5 * time.Second,
			GroupHold:     3 * time.Second,
			HealthSecond:  time.Second,
		}},
	}
}

// measured is the cloud of docs/performance.md, under which the budgets of calls hold.
func measured(workers int) setup {
	return setup{workers: workers, cluster: simulator.ClusterSpec{NodePortsClosed: true}, cloud: simulator.Options{
		Behavior: simulator.Behavior{BusyWhileProvisioning: true},
		Timing: simulator.Timing{
			Latency:   30 * time.Millisecond,
			Creation:  10 * time.Second,
			GroupHold: 3 * time.Second,
		},
	}}
}

// testCluster is a simulated cluster in which the Service controller runs.
type testCluster struct {
	*inproc.World
	// nodes are the VMs that have a Node, in the order in which they joined.
	nodes []string
	// options apply to the next start.
	options loadbalancer.Options
	// nodeTransport is nil unless the controller may ask the nodes for kube-proxy.
	nodeTransport http.RoundTripper
}

// run runs a test in virtual time. The process has not started yet.
func run(t *testing.T, s setup, test func(*testCluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newTestCluster(t, s)) })
}

func newTestCluster(t inproc.Tester, s setup) *testCluster {
	tc := &testCluster{World: inproc.New(t, s.cloud, s.cluster)}
	for range s.workers {
		tc.join(tc.Cluster.Worker(0))
	}
	return tc
}

// start starts a process that remembers nothing, in place of the last.
func (tc *testCluster) start() {
	tc.Launch(func(ctx context.Context, env controller.Env) func() {
		env.NodeTransport = tc.nodeTransport
		balancers := loadbalancer.New(env, tc.options)
		return func() { balancers.Run(ctx, workers) }
	})
}

// skipIfShort leaves a test that tries very many cases out of go test -short.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("this test takes too long for -short")
	}
}
