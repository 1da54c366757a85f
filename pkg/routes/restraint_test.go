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
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		all := slices.Clone(c.nodes)
		c.Cloud.ResetCalls()
		for _, n := range all {
			c.DeleteNode(n.name)
			time.Sleep(time.Second)
		}
		time.Sleep(5 * period)
		require.Empty(c, c.Cloud.Calls().Writes())
		events := c.Kube.TakeEvents()
		require.Len(c, events, 1)
		require.Contains(c, events[0], "Warning NoNodesLeft")

		c.start(controller.Fix)
		c.Cloud.TerminateVM(all[2].ID)
		c.forget(all[2])
		time.Sleep(5 * period)
		require.Empty(c, c.routesTo(all[2].pods))
		require.Empty(c, c.blocked())

		c.register(all[1].name, all[1].ProviderID(), all[0].pods.String())
		time.Sleep(period / 2)
		require.NotEmpty(c, c.routesTo(all[0].pods))
		for _, route := range c.routesTo(all[0].pods) {
			require.Equal(c, all[1].ID, route.VMID)
		}
	})
}

func TestTheRouteOfOneDeletedNodeGoesWithinSeconds(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		drained := c.nodes[1]
		c.deleteNode(drained)
		time.Sleep(8 * time.Second)
		require.Empty(c, c.routesTo(drained.pods))
	})
}

func (c *testCluster) networkReason(n node) string {
	for _, condition := range c.Node(n.name).Status.Conditions {
		if condition.Type == v1.NodeNetworkUnavailable {
			return string(condition.Status) + " " + condition.Reason
		}
	}
	return ""
}

func TestANodeIsUnavailableUntilItIsRoutedAndThenCostsNoWrite(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		refusal := c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "CreateRoute"})
		c.start(controller.Fix)
		go c.provider.KeepConditions(c.Life, 10*time.Second)
		c.Pass(time.Second)
		require.Equal(c, "True NoRouteCreated", c.networkReason(c.nodes[0]))

		c.Kube.Intercept(func(clienttesting.Action) error { return errors.New("the API server does not answer") })
		refusal()
		c.Pass(2 * period)
		require.Empty(c, c.blocked())

		c.Kube.Intercept(func(clienttesting.Action) error { return nil })
		c.Pass(10 * time.Second)
		for _, n := range c.nodes {
			require.Equal(c, "False RouteCreated", c.networkReason(n))
		}
		c.Kube.Intercept(func(action clienttesting.Action) error {
			c.Errorf("the API server got %s %s", action.GetVerb(), action.GetResource())
			return nil
		})
		c.Pass(5 * period)
	})
}

func TestRoutesConvergeHoweverSlowTheCloud(t *testing.T) {
	for _, pace := range []time.Duration{2500 * time.Millisecond, 19 * time.Second} {
		withCluster(t, simulator.Options{}, func(c *testCluster) {
			c.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = pace })
			c.joinThree()
			c.start(controller.Fix)
			took := c.Within(50*pace, func() error {
				if blocked := c.blocked(); len(blocked) > 0 {
					return errors.New(blocked[0])
				}
				return nil
			})
			c.Logf("at %s a call, three nodes were routed after %s", pace, took)
		})
	}
}

func TestUnderAMinuteOfLagRoutesConvergeAndThenCostNoWrite(t *testing.T) {
	const lag = time.Minute
	for _, targets := range []simulator.RouteTargets{simulator.VMAndNIC, simulator.VMOnly, simulator.NICOnly} {
		options := simulator.Options{Behavior: simulator.HarshBehavior(), Timing: simulator.Timing{ReadLag: lag}}
		options.Behavior.RouteTargets = targets
		withCluster(t, options, func(c *testCluster) {
			c.joinThree()
			time.Sleep(lag)
			c.start(controller.Fix)
			time.Sleep(3 * lag)
			require.Empty(c, c.blocked())
			counts := c.Cloud.ResetCalls().Writes().Counts()
			require.Equal(
				c,
				[]int{1, 0, 0},
				[]int{counts["CreateSecurityGroup"], counts["UpdateRoute"], counts["DeleteRoute"]},
			)

			// The replacement's Node comes a whole lag before any read shows its VM.
			c.Cloud.TerminateVM(c.nodes[1].ID)
			c.deleteNode(c.nodes[1])
			c.join(c.Cluster.Worker(0), 1)
			// With no sweep beside it, the loop reads VMs every second period.
			time.Sleep(lag + 3*period)
			require.Empty(c, c.blocked())
			time.Sleep(2 * lag)
			c.Cloud.ResetCalls()
			time.Sleep(5 * lag)
			require.Empty(c, c.blocked())
			require.Empty(c, c.Cloud.Calls().Writes())
		})
	}
}

func TestDamageRightAfterARepairIsNotTakenForLag(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		for range 3 {
			c.unroute(c.tableOf(c.nodes[0]), c.nodes[1].pods)
			time.Sleep(period + 5*time.Second)
			require.Empty(c, c.blocked())
		}
	})
}

func TestANodeThatJoinsDuringAPassWhoseFreshReadFailsIsNotTakenForRouted(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		c.Kill()
		c.deleteNode(c.nodes[1]) // The removal of its route needs the fresh read.
		c.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = time.Second })
		restore := c.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadRouteTables", Skip: 1})
		c.launch()
		go c.provider.KeepConditions(c.Life, 10*time.Second)
		c.Pass(time.Second / 2)
		late := c.join(c.Cluster.Worker(0), 3)
		c.Pass(2 * period)
		require.Empty(c, c.routesTo(late.pods))
		require.NotEqual(c, "False RouteCreated", c.networkReason(late))

		restore()
		c.Pass(3 * period)
		require.Empty(c, c.blocked())
		require.Equal(c, "False RouteCreated", c.networkReason(late))
	})
}
