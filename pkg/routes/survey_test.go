package routes_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestSurveyShowsTheControllersPlanAndWritesNothing(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		before, err := routes.Survey(w.Context(), w.Inventory(), w.clusterCIDR(), w.Nodes())
		require.NoError(w, err)
		require.Empty(w, w.Cloud.Calls().Writes().Actions())
		w.start(controller.Fix)
		require.Len(w, before.Plan.Entries(), len(w.Cloud.Calls().Writes()))

		after, err := routes.Survey(w.Context(), w.Inventory(), w.clusterCIDR(), w.Nodes())
		require.NoError(w, err)
		require.Empty(w, after.Plan.Entries())
		blind, err := routes.Survey(w.Context(), w.Inventory(), w.clusterCIDR(), nil)
		require.NoError(w, err)
		require.Empty(w, blind.Plan.Entries())
		require.Len(w, blind.Paths, 3)
	})
}

func (w *world) cleanUp() {
	time.Sleep(period)
	inv := w.Inventory()
	leftovers, err := routes.Leftovers(w.Context(), inv, w.clusterCIDR(), nil)
	require.NoError(w, err)
	require.NoError(w, change.NewApplier(inv).Converge(w.Context(), change.Work{
		Plan: func() change.Plan { return leftovers }, Refresh: func(context.Context) error { return nil },
	}).Err())
}

func TestLeftoversOfARunningClusterAreOnlyDeadRoutes(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		w.Kill()
		lost, asleep := w.nodes[1], w.nodes[2]
		w.Cloud.TerminateVM(lost.ID)
		w.Cloud.StopVM(asleep.ID)
		w.forget(lost)
		w.cleanUp()
		require.Empty(w, w.routesTo(lost.pods))
		w.Cloud.StartVM(asleep.ID)
		require.Empty(w, w.blocked())
	})
}

func TestLeftoversOfADeadClusterAreAllItsRoutesAndItsGroup(t *testing.T) {
	for _, keepOne := range []bool{false, true} {
		inEveryWorld(t, func(w *world) {
			w.joinThree()
			neighbours := routeTo(w.neighbour(), w.Cloud.Ranges().PodRange(10))
			w.plant(w.tableOf(w.nodes[0]), neighbours)
			elsewhere := simulator.Route{Destination: w.Cloud.Ranges().PodRange(11), VMID: "i-0000dead"}
			w.plant(w.Cloud.AddNet(nil).MainRouteTableID, elsewhere)
			w.start(controller.Fix)
			w.Kill()
			for i, n := range w.nodes {
				if keepOne && i == 0 {
					w.Cloud.StopVM(n.ID)
				} else {
					w.Cloud.TerminateVM(n.ID)
				}
			}
			w.cleanUp()
			for _, n := range w.nodes {
				require.Empty(w, w.routesTo(n.pods))
			}
			_, left := w.podGroup()
			require.False(w, left)
			require.Len(w, w.routesTo(neighbours.Destination), 1)
			require.Len(w, w.routesTo(elsewhere.Destination), 1)
		})
	}
}
