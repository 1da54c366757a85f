package model

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var sectionsOfFormat3 = regexp.MustCompile(`; (kept|host|this) [^;]*`)

// asFormat2 stops the process, and takes out of the Services and their LBUs what stored format 3 has added.
func (tc *testCluster) asFormat2(names ...string) {
	tc.Kill()
	for _, name := range names {
		tc.Cloud.EditLoadBalancer(tc.lbu(name).Name, func(l *simulator.LoadBalancer) {
			delete(l.Tags, "OscK8sShareOwners")
		})
		tc.edit(name, func(s *v1.Service) {
			record := meta.FindStatusCondition(s.Status.Conditions, "LoadBalancerApplied")
			record.Message = sectionsOfFormat3.ReplaceAllString(record.Message, "")
		})
	}
}

func withoutConditions(s *v1.Service) { s.Status.Conditions = nil }

func TestAnUpgradeKeepsAValueThatIsReadInAnotherWayNow(t *testing.T) {
	for name, accept := range map[string]serviceEdit{
		"its annotation changes": annotated("proxy-protocol", "p80,p443"),
		"all is accepted":        annotated("apply-kept-settings", "true"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(
					annotated("proxy-protocol", "80,443"),
					annotated("connection-idle-timeout", "0120"),
				)
				hasProxy := func() bool { return tc.lbu("web").ProxyProtocol(tc.lbu("web").Listeners[0].BackendPort) }
				require.True(tc.T, hasProxy())
				tc.asFormat2("web")
				tc.Cloud.EditLoadBalancer(lbu, func(l *simulator.LoadBalancer) {
					l.BackendPolicies = map[int][]string{}
					l.IdleTimeout = 80
				})
				require.Contains(tc.T, tc.dryRun().Services[0].Problems[0], "sends no PROXY header")

				tc.start()
				tc.awaitRefusal("web", "KeptAtTakeover", fmt.Sprint(tc.lbu("web").Listeners[0].BackendPort))
				require.Equal(tc.T, 120, tc.lbu("web").IdleTimeout)
				tc.Kill()
				tc.edit("web", withoutConditions, annotated("healthcheck-interval", "5"))
				tc.start()
				tc.Pass(3 * period)
				require.False(tc.T, hasProxy())

				tc.edit("web", accept)
				tc.Pass(period)
				tc.awaitServing("web")
				require.True(tc.T, hasProxy())
				require.NotContains(tc.T, tc.lbu("web").Tags, "OscK8sKept")
				require.Empty(tc.T, tc.events("web", "Repaired"))
			})
		})
	}
}

func TestAnUpgradeClosesWhatTheUsersGroupExcludesAndStopsNoPort(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create("web", ports(80, 443), annotated("security-group", tc.officeGroup(80)), annotated("paused", "true"))
		tc.start()
		tc.awaitRefusal("web", "NobodyAdmitted", "443")
		tc.asFormat2("web")
		tc.Cloud.EditGroup(tc.ownGroup("web").ID, func(g *simulator.Group) {
			g.Inbound = slices.Concat(
				simulator.Allow(simulator.TCP, 80, 80, simulator.Anywhere),
				simulator.Allow(simulator.TCP, 443, 443, simulator.Anywhere),
			)
		})
		everyone := tc.admitted("web", 443)

		tc.start()
		tc.awaitRefusal("web", "KeptAtTakeover", "port 443 is still open to its earlier clients")
		require.Equal(tc.T, tc.rangesOf(0, 0), tc.admitted("web", 80))
		require.Equal(tc.T, everyone, tc.admitted("web", 443))
	})
}

func TestASharedLBUBelongsToEveryNamespaceThatIsOnItAtTheUpgrade(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(shared, invitesAll)
		tc.create("other/mail", shared, ports(25))
		tc.awaitServing("other/mail")
		tc.edit("web", annotated("share-namespaces", ""))
		tc.asFormat2("web", "other/mail")
		tc.start()
		tc.create("other/next", shared, ports(26))
		tc.create("third/web", shared, ports(27))
		tc.awaitServing("web", "other/mail", "other/next")
		tc.awaitRefusal("third/web", "CannotProvision", "belongs to namespace default, other")
	})
}

func TestAnUpgradeStopsNoPublicLBUWhoseTypeIsDisputed(t *testing.T) {
	for name, edit := range map[string]serviceEdit{
		"aws":      keyed("aws-load-balancer-type", "external"),
		"both":     both(annotated("internal", "false"), annotated("scheme", "internal")),
		"internal": annotated("internal", "true"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb()
				tc.asFormat2("web")
				tc.edit("web", edit)
				tc.start()
				tc.Pass(20 * time.Minute)
				require.True(tc.T, tc.getsIn(lbu, 0, 80), tc.says("web"))
			})
		})
	}
}

func TestAnUpgradeWithoutConditionsSendsNoNewProxyHeader(t *testing.T) {
	for _, when := range []string{"before", "after, with v1's policy"} {
		t.Run(when, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(annotated("proxy-protocol", "80,443"))
				tc.asFormat2("web")
				tc.Cloud.EditLoadBalancer(
					lbu,
					func(l *simulator.LoadBalancer) { l.BackendPolicies = map[int][]string{} },
				)
				if when != "before" {
					tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
					tc.start()
					tc.Pass(2 * period)
					tc.Kill()
				}
				tc.edit("web", withoutConditions)
				tc.start()
				tc.Pass(3 * period)
				require.False(tc.T, tc.lbu("web").ProxyProtocol(tc.lbu("web").Listeners[0].BackendPort), tc.says("web"))
			})
		})
	}
}
