package routes_test

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestPodsReachEachOtherInEveryTableThatServesANode(t *testing.T) {
	withEveryRouteTarget(t, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		require.Empty(c, c.blocked())

		onMainTable := c.Cluster.Worker(0)
		onMainTable.SubnetID = c.Cloud.AddSubnet(simulator.Subnet{NetID: c.Cluster.NetID}).ID
		onMainTable.ExtraNICs = []simulator.NICSpec{{SubnetID: c.Cluster.Zones[0].Workers.ID}}
		late := c.join(onMainTable, 3)
		time.Sleep(period / 2)
		require.Empty(c, c.blocked())
		require.NoError(c, c.available(late.name, late.pods.String()))
		require.Len(c, c.routesTo(late.pods), 4, "a table that serves no node gets no route")
		require.NotContains(c, fmt.Sprint(c.Kube.TakeEvents()), "Repaired")

		c.Cloud.AddRouteTable(simulator.RouteTable{NetID: c.Cluster.NetID}, onMainTable.SubnetID)
		require.NotEmpty(c, c.blocked())
		time.Sleep(2 * period)
		require.Empty(c, c.blocked())
	})
}

func TestARebootOrAStopCostsNoWrite(t *testing.T) {
	withEveryRouteTarget(t, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		c.Cloud.ResetCalls()
		c.Cloud.RebootVM(c.nodes[0].ID, period)
		c.Cloud.StopVM(c.nodes[1].ID)
		time.Sleep(5 * period)
		c.start(controller.Fix)
		time.Sleep(5 * period)
		require.NoError(c, c.available(c.nodes[1].name, c.nodes[1].pods.String()))
		c.Cloud.StartVM(c.nodes[1].ID)
		time.Sleep(5 * period)
		require.Empty(c, c.Cloud.Calls().Writes().Actions())
		require.Empty(c, c.blocked())
	})
}

func TestAReusedPodCIDREndsOnTheNewVM(t *testing.T) {
	for name, replace := range map[string]func(c *testCluster, old node){
		"while the old VM runs": func(c *testCluster, old node) {
			c.deleteNode(old)
			c.join(c.Cluster.Worker(0), 1)
		},
		"once the old VM is gone": func(c *testCluster, old node) {
			c.Cloud.TerminateVM(old.ID)
			c.deleteNode(old)
			c.join(c.Cluster.Worker(0), 1)
		},
		"before the old Node is deleted": func(c *testCluster, old node) {
			c.join(c.Cluster.Worker(0), 1)
			time.Sleep(time.Second)
			c.Cloud.TerminateVM(old.ID)
			c.deleteNode(old)
		},
		"while the controller is down": func(c *testCluster, old node) {
			c.Kill()
			c.Cloud.TerminateVM(old.ID)
			c.deleteNode(old)
			c.join(c.Cluster.Worker(0), 1)
			c.start(controller.Fix)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEveryRouteTarget(t, func(c *testCluster) {
				c.joinThree()
				c.start(controller.Fix)
				replace(c, c.nodes[1])
				time.Sleep(3 * period)
				require.Empty(c, c.blocked())
				require.NoError(c, c.available(c.nodes[2].name, c.nodes[2].pods.String()))
			})
		})
	}
}

func TestANamesakeIsAvailableOnlyOnceItsOwnRoutesAreThere(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		namesake := c.nodes[1]
		c.deleteNode(namesake)
		namesake.VM = c.Cloud.AddVM(c.Cluster.Worker(0))
		c.register(namesake.name, namesake.ProviderID(), namesake.pods.String())
		c.nodes = append(c.nodes, namesake)
		synctest.Wait()
		require.NoError(c, c.available(namesake.name, namesake.pods.String()))
		require.Empty(c, c.blocked())
	})
}

