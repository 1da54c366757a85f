package controlplane

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	link   = "LinkLoadBalancerBackendMachines"
	unlink = "UnlinkLoadBalancerBackendMachines"
	// timeToHealthy is that of Cluster API v1's check.
	timeToHealthy = 20 * time.Second
)

func withServingLBU(t *testing.T, test func(*world)) {
	t.Helper()
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.start()
		test(w)
	})
}

func (w *world) gauge(vec *metrics.GaugeVec, mode string) int {
	value, err := testutil.GetGaugeMetricValue(vec.WithLabelValues(mode))
	require.NoError(w, err)
	return int(value)
}

func (w *world) stick(vms ...simulator.VM) {
	w.editLBU(func(lb *simulator.LoadBalancer) {
		for i, b := range lb.Backends {
			if slices.Contains(ids(vms...), b.VMID) {
				lb.Backends[i].Stuck, lb.Backends[i].Health = true, simulator.Down
			}
		}
	})
}

func TestANewControlPlaneIsLinkedOnceItAnswersEvenWithNoNodeAndNoTag(t *testing.T) {
	for _, layout := range []simulator.Layout{simulator.ClusterAPIv0, simulator.ClusterAPIv1} {
		for o, links := range map[outcome]bool{ready: true, anonymous: true, notReady: false, untrusted: false, unreachable: false} {
			t.Run(fmt.Sprint(layout, "/", o), func(t *testing.T) {
				withLBU(t, simulator.Options{}, simulator.ClusterSpec{Layout: layout}, func(w *world) {
					w.start()
					spec := w.Cluster.ControlPlane(0)
					spec.Tags, spec.TagNodeName = nil, false
					vm := w.boot(spec, true)
					w.say(o, vm)
					time.Sleep(sweep)

					require.Equal(w, links, slices.Contains(w.lbu().BackendIDs(), vm.ID))
				})
			})
		}
	}
}

func TestAControlPlaneKnownOnlyByItsNodeIsLinked(t *testing.T) {
	withServingLBU(t, func(w *world) {
		spec := w.Cluster.ControlPlane(0)
		spec.Tags, spec.GroupIDs = nil, []string{w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID}).ID}
		w.planes = append(w.planes, w.join(spec, true))

		w.within(sweep+2*timeToHealthy, "every path works", w.works)
	})
}

func TestAnotherClusterInTheNetIsLeftAlone(t *testing.T) {
	withServingLBU(t, func(w *world) {
		tags := simulator.Tags{"OscK8sClusterID/another": "owned", "OscK8sRole/controlplane": ""}
		group := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Tags: tags})
		w.boot(simulator.VMSpec{NICSpec: simulator.NICSpec{SubnetID: w.Cluster.Zones[0].ControlPlane.ID, GroupIDs: []string{group.ID}}, Tags: tags}, true)
		w.Cloud.AddLoadBalancer(simulator.LoadBalancer{
			Name: "other-k8s", SubnetID: w.Cluster.Zones[0].Public.ID, Tags: simulator.Tags{"Name": "other-k8s-5c1e7d20-43aa-4f0b-9d61-ffffffffffff"},
		})
		time.Sleep(2 * sweep)

		require.Empty(w, w.writes())
		require.Equal(w, metav1.ConditionTrue, w.condition(conditionReady).Status)
	})
}

func TestAServicesLBUIsNeverTakenForTheEndpoint(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "web", SubnetID: w.Cluster.Zones[0].Public.ID, Tags: w.Cluster.Tags("OscK8sService", "web")})
		w.flags = []string{"--control-plane-lb=web"}
		w.start()

		require.Empty(w, w.writes())
		require.Contains(w, w.condition(conditionReady).Message, "belongs to a Service")
	})
}

func TestAListenerOnAnotherFrontPortIsFollowed(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Listeners[0].Port = 443 })
		w.start()

		require.Equal(w, ids(w.planes...), w.Cloud.VMToLoadBalancer(w.worker.ID, w.Cluster.KubeAPI, 443).VMs)
		require.Equal(w, "443", w.service().Annotations[annotationPrefix+"port"])
	})
}

