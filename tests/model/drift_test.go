package model

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// repairTime is what the reads and writes of a repair add to the period, at five calls a second.
const repairTime = 3 * time.Second

// damages are the ways in which the cloud can drift from a Service named web, with no Kubernetes event.
var damages = map[string]func(*world){
	"a dropped backend": func(w *world) {
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.Unlink(w.nodes[0]) })
	},
	"a foreign backend": func(w *world) {
		stranger := w.Cloud.AddVM(w.Cluster.Worker(0))
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(lb *simulator.LoadBalancer) {
			lb.Backends = append(lb.Backends, simulator.UpBackends(stranger.ID)...)
		})
	},
	"a deleted rule of its own group": func(w *world) {
		w.Cloud.EditGroup(w.ownGroup("web").ID, func(g *simulator.Group) { g.Inbound = g.Inbound[1:] })
	},
	"an added rule on its own group": func(w *world) {
		w.Cloud.EditGroup(w.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 1, 1000, simulator.Anywhere)...)
		})
	},
	"a deleted outbound rule": func(w *world) {
		w.Cloud.EditGroup(w.ownGroup("web").ID, func(g *simulator.Group) { g.Outbound = nil })
	},
	"a deleted node rule": func(w *world) {
		own := w.ownGroup("web").ID
		w.Cloud.EditGroup(w.Cluster.Groups.Worker, func(g *simulator.Group) {
			g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.GroupID == own })
		})
	},
	"a deleted listener": func(w *world) {
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.Listeners = lb.Listeners[1:] })
	},
	"a changed health check": func(w *world) {
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.Check.Port = 22 })
	},
	"a replaced list of groups": func(w *world) {
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.GroupIDs = []string{w.Cluster.Groups.LoadBalancer} })
	},
	"an erased status": func(w *world) {
		w.edit("web", func(s *v1.Service) { s.Status = v1.ServiceStatus{} })
	},
}

// describe returns all that osc-ccm keeps right about the Service web, in a form that compares.
func (w *world) describe(lbuName string) string {
	lbu, _ := w.Cloud.LoadBalancer(lbuName)
	slices.SortFunc(lbu.Listeners, func(a, b simulator.Listener) int { return a.Port - b.Port })
	return fmt.Sprintln(slices.Sorted(slices.Values(lbu.BackendIDs())), lbu.Listeners, lbu.Check, lbu.GroupIDs,
		w.service("web").Status.LoadBalancer.Ingress, w.footprint())
}

func (w *world) serveWeb(changes ...serviceEdit) (lbuName string, isIntact func() error) {
	w.start()
	w.create("web", append([]serviceEdit{ports(80, 443)}, changes...)...)
	w.awaitServing("web")
	w.Pass(period)
	lbuName = w.lbu("web").Name
	intact := w.describe(lbuName)
	return lbuName, func() error {
		if now := w.describe(lbuName); now != intact {
			return fmt.Errorf("have %swant %s", now, intact)
		}
		return nil
	}
}

func TestDamageIsRepairedWithinOnePeriodAndReportedOnce(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(3), func(w *world) {
				_, isIntact := w.serveWeb()
				damage(w)
				require.Error(w.T, isIntact())

				w.Within(period+repairTime, isIntact)
				w.awaitServing("web")
				w.requireQuiet(5 * period)
				require.Len(w.T, w.events("web", "Repaired"), 1)
				require.Empty(w.T, w.warnings())
			})
		})
	}
}

func TestRepairsAreHeldBackUntilAllowed(t *testing.T) {
	for name, damage := range damages {
		t.Run("report mode/"+name, func(t *testing.T) {
			run(t, realistic(3), func(w *world) {
				w.Repair = controller.Report
				_, isIntact := w.serveWeb()
				damage(w)
				w.Cloud.ResetCalls()
				w.Pass(3 * period)
				require.Len(w.T, w.events("web", "RepairHeld"), 1)
				require.Equal(w.T, "RepairHeld", w.condition("web", inSync).Reason)

				w.start()
				w.Pass(3 * period)
				require.Empty(w.T, w.Cloud.Calls().Writes())
				require.Error(w.T, isIntact())

				w.Repair = controller.Fix
				w.start()
				w.Within(period, isIntact)
			})
		})
		t.Run("paused/"+name, func(t *testing.T) {
			run(t, realistic(3), func(w *world) {
				_, isIntact := w.serveWeb(annotated("paused", "true"))
				damage(w)
				w.Pass(3 * period)
				require.Error(w.T, isIntact())
				w.edit("web", annotated("paused", ""))
				w.Within(repairTime, isIntact)
			})
		})
	}
}

