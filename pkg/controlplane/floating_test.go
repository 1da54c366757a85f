package controlplane

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	linkIP    = "LinkPublicIp"
	moveLimit = 15 * time.Second
)

// withHeldIP runs a test under both extremes of the cloud, with the controller started.
func withHeldIP(t *testing.T, test func(c *testCluster, holder simulator.VM)) {
	t.Helper()
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withIP(t, options, func(c *testCluster) {
			c.start()
			test(c, c.planes[1])
		})
	})
}

func TestTheIPStaysOnAHealthyHolderThroughSweepsNodeUpdatesAndRestarts(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		for i := range 10 {
			c.editNode(c.planes[i%3], func(n *v1.Node) { n.Labels["round"] = fmt.Sprint(i) })
			time.Sleep(2 * period)
			c.start()
		}
		require.Empty(c, c.writes())
		require.Equal(c, ids(holder), c.served())
		require.Equal(c, 1, c.gauge(healthyBackends, "ip"))
		require.Equal(c, 2, c.gauge(spareBackends, "ip"))
		for _, cond := range c.service().Status.Conditions {
			require.Equal(c, metav1.ConditionTrue, cond.Status, cond)
		}
	})
}

func TestTheIPMovesOnceWithinFifteenSecondsAndNeverBack(t *testing.T) {
	for name, trouble := range map[string]func(*testCluster, simulator.VM){
		"silent":     func(c *testCluster, vm simulator.VM) { c.say(unreachable, vm) },
		"not ready":  func(c *testCluster, vm simulator.VM) { c.say(notReady, vm) },
		"stopped":    func(c *testCluster, vm simulator.VM) { c.Cloud.StopVM(vm.ID) },
		"terminated": func(c *testCluster, vm simulator.VM) { c.Cloud.TerminateVM(vm.ID) },
		"cordoned":   (*testCluster).cordon,
		"being deleted": func(c *testCluster, vm simulator.VM) {
			c.editNode(vm, func(n *v1.Node) { n.DeletionTimestamp = new(metav1.Now()) })
		},
		"deleted": (*testCluster).deleteNode,
	} {
		t.Run(name, func(t *testing.T) {
			withHeldIP(t, func(c *testCluster, holder simulator.VM) {
				trouble(c, holder)
				c.awaitServed(moveLimit, c.planes[0])

				if name != "terminated" {
					c.Cloud.StartVM(holder.ID)
					c.say(ready, holder)
				}
				time.Sleep(5 * period)
				require.Equal(c, []string{linkIP}, c.writes())
			})
		})
	}
}

func TestTheIPMovesInTimeWheneverTheHolderFails(t *testing.T) {
	skipIfShort(t)
	var longest time.Duration
	for offset := time.Duration(0); offset < sweep; offset += 700 * time.Millisecond {
		withIP(t, simulator.Options{}, func(c *testCluster) {
			c.start()
			time.Sleep(offset)
			c.say(unreachable, c.planes[1])
			longest = max(longest, c.awaitServed(moveLimit, c.planes[0]))
		})
	}
	t.Log("longest gap:", longest)
}

func TestTwoLostProbesMoveNothing(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		for range 5 {
			c.mu.Lock()
			c.lost[holder.IP()] = failuresToAct - 1
			c.mu.Unlock()
			time.Sleep(period)
		}
		require.Empty(c, c.writes())
	})
}

func TestTheIPStaysWhenAllFailAndTheHolderIsNotTheFirstBack(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		c.say(notReady, c.planes...)
		time.Sleep(5 * period)
		require.Zero(c, c.gauge(healthyBackends, "ip"))

		c.say(ready, c.planes[0])
		time.Sleep(3 * time.Second)
		c.say(ready, holder)
		time.Sleep(period)
		require.Empty(c, c.writes())
	})
}

func TestAnOutageOfTheCloudMovesNothingEvenIfTheHolderFailsDuringIt(t *testing.T) {
	kinds := []simulator.FaultKind{simulator.ServerError, simulator.Hang, simulator.Empty200, simulator.Throttle}
	for _, kind := range kinds {
		withHeldIP(t, func(c *testCluster, holder simulator.VM) {
			c.Cloud.Inject(simulator.Fault{Kind: kind})
			c.say(unreachable, holder)
			time.Sleep(3 * period)
			c.say(ready, holder)
			c.Cloud.ClearFaults()
			time.Sleep(3 * period)

			require.Empty(c, c.writes())
		})
	}
}

func TestAMoveWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	withIP(t, simulator.Options{}, func(c *testCluster) {
		c.start()
		c.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, Action: linkIP})
		c.say(unreachable, c.planes[1])
		time.Sleep(3 * period)

		require.Equal(c, []string{linkIP}, c.writes())
		require.Equal(c, metav1.ConditionTrue, c.condition(conditionRepaired).Status)
	})
}

func TestTheIPGoesToTheNextCandidateIfTheCloudRefusesTheFirst(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		c.Cloud.Inject(
			simulator.Fault{Kind: simulator.QuotaExceeded, Action: linkIP, BodyContains: c.planes[0].NICs[0].ID},
		)
		c.say(unreachable, holder)

		c.awaitServed(moveLimit, c.planes[2])
	})
}

