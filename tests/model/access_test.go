package model

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

func (tc *testCluster) officeGroup(ports ...int) string {
	var rules []simulator.Rule
	for _, port := range ports {
		rules = append(rules, simulator.Allow(simulator.TCP, port, port, tc.Cloud.Ranges().ClientRange(0))...)
	}
	return tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "office", Inbound: rules}).ID
}

func TestAPublicLBUGainsNoClientAndNoPortWhileItsTypeIsInDoubt(t *testing.T) {
	for name, doubt := range map[string]serviceEdit{
		"a bad value":     annotated("internal", "ture"),
		"a misspelt key":  annotated("internl", "true"),
		"a contradiction": both(annotated("internal", "false"), annotated("scheme", "internal")),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				office := tc.rangesOf(0, 0)
				tc.serveWeb(from(office...))
				tc.edit("web", doubt, from(), ports(80, 443, 8080))
				for range 2 {
					tc.Pass(2 * period)
					require.Equal(tc.T, office, tc.admitted("web", 80))
					require.Len(tc.T, tc.lbu("web").Listeners, 2)
					require.Error(tc.T, tc.isInSync("web"))
					tc.start()
				}
				tc.edit("web", func(s *v1.Service) { s.Annotations = nil })
				tc.awaitServing("web")
				require.Empty(tc.T, tc.events("web", "Repaired"))
			})
		})
	}
}

func TestTheUsersGroupDecidesUntilThereAreSourceRanges(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		lbu := tc.lbu("web")
		group := tc.officeGroup(80, 443)
		tc.keepsServing(lbu)
		tc.edit("web", annotated("security-group", group))
		tc.Pass(period)
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
		require.NoError(tc.T, tc.isInSync("web"))

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.edit("web", ports(80, 443, 8080))
		tc.awaitRefusal("web", "NobodyAdmitted", "port 8080; add a rule for it to security group "+group)
		tc.edit("web", annotated("security-group", "sg-oops!"))
		tc.Pass(period)
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80), "a typo opens nothing")

		tc.edit("web", annotated("security-group", group), annotated("paused", "true"), from(tc.rangesOf(1, 1)...))
		tc.awaitServing("web")
		require.Equal(tc.T, tc.rangesOf(1, 1), tc.admitted("web", 80))
		require.NotContains(tc.T, tc.lbu("web").GroupIDs, group)
	})
}

func TestARangeThatOutscalesCCMWroteInTheUsersGroupClosesWithNoGap(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		group := tc.officeGroup()
		tc.create("web", annotated("security-group", group), from(tc.rangesOf(0, 0)...))
		lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Group: group})
		require.True(tc.T, tc.admits("web", 1))
		tc.keepsServing(lbu)
		tc.start()
		tc.awaitServing("web")
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
	})
}

func TestAnLBUIsNeverTakenBackIfItIsMorePublicThanTheServiceAsks(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		public, _ := tc.serveWeb(retained)
		tc.delete("web")
		tc.awaitGone("web")
		tc.options.Defaults = map[string]string{"internal": "true"}
		tc.start()
		tc.create("next", annotated("adopt", public))
		tc.awaitRefusal("next", "CannotProvision", "internet-facing")
		tc.create("web", retained)
		tc.Pass(2 * period)
		private := tc.lbu("web").Name
		require.NotEqual(tc.T, public, private)
		tc.requireWarned("web", "LeftBehind", public)

		tc.delete("web")
		tc.awaitGone("web")
		tc.options.Defaults = nil
		tc.start()
		tc.create("other", annotated("adopt", private))
		tc.awaitRefusal("other", "EditNotApplied", "stays internal")
	})
}

func TestAPortThatIsMeantToHaveTLSNeverServesPlainText(t *testing.T) {
	for name, certificate := range map[string]serviceEdit{
		"a missing Secret":      annotated("ssl-secret", "missing"),
		"a bad value":           annotated("ssl-cert", "arn:aws:acm:eu-west-1:012345678910:certificate/1a2b"),
		"a refused certificate": annotated("ssl-cert", certificateORN+"bad"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.options.SecretNamespaces = []string{"default"}
				tc.Cloud.Inject(simulator.Fault{
					Kind: simulator.Forbidden, Action: "CreateLoadBalancerListeners", BodyContains: "certificate/bad",
				})
				tc.serveWeb()
				tc.edit("web", certificate, annotated("ssl-ports", "443"), ports(80, 443, 8080))
				tc.Pass(2 * period)
				_, isOpen := tc.lbu("web").Listener(443)
				require.False(tc.T, isOpen)
				require.Len(tc.T, tc.lbu("web").Listeners, 2, "the other ports are not held back")
				require.Error(tc.T, tc.isInSync("web"))
			})
		})
	}
}

func TestWhileSSLPortsMatchesNothingOnlyThePortsThatWerePlainServe(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		mistake := both(annotated("ssl-cert", certificateORN+"web"), annotated("ssl-ports", "9999"))
		tc.serveWeb()
		before := tc.lbu("web").Listeners
		tc.edit("web", mistake, ports(80, 443, 8443))
		tc.create("new", mistake)
		tc.awaitRefusal("web", "InvalidService", "ssl-ports")
		tc.awaitRefusal("new", "InvalidService", "ssl-ports")
		require.Equal(tc.T, before, tc.lbu("web").Listeners)
		require.Len(tc.T, tc.Cloud.Calls().Of("CreateLoadBalancer"), 1)
	})
}