func TestScaleDownRemovesOnlyRoutesThatAreOurs(t *testing.T) {
	withEveryRouteTarget(t, func(c *testCluster) {
		c.joinThree()
		ranges, table := c.Cloud.Ranges(), c.tableOf(c.nodes[0])
		running, stopped := c.neighbour(), c.neighbour()
		others := []simulator.Route{
			routeTo(running, ranges.PodRange(10)),
			routeTo(stopped, ranges.PodRange(11)),
			{Destination: ranges.PodRange(12), PeeringID: "pcx-00000001"},
			{
				Destination: ranges.PodRange(13),
				NICID:       c.Cloud.AddNIC(simulator.NICSpec{SubnetID: c.Cluster.Zones[0].Workers.ID}).ID,
			},
			routeTo(c.nodes[0].VM, netip.PrefixFrom(ranges.Pods.Addr(), 12).Masked()),
			routeTo(c.nodes[0].VM, ranges.ClientRange(0)),
		}
		c.plant(table, others...)
		c.start(controller.Fix)
		c.Cloud.StopVM(stopped.ID)

		drained := c.nodes[1]
		c.deleteNode(drained)
		time.Sleep(5 * period)
		require.Empty(c, c.routesTo(drained.pods))

		c.Cloud.StartVM(stopped.ID)
		lost := c.nodes[1]
		c.Cloud.TerminateVM(lost.ID)
		c.deleteNode(lost)
		time.Sleep(5 * period)
		require.Empty(c, c.routesTo(lost.pods))
		after, _ := c.Cloud.RouteTable(table)
		require.Subset(c, after.Routes, others)
	})
}

func TestARouteOfAnotherClusterIsNamedAndNotTaken(t *testing.T) {
	withEveryRouteTarget(t, func(c *testCluster) {
		c.joinThree()
		victim, other := c.nodes[1], c.neighbour()
		c.plant(c.tableOf(victim), routeTo(other, victim.pods))
		c.start(controller.Fix)
		time.Sleep(5 * period)
		require.Contains(c, c.routesTo(victim.pods), routeTo(other, victim.pods))
		require.ErrorContains(c, c.available(victim.name, victim.pods.String()), "not of this cluster")
		require.NoError(c, c.available(c.nodes[0].name, c.nodes[0].pods.String()))
	})
}

func TestDamageIsRepairedOrInReportModeOnlyNamed(t *testing.T) {
	for name, damage := range map[string]func(*testCluster){
		"route deleted": func(c *testCluster) { c.unroute(c.tableOf(c.nodes[0]), c.nodes[1].pods) },
		"route turned to another node": func(c *testCluster) {
			c.unroute(c.tableOf(c.nodes[0]), c.nodes[1].pods)
			c.plant(c.tableOf(c.nodes[0]), routeTo(c.nodes[2].VM, c.nodes[1].pods))
		},
		"check turned on": func(c *testCluster) {
			c.Cloud.EditVM(c.nodes[1].ID, func(vm *simulator.VM) { vm.SourceDestCheck = true })
		},
		"group taken off": func(c *testCluster) {
			c.Cloud.EditVM(c.nodes[1].ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = c.Cluster.Worker(0).GroupIDs })
		},
		"rules deleted": func(c *testCluster) {
			group, _ := c.podGroup()
			c.Cloud.EditGroup(group.ID, func(g *simulator.Group) { g.Inbound = nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, simulator.Options{}, func(c *testCluster) {
				c.joinThree()
				c.start(controller.Report)
				require.Empty(c, c.blocked(), "first routes are no repair")
				c.Cloud.ResetCalls()
				damage(c)
				time.Sleep(3 * period)
				require.NotEmpty(c, c.blocked())
				require.Contains(c, fmt.Sprint(c.Kube.TakeEvents()), "--drift-repair=report holds that back")
				require.NoError(
					c,
					c.available(c.nodes[1].name, c.nodes[1].pods.String()),
					"drift must not taint a Node",
				)

				for _, object := range c.Nodes() {
					object.Status.Conditions = []v1.NodeCondition{
						{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"},
					}
					_, err := c.Client().CoreV1().Nodes().UpdateStatus(c.Context(), object, metav1.UpdateOptions{})
					require.NoError(c, err)
				}
				c.start(controller.Report)
				require.Empty(c, c.Cloud.Calls().Writes().Actions())
				c.Kube.TakeEvents()

				c.start(controller.Fix)
				require.Empty(c, c.blocked())
				damage(c)
				time.Sleep(3 * period)
				require.Empty(c, c.blocked())
				events := c.Kube.TakeEvents()
				require.Len(c, events, 2)
				require.Contains(c, events[1], "Normal Repaired")
			})
		})
	}
}