func TestARetiringControlPlaneIsLinkedOnlyWhenNoOtherIsUp(t *testing.T) {
	for name, retire := range map[string]func(*world, simulator.VM){
		"cordoned": (*world).cordon,
		"being deleted": func(w *world, vm simulator.VM) {
			w.editNode(vm, func(n *v1.Node) { n.DeletionTimestamp = new(metav1.Now()) })
		},
		"deleted": (*world).deleteNode,
	} {
		t.Run(name, func(t *testing.T) {
			withServingLBU(t, func(w *world) {
				retire(w, w.planes[0])
				time.Sleep(sweep)
				w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(w.planes[0].ID) })
				time.Sleep(2 * sweep)
				require.Empty(w, w.writes())
				require.Equal(w, metav1.ConditionTrue, w.condition(conditionPathsOpen).Status)

				w.say(unreachable, w.planes[1:]...)
				w.awaitServed(10*time.Second+timeToHealthy, w.planes[0])
			})
		})
	}
}

func TestABackendThatIsOnlyDownOrStoppedStaysLinked(t *testing.T) {
	withServingLBU(t, func(w *world) {
		w.say(unreachable, w.planes[0])
		w.Cloud.StopVM(w.planes[1].ID)
		w.deleteNode(w.planes[1])
		time.Sleep(20 * period)

		require.Empty(w, w.writes())
		require.Equal(w, 1, w.gauge(healthyBackends, "lbu"))
		require.Contains(w, w.condition(conditionAPIServers).Message, w.planes[1].ID+" is stopped")
	})
}

func TestABackendThatIsGoneIsUnlinkedButNeverTheLast(t *testing.T) {
	for _, vanishes := range []bool{false, true} {
		options := simulator.Options{Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers, TerminatedVanishes: vanishes}}
		withLBU(t, options, simulator.ClusterSpec{}, func(w *world) {
			w.start()
			for _, vm := range w.planes {
				w.Cloud.TerminateVM(vm.ID)
			}
			time.Sleep(5 * period)
			require.Len(w, w.lbu().Backends, 1)

			successor := w.boot(w.Cluster.ControlPlane(0), true)
			time.Sleep(sweep)
			require.Equal(w, ids(successor), w.lbu().BackendIDs())
		})
	}
}

func TestAWorkerIsUnlinkedAndAStrangerIsNot(t *testing.T) {
	withServingLBU(t, func(w *world) {
		stranger := w.Cloud.AddVM(simulator.VMSpec{NICSpec: simulator.NICSpec{SubnetID: w.Cluster.Zones[0].Workers.ID}})
		w.editLBU(func(lb *simulator.LoadBalancer) {
			lb.Backends = append(lb.Backends, simulator.UpBackends(w.worker.ID, stranger.ID)...)
		})
		time.Sleep(2 * sweep)

		require.ElementsMatch(w, append(ids(w.planes...), stranger.ID), w.lbu().BackendIDs())
		require.Contains(w, w.condition(conditionNoWarnings).Message, stranger.ID)
	})
}

func TestEveryControlPlaneServesAgainAfterAStopAndAStart(t *testing.T) {
	for _, fate := range []simulator.StoppedBackend{simulator.BackendKept, simulator.BackendDropped, simulator.BackendStuck} {
		kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
			options.Behavior.StoppedBackend = fate
			withLBU(t, options, simulator.ClusterSpec{}, func(w *world) {
				w.start()
				for _, vm := range w.planes {
					w.Cloud.StopVM(vm.ID)
					time.Sleep(2 * period)
					w.Cloud.StartVM(vm.ID)
					w.awaitServed(4*timeToHealthy, w.planes...)
				}
				require.Equal(w, fate == simulator.BackendKept, len(w.writes()) == 0)
			})
		})
	}
}

