package controlplane

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	tagVM       = "CreateTags"
	setDraining = "ModifyLoadBalancerAttributes"
	keepReadyz  = "--control-plane-health-check=readyz"
)

func (c *testCluster) uncordon(vm simulator.VM) {
	c.editNode(vm, func(n *v1.Node) { n.Spec.Unschedulable = false })
}

func (c *testCluster) awaitBackends(limit time.Duration, vms ...simulator.VM) time.Duration {
	c.Helper()
	return c.within(limit, "the backends are as expected", func() bool {
		return slices.Equal(slices.Sorted(slices.Values(c.lbu().BackendIDs())), ids(vms...))
	})
}

func TestALeavingControlPlaneIsOutForAsLongAsAnotherIsUp(t *testing.T) {
	for name, leave := range map[string]func(*testCluster, simulator.VM){
		"cordoned": (*testCluster).cordon,
		"tainted": func(c *testCluster, vm simulator.VM) {
			c.editNode(vm, func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "karpenter.sh/disrupted"}} })
		},
		"being deleted": func(c *testCluster, vm simulator.VM) {
			c.editNode(vm, func(n *v1.Node) { n.DeletionTimestamp = new(metav1.Now()) })
		},
		"deleted": (*testCluster).deleteNode,
	} {
		t.Run(name, func(t *testing.T) {
			withServingLBU(t, func(c *testCluster) {
				leave(c, c.planes[0])
				c.awaitBackends(5*time.Second, c.planes[1:]...)
				c.start()
				time.Sleep(2 * sweep)
				require.Equal(c, []string{tagVM, setDraining, unlink}, c.writes())
				require.Equal(c, metav1.ConditionTrue, c.condition(conditionPathsOpen).Status)

				c.say(unreachable, c.planes[1:]...)
				c.awaitServed(10*time.Second+timeToHealthy, c.planes[0])
				c.say(ready, c.planes[1:]...)
				c.awaitBackends(sweep, c.planes[1:]...)
				require.Empty(c, c.eventsOf(change.ReasonRepaired))
			})
		})
	}
}

func TestWithReadyzAnUnlinkWaitsForNoReload(t *testing.T) {
	options := simulator.Options{Timing: simulator.Timing{Reload: 5 * time.Second}}
	for offset := time.Duration(0); offset < 3*time.Second; offset += time.Second {
		withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
			c.flags = append(c.flags, keepReadyz)
			c.start()
			time.Sleep(sweep + offset)
			c.Cloud.ResetCalls()

			c.cordon(c.planes[0])
			took := c.awaitBackends(1500*time.Millisecond, c.planes[1:]...)
			c.Logf("unlinked %s after the cordon", took)
			require.Equal(c, []string{tagVM, unlink}, c.writes())
		})
	}
}

func TestAnUnlinkFollowsTheReloadThatDrainingCauses(t *testing.T) {
	const reload = 4 * time.Second
	options := simulator.Options{Timing: simulator.Timing{Reload: reload}}
	withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
		c.start()
		c.cordon(c.planes[0])
		c.awaitBackends(2*reload, c.planes[1:]...)

		calls := c.Cloud.Calls()
		require.GreaterOrEqual(c, calls.Of(unlink)[0].Time.Sub(calls.Of(setDraining)[0].Time), reload)
		require.True(c, c.lbu().Draining)
		require.Equal(c, minDraining, c.lbu().DrainTimeout)
	})
}

func TestNoTroubleWithTheTagOrWithDrainingKeepsALeavingControlPlaneLinked(t *testing.T) {
	for _, action := range []string{tagVM, setDraining, "DescribeLoadBalancerAttributes"} {
		for kind, limit := range map[simulator.FaultKind]time.Duration{
			simulator.Forbidden: 5 * time.Second,
			simulator.Busy:      controller.UnlinkPatience + 10*time.Second,
		} {
			t.Run(action+"/"+kind.String(), func(t *testing.T) {
				withServingLBU(t, func(c *testCluster) {
					c.Cloud.Inject(simulator.Fault{Kind: kind, Action: action})
					c.cordon(c.planes[0])
					c.awaitBackends(limit, c.planes[1:]...)
				})
			})
		}
	}
}

