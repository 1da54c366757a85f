package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// These stories are about who gets into each port of a shared LBU, while its Services edit, come and go.

func TestRemovingATooOpenGroupFromOneMemberOpensNothing(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := annotated("security-group", tc.openGroup(80, 443, 25))
		tc.serveWeb(shared, group)
		tc.create("mail", shared, group, ports(25), from(tc.rangesOf(0, 0)...))
		tc.awaitServing("mail")
		require.Len(tc.T, tc.admitted("mail", 25), 1)
		tc.edit("mail", annotated("security-group", ""))
		tc.Pass(3 * period)
		require.Equal(tc.T, 1, len(tc.admitted("mail", 25)), tc.says("mail"))
	})
}

func TestATypoInOneMembersGroupOpensNothing(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := annotated("security-group", tc.openGroup(80, 443, 25))
		tc.serveWeb(shared, group)
		tc.create("mail", shared, group, ports(25), from(tc.rangesOf(0, 0)...))
		tc.awaitServing("mail")
		tc.edit("mail", annotated("security-group", "sg-oops!"))
		tc.Pass(3 * period)
		require.Equal(tc.T, 1, len(tc.admitted("mail", 25)), tc.says("mail"))
	})
}

func TestAGuestsTypoInItsRangesLeavesTheHostOpen(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := annotated("security-group", tc.openGroup(80, 443, 25))
		lbu, _ := tc.serveWeb(shared, group, invitesAll)
		tc.create("other/mail", shared, group, ports(25), from(tc.rangesOf(0, 0)...))
		tc.awaitServing("other/mail", "web")
		tc.edit("other/mail", from(), keyed("load-balancer-source-range", "127.0.0.0/24"))
		tc.Pass(3 * period)
		require.True(tc.T, tc.getsIn(lbu, 0, 80), tc.says("web"))
	})
}

func TestAGuestCannotShutOutTheClientsOfTheHostsExtraGroup(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		group := tc.officeGroup(80, 443, 25)
		lbu, _ := tc.serveWeb(shared, invitesAll, annotated("extra-security-groups", group), from(tc.rangesOf(1, 1)...))
		require.True(tc.T, tc.getsIn(lbu, 0, 80))
		tc.create("other/mail", shared, annotated("security-group", group), ports(25), from(tc.rangesOf(2, 2)...))
		tc.Pass(3 * period)
		require.True(tc.T, tc.getsIn(lbu, 0, 80), tc.says("web"))
	})
}

func TestAGuestCannotKeepTheHostsPortOpen(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		lbu, _ := tc.serveWeb(shared, invitesAll)
		tc.create("other/mail", shared, ports(25))
		tc.awaitServing("other/mail")
		tc.edit("other/mail", annotated("connection-idle-timeout", "oops"))
		tc.edit("web", annotated("security-group", tc.officeGroup(80, 443)))
		tc.Pass(3 * period)
		require.False(tc.T, tc.getsIn(lbu, 5, 80), tc.says("web"))
	})
}

func TestAnHeirGetsNoClientOfItsPredecessor(t *testing.T) {
	for _, name := range []string{"ranges", "a missing group", "a narrow group"} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				before, after := ports(80), annotated("security-group", "sg-0badbad0")
				switch name {
				case "ranges":
					before, after = annotated("extra-security-groups", tc.openGroup(80)), from(tc.rangesOf(0, 0)...)
				case "a narrow group":
					before = annotated("extra-security-groups", tc.openGroup(80))
					after = annotated("security-group", tc.officeGroup(80))
				}
				lbu, _ := tc.serveWeb(shared, before)
				tc.create("web-v2", shared, after)
				tc.Pass(period)
				nodePort := int(tc.service("web-v2").Spec.Ports[0].NodePort)
				var leaks []string
				tc.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
					now, _ := tc.Cloud.LoadBalancer(lbu)
					if l, _ := now.Listener(80); call.Write && l.BackendPort == nodePort && tc.getsIn(lbu, 5, 80) {
						leaks = append(leaks, call.Action)
					}
					return nil
				}})
				tc.delete("web")
				tc.Pass(5 * period)
				assert.False(tc.T, tc.getsIn(lbu, 5, 80), "for good: "+tc.says("web-v2"))
				assert.Empty(tc.T, leaks)
			})
		})
	}
}

func TestAGuestsTypeDoesNotStopTheHost(t *testing.T) {
	for name, edit := range map[string]serviceEdit{
		"internal": annotated("internal", "true"), "typo": annotated("internal", "ture"),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				lbu, _ := tc.serveWeb(shared, invitesAll)
				tc.create("other/mail", shared, ports(25))
				tc.awaitServing("other/mail")
				tc.edit("other/mail", edit)
				tc.Pass(20 * time.Minute)
				require.True(tc.T, tc.getsIn(lbu, 0, 80), tc.says("web"))
				tc.edit("web", ports(80, 443, 8080))
				tc.Pass(2 * period)
				require.True(tc.T, tc.getsIn(lbu, 0, 8080), tc.says("web"))
			})
		})
	}
}

func TestAMemberWithSeveralPortsGivesWay(t *testing.T) {
	s := realistic(1)
	s.cloud.Quotas.RulesPerGroup = 50
	run(t, s, func(tc *testCluster) {
		lbu, _ := tc.serveWeb(shared, from(tc.rangesOf(58, 58)...))
		tc.create("greedy", shared, ports(25, 100, 500), from(tc.rangesOf(0, 23)...))
		tc.Pass(3 * period)
		assert.True(tc.T, tc.getsIn(lbu, 58, 80) && tc.getsIn(lbu, 58, 443), "at the join "+tc.says("web"))
		tc.edit("web", from(tc.rangesOf(50, 54)...))
		tc.Pass(5 * period)
		assert.Equal(
			tc.T,
			[]int{5, 5},
			[]int{len(tc.admitted("web", 80)), len(tc.admitted("web", 443))},
			tc.says("web"),
		)
	})
}
