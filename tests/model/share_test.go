package model

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var shared = annotated("share", "edge")

// keepsAdmitting fails the test if, after any write, a port of a Service admits other clients than it does now, or
// reaches no node.
func (tc *testCluster) keepsAdmitting(name string, port int) {
	lbu, want := tc.lbu(name).Name, tc.admitted(name, port)
	tc.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
		for i := range 4 {
			reach := tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(i), lbu, port)
			assert.Equal(
				tc.T,
				slices.Contains(want, tc.Cloud.Ranges().ClientRange(i)),
				reach.OK(),
				"client %d after %s",
				i,
				call.Action,
			)
		}
		return nil
	}})
}

func TestNoMemberOfASharedLBUDisturbsAnother(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		name, _ := tc.serveWeb(shared, invitesAll, from(tc.rangesOf(0, 0)...))
		require.Equal(tc.T, 10256, tc.lbu("web").Check.Port)
		tc.keepsAdmitting("web", 443)

		tc.create("other/mail", shared, ports(25), annotated("proxy-protocol", "*"))
		tc.awaitServing("other/mail")
		lbu := tc.lbu("other/mail")
		require.Equal(tc.T, name, lbu.Name)
		for _, listener := range lbu.Listeners {
			require.Equal(tc.T, listener.Port == 25, lbu.ProxyProtocol(listener.BackendPort))
		}
		for says, c := range map[string]serviceEdit{
			"taken by Service default/web": ports(443, 444), "Local": policy("Local"), "internet-facing": annotated("internal", "true"),
			"time-outs": annotated("connection-idle-timeout", "90"), "deletion policy": retained,
		} {
			tc.create("refused", shared, ports(9000), c)
			tc.awaitRefusal("refused", "CannotProvision", says)
			require.Empty(tc.T, tc.service("refused").Status.LoadBalancer.Ingress)
			tc.delete("refused")
			tc.awaitGone("refused")
		}
		tc.Cloud.Inject(
			simulator.Fault{
				Kind:         simulator.QuotaExceeded,
				Action:       "CreateLoadBalancerListeners",
				BodyContains: `"LoadBalancerPort":26`,
			},
		)
		tc.edit("other/mail", ports(25, 26))
		tc.awaitRefusal("other/mail", "SyncLoadBalancerFailed", "quota")
		tc.edit("other/mail", ports(25), annotated("target-node-labels", "pool=none"))
		tc.start()
		tc.awaitRefusal("other/mail", "EditNotApplied", "choice of nodes")
		tc.edit("other/mail", annotated("instances", "many"))
		tc.awaitRefusal("other/mail", "InvalidService", "many")
		require.NoError(tc.T, tc.reaches("other/mail", tc.nodes...))
		tc.delete("other/mail")
		tc.awaitGone("other/mail")
		require.Len(tc.T, tc.lbu("web").Listeners, 2)
		require.NoError(tc.T, tc.isInSync("web"))
		for _, event := range tc.Kube.Events() {
			require.False(tc.T, event.InvolvedObject.Name == "web" && event.Type == v1.EventTypeWarning, event.Message)
		}

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.delete("web")
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestASharedSettingChangesOnceAllMembersAgree(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared)
		tc.create("mail", shared, ports(25))
		tc.awaitServing("mail")
		tc.edit("web", annotated("connection-idle-timeout", "90"))
		tc.awaitRefusal("web", "EditNotApplied", "time-outs")
		require.Equal(tc.T, 60, tc.lbu("web").IdleTimeout)
		tc.edit("mail", annotated("connection-idle-timeout", "90"))
		tc.awaitServing("web", "mail")
		require.Equal(tc.T, 90, tc.lbu("web").IdleTimeout)
	})
}

func TestNodesJoinASharedLBUWhileItsOtherSettingsAreInDoubt(t *testing.T) {
	for name, timeouts := range map[string][2]string{"a typo": {"oops", "90"}, "a disagreement": {"80", "90"}} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.serveWeb(shared)
				tc.create("mail", shared, ports(25))
				tc.awaitServing("mail")
				tc.edit("web", annotated("connection-idle-timeout", timeouts[0]))
				tc.edit("mail", annotated("connection-idle-timeout", timeouts[1]))
				tc.Pass(period)
				tc.Kill()
				tc.start()
				joined := tc.join(tc.Cluster.Worker(0))
				tc.Pass(4 * period)
				require.NoError(tc.T, tc.reaches("mail", tc.nodes...))
				require.Contains(tc.T, tc.lbu("web").BackendIDs(), joined)
				require.Equal(tc.T, 60, tc.lbu("web").IdleTimeout)
			})
		})
	}
}

