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

// keepsAdmitting fails the test if, after any write, a port of a Service admits other clients than it does now, or reaches no node.
func (w *world) keepsAdmitting(name string, port int) {
	lbu, want := w.lbu(name).Name, w.admitted(name, port)
	w.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
		for i := range 4 {
			reach := w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(i), lbu, port)
			assert.Equal(w.T, slices.Contains(want, w.Cloud.Ranges().ClientRange(i)), reach.OK(), "client %d after %s", i, call.Action)
		}
		return nil
	}})
}

func TestNoMemberOfASharedLBUDisturbsAnother(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		name, _ := w.serveWeb(shared, from(w.rangesOf(0, 0)...))
		require.Equal(w.T, 10256, w.lbu("web").Check.Port)
		w.keepsAdmitting("web", 443)

		w.create("other/mail", shared, ports(25), annotated("proxy-protocol", "*"))
		w.awaitServing("other/mail")
		lbu := w.lbu("other/mail")
		require.Equal(w.T, name, lbu.Name)
		for _, listener := range lbu.Listeners {
			require.Equal(w.T, listener.Port == 25, lbu.ProxyProtocol(listener.BackendPort))
		}
		for says, c := range map[string]serviceEdit{
			"taken by Service default/web": ports(443, 444), "Local": policy("Local"), "internet-facing": annotated("internal", "true"),
			"time-outs": annotated("connection-idle-timeout", "90"), "deletion policy": retained,
		} {
			w.create("refused", shared, ports(9000), c)
			w.awaitRefusal("refused", "CannotProvision", says)
			require.Empty(w.T, w.service("refused").Status.LoadBalancer.Ingress)
			w.delete("refused")
			w.awaitGone("refused")
		}
		w.Cloud.Inject(simulator.Fault{Kind: simulator.QuotaExceeded, Action: "CreateLoadBalancerListeners", BodyContains: `"LoadBalancerPort":26`})
		w.edit("other/mail", ports(25, 26))
		w.awaitRefusal("other/mail", "SyncLoadBalancerFailed", "quota")
		w.edit("other/mail", ports(25), annotated("target-node-labels", "pool=none"))
		w.start()
		w.awaitRefusal("other/mail", "EditNotApplied", "choice of nodes")
		w.edit("other/mail", annotated("instances", "many"))
		w.awaitRefusal("other/mail", "InvalidService", "many")
		require.NoError(w.T, w.reaches("other/mail", w.nodes...))
		w.delete("other/mail")
		w.awaitGone("other/mail")
		require.Len(w.T, w.lbu("web").Listeners, 2)
		require.NoError(w.T, w.isInSync("web"))
		for _, event := range w.Kube.Events() {
			require.False(w.T, event.InvolvedObject.Name == "web" && event.Type == v1.EventTypeWarning, event.Message)
		}

		w.Cloud.SetHooks(simulator.Hooks{})
		w.delete("web")
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestASharedSettingChangesOnceAllMembersAgree(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(shared)
		w.create("mail", shared, ports(25))
		w.awaitServing("mail")
		w.edit("web", annotated("connection-idle-timeout", "90"))
		w.awaitRefusal("web", "EditNotApplied", "time-outs")
		require.Equal(w.T, 60, w.lbu("web").IdleTimeout)
		w.edit("mail", annotated("connection-idle-timeout", "90"))
		w.awaitServing("web", "mail")
		require.Equal(w.T, 90, w.lbu("web").IdleTimeout)
	})
}

func TestNodesJoinASharedLBUWhileItsOtherSettingsAreInDoubt(t *testing.T) {
	for name, timeouts := range map[string][2]string{"a typo": {"oops", "90"}, "a disagreement": {"80", "90"}} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(w *world) {
				w.serveWeb(shared)
				w.create("mail", shared, ports(25))
				w.awaitServing("mail")
				w.edit("web", annotated("connection-idle-timeout", timeouts[0]))
				w.edit("mail", annotated("connection-idle-timeout", timeouts[1]))
				w.Pass(period)
				w.Kill()
				w.start()
				joined := w.join(w.Cluster.Worker(0))
				w.Pass(4 * period)
				require.NoError(w.T, w.reaches("mail", w.nodes...))
				require.Contains(w.T, w.lbu("web").BackendIDs(), joined)
				require.Equal(w.T, 60, w.lbu("web").IdleTimeout)
			})
		})
	}
}