func TestReportModeAppliesEditsAndJoinsButLeavesTheDamage(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.Repair = controller.Report
		name, _ := w.serveWeb()
		damages["a changed health check"](w)
		w.Pass(period + repairTime)

		joined := w.join(w.Cluster.Worker(0))
		w.edit("web", ports(80, 443, 8080))
		w.Pass(period)
		lbu, _ := w.Cloud.LoadBalancer(name)
		require.Contains(w.T, lbu.BackendIDs(), joined)
		require.Len(w.T, lbu.Listeners, 3)
		require.Equal(w.T, 22, lbu.Check.Port)
	})
}

func TestDeletedLBUIsRecreatedWithAWarning(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		name, _ := w.serveWeb(annotated("proxy-protocol", "*"))
		before := w.footprint()
		w.Cloud.DeleteLoadBalancer(name)
		w.Pass(period)

		w.awaitServing("web")
		require.True(w.T, w.lbu("web").ProxyProtocol(int(w.service("web").Spec.Ports[0].NodePort)))
		require.Equal(w.T, before, w.footprint())
		require.Len(w.T, w.events("web", "Repaired"), 1)
		require.Len(w.T, w.warnings(), 1)
		require.Contains(w.T, w.events("web", "LoadBalancerRecreated")[0], "address may have changed")
	})
}

func TestPollerRepairsSettingsWithFourCallsAMinute(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb(annotated("proxy-protocol", "*"), annotated("connection-idle-timeout", "120"))
		w.create("other")
		w.awaitServing("other")
		w.Cloud.EditLoadBalancer(name, func(lb *simulator.LoadBalancer) { lb.IdleTimeout, lb.BackendPolicies = 5, map[int][]string{} })
		w.Cloud.ResetCalls()

		const minutes = 5
		w.Pass(minutes * time.Minute)
		lbu := w.lbu("web")
		require.Equal(w.T, 120, lbu.IdleTimeout)
		require.True(w.T, lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) && lbu.ProxyProtocol(lbu.Listeners[1].BackendPort))
		require.LessOrEqual(w.T, len(w.Cloud.Calls().Of("DescribeLoadBalancers", "DescribeLoadBalancerAttributes")), 4*minutes)
	})
}

func TestRepeatedRepairIsReportedAsAFight(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		_, isIntact := w.serveWeb()
		for round := range 5 {
			require.Len(w.T, w.events("web", "RepairRepeated"), min(round/3, 1))
			damages["a deleted node rule"](w)
			w.Pass(2 * period)
			require.NoError(w.T, isIntact())
		}
	})
}

func TestHealthConditionNamesTheNodesThatAreDown(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.serveWeb()
		hasReason := func(reason string) func() error {
			return func() error {
				if c := w.condition("web", healthy); c.Reason != reason {
					return errors.New(c.Reason + ": " + c.Message)
				}
				return nil
			}
		}
		w.Within(2*time.Minute, hasReason("Healthy"))

		w.Cloud.StopVM(w.nodes[1])
		w.Within(2*time.Minute, hasReason("SomeBackendsDown"))
		require.Equal(w.T, metav1.ConditionFalse, w.condition("web", healthy).Status)
		require.Contains(w.T, w.condition("web", healthy).Message, w.nodes[1])
		require.NoError(w.T, w.isInSync("web"))

		w.Cloud.StopVM(w.nodes[0])
		w.Cloud.StopVM(w.nodes[2])
		w.Within(2*time.Minute, hasReason("NoHealthyBackend"))
	})
}

func TestQuietClusterWritesNothingAnywhere(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.serveWeb(annotated("connection-draining-enabled", "true"), annotated("access-log-enabled", "true"),
			annotated("access-log-oos-bucket-name", "logs"), policy(v1.ServiceExternalTrafficPolicyLocal))
		w.Pass(2 * time.Minute)
		writes := w.Kube.ServiceWrites()
		w.requireQuiet(time.Hour)
		require.Equal(w.T, writes, w.Kube.ServiceWrites())
	})
}
