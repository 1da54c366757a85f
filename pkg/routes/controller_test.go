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
	inEveryWorld(t, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		require.Empty(w, w.blocked())

		onMainTable := w.Cluster.Worker(0)
		onMainTable.SubnetID = w.Cloud.AddSubnet(simulator.Subnet{NetID: w.Cluster.NetID}).ID
		onMainTable.ExtraNICs = []simulator.NICSpec{{SubnetID: w.Cluster.Zones[0].Workers.ID}}
		late := w.join(onMainTable, 3)
		time.Sleep(period / 2)
		require.Empty(w, w.blocked())
		require.NoError(w, w.available(late.name, late.pods.String()))
		require.Len(w, w.routesTo(late.pods), 4, "a table that serves no node gets no route")
		require.NotContains(w, fmt.Sprint(w.Kube.TakeEvents()), "Repaired")

		w.Cloud.AddRouteTable(simulator.RouteTable{NetID: w.Cluster.NetID}, onMainTable.SubnetID)
		require.NotEmpty(w, w.blocked())
		time.Sleep(2 * period)
		require.Empty(w, w.blocked())
	})
}

func TestARebootOrAStopCostsNoWrite(t *testing.T) {
	inEveryWorld(t, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		w.Cloud.ResetCalls()
		w.Cloud.RebootVM(w.nodes[0].ID, period)
		w.Cloud.StopVM(w.nodes[1].ID)
		time.Sleep(5 * period)
		w.start(controller.Fix)
		time.Sleep(5 * period)
		require.NoError(w, w.available(w.nodes[1].name, w.nodes[1].pods.String()))
		w.Cloud.StartVM(w.nodes[1].ID)
		time.Sleep(5 * period)
		require.Empty(w, w.Cloud.Calls().Writes().Actions())
		require.Empty(w, w.blocked())
	})
}

func TestAReusedPodCIDREndsOnTheNewVM(t *testing.T) {
	for name, replace := range map[string]func(w *world, old node){
		"while the old VM runs": func(w *world, old node) {
			w.deleteNode(old)
			w.join(w.Cluster.Worker(0), 1)
		},
		"once the old VM is gone": func(w *world, old node) {
			w.Cloud.TerminateVM(old.ID)
			w.deleteNode(old)
			w.join(w.Cluster.Worker(0), 1)
		},
		"before the old Node is deleted": func(w *world, old node) {
			w.join(w.Cluster.Worker(0), 1)
			time.Sleep(time.Second)
			w.Cloud.TerminateVM(old.ID)
			w.deleteNode(old)
		},
		"while the controller is down": func(w *world, old node) {
			w.Kill()
			w.Cloud.TerminateVM(old.ID)
			w.deleteNode(old)
			w.join(w.Cluster.Worker(0), 1)
			w.start(controller.Fix)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryWorld(t, func(w *world) {
				w.joinThree()
				w.start(controller.Fix)
				replace(w, w.nodes[1])
				time.Sleep(3 * period)
				require.Empty(w, w.blocked())
				require.NoError(w, w.available(w.nodes[2].name, w.nodes[2].pods.String()))
			})
		})
	}
}

func TestANamesakeIsAvailableOnlyOnceItsOwnRoutesAreThere(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		namesake := w.nodes[1]
		w.deleteNode(namesake)
		namesake.VM = w.Cloud.AddVM(w.Cluster.Worker(0))
		w.register(namesake.name, namesake.ProviderID(), namesake.pods.String())
		w.nodes = append(w.nodes, namesake)
		synctest.Wait()
		require.NoError(w, w.available(namesake.name, namesake.pods.String()))
		require.Empty(w, w.blocked())
	})
}

func TestScaleDownRemovesOnlyRoutesThatAreOurs(t *testing.T) {
	inEveryWorld(t, func(w *world) {
		w.joinThree()
		ranges, table := w.Cloud.Ranges(), w.tableOf(w.nodes[0])
		running, stopped := w.neighbour(), w.neighbour()
		others := []simulator.Route{
			routeTo(running, ranges.PodRange(10)),
			routeTo(stopped, ranges.PodRange(11)),
			{Destination: ranges.PodRange(12), PeeringID: "pcx-00000001"},
			{Destination: ranges.PodRange(13), NICID: w.Cloud.AddNIC(simulator.NICSpec{SubnetID: w.Cluster.Zones[0].Workers.ID}).ID},
			routeTo(w.nodes[0].VM, netip.PrefixFrom(ranges.Pods.Addr(), 12).Masked()),
			routeTo(w.nodes[0].VM, ranges.ClientRange(0)),
		}
		w.plant(table, others...)
		w.start(controller.Fix)
		w.Cloud.StopVM(stopped.ID)

		drained := w.nodes[1]
		w.deleteNode(drained)
		time.Sleep(5 * period)
		require.Empty(w, w.routesTo(drained.pods))

		w.Cloud.StartVM(stopped.ID)
		lost := w.nodes[1]
		w.Cloud.TerminateVM(lost.ID)
		w.deleteNode(lost)
		time.Sleep(5 * period)
		require.Empty(w, w.routesTo(lost.pods))
		after, _ := w.Cloud.RouteTable(table)
		require.Subset(w, after.Routes, others)
	})
}