func TestStuckBackendsAreLinkedAfreshOneAtATimeAfterTwiceTheTimeToHealthy(t *testing.T) {
	withServingLBU(t, func(w *world) {
		last := time.Now()
		w.stick(w.planes...)
		w.awaitServed(8*period, w.planes...)

		writes := w.Cloud.Calls().Writes()
		require.Equal(w, []string{unlink, link, unlink, link, unlink, link}, writes.Actions())
		for pair := range slices.Chunk(writes, 2) {
			require.GreaterOrEqual(w, pair[0].Time.Sub(last), 2*timeToHealthy)
			require.Less(w, pair[1].Time.Sub(pair[0].Time), time.Second)
			last = pair[0].Time
		}
	})
}

func TestTheOnlyBackendIsLinkedAfreshEvenIfTheLinkFailsAtFirst(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.TerminateVM(w.planes[1].ID)
		w.Cloud.TerminateVM(w.planes[2].ID)
		w.stick(w.planes[0])
		w.Cloud.Inject(simulator.Fault{Kind: simulator.Busy, Action: link, Times: 2})
		w.start()

		w.awaitServed(4*timeToHealthy, w.planes[0])
	})
}

func TestABackendThatStaysDownIsLinkedAfreshOnlyOnceInACoolDown(t *testing.T) {
	withServingLBU(t, func(w *world) {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Check.Protocol, lb.Check.Path = "HTTPS", "/readyz" })
		w.Cloud.SetAnswer(w.planes[0].ID, apiPort, simulator.Accepts)
		time.Sleep(2 * controller.RelinkCoolDown)

		require.Equal(w, []string{unlink, link, unlink, link}, w.writes())
	})
}

func TestAFailureWithEveryHopOpenIsReportedWithEvidenceAndChangesNothing(t *testing.T) {
	withServingLBU(t, func(w *world) {
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unresponsive = true })
		time.Sleep(10 * period)

		c := w.condition(conditionReachable)
		require.Equal(w, reasonUnexplained, c.Reason)
		for _, fact := range []string{w.Cluster.NetID, w.lbu().DNSName, w.Cluster.Zones[0].NATServiceID, w.Cluster.Zones[0].NATAddress.String(), w.planes[0].ID} {
			require.Contains(w, c.Message, fact)
		}
		require.Len(w, w.eventsOf(reasonUnexplained), 1)
		require.Equal(w, 1, w.gauge(unexplainedFailure, "lbu"))
		require.Empty(w, w.writes())

		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unresponsive = false })
		time.Sleep(10 * time.Second)
		require.Equal(w, metav1.ConditionTrue, w.condition(conditionReady).Status)
		require.Zero(w, w.gauge(unexplainedFailure, "lbu"))
	})
}

func TestARepairLandsWithinFiveSecondsOfDetectionBehindABacklog(t *testing.T) {
	for name, c := range map[string]struct {
		damage  func(*world)
		shownBy string
	}{
		"backend": {func(w *world) { w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil }) }, "ReadLoadBalancers"},
		"rule":    {func(w *world) { closeLBU(w) }, "ReadSecurityGroups"},
	} {
		var longest time.Duration
		for offset := time.Duration(0); offset < sweep; offset += 2 * time.Second {
			withServingLBU(t, func(w *world) {
				time.Sleep(offset)
				for range 50 {
					go func() {
						for w.Life.Err() == nil {
							_, _ = w.inv.Client.ReadAttributes(w.Life, "demo-k8s")
						}
					}()
				}
				time.Sleep(time.Second)
				damaged := time.Now()
				c.damage(w)
				w.within(sweep, "requests are let in and led on", func() bool { return w.reach().Admitted && len(w.lbu().Backends) == 3 })

				calls := w.Cloud.Calls().Where(func(call simulator.Call) bool { return call.Time.After(damaged.Add(-latency)) })
				require.NotEmpty(w, calls.Of("DescribeLoadBalancerAttributes"))
				longest = max(longest, time.Since(calls.Of(c.shownBy)[0].Time))
			})
		}
		t.Logf("%s: repaired at most %s after the read that showed it", name, longest)
		require.Less(t, longest, 5*time.Second, name)
	}
}

