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
func (tc *testCluster) rangesOf(first, last int) (ranges []netip.Prefix) {
	for i := first; i <= last; i++ {
		ranges = append(ranges, tc.Cloud.Ranges().ClientRange(i))
	}
	return ranges
}

// admitted returns those of the first 60 clients that get into a port of a Service.
func (tc *testCluster) admitted(name string, port int) (ranges []netip.Prefix) {
	for i, lbu := 0, tc.lbu(name).Name; i < 60; i++ {
		if tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(i), lbu, port).Admitted {
			ranges = append(ranges, tc.Cloud.Ranges().ClientRange(i))
		}
	}
	return ranges
}

func TestAnyTwoListsThatFitTheRuleQuotaLeadToOneAnother(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 50
	for _, readsQuotas := range []bool{true, false} {
		run(t, s, func(tc *testCluster) {
			if !readsQuotas {
				tc.deny("ReadQuotas")
			}
			five := []int32{80, 443, 8080, 8443, 9000}
			tc.serveWeb(ports(five...))
			for _, list := range [][2]int{{0, 44}, {1, 45}, {10, 58}, {3, 4}, {20, 28}, {21, 29}, {0, 48}} {
				want := tc.rangesOf(list[0], list[1])
				tc.edit("web", from(want...))
				tc.Pass(2 * period)
				require.NoError(tc.T, tc.isInSync("web"), list)
				for _, port := range five {
					require.Equal(tc.T, want, tc.admitted("web", int(port)), list)
				}
			}
		})
	}
}

func TestAListThatCannotFitAdmitsPartOfItselfAndSaysWhichOnce(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 10
	run(t, s, func(tc *testCluster) {
		tc.serveWeb()
		want := tc.rangesOf(1, 12)
		tc.edit("web", from(want...))
		tc.Pass(10 * period)
		got := tc.admitted("web", 80)
		require.Subset(tc.T, want, got)
		require.Len(tc.T, got, 9)
		message := tc.condition("web", inSync).Message
		require.Regexp(tc.T, "^the quota of .*rules", message)
		for _, left := range lists.Without(want, got) {
			require.Contains(tc.T, message, left.String())
		}
		told := tc.warnings()
		tc.Pass(10 * period)
		require.Equal(tc.T, told, tc.warnings())

		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 0 })
		tc.Within(6*period, func() error { return tc.isInSync("web") })
		require.Equal(tc.T, want, tc.admitted("web", 443))
	})
}

func TestAWithdrawnClientIsShutOutWhateverElseFails(t *testing.T) {
	fail := func(action string) func(*testCluster) serviceEdit {
		return func(tc *testCluster) serviceEdit {
			tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
			return ports(80, 443, 8080)
		}
	}
	with := func(c serviceEdit) func(*testCluster) serviceEdit { return func(*testCluster) serviceEdit { return c } }
	for name, trouble := range map[string]func(*testCluster) serviceEdit{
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
			run(t, realistic(2), func(tc *testCluster) {
				tc.serveWeb(from(tc.rangesOf(0, 1)...))
				tc.edit("web", trouble(tc), from(tc.rangesOf(1, 2)...))
				tc.Pass(period)
				require.Equal(tc.T, []bool{false, true}, []bool{tc.admits("web", 0), tc.admits("web", 1)})
			})
		})
	}
}

func TestNoListenerKeepsANodePortThatIsNoLongerItsServices(t *testing.T) {
	for name, state := range map[string]serviceEdit{"invalid": annotated("backend-protocol", "grpc"), "paused": annotated("paused", "true")} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(tc *testCluster) {
				tc.serveWeb()
				tc.edit("web", state)
				tc.Pass(period)
				tc.edit("web", ports(80))
				tc.Pass(5 * time.Second)
				_, listens := tc.lbu("web").Listener(443)
				require.False(tc.T, listens)
				require.NoError(tc.T, tc.reaches("web", tc.nodes...))
			})
		})
	}
}

func TestTCPIsServedBesideUDPAndTheStatusSaysSo(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.start()
		tc.create("web", func(s *v1.Service) {
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "quic", Port: 80, Protocol: v1.ProtocolUDP})
		})
		tc.Within(ample, func() error { return tc.isInSync("web") })
		require.True(tc.T, tc.admits("web", 0))
		statuses := tc.service("web").Status.LoadBalancer.Ingress[0].Ports
		require.Len(tc.T, statuses, 2)
		require.Nil(tc.T, statuses[0].Error)
		require.NotNil(tc.T, statuses[1].Error)
		require.Len(tc.T, tc.events("web", "SettingIgnored"), 1)
		tc.requireQuiet(3 * period)
	})
}

func TestADefaultTypeNeverChangesAnLBUEvenWhenItIsMadeAgain(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		public, _ := tc.serveWeb()
		tc.options.Defaults = map[string]string{"internal": "true"}
		tc.start()
		tc.create("new")
		tc.Pass(2 * period)
		internal := tc.lbu("new").Name
		require.Empty(tc.T, tc.warnings())

		for _, defaults := range []map[string]string{tc.options.Defaults, nil} {
			tc.Kill()
			tc.Cloud.DeleteLoadBalancer(public)
			tc.Cloud.DeleteLoadBalancer(internal)
			tc.options.Defaults = defaults
			tc.start()
			tc.Pass(3 * period)
			require.NoError(tc.T, errors.Join(tc.isInSync("web"), tc.isInSync("new")))
			require.Equal(tc.T, []bool{false, true}, []bool{tc.lbu("web").Internal, tc.lbu("new").Internal})
		}
	})
}