func TestARouteOfAnotherClusterIsNamedAndNotTaken(t *testing.T) {
	inEveryWorld(t, func(w *world) {
		w.joinThree()
		victim, other := w.nodes[1], w.neighbour()
		w.plant(w.tableOf(victim), routeTo(other, victim.pods))
		w.start(controller.Fix)
		time.Sleep(5 * period)
		require.Contains(w, w.routesTo(victim.pods), routeTo(other, victim.pods))
		require.ErrorContains(w, w.available(victim.name, victim.pods.String()), "not of this cluster")
		require.NoError(w, w.available(w.nodes[0].name, w.nodes[0].pods.String()))
	})
}

func TestDamageIsRepairedOrInReportModeOnlyNamed(t *testing.T) {
	for name, damage := range map[string]func(*world){
		"route deleted": func(w *world) { w.unroute(w.tableOf(w.nodes[0]), w.nodes[1].pods) },
		"route turned to another node": func(w *world) {
			w.unroute(w.tableOf(w.nodes[0]), w.nodes[1].pods)
			w.plant(w.tableOf(w.nodes[0]), routeTo(w.nodes[2].VM, w.nodes[1].pods))
		},
		"check turned on": func(w *world) { w.Cloud.EditVM(w.nodes[1].ID, func(vm *simulator.VM) { vm.SourceDestCheck = true }) },
		"group taken off": func(w *world) {
			w.Cloud.EditVM(w.nodes[1].ID, func(vm *simulator.VM) { vm.NICs[0].GroupIDs = w.Cluster.Worker(0).GroupIDs })
		},
		"rules deleted": func(w *world) {
			group, _ := w.podGroup()
			w.Cloud.EditGroup(group.ID, func(g *simulator.Group) { g.Inbound = nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, simulator.Options{}, func(w *world) {
				w.joinThree()
				w.start(controller.Report)
				require.Empty(w, w.blocked(), "first routes are no repair")
				w.Cloud.ResetCalls()
				damage(w)
				time.Sleep(3 * period)
				require.NotEmpty(w, w.blocked())
				require.Contains(w, fmt.Sprint(w.Kube.TakeEvents()), "--drift-repair is report")
				require.NoError(w, w.available(w.nodes[1].name, w.nodes[1].pods.String()), "drift must not taint a Node")

				for _, object := range w.Nodes() {
					object.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"}}
					_, err := w.Client().CoreV1().Nodes().UpdateStatus(w.Context(), object, metav1.UpdateOptions{})
					require.NoError(w, err)
				}
				w.start(controller.Report)
				require.Empty(w, w.Cloud.Calls().Writes().Actions())
				w.Kube.TakeEvents()

				w.start(controller.Fix)
				require.Empty(w, w.blocked())
				damage(w)
				time.Sleep(3 * period)
				require.Empty(w, w.blocked())
				events := w.Kube.TakeEvents()
				require.Len(w, events, 2)
				require.Contains(w, events[1], "Normal Repaired")
			})
		})
	}
}

func TestAFullTableIsNamedOnTheNodeAndUsedOnceItHasRoom(t *testing.T) {
	inWorld(t, simulator.Options{Quotas: simulator.Quotas{RoutesPerTable: 4}}, func(w *world) {
		first := w.join(w.Cluster.Worker(0), 0)
		w.join(w.Cluster.Worker(0), 1)
		w.start(controller.Fix)
		third := w.join(w.Cluster.Worker(0), 2)
		time.Sleep(period / 2)
		fourth := w.join(w.Cluster.Worker(0), 3)
		time.Sleep(period / 2)
		w.Cloud.ResetCalls()
		time.Sleep(10 * period)

		require.ErrorContains(w, w.available(third.name, third.pods.String()), "quota of routes per route table")
		require.NoError(w, w.available(first.name, first.pods.String()))
		require.LessOrEqual(w, len(w.Cloud.Calls().Writes()), 10, "one try a period, however many Nodes wait")
		events := w.Kube.TakeEvents()
		require.Len(w, events, 2)
		require.Contains(w, events[0], "Warning RouteTableFull route table "+w.tableOf(third))

		w.deleteNode(first)
		w.deleteNode(fourth)
		time.Sleep(period / 2)
		require.Empty(w, w.blocked())
	})
}

func TestTheFrameworksLoopCostsNoReadAndOursOneAPeriod(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		// The count starts between two passes, after the one that confirms the first writes.
		time.Sleep(period / 2)
		w.Cloud.ResetCalls()
		const periods = 20
		for range 3 * periods {
			require.NoError(w, w.available(w.nodes[0].name, w.nodes[0].pods.String()))
			time.Sleep(period / 3)
		}
		// With no other loop to share them, VMs and groups are read every other period.
		require.Equal(w, map[string]int{"ReadRouteTables": periods, "ReadVms": periods / 2, "ReadSecurityGroups": periods / 2}, w.Cloud.Calls().Counts())
	})
}

