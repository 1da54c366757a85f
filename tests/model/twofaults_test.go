package model

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestAStuckBackendIsCuredWhileAnotherSettingKeepsFailing(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb()
		w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, BodyContains: "no-such-bucket"})
		w.edit("web", annotated("access-log-enabled", "true"), annotated("access-log-oos-bucket-name", "no-such-bucket"))
		w.reboot(w.nodes[0], time.Minute)
		w.Within(3*period, func() error { return w.reaches("web", w.nodes...) })
		require.Equal(w.T, "SyncLoadBalancerFailed", w.condition("web", inSync).Reason)
	})
}

func TestPlanShowsTheRelinkOfAStuckBackend(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb()
		w.Kill()
		w.reboot(w.nodes[0], time.Minute)
		require.Empty(w.T, w.dryRun().Services[0].Plan.Steps, "its checks need their time")
		w.Pass(time.Minute)
		require.True(w.T, w.dryRun().Services[0].Plan.Contains(change.Relink{LBU: cluster.LBUName(name), VM: cluster.VMID(w.nodes[0])}))
		w.setEndpoints("web")
		require.Empty(w.T, w.dryRun().Services[0].Plan.Steps, "without endpoints it is down by design")
	})
}

func TestARecreatedLBUServesOnlyWithItsPROXYHeader(t *testing.T) {
	for name, fault := range map[string]simulator.Fault{
		"the reply is lost":   {Kind: simulator.LostReply, Action: "CreateLoadBalancer", Times: 1},
		"the ELB API is down": {Kind: simulator.ServerError, Action: "SetLoadBalancerPoliciesForBackendServer", Times: 8},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(w *world) {
				lbuName, _ := w.serveWeb(annotated("proxy-protocol", "*"), annotated("ingress-address", "ip"))
				w.Cloud.Inject(fault)
				w.Cloud.DeleteLoadBalancer(lbuName)
				w.Pass(atOnce)
				w.Within(2*ample, func() error {
					lbu, _ := w.Cloud.LoadBalancer(lbuName)
					if lbu.State == simulator.Active && (len(lbu.Backends) > 0 || w.service("web").Status.LoadBalancer.Ingress[0].IP == lbu.PublicIP.String()) {
						require.True(w.T, lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) && lbu.ProxyProtocol(lbu.Listeners[1].BackendPort))
					}
					return errors.Join(w.reaches("web", w.nodes...), w.isInSync("web"))
				})
			})
		})
	}
}

func TestARefusedReplacementPutsTheOldListenerBackIfThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		edit    serviceEdit
		refused string
		putBack bool
	}{
		"another protocol":  {annotated("backend-protocol", "http"), `"LoadBalancerPort":80,"LoadBalancerProtocol":"HTTP"`, true},
		"TLS":               {annotated("ssl-cert", certificateORN+"web"), `"LoadBalancerPort":80,"LoadBalancerProtocol":"SSL"`, false},
		"another node port": {func(s *v1.Service) { s.Spec.Ports[0].NodePort = 31999 }, `"BackendPort":31999`, false},
	} {
		for _, kind := range []simulator.FaultKind{simulator.QuotaExceeded, simulator.ServerError} {
			t.Run(fmt.Sprint(name, "/", kind), func(t *testing.T) {
				run(t, realistic(2), func(w *world) {
					w.serveWeb(annotated("proxy-protocol", "*"))
					old, _ := w.lbu("web").Listener(80)
					lift := w.Cloud.Inject(simulator.Fault{Kind: kind, Action: "CreateLoadBalancerListeners", BodyContains: c.refused})
					w.edit("web", c.edit)
					w.Pass(period - atOnce)
					now, exists := w.lbu("web").Listener(80)
					require.Equal(w.T, c.putBack, exists)
					if c.putBack {
						require.Equal(w.T, old, now)
						require.True(w.T, w.lbu("web").ProxyProtocol(old.BackendPort))
					}
					require.Equal(w.T, "SyncLoadBalancerFailed", w.condition("web", inSync).Reason)
					lift()
					w.awaitServing("web")
					require.Len(w.T, w.lbu("web").Listeners, 2)
					require.Empty(w.T, w.events("web", "Repaired"))
				})
			})
		}
	}
}