func TestAServiceTakesNoAddressThatIsSomeoneElses(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		floating, pinned := tc.Cloud.AddPublicIP(nil), tc.Cloud.AddPublicIP(nil)
		tc.options.ReservedIP = floating.ID
		tc.create("older")
		name, _ := tc.serveWeb(annotated("ip-id", pinned.ID))
		tc.create("thief", annotated("ip-id", floating.Address.String()))
		tc.awaitRefusal("thief", "CannotProvision", "kube-api")
		tc.edit("older", annotated("ip-id", pinned.ID))
		tc.awaitRefusal("older", "CannotProvision", "default/web")

		tc.Kill()
		tc.Cloud.DeleteLoadBalancer(name)
		tc.start()
		tc.Pass(3 * period)
		require.Equal(tc.T, pinned.Address, tc.lbu("web").PublicIP, "the last holder keeps it")

		tc.delete("web")
		tc.awaitGone("web")
		tc.Within(5*time.Second, func() error { return tc.isInSync("older") })
		require.Equal(tc.T, pinned.Address, tc.lbu("older").PublicIP)
	})
}

func TestARefusedAnnotationFreezesWhatExists(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		office, _ := tc.userGroup("office", simulator.Allow(simulator.TCP, 80, 80, tc.Cloud.Ranges().ClientRange(1))...)
		ip := tc.Cloud.AddPublicIP(nil)
		_, isIntact := tc.serveWeb(
			annotated("ip-id", ip.ID),
			annotated("security-group", office),
			from(tc.rangesOf(0, 1)...),
		)
		tc.options.TrustedNamespaces = []string{"kube-system"}
		tc.start()
		tc.create("new", annotated("security-group", office))
		tc.awaitRefusal("web", "InvalidService", "--trusted-namespaces")
		require.NoError(tc.T, isIntact())
		require.Equal(tc.T, ip.Address, tc.lbu("web").PublicIP)
		require.Empty(tc.T, tc.service("new").Status.LoadBalancer.Ingress)
	})
}

func TestAClonesLBUIsNeverClosedOrTaken(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb(annotated("deletion-policy", "retain"))
		twin, _ := tc.Cloud.LoadBalancer(name)
		// The clone has the same cluster id and Net, and its own Nodes and UIDs.
		tc.Kill()
		tc.abandon("web")
		for _, vm := range tc.nodes {
			tc.DeleteNode(vm)
		}
		tc.nodes = nil
		tc.join(tc.Cluster.Worker(0))
		tc.start()
		tc.Pass(3 * period)
		tc.create("web")
		tc.awaitServing("web")
		now, _ := tc.Cloud.LoadBalancer(name)
		require.Equal(
			tc.T,
			fmt.Sprint(twin.Listeners, twin.Tags, twin.BackendIDs()),
			fmt.Sprint(now.Listeners, now.Tags, now.BackendIDs()),
		)
		require.Empty(tc.T, tc.events("web", "OrphanLoadBalancer"))
	})
}

func TestAnLBUThatLostItsClusterTagGetsItBack(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb()
		tags := tc.lbu("web").Tags
		tc.Cloud.EditLoadBalancer(name, func(l *simulator.LoadBalancer) {
			maps.DeleteFunc(l.Tags, func(key, _ string) bool { return strings.HasPrefix(key, "OscK8sClusterID/") })
		})
		tc.Pass(4 * period)
		require.Equal(tc.T, tags, tc.lbu("web").Tags)
	})
}

func TestBackendsStayWhileNoNodeIsLeftAndTheirVMsRun(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.DeleteNode(tc.nodes[0])
		tc.Pass(3 * period)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		require.Len(tc.T, tc.events("web", "UnAvailableLoadBalancer"), 1)
	})
}

func TestAPauseHoldsBackNoRuleOfAnEditThatAQuotaReshaped(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 20
	run(t, s, func(tc *testCluster) {
		tc.serveWeb(annotated("paused", "true"))
		want := tc.rangesOf(1, 12)
		lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "CreateSecurityGroupRule"})
		tc.edit("web", from(want...))
		tc.Pass(period)
		tc.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 100 })
		tc.Pass(30 * period)
		lift()
		tc.Pass(20 * period)
		require.Empty(tc.T, tc.events("web", "RepairHeld"))
		require.Equal(tc.T, want, tc.admitted("web", 443))
	})
}

func TestAWithdrawalThatRefusedKeysStoppedIsMadeByTheFirstSyncWithNewOnes(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(from(tc.rangesOf(0, 1)...))
		tc.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden})
		tc.edit("web", from(tc.rangesOf(0, 0)...))
		tc.Pass(atOnce)
		require.Equal(tc.T, tc.rangesOf(0, 1), tc.admitted("web", 80))
		tc.Cloud.ClearFaults()
		tc.UseKeys(tc.Cloud.RotateKey())
		tc.join(tc.Cluster.Worker(0))
		tc.Within(atOnce, tc.hasBackends("web", tc.nodes...))
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
	})
}
