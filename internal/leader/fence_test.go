package leader

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	coordination "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

const renewDeadline = 10 * time.Second

// fencedElector makes an elector's requests, and also answers them in place of an API server.
type fencedElector struct {
	*testing.T
	fence  *fence
	leases coordinationclient.LeaseInterface
	// leading ends when the fence calls stepDown.
	leading context.Context

	// These decide the next reply.
	holder  string
	status  int
	latency time.Duration
}

func withFencedElector(t *testing.T, test func(*fencedElector)) {
	synctest.Test(t, func(t *testing.T) {
		leading, stepDown := context.WithCancelCause(t.Context())
		e := &fencedElector{T: t, fence: newFence(stepDown), leading: leading, holder: "a", status: http.StatusOK}
		kubeconfig := e.fence.reportRenewals(&rest.Config{Host: "http://127.0.0.1:1", Transport: e}, renewDeadline)
		e.leases = kubernetes.NewForConfigOrDie(kubeconfig).CoordinationV1().Leases(metav1.NamespaceSystem)
		test(e)
	})
}

func (e *fencedElector) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(e.latency)
	reply := httptest.NewRecorder()
	reply.Header().Set("Content-Type", "application/json")
	reply.WriteHeader(e.status)
	err := json.NewEncoder(reply).Encode(coordination.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: path.Base(req.URL.Path)},
		Spec:       coordination.LeaseSpec{HolderIdentity: &e.holder},
	})
	return reply.Result(), err
}

func (e *fencedElector) renew(name string) error {
	lease := &coordination.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := e.leases.Update(e.Context(), lease, metav1.UpdateOptions{})
	return err
}

func (e *fencedElector) read(name string) error {
	_, err := e.leases.Get(e.Context(), name, metav1.GetOptions{})
	return err
}

func TestARenewalCountsFromWhenItWasSentAndOnlyIfItSucceeds(t *testing.T) {
	withFencedElector(t, func(e *fencedElector) {
		e.latency = renewDeadline - time.Second
		require.NoError(e, e.renew("main"))
		require.NoError(e, e.fence.check())

		e.latency = 0
		time.Sleep(time.Second)
		require.NoError(e, e.read("main"))
		e.status = http.StatusConflict
		require.Error(e, e.renew("main"))
		require.ErrorContains(e, e.fence.check(), "has not renewed the Lease main for over 10s")
	})
}

func TestALeaderThatNobodyReplacedWritesAgainOnceItHasRenewed(t *testing.T) {
	withFencedElector(t, func(e *fencedElector) {
		require.NoError(e, e.renew("main"))
		time.Sleep(time.Hour)
		require.NoError(e, e.read("main"))
		require.Error(e, e.fence.check())

		require.NoError(e, e.renew("main"))
		require.NoError(e, e.fence.check())
		require.NoError(e, e.leading.Err())
	})
}

func TestEitherClockClosesTheFence(t *testing.T) {
	withFencedElector(t, func(e *fencedElector) {
		recent := time.Now()
		old := recent.Add(-renewDeadline)
		for _, sentAt := range []instant{{monotonic: old, wall: recent}, {monotonic: recent, wall: old}} {
			e.fence.recordRenewal("main", renewal{sentAt: sentAt, validFor: renewDeadline})
			require.Error(e, e.fence.check())
		}
	})
}

func TestBothLeasesOfAMigrationMustBeRenewed(t *testing.T) {
	withFencedElector(t, func(e *fencedElector) {
		require.NoError(e, e.renew("main"))
		require.NoError(e, e.renew("migration"))
		time.Sleep(renewDeadline)
		require.NoError(e, e.renew("main"))
		require.ErrorContains(e, e.fence.check(), "Lease migration")
	})
}

func TestALeaseThatWasInOtherHandsEndsTheLeadForGood(t *testing.T) {
	for _, holder := range []string{"b", ""} {
		withFencedElector(t, func(e *fencedElector) {
			e.holder = holder
			require.NoError(e, e.read("main"), "a standby sees other holders all the time")
			e.holder = "a"
			require.NoError(e, e.renew("main"))

			e.holder = holder
			require.ErrorIs(e, e.read("main"), ErrLeaseLost)
			require.ErrorIs(e, context.Cause(e.leading), ErrLeaseLost)
			e.holder = "a"
			require.NoError(e, e.renew("main"))
			require.ErrorIs(e, e.fence.check(), ErrLeaseLost)
		})
	}
}
