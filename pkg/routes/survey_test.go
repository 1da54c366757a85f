package routes_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestSurveyShowsTheControllersPlanAndWritesNothing(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		before, err := routes.Survey(c.Context(), c.Inventory(), c.clusterCIDR(), c.Nodes())
		require.NoError(c, err)
		require.Empty(c, c.Cloud.Calls().Writes().Actions())
		c.start(controller.Fix)
		require.Len(c, before.Plan.Entries(), len(c.Cloud.Calls().Writes()))

		after, err := routes.Survey(c.Context(), c.Inventory(), c.clusterCIDR(), c.Nodes())
		require.NoError(c, err)
		require.Empty(c, after.Plan.Entries())
		blind, err := routes.Survey(c.Context(), c.Inventory(), c.clusterCIDR(), nil)
		require.NoError(c, err)
		require.Empty(c, blind.Plan.Entries())
		require.Len(c, blind.Paths, 3)
	})
}

func (c *testCluster) cleanUp() {
	time.Sleep(period)
	inv := c.Inventory()
	leftovers, err := routes.Leftovers(c.Context(), inv, c.clusterCIDR(), nil)
	require.NoError(c, err)
	run := change.NewApplier(inv).Start("cleanup", &change.Retries{})
	run.Apply(c.Context(), leftovers, true)
	require.NoError(c, run.Finish().Err())
}

func TestLeftoversOfARunningClusterAreOnlyDeadRoutes(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		c.Kill()
		lost, asleep := c.nodes[1], c.nodes[2]
		c.Cloud.TerminateVM(lost.ID)
		c.Cloud.StopVM(asleep.ID)
		c.forget(lost)
		c.cleanUp()
		require.Empty(c, c.routesTo(lost.pods))
		c.Cloud.StartVM(asleep.ID)
		require.Empty(c, c.blocked())
	})
}

func TestLeftoversOfADeadClusterAreAllItsRoutesAndItsGroup(t *testing.T) {
	for _, keepOne := range []bool{false, true} {
		withEveryRouteTarget(t, func(c *testCluster) {
			c.joinThree()
			neighbours := routeTo(c.neighbour(), c.Cloud.Ranges().PodRange(10))
			c.plant(c.tableOf(c.nodes[0]), neighbours)
			elsewhere := simulator.Route{Destination: c.Cloud.Ranges().PodRange(11), VMID: "i-0000dead"}
			c.plant(c.Cloud.AddNet(nil).MainRouteTableID, elsewhere)
			c.start(controller.Fix)
			c.Kill()
			for i, n := range c.nodes {
				if keepOne && i == 0 {
					c.Cloud.StopVM(n.ID)
				} else {
					c.Cloud.TerminateVM(n.ID)
				}
			}
			c.cleanUp()
			for _, n := range c.nodes {
				require.Empty(c, c.routesTo(n.pods))
			}
			_, left := c.podGroup()
			require.False(c, left)
			require.Len(c, c.routesTo(neighbours.Destination), 1)
			require.Len(c, c.routesTo(elsewhere.Destination), 1)
		})
	}
}
