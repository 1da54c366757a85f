package routes_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestDeletingEveryNodeKeepsTheRoutesOfRunningVMsUntilANodeClaimsOne(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		all := slices.Clone(w.nodes)
		w.Cloud.ResetCalls()
		for _, n := range all {
			w.DeleteNode(n.name)
			time.Sleep(time.Second)
		}
		time.Sleep(5 * period)
		require.Empty(w, w.Cloud.Calls().Writes())
		events := w.Kube.TakeEvents()
		require.Len(w, events, 1)
		require.Contains(w, events[0], "Warning NoNodesLeft")

		w.start(controller.Fix)
		w.Cloud.TerminateVM(all[2].ID)
		w.forget(all[2])
		time.Sleep(5 * period)
		require.Empty(w, w.routesTo(all[2].pods))
		require.Empty(w, w.blocked())

		w.register(all[1].name, all[1].ProviderID(), all[0].pods.String())
		time.Sleep(period / 2)
		require.NotEmpty(w, w.routesTo(all[0].pods))
		for _, route := range w.routesTo(all[0].pods) {
			require.Equal(w, all[1].ID, route.VMID)
		}
	})
}

func TestTheRouteOfOneDeletedNodeGoesWithinSeconds(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		drained := w.nodes[1]
		w.deleteNode(drained)
		time.Sleep(8 * time.Second)
		require.Empty(w, w.routesTo(drained.pods))
	})
}

func (w *world) networkReason(n node) string {
	for _, c := range w.Node(n.name).Status.Conditions {
		if c.Type == v1.NodeNetworkUnavailable {
			return string(c.Status) + " " + c.Reason
		}
	}
	return ""
}

func TestANodeIsUnavailableUntilItIsRoutedAndThenCostsNoWrite(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		refusal := w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "CreateRoute"})
		w.start(controller.Fix)
		go w.provider.KeepConditions(w.Life, 10*time.Second)
		w.Pass(time.Second)
		require.Equal(w, "True NoRouteCreated", w.networkReason(w.nodes[0]))

		w.Kube.Intercept(func(clienttesting.Action) error { return errors.New("the API server does not answer") })
		refusal()
		w.Pass(2 * period)
		require.Empty(w, w.blocked())

		w.Kube.Intercept(func(clienttesting.Action) error { return nil })
		w.Pass(10 * time.Second)
		for _, n := range w.nodes {
			require.Equal(w, "False RouteCreated", w.networkReason(n))
		}
		w.Kube.Intercept(func(action clienttesting.Action) error {
			w.Errorf("the API server got %s %s", action.GetVerb(), action.GetResource())
			return nil
		})
		w.Pass(5 * period)
	})
}

func TestRoutesConvergeHoweverSlowTheCloud(t *testing.T) {
	for _, pace := range []time.Duration{2500 * time.Millisecond, 19 * time.Second} {
		inWorld(t, simulator.Options{}, func(w *world) {
			w.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = pace })
			w.joinThree()
			w.start(controller.Fix)
			took := w.Within(50*pace, func() error {
				if blocked := w.blocked(); len(blocked) > 0 {
					return errors.New(blocked[0])
				}
				return nil
			})
			w.Logf("at %s a call, three nodes were routed after %s", pace, took)
		})
	}
}

func TestUnderAMinuteOfLagRoutesConvergeAndThenCostNoWrite(t *testing.T) {
	const lag = time.Minute
	for _, targets := range []simulator.RouteTargets{simulator.VMAndNIC, simulator.VMOnly, simulator.NICOnly} {
		options := simulator.Options{Behavior: simulator.HarshBehavior(), Timing: simulator.Timing{ReadLag: lag}}
		options.Behavior.RouteTargets = targets
		inWorld(t, options, func(w *world) {
			w.joinThree()
			time.Sleep(lag)
			w.start(controller.Fix)
			time.Sleep(3 * lag)
			require.Empty(w, w.blocked())
			counts := w.Cloud.ResetCalls().Writes().Counts()
			require.Equal(w, []int{1, 0, 0}, []int{counts["CreateSecurityGroup"], counts["UpdateRoute"], counts["DeleteRoute"]})

			// The replacement's Node comes a whole lag before any read shows its VM.
			w.Cloud.TerminateVM(w.nodes[1].ID)
			w.deleteNode(w.nodes[1])
			w.join(w.Cluster.Worker(0), 1)
			// With no sweep beside it, the loop reads VMs every second period.
			time.Sleep(lag + 3*period)
			require.Empty(w, w.blocked())
			time.Sleep(2 * lag)
			w.Cloud.ResetCalls()
			time.Sleep(5 * lag)
			require.Empty(w, w.blocked())
			require.Empty(w, w.Cloud.Calls().Writes())
		})
	}
}

func TestDamageRightAfterARepairIsNotTakenForLag(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		for range 3 {
			w.unroute(w.tableOf(w.nodes[0]), w.nodes[1].pods)
			time.Sleep(period + 5*time.Second)
			require.Empty(w, w.blocked())
		}
	})
}

func TestANodeThatJoinsDuringAPassWhoseFreshReadFailsIsNotTakenForRouted(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		w.Kill()
		w.deleteNode(w.nodes[1]) // The removal of its route needs the fresh read.
		w.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = time.Second })
		restore := w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadRouteTables", Skip: 1})
		w.launch()
		go w.provider.KeepConditions(w.Life, 10*time.Second)
		w.Pass(time.Second / 2)
		late := w.join(w.Cluster.Worker(0), 3)
		w.Pass(2 * period)
		require.Empty(w, w.routesTo(late.pods))
		require.NotEqual(w, "False RouteCreated", w.networkReason(late))

		restore()
		w.Pass(3 * period)
		require.Empty(w, w.blocked())
		require.Equal(w, "False RouteCreated", w.networkReason(late))
	})
}
