package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const certificateORN = "orn:ows:idauth::012345678910:server-certificate/"

// inherit gives a Service the LBU, the status and the finalizer that Outscale's CCM would have left.
func (tc *testCluster) inherit(name string, d outscaleccm.Deployment) simulator.LoadBalancer {
	d.Service, d.Backends = tc.service(name), tc.nodes
	lbu := outscaleccm.Plant(tc.Cloud, tc.Cluster, d)
	tc.edit(name, func(s *v1.Service) {
		s.Finalizers = []string{outscaleccm.Finalizer}
		outscaleccm.Publish(s, lbu)
	})
	return lbu
}

// keepsServing fails the test if, after any write from now on, the LBU does not reach every node on every port.
func (tc *testCluster) keepsServing(lbu simulator.LoadBalancer) {
	nodes := slices.Clone(tc.nodes)
	tc.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
		for _, listener := range lbu.Listeners {
			if reach := tc.Cloud.ClientToLoadBalancer(
				tc.Cloud.Ranges().Client(0),
				lbu.Name,
				listener.Port,
			); call.Write {
				assert.ElementsMatch(
					tc.T,
					nodes,
					reach.VMs,
					"port %d after %s: %v",
					listener.Port,
					call.Action,
					reach.Verdict,
				)
			}
		}
		return nil
	}})
}

// awaitRefusal waits until a Service is out of sync for a reason, and checks that it was told so once.
func (tc *testCluster) awaitRefusal(name, reason, says string) {
	tc.T.Helper()
	tc.Within(ample, func() error {
		if c := tc.condition(name, inSync); c.Reason != reason || !strings.Contains(c.Message, says) {
			return fmt.Errorf("%s is %s (%s), not %s (%s)", name, c.Reason, c.Message, reason, says)
		}
		return nil
	})
	tc.Pass(3 * period)
	require.Len(
		tc.T,
		slices.DeleteFunc(
			tc.events(name, reason),
			func(message string) bool { return !strings.Contains(message, says) },
		),
		1,
	)
}

// underEachPolicy runs a test with every action allowed, and with v1's only, which cannot tag an LBU.
func underEachPolicy(t *testing.T, s setup, test func(*testCluster)) {
	t.Helper()
	t.Run("any action", func(t *testing.T) { run(t, s, test) })
	t.Run("v1's actions", func(t *testing.T) {
		run(t, s, func(tc *testCluster) {
			tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
			test(tc)
		})
	})
}