func TestThePodsGroupOpensNoMoreThanThePodNetworkNeeds(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		inNet := simulator.Allow(simulator.AnyProtocol, -1, -1, w.Cloud.Ranges().Net)
		for _, id := range []string{w.Cluster.Groups.Node, w.Cluster.Groups.Worker, w.Cluster.Groups.ControlPlane} {
			w.Cloud.EditGroup(id, func(g *simulator.Group) { g.Outbound = inNet })
		}
		w.joinThree()
		before := w.Cloud.Snapshot().Groups
		w.Cloud.SetHooks(simulator.Hooks{After: func(simulator.Call) error {
			verdict := w.Cloud.VMToPublicIP(w.nodes[0].ID, w.Cloud.Ranges().Client(0), 443).Verdict
			assert.Equal(w, simulator.HopGroupsOut, verdict.Hop, "the node must never get a way out to the internet")
			return nil
		}})
		w.start(controller.Fix)

		require.Empty(w, w.blocked())
		require.True(w, w.Cloud.VMToVM(w.nodes[1].ID, w.nodes[0].ID, simulator.TCP, 9443).OK(), "a node's own address reaches the others' pods")
		require.False(w, w.Cloud.VMToVM(w.neighbour().ID, w.nodes[0].ID, simulator.TCP, 9443).OK())
		for id, group := range before {
			require.Equal(w, group, w.Cloud.Snapshot().Groups[id])
		}
		vm, _ := w.Cloud.VM(w.nodes[0].ID)
		require.Subset(w, vm.NICs[0].GroupIDs, w.nodes[0].NICs[0].GroupIDs)
	})
}

func TestNoGroupIsMadeWhereThePodRangeIsAdmitted(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		fromPods := simulator.Allow(simulator.AnyProtocol, -1, -1, w.clusterCIDR())
		w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) { g.Inbound = append(g.Inbound, fromPods...) })
		w.joinThree()
		w.start(controller.Fix)
		require.Empty(w, w.blocked())
		_, made := w.podGroup()
		require.False(w, made)
	})
}

func TestOddNodesHoldBackNoOther(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		ranges := w.Cloud.Ranges()
		w.register("elsewhere", "metal://rack-1", ranges.PodRange(7).String())
		w.register("unknown", "", ranges.PodRange(8).String())
		w.register("outside", w.Cloud.AddVM(w.Cluster.Worker(0)).ProviderID(), ranges.ClientRange(0).String())
		w.register("dual", w.Cloud.AddVM(w.Cluster.Worker(0)).ProviderID(), "2001:db8::/64", ranges.PodRange(9).String())
		w.register("waiting", w.Cloud.AddVM(w.Cluster.Worker(0)).ProviderID())
		w.start(controller.Fix)

		require.Empty(w, w.blocked())
		require.NoError(w, w.available("elsewhere", ranges.PodRange(7).String()))
		require.NoError(w, w.available("dual", "2001:db8::/64"))
		require.Len(w, w.routesTo(ranges.PodRange(9)), 3)
		require.ErrorContains(w, w.available("unknown", ranges.PodRange(8).String()), "--provider-id")
		require.ErrorContains(w, w.available("outside", ranges.ClientRange(0).String()), "outside --cluster-cidr")
		require.Empty(w, w.routesTo(ranges.ClientRange(0)))
	})
}

func TestRoutesConvergeWhicheverCallFails(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.LostReply, simulator.Empty200} {
		for skip := range 30 {
			t.Run(fmt.Sprint(kind, "/", skip), func(t *testing.T) {
				inWorld(t, simulator.Options{}, func(w *world) {
					w.joinThree()
					w.Cloud.Inject(simulator.Fault{Kind: kind, Skip: skip, Times: 1})
					w.start(controller.Fix)
					time.Sleep(2 * period)
					require.Empty(w, w.blocked())
				})
			})
		}
	}
}

func TestEmptyAnswersRemoveNothing(t *testing.T) {
	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		w.start(controller.Fix)
		w.Cloud.ResetCalls()
		w.Cloud.Inject(simulator.Fault{Kind: simulator.Empty200, Action: "ReadVms"})
		time.Sleep(10 * period)
		_, err := w.provider.ListRoutes(w.Context(), "")
		require.Error(w, err, "so the framework leaves the Nodes' conditions alone")
		require.Empty(w, w.Cloud.Calls().Writes().Actions())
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

	inWorld(t, simulator.Options{}, func(w *world) {
		w.joinThree()
		require.NoError(w, routes.CheckClusterCIDR(w.Context(), w.Inventory(), w.clusterCIDR()))
		err := routes.CheckClusterCIDR(w.Context(), w.Inventory(), w.Cluster.Zones[0].Workers.Range)
		require.ErrorIs(w, err, routes.ErrUnroutable)
		require.ErrorContains(w, err, "overlaps "+w.Cloud.Ranges().Net.String())
	})
}