func TestGuardsLeaveALeavingControlPlaneOutUntilItIsNeeded(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
			g := c.guard(c.planes[0].ID)
			go g.Run(c.Life)
			c.start()
			c.cordon(c.planes[0])
			c.awaitBackends(10*time.Second, c.planes[1:]...)
			c.Kill()

			// The guard learns of the unlink before it has read the tag.
			time.Sleep(options.Timing.ReadLag)
			require.NoError(c, g.reconciler.observer.inv.Read(c.Life, inventory.LBUs, inventory.Fresh))
			time.Sleep(2 * sweep)
			require.Empty(c, c.Cloud.Calls().Of(link))

			c.say(unreachable, c.planes[1:]...)
			c.awaitServed(sweep, c.planes[0])
		})
	})
}

func TestAnUncordonedControlPlaneIsLinkedAtOnceAndGuardedAgain(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.cordon(c.planes[0])
		c.awaitBackends(5*time.Second, c.planes[1:]...)
		c.uncordon(c.planes[0])
		c.awaitBackends(2*time.Second, c.planes...)
		require.Empty(c, c.eventsOf(change.ReasonRepaired))

		c.Kill()
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(c.planes[0].ID) })
		go c.guard("").Run(c.Life)
		c.awaitBackends(sweep, c.planes...)
	})
}

func TestTheReadyzCheckIsKeptUnlessAnonymousProbesAreRefused(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		awaitCheck := func(limit time.Duration, want string) {
			c.Helper()
			c.within(limit, "the check is "+want, func() bool {
				return c.lbu().Check.Protocol+c.lbu().Check.Path == want
			})
		}
		original := c.lbu().Check
		c.flags = append(c.flags, keepReadyz)
		c.start()
		awaitCheck(time.Second, "HTTPS/readyz")

		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Check = original })
		awaitCheck(sweep, "HTTPS/readyz")

		c.say(anonymous, c.planes...)
		awaitCheck(5*time.Second, "TCP")
		time.Sleep(time.Second)
		require.Contains(c, c.condition(conditionNoWarnings).Message, "allow anonymous requests for /readyz")

		c.say(ready, c.planes...)
		awaitCheck(5*time.Second, "HTTPS/readyz")
	})
}

func TestWithoutReadsOfHealthAControlPlaneStaysUntilTheNextHasPassedItsChecks(t *testing.T) {
	withLBU(t, simulator.Options{Behavior: simulator.HarshBehavior()}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.AllowOnly(outscaleccm.V1Policy...)
		c.say(unreachable, c.planes[1:]...)
		c.start()
		c.cordon(c.planes[0])
		time.Sleep(2 * sweep)

		c.say(ready, c.planes[1])
		for end := time.Now().Add(sweep); time.Now().Before(end); time.Sleep(time.Second) {
			require.NotEmpty(c, c.served(), "the backends are %v", c.lbu().Backends)
		}
		c.awaitBackends(sweep, c.planes[1:]...)
	})
}

func TestALeavingControlPlaneIsUnlinkedAlthoughReadsOfHealthFail(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Hang} {
		t.Run(kind.String(), func(t *testing.T) {
			withServingLBU(t, func(c *testCluster) {
				c.Cloud.Inject(simulator.Fault{Kind: kind, Action: "ReadVmsHealth"})
				c.cordon(c.planes[0])
				c.Logf("unlinked %s after the cordon", c.awaitBackends(2*time.Minute, c.planes[1:]...))
			})
		})
	}
}

func TestWithoutReadsOfHealthANewLeaderLeavesALeavingControlPlaneOut(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.AllowOnly(outscaleccm.V1Policy...)
		c.start()
		c.cordon(c.planes[0])
		c.awaitBackends(2*sweep, c.planes[1:]...)

		c.start()
		time.Sleep(2 * sweep)
		require.Empty(c, c.Cloud.Calls().Of(link))
	})
}
