package e2e

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// electionModes has the flags of our own election, and of the one that the framework holds.
var electionModes = map[string][]string{
	"one Lease":        {"--leader-elect=true"},
	"leader migration": {"--leader-elect=true", "--enable-leader-migration"},
}

// leaselessAPI is a way to the API server that can hide the Leases, so that a leader learns of no successor.
type leaselessAPI struct {
	kubeconfig string
	proxy      *httputil.ReverseProxy

	mu     sync.Mutex
	hiding bool
	// writes are those that came while the Leases were hidden. Events are left out, since a standby writes them too.
	writes []string
}

func (s *scene) newLeaselessAPI() *leaselessAPI {
	s.t.Helper()
	target, err := url.Parse(s.Config.Host)
	s.must(err)
	api := &leaselessAPI{
		kubeconfig: filepath.Join(s.Dir, "leaseless.kubeconfig"),
		proxy:      httputil.NewSingleHostReverseProxy(target),
	}
	api.proxy.Transport, err = rest.TransportFor(s.Config)
	s.must(err)
	server := httptest.NewServer(api)
	s.t.Cleanup(func() {
		server.Listener.Close()
		server.CloseClientConnections()
		server.Close()
	})
	s.must(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"leaseless": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"leaseless": {Cluster: "leaseless"}},
		CurrentContext: "leaseless",
	}, api.kubeconfig))
	return api
}

func (a *leaselessAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isLease := strings.Contains(r.URL.Path, "/leases")
	isEvent := strings.Contains(r.URL.Path, "/events")
	a.mu.Lock()
	hiding := a.hiding
	if hiding && r.Method != http.MethodGet && !isLease && !isEvent {
		a.writes = append(a.writes, r.Method+" "+r.URL.Path)
	}
	a.mu.Unlock()
	if hiding && isLease {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	a.proxy.ServeHTTP(w, r)
}

func (a *leaselessAPI) hideLeases() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hiding = true
}

func (a *leaselessAPI) writesSinceHiding() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.writes)
}

// wakeAndAwaitExit continues a process that was stopped, and expects it to give up.
func (s *scene) wakeAndAwaitExit(process *testbed.Process) testbed.Result {
	s.t.Helper()
	s.must(syscall.Kill(process.PID(), syscall.SIGCONT))
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	result, err := process.Wait(ctx)
	s.must(err)
	require.Equal(s.t, 1, result.ExitCode)
	return result
}

func TestALeaderThatWakesAfterItsLeaseHasExpiredWritesNothing(t *testing.T) {
	t.Parallel()
	for mode, flags := range electionModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testbed.Options{DeclareOnly: true})
			api := s.newLeaselessAPI()
			elected := slices.Concat(flags, []string{
				"--leader-elect-lease-duration=10s",
				"--leader-elect-renew-deadline=8s",
				"--leader-elect-retry-period=500ms",
			})
			frozen := s.start(testbed.Command{Args: slices.Concat(elected, []string{"--kubeconfig=" + api.kubeconfig})})
			nodes := s.joinWorkers(1)
			s.createService("web")
			s.createService("old")
			web := s.awaitLBU("web").Name
			s.awaitReach(web, nodes...)
			s.awaitReach(s.awaitLBU("old").Name, nodes...)
			s.awaitSweeps(3)

			s.must(syscall.Kill(frozen.PID(), syscall.SIGSTOP))
			successor := s.start(testbed.Command{Args: elected})
			ranges := s.Cloud.Ranges()
			strangerGetsIn := func() bool { return s.Cloud.ClientToLoadBalancer(ranges.Client(1), web, 80).Admitted }
			s.editService("web", fromRanges(ranges.ClientRange(0)))
			s.deleteService("old")
			s.await(func() error {
				if strangerGetsIn() {
					return errors.New("the successor has not closed the port")
				}
				return nil
			})
			s.stopCleanly(successor)

			t.Log("Even with current caches, the old leader now has writes to make in the cloud and in Kubernetes.")
			s.Cloud.EditLoadBalancer(web, func(lb *simulator.LoadBalancer) { lb.Backends = nil })
			s.createService("late")
			s.joinWorkers(1)
			api.hideLeases()
			s.Cloud.ResetCalls()
			result := s.wakeAndAwaitExit(frozen)

			assert.NotEmpty(t, s.Cloud.Calls().Of("ReadLoadBalancers"))
			assert.Empty(t, s.Cloud.Calls().Writes())
			assert.Empty(t, api.writesSinceHiding())
			assert.False(t, strangerGetsIn())
			assert.True(t, strings.Contains(result.Stderr, "the write was not sent"), "the log says why")
		})
	}
}

// With so long a Lease, the freeze looks to the process as it does when both of its clocks stood still.
func TestALeaderWhoseClocksShowNoFreezeStopsAtItsNextLookAtTheLease(t *testing.T) {
	t.Parallel()
	for mode, flags := range electionModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testbed.Options{DeclareOnly: true})
			frozen := s.start(testbed.Command{Args: slices.Concat(flags, []string{
				"--leader-elect-lease-duration=2h",
				"--leader-elect-renew-deadline=1h",
				"--leader-elect-retry-period=500ms",
			})})
			s.awaitLog(frozen, `Started "cloud-node-lifecycle-controller"`)

			s.must(syscall.Kill(frozen.PID(), syscall.SIGSTOP))
			takeOver := []byte(`{"spec":{"holderIdentity":"successor"}}`)
			_, err := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).
				Patch(s.ctx, "cloud-controller-manager", types.MergePatchType, takeOver, metav1.PatchOptions{})
			s.must(err)

			require.Contains(t, s.wakeAndAwaitExit(frozen).Stderr, "osc-ccm: the Lease could not be renewed")
			require.Equal(t, "successor", s.leaseHolder())
		})
	}
}
