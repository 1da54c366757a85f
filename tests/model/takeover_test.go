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

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const certificateORN = "orn:ows:idauth::012345678910:server-certificate/"

// inherit gives a Service the LBU, the status and the finalizer that Outscale's CCM would have left.
func (w *world) inherit(name string, d legacy.Deployment) simulator.LoadBalancer {
	d.Service, d.Backends = w.service(name), w.nodes
	lbu := legacy.Plant(w.Cloud, w.Cluster, d)
	w.edit(name, func(s *v1.Service) {
		s.Finalizers = []string{legacy.Finalizer}
		legacy.Publish(s, lbu)
	})
	return lbu
}

// keepsServing fails the test if, after any write from now on, the LBU does not reach every node on every port.
func (w *world) keepsServing(lbu simulator.LoadBalancer) {
	nodes := slices.Clone(w.nodes)
	w.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
		for _, listener := range lbu.Listeners {
			if reach := w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), lbu.Name, listener.Port); call.Write {
				assert.ElementsMatch(w.T, nodes, reach.VMs, "port %d after %s: %v", listener.Port, call.Action, reach.Verdict)
			}
		}
		return nil
	}})
}

// awaitRefusal waits until a Service is out of sync for a reason, and checks that it was told so once.
func (w *world) awaitRefusal(name, reason, says string) {
	w.T.Helper()
	w.Within(ample, func() error {
		if c := w.condition(name, inSync); c.Reason != reason || !strings.Contains(c.Message, says) {
			return fmt.Errorf("%s is %s (%s), not %s (%s)", name, c.Reason, c.Message, reason, says)
		}
		return nil
	})
	w.Pass(3 * period)
	require.Len(w.T, slices.DeleteFunc(w.events(name, reason), func(message string) bool { return !strings.Contains(message, says) }), 1)
}

// underEachPolicy runs a test with every action allowed, and with v1's only, which cannot tag an LBU.
func underEachPolicy(t *testing.T, s setup, test func(*world)) {
	t.Helper()
	t.Run("any action", func(t *testing.T) { run(t, s, test) })
	t.Run("v1's actions", func(t *testing.T) {
		run(t, s, func(w *world) {
			w.Cloud.AllowOnly(legacy.V1Policy...)
			test(w)
		})
	})
}

func TestTakeoverKeepsTheLBUServingAndOwnsItToTheEnd(t *testing.T) {
	for name, c := range map[string]struct {
		legacy.Deployment
		changes []serviceEdit
		longID  bool
	}{
		"v0":                {Deployment: legacy.Deployment{Version: legacy.V0}},
		"v1":                {Deployment: legacy.Deployment{Version: legacy.V1}},
		"v0, the long id":   {Deployment: legacy.Deployment{Version: legacy.V0}, longID: true},
		"v1, the long id":   {Deployment: legacy.Deployment{Version: legacy.V1}, longID: true},
		"v0, Local":         {Deployment: legacy.Deployment{Version: legacy.V0}, changes: []serviceEdit{policy("Local")}},
		"v1, named":         {Deployment: legacy.Deployment{Version: legacy.V1, Name: "shop"}, changes: []serviceEdit{annotated("name", "shop")}},
		"v0, name cut":      {Deployment: legacy.Deployment{Version: legacy.V0, Name: "shop"}, changes: []serviceEdit{annotated("name", "shop-front"), annotated("name-length", "5")}},
		"v1, name not cut":  {Deployment: legacy.Deployment{Version: legacy.V1, Name: "shop-front"}, changes: []serviceEdit{annotated("name", "shop-front"), annotated("name-length", "5")}},
		"v0, invalid name":  {Deployment: legacy.Deployment{Version: legacy.V0}, changes: []serviceEdit{annotated("name", "my_shop")}},
		"v1, PROXY headers": {Deployment: legacy.Deployment{Version: legacy.V1, Edit: legacy.TurnProxyOn}, changes: []serviceEdit{annotated("proxy-protocol", "*")}},
	} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, realistic(2), func(w *world) {
				empty, d := w.footprint(), c.Deployment
				if c.longID {
					d.ClusterID = w.Cluster.Name + "-" + w.Cluster.UID
				}
				w.create("web", append(c.changes, ports(80, 443))...)
				before := w.inherit("web", d)
				w.keepsServing(before)
				w.start()
				w.awaitServing("web")
				w.start()
				w.Pass(2 * period)
				applied := func() simulator.CallLog {
					return w.Cloud.Calls().Writes().Where(func(c simulator.Call) bool { return c.Applied })
				}
				settled := applied()
				w.Pass(2 * period)
				require.Equal(w.T, settled, applied())

				after := w.lbu("web")
				require.Equal(w.T, []any{before.Name, before.PublicIP, before.GroupIDs, before.Listeners}, []any{after.Name, after.PublicIP, after.GroupIDs, after.Listeners})
				require.Empty(w.T, w.Cloud.Calls().Of("CreateLoadBalancer", "CreateSecurityGroup", "DeleteLoadBalancerListeners", "SetLoadBalancerPoliciesForBackendServer"))
				require.Contains(w.T, w.ownGroup("web").Inbound, simulator.Allow(simulator.ICMP, 3, 4, simulator.Anywhere)[0])
				require.Subset(w.T, after.Tags, before.Tags)

				w.edit("web", annotated("healthcheck-interval", "5"))
				w.Pass(period)
				w.awaitServing("web")
				require.Equal(w.T, 5, w.lbu("web").Check.Interval)
				require.NotContains(w.T, w.footprint(), "rule of "+w.nodeGroupName()+": in -1 -1--1 k8s-elb-"+before.Name, "an edit narrows v0's rule")

				w.Cloud.SetHooks(simulator.Hooks{})
				w.delete("web")
				w.awaitGone("web")
				require.Equal(w.T, empty, w.footprint())
			})
		})
	}
}