func TestARepairSurvivesACrashAtEveryWrite(t *testing.T) {
	all := maps.Clone(damages)
	all["a deleted LBU"] = func(w *world) { w.Cloud.DeleteLoadBalancer(w.lbu("web").Name) }
	for name, damage := range all {
		t.Run(name, func(t *testing.T) {
			for n, crashed := 0, true; crashed; n++ {
				run(t, realistic(2), func(w *world) {
					w.serveWeb(annotated("proxy-protocol", "*"), annotated("connection-idle-timeout", "120"))
					before, died := w.footprint(), w.dieAtWrite(n, true)
					damage(w)
					w.Pass(2 * period)
					if crashed = died.Load(); crashed {
						w.start()
					}
					w.awaitServing("web")
					w.Pass(atOnce)
					lbu := w.lbu("web")
					require.True(w.T, lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) && lbu.ProxyProtocol(lbu.Listeners[1].BackendPort), "crash at write %d", n)
					require.Equal(w.T, 120, lbu.IdleTimeout, "crash at write %d", n)
					require.Equal(w.T, before, w.footprint())
				})
			}
		})
	}
}

func TestADeadBackendThatTheCloudKeepsIsNoDamageAfterARestart(t *testing.T) {
	for name, changes := range map[string][]serviceEdit{"running": nil, "paused": {annotated("paused", "true")}} {
		t.Run(name, func(t *testing.T) {
			s := realistic(3)
			s.cloud.Behavior.TerminatedBackend, s.cloud.Behavior.TerminatedVanishes = simulator.BackendUnremovable, false
			run(t, s, func(w *world) {
				w.serveWeb(changes...)
				dead := w.nodes[0]
				w.leave(dead)
				w.Pass(5 * time.Minute)
				require.Contains(w.T, w.lbu("web").BackendIDs(), dead)

				w.start()
				w.Pass(5 * time.Minute)
				require.NoError(w.T, w.isInSync("web"))
				require.Empty(w.T, append(w.events("web", "Repaired"), w.events("web", "RepairHeld")...))
			})
		})
	}
}

func TestAPauseHoldsBackNoPartOfANewLBUAfterARestart(t *testing.T) {
	for name, begin := range map[string]func(*world){
		"the first": func(w *world) { w.create("web", annotated("paused", "true")) },
		"a second": func(w *world) {
			w.create("web", annotated("paused", "true"))
			w.awaitServing("web")
			w.edit("web", annotated("instances", "2"))
		},
	} {
		for _, after := range []time.Duration{time.Second, 3 * time.Second, 6 * time.Second, 11 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				s := realistic(2)
				s.cluster.Subregions = 2
				run(t, s, func(w *world) {
					w.start()
					begin(w)
					w.Pass(after)
					w.start()
					w.Pass(2 * period)
					w.awaitServing("web")
					require.Empty(w.T, append(w.events("web", "Repaired"), w.events("web", "RepairHeld")...))
				})
			})
		}
	}
}

func TestAnAddressThatIsStillToComeIsNoDamageAfterARestart(t *testing.T) {
	for _, paused := range []string{"false", "true"} {
		for _, before := range []int{0, 1} {
			t.Run(fmt.Sprintf("paused=%s/LBU %d", paused, before+1), func(t *testing.T) {
				s := realistic(2)
				s.cluster.Subregions = 2
				run(t, s, func(w *world) {
					addresses := func() []v1.LoadBalancerIngress { return w.service("web").Status.LoadBalancer.Ingress }
					w.start()
					w.create("web", annotated("paused", paused))
					if before > 0 {
						w.awaitServing("web")
						w.edit("web", annotated("instances", "2"))
					}
					const link = "LinkLoadBalancerBackendMachines"
					lift := w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: link})
					w.Cloud.ResetCalls()
					w.Within(ample, func() error {
						if len(w.Cloud.Calls().Of(link)) < 2 {
							return errors.New("the link has not been tried again")
						}
						return nil
					})
					require.Len(w.T, addresses(), before, "the address waits for the links")
					w.Kill()
					lift()
					w.start()
					w.Pass(period)
					require.Len(w.T, addresses(), before+1)
					require.Empty(w.T, append(w.events("web", "Repaired"), w.events("web", "RepairHeld")...))
					require.NotContains(w.T, w.condition("web", "LoadBalancerApplied").Message, "applying")
				})
			})
		}
	}
}

