package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
)

func TestABareKeyInTheNodeLabelsMatchesAnyValue(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		public := inproc.Labelled("tier", "public")
		east := tc.join(tc.Cluster.Worker(0), public, inproc.Labelled("edge", "east"))
		empty := tc.join(tc.Cluster.Worker(0), public, inproc.Labelled("edge", ""))
		tc.join(tc.Cluster.Worker(0), public)
		tc.join(tc.Cluster.Worker(0), inproc.Labelled("edge", "east"))
		tc.create("web", keyed("aws-load-balancer-target-node-labels", "edge,tier=public"))
		tc.start()
		tc.Within(ample, func() error { return tc.reaches("web", east, empty) })
	})
}

func TestNoLBUIsMadeWhileItsTypeIsInDoubt(t *testing.T) {
	for cause, doubt := range map[string]serviceEdit{
		"contradicts aws-load-balancer-scheme": both(
			annotated("internal", "false"),
			keyed("aws-load-balancer-scheme", "internal"),
		),
		"external": keyed("aws-load-balancer-type", "external"),
		"nlb-ip":   keyed("aws-load-balancer-type", "nlb-ip"),
	} {
		t.Run(cause, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.create("web", doubt)
				tc.start()
				tc.awaitRefusal("web", "InvalidService", cause)
				tc.Pass(2 * period)
				require.Empty(tc.T, tc.Cloud.Calls().Of("CreateLoadBalancer"))
			})
		})
	}
}
