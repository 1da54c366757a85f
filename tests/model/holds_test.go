package model

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

// underEachHold runs a test with repairs held back by the flag, and by the annotation that pause sets.
func underEachHold(t *testing.T, test func(tc *testCluster, pause serviceEdit)) {
	t.Helper()
	t.Run("paused", func(t *testing.T) {
		run(t, realistic(3), func(tc *testCluster) { test(tc, annotated("paused", "true")) })
	})
	t.Run("report mode", func(t *testing.T) {
		run(t, realistic(3), func(tc *testCluster) {
			tc.Repair = controller.Report
			test(tc, annotated("paused", ""))
		})
	})
}

// dryRun plans as osc-ccm plan does.
func (tc *testCluster) dryRun() loadbalancer.Report {
	services, nodes, err := tc.Objects(tc.Life)
	require.NoError(tc.T, err)
	options := tc.options
	options.ReportOnly = tc.Repair == controller.Report
	report, err := loadbalancer.DryRun(
		tc.Life,
		tc.Inventory(),
		options,
		loadbalancer.Cluster{Services: services, Nodes: nodes, Client: tc.Client()},
	)
	require.NoError(tc.T, err)
	return report
}

func TestNoHeldRepairRidesAlongWithAnEditAJoinOrARestart(t *testing.T) {
	skipIfShort(t)
	for name, damage := range damages {
		for _, whileDown := range []bool{false, true} {
			if whileDown && name == "an erased status" {
				continue // An edit may move the address, so the status is written with it.
			}
			t.Run(fmt.Sprintf("%s/edited while down %t", name, whileDown), func(t *testing.T) {
				underEachHold(t, func(tc *testCluster, pause serviceEdit) {
					lbuName, _ := tc.serveWeb(pause)
					damage(tc)
					tc.Pass(2 * period)
					held := tc.condition("web", inSync)
					require.Equal(tc.T, "RepairHeld", held.Reason)
					require.Empty(tc.T, tc.dryRun().Services[0].Plan.Steps, "plan lists what the controller holds back")

					if whileDown {
						tc.Kill()
						tc.options.Tags = cluster.Tags{"site": "paris"}
					}
					joined := tc.join(tc.Cluster.Worker(0))
					if name != "an erased status" {
						tc.edit("web", ports(80, 443, 8080))
					}
					if whileDown {
						tc.start()
					}
					tc.Pass(2 * period)
					lbu, _ := tc.Cloud.LoadBalancer(lbuName)
					require.Contains(tc.T, lbu.BackendIDs(), joined)
					_, listens := lbu.Listener(8080)
					require.Equal(tc.T, name != "an erased status", listens)
					require.Contains(tc.T, tc.condition("web", inSync).Message, held.Message)
					require.Empty(tc.T, tc.events("web", "Repaired"))
				})
			})
		}
	}
}

func TestNewFlagTagsAreAppliedWhileDamageFromTheSameDowntimeIsHeld(t *testing.T) {
	underEachHold(t, func(tc *testCluster, pause serviceEdit) {
		tc.serveWeb(pause)
		tc.Kill()
		damages["a dropped backend"](tc)
		tc.options.Tags = cluster.Tags{"site": "paris"}
		tc.Cloud.ResetCalls()
		tc.start()
		tc.Pass(3 * period)
		require.Equal(tc.T, []string{"CreateLoadBalancerTags"}, tc.Cloud.Calls().Writes().Actions())
		require.Equal(tc.T, "RepairHeld", tc.condition("web", inSync).Reason)
	})
}

func TestAnEditThatIsUndoneHalfwayIsUndoneInTheCloud(t *testing.T) {
	underEachHold(t, func(tc *testCluster, pause serviceEdit) {
		_, isIntact := tc.serveWeb(pause, from(tc.Cloud.Ranges().ClientRange(0)))
		died := tc.dieAtWrite(0, true)
		tc.edit("web", from(tc.Cloud.Ranges().ClientRange(0), tc.Cloud.Ranges().ClientRange(1)))
		tc.Pass(atOnce)
		require.True(tc.T, died.Load() && tc.admits("web", 1))
		tc.edit("web", from(tc.Cloud.Ranges().ClientRange(0)))
		tc.start()
		tc.Within(period, isIntact)
	})
}

func TestTheTrialListenerGoesAsPartOfTheEdit(t *testing.T) {
	test := func(tc *testCluster, pause serviceEdit) {
		tc.serveWeb(pause)
		tc.edit("web", annotated("ssl-cert", certificateORN+"web"))
		tc.Pass(period)
		tc.awaitServing("web")
		require.Equal(
			tc.T,
			[]string{"SSL", "SSL"},
			lists.Map(tc.lbu("web").Listeners, func(l simulator.Listener) string { return l.Protocol }),
		)
		require.Empty(tc.T, tc.events("web", "Repaired"))
	}
	underEachHold(t, test)
	run(t, realistic(1), func(tc *testCluster) { test(tc, annotated("paused", "")) })
}

func (tc *testCluster) deny(action string) {
	tc.Cloud.AllowOnly(
		lists.Without(
			slices.Concat(simulator.Actions(simulator.OAPI), simulator.Actions(simulator.ELB)),
			[]string{action},
		)...)
}

func TestAnEditThatWasDeniedIsAppliedOnceItIsAllowed(t *testing.T) {
	underEachHold(t, func(tc *testCluster, pause serviceEdit) {
		tc.serveWeb(pause)
		tc.deny("CreateLoadBalancerListeners")
		tc.edit("web", ports(80, 443, 8080))
		tc.awaitRefusal("web", "SyncLoadBalancerFailed", "CreateLoadBalancerListeners")
		tc.start()
		tc.Pass(period)
		tc.Cloud.AllowAll()
		tc.awaitServing("web")
	})
}

func TestAPortThatComesBackUnderAPauseAdmitsNoClientThatWasWithdrawnMeanwhile(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		lbu, _ := tc.serveWeb(from(tc.rangesOf(0, 1)...), annotated("paused", "true"))
		tc.Cloud.EditLoadBalancer(lbu, func(l *simulator.LoadBalancer) { l.Listeners = l.Listeners[1:] })
		tc.Pass(2 * period)
		tc.edit("web", annotated("ssl-secret", "tls"))
		tc.Pass(2 * period)
		tc.edit("web", from(tc.rangesOf(0, 0)...))
		tc.Pass(2 * period)
		tc.setSecret("tls", testcerts.Options{})
		tc.Pass(2 * period)
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
	})
}

func TestAHeldRuleThatTheServiceAsksForAndThenWithdrawsIsClosedDespiteATypo(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(from(tc.rangesOf(0, 0)...), annotated("paused", "true"))
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 80, 80, tc.rangesOf(1, 1)...)...)
		})
		tc.edit("web", annotated("healthcheck-interval", typo))
		tc.Pass(2 * period)
		require.Equal(tc.T, tc.rangesOf(0, 1), tc.admitted("web", 80))
		tc.edit("web", from(tc.rangesOf(0, 1)...))
		tc.Pass(2 * period)
		tc.edit("web", from(tc.rangesOf(0, 0)...))
		tc.Pass(atOnce)
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
	})
}