func TestTakeoverKeepsTheLBUServingAndOwnsItToTheEnd(t *testing.T) {
	skipIfShort(t)
	for name, c := range map[string]struct {
		outscaleccm.Deployment
		changes []serviceEdit
		longID  bool
	}{
		"v0":                {Deployment: outscaleccm.Deployment{Version: outscaleccm.V0}},
		"v1":                {Deployment: outscaleccm.Deployment{Version: outscaleccm.V1}},
		"v0, the long id":   {Deployment: outscaleccm.Deployment{Version: outscaleccm.V0}, longID: true},
		"v1, the long id":   {Deployment: outscaleccm.Deployment{Version: outscaleccm.V1}, longID: true},
		"v0, Local":         {Deployment: outscaleccm.Deployment{Version: outscaleccm.V0}, changes: []serviceEdit{policy("Local")}},
		"v1, named":         {Deployment: outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop"}, changes: []serviceEdit{annotated("name", "shop")}},
		"v0, name cut":      {Deployment: outscaleccm.Deployment{Version: outscaleccm.V0, Name: "shop"}, changes: []serviceEdit{annotated("name", "shop-front"), annotated("name-length", "5")}},
		"v1, name not cut":  {Deployment: outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop-front"}, changes: []serviceEdit{annotated("name", "shop-front"), annotated("name-length", "5")}},
		"v0, invalid name":  {Deployment: outscaleccm.Deployment{Version: outscaleccm.V0}, changes: []serviceEdit{annotated("name", "my_shop")}},
		"v1, PROXY headers": {Deployment: outscaleccm.Deployment{Version: outscaleccm.V1, Edit: outscaleccm.TurnProxyOn}, changes: []serviceEdit{annotated("proxy-protocol", "*")}},
	} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, realistic(2), func(tc *testCluster) {
				empty, d := tc.footprint(), c.Deployment
				if c.longID {
					d.ClusterID = tc.Cluster.Name + "-" + tc.Cluster.UID
				}
				tc.create("web", append(c.changes, ports(80, 443))...)
				before := tc.inherit("web", d)
				tc.keepsServing(before)
				tc.start()
				tc.awaitServing("web")
				tc.start()
				tc.Pass(2 * period)
				applied := func() simulator.CallLog {
					return tc.Cloud.Calls().Writes().Where(func(c simulator.Call) bool { return c.Applied })
				}
				settled := applied()
				tc.Pass(2 * period)
				require.Equal(tc.T, settled, applied())

				after := tc.lbu("web")
				require.Equal(
					tc.T,
					[]any{before.Name, before.PublicIP, before.GroupIDs, before.Listeners},
					[]any{after.Name, after.PublicIP, after.GroupIDs, after.Listeners},
				)
				require.Empty(
					tc.T,
					tc.Cloud.Calls().
						Of("CreateLoadBalancer", "CreateSecurityGroup", "DeleteLoadBalancerListeners", "SetLoadBalancerPoliciesForBackendServer"),
				)
				require.Contains(
					tc.T,
					tc.ownGroup("web").Inbound,
					simulator.Allow(simulator.ICMP, 3, 4, simulator.Anywhere)[0],
				)
				require.Subset(tc.T, after.Tags, before.Tags)

				tc.edit("web", annotated("healthcheck-interval", "5"))
				tc.Pass(period)
				tc.awaitServing("web")
				require.Equal(tc.T, 5, tc.lbu("web").Check.Interval)
				require.NotContains(
					tc.T,
					tc.footprint(),
					"rule of "+tc.nodeGroupName()+": in -1 -1--1 k8s-elb-"+before.Name,
					"an edit narrows v0's rule",
				)

				tc.Cloud.SetHooks(simulator.Hooks{})
				tc.delete("web")
				tc.awaitGone("web")
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func (tc *testCluster) nodeGroupName() string {
	group, _ := tc.Cloud.Group(tc.Cluster.Groups.Node)
	return group.Name
}

func newChart(s *v1.Service) {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, "helm.sh/chart", "web-2.0.0")
}

// ignoredEdits are the edits that Outscale's CCM can leave unapplied. Each sets the scene, and returns what says that
// it has been applied.
var ignoredEdits = map[string]func(tc *testCluster) (applied func(simulator.LoadBalancer) bool){
	"PROXY on": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		tc.edit("web", annotated("proxy-protocol", "*"))
		return func(l simulator.LoadBalancer) bool { return l.ProxyProtocol(l.Listeners[0].BackendPort) }
	},
	"PROXY off": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, outscaleccm.TurnProxyOn)
		return func(l simulator.LoadBalancer) bool { return !l.ProxyProtocol(l.Listeners[0].BackendPort) }
	},
	"TLS by port name": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		tc.edit("web", annotated("ssl-cert", certificateORN+"web"), annotated("ssl-ports", "p80"))
		return func(l simulator.LoadBalancer) bool { return len(l.Listeners) == 1 && l.Listeners[0].Protocol == "SSL" }
	},
	"a group dropped": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		group := tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "office"})
		tc.Cloud.EditLoadBalancer(
			tc.lbu("web").Name,
			func(l *simulator.LoadBalancer) { l.GroupIDs = append([]string{group.ID}, l.GroupIDs...) },
		)
		return func(l simulator.LoadBalancer) bool { return !slices.Contains(l.GroupIDs, group.ID) }
	},
	"another public IP": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		ip := tc.Cloud.AddPublicIP(nil)
		tc.edit("web", annotated("ip-id", ip.ID))
		return func(l simulator.LoadBalancer) bool { return l.PublicIP == ip.Address }
	},
	"a health check port": func(tc *testCluster) func(simulator.LoadBalancer) bool {
		tc.edit("web", annotated("healthcheck-port", "10254"))
		return func(l simulator.LoadBalancer) bool { return l.Check.Port == 10254 }
	},
}

func TestTakeoverKeepsAnIgnoredEditWaitingUntilItIsAccepted(t *testing.T) {
	skipIfShort(t)
	for name, arrange := range ignoredEdits {
		for _, whileDown := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, edited while down %t", name, whileDown), func(t *testing.T) {
				underEachPolicy(t, realistic(2), func(tc *testCluster) {
					tc.create("web")
					lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1})
					applied := arrange(tc)
					tc.keepsServing(lbu)
					tc.start()
					tc.awaitRefusal("web", "KeptAtTakeover", "apply-kept-settings")
					for range 2 {
						tc.start()
						tc.Pass(atOnce)
						require.Equal(tc.T, "KeptAtTakeover", tc.condition("web", inSync).Reason)
					}
					tc.edit("web", from(simulator.Anywhere), annotated("paused", "false"), newChart)
					tc.Pass(10 * period)
					require.False(
						tc.T,
						applied(tc.lbu("web")),
						"neither a restart nor an edit of something else ends the wait",
					)
					require.Equal(tc.T, "KeptAtTakeover", tc.condition("web", inSync).Reason)

					tc.Cloud.SetHooks(simulator.Hooks{})
					if whileDown {
						tc.Kill()
					}
					tc.edit("web", from(), annotated("apply-kept-settings", "true"))
					if whileDown {
						tc.start()
					}
					tc.Pass(period)
					tc.awaitServing("web")
					require.True(tc.T, applied(tc.lbu("web")))
				})
			})
		}
	}
}

