package model

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"
)

func TestANewLeaderWaitsForTheEndpointsAndLinksNoDrainedNode(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.setEndpoints("web", tc.nodes[1:]...)
		tc.serveWeb(policy(v1.ServiceExternalTrafficPolicyLocal))
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(period, tc.hasBackends("web", tc.nodes[1:]...))
		tc.Pass(period)

		tc.Kube.Intercept(func(action clienttesting.Action) error {
			if action.Matches("list", "endpointslices") {
				return errors.New("the API server is slow to list them")
			}
			return nil
		})
		tc.start()
		tc.Pass(3 * period)
		require.NoError(tc.T, tc.hasBackends("web", tc.nodes[1:]...)())

		tc.Kube.Intercept(func(clienttesting.Action) error { return nil })
		tc.EditNode(tc.nodes[0], cordoned(false))
		tc.Within(4*period, tc.hasBackends("web", tc.nodes...))
	})
}

// The registry is global, so no other test uses this Service's name.
func TestTheCleanUpOfAnOldServiceLeavesTheGaugesOfANewOneWithItsName(t *testing.T) {
	const name = "recreated"
	s := realistic(2)
	s.cloud.Timing.GroupHold = 5 * time.Minute
	run(t, s, func(tc *testCluster) {
		tc.start()
		tc.create(name)
		tc.awaitServing(name)
		oldGroup := tc.ownGroup(name).ID
		tc.delete(name)
		tc.Pass(period)
		tc.edit(name, withFinalizers())
		tc.create(name)
		tc.awaitServing(name)

		// The next reconcile of the new Service would write its gauges again, so they are checked all the time.
		requireGauge := func() {
			inSync := tc.metric("osc_ccm_service_in_sync", map[string]string{"service_name": name})
			require.InDelta(tc.T, 1, inSync, 0)
		}
		_, exists := tc.Cloud.Group(oldGroup)
		require.True(tc.T, exists, "the old clean-up must still be under way")
		for range 6 * 60 {
			tc.Pass(time.Second)
			requireGauge()
		}
		_, exists = tc.Cloud.Group(oldGroup)
		require.False(tc.T, exists, "the old clean-up must have ended")
	})
}
