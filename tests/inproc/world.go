// Package inproc runs the product in memory and in virtual time, on a simulated cloud and a stand-in for the API
// server. A package's tests embed World, and add what is particular to them.
package inproc

import (
	"context"
	"errors"
	"flag"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// Period is the default of --drift-period.
const Period = 30 * time.Second

var showLogs = flag.Bool("logs", false, "print the controllers' logs")

var setUpProcess = sync.OnceFunc(func() {
	if !*showLogs {
		klog.SetLogger(logr.Discard())
	}
	// One default handler paces itself by a clock that all bubbles would share.
	utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1]
	// The tracker panics when a watcher falls this far behind.
	watch.DefaultChanSize = 2000
})

// Tester is what *testing.T and *rapid.T share.
type Tester interface {
	require.TestingT
	Helper()
	Logf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// World is a cloud, a cluster in it and, between Launch and Kill, one osc-ccm process.
type World struct {
	T       Tester
	Cloud   *simulator.Cloud
	Cluster simulator.Cluster
	Kube    *APIServer
	// Repair and ClusterID apply to the next process.
	Repair    controller.RepairMode
	ClusterID string

	// Life ends with the test.
	Life context.Context
	// mu guards what the process's goroutines use too.
	mu      sync.Mutex
	keys    simulator.Credentials
	process context.Context
	stop    context.CancelFunc
	stopped chan struct{}
}

// Run runs a test in a new world.
func Run(t *testing.T, options simulator.Options, spec simulator.ClusterSpec, test func(*testing.T, *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, New(t, options, spec)) })
}

// New returns a cluster with no node and no process. Call it inside a testing/synctest bubble.
func New(t Tester, options simulator.Options, spec simulator.ClusterSpec) *World {
	setUpProcess()
	life, end := context.WithCancel(context.Background())
	w := &World{T: t, Cloud: simulator.New(options), Kube: newAPIServer(), Repair: controller.Fix, Life: life}
	w.Cluster = w.Cloud.BuildCluster(spec)
	w.ClusterID, w.keys = w.Cluster.ID, w.Cloud.Credentials()
	t.Cleanup(func() {
		end()
		w.Kill()
		w.Cloud.ClearFaults()
		// Let the dead process's timers run out, or the bubble cannot end.
		time.Sleep(time.Minute)
		if t.Failed() {
			w.dump()
		}
		require.Empty(t, w.Cloud.Misuses())
	})
	return w
}

func (w *World) dump() {
	for _, event := range w.Kube.Events() {
		w.T.Logf("event %s %s %s: %s", event.InvolvedObject.Name, event.Type, event.Reason, event.Message)
	}
	calls := w.Cloud.Calls().Writes()
	for _, call := range calls[max(len(calls)-200, 0):] {
		w.T.Logf(
			"write %s %s %d %s %.300s",
			call.Time.Format("04:05.0"),
			call.Action,
			call.Status,
			call.ErrorCode,
			call.Body,
		)
	}
}

// UseKeys changes the keys of the running process, and of later ones.
func (w *World) UseKeys(keys simulator.Credentials) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keys = keys
}

// Inventory returns what a process that has just started knows of a cluster in a cloud that the test has built itself.
func Inventory(ctx context.Context, cloud *simulator.Cloud, clusterID string) *inventory.Inventory {
	return (&World{Cloud: cloud, ClusterID: clusterID, keys: cloud.Credentials()}).openInventory(ctx)
}

// openInventory returns what a process or a subcommand starts from. Once ctx ends, nothing more reaches the cloud.
func (w *World) openInventory(ctx context.Context) *inventory.Inventory {
	limits := outscale.DefaultLimits
	limits.WaitMax = Period / 2
	client := outscale.NewClient(outscale.Config{
		Region:      w.Cloud.Region(),
		APIEndpoint: w.Cloud.Endpoints().API,
		LBUEndpoint: w.Cloud.Endpoints().LBU,
		Limits:      limits,
		Transport:   mortalTransport{ctx, w.Cloud.Transport()},
		Credentials: func() outscale.Credentials {
			w.mu.Lock()
			defer w.mu.Unlock()
			return outscale.Credentials(w.keys)
		},
	})
	return inventory.New(ctx, client, cluster.NewIdentity(w.ClusterID), "", inventory.Timing{Period: Period})
}

type mortalTransport struct {
	life context.Context
	next http.RoundTripper
}

func (m mortalTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if m.life.Err() != nil {
		return nil, errors.New("the process is dead")
	}
	return m.next.RoundTrip(req)
}

// Inventory returns what a subcommand starts from.
func (w *World) Inventory() *inventory.Inventory { return w.openInventory(w.Life) }

// Client returns a client of the API server that works as long as the test runs.
func (w *World) Client() kubernetes.Interface { return w.Kube.Client(func() bool { return true }) }

// Launch starts a process that remembers nothing, in place of the last. wire runs before the informers start.
// It returns the process's main loop, or nil if it has started its own.
func (w *World) Launch(wire func(context.Context, controller.Env) (run func())) {
	w.Kill()
	ctx, cancel := context.WithCancel(w.Life)
	kube := w.Kube.Client(func() bool { return ctx.Err() == nil })
	factory := informers.NewSharedInformerFactory(kube, 0)
	run := wire(ctx, controller.NewEnv(w.openInventory(ctx), w.Repair, kube, factory, w.Kube))
	factory.Start(ctx.Done())

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if run != nil {
			run()
		}
	}()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.process, w.stop, w.stopped = ctx, cancel, stopped
}

// Cut ends the process at once. Unlike Kill, it may be called from the simulator's hooks.
func (w *World) Cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stop != nil {
		w.stop()
	}
}

// IsCut reports whether no process runs.
func (w *World) IsCut() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.process == nil || w.process.Err() != nil
}

// Kill ends the process and waits for it.
func (w *World) Kill() {
	w.Cut()
	if w.stopped != nil {
		<-w.stopped
	}
}

// Pass lets virtual time go by.
func (w *World) Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Within fails unless check returns nil before the limit, and returns how long that took.
func (w *World) Within(limit time.Duration, check func() error) time.Duration {
	w.T.Helper()
	start := time.Now()
	for {
		synctest.Wait()
		err := check()
		if err == nil {
			return time.Since(start)
		}
		if time.Since(start) >= limit {
			require.NoError(w.T, err, "after %s", limit)
		}
		time.Sleep(min(max(time.Since(start)/40, 100*time.Millisecond), limit-time.Since(start)))
	}
}