func TestASelectorThatNeverMatchedDoesNotEmptyAnInheritedLBU(t *testing.T) {
	underEachPolicy(t, realistic(2), func(tc *testCluster) {
		tc.create("web", annotated("target-node-labels", "pool=edge"))
		tc.keepsServing(tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V0}))
		tc.start()
		tc.awaitRefusal("web", "KeptAtTakeover", "no Node has the labels")
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.EditNode(tc.nodes[0], inproc.Labelled("pool", "edge"))
		tc.Within(ample, func() error { return errors.Join(tc.reaches("web", tc.nodes[0]), tc.isInSync("web")) })
	})
}

func TestDriftAfterACleanTakeoverIsRepairedEvenAcrossARestart(t *testing.T) {
	underEachPolicy(t, realistic(2), func(tc *testCluster) {
		tc.create("web", annotated("proxy-protocol", "*"))
		lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Edit: outscaleccm.TurnProxyOn})
		tc.start()
		tc.awaitServing("web")
		tc.Kill()
		tc.Cloud.EditLoadBalancer(lbu.Name, func(l *simulator.LoadBalancer) { l.BackendPolicies = map[int][]string{} })
		tc.start()
		tc.Pass(10 * period)
		require.True(tc.T, tc.lbu("web").ProxyProtocol(lbu.Listeners[0].BackendPort))
		require.Empty(tc.T, tc.events("web", "KeptAtTakeover"))
	})
}

func TestALostListenerComesBackWithItsPROXYHeaderWhileAnEditWaits(t *testing.T) {
	s := realistic(2)
	s.cloud.Behavior.PolicyOutlivesListener = false
	run(t, s, func(tc *testCluster) {
		tc.create("web", ports(80, 443), annotated("proxy-protocol", "*"), annotated("backend-protocol", "http"))
		lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Edit: outscaleccm.TurnProxyOn})
		tc.start()
		tc.awaitRefusal("web", "KeptAtTakeover", "forwards TCP 80")
		lost := lbu.Listeners[1].BackendPort
		tc.Cloud.EditLoadBalancer(lbu.Name, func(l *simulator.LoadBalancer) {
			l.Listeners = l.Listeners[:1]
			delete(l.BackendPolicies, lost)
		})
		tc.Pass(2 * period)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		require.True(tc.T, tc.lbu("web").ProxyProtocol(lost))
	})
}

func TestTakeoverOpensWhatV1LeftClosed(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.create("local", policy("Local"))
		tc.inherit("local", outscaleccm.Deployment{Version: outscaleccm.V1})
		tc.create("moved")
		tc.inherit(
			"moved",
			outscaleccm.Deployment{
				Version: outscaleccm.V1,
				Edit:    func(l *simulator.LoadBalancer) { l.Check.Port = 29999 },
			},
		)
		tc.Pass(time.Minute)
		require.Error(tc.T, tc.reaches("local", tc.nodes...))
		require.Error(tc.T, tc.reaches("moved", tc.nodes...))
		tc.start()
		tc.awaitServing("local", "moved")
	})
}

func TestTakeoverOfSeveralInstancesKeepsTheirOrderAndReplacesOnlyTheMissingOne(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 3
	underEachPolicy(t, s, func(tc *testCluster) {
		empty := tc.footprint()
		tc.create("web", annotated("instances", "3"), annotated("name", "z,y,x"))
		first := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "z"})
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "x", Group: first.GroupIDs[0],
			Edit: func(l *simulator.LoadBalancer) { l.SubnetID = tc.Cluster.Zones[1].Public.ID }})
		tc.keepsServing(first)
		tc.start()
		tc.awaitServing("web")
		require.Equal(tc.T, []string{"z eu-west-2a", "y eu-west-2c", "x eu-west-2b"}, tc.placements("web"))
		require.Len(tc.T, tc.Cloud.Calls().Of("CreateLoadBalancer"), 1)

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.Kill()
		tc.Cloud.DeleteLoadBalancer("z")
		tc.delete("web")
		tc.start()
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestAnLBUThatANameEditAbandonedIsLeftServingAndGoesWithTheService(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		empty := tc.footprint()
		service := tc.create("web", annotated("name", "shop"))
		tc.keepsServing(
			outscaleccm.Plant(
				tc.Cloud,
				tc.Cluster,
				outscaleccm.Deployment{Version: outscaleccm.V1, Service: service, Backends: tc.nodes},
			),
		)
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop"})
		tc.start()
		tc.awaitServing("web")
		tc.edit("web", annotated("healthcheck-interval", "5"))
		tc.Pass(3 * period)
		require.Equal(tc.T, []string{"shop eu-west-2a"}, tc.placements("web"))
		require.Len(tc.T, tc.events("web", "LeftBehind"), 1)

		for _, group := range []string{"sg-deadbeef", ""} {
			tc.edit("web", annotated("security-group", group))
			tc.Pass(period)
			require.Equal(tc.T, []string{"shop eu-west-2a"}, tc.placements("web"), "a mistyped group publishes nothing")
		}

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.delete("web")
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}
