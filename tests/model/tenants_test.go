package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var invitesAll = annotated("share-namespaces", "*")

func ofClass(class string) serviceEdit {
	return func(s *v1.Service) { s.Spec.LoadBalancerClass = &class }
}

func TestAKeyBelongsToItsNamespaceAlsoWhileItsLBUIsRetained(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb(shared, retained)
		address := tc.lbu("web").DNSName
		tc.create("other/web", shared, retained, invitesAll)
		tc.awaitRefusal("other/web", "CannotProvision", "belongs to namespace default")

		tc.delete("web")
		tc.awaitGone("web")
		tc.start()
		tc.Pass(3 * period)
		closed, _ := tc.Cloud.LoadBalancer(name)
		require.Empty(tc.T, closed.Listeners)
		require.Empty(tc.T, tc.service("other/web").Status.LoadBalancer.Ingress)
		require.Len(tc.T, tc.dryRun().Retained, 1)

		tc.delete("other/web")
		tc.awaitGone("other/web")
		tc.create("web", shared)
		tc.awaitServing("web")
		require.Equal(tc.T, address, tc.lbu("web").DNSName)
	})
}

func TestAnInvitationIsCheckedOnlyOnJoining(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared, annotated("share-namespaces", "other"))
		tc.create("other/mail", shared, ports(25), invitesAll)
		tc.create("third/mail", shared, ports(26))
		tc.awaitServing("other/mail")
		tc.awaitRefusal("third/mail", "CannotProvision", "share-namespaces")

		tc.edit("web", annotated("share-namespaces", ""))
		tc.Kill()
		tc.edit("other/mail", withoutConditions)
		tc.keepsAdmitting("other/mail", 25)
		tc.start()
		tc.create("other/next", shared, ports(27))
		tc.awaitRefusal("other/next", "CannotProvision", "share-namespaces")

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.Cloud.DeleteLoadBalancer(tc.lbu("web").Name)
		tc.awaitServing("web", "other/mail")
		require.Equal(tc.T, "default", tc.lbu("web").Tags["OscK8sShareOwners"])
	})
}

func TestAKeyBelongsToOneClass(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.Class = "example.com/canary"
		_, isIntact := tc.serveWeb(shared)
		tc.create("canary", shared, ports(25), ofClass(tc.options.Class))
		tc.awaitRefusal("canary", "CannotProvision", "without a loadBalancerClass")

		tc.options.ClassOnly = true
		tc.start()
		tc.Pass(2 * period)
		tc.delete("canary")
		tc.awaitGone("canary")
		require.NoError(tc.T, isIntact())
	})
}

func TestAPortThatANamespaceGivesUpWaitsFiveMinutesForIt(t *testing.T) {
	for name, givesUp := range map[string]func(*testCluster){
		"a deletion": func(tc *testCluster) {
			tc.delete("mail")
			tc.awaitGone("mail")
		},
		"an edit": func(tc *testCluster) { tc.edit("mail", ports(26)) },
		"a removal while no process runs": func(tc *testCluster) {
			tc.Kill()
			tc.abandon("mail")
			tc.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.serveWeb(shared, invitesAll)
				tc.create("mail", shared, ports(25))
				tc.create("other/mail", shared, ports(25))
				tc.awaitServing("mail")
				givesUp(tc)
				tc.Pass(period)
				tc.start()
				tc.Pass(4 * time.Minute)
				require.Contains(tc.T, tc.condition("other/mail", inSync).Message, "has just given up port 25")

				tc.create("back", shared, ports(25))
				tc.awaitServing("back")
				tc.delete("back")
				tc.Pass(5 * time.Minute)
				tc.awaitServing("other/mail")
				require.NotContains(tc.T, tc.lbu("web").Tags, "OscK8sReleasedPorts")
			})
		})
	}
}

func TestAMemberAboveAnEqualShareOfTheRulesGivesWay(t *testing.T) {
	for _, mayReadQuotas := range []bool{true, false} {
		s := realistic(1)
		s.cloud.Quotas.RulesPerGroup = 50
		run(t, s, func(tc *testCluster) {
			if !mayReadQuotas {
				tc.deny("ReadQuotas")
			}
			tc.serveWeb(shared, from(tc.rangesOf(0, 0)...))
			tc.create("greedy", shared, ports(25), from(tc.rangesOf(0, 59)...))
			tc.Pass(2 * period)
			require.Error(tc.T, tc.isInSync("greedy"))

			tc.edit("web", from(tc.rangesOf(1, 5)...))
			tc.awaitServing("web")
			require.Equal(tc.T, tc.rangesOf(1, 5), tc.admitted("web", 80))
			tc.Pass(period)
			require.Contains(tc.T, tc.condition("greedy", inSync).Message, "left out")
			require.True(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), tc.lbu("web").Name, 25).OK())
			applied := func() int {
				return len(tc.Cloud.Calls().Writes().Where(func(c simulator.Call) bool { return c.Applied }))
			}
			settled := applied()
			tc.Pass(15 * time.Minute)
			require.Equal(tc.T, settled, applied())
		})
	}
}

