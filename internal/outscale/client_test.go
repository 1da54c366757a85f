package outscale

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// seconds returns how much virtual time f takes.
func seconds(f func()) float64 {
	start := time.Now()
	f()
	return time.Since(start).Seconds()
}

func TestAListHasAllItsPagesOrNone(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{Behavior: simulator.Behavior{PageSize: 2}})
		for range 4 {
			w.cloud.AddVM(w.demo.Worker(0))
		}
		w.cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage, Skip: 1, Times: 1})
		vms, err := w.ReadVMs(t.Context(), cluster.NetID(w.demo.NetID))
		require.NoError(t, err)
		assert.Len(t, vms, 5)

		w.cloud.Inject(simulator.Fault{Kind: simulator.Empty200, Skip: 2})
		vms, err = w.ReadVMs(t.Context(), "")
		require.Error(t, err)
		assert.Empty(t, vms)
	})
}

func TestPagesThatGoInACircleEnd(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		for _, token := range []string{"YQ==", "Yg==", "YQ=="} {
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply(`"Vms":[],"NextPageToken":"` + token + `",`).send)
		}
		_, err := client.ReadVMs(t.Context(), "")
		assert.ErrorContains(t, err, "repeats a page")
	})
}

func TestVMsAreReadByIDInBatchesAndNeverWithAnEmptyFilter(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		vms, err := w.ReadVMsByID(t.Context(), nil)
		require.NoError(t, err)
		assert.Empty(t, vms)
		assert.Empty(t, w.cloud.Calls())

		var ids []cluster.VMID
		for i := range 200 {
			ids = append(ids, cluster.VMID(fmt.Sprintf("i-ffff%04x", i)))
		}
		vms, err = w.ReadVMsByID(t.Context(), append(ids, cluster.VMID(w.vm.ID)))
		require.NoError(t, err)
		assert.Len(t, vms, 1)
		assert.Len(t, w.cloud.Calls(), 3)
	})
}

func TestOnlyThrottledCallsAndFailedReadsAreRetried(t *testing.T) {
	for _, tt := range []struct {
		fault         simulator.FaultKind
		reads, writes bool
	}{
		{simulator.Throttle, true, true},
		{simulator.ServerError, true, false},
		{simulator.HTMLPage, true, false},
		{simulator.Hang, true, false},
		{simulator.LostReply, true, false},
		{simulator.QuotaExceeded, false, false},
		{simulator.Busy, false, false},
	} {
		for kind, call := range operations {
			bubble(t, tt.fault.String()+"/"+kind, func(t *testing.T) {
				w := newSimulatedAccount(t, simulator.Options{})
				w.cloud.Inject(simulator.Fault{Kind: tt.fault, Times: 2})
				err := call(t.Context(), w.Client)
				if tt.writes || tt.reads && strings.HasSuffix(kind, "read") {
					require.NoError(t, err)
					assert.Len(t, w.cloud.Calls(), 3)
				} else {
					require.Error(t, err)
					assert.Len(t, w.cloud.Calls(), 1)
				}
			})
		}
	}
}

func TestACallToASilentAPIEndsWithoutADeadlineFromItsCaller(t *testing.T) {
	for _, retries := range []int{0, 5} {
		bubble(t, fmt.Sprint(retries, " retries"), func(t *testing.T) {
			w := newSimulatedAccount(t, simulator.Options{})
			w.limits.Retries = retries
			w.cloud.Inject(simulator.Fault{Kind: simulator.Hang})
			took := seconds(func() { assert.Equal(t, Transient, ClassOf(readELB(t.Context(), w.Client))) })
			assert.Len(t, w.cloud.Calls(), retries+1)
			assert.Less(t, took, float64(retries+1)*30)
		})
	}
}

// burst makes n calls at once, spread over both APIs.
func (w *simulatedAccount) burst(t *testing.T, n int) *sync.WaitGroup {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { assert.NoError(t, []operation{readOAPI, readELB}[i%2](t.Context(), w.Client)) })
	}
	return &calls
}

func TestBothAPIsShareOneRateAndUrgentCallsGoFirst(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		total := seconds(func() {
			backlog := w.burst(t, 50)
			synctest.Wait()
			assert.Less(t, seconds(func() { require.NoError(t, writeOAPI(Urgent(t.Context()), w.Client)) }), 0.5)
			backlog.Wait()
		})
		assert.InDelta(t, 10, total, 0.1, "51 calls at 5 a second")
	})
}

func TestTheRateFallsUnderThrottlingAndRecovers(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		w := newSimulatedAccount(t, simulator.Options{})
		tenCalls := func() float64 {
			return seconds(func() {
				for range 10 {
					_ = readOAPI(WithoutRetries(t.Context()), w.Client)
				}
			})
		}
		stop := w.cloud.Inject(simulator.Fault{Kind: simulator.Throttle})
		tenCalls()
		assert.InDelta(t, 10, tenCalls(), 0.5)
		stop()
		tenCalls()
		assert.InDelta(t, 2, tenCalls(), 0.1)
	})
}
