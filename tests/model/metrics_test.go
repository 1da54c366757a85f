package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// metric sums the series of a counter or a gauge that have these labels.
func (tc *testCluster) metric(name string, labels map[string]string) (sum float64) {
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(tc.T, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name && testutil.LabelsMatch(series, labels) {
				sum += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	return sum
}

// The registry is global, so this test is not parallel, and looks at changes.
func TestMetricsFollowRepairsHealthOrphansAndSweeps(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		change := func(name string, labels map[string]string) func() float64 {
			before := tc.metric(name, labels)
			return func() float64 { return tc.metric(name, labels) - before }
		}
		up, down := change(
			"osc_ccm_backends",
			map[string]string{"health": "up"},
		), change(
			"osc_ccm_backends",
			map[string]string{"health": "down"},
		)
		outOfSync := change("osc_ccm_services_out_of_sync", nil)
		repairs := change("osc_ccm_repairs_total", map[string]string{"kind": "link-backends"})
		throttled := change("osc_ccm_api_calls_total", map[string]string{"action": "ReadVms", "outcome": "throttled"})
		sweepAge := func() time.Duration {
			return time.Since(time.Unix(int64(tc.metric("osc_ccm_last_sweep_timestamp_seconds", nil)), 0))
		}

		tc.serveWeb()
		tc.create("bad", annotated("healthcheck-interval", "3"))
		damages["a dropped backend"](tc)
		tc.Cloud.StopVM(tc.nodes[2])
		tc.Pass(5 * time.Minute)
		require.Equal(tc.T, []float64{2, 1, 1, 1}, []float64{up(), down(), outOfSync(), repairs()})
		require.LessOrEqual(tc.T, sweepAge(), period+time.Second)

		lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.Throttle})
		tc.Pass(5 * time.Minute)
		require.Positive(tc.T, throttled())
		require.GreaterOrEqual(tc.T, sweepAge(), 5*time.Minute)
		lift()

		tc.delete("bad")
		tc.Kube.LoseService(metav1.NamespaceDefault, "web")
		tc.Pass(3 * period)
		require.Equal(tc.T, []float64{0, 0, 0}, []float64{up(), down(), outOfSync()})
		require.InDelta(tc.T, 1, tc.metric("osc_ccm_orphans", map[string]string{"kind": "lbu"}), 0)
	})
}
