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
var damages = map[string]func(*testCluster){
	"a dropped backend": func(tc *testCluster) {
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.Unlink(tc.nodes[0]) })
	},
	"a foreign backend": func(tc *testCluster) {
		stranger := tc.Cloud.AddVM(tc.Cluster.Worker(0))
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(lb *simulator.LoadBalancer) {
			lb.Backends = append(lb.Backends, simulator.UpBackends(stranger.ID)...)
		})
	},
	"a deleted rule of its own group": func(tc *testCluster) {
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) { g.Inbound = g.Inbound[1:] })
	},
	"an added rule on its own group": func(tc *testCluster) {
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 1, 1000, simulator.Anywhere)...)
		})
	},
	"a deleted outbound rule": func(tc *testCluster) {
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) { g.Outbound = nil })
	},
	"a deleted node rule": func(tc *testCluster) {
		own := tc.ownGroup("web").ID
		tc.Cloud.EditGroup(tc.Cluster.Groups.Worker, func(g *simulator.Group) {
			g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.GroupID == own })
		})
	},
	"a deleted listener": func(tc *testCluster) {
		tc.Cloud.EditLoadBalancer(
			tc.lbu("web").Name,
			func(lb *simulator.LoadBalancer) { lb.Listeners = lb.Listeners[1:] },
		)
	},
	"a changed health check": func(tc *testCluster) {
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(lb *simulator.LoadBalancer) { lb.Check.Port = 22 })
	},
	"a replaced list of groups": func(tc *testCluster) {
		tc.Cloud.EditLoadBalancer(
			tc.lbu("web").Name,
			func(lb *simulator.LoadBalancer) { lb.GroupIDs = []string{tc.Cluster.Groups.LoadBalancer} },
		)
	},
	"an erased status": func(tc *testCluster) {
		tc.edit("web", func(s *v1.Service) { s.Status = v1.ServiceStatus{} })
	},
}

// describe returns all that osc-ccm keeps right about the Service web, in a form that compares.
func (tc *testCluster) describe(lbuName string) string {
	lbu, _ := tc.Cloud.LoadBalancer(lbuName)
	slices.SortFunc(lbu.Listeners, func(a, b simulator.Listener) int { return a.Port - b.Port })
	return fmt.Sprintln(slices.Sorted(slices.Values(lbu.BackendIDs())), lbu.Listeners, lbu.Check, lbu.GroupIDs,
		tc.service("web").Status.LoadBalancer.Ingress, tc.footprint())
}

func (tc *testCluster) serveWeb(changes ...serviceEdit) (lbuName string, isIntact func() error) {
	tc.start()
	tc.create("web", append([]serviceEdit{ports(80, 443)}, changes...)...)
	tc.awaitServing("web")
	tc.Pass(period)
	lbuName = tc.lbu("web").Name
	intact := tc.describe(lbuName)
	return lbuName, func() error {
		if now := tc.describe(lbuName); now != intact {
			return fmt.Errorf("have %swant %s", now, intact)
		}
		return nil
	}
}

func TestDamageIsRepairedWithinOnePeriodAndReportedOnce(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(3), func(tc *testCluster) {
				_, isIntact := tc.serveWeb()
				damage(tc)
				require.Error(tc.T, isIntact())

				tc.Within(period+repairTime, isIntact)
				tc.awaitServing("web")
				tc.requireQuiet(5 * period)
				require.Len(tc.T, tc.events("web", "Repaired"), 1)
				require.Empty(tc.T, tc.warnings())
			})
		})
	}
}

func TestRepairsAreHeldBackUntilAllowed(t *testing.T) {
	for name, damage := range damages {
		t.Run("report mode/"+name, func(t *testing.T) {
			run(t, realistic(3), func(tc *testCluster) {
				tc.Repair = controller.Report
				_, isIntact := tc.serveWeb()
				damage(tc)
				tc.Cloud.ResetCalls()
				tc.Pass(3 * period)
				require.Len(tc.T, tc.events("web", "RepairHeld"), 1)
				require.Equal(tc.T, "RepairHeld", tc.condition("web", inSync).Reason)

				tc.start()
				tc.Pass(3 * period)
				require.Empty(tc.T, tc.Cloud.Calls().Writes())
				require.Error(tc.T, isIntact())

				tc.Repair = controller.Fix
				tc.start()
				tc.Within(period, isIntact)
			})
		})
		t.Run("paused/"+name, func(t *testing.T) {
			run(t, realistic(3), func(tc *testCluster) {
				_, isIntact := tc.serveWeb(annotated("paused", "true"))
				damage(tc)
				tc.Pass(3 * period)
				require.Error(tc.T, isIntact())
				tc.edit("web", annotated("paused", ""))
				tc.Within(repairTime, isIntact)
			})
		})
	}
}