func (w *world) nodeGroupName() string {
	group, _ := w.Cloud.Group(w.Cluster.Groups.Node)
	return group.Name
}

// ignoredEdits are the edits that Outscale's CCM can leave unapplied. Each sets the scene, and returns what says that it has been applied.
var ignoredEdits = map[string]func(w *world) (applied func(simulator.LoadBalancer) bool){
	"PROXY on": func(w *world) func(simulator.LoadBalancer) bool {
		w.edit("web", annotated("proxy-protocol", "*"))
		return func(l simulator.LoadBalancer) bool { return l.ProxyProtocol(l.Listeners[0].BackendPort) }
	},
	"PROXY off": func(w *world) func(simulator.LoadBalancer) bool {
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, legacy.TurnProxyOn)
		return func(l simulator.LoadBalancer) bool { return !l.ProxyProtocol(l.Listeners[0].BackendPort) }
	},
	"TLS by port name": func(w *world) func(simulator.LoadBalancer) bool {
		w.edit("web", annotated("ssl-cert", certificateORN+"web"), annotated("ssl-ports", "p80"))
		return func(l simulator.LoadBalancer) bool { return len(l.Listeners) == 1 && l.Listeners[0].Protocol == "SSL" }
	},
	"a group dropped": func(w *world) func(simulator.LoadBalancer) bool {
		group := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "office"})
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(l *simulator.LoadBalancer) { l.GroupIDs = append([]string{group.ID}, l.GroupIDs...) })
		return func(l simulator.LoadBalancer) bool { return !slices.Contains(l.GroupIDs, group.ID) }
	},
	"another public IP": func(w *world) func(simulator.LoadBalancer) bool {
		ip := w.Cloud.AddPublicIP(nil)
		w.edit("web", annotated("ip-id", ip.ID))
		return func(l simulator.LoadBalancer) bool { return l.PublicIP == ip.Address }
	},
	"a health check port": func(w *world) func(simulator.LoadBalancer) bool {
		w.edit("web", annotated("healthcheck-port", "10254"))
		return func(l simulator.LoadBalancer) bool { return l.Check.Port == 10254 }
	},
}

func TestTakeoverKeepsAnIgnoredEditWaitingUntilTheAnnotationsChange(t *testing.T) {
	for name, arrange := range ignoredEdits {
		for _, whileDown := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, edited while down %t", name, whileDown), func(t *testing.T) {
				underEachPolicy(t, realistic(2), func(w *world) {
					w.create("web")
					lbu := w.inherit("web", legacy.Deployment{Version: legacy.V1})
					applied := arrange(w)
					w.keepsServing(lbu)
					w.start()
					w.awaitRefusal("web", "KeptAtTakeover", "until any annotation of the Service changes")
					for range 2 {
						w.start()
						w.Pass(atOnce)
						require.Equal(w.T, "KeptAtTakeover", w.condition("web", inSync).Reason)
					}
					w.edit("web", from(simulator.Anywhere), annotated("paused", "false"))
					w.Pass(10 * period)
					require.False(w.T, applied(w.lbu("web")), "neither a restart nor an edit of the spec ends the wait")
					require.Equal(w.T, "KeptAtTakeover", w.condition("web", inSync).Reason)

					w.Cloud.SetHooks(simulator.Hooks{})
					if whileDown {
						w.Kill()
					}
					w.edit("web", from(), func(s *v1.Service) { s.Annotations["example.com/reviewed"] = "yes" })
					if whileDown {
						w.start()
					}
					w.Pass(period)
					w.awaitServing("web")
					require.True(w.T, applied(w.lbu("web")))
				})
			})
		}
	}
}