func TestAtRestOnlyHealthIsReadBesideTheSweepAndNothingIsWritten(t *testing.T) {
	withServingLBU(t, func(w *world) {
		const periods = 10
		w.Kube.Intercept(func(action clienttesting.Action) error {
			w.Errorf("the API server got %s %s", action.GetVerb(), action.GetResource())
			return nil
		})
		w.Cloud.ResetCalls()
		for range periods {
			began := time.Now()
			require.NoError(w, w.inv.Read(w.Life, network.PathKinds, inventory.Fresh))
			time.Sleep(period - time.Since(began))
		}

		for action, count := range w.Cloud.Calls().Counts() {
			require.LessOrEqual(w, count, periods, action)
		}
	})
}

func TestAnOutageOfTheCloudRemovesNothingAndRepairsResumeAfterIt(t *testing.T) {
	for _, kind := range simulator.FaultKinds() {
		t.Run(kind.String(), func(t *testing.T) {
			withServingLBU(t, func(w *world) {
				w.Cloud.Inject(simulator.Fault{Kind: kind})
				w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(w.planes[0].ID) })
				time.Sleep(4 * period)
				require.Equal(w, "CloudUnreadable", w.condition(conditionRepaired).Reason)
				require.Empty(w, w.writes())

				w.Cloud.ClearFaults()
				w.awaitServed(10*period, w.planes...)
			})
		})
	}
}

func TestANarrowPolicyStillLetsBackendsBeLinkedAndNamesWhatIsMissing(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.AllowOnly("ReadVms", "ReadSubnets", "ReadLoadBalancers", "ReadSecurityGroups", link)
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
		w.start()

		w.awaitServed(sweep, w.planes...)
		require.Contains(w, w.condition(conditionRepaired).Message, "lack the action")
		require.Zero(w, w.Cloud.Lockouts())
	})
}

func TestARefusedRepairIsReportedAndNotHammered(t *testing.T) {
	withServingLBU(t, func(w *world) {
		w.Cloud.Inject(simulator.Fault{Kind: simulator.QuotaExceeded, Action: "CreateSecurityGroup"})
		closeLBU(w)
		w.Cloud.ResetCalls()
		time.Sleep(10 * period)

		require.Contains(w, w.condition(conditionRepaired).Message, "a quota is exhausted")
		require.LessOrEqual(w, len(w.writes()), 12)
		require.Less(w, len(w.Cloud.Calls()), 130)
		require.Len(w, w.eventsOf("RepairFailed"), 1)
	})
}

func TestRepairsGoOnWhileTheStatusCannotBeWritten(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		w.Kube.Intercept(func(action clienttesting.Action) error {
			if action.Matches("patch", "services") {
				return context.DeadlineExceeded
			}
			return nil
		})
		w.start()
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })

		w.awaitServed(sweep, w.planes...)
	})
}

func TestTheCoolDownHoldsWhenTheLBUIsBusyBetweenUnlinkAndLink(t *testing.T) {
	options := simulator.Options{Behavior: simulator.Behavior{BusyWhileReloading: true}, Timing: simulator.Timing{Reload: 2 * time.Second}}
	withLBU(t, options, simulator.ClusterSpec{}, func(w *world) {
		w.start()
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Check.Protocol, lb.Check.Path = "HTTPS", "/readyz" })
		w.Cloud.SetAnswer(w.planes[0].ID, apiPort, simulator.Accepts)
		time.Sleep(time.Hour)

		unlinks := w.Cloud.Calls().Of(unlink)
		require.Len(w, unlinks, 3)
		require.GreaterOrEqual(w, unlinks[1].Time.Sub(unlinks[0].Time), controller.RelinkCoolDown)
		require.Contains(w, w.lbu().BackendIDs(), w.planes[0].ID)
		require.Contains(w, w.condition(conditionRepaired).Message, "linked afresh several times")
	})
}
