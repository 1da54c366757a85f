package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	mu     sync.Mutex
	hiding bool
	// writes are those that came while the Leases were hidden. Events are left out, since a standby writes them too.
	writes []string
}

func (a *leaselessAPI) handle(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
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
	apiServer.ServeHTTP(w, r)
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

// renewalPeriod is how long an elector waits after one renewal before it starts the next.
const renewalPeriod = 2 * time.Second

// freezeBetweenRenewals stops a leader that runs with -v=5, at a moment when it renews no Lease. A renewal that is
// frozen has missed its deadline when the process wakes, which then exits before its controllers can try a write.
func (s *scene) freezeBetweenRenewals(leader *testbed.Process) {
	s.t.Helper()
	leases, err := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem).
		List(s.ctx, metav1.ListOptions{LabelSelector: "!apiserver.kubernetes.io/identity"})
	s.must(err)
	require.NotEmpty(s.t, leases.Items)
	renewals := func() int { return strings.Count(leader.Logs(), "Successfully renewed lease") }

	s.await(func() error {
		start := time.Now()
		goal := renewals() + len(leases.Items)
		s.await(func() error {
			if missing := goal - renewals(); missing > 0 {
				return fmt.Errorf("%d renewals are still to come", missing)
			}
			return nil
		})
		s.must(syscall.Kill(leader.PID(), syscall.SIGSTOP))
		// Each Lease was renewed after start, so none is due yet. The rest of the period is for the signal to arrive.
		if time.Since(start) < renewalPeriod*3/4 {
			return nil
		}
		s.must(syscall.Kill(leader.PID(), syscall.SIGCONT))
		// Start the next try at any point of the period, and not always just after the same renewal.
		time.Sleep(rand.N(renewalPeriod))
		return errors.New("the next renewal may have begun")
	})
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
			api := &leaselessAPI{}
			elected := slices.Concat(flags, []string{
				"--leader-elect-lease-duration=10s",
				"--leader-elect-renew-deadline=8s",
				"--leader-elect-retry-period=" + renewalPeriod.String(),
			})
			frozen := s.start(testbed.Command{Args: slices.Concat(elected, []string{"-v=5", s.proxyAPI(api.handle)})})
			nodes := s.joinWorkers(1)
			s.createService("web")
			s.createService("old")
			web := s.awaitLBU("web").Name
			s.awaitReach(web, nodes...)
			s.awaitReach(s.awaitLBU("old").Name, nodes...)
			s.awaitSweeps(3)

			s.freezeBetweenRenewals(frozen)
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
