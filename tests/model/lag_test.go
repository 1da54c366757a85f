package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func lagging(lag time.Duration) setup {
	s := realistic(2)
	s.cloud.Timing.ReadLag = lag
	return s
}

func TestReadsThatLagAMinuteUndoNothingAndLeakNothing(t *testing.T) {
	for _, lag := range []time.Duration{20 * time.Second, 40 * time.Second, time.Minute} {
		t.Run(lag.String(), func(t *testing.T) {
			run(t, lagging(lag), func(tc *testCluster) {
				empty := tc.footprint()
				tc.Pass(lag)
				tc.serveWeb()
				tc.edit("web", annotated("backend-protocol", "http"))
				tc.Pass(6 * period)
				tc.awaitServing("web")
				require.Len(
					tc.T,
					tc.Cloud.Calls().
						Of("DeleteLoadBalancerListeners").
						Where(func(c simulator.Call) bool { return c.Applied }),
					1,
				)
				require.Empty(tc.T, tc.warnings())

				// A new process is told to delete what its reads do not show yet.
				tc.create("brief")
				tc.Pass(3 * time.Second)
				tc.Kill()
				tc.delete("brief")
				tc.delete("web")
				tc.start()
				tc.Pass(10 * period)
				require.Nil(tc.T, tc.service("brief"))
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func TestDamageRightAfterAWriteOfOursIsRepaired(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb()
		vm := tc.join(tc.Cluster.Worker(0))
		tc.Within(period, tc.hasBackends("web", tc.nodes...))
		tc.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlink(vm) })
		tc.Within(2*period, tc.hasBackends("web", tc.nodes...))
	})
}

func TestAListThatLacksAnLBUCostsNeitherItsAddressNorItsCleanUp(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		name, isIntact := tc.serveWeb()
		tc.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlisted = true })
		tc.Cloud.ResetCalls()
		tc.start()
		tc.Pass(5 * period)
		require.NoError(tc.T, isIntact())
		require.Empty(tc.T, tc.Cloud.Calls().Writes())

		tc.delete("web")
		tc.Pass(5 * period)
		require.NotNil(tc.T, tc.service("web"))
		tc.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlisted = false })
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestAServiceThatUsesNoELBSettingDoesWithoutThatAPI(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Forbidden, simulator.Hang} {
		run(t, realistic(2), func(tc *testCluster) {
			tc.Cloud.Inject(simulator.Fault{Kind: kind, API: simulator.ELB})
			tc.serveWeb()
			tc.start()
			tc.edit("web", ports(80, 8080))
			tc.awaitServing("web")
			tc.EditNode(tc.nodes[1], inproc.Labelled(v1.LabelNodeExcludeBalancers, "true"))
			tc.Within(ample, tc.hasBackends("web", tc.nodes[0]))
			tc.Pass(3 * period)
			require.NoError(tc.T, tc.isInSync("web"), kind)
		})
	}
}

func TestConditionsThatNobodyCanRefreshStopSayingTrue(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		require.Equal(tc.T, metav1.ConditionTrue, tc.condition("web", healthy).Status)
		lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadVmsHealth"})
		tc.Pass(2 * time.Minute)
		require.Equal(tc.T, metav1.ConditionUnknown, tc.condition("web", healthy).Status)
		require.Regexp(tc.T, "stale.*ReadVmsHealth", tc.condition("web", healthy).Message)
		require.NoError(tc.T, tc.isInSync("web"))

		lift()
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError})
		tc.Pass(3 * time.Minute)
		require.Error(tc.T, tc.isInSync("web"))
	})
}

func TestAPauseHoldsNoWithdrawalOfWhatTheLastProcessGrantedUnseen(t *testing.T) {
	run(t, lagging(time.Minute), func(tc *testCluster) {
		tc.Pass(time.Minute)
		tc.serveWeb(from(tc.rangesOf(0, 0)...), annotated("paused", "true"))
		tc.Pass(4 * period)
		tc.edit("web", from(tc.rangesOf(0, 1)...))
		tc.Pass(10 * time.Second)
		tc.Kill()
		tc.edit("web", from(tc.rangesOf(0, 0)...))
		tc.start()
		tc.Pass(4 * period)
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
	})
}

