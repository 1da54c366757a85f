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
			run(t, lagging(lag), func(w *world) {
				empty := w.footprint()
				w.Pass(lag)
				w.serveWeb()
				w.edit("web", annotated("backend-protocol", "http"))
				w.Pass(6 * period)
				w.awaitServing("web")
				require.Len(w.T, w.Cloud.Calls().Of("DeleteLoadBalancerListeners").Where(func(c simulator.Call) bool { return c.Applied }), 1)
				require.Empty(w.T, w.warnings())

				// A new process is told to delete what its reads do not show yet.
				w.create("brief")
				w.Pass(3 * time.Second)
				w.Kill()
				w.delete("brief")
				w.delete("web")
				w.start()
				w.Pass(10 * period)
				require.Nil(w.T, w.service("brief"))
				require.Equal(w.T, empty, w.footprint())
			})
		})
	}
}

func TestDamageRightAfterAWriteOfOursIsRepaired(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb()
		vm := w.join(w.Cluster.Worker(0))
		w.Within(period, w.hasBackends("web", w.nodes...))
		w.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlink(vm) })
		w.Within(2*period, w.hasBackends("web", w.nodes...))
	})
}

func TestAListThatLacksAnLBUCostsNeitherItsAddressNorItsCleanUp(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		name, isIntact := w.serveWeb()
		w.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlisted = true })
		w.Cloud.ResetCalls()
		w.start()
		w.Pass(5 * period)
		require.NoError(w.T, isIntact())
		require.Empty(w.T, w.Cloud.Calls().Writes())

		w.delete("web")
		w.Pass(5 * period)
		require.NotNil(w.T, w.service("web"))
		w.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) { l.Unlisted = false })
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestAServiceThatUsesNoELBSettingDoesWithoutThatAPI(t *testing.T) {
	for _, kind := range []simulator.FaultKind{simulator.ServerError, simulator.Forbidden, simulator.Hang} {
		run(t, realistic(2), func(w *world) {
			w.Cloud.Inject(simulator.Fault{Kind: kind, API: simulator.ELB})
			w.serveWeb()
			w.start()
			w.edit("web", ports(80, 8080))
			w.awaitServing("web")
			w.EditNode(w.nodes[1], inproc.Labelled(v1.LabelNodeExcludeBalancers, "true"))
			w.Within(ample, w.hasBackends("web", w.nodes[0]))
			w.Pass(3 * period)
			require.NoError(w.T, w.isInSync("web"), kind)
		})
	}
}

func TestConditionsThatNobodyCanRefreshStopSayingTrue(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb()
		require.Equal(w.T, metav1.ConditionTrue, w.condition("web", healthy).Status)
		lift := w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadVmsHealth"})
		w.Pass(2 * time.Minute)
		require.Equal(w.T, metav1.ConditionUnknown, w.condition("web", healthy).Status)
		require.Regexp(w.T, "stale.*ReadVmsHealth", w.condition("web", healthy).Message)
		require.NoError(w.T, w.isInSync("web"))

		lift()
		w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError})
		w.Pass(3 * time.Minute)
		require.Error(w.T, w.isInSync("web"))
	})
}

func TestAPauseHoldsNoWithdrawalOfWhatTheLastProcessGrantedUnseen(t *testing.T) {
	run(t, lagging(time.Minute), func(w *world) {
		w.Pass(time.Minute)
		w.serveWeb(from(w.rangesOf(0, 0)...), annotated("paused", "true"))
		w.Pass(4 * period)
		w.edit("web", from(w.rangesOf(0, 1)...))
		w.Pass(10 * time.Second)
		w.Kill()
		w.edit("web", from(w.rangesOf(0, 0)...))
		w.start()
		w.Pass(4 * period)
		require.Equal(w.T, w.rangesOf(0, 0), w.admitted("web", 80))
	})
}

func TestAStuckBackendIsLinkedAfreshAlthoughLaggingReadsFirstShowItUp(t *testing.T) {
	s := lagging(time.Minute)
	s.cloud.Behavior.StoppedBackend = simulator.BackendStuck
	run(t, s, func(w *world) {
		w.Pass(time.Minute)
		w.serveWeb()
		w.Pass(10 * period)
		w.reboot(w.nodes[0], time.Second)
		w.Pass(2 * period)
		require.Error(w.T, w.reaches("web", w.nodes...))
		w.awaitServing("web")
	})
}

