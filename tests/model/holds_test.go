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
func underEachHold(t *testing.T, test func(w *world, pause serviceEdit)) {
	t.Helper()
	t.Run("paused", func(t *testing.T) { run(t, realistic(3), func(w *world) { test(w, annotated("paused", "true")) }) })
	t.Run("report mode", func(t *testing.T) {
		run(t, realistic(3), func(w *world) {
			w.Repair = controller.Report
			test(w, annotated("paused", ""))
		})
	})
}

// dryRun plans as osc-ccm plan does.
func (w *world) dryRun() loadbalancer.Report {
	services, nodes, err := w.Objects(w.Life)
	require.NoError(w.T, err)
	options := w.options
	options.ReportOnly = w.Repair == controller.Report
	report, err := loadbalancer.DryRun(w.Life, w.Inventory(), options, loadbalancer.Cluster{Services: services, Nodes: nodes, Client: w.Client()})
	require.NoError(w.T, err)
	return report
}

func TestNoHeldRepairRidesAlongWithAnEditAJoinOrARestart(t *testing.T) {
	for name, damage := range damages {
		for _, whileDown := range []bool{false, true} {
			if whileDown && name == "an erased status" {
				continue // An edit may move the address, so the status is written with it.
			}
			t.Run(fmt.Sprintf("%s/edited while down %t", name, whileDown), func(t *testing.T) {
				underEachHold(t, func(w *world, pause serviceEdit) {
					lbuName, _ := w.serveWeb(pause)
					damage(w)
					w.Pass(2 * period)
					held := w.condition("web", inSync)
					require.Equal(w.T, "RepairHeld", held.Reason)
					require.Empty(w.T, w.dryRun().Services[0].Plan.Steps, "plan lists what the controller holds back")

					if whileDown {
						w.Kill()
						w.options.Tags = cluster.Tags{"site": "paris"}
					}
					joined := w.join(w.Cluster.Worker(0))
					if name != "an erased status" {
						w.edit("web", ports(80, 443, 8080))
					}
					if whileDown {
						w.start()
					}
					w.Pass(2 * period)
					lbu, _ := w.Cloud.LoadBalancer(lbuName)
					require.Contains(w.T, lbu.BackendIDs(), joined)
					_, listens := lbu.Listener(8080)
					require.Equal(w.T, name != "an erased status", listens)
					require.Contains(w.T, w.condition("web", inSync).Message, held.Message)
					require.Empty(w.T, w.events("web", "Repaired"))
				})
			})
		}
	}
}

func TestNewFlagTagsAreAppliedWhileDamageFromTheSameDowntimeIsHeld(t *testing.T) {
	underEachHold(t, func(w *world, pause serviceEdit) {
		w.serveWeb(pause)
		w.Kill()
		damages["a dropped backend"](w)
		w.options.Tags = cluster.Tags{"site": "paris"}
		w.Cloud.ResetCalls()
		w.start()
		w.Pass(3 * period)
		require.Equal(w.T, []string{"CreateLoadBalancerTags"}, w.Cloud.Calls().Writes().Actions())
		require.Equal(w.T, "RepairHeld", w.condition("web", inSync).Reason)
	})
}

func TestAnEditThatIsUndoneHalfwayIsUndoneInTheCloud(t *testing.T) {
	underEachHold(t, func(w *world, pause serviceEdit) {
		_, isIntact := w.serveWeb(pause, from(w.Cloud.Ranges().ClientRange(0)))
		died := w.dieAtWrite(0, true)
		w.edit("web", from(w.Cloud.Ranges().ClientRange(0), w.Cloud.Ranges().ClientRange(1)))
		w.Pass(atOnce)
		require.True(w.T, died.Load() && w.admits("web", 1))
		w.edit("web", from(w.Cloud.Ranges().ClientRange(0)))
		w.start()
		w.Within(period, isIntact)
	})
}

func TestTheTrialListenerGoesAsPartOfTheEdit(t *testing.T) {
	test := func(w *world, pause serviceEdit) {
		w.serveWeb(pause)
		w.edit("web", annotated("ssl-cert", certificateORN+"web"))
		w.Pass(period)
		w.awaitServing("web")
		require.Equal(w.T, []string{"SSL", "SSL"}, lists.Map(w.lbu("web").Listeners, func(l simulator.Listener) string { return l.Protocol }))
		require.Empty(w.T, w.events("web", "Repaired"))
	}
	underEachHold(t, test)
	run(t, realistic(1), func(w *world) { test(w, annotated("paused", "")) })
}

func (w *world) deny(action string) {
	w.Cloud.AllowOnly(lists.Without(slices.Concat(simulator.Actions(simulator.OAPI), simulator.Actions(simulator.ELB)), []string{action})...)
}

func TestAnEditThatWasDeniedIsAppliedOnceItIsAllowed(t *testing.T) {
	underEachHold(t, func(w *world, pause serviceEdit) {
		w.serveWeb(pause)
		w.deny("CreateLoadBalancerListeners")
		w.edit("web", ports(80, 443, 8080))
		w.awaitRefusal("web", "SyncLoadBalancerFailed", "CreateLoadBalancerListeners")
		w.start()
		w.Pass(period)
		w.Cloud.AllowAll()
		w.awaitServing("web")
	})
}

func TestAPortThatComesBackUnderAPauseAdmitsNoClientThatWasWithdrawnMeanwhile(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.options.SecretNamespaces = []string{"default"}
		lbu, _ := w.serveWeb(from(w.rangesOf(0, 1)...), annotated("paused", "true"))
		w.Cloud.EditLoadBalancer(lbu, func(l *simulator.LoadBalancer) { l.Listeners = l.Listeners[1:] })
		w.Pass(2 * period)
		w.edit("web", annotated("ssl-secret", "tls"))
		w.Pass(2 * period)
		w.edit("web", from(w.rangesOf(0, 0)...))
		w.Pass(2 * period)
		w.setSecret("tls", testcerts.Options{})
		w.Pass(2 * period)
		require.Equal(w.T, w.rangesOf(0, 0), w.admitted("web", 80))
	})
}

func TestAHeldRuleThatTheServiceAsksForAndThenWithdrawsIsClosedDespiteATypo(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb(from(w.rangesOf(0, 0)...), annotated("paused", "true"))
		w.Cloud.EditGroup(w.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 80, 80, w.rangesOf(1, 1)...)...)
		})
		w.edit("web", annotated("healthcheck-interval", typo))
		w.Pass(2 * period)
		require.Equal(w.T, w.rangesOf(0, 1), w.admitted("web", 80))
		w.edit("web", from(w.rangesOf(0, 1)...))
		w.Pass(2 * period)
		w.edit("web", from(w.rangesOf(0, 0)...))
		w.Pass(atOnce)
		require.Equal(w.T, w.rangesOf(0, 0), w.admitted("web", 80))
	})
}
