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
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, BodyContains: "no-such-bucket"})
		tc.edit(
			"web",
			annotated("access-log-enabled", "true"),
			annotated("access-log-oos-bucket-name", "no-such-bucket"),
		)
		tc.reboot(tc.nodes[0], time.Minute)
		tc.Within(3*period, func() error { return tc.reaches("web", tc.nodes...) })
		require.Equal(tc.T, "SyncLoadBalancerFailed", tc.condition("web", inSync).Reason)
	})
}

func TestPlanShowsTheRelinkOfAStuckBackend(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb()
		tc.Kill()
		tc.reboot(tc.nodes[0], time.Minute)
		require.Empty(tc.T, tc.dryRun().Services[0].Plan.Steps, "its checks need their time")
		tc.Pass(time.Minute)
		require.True(
			tc.T,
			tc.dryRun().Services[0].Plan.Contains(
				change.Relink{LBU: cluster.LBUName(name), VM: cluster.VMID(tc.nodes[0])},
			),
		)
		tc.setEndpoints("web")
		require.Empty(tc.T, tc.dryRun().Services[0].Plan.Steps, "without endpoints it is down by design")
	})
}

func TestARecreatedLBUServesOnlyWithItsPROXYHeader(t *testing.T) {
	for name, fault := range map[string]simulator.Fault{
		"the reply is lost":   {Kind: simulator.LostReply, Action: "CreateLoadBalancer", Times: 1},
		"the ELB API is down": {Kind: simulator.ServerError, Action: "SetLoadBalancerPoliciesForBackendServer", Times: 8},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(tc *testCluster) {
				lbuName, _ := tc.serveWeb(annotated("proxy-protocol", "*"), annotated("ingress-address", "ip"))
				tc.Cloud.Inject(fault)
				tc.Cloud.DeleteLoadBalancer(lbuName)
				tc.Pass(atOnce)
				tc.Within(2*ample, func() error {
					lbu, _ := tc.Cloud.LoadBalancer(lbuName)
					if lbu.State == simulator.Active &&
						(len(lbu.Backends) > 0 || tc.service("web").Status.LoadBalancer.Ingress[0].IP == lbu.PublicIP.String()) {
						require.True(
							tc.T,
							lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) &&
								lbu.ProxyProtocol(lbu.Listeners[1].BackendPort),
						)
					}
					return errors.Join(tc.reaches("web", tc.nodes...), tc.isInSync("web"))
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
				run(t, realistic(2), func(tc *testCluster) {
					tc.serveWeb(annotated("proxy-protocol", "*"))
					old, _ := tc.lbu("web").Listener(80)
					lift := tc.Cloud.Inject(
						simulator.Fault{Kind: kind, Action: "CreateLoadBalancerListeners", BodyContains: c.refused},
					)
					tc.edit("web", c.edit)
					tc.Pass(period - atOnce)
					now, exists := tc.lbu("web").Listener(80)
					require.Equal(tc.T, c.putBack, exists)
					if c.putBack {
						require.Equal(tc.T, old, now)
						require.True(tc.T, tc.lbu("web").ProxyProtocol(old.BackendPort))
					}
					require.Equal(tc.T, "SyncLoadBalancerFailed", tc.condition("web", inSync).Reason)
					lift()
					tc.awaitServing("web")
					require.Len(tc.T, tc.lbu("web").Listeners, 2)
					require.Empty(tc.T, tc.events("web", "Repaired"))
				})
			})
		}
	}
}