func TestASelectorThatNeverMatchedDoesNotEmptyAnInheritedLBU(t *testing.T) {
	underEachPolicy(t, realistic(2), func(w *world) {
		w.create("web", annotated("target-node-labels", "pool=edge"))
		w.keepsServing(w.inherit("web", legacy.Deployment{Version: legacy.V0}))
		w.start()
		w.awaitRefusal("web", "KeptAtTakeover", "no Node has the labels")
		require.NoError(w.T, w.reaches("web", w.nodes...))
		w.Cloud.SetHooks(simulator.Hooks{})
		w.EditNode(w.nodes[0], inproc.Labelled("pool", "edge"))
		w.Within(ample, func() error { return errors.Join(w.reaches("web", w.nodes[0]), w.isInSync("web")) })
	})
}

func TestDriftAfterACleanTakeoverIsRepairedEvenAcrossARestart(t *testing.T) {
	underEachPolicy(t, realistic(2), func(w *world) {
		w.create("web", annotated("proxy-protocol", "*"))
		lbu := w.inherit("web", legacy.Deployment{Version: legacy.V1, Edit: legacy.TurnProxyOn})
		w.start()
		w.awaitServing("web")
		w.Kill()
		w.Cloud.EditLoadBalancer(lbu.Name, func(l *simulator.LoadBalancer) { l.BackendPolicies = map[int][]string{} })
		w.start()
		w.Pass(10 * period)
		require.True(w.T, w.lbu("web").ProxyProtocol(lbu.Listeners[0].BackendPort))
		require.Empty(w.T, w.events("web", "KeptAtTakeover"))
	})
}

func TestALostListenerComesBackWithItsPROXYHeaderWhileAnEditWaits(t *testing.T) {
	s := realistic(2)
	s.cloud.Behavior.PolicyOutlivesListener = false
	run(t, s, func(w *world) {
		w.create("web", ports(80, 443), annotated("proxy-protocol", "*"), annotated("backend-protocol", "http"))
		lbu := w.inherit("web", legacy.Deployment{Version: legacy.V1, Edit: legacy.TurnProxyOn})
		w.start()
		w.awaitRefusal("web", "KeptAtTakeover", "forwards TCP 80")
		lost := lbu.Listeners[1].BackendPort
		w.Cloud.EditLoadBalancer(lbu.Name, func(l *simulator.LoadBalancer) {
			l.Listeners = l.Listeners[:1]
			delete(l.BackendPolicies, lost)
		})
		w.Pass(2 * period)
		require.NoError(w.T, w.reaches("web", w.nodes...))
		require.True(w.T, w.lbu("web").ProxyProtocol(lost))
	})
}

func TestTakeoverOpensWhatV1LeftClosed(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.create("local", policy("Local"))
		w.inherit("local", legacy.Deployment{Version: legacy.V1})
		w.create("moved")
		w.inherit("moved", legacy.Deployment{Version: legacy.V1, Edit: func(l *simulator.LoadBalancer) { l.Check.Port = 29999 }})
		w.Pass(time.Minute)
		require.Error(w.T, w.reaches("local", w.nodes...))
		require.Error(w.T, w.reaches("moved", w.nodes...))
		w.start()
		w.awaitServing("local", "moved")
	})
}

func TestTakeoverOfSeveralInstancesKeepsTheirOrderAndReplacesOnlyTheMissingOne(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 3
	underEachPolicy(t, s, func(w *world) {
		empty := w.footprint()
		w.create("web", annotated("instances", "3"), annotated("name", "z,y,x"))
		first := w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "z"})
		w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "x", Group: first.GroupIDs[0],
			Edit: func(l *simulator.LoadBalancer) { l.SubnetID = w.Cluster.Zones[1].Public.ID }})
		w.keepsServing(first)
		w.start()
		w.awaitServing("web")
		require.Equal(w.T, []string{"z eu-west-2a", "y eu-west-2c", "x eu-west-2b"}, w.placements("web"))
		require.Len(w.T, w.Cloud.Calls().Of("CreateLoadBalancer"), 1)

		w.Cloud.SetHooks(simulator.Hooks{})
		w.Kill()
		w.Cloud.DeleteLoadBalancer("z")
		w.delete("web")
		w.start()
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestAnLBUThatANameEditAbandonedIsLeftServingAndGoesWithTheService(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		empty := w.footprint()
		service := w.create("web", annotated("name", "shop"))
		w.keepsServing(legacy.Plant(w.Cloud, w.Cluster, legacy.Deployment{Version: legacy.V1, Service: service, Backends: w.nodes}))
		w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "shop"})
		w.start()
		w.awaitServing("web")
		w.edit("web", annotated("healthcheck-interval", "5"))
		w.Pass(3 * period)
		require.Equal(w.T, []string{"shop eu-west-2a"}, w.placements("web"))
		require.Len(w.T, w.events("web", "LeftBehind"), 1)

		for _, group := range []string{"sg-deadbeef", ""} {
			w.edit("web", annotated("security-group", group))
			w.Pass(period)
			require.Equal(w.T, []string{"shop eu-west-2a"}, w.placements("web"), "a mistyped group publishes nothing")
		}

		w.Cloud.SetHooks(simulator.Hooks{})
		w.delete("web")
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}
