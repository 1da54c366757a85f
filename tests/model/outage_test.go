package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (w *world) tells(name, reason string, count int) func() error {
	return func() error {
		if events := w.events(name, reason); len(events) != count {
			return fmt.Errorf("%s has the %s events %q", name, reason, events)
		}
		return nil
	}
}

func TestAnOutageOfOneOfTwentyLBUsIsHeardAndSoIsItsEnd(t *testing.T) {
	s := measured(2)
	s.cloud.Timing.HealthSecond = time.Second
	run(t, s, func(w *world) {
		w.start()
		for i := range 20 {
			w.create(fmt.Sprint("heard", i), ports(80, 443))
		}
		w.Pass(5 * period)
		require.Empty(w.T, w.warnings(), "new backends get their time")

		w.Cloud.ResetCalls()
		for range 300 {
			w.Pass(time.Second)
			require.NotContains(w.T, w.condition("heard7", healthy).Message, "stale")
		}
		require.LessOrEqual(w.T, len(w.Cloud.Calls()), 5*32)

		answer := func(answer simulator.Answer) {
			for _, vm := range w.nodes {
				w.Cloud.SetAnswer(vm, int(w.service("heard7").Spec.Ports[0].NodePort), answer)
			}
		}
		series := map[string]string{"service_name": "heard7"}
		answer(simulator.Silent)
		w.Within(30*time.Second+time.Minute, w.tells("heard7", "NoHealthyBackend", 1))
		require.Contains(w.T, w.events("heard7", "NoHealthyBackend")[0], "first port, 80")
		require.EqualValues(w.T, 1, w.metric("osc_ccm_service_down", series))

		answer(simulator.Answers200)
		w.Within(20*time.Second+time.Minute, w.tells("heard7", "BackendsRecovered", 1))
		require.Zero(w.T, w.metric("osc_ccm_service_down", series))
		require.Len(w.T, w.warnings(), 1)
	})
}

func TestAServiceWithNoReadyEndpointHearsThatThisIsWhy(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.setEndpoints("web", w.nodes[0])
		w.serveWeb(annotated("share", "edge"))
		w.setEndpoints("web")
		w.Within(time.Minute, w.tells("web", "NoHealthyBackend", 1))
		require.Contains(w.T, w.events("web", "NoHealthyBackend")[0], "no ready endpoint")
		w.setEndpoints("web", w.nodes[1])
		w.Within(time.Second, w.tells("web", "BackendsRecovered", 1))
	})
}