func TestADeletionWaitsForTheUnseenLBUOfAServiceWithABadValue(t *testing.T) {
	run(t, lagging(time.Minute), func(w *world) {
		empty := w.footprint()
		w.Pass(time.Minute)
		w.start()
		w.create("web", annotated("healthcheck-interval", "soon"))
		w.Pass(45 * time.Second)
		w.start()
		w.delete("web")
		w.awaitGone("web")
		w.Pass(4 * period)
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestACreationThatTheLastProcessMadeRaisesNoWarningWhileReadsLag(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.ReadLag = time.Minute
	run(t, s, func(w *world) {
		w.Pass(2 * time.Minute)
		died := w.dieAtWrite(0, true)
		w.start()
		w.create("web")
		for !died.Load() {
			w.Pass(time.Second)
		}
		w.start()
		w.awaitServing("web")
		require.Empty(w.T, w.events("web", "SyncLoadBalancerFailed"))
	})
}

func TestBindingThePROXYPolicyAgainAfterARepeatedListenerIsNoRepair(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.ReadLag, s.cloud.Behavior = time.Minute, simulator.Behavior{}
	run(t, s, func(w *world) {
		w.Pass(2 * time.Minute)
		w.serveWeb(annotated("proxy-protocol", "*"))
		w.Pass(3 * time.Minute)
		w.edit("web", ports(8080))
		w.Pass(5 * time.Minute)
		w.awaitServing("web")
		require.Empty(w.T, w.events("web", "Repaired"))
	})
}

func TestRepeatingTheLastProcessesUnseenWriteRaisesNoWarning(t *testing.T) {
	for name, write := range map[string]func(*world){
		"a rule":     func(w *world) { w.edit("web", from(w.rangesOf(0, 2)...)) },
		"a listener": func(w *world) { w.edit("web", ports(80, 443, 8080)) },
		"an unlink":  func(w *world) { w.EditNode(w.nodes[0], cordoned(true)) },
	} {
		t.Run(name, func(t *testing.T) {
			s := lagging(time.Minute)
			s.cloud.Behavior.RefusedRepeats = simulator.AllRepeats
			run(t, s, func(w *world) {
				w.Pass(time.Minute)
				w.serveWeb(from(w.rangesOf(0, 1)...))
				w.Pass(4 * period)
				w.Cloud.ResetCalls()
				write(w)
				w.Pass(atOnce)
				require.NotEmpty(w.T, w.Cloud.Calls().Writes())
				w.start()
				w.Pass(4 * period)
				require.NoError(w.T, w.isInSync("web"))
				require.Empty(w.T, w.events("web", "SyncLoadBalancerFailed"))
			})
		})
	}
}

func TestAGroupThatWasGoneAlreadyProvesNothingOfItsUnseenSuccessor(t *testing.T) {
	run(t, lagging(time.Minute), func(w *world) {
		empty := w.footprint()
		w.Pass(time.Minute)
		w.serveWeb(annotated("share", "edge"))
		w.Pass(4 * period)
		w.delete("web")
		w.Pass(2 * period)
		w.awaitGone("web")
		w.create("next", annotated("share", "edge"))
		w.Pass(atOnce)
		w.Kill()
		w.delete("next")
		w.start()
		w.awaitGone("next")
		w.Pass(4 * period)
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestTheGroupOfARetainedLBUGoesOnceReadsShowThatTheLBUHadBeenDeleted(t *testing.T) {
	run(t, lagging(time.Minute), func(w *world) {
		empty := w.footprint()
		w.Pass(time.Minute)
		lbu, _ := w.serveWeb(retained)
		w.Pass(4 * period)
		w.Cloud.DeleteLoadBalancer(lbu)
		w.delete("web")
		w.awaitGone("web")
		require.NotEqual(w.T, empty, w.footprint(), "reads still show the LBU, so its group has to stay")
		w.Pass(time.Minute + 2*period)
		require.Equal(w.T, empty, w.footprint())
	})
}