func TestAFullTableIsNamedOnTheNodeAndUsedOnceItHasRoom(t *testing.T) {
	withCluster(t, simulator.Options{Quotas: simulator.Quotas{RoutesPerTable: 4}}, func(c *testCluster) {
		first := c.join(c.Cluster.Worker(0), 0)
		c.join(c.Cluster.Worker(0), 1)
		c.start(controller.Fix)
		third := c.join(c.Cluster.Worker(0), 2)
		time.Sleep(period / 2)
		fourth := c.join(c.Cluster.Worker(0), 3)
		time.Sleep(period / 2)
		c.Cloud.ResetCalls()
		time.Sleep(10 * period)

		require.ErrorContains(c, c.available(third.name, third.pods.String()), "quota of routes per route table")
		require.NoError(c, c.available(first.name, first.pods.String()))
		require.LessOrEqual(c, len(c.Cloud.Calls().Writes()), 10, "one try a period, however many Nodes wait")
		events := c.Kube.TakeEvents()
		require.Len(c, events, 2)
		require.Contains(c, events[0], "Warning RouteTableFull Pods on other nodes may not reach this Node's pods: "+
			"route table "+c.tableOf(third))

		c.deleteNode(first)
		c.deleteNode(fourth)
		time.Sleep(period / 2)
		require.Empty(c, c.blocked())
	})
}

func TestTheFrameworksLoopCostsNoReadAndOursOneAPeriod(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		// The count starts between two passes, after the one that confirms the first writes.
		time.Sleep(period / 2)
		c.Cloud.ResetCalls()
		const periods = 20
		for range 3 * periods {
			require.NoError(c, c.available(c.nodes[0].name, c.nodes[0].pods.String()))
			time.Sleep(period / 3)
		}
		// With no other loop to share them, VMs and groups are read every other period.
		require.Equal(
			c,
			map[string]int{"ReadRouteTables": periods, "ReadVms": periods / 2, "ReadSecurityGroups": periods / 2},
			c.Cloud.Calls().Counts(),
		)
	})
}

func TestThePodsGroupOpensNoMoreThanThePodNetworkNeeds(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		inNet := simulator.Allow(simulator.AnyProtocol, -1, -1, c.Cloud.Ranges().Net)
		for _, id := range []string{c.Cluster.Groups.Node, c.Cluster.Groups.Worker, c.Cluster.Groups.ControlPlane} {
			c.Cloud.EditGroup(id, func(g *simulator.Group) { g.Outbound = inNet })
		}
		c.joinThree()
		before := c.Cloud.Snapshot().Groups
		c.Cloud.SetHooks(simulator.Hooks{After: func(simulator.Call) error {
			verdict := c.Cloud.VMToPublicIP(c.nodes[0].ID, c.Cloud.Ranges().Client(0), 443).Verdict
			assert.Equal(c, simulator.HopGroupsOut, verdict.Hop, "the node must never get a way out to the internet")
			return nil
		}})
		c.start(controller.Fix)

		require.Empty(c, c.blocked())
		require.True(
			c,
			c.Cloud.VMToVM(c.nodes[1].ID, c.nodes[0].ID, simulator.TCP, 9443).OK(),
			"a node's own address reaches the others' pods",
		)
		require.False(c, c.Cloud.VMToVM(c.neighbour().ID, c.nodes[0].ID, simulator.TCP, 9443).OK())
		for id, group := range before {
			require.Equal(c, group, c.Cloud.Snapshot().Groups[id])
		}
		vm, _ := c.Cloud.VM(c.nodes[0].ID)
		require.Subset(c, vm.NICs[0].GroupIDs, c.nodes[0].NICs[0].GroupIDs)
	})
}

