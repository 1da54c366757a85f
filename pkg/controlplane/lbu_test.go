package controlplane

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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

func withServingLBU(t *testing.T, test func(*testCluster)) {
	t.Helper()
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.start()
		test(c)
	})
}

func (c *testCluster) gauge(vec *metrics.GaugeVec, mode string) int {
	value, err := testutil.GetGaugeMetricValue(vec.WithLabelValues(mode))
	require.NoError(c, err)
	return int(value)
}

func (c *testCluster) stick(vms ...simulator.VM) {
	c.editLBU(func(lb *simulator.LoadBalancer) {
		for i, b := range lb.Backends {
			if slices.Contains(ids(vms...), b.VMID) {
				lb.Backends[i].Stuck, lb.Backends[i].Health = true, simulator.Down
			}
		}
	})
}

func TestANewControlPlaneIsLinkedOnceItAnswersEvenWithNoNodeAndNoTag(t *testing.T) {
	for _, layout := range []simulator.Layout{simulator.ClusterAPIv0, simulator.ClusterAPIv1} {
		for _, o := range []probeOutcome{ready, anonymous, notReady, untrusted, unreachable} {
			links := o == ready || o == anonymous
			t.Run(fmt.Sprint(layout, "/", o), func(t *testing.T) {
				withLBU(t, simulator.Options{}, simulator.ClusterSpec{Layout: layout}, func(c *testCluster) {
					c.start()
					spec := c.Cluster.ControlPlane(0)
					spec.Tags, spec.TagNodeName = nil, false
					vm := c.boot(spec, true)
					c.say(o, vm)
					time.Sleep(sweep)

					require.Equal(c, links, slices.Contains(c.lbu().BackendIDs(), vm.ID))
				})
			})
		}
	}
}

func TestAControlPlaneKnownOnlyByItsNodeIsLinked(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		spec := c.Cluster.ControlPlane(0)
		spec.Tags, spec.GroupIDs = nil, []string{c.Cloud.AddGroup(simulator.Group{NetID: c.Cluster.NetID}).ID}
		c.planes = append(c.planes, c.join(spec, true))

		c.within(sweep+2*timeToHealthy, "every path works", c.works)
	})
}

func TestAnotherClusterInTheNetIsLeftAlone(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		tags := simulator.Tags{"OscK8sClusterID/another": "owned", "OscK8sRole/controlplane": ""}
		group := c.Cloud.AddGroup(simulator.Group{NetID: c.Cluster.NetID, Tags: tags})
		c.boot(
			simulator.VMSpec{
				NICSpec: simulator.NICSpec{SubnetID: c.Cluster.Zones[0].ControlPlane.ID, GroupIDs: []string{group.ID}},
				Tags:    tags,
			},
			true,
		)
		c.Cloud.AddLoadBalancer(simulator.LoadBalancer{
			Name:     "other-k8s",
			SubnetID: c.Cluster.Zones[0].Public.ID,
			Tags:     simulator.Tags{"Name": "other-k8s-5c1e7d20-43aa-4f0b-9d61-ffffffffffff"},
		})
		time.Sleep(2 * sweep)

		require.Empty(c, c.writes())
		require.Equal(c, metav1.ConditionTrue, c.condition(conditionReady).Status)
	})
}

func TestAServicesLBUIsNeverTakenForTheEndpoint(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.AddLoadBalancer(
			simulator.LoadBalancer{
				Name:     "web",
				SubnetID: c.Cluster.Zones[0].Public.ID,
				Tags:     c.Cluster.Tags("OscK8sService", "web"),
			},
		)
		c.flags = []string{"--control-plane-lb=web"}
		c.start()

		require.Empty(c, c.writes())
		require.Contains(c, c.condition(conditionReady).Message, "belongs to a Service")
	})
}

func TestAListenerOnAnotherFrontPortIsFollowed(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Listeners[0].Port = 443 })
		c.start()

		require.Equal(c, ids(c.planes...), c.Cloud.VMToLoadBalancer(c.worker.ID, c.Cluster.KubeAPI, 443).VMs)
		require.Equal(c, "443", c.service().Annotations[annotationPrefix+"port"])
	})
}