func TestARefusedServiceHasNoSayInWhereTheRulesOfASharedLBUGo(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("refused", shared, annotated("target-role", "edge"), func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal })
		w.Pass(period)
		w.serveWeb(shared)
		w.edit("web", annotated("connection-idle-timeout", "oops"))
		spec := w.Cluster.Worker(0)
		group := func(role string) string {
			return w.Cloud.AddGroup(simulator.Group{Name: "pool-" + role, NetID: w.Cluster.NetID, Tags: w.Cluster.Tags("OscK8sRole/"+role, "")}).ID
		}
		edge := group("edge")
		spec.GroupIDs = []string{edge, group("worker")}
		w.join(spec)
		w.Pass(4 * period)
		require.NoError(w.T, w.reaches("web", w.nodes...))
		require.Empty(w.T, w.Cloud.Snapshot().Groups[edge].Inbound)
	})
}

func TestAPortThatChangesHandsNeverAdmitsItsLastHoldersClients(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(shared)
		w.create("mail", shared, ports(25))
		next := w.create("next", shared, from(w.rangesOf(1, 1)...))
		w.awaitRefusal("next", "CannotProvision", "taken")
		name := w.lbu("web").Name
		w.Cloud.SetHooks(simulator.Hooks{After: func(simulator.Call) error {
			lbu, _ := w.Cloud.LoadBalancer(name)
			if listener, _ := lbu.Listener(80); listener.BackendPort == int(next.Spec.Ports[0].NodePort) {
				assert.False(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), name, 80).Admitted)
			}
			return nil
		}})
		w.delete("web")
		w.awaitGone("web")
		w.awaitServing("next", "mail")
	})
}

func TestAServiceThatHasAnLBUStaysOnIt(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("member", shared)
		_, isIntact := w.serveWeb()
		w.edit("web", shared)
		w.edit("member", annotated("share", ""))
		w.start()
		w.awaitRefusal("web", "EditNotApplied", "share")
		w.awaitRefusal("member", "EditNotApplied", "share")
		require.NoError(w.T, isIntact())
	})
}

func TestThirtyFiveServicesOnTwoSharedLBUsTakeFewWrites(t *testing.T) {
	s := realistic(3)
	s.cloud.Quotas.RulesPerGroup = 50
	run(t, s, func(w *world) {
		w.start()
		w.Pass(5 * time.Second)
		var names []string
		for i := range int32(35) {
			names = append(names, fmt.Sprint("web", i))
			w.create(names[i], annotated("share", fmt.Sprint("edge", i%2)), ports(8000+i))
			w.Pass(50 * time.Millisecond)
		}
		w.awaitServing(names...)
		w.T.Logf("%d writes", len(w.Cloud.Calls().Writes()))
		require.LessOrEqual(w.T, len(w.Cloud.Calls().Writes()), 90)
		require.Len(w.T, w.Cloud.Snapshot().LoadBalancers, 2)
		require.Empty(w.T, w.warnings())
	})
}

func TestOneMembersBadCertificateKeepsTheLBUFromNobody(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		for _, action := range []string{"CreateLoadBalancer", "CreateLoadBalancerListeners"} {
			w.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: action, BodyContains: "server-certificate/bad"})
		}
		w.create("bad", shared, annotated("ssl-cert", certificateORN+"bad"))
		w.create("good", shared, ports(443), annotated("ssl-cert", certificateORN+"web"))
		w.start()
		w.awaitServing("good")
		require.Len(w.T, w.lbu("good").Listeners, 1)
		w.awaitRefusal("bad", "SyncLoadBalancerFailed", "CreateLoadBalancerListeners")
	})
}

func TestAnOrphanClosesAlthoughItsNamesakeHasItsNodePortOnASharedLBU(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		name, _ := w.serveWeb()
		old := w.service("web").Spec.Ports
		w.Kill()
		w.abandon("web")
		w.create("web", shared, func(s *v1.Service) { s.Spec.Ports = old })
		w.start()
		w.awaitServing("web")
		w.Pass(period)
		orphan, _ := w.Cloud.LoadBalancer(name)
		require.Empty(w.T, orphan.Listeners)
	})
}

func TestAClonesSharedLBUKeepsItsRules(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		name, _ := w.serveWeb(shared, from(w.rangesOf(0, 0)...))
		w.Kill()
		w.abandon("web")
		w.DeleteNode(w.nodes[0])
		w.nodes = nil
		w.join(w.Cluster.Worker(0))
		w.create("web", shared, annotated("name", "clone"))
		w.start()
		w.awaitServing("web")
		require.False(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(1), name, 80).Admitted)
		require.True(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), name, 80).OK())
	})
}

func TestAPauseHoldsNoWithdrawalOfTheClientsOfAMemberThatVanished(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(shared)
		w.create("next", shared, from(w.rangesOf(1, 1)...), annotated("paused", "true"))
		w.awaitRefusal("next", "CannotProvision", "taken")
		w.Kill()
		w.abandon("web")
		w.start()
		w.awaitServing("next")
		require.Equal(w.T, w.rangesOf(1, 1), w.admitted("next", 80))
	})
}