func TestAMissingSecretKeepsOnlyItsOwnPortClosed(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.SecretNamespaces = []string{"default"}
		tc.create("web", ports(80, 443), annotated("ssl-secret", "tls"), annotated("ssl-ports", "p443"))
		tc.start()
		tc.awaitRefusal("web", "InvalidService", "Secret tls")
		require.True(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), tc.lbu("web").Name, 80).OK())
		require.Len(tc.T, tc.lbu("web").Listeners, 1)
		tc.setSecret("tls", testcerts.Options{})
		tc.awaitServing("web")
		require.Empty(tc.T, tc.events("web", "Repaired"))
	})
}

func TestAServiceWithManyPortsLeavesRoomInTheNodesRules(t *testing.T) {
	s := realistic(2)
	s.cloud.Quotas.RulesPerGroup = 50
	run(t, s, func(tc *testCluster) {
		var numbers []int32
		for i := range int32(101) {
			numbers = append(numbers, 8000+i)
		}
		tc.serveWeb()
		tc.keepsServing(tc.lbu("web"))
		tc.edit("web", ports(append(numbers, 80, 443)...))
		tc.awaitServing("web")
		tc.create("next", ports(80, 443))
		tc.awaitServing("next")
		tc.edit("web", ports(80, 443))
		tc.Pass(period)
		tc.awaitServing("web")
		require.Empty(tc.T, tc.warnings())
		require.Empty(tc.T, tc.events("web", "Repaired"))
	})
}

// openGroup makes a group that admits everyone to some ports.
func (tc *testCluster) openGroup(ports ...int) string {
	var rules []simulator.Rule
	for _, port := range ports {
		rules = append(rules, simulator.Allow(simulator.TCP, port, port, simulator.Anywhere)...)
	}
	return tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "open", Inbound: rules}).ID
}

// says quotes a Service's condition, for the message of a failure.
func (tc *testCluster) says(name string) string {
	c := tc.condition(name, inSync)
	return name + ": InSync=" + string(c.Status) + " " + c.Reason + " " + c.Message
}

func (tc *testCluster) getsIn(lbu string, client, port int) bool {
	return tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(client), lbu, port).OK()
}

func TestAGroupThatAdmitsOnlyItselfAdmitsNobody(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := tc.officeGroup()
		tc.Cloud.EditGroup(group, func(g *simulator.Group) {
			g.Inbound = []simulator.Rule{{Protocol: simulator.TCP, From: 1, To: 65535, GroupID: group}}
		})
		tc.create("web", annotated("security-group", group))
		tc.start()
		tc.Pass(3 * period)
		assert.Error(tc.T, tc.isInSync("web"), "nobody gets in")
		lbu := tc.lbu("web").Name
		tc.asFormat2("web")
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = simulator.Allow(simulator.TCP, 80, 80, simulator.Anywhere)
		})
		require.True(tc.T, tc.getsIn(lbu, 0, 80))
		tc.start()
		tc.Pass(3 * period)
		require.True(tc.T, tc.getsIn(lbu, 0, 80), "the upgrade stopped "+tc.says("web"))
	})
}

func TestATypoInTheTLSAnnotationsNeverTurnsAPortPlain(t *testing.T) {
	for name, edit := range map[string]serviceEdit{
		"an empty Secret name": keyed("osc-load-balancer-ssl-secret", ""),
		"ssl-secret-name":      both(annotated("ssl-secret", ""), annotated("ssl-secret-name", "tls")),
		"ssl-certificate":      both(annotated("ssl-secret", ""), annotated("ssl-certificate", certificateORN+"web")),
		"one wrong number":     annotated("ssl-ports", "433,8443"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.options.SecretNamespaces = []string{"default"}
				tc.setSecret("tls", testcerts.Options{})
				tc.serveWeb(ports(80, 443, 8443), annotated("ssl-secret", "tls"), annotated("ssl-ports", "443,8443"),
					annotated("backend-protocol", "http"))
				tc.edit("web", edit)
				tc.Pass(3 * period)
				listener, isOpen := tc.lbu("web").Listener(443)
				require.False(tc.T, isOpen && tc.certificateOf(listener) == "", "%v %s", listener, tc.says("web"))
			})
		})
	}
}

func TestAStaleAddressDoesNotDefeatTheInternalDefault(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.Defaults = map[string]string{"internal": "true"}
		tc.create("web")
		tc.edit("web", func(s *v1.Service) {
			s.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{Hostname: "internal-old.invalid"}}
		})
		tc.start()
		tc.Pass(3 * period)
		require.True(tc.T, tc.lbu("web").Internal, tc.says("web"))
	})
}

func TestNoCallOpensANewPortToATooOpenGroup(t *testing.T) {
	for _, how := range []string{"works", "fails"} {
		t.Run("the detachment "+how, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(annotated("security-group", tc.openGroup(8080)), from(tc.rangesOf(0, 0)...))
				require.Len(tc.T, tc.lbu("web").GroupIDs, 2)
				if how == "fails" {
					tc.deny("UpdateLoadBalancer")
				}
				var leaks []string
				tc.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
					if call.Write && tc.getsIn(lbu, 5, 8080) {
						leaks = append(leaks, call.Action)
					}
					return nil
				}})
				tc.edit("web", ports(80, 443, 8080))
				tc.Pass(3 * period)
				require.Empty(tc.T, leaks, tc.says("web"))
			})
		})
	}
}

func TestARetainedLBUGivesNoOldClientToAMissingGroup(t *testing.T) {
	for name, kind := range map[string]serviceEdit{"alone": ports(80), "shared": shared} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(kind, retained, annotated("extra-security-groups", tc.openGroup(80)))
				tc.delete("web")
				tc.awaitGone("web")
				tc.create("web", kind, retained, annotated("security-group", "sg-0badbad0"))
				tc.Pass(5 * period)
				require.False(tc.T, tc.getsIn(lbu, 5, 80), tc.says("web"))
			})
		})
	}
}