func TestARepairSurvivesACrashAtEveryWrite(t *testing.T) {
	skipIfShort(t)
	all := maps.Clone(damages)
	all["a deleted LBU"] = func(tc *testCluster) { tc.Cloud.DeleteLoadBalancer(tc.lbu("web").Name) }
	for name, damage := range all {
		t.Run(name, func(t *testing.T) {
			for n, crashed := 0, true; crashed; n++ {
				run(t, realistic(2), func(tc *testCluster) {
					tc.serveWeb(annotated("proxy-protocol", "*"), annotated("connection-idle-timeout", "120"))
					before, died := tc.footprint(), tc.dieAtWrite(n, true)
					damage(tc)
					tc.Pass(2 * period)
					if crashed = died.Load(); crashed {
						tc.start()
					}
					tc.awaitServing("web")
					tc.Pass(atOnce)
					lbu := tc.lbu("web")
					require.True(
						tc.T,
						lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) &&
							lbu.ProxyProtocol(lbu.Listeners[1].BackendPort),
						"crash at write %d",
						n,
					)
					require.Equal(tc.T, 120, lbu.IdleTimeout, "crash at write %d", n)
					require.Equal(tc.T, before, tc.footprint())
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
			run(t, s, func(tc *testCluster) {
				tc.serveWeb(changes...)
				dead := tc.nodes[0]
				tc.leave(dead)
				tc.Pass(5 * time.Minute)
				require.Contains(tc.T, tc.lbu("web").BackendIDs(), dead)

				tc.start()
				tc.Pass(5 * time.Minute)
				require.NoError(tc.T, tc.isInSync("web"))
				require.Empty(tc.T, append(tc.events("web", "Repaired"), tc.events("web", "RepairHeld")...))
			})
		})
	}
}

func TestAPauseHoldsBackNoPartOfANewLBUAfterARestart(t *testing.T) {
	for name, begin := range map[string]func(*testCluster){
		"the first": func(tc *testCluster) { tc.create("web", annotated("paused", "true")) },
		"a second": func(tc *testCluster) {
			tc.create("web", annotated("paused", "true"))
			tc.awaitServing("web")
			tc.edit("web", annotated("instances", "2"))
		},
	} {
		for _, after := range []time.Duration{time.Second, 3 * time.Second, 6 * time.Second, 11 * time.Second} {
			t.Run(fmt.Sprint(name, " after ", after), func(t *testing.T) {
				s := realistic(2)
				s.cluster.Subregions = 2
				run(t, s, func(tc *testCluster) {
					tc.start()
					begin(tc)
					tc.Pass(after)
					tc.start()
					tc.Pass(2 * period)
					tc.awaitServing("web")
					require.Empty(tc.T, append(tc.events("web", "Repaired"), tc.events("web", "RepairHeld")...))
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
				run(t, s, func(tc *testCluster) {
					addresses := func() []v1.LoadBalancerIngress { return tc.service("web").Status.LoadBalancer.Ingress }
					tc.start()
					tc.create("web", annotated("paused", paused))
					if before > 0 {
						tc.awaitServing("web")
						tc.edit("web", annotated("instances", "2"))
					}
					const link = "LinkLoadBalancerBackendMachines"
					lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: link})
					tc.Cloud.ResetCalls()
					tc.Within(ample, func() error {
						if len(tc.Cloud.Calls().Of(link)) < 2 {
							return errors.New("the link has not been tried again")
						}
						return nil
					})
					require.Len(tc.T, addresses(), before, "the address waits for the links")
					tc.Kill()
					lift()
					tc.start()
					tc.Pass(period)
					require.Len(tc.T, addresses(), before+1)
					require.Empty(tc.T, append(tc.events("web", "Repaired"), tc.events("web", "RepairHeld")...))
					// An edit that the last process began lasts until reads show all of its writes.
					tc.Pass(lagLimit)
					require.NotContains(tc.T, tc.condition("web", "LoadBalancerApplied").Message, "applying")
				})
			})
		}
	}
}

func TestARaisedQuotaIsNoticedInASlowCloud(t *testing.T) {
	s := realistic(1)
	s.cloud.Timing.Latency, s.cloud.Behavior.PageSize, s.cloud.Quotas.RulesPerGroup = 2500*time.Millisecond, 1, 12
	run(t, s, func(tc *testCluster) {
		tc.start()
		tc.Pass(11 * time.Minute)
		require.InDelta(tc.T, 12, tc.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}), 0)
		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 34 })
		tc.Pass(11 * time.Minute)
		require.InDelta(tc.T, 34, tc.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}), 0)
		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 0 })
		tc.Pass(11 * time.Minute)
		require.Zero(
			tc.T,
			tc.metric("osc_ccm_quota_limit", map[string]string{"quota": "vpc_sg_rule_limit"}),
			"the limit was lifted",
		)
		require.Zero(
			tc.T,
			tc.metric("osc_ccm_quota_used", map[string]string{"quota": "vpc_sg_rule_limit"}),
			"a use without a limit would raise the alert",
		)
	})
}

func TestTheLBUOfAMemberThatHadWaitedIsNoRepair(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared, ports(80))
		tc.create("next", shared, ports(80), annotated("paused", "true"))
		tc.awaitRefusal("next", "CannotProvision", "is taken")
		tc.delete("web")
		tc.awaitGone("web")
		tc.awaitServing("next")
		require.Empty(tc.T, append(tc.events("next", "Repaired"), tc.events("next", "LoadBalancerRecreated")...))
	})
}

func TestTheRuleOfACordonedNodeThatReadsShowLateIsNoRepair(t *testing.T) {
	s := realistic(3)
	s.cloud.Timing.ReadLag = 20 * time.Second
	run(t, s, func(tc *testCluster) {
		spec := tc.Cluster.Worker(0)
		spec.GroupIDs = []string{tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "pool"}).ID}
		tc.Pass(time.Minute)
		tc.serveWeb(annotated("paused", "true"))
		tc.Pass(2 * time.Minute)
		vm := tc.join(spec, cordoned(true))
		tc.Pass(2 * time.Minute)
		tc.EditNode(vm, cordoned(false))
		tc.awaitServing("web")
		require.Empty(tc.T, append(tc.events("web", "Repaired"), tc.events("web", "RepairHeld")...))
	})
}

func TestATypoWithdrawsNoRuleThatTheCheckOfANewLBUStillNeeds(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.start()
		tc.create("web", shared)
		tc.Pass(5 * time.Second)
		tc.edit("web", annotated("connection-idle-timeout", "oops"))
		tc.Pass(2 * period)
		require.Empty(tc.T, tc.Cloud.Calls().Of("DeleteSecurityGroupRule"))
	})
}

func TestAPauseKeepsNoClientInThatAProcessAdmittedBeforeItsFirstReport(t *testing.T) {
	skipIfShort(t)
	// Only some moments let a read show the group, and not yet its rule.
	for down := time.Duration(0); down < 30*time.Second; down += time.Second {
		s := realistic(1)
		s.cloud.Timing.ReadLag, s.cloud.Timing.Latency, s.cloud.Timing.Creation = time.Minute, 2500*time.Millisecond, 0
		run(t, s, func(tc *testCluster) {
			tc.Pass(2 * time.Minute)
			tc.start()
			tc.create("web")
			for len(tc.Cloud.Calls().Of("CreateSecurityGroupRule")) < 2 {
				tc.Pass(100 * time.Millisecond)
			}
			tc.Kill()
			tc.edit("web", from(tc.rangesOf(0, 0)...), annotated("paused", "true"))
			tc.Pass(down)
			tc.start()
			tc.Pass(5 * time.Minute)
			assert.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80), "after %s", down)
		})
	}
}
