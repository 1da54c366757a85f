package model

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// rangesOf returns the ranges of the clients from first to last.
func (w *world) rangesOf(first, last int) (ranges []netip.Prefix) {
	for i := first; i <= last; i++ {
		ranges = append(ranges, w.Cloud.Ranges().ClientRange(i))
	}
	return ranges
}

// admitted returns those of the first 60 clients that get into a port of a Service.
func (w *world) admitted(name string, port int) (ranges []netip.Prefix) {
	for i, lbu := 0, w.lbu(name).Name; i < 60; i++ {
		if w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(i), lbu, port).Admitted {
			ranges = append(ranges, w.Cloud.Ranges().ClientRange(i))
		}
	}
	return ranges
}

func TestAnyTwoListsThatFitTheRuleQuotaLeadToOneAnother(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 50
	for _, readsQuotas := range []bool{true, false} {
		run(t, s, func(w *world) {
			if !readsQuotas {
				w.deny("ReadQuotas")
			}
			five := []int32{80, 443, 8080, 8443, 9000}
			w.serveWeb(ports(five...))
			for _, list := range [][2]int{{0, 44}, {1, 45}, {10, 58}, {3, 4}, {20, 28}, {21, 29}, {0, 48}} {
				want := w.rangesOf(list[0], list[1])
				w.edit("web", from(want...))
				w.Pass(2 * period)
				require.NoError(w.T, w.isInSync("web"), list)
				for _, port := range five {
					require.Equal(w.T, want, w.admitted("web", int(port)), list)
				}
			}
		})
	}
}

func TestAListThatCannotFitAdmitsPartOfItselfAndSaysWhichOnce(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 10
	run(t, s, func(w *world) {
		w.serveWeb()
		want := w.rangesOf(1, 12)
		w.edit("web", from(want...))
		w.Pass(10 * period)
		got := w.admitted("web", 80)
		require.Subset(w.T, want, got)
		require.Len(w.T, got, 9)
		message := w.condition("web", inSync).Message
		require.Regexp(w.T, "^the quota of .*rules", message)
		for _, left := range lists.Without(want, got) {
			require.Contains(w.T, message, left.String())
		}
		told := w.warnings()
		w.Pass(10 * period)
		require.Equal(w.T, told, w.warnings())

		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 0 })
		w.Within(6*period, func() error { return w.isInSync("web") })
		require.Equal(w.T, want, w.admitted("web", 443))
	})
}

func TestAWithdrawnClientIsShutOutWhateverElseFails(t *testing.T) {
	fail := func(action string) func(*world) serviceEdit {
		return func(w *world) serviceEdit {
			w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
			return ports(80, 443, 8080)
		}
	}
	with := func(c serviceEdit) func(*world) serviceEdit { return func(*world) serviceEdit { return c } }
	for name, trouble := range map[string]func(*world) serviceEdit{
		"grants fail":           fail("CreateSecurityGroupRule"),
		"listeners fail":        fail("CreateLoadBalancerListeners"),
		"groups cannot be read": fail("ReadSecurityGroups"),
		"LBUs cannot be read":   fail("ReadLoadBalancers"),
		"a typo":                with(annotated("healthcheck-interval", "soon")),
		"a bad type":            with(annotated("internal", "ture")),
		"a missing group":       with(annotated("security-group", "sg-0badbad0")),
		"a missing address":     with(annotated("ip-id", "eipalloc-0badbad0")),
		"a pause":               with(annotated("paused", "true")),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(w *world) {
				w.serveWeb(from(w.rangesOf(0, 1)...))
				w.edit("web", trouble(w), from(w.rangesOf(1, 2)...))
				w.Pass(period)
				require.Equal(w.T, []bool{false, true}, []bool{w.admits("web", 0), w.admits("web", 1)})
			})
		})
	}
}

func TestNoListenerKeepsANodePortThatIsNoLongerItsServices(t *testing.T) {
	for name, state := range map[string]serviceEdit{"invalid": annotated("backend-protocol", "grpc"), "paused": annotated("paused", "true")} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(w *world) {
				w.serveWeb()
				w.edit("web", state)
				w.Pass(period)
				w.edit("web", ports(80))
				w.Pass(5 * time.Second)
				_, listens := w.lbu("web").Listener(443)
				require.False(w.T, listens)
				require.NoError(w.T, w.reaches("web", w.nodes...))
			})
		})
	}
}

func TestTCPIsServedBesideUDPAndTheStatusSaysSo(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.start()
		w.create("web", func(s *v1.Service) {
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "quic", Port: 80, Protocol: v1.ProtocolUDP})
		})
		w.Within(ample, func() error { return w.isInSync("web") })
		require.True(w.T, w.admits("web", 0))
		statuses := w.service("web").Status.LoadBalancer.Ingress[0].Ports
		require.Len(w.T, statuses, 2)
		require.Nil(w.T, statuses[0].Error)
		require.NotNil(w.T, statuses[1].Error)
		require.Len(w.T, w.events("web", "SettingIgnored"), 1)
		w.requireQuiet(3 * period)
	})
}

