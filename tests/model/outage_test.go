package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (tc *testCluster) tells(name, reason string, count int) func() error {
	return func() error {
		if events := tc.events(name, reason); len(events) != count {
			return fmt.Errorf("%s has the %s events %q", name, reason, events)
		}
		return nil
	}
}

func TestAnOutageOfOneOfTwentyLBUsIsHeardAndSoIsItsEnd(t *testing.T) {
	s := measured(2)
	s.cloud.Timing.HealthSecond = time.Second
	run(t, s, func(tc *testCluster) {
		tc.start()
		for i := range 20 {
			tc.create(fmt.Sprint("heard", i), ports(80, 443))
		}
		tc.Pass(5 * period)
		require.Empty(tc.T, tc.warnings(), "new backends get their time")

		tc.Cloud.ResetCalls()
		for range 300 {
			tc.Pass(time.Second)
			require.NotContains(tc.T, tc.condition("heard7", healthy).Message, "stale")
		}
		require.LessOrEqual(tc.T, len(tc.Cloud.Calls()), 5*32)

		answer := func(answer simulator.Answer) {
			for _, vm := range tc.nodes {
				tc.Cloud.SetAnswer(vm, int(tc.service("heard7").Spec.Ports[0].NodePort), answer)
			}
		}
		series := map[string]string{"service_name": "heard7"}
		answer(simulator.Silent)
		tc.Within(30*time.Second+time.Minute, tc.tells("heard7", "NoHealthyBackend", 1))
		require.Contains(tc.T, tc.events("heard7", "NoHealthyBackend")[0], "first port, 80")
		require.EqualValues(tc.T, 1, tc.metric("osc_ccm_service_down", series))

		answer(simulator.Answers200)
		tc.Within(20*time.Second+time.Minute, tc.tells("heard7", "BackendsRecovered", 1))
		require.Zero(tc.T, tc.metric("osc_ccm_service_down", series))
		require.Len(tc.T, tc.warnings(), 1)
	})
}

func TestAServiceWithNoReadyEndpointHearsThatThisIsWhy(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.setEndpoints("web", tc.nodes[0])
		tc.serveWeb(annotated("share", "edge"))
		tc.setEndpoints("web")
		tc.Within(time.Minute, tc.tells("web", "NoHealthyBackend", 1))
		require.Contains(tc.T, tc.events("web", "NoHealthyBackend")[0], "no ready endpoint")
		tc.setEndpoints("web", tc.nodes[1])
		tc.Within(time.Second, tc.tells("web", "BackendsRecovered", 1))
	})
}
