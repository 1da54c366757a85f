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

func (c *testCluster) slowDown(pace time.Duration) {
	c.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = pace })
}

func TestAStuckControlPlaneIsLinkedAfreshHoweverSlowTheCloud(t *testing.T) {
	atEachPace(t, func(t *testing.T, pace time.Duration) {
		withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
			c.slowDown(pace)
			c.stick(c.planes[0])
			c.start()
			c.Logf("serves after %s", c.awaitServed(4*timeToHealthy+15*pace, c.planes...))

			time.Sleep(10 * period)
			require.Len(c, c.Cloud.Calls().Of(unlink), 1)
			require.Empty(c, c.eventsOf(reasonUnreadable), "a slow answer is an answer")
		})
	})
}

func TestTheIPMovesHoweverSlowTheCloud(t *testing.T) {
	atEachPace(t, func(t *testing.T, pace time.Duration) {
		withIP(t, simulator.Options{}, func(c *testCluster) {
			c.start()
			c.slowDown(pace)
			c.say(unreachable, c.planes[1])
			c.Logf(
				"moved after %s",
				c.within(period+4*pace, "the IP moves", func() bool { return c.holder() != c.planes[1].ID }),
			)
		})
	})
}

func TestOnePassOfAGuardWaitsForASlowReadOfHealth(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.slowDown(8 * time.Second)
		c.stick(c.planes[0])
		require.ErrorContains(c, c.guard("").Once(c.Life, io.Discard), "DOWN")
	})
}

func TestWithoutAListOfNodesRepairsGoOnAndRemoveNothing(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Kube.Intercept(func(clienttesting.Action) error { return errors.New("the API server does not answer") })
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(c.worker.ID) })
		c.start()
		require.ElementsMatch(c, append(ids(c.planes...), c.worker.ID), c.lbu().BackendIDs())

		c.Kube.Intercept(func(clienttesting.Action) error { return nil })
		c.within(2*sweep, "the worker is unlinked", func() bool { return len(c.lbu().Backends) == len(c.planes) })
	})
}

func (c *testCluster) statuses() map[string]metav1.ConditionStatus {
	statuses := map[string]metav1.ConditionStatus{}
	for _, cond := range c.service().Status.Conditions {
		statuses[cond.Type] = cond.Status
	}
	return statuses
}

func TestInAnOutageOnlyTheConditionsThatRestOnProbesStayTrue(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.Hang, simulator.HTMLPage, simulator.Forbidden} {
		t.Run(kind.String(), func(t *testing.T) {
			withServingLBU(t, func(c *testCluster) {
				healthy := c.statuses()
				c.Cloud.Inject(simulator.Fault{Kind: kind})
				time.Sleep(4 * period)
				for name, status := range c.statuses() {
					require.Equal(
						c,
						name == conditionAPIServers || name == conditionReachable,
						status == metav1.ConditionTrue,
						name,
					)
				}
				require.Equal(c, metav1.ConditionUnknown, c.condition(conditionReady).Status)

				c.Cloud.ClearFaults()
				time.Sleep(10 * period)
				require.Equal(c, healthy, c.statuses())
			})
		})
	}
}

func TestASurveyReportsWhenHealthCannotBeRead(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadVmsHealth"})
		closeLBU(c)
		report := c.survey()
		require.NotEmpty(c, report.Broken())
		require.Contains(c, report.Warnings[0], "ReadVmsHealth")
	})
}