func TestABackendThatIsOnlyDownOrStoppedStaysLinked(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.say(unreachable, c.planes[0])
		c.Cloud.StopVM(c.planes[1].ID)
		time.Sleep(20 * period)

		require.Empty(c, c.writes())
		require.Equal(c, 1, c.gauge(healthyBackends, "lbu"))
		require.Contains(c, c.condition(conditionAPIServers).Message, c.planes[1].ID+") is stopped")
	})
}

func TestABackendThatIsGoneIsUnlinkedButNeverTheLast(t *testing.T) {
	for _, vanishes := range []bool{false, true} {
		options := simulator.Options{
			Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers, TerminatedVanishes: vanishes},
		}
		withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
			c.start()
			for _, vm := range c.planes {
				c.Cloud.TerminateVM(vm.ID)
			}
			time.Sleep(5 * period)
			require.Len(c, c.lbu().Backends, 1)

			successor := c.boot(c.Cluster.ControlPlane(0), true)
			time.Sleep(sweep)
			require.Equal(c, ids(successor), c.lbu().BackendIDs())
		})
	}
}

func TestAWorkerIsUnlinkedAndAStrangerIsNot(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		stranger := c.Cloud.AddVM(simulator.VMSpec{NICSpec: simulator.NICSpec{SubnetID: c.Cluster.Zones[0].Workers.ID}})
		c.editLBU(func(lb *simulator.LoadBalancer) {
			lb.Backends = append(lb.Backends, simulator.UpBackends(c.worker.ID, stranger.ID)...)
		})
		time.Sleep(2 * sweep)

		require.ElementsMatch(c, append(ids(c.planes...), stranger.ID), c.lbu().BackendIDs())
		require.Contains(c, c.condition(conditionNoWarnings).Message, stranger.ID)
	})
}

func TestEveryControlPlaneServesAgainAfterAStopAndAStart(t *testing.T) {
	skipIfShort(t)
	fates := []simulator.StoppedBackend{simulator.BackendKept, simulator.BackendDropped, simulator.BackendStuck}
	for _, fate := range fates {
		kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
			options.Behavior.StoppedBackend = fate
			withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
				c.start()
				for _, vm := range c.planes {
					c.Cloud.StopVM(vm.ID)
					time.Sleep(2 * period)
					c.Cloud.StartVM(vm.ID)
					c.awaitServed(4*timeToHealthy, c.planes...)
				}
				require.Equal(c, fate == simulator.BackendKept, len(c.writes()) == 0)
			})
		})
	}
}

func TestStuckBackendsAreLinkedAfreshOneAtATimeAfterTwiceTheTimeToHealthy(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		last := time.Now()
		c.stick(c.planes...)
		c.awaitServed(8*period, c.planes...)

		writes := c.Cloud.Calls().Writes()
		require.Equal(c, []string{unlink, link, unlink, link, unlink, link}, writes.Actions())
		for pair := range slices.Chunk(writes, 2) {
			require.GreaterOrEqual(c, pair[0].Time.Sub(last), 2*timeToHealthy)
			require.Less(c, pair[1].Time.Sub(pair[0].Time), time.Second)
			last = pair[0].Time
		}
	})
}

func TestANewLeaderEndsAnOutageOfStuckBackendsWithoutTimingThemFirst(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
			c.stick(c.planes[0], c.planes[1])
			c.Cloud.StopVM(c.planes[2].ID)
			began := time.Now()
			c.start()

			c.within(8*period, "a backend serves", func() bool { return len(c.served()) > 0 })
			c.Logf("serves after %s", time.Since(began))
			require.Less(c, time.Since(began), 2*timeToHealthy)
			require.Len(c, c.Cloud.Calls().Of(unlink), 1)
			c.awaitServed(8*period, c.planes[0], c.planes[1])
		})
	})
}