func TestNoGroupIsMadeWhereThePodRangeIsAdmitted(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		fromPods := simulator.Allow(simulator.AnyProtocol, -1, -1, c.clusterCIDR())
		c.Cloud.EditGroup(
			c.Cluster.Groups.Node,
			func(g *simulator.Group) { g.Inbound = append(g.Inbound, fromPods...) },
		)
		c.joinThree()
		c.start(controller.Fix)
		require.Empty(c, c.blocked())
		_, made := c.podGroup()
		require.False(c, made)
	})
}

func TestOddNodesHoldBackNoOther(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		ranges := c.Cloud.Ranges()
		c.register("elsewhere", "metal://rack-1", ranges.PodRange(7).String())
		c.register("unknown", "", ranges.PodRange(8).String())
		c.register("outside", c.Cloud.AddVM(c.Cluster.Worker(0)).ProviderID(), ranges.ClientRange(0).String())
		c.register(
			"dual",
			c.Cloud.AddVM(c.Cluster.Worker(0)).ProviderID(),
			"2001:db8::/64",
			ranges.PodRange(9).String(),
		)
		c.register("waiting", c.Cloud.AddVM(c.Cluster.Worker(0)).ProviderID())
		c.start(controller.Fix)

		require.Empty(c, c.blocked())
		require.NoError(c, c.available("elsewhere", ranges.PodRange(7).String()))
		require.NoError(c, c.available("dual", "2001:db8::/64"))
		require.Len(c, c.routesTo(ranges.PodRange(9)), 3)
		require.ErrorContains(c, c.available("unknown", ranges.PodRange(8).String()), "--provider-id")
		require.ErrorContains(c, c.available("outside", ranges.ClientRange(0).String()), "outside --cluster-cidr")
		require.Empty(c, c.routesTo(ranges.ClientRange(0)))
	})
}

func TestRoutesConvergeWhicheverCallFails(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.LostReply, simulator.Empty200} {
		for skip := range 30 {
			t.Run(fmt.Sprint(kind, "/", skip), func(t *testing.T) {
				withCluster(t, simulator.Options{}, func(c *testCluster) {
					c.joinThree()
					c.Cloud.Inject(simulator.Fault{Kind: kind, Skip: skip, Times: 1})
					c.start(controller.Fix)
					time.Sleep(2 * period)
					require.Empty(c, c.blocked())
				})
			})
		}
	}
}

func TestEmptyAnswersRemoveNothing(t *testing.T) {
	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		c.start(controller.Fix)
		c.Cloud.ResetCalls()
		c.Cloud.Inject(simulator.Fault{Kind: simulator.Empty200, Action: "ReadVms"})
		time.Sleep(10 * period)
		_, err := c.provider.ListRoutes(c.Context(), "")
		require.Error(c, err, "so the framework leaves the Nodes' conditions alone")
		require.Empty(c, c.Cloud.Calls().Writes().Actions())
	})
}

func TestABadClusterCIDRIsRefusedWithTheReason(t *testing.T) {
	for value, reason := range map[string]string{
		"2001:db8::/56":               "only IPv4",
		"10.244.0.0":                  "is not a range",
		"10.244.0.0/16,10.245.0.0/16": "too many",
	} {
		_, err := routes.ParseClusterCIDR(value)
		require.ErrorContains(t, err, reason)
	}
	dual, err := routes.ParseClusterCIDR("2001:db8::/56,10.244.0.1/16")
	require.NoError(t, err)
	require.Equal(t, "10.244.0.0/16", dual.String())

	withCluster(t, simulator.Options{}, func(c *testCluster) {
		c.joinThree()
		require.NoError(c, routes.CheckClusterCIDR(c.Context(), c.Inventory(), c.clusterCIDR()))
		err := routes.CheckClusterCIDR(c.Context(), c.Inventory(), c.Cluster.Zones[0].Workers.Range)
		require.ErrorIs(c, err, routes.ErrUnroutable)
		require.ErrorContains(c, err, "overlaps "+c.Cloud.Ranges().Net.String())
	})
}