func TestAStuckBackendIsLinkedAfreshAlthoughLaggingReadsFirstShowItUp(t *testing.T) {
	s := lagging(time.Minute)
	s.cloud.Behavior.StoppedBackend = simulator.BackendStuck
	run(t, s, func(tc *testCluster) {
		tc.Pass(time.Minute)
		tc.serveWeb()
		tc.Pass(10 * period)
		tc.reboot(tc.nodes[0], time.Second)
		tc.Pass(2 * period)
		require.Error(tc.T, tc.reaches("web", tc.nodes...))
		tc.awaitServing("web")
	})
}

func TestADeletionWaitsForTheUnseenLBUOfAServiceWithABadValue(t *testing.T) {
	run(t, lagging(time.Minute), func(tc *testCluster) {
		empty := tc.footprint()
		tc.Pass(time.Minute)
		tc.start()
		tc.create("web", annotated("healthcheck-interval", "soon"))
		tc.Pass(45 * time.Second)
		tc.start()
		tc.delete("web")
		tc.awaitGone("web")
		tc.Pass(4 * period)
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestACreationThatTheLastProcessMadeRaisesNoWarningWhileReadsLag(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.ReadLag = time.Minute
	run(t, s, func(tc *testCluster) {
		tc.Pass(2 * time.Minute)
		died := tc.dieAtWrite(0, true)
		tc.start()
		tc.create("web")
		for !died.Load() {
			tc.Pass(time.Second)
		}
		tc.start()
		tc.awaitServing("web")
		require.Empty(tc.T, tc.events("web", "SyncLoadBalancerFailed"))
	})
}

func TestBindingThePROXYPolicyAgainAfterARepeatedListenerIsNoRepair(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.ReadLag, s.cloud.Behavior = time.Minute, simulator.Behavior{}
	run(t, s, func(tc *testCluster) {
		tc.Pass(2 * time.Minute)
		tc.serveWeb(annotated("proxy-protocol", "*"))
		tc.Pass(3 * time.Minute)
		tc.edit("web", ports(8080))
		tc.Pass(5 * time.Minute)
		tc.awaitServing("web")
		require.Empty(tc.T, tc.events("web", "Repaired"))
	})
}

func TestRepeatingTheLastProcessesUnseenWriteRaisesNoWarning(t *testing.T) {
	for name, write := range map[string]func(*testCluster){
		"a rule":     func(tc *testCluster) { tc.edit("web", from(tc.rangesOf(0, 2)...)) },
		"a listener": func(tc *testCluster) { tc.edit("web", ports(80, 443, 8080)) },
		"an unlink":  func(tc *testCluster) { tc.EditNode(tc.nodes[0], cordoned(true)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := lagging(time.Minute)
			s.cloud.Behavior.RefusedRepeats = simulator.AllRepeats
			run(t, s, func(tc *testCluster) {
				tc.Pass(time.Minute)
				tc.serveWeb(from(tc.rangesOf(0, 1)...))
				tc.Pass(4 * period)
				tc.Cloud.ResetCalls()
				write(tc)
				tc.Pass(atOnce)
				require.NotEmpty(tc.T, tc.Cloud.Calls().Writes())
				tc.start()
				tc.Pass(4 * period)
				require.NoError(tc.T, tc.isInSync("web"))
				require.Empty(tc.T, tc.events("web", "SyncLoadBalancerFailed"))
			})
		})
	}
}

func TestAGroupThatWasGoneAlreadyProvesNothingOfItsUnseenSuccessor(t *testing.T) {
	run(t, lagging(time.Minute), func(tc *testCluster) {
		empty := tc.footprint()
		tc.Pass(time.Minute)
		tc.serveWeb(annotated("share", "edge"))
		tc.Pass(4 * period)
		tc.delete("web")
		tc.Pass(2 * period)
		tc.awaitGone("web")
		tc.create("next", annotated("share", "edge"))
		tc.Pass(atOnce)
		tc.Kill()
		tc.delete("next")
		tc.start()
		tc.awaitGone("next")
		tc.Pass(4 * period)
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestTheGroupOfARetainedLBUGoesOnceReadsShowThatTheLBUHadBeenDeleted(t *testing.T) {
	run(t, lagging(time.Minute), func(tc *testCluster) {
		empty := tc.footprint()
		tc.Pass(time.Minute)
		lbu, _ := tc.serveWeb(retained)
		tc.Pass(4 * period)
		tc.Cloud.DeleteLoadBalancer(lbu)
		tc.delete("web")
		tc.awaitGone("web")
		require.NotEqual(tc.T, empty, tc.footprint(), "reads still show the LBU, so its group has to stay")
		tc.Pass(time.Minute + 2*period)
		require.Equal(tc.T, empty, tc.footprint())
	})
}