func TestANewLeaderTimesStuckBackendsIfThatCostsNothingOrTheyMayBeComingUp(t *testing.T) {
	for name, arrange := range map[string]func(*testCluster){
		"another backend serves": func(c *testCluster) { c.stick(c.planes[0], c.planes[1]) },
		"only one answers": func(c *testCluster) {
			c.stick(c.planes...)
			c.say(unreachable, c.planes[1], c.planes[2])
		},
		"their path was closed": func(c *testCluster) {
			c.stick(c.planes...)
			closeOnPlanes(apiPort)(c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
				arrange(c)
				began := time.Now()
				c.start()

				c.within(8*period, "an unlink", func() bool { return len(c.Cloud.Calls().Of(unlink)) > 0 })
				require.GreaterOrEqual(c, c.Cloud.Calls().Of(unlink)[0].Time.Sub(began), 2*timeToHealthy)
			})
		})
	}
}

func TestTheOnlyBackendIsLinkedAfreshEvenIfTheLinkFailsAtFirst(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.TerminateVM(c.planes[1].ID)
		c.Cloud.TerminateVM(c.planes[2].ID)
		c.stick(c.planes[0])
		c.Cloud.Inject(simulator.Fault{Kind: simulator.Busy, Action: link, Times: 2})
		c.start()

		c.awaitServed(4*timeToHealthy, c.planes[0])
	})
}

func TestABackendThatStaysDownIsLinkedAfreshOnlyOnceInACoolDown(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Check.Protocol, lb.Check.Path = "HTTPS", "/readyz" })
		c.Cloud.SetAnswer(c.planes[0].ID, apiPort, simulator.Accepts)
		time.Sleep(2 * controller.RelinkCoolDown)

		require.Equal(c, []string{unlink, link, unlink, link}, c.writes())
	})
}

func TestAFailureWithEveryHopOpenIsReportedWithEvidenceAndChangesNothing(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unresponsive = true })
		time.Sleep(10 * period)

		got := c.condition(conditionReachable)
		require.Equal(c, reasonUnexplained, got.Reason)
		zone := c.Cluster.Zones[0]
		evidence := []string{
			c.Cluster.NetID, c.lbu().DNSName, zone.NATServiceID, zone.NATAddress.String(), c.planes[0].ID,
		}
		for _, fact := range evidence {
			require.Contains(c, got.Message, fact)
		}
		require.Len(c, c.eventsOf(reasonUnexplained), 1)
		require.Equal(c, 1, c.gauge(unexplainedFailure, "lbu"))
		require.Empty(c, c.writes())

		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unresponsive = false })
		time.Sleep(10 * time.Second)
		require.Equal(c, metav1.ConditionTrue, c.condition(conditionReady).Status)
		require.Zero(c, c.gauge(unexplainedFailure, "lbu"))
	})
}

func TestARepairLandsWithinFiveSecondsOfDetectionBehindABacklog(t *testing.T) {
	skipIfShort(t)
	for name, tc := range map[string]struct {
		damage  func(*testCluster)
		shownBy string
	}{
		"backend": {func(c *testCluster) {
			c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
		}, "ReadLoadBalancers"},
		"rule": {func(c *testCluster) { closeLBU(c) }, "ReadSecurityGroups"},
	} {
		var longest time.Duration
		for offset := time.Duration(0); offset < sweep; offset += 2 * time.Second {
			withServingLBU(t, func(c *testCluster) {
				time.Sleep(offset)
				for range 50 {
					go func() {
						for c.Life.Err() == nil {
							_, _ = c.inv.Client.ReadAttributes(c.Life, "demo-k8s")
						}
					}()
				}
				time.Sleep(time.Second)
				damaged := time.Now()
				tc.damage(c)
				c.within(
					sweep,
					"requests are let in and led on",
					func() bool { return c.reach().Admitted && len(c.lbu().Backends) == 3 },
				)

				calls := c.Cloud.Calls().
					Where(func(call simulator.Call) bool { return call.Time.After(damaged.Add(-latency)) })
				require.NotEmpty(c, calls.Of("DescribeLoadBalancerAttributes"))
				longest = max(longest, time.Since(calls.Of(tc.shownBy)[0].Time))
			})
		}
		t.Logf("%s: repaired at most %s after the read that showed it", name, longest)
		require.Less(t, longest, 5*time.Second, name)
	}
}