func TestARefusedServiceHasNoSayInWhereTheRulesOfASharedLBUGo(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create(
			"refused",
			shared,
			annotated("target-role", "edge"),
			func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal },
		)
		tc.Pass(period)
		tc.serveWeb(shared)
		tc.edit("web", annotated("connection-idle-timeout", "oops"))
		spec := tc.Cluster.Worker(0)
		group := func(role string) string {
			return tc.Cloud.AddGroup(
				simulator.Group{
					Name:  "pool-" + role,
					NetID: tc.Cluster.NetID,
					Tags:  tc.Cluster.Tags("OscK8sRole/"+role, ""),
				},
			).ID
		}
		edge := group("edge")
		spec.GroupIDs = []string{edge, group("worker")}
		tc.join(spec)
		tc.Pass(4 * period)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		require.Empty(tc.T, tc.Cloud.Snapshot().Groups[edge].Inbound)
	})
}

func TestAPortThatChangesHandsNeverAdmitsItsLastHoldersClients(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared)
		tc.create("mail", shared, ports(25))
		next := tc.create("next", shared, from(tc.rangesOf(1, 1)...))
		tc.awaitRefusal("next", "CannotProvision", "taken")
		name := tc.lbu("web").Name
		tc.Cloud.SetHooks(simulator.Hooks{After: func(simulator.Call) error {
			lbu, _ := tc.Cloud.LoadBalancer(name)
			if listener, _ := lbu.Listener(80); listener.BackendPort == int(next.Spec.Ports[0].NodePort) {
				assert.False(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, 80).Admitted)
			}
			return nil
		}})
		tc.delete("web")
		tc.awaitGone("web")
		tc.awaitServing("next", "mail")
	})
}

func TestAServiceThatHasAnLBUStaysOnIt(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create("member", shared)
		_, isIntact := tc.serveWeb()
		tc.edit("web", shared)
		tc.edit("member", annotated("share", ""))
		tc.start()
		tc.awaitRefusal("web", "EditNotApplied", "share")
		tc.awaitRefusal("member", "EditNotApplied", "share")
		require.NoError(tc.T, isIntact())
	})
}

func TestThirtyFiveServicesOnTwoSharedLBUsTakeFewWrites(t *testing.T) {
	s := realistic(3)
	s.cloud.Quotas.RulesPerGroup = 50
	run(t, s, func(tc *testCluster) {
		tc.start()
		tc.Pass(5 * time.Second)
		var names []string
		for i := range int32(35) {
			names = append(names, fmt.Sprint("web", i))
			tc.create(names[i], annotated("share", fmt.Sprint("edge", i%2)), ports(8000+i))
			tc.Pass(50 * time.Millisecond)
		}
		tc.awaitServing(names...)
		tc.T.Logf("%d writes", len(tc.Cloud.Calls().Writes()))
		require.LessOrEqual(tc.T, len(tc.Cloud.Calls().Writes()), 90)
		require.Len(tc.T, tc.Cloud.Snapshot().LoadBalancers, 2)
		require.Empty(tc.T, tc.warnings())
	})
}

func TestOneMembersBadCertificateKeepsTheLBUFromNobody(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		for _, action := range []string{"CreateLoadBalancer", "CreateLoadBalancerListeners"} {
			tc.Cloud.Inject(
				simulator.Fault{Kind: simulator.Forbidden, Action: action, BodyContains: "server-certificate/bad"},
			)
		}
		tc.create("bad", shared, annotated("ssl-cert", certificateORN+"bad"))
		tc.create("good", shared, ports(443), annotated("ssl-cert", certificateORN+"web"))
		tc.start()
		tc.awaitServing("good")
		require.Len(tc.T, tc.lbu("good").Listeners, 1)
		tc.awaitRefusal("bad", "SyncLoadBalancerFailed", "CreateLoadBalancerListeners")
	})
}

func TestAnOrphanClosesAlthoughItsNamesakeHasItsNodePortOnASharedLBU(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb()
		old := tc.service("web").Spec.Ports
		tc.Kill()
		tc.abandon("web")
		tc.create("web", shared, func(s *v1.Service) { s.Spec.Ports = old })
		tc.start()
		tc.awaitServing("web")
		tc.Pass(period)
		orphan, _ := tc.Cloud.LoadBalancer(name)
		require.Empty(tc.T, orphan.Listeners)
	})
}

func TestAClonesSharedLBUKeepsItsRules(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb(shared, from(tc.rangesOf(0, 0)...))
		tc.Kill()
		tc.abandon("web")
		tc.DeleteNode(tc.nodes[0])
		tc.nodes = nil
		tc.join(tc.Cluster.Worker(0))
		tc.create("web", shared, annotated("name", "clone"))
		tc.start()
		tc.awaitServing("web")
		require.False(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(1), name, 80).Admitted)
		require.True(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, 80).OK())
	})
}

func TestAPauseHoldsNoWithdrawalOfTheClientsOfAMemberThatVanished(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared)
		tc.create("next", shared, from(tc.rangesOf(1, 1)...), annotated("paused", "true"))
		tc.awaitRefusal("next", "CannotProvision", "taken")
		tc.Kill()
		tc.abandon("web")
		tc.start()
		tc.awaitServing("next")
		require.Equal(tc.T, tc.rangesOf(1, 1), tc.admitted("next", 80))
	})
}