func TestATypoOnEveryMemberFreezesOnlyItsOwnSetting(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := tc.officeGroup(80, 25)
		attached := annotated("extra-security-groups", group)
		tc.serveWeb(shared, attached)
		tc.create("mail", shared, attached, ports(25))
		tc.awaitServing("mail")
		for _, name := range []string{"web", "mail"} {
			tc.edit(name, annotated("connection-idle-timeout", "oops"), annotated("extra-security-groups", ""))
		}
		tc.Pass(period)
		require.NotContains(tc.T, tc.lbu("web").GroupIDs, group)
	})
}

func TestAMemberThatTurnsLocalIsToldWhatItLosesUntilItIsAlone(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared)
		tc.create("mail", shared, ports(25))
		tc.awaitServing("mail")
		tc.edit("web", policy("Local"))
		tc.awaitRefusal("web", "EditNotApplied", "kube-proxy drops them")
		require.NoError(tc.T, tc.reaches("mail", tc.nodes...))

		tc.delete("mail")
		tc.awaitGone("mail")
		tc.awaitServing("web")
		require.EqualValues(tc.T, tc.service("web").Spec.HealthCheckNodePort, tc.lbu("web").Check.Port)
		tc.create("next", shared, ports(26))
		tc.awaitRefusal("next", "CannotProvision", "follows its pods")
	})
}

func TestAServiceThatWaitsForThePortOfTheLastMemberInheritsTheLBU(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared)
		tc.create("web-v2", shared)
		tc.awaitRefusal("web-v2", "CannotProvision", "taken")
		tc.delete("web")
		tc.awaitGone("web")
		tc.awaitServing("web-v2")
		require.Empty(tc.T, tc.Cloud.Calls().Of("DeleteLoadBalancer"))
	})
}

func TestAServiceThatChangesItsClassWhileNoProcessRunsIsCleanedUp(t *testing.T) {
	for name, before := range map[string]serviceEdit{
		"from none":       ports(80),
		"from ours":       ofClass("example.com/ours"),
		"of a shared LBU": shared,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				empty := tc.footprint()
				tc.options.Class = "example.com/ours"
				tc.serveWeb(before)
				tc.Kill()
				theirs := []v1.LoadBalancerIngress{{Hostname: "theirs.invalid"}}
				tc.edit("web", ofClass("example.com/theirs"), withoutConditions, func(s *v1.Service) {
					s.Status.LoadBalancer.Ingress = theirs
				})
				require.NotEmpty(tc.T, tc.dryRun().Services[0].Plan.Steps)
				tc.start()
				tc.Pass(4 * period)
				require.Equal(tc.T, empty, tc.footprint())
				require.Empty(tc.T, tc.service("web").Finalizers)
				require.Equal(tc.T, theirs, tc.service("web").Status.LoadBalancer.Ingress)
			})
		})
	}
}

func TestTheServicesOfAnotherOscCCMAreLeftAlone(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.Class = "example.com/first"
		tc.serveWeb(ofClass(tc.options.Class))
		tc.options.Class = "example.com/second"
		tc.start()
		tc.requireQuiet(3 * period)
	})
}

func TestAGuestDoesNotLockTheOwnerOutOfItsKey(t *testing.T) {
	for name, edit := range map[string]serviceEdit{
		"Local": policy("Local"), "time-out": annotated("connection-idle-timeout", "61"),
		"internal": annotated("internal", "true"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(shared, invitesAll, retained)
				tc.create("other/mail", shared, retained, ports(25))
				tc.awaitServing("other/mail")
				tc.edit("other/mail", edit)
				tc.Pass(period)
				tc.delete("web")
				tc.awaitGone("web")
				tc.Pass(time.Minute)
				tc.create("web", shared, invitesAll, retained)
				tc.Pass(15 * time.Minute)
				require.True(tc.T, tc.getsIn(lbu, 0, 80), tc.says("web"))
			})
		})
	}
}

func TestAGuestDoesNotDeleteTheOwnersRetainedLBU(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared, invitesAll, retained)
		tc.create("other/mail", shared, retained, ports(25))
		tc.awaitServing("other/mail")
		tc.edit("other/mail", annotated("deletion-policy", ""))
		tc.delete("web")
		tc.awaitGone("web")
		tc.Pass(period)
		tc.delete("other/mail")
		tc.awaitGone("other/mail")
		require.Equal(tc.T, 0, len(tc.Cloud.Calls().Of("DeleteLoadBalancer")))
	})
}
