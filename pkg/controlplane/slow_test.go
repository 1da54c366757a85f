package controlplane

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// atEachPace runs a test with calls that take ever more of their 20 s.
func atEachPace(t *testing.T, test func(*testing.T, time.Duration)) {
	t.Helper()
	for _, pace := range []time.Duration{2500 * time.Millisecond, 8 * time.Second, 19 * time.Second} {
		t.Run(pace.String(), func(t *testing.T) { test(t, pace) })
	}
}

func (w *world) slowDown(pace time.Duration) {
	w.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = pace })
}

func TestAStuckControlPlaneIsLinkedAfreshHoweverSlowTheCloud(t *testing.T) {
	atEachPace(t, func(t *testing.T, pace time.Duration) {
		withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
			w.slowDown(pace)
			w.stick(w.planes[0])
			w.start()
			w.Logf("serves after %s", w.awaitServed(4*timeToHealthy+15*pace, w.planes...))

			time.Sleep(10 * period)
			require.Len(w, w.Cloud.Calls().Of(unlink), 1)
			require.Empty(w, w.eventsOf(reasonUnreadable), "a slow answer is an answer")
		})
	})
}

func TestTheIPMovesHoweverSlowTheCloud(t *testing.T) {
	atEachPace(t, func(t *testing.T, pace time.Duration) {
		withIP(t, simulator.Options{}, func(w *world) {
			w.start()
			w.slowDown(pace)
			w.say(unreachable, w.planes[1])
			w.Logf("moved after %s", w.within(period+4*pace, "the IP moves", func() bool { return w.holder() != w.planes[1].ID }))
		})
	})
}

func TestOnePassOfAGuardWaitsForASlowReadOfHealth(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.slowDown(8 * time.Second)
		w.stick(w.planes[0])
		require.ErrorContains(w, w.guard("").Once(w.Life, io.Discard), "DOWN")
	})
}

func TestWithoutAListOfNodesRepairsGoOnAndRemoveNothing(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Kube.Intercept(func(clienttesting.Action) error { return errors.New("the API server does not answer") })
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(w.worker.ID) })
		w.start()
		require.ElementsMatch(w, append(ids(w.planes...), w.worker.ID), w.lbu().BackendIDs())

		w.Kube.Intercept(func(clienttesting.Action) error { return nil })
		w.within(2*sweep, "the worker is unlinked", func() bool { return len(w.lbu().Backends) == len(w.planes) })
	})
}

func (w *world) statuses() map[string]metav1.ConditionStatus {
	statuses := map[string]metav1.ConditionStatus{}
	for _, c := range w.service().Status.Conditions {
		statuses[c.Type] = c.Status
	}
	return statuses
}

func TestInAnOutageOnlyTheConditionsThatRestOnProbesStayTrue(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.Hang, simulator.HTMLPage, simulator.Forbidden} {
		t.Run(kind.String(), func(t *testing.T) {
			withServingLBU(t, func(w *world) {
				healthy := w.statuses()
				w.Cloud.Inject(simulator.Fault{Kind: kind})
				time.Sleep(4 * period)
				for name, status := range w.statuses() {
					require.Equal(w, name == conditionAPIServers || name == conditionReachable, status == metav1.ConditionTrue, name)
				}
				require.Equal(w, metav1.ConditionUnknown, w.condition(conditionReady).Status)

				w.Cloud.ClearFaults()
				time.Sleep(10 * period)
				require.Equal(w, healthy, w.statuses())
			})
		})
	}
}

func TestASurveyReportsWhenHealthCannotBeRead(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadVmsHealth"})
		closeLBU(w)
		report := w.survey()
		require.NotEmpty(w, report.Broken())
		require.Contains(w, report.Warnings[0], "ReadVmsHealth")
	})
}