func TestAtRestOnlyHealthIsReadBesideTheSweepAndNothingIsWritten(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		const periods = 10
		c.Kube.Intercept(func(action clienttesting.Action) error {
			c.Errorf("the API server got %s %s", action.GetVerb(), action.GetResource())
			return nil
		})
		c.Cloud.ResetCalls()
		for range periods {
			began := time.Now()
			require.NoError(c, c.inv.Read(c.Life, network.PathKinds, inventory.Fresh))
			time.Sleep(period - time.Since(began))
		}

		for action, count := range c.Cloud.Calls().Counts() {
			require.LessOrEqual(c, count, periods, action)
		}
	})
}

func TestAnOutageOfTheCloudRemovesNothingAndRepairsResumeAfterIt(t *testing.T) {
	skipIfShort(t)
	for _, kind := range simulator.FaultKinds() {
		t.Run(kind.String(), func(t *testing.T) {
			withServingLBU(t, func(c *testCluster) {
				c.Cloud.Inject(simulator.Fault{Kind: kind})
				c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(c.planes[0].ID) })
				time.Sleep(4 * period)
				require.Equal(c, "CloudUnreadable", c.condition(conditionRepaired).Reason)
				require.Empty(c, c.writes())

				c.Cloud.ClearFaults()
				c.awaitServed(10*period, c.planes...)
			})
		})
	}
}

func TestANarrowPolicyStillLetsBackendsBeLinkedAndNamesWhatIsMissing(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.AllowOnly("ReadVms", "ReadSubnets", "ReadLoadBalancers", "ReadSecurityGroups", link)
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
		c.start()

		c.awaitServed(sweep, c.planes...)
		require.Contains(c, c.condition(conditionRepaired).Message, "lack the action")
		require.Zero(c, c.Cloud.Lockouts())
	})
}

func TestARefusedRepairIsReportedAndNotHammered(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.Cloud.Inject(simulator.Fault{Kind: simulator.QuotaExceeded, Action: "CreateSecurityGroup"})
		closeLBU(c)
		c.Cloud.ResetCalls()
		time.Sleep(10 * period)

		require.Contains(c, c.condition(conditionRepaired).Message, "a quota is exhausted")
		require.LessOrEqual(c, len(c.writes()), 12)
		require.Less(c, len(c.Cloud.Calls()), 130)
		require.Len(c, c.eventsOf("RepairFailed"), 1)
	})
}

func TestRepairsGoOnWhileTheStatusCannotBeWritten(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Kube.Intercept(func(action clienttesting.Action) error {
			if action.Matches("patch", "services") {
				return context.DeadlineExceeded
			}
			return nil
		})
		c.start()
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })

		c.awaitServed(sweep, c.planes...)
	})
}

func TestTheCoolDownHoldsWhenTheLBUIsBusyBetweenUnlinkAndLink(t *testing.T) {
	skipIfShort(t)
	options := simulator.Options{
		Behavior: simulator.Behavior{BusyWhileReloading: true},
		Timing:   simulator.Timing{Reload: 2 * time.Second},
	}
	withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
		c.start()
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Check.Protocol, lb.Check.Path = "HTTPS", "/readyz" })
		c.Cloud.SetAnswer(c.planes[0].ID, apiPort, simulator.Accepts)
		time.Sleep(time.Hour)

		unlinks := c.Cloud.Calls().Of(unlink)
		require.Len(c, unlinks, 3)
		require.GreaterOrEqual(c, unlinks[1].Time.Sub(unlinks[0].Time), controller.RelinkCoolDown)
		require.Contains(c, c.lbu().BackendIDs(), c.planes[0].ID)
		require.Contains(c, c.condition(conditionRepaired).Message, "linking it again did not help")
	})
}
