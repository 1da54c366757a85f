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
func withHeldIP(t *testing.T, test func(w *world, holder simulator.VM)) {
	t.Helper()
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withIP(t, options, func(w *world) {
			w.start()
			test(w, w.planes[1])
		})
	})
}

func TestTheIPStaysOnAHealthyHolderThroughSweepsNodeUpdatesAndRestarts(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		for i := range 10 {
			w.editNode(w.planes[i%3], func(n *v1.Node) { n.Labels["round"] = fmt.Sprint(i) })
			time.Sleep(2 * period)
			w.start()
		}
		require.Empty(w, w.writes())
		require.Equal(w, ids(holder), w.served())
		require.Equal(w, 1, w.gauge(healthyBackends, "ip"))
		require.Equal(w, 2, w.gauge(spareBackends, "ip"))
		for _, c := range w.service().Status.Conditions {
			require.Equal(w, metav1.ConditionTrue, c.Status, c)
		}
	})
}

func TestTheIPMovesOnceWithinFifteenSecondsAndNeverBack(t *testing.T) {
	for name, trouble := range map[string]func(*world, simulator.VM){
		"silent":     func(w *world, vm simulator.VM) { w.say(unreachable, vm) },
		"not ready":  func(w *world, vm simulator.VM) { w.say(notReady, vm) },
		"stopped":    func(w *world, vm simulator.VM) { w.Cloud.StopVM(vm.ID) },
		"terminated": func(w *world, vm simulator.VM) { w.Cloud.TerminateVM(vm.ID) },
		"cordoned":   (*world).cordon,
		"being deleted": func(w *world, vm simulator.VM) {
			w.editNode(vm, func(n *v1.Node) { n.DeletionTimestamp = new(metav1.Now()) })
		},
		"deleted": (*world).deleteNode,
	} {
		t.Run(name, func(t *testing.T) {
			withHeldIP(t, func(w *world, holder simulator.VM) {
				trouble(w, holder)
				w.awaitServed(moveLimit, w.planes[0])

				if name != "terminated" {
					w.Cloud.StartVM(holder.ID)
					w.say(ready, holder)
				}
				time.Sleep(5 * period)
				require.Equal(w, []string{linkIP}, w.writes())
			})
		})
	}
}

func TestTheIPMovesInTimeWheneverTheHolderFails(t *testing.T) {
	var longest time.Duration
	for offset := time.Duration(0); offset < sweep; offset += 700 * time.Millisecond {
		withIP(t, simulator.Options{}, func(w *world) {
			w.start()
			time.Sleep(offset)
			w.say(unreachable, w.planes[1])
			longest = max(longest, w.awaitServed(moveLimit, w.planes[0]))
		})
	}
	t.Log("longest gap:", longest)
}

func TestTwoLostProbesMoveNothing(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		for range 5 {
			w.mu.Lock()
			w.lost[holder.IP()] = failuresToAct - 1
			w.mu.Unlock()
			time.Sleep(period)
		}
		require.Empty(w, w.writes())
	})
}

func TestTheIPStaysWhenAllFailAndTheHolderIsNotTheFirstBack(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.say(notReady, w.planes...)
		time.Sleep(5 * period)
		require.Zero(w, w.gauge(healthyBackends, "ip"))

		w.say(ready, w.planes[0])
		time.Sleep(3 * time.Second)
		w.say(ready, holder)
		time.Sleep(period)
		require.Empty(w, w.writes())
	})
}

func TestAnOutageOfTheCloudMovesNothingEvenIfTheHolderFailsDuringIt(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Hang, simulator.Empty200, simulator.Throttle} {
		withHeldIP(t, func(w *world, holder simulator.VM) {
			w.Cloud.Inject(simulator.Fault{Kind: kind})
			w.say(unreachable, holder)
			time.Sleep(3 * period)
			w.say(ready, holder)
			w.Cloud.ClearFaults()
			time.Sleep(3 * period)

			require.Empty(w, w.writes())
		})
	}
}

func TestAMoveWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	withIP(t, simulator.Options{}, func(w *world) {
		w.start()
		w.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, Action: linkIP})
		w.say(unreachable, w.planes[1])
		time.Sleep(3 * period)

		require.Equal(w, []string{linkIP}, w.writes())
		require.Equal(w, metav1.ConditionTrue, w.condition(conditionRepaired).Status)
	})
}

func TestTheIPGoesToTheNextCandidateIfTheCloudRefusesTheFirst(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.Cloud.Inject(simulator.Fault{Kind: simulator.QuotaExceeded, Action: linkIP, BodyContains: w.planes[0].NICs[0].ID})
		w.say(unreachable, holder)

		w.awaitServed(moveLimit, w.planes[2])
	})
}

func TestAnAnswerWithNoTokenKeepsTheIPButNeverWinsIt(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.say(anonymous, holder)
		time.Sleep(period)
		w.say(anonymous, w.planes...)
		w.say(unreachable, holder)
		time.Sleep(period)

		require.Empty(w, w.writes())
		require.Equal(w, metav1.ConditionFalse, w.condition(conditionFailover).Status)
	})
}