func TestReportModeAppliesEditsAndJoinsButLeavesTheDamage(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.Repair = controller.Report
		name, _ := tc.serveWeb()
		damages["a changed health check"](tc)
		tc.Pass(period + repairTime)

		joined := tc.join(tc.Cluster.Worker(0))
		tc.edit("web", ports(80, 443, 8080))
		tc.Pass(period)
		lbu, _ := tc.Cloud.LoadBalancer(name)
		require.Contains(tc.T, lbu.BackendIDs(), joined)
		require.Len(tc.T, lbu.Listeners, 3)
		require.Equal(tc.T, 22, lbu.Check.Port)
	})
}

func TestDeletedLBUIsRecreatedWithAWarning(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		name, _ := tc.serveWeb(annotated("proxy-protocol", "*"))
		before := tc.footprint()
		tc.Cloud.DeleteLoadBalancer(name)
		tc.Pass(period)

		tc.awaitServing("web")
		require.True(tc.T, tc.lbu("web").ProxyProtocol(int(tc.service("web").Spec.Ports[0].NodePort)))
		require.Equal(tc.T, before, tc.footprint())
		require.Len(tc.T, tc.events("web", "Repaired"), 1)
		require.Len(tc.T, tc.warnings(), 1)
		require.Contains(tc.T, tc.events("web", "LoadBalancerRecreated")[0], "address may have changed")
	})
}

func TestPollerRepairsSettingsWithFourCallsAMinute(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb(annotated("proxy-protocol", "*"), annotated("connection-idle-timeout", "120"))
		tc.create("other")
		tc.awaitServing("other")
		tc.Cloud.EditLoadBalancer(
			name,
			func(lb *simulator.LoadBalancer) { lb.IdleTimeout, lb.BackendPolicies = 5, map[int][]string{} },
		)
		tc.Cloud.ResetCalls()

		const minutes = 5
		tc.Pass(minutes * time.Minute)
		lbu := tc.lbu("web")
		require.Equal(tc.T, 120, lbu.IdleTimeout)
		require.True(
			tc.T,
			lbu.ProxyProtocol(lbu.Listeners[0].BackendPort) && lbu.ProxyProtocol(lbu.Listeners[1].BackendPort),
		)
		require.LessOrEqual(
			tc.T,
			len(tc.Cloud.Calls().Of("DescribeLoadBalancers", "DescribeLoadBalancerAttributes")),
			4*minutes,
		)
	})
}

func TestRepeatedRepairIsReportedAsAFight(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		_, isIntact := tc.serveWeb()
		for round := range 5 {
			require.Len(tc.T, tc.events("web", "RepairRepeated"), min(round/3, 1))
			damages["a deleted node rule"](tc)
			tc.Pass(2 * period)
			require.NoError(tc.T, isIntact())
		}
	})
}

func TestHealthConditionNamesTheNodesThatAreDown(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb()
		hasReason := func(reason string) func() error {
			return func() error {
				if c := tc.condition("web", healthy); c.Reason != reason {
					return errors.New(c.Reason + ": " + c.Message)
				}
				return nil
			}
		}
		tc.Within(2*time.Minute, hasReason("Healthy"))

		tc.Cloud.StopVM(tc.nodes[1])
		tc.Within(2*time.Minute, hasReason("SomeBackendsDown"))
		require.Equal(tc.T, metav1.ConditionFalse, tc.condition("web", healthy).Status)
		require.Contains(tc.T, tc.condition("web", healthy).Message, tc.nodes[1])
		require.NoError(tc.T, tc.isInSync("web"))

		tc.Cloud.StopVM(tc.nodes[0])
		tc.Cloud.StopVM(tc.nodes[2])
		tc.Within(2*time.Minute, hasReason("NoHealthyBackend"))
	})
}

func TestQuietClusterWritesNothingAnywhere(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb(annotated("connection-draining-enabled", "true"), annotated("access-log-enabled", "true"),
			annotated("access-log-oos-bucket-name", "logs"), policy(v1.ServiceExternalTrafficPolicyLocal))
		tc.Pass(2 * time.Minute)
		writes := tc.Kube.ServiceWrites()
		tc.requireQuiet(time.Hour)
		require.Equal(tc.T, writes, tc.Kube.ServiceWrites())
	})
}