func TestALinkLostOnStopAndStartIsRestored(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		c.say(unreachable, c.planes[0], c.planes[2])
		c.Cloud.StopVM(holder.ID)
		time.Sleep(2 * period)
		c.Cloud.StartVM(holder.ID)

		c.awaitServed(moveLimit, holder)
	})
}

func TestAFormerHolderLosesItsAutoAttachTagAndCannotTakeTheIPBack(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		c.Cloud.EditVM(holder.ID, func(vm *simulator.VM) { vm.Tags[autoAttachTag] = c.ip.Address.String() })
		time.Sleep(sweep)
		require.Empty(c, c.writes())

		c.Cloud.StopVM(holder.ID)
		time.Sleep(period)
		c.Cloud.StartVM(holder.ID)

		require.Equal(c, c.planes[0].ID, c.holder())
		require.Equal(c, []string{linkIP, "DeleteTags"}, c.writes())
	})
}

func TestAControlPlaneThatCannotCarryTheIPIsSkippedWithTheReason(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		c.Cloud.TerminateVM(c.planes[0].ID)
		c.Cloud.TerminateVM(c.planes[2].ID)
		full := c.publicPlane()
		full.SecondaryIPs = 0
		c.join(full, true)
		c.join(c.Cluster.ControlPlane(0), true)
		c.say(unreachable, holder)
		time.Sleep(2 * sweep)

		require.Empty(c, c.Cloud.Calls().Of(linkIP))
		require.Contains(c, c.condition(conditionFailover).Message, "no free secondary private IP")
		require.Contains(c, c.condition(conditionFailover).Message, "must route to the internet service")

		full.PublicIP = false
		bare := c.join(full, true)
		c.awaitServed(sweep, bare)
	})
}

func TestAMoveLeavesAControlPlanesOwnPublicIPInPlace(t *testing.T) {
	withHeldIP(t, func(c *testCluster, holder simulator.VM) {
		before := c.Cloud.Snapshot().PublicIPs
		c.cordon(holder)
		c.awaitServed(moveLimit, c.planes[0])

		after := c.Cloud.Snapshot().PublicIPs
		delete(before, c.ip.ID)
		delete(after, c.ip.ID)
		require.Equal(c, before, after)
	})
}

func TestAnIPHeldOutsideTheControlPlaneIsNeverTaken(t *testing.T) {
	for name, take := range map[string]func(*testCluster){
		"a worker": func(c *testCluster) { c.Cloud.LinkPublicIP(c.ip.ID, c.worker.ID) },
		"a VM of another Net": func(c *testCluster) {
			other := c.Cloud.BuildCluster(simulator.ClusterSpec{Name: "other"})
			c.Cloud.LinkPublicIP(c.ip.ID, c.Cloud.AddVM(other.ControlPlane(0)).ID)
		},
		"an LBU": func(c *testCluster) {
			c.Cloud.AddLoadBalancer(simulator.LoadBalancer{
				Name:     "web",
				SubnetID: c.Cluster.Zones[0].Public.ID,
				PublicIP: c.ip.Address,
			})
		},
		"a NAT service": func(c *testCluster) {
			c.Cloud.Edit(func(s *simulator.State) {
				s.NATServices[c.Cluster.Zones[0].NATServiceID].PublicIPID = c.ip.ID
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withHeldIP(t, func(c *testCluster, _ simulator.VM) {
				c.Cloud.UnlinkPublicIP(c.ip.ID)
				take(c)
				time.Sleep(5 * period)

				require.Empty(c, c.writes())
				require.Contains(c, c.condition(conditionRepaired).Message, "never takes an IP from outside")
				require.NotEmpty(c, c.survey().Broken())
			})
		})
	}
}

func TestAnUpgradeMovesTheIPOnceAndLeavesNoGap(t *testing.T) {
	withHeldIP(t, func(c *testCluster, _ simulator.VM) {
		var successors []simulator.VM
		for _, old := range c.planes {
			successors = append(successors, c.join(c.publicPlane(), true))
			time.Sleep(2 * period)
			c.cordon(old)
			for range 100 {
				require.NotEmpty(c, c.served())
				time.Sleep(100 * time.Millisecond)
			}
			c.Cloud.TerminateVM(old.ID)
			c.deleteNode(old)
			require.NotEmpty(c, c.served())
		}
		require.True(c, slices.Contains(ids(successors...), c.holder()))
		require.Equal(c, []string{linkIP}, c.writes())
	})
}

func TestSurveyPlansTheMoveThatTheControllerMakes(t *testing.T) {
	withIP(t, simulator.Options{}, func(c *testCluster) {
		c.flags = []string{"--control-plane-ip=" + c.ip.ID}
		require.Empty(c, c.survey().Broken())
		c.cordon(c.planes[1])
		report := c.survey()
		require.Equal(c, c.ip.Address, report.Endpoint.Address)
		require.Len(c, report.Plan.Steps, 1)

		c.start()
		require.Contains(c, c.eventsOf("Repaired")[0], report.Plan.Steps[0].String())
		address, err := c.options().FloatingIP(c.Life, c.inv)
		require.NoError(c, err)
		require.Equal(c, c.ip.Address, address)
	})
}