func TestADefaultTypeNeverChangesAnLBUEvenWhenItIsMadeAgain(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		public, _ := w.serveWeb()
		w.options.Defaults = map[string]string{"internal": "true"}
		w.start()
		w.create("new")
		w.Pass(2 * period)
		internal := w.lbu("new").Name
		require.Empty(w.T, w.warnings())

		for _, defaults := range []map[string]string{w.options.Defaults, nil} {
			w.Kill()
			w.Cloud.DeleteLoadBalancer(public)
			w.Cloud.DeleteLoadBalancer(internal)
			w.options.Defaults = defaults
			w.start()
			w.Pass(3 * period)
			require.NoError(w.T, errors.Join(w.isInSync("web"), w.isInSync("new")))
			require.Equal(w.T, []bool{false, true}, []bool{w.lbu("web").Internal, w.lbu("new").Internal})
		}
	})
}

func TestAServiceTakesNoAddressThatIsSomeoneElses(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		floating, pinned := w.Cloud.AddPublicIP(nil), w.Cloud.AddPublicIP(nil)
		w.options.ReservedIP = floating.ID
		w.create("older")
		name, _ := w.serveWeb(annotated("ip-id", pinned.ID))
		w.create("thief", annotated("ip-id", floating.Address.String()))
		w.awaitRefusal("thief", "CannotProvision", "kube-api")
		w.edit("older", annotated("ip-id", pinned.ID))
		w.awaitRefusal("older", "CannotProvision", "default/web")

		w.Kill()
		w.Cloud.DeleteLoadBalancer(name)
		w.start()
		w.Pass(3 * period)
		require.Equal(w.T, pinned.Address, w.lbu("web").PublicIP, "the last holder keeps it")

		w.delete("web")
		w.awaitGone("web")
		w.Within(5*time.Second, func() error { return w.isInSync("older") })
		require.Equal(w.T, pinned.Address, w.lbu("older").PublicIP)
	})
}

func TestARefusedAnnotationFreezesWhatExists(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		office, _ := w.userGroup("office", simulator.Allow(simulator.TCP, 80, 80, w.Cloud.Ranges().ClientRange(1))...)
		ip := w.Cloud.AddPublicIP(nil)
		_, isIntact := w.serveWeb(annotated("ip-id", ip.ID), annotated("security-group", office), from(w.rangesOf(0, 1)...))
		w.options.TrustedNamespaces = []string{"kube-system"}
		w.start()
		w.create("new", annotated("security-group", office))
		w.awaitRefusal("web", "InvalidService", "--trusted-namespaces")
		require.NoError(w.T, isIntact())
		require.Equal(w.T, ip.Address, w.lbu("web").PublicIP)
		require.Empty(w.T, w.service("new").Status.LoadBalancer.Ingress)
	})
}

func TestAClonesLBUIsNeverClosedOrTaken(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb(annotated("deletion-policy", "retain"))
		twin, _ := w.Cloud.LoadBalancer(name)
		// The clone has the same cluster id and Net, and its own Nodes and UIDs.
		w.Kill()
		w.abandon("web")
		for _, vm := range w.nodes {
			w.DeleteNode(vm)
		}
		w.nodes = nil
		w.join(w.Cluster.Worker(0))
		w.start()
		w.Pass(3 * period)
		w.create("web")
		w.awaitServing("web")
		now, _ := w.Cloud.LoadBalancer(name)
		require.Equal(w.T, fmt.Sprint(twin.Listeners, twin.Tags, twin.BackendIDs()), fmt.Sprint(now.Listeners, now.Tags, now.BackendIDs()))
		require.Empty(w.T, w.events("web", "OrphanLoadBalancer"))
	})
}

func TestAnLBUThatLostItsClusterTagGetsItBack(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		name, _ := w.serveWeb()
		tags := w.lbu("web").Tags
		w.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) {
			maps.DeleteFunc(l.Tags, func(key, _ string) bool { return strings.HasPrefix(key, "OscK8sClusterID/") })
		})
		w.Pass(4 * period)
		require.Equal(w.T, tags, w.lbu("web").Tags)
	})
}

func TestBackendsStayWhileNoNodeIsLeftAndTheirVMsRun(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb()
		w.DeleteNode(w.nodes[0])
		w.Pass(3 * period)
		require.NoError(w.T, w.reaches("web", w.nodes...))
		require.Len(w.T, w.events("web", "UnAvailableLoadBalancer"), 1)
	})
}

func TestAPauseHoldsBackNoRuleOfAnEditThatAQuotaReshaped(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 20
	run(t, s, func(w *world) {
		w.serveWeb(annotated("paused", "true"))
		want := w.rangesOf(1, 12)
		lift := w.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "CreateSecurityGroupRule"})
		w.edit("web", from(want...))
		w.Pass(period)
		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 100 })
		w.Pass(30 * period)
		lift()
		w.Pass(20 * period)
		require.Empty(w.T, w.events("web", "RepairHeld"))
		require.Equal(w.T, want, w.admitted("web", 443))
	})
}

func TestAWithdrawalThatRefusedKeysStoppedIsMadeByTheFirstSyncWithNewOnes(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(from(w.rangesOf(0, 1)...))
		w.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden})
		w.edit("web", from(w.rangesOf(0, 0)...))
		w.Pass(atOnce)
		require.Equal(w.T, w.rangesOf(0, 1), w.admitted("web", 80))
		w.Cloud.ClearFaults()
		w.UseKeys(w.Cloud.RotateKey())
		w.join(w.Cluster.Worker(0))
		w.Within(atOnce, w.hasBackends("web", w.nodes...))
		require.Equal(w.T, w.rangesOf(0, 0), w.admitted("web", 80))
	})
}