func TestARaisedQuotaIsNoticedInASlowCloud(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.Latency, s.cloud.Behavior.PageSize, s.cloud.Quotas.RulesPerGroup = 2500*time.Millisecond, 1, 12
	run(t, s, func(w *world) {
		w.start()
		w.Pass(11 * time.Minute)
		require.InDelta(w.T, 12, w.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}), 0)
		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 34 })
		w.Pass(11 * time.Minute)
		require.InDelta(w.T, 34, w.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}), 0)
		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 0 })
		w.Pass(11 * time.Minute)
		require.Zero(w.T, w.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}), "the limit was lifted")
		require.Zero(w.T, w.metric("osc_ccm_quota_used", map[string]string{"quota": "vpc_sg_rule_limit"}), "a use without a limit would raise the alert")
	})
}

func TestTheLBUOfAMemberThatHadWaitedIsNoRepair(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(shared, ports(80))
		w.create("next", shared, ports(80), annotated("paused", "true"))
		w.awaitRefusal("next", "CannotProvision", "is taken")
		w.delete("web")
		w.awaitGone("web")
		w.awaitServing("next")
		require.Empty(w.T, append(w.events("next", "Repaired"), w.events("next", "LoadBalancerRecreated")...))
	})
}

func TestTheRuleOfACordonedNodeThatReadsShowLateIsNoRepair(t *testing.T) {
	s := realistic(3)
	s.cloud.Timing.ReadLag = 20 * time.Second
	run(t, s, func(w *world) {
		spec := w.Cluster.Worker(0)
		spec.GroupIDs = []string{w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "pool"}).ID}
		w.Pass(time.Minute)
		w.serveWeb(annotated("paused", "true"))
		w.Pass(2 * time.Minute)
		vm := w.join(spec, cordoned(true))
		w.Pass(2 * time.Minute)
		w.EditNode(vm, cordoned(false))
		w.awaitServing("web")
		require.Empty(w.T, append(w.events("web", "Repaired"), w.events("web", "RepairHeld")...))
	})
}

func TestATypoWithdrawsNoRuleThatTheCheckOfANewLBUStillNeeds(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.start()
		w.create("web", shared)
		w.Pass(5 * time.Second)
		w.edit("web", annotated("connection-idle-timeout", "oops"))
		w.Pass(2 * period)
		require.Empty(w.T, w.Cloud.Calls().Of("DeleteSecurityGroupRule"))
	})
}

func TestAPauseKeepsNoClientInThatAProcessAdmittedBeforeItsFirstReport(t *testing.T) {
	// Only some moments let a read show the group, and not yet its rule.
	for down := time.Duration(0); down < 30*time.Second; down += time.Second {
		s := realistic(1)
		s.cloud.Timing.ReadLag, s.cloud.Timing.Latency, s.cloud.Timing.Creation = time.Minute, 2500*time.Millisecond, 0
		run(t, s, func(w *world) {
			w.Pass(2 * time.Minute)
			w.start()
			w.create("web")
			for len(w.Cloud.Calls().Of("CreateSecurityGroupRule")) < 2 {
				w.Pass(100 * time.Millisecond)
			}
			w.Kill()
			w.edit("web", from(w.rangesOf(0, 0)...), annotated("paused", "true"))
			w.Pass(down)
			w.start()
			w.Pass(5 * time.Minute)
			assert.Equal(w.T, w.rangesOf(0, 0), w.admitted("web", 80), "after %s", down)
		})
	}
}