func TestTheIPGoesToACordonedControlPlaneOnlyFromAFailedOne(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		for _, vm := range []simulator.VM{w.planes[0], w.planes[2], holder} {
			w.cordon(vm)
		}
		time.Sleep(period)
		require.Empty(w, w.writes())

		w.say(unreachable, holder)
		w.awaitServed(moveLimit, w.planes[0])
	})
}

func TestALinkLostOnStopAndStartIsRestored(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.say(unreachable, w.planes[0], w.planes[2])
		w.Cloud.StopVM(holder.ID)
		time.Sleep(2 * period)
		w.Cloud.StartVM(holder.ID)

		w.awaitServed(moveLimit, holder)
	})
}

func TestAFormerHolderLosesItsAutoAttachTagAndCannotTakeTheIPBack(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.Cloud.EditVM(holder.ID, func(vm *simulator.VM) { vm.Tags[autoAttachTag] = w.ip.Address.String() })
		time.Sleep(sweep)
		require.Empty(w, w.writes())

		w.Cloud.StopVM(holder.ID)
		time.Sleep(period)
		w.Cloud.StartVM(holder.ID)

		require.Equal(w, w.planes[0].ID, w.holder())
		require.Equal(w, []string{linkIP, "DeleteTags"}, w.writes())
	})
}

func TestAControlPlaneThatCannotCarryTheIPIsSkippedWithTheReason(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		w.Cloud.TerminateVM(w.planes[0].ID)
		w.Cloud.TerminateVM(w.planes[2].ID)
		full := w.publicPlane()
		full.SecondaryIPs = 0
		w.join(full, true)
		w.join(w.Cluster.ControlPlane(0), true)
		w.say(unreachable, holder)
		time.Sleep(2 * sweep)

		require.Empty(w, w.Cloud.Calls().Of(linkIP))
		require.Contains(w, w.condition(conditionFailover).Message, "no free secondary private IP")
		require.Contains(w, w.condition(conditionFailover).Message, "must route to the internet service")

		full.PublicIP = false
		bare := w.join(full, true)
		w.awaitServed(sweep, bare)
	})
}

func TestAMoveLeavesAControlPlanesOwnPublicIPInPlace(t *testing.T) {
	withHeldIP(t, func(w *world, holder simulator.VM) {
		before := w.Cloud.Snapshot().PublicIPs
		w.cordon(holder)
		w.awaitServed(moveLimit, w.planes[0])

		after := w.Cloud.Snapshot().PublicIPs
		delete(before, w.ip.ID)
		delete(after, w.ip.ID)
		require.Equal(w, before, after)
	})
}

func TestAnIPHeldOutsideTheControlPlaneIsNeverTaken(t *testing.T) {
	for name, take := range map[string]func(*world){
		"a worker": func(w *world) { w.Cloud.LinkPublicIP(w.ip.ID, w.worker.ID) },
		"a VM of another Net": func(w *world) {
			w.Cloud.LinkPublicIP(w.ip.ID, w.Cloud.AddVM(w.Cloud.BuildCluster(simulator.ClusterSpec{Name: "other"}).ControlPlane(0)).ID)
		},
		"an LBU": func(w *world) {
			w.Cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "web", SubnetID: w.Cluster.Zones[0].Public.ID, PublicIP: w.ip.Address})
		},
		"a NAT service": func(w *world) {
			w.Cloud.Edit(func(s *simulator.State) { s.NATServices[w.Cluster.Zones[0].NATServiceID].PublicIPID = w.ip.ID })
		},
	} {
		t.Run(name, func(t *testing.T) {
			withHeldIP(t, func(w *world, _ simulator.VM) {
				w.Cloud.UnlinkPublicIP(w.ip.ID)
				take(w)
				time.Sleep(5 * period)

				require.Empty(w, w.writes())
				require.Contains(w, w.condition(conditionRepaired).Message, "never takes an IP from outside")
				require.NotEmpty(w, w.survey().Broken())
			})
		})
	}
}

func TestAnUpgradeMovesTheIPOnceAndLeavesNoGap(t *testing.T) {
	withHeldIP(t, func(w *world, _ simulator.VM) {
		var successors []simulator.VM
		for _, old := range w.planes {
			successors = append(successors, w.join(w.publicPlane(), true))
			time.Sleep(2 * period)
			w.cordon(old)
			for range 100 {
				require.NotEmpty(w, w.served())
				time.Sleep(100 * time.Millisecond)
			}
			w.Cloud.TerminateVM(old.ID)
			w.deleteNode(old)
			require.NotEmpty(w, w.served())
		}
		require.True(w, slices.Contains(ids(successors...), w.holder()))
		require.Equal(w, []string{linkIP}, w.writes())
	})
}

func TestSurveyPlansTheMoveThatTheControllerMakes(t *testing.T) {
	withIP(t, simulator.Options{}, func(w *world) {
		w.flags = []string{"--control-plane-ip=" + w.ip.ID}
		require.Empty(w, w.survey().Broken())
		w.cordon(w.planes[1])
		report := w.survey()
		require.Equal(w, w.ip.Address, report.Endpoint.Address)
		require.Len(w, report.Plan.Steps, 1)

		w.start()
		require.Contains(w, w.eventsOf("Repaired")[0], report.Plan.Steps[0].String())
		address, err := w.options().FloatingIP(w.Life, w.inv)
		require.NoError(w, err)
		require.Equal(w, w.ip.Address, address)
	})
}
