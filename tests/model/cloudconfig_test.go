package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestElbSecurityGroupAloneDecidesWhoGetsInUnlessRangesAreSet(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		shared, _ := tc.userGroup("shared")
		tc.options.SharedGroup = cluster.GroupID(shared)
		tc.create("old")
		lbu := tc.inherit("old", outscaleccm.Deployment{Version: outscaleccm.V0, Group: shared})
		tc.Cloud.EditGroup(shared, func(g *simulator.Group) {
			g.Inbound = simulator.Allow(simulator.TCP, 80, 80, tc.Cloud.Ranges().ClientRange(0))
		})
		before, _ := tc.Cloud.Group(shared)
		tc.keepsServing(lbu)
		tc.create("new")
		tc.create("ranged", from(tc.Cloud.Ranges().ClientRange(1)))
		tc.start()
		tc.awaitServing("old", "new", "ranged")
		require.Equal(
			tc.T,
			[]bool{false, false, true},
			[]bool{tc.admits("old", 1), tc.admits("new", 1), tc.admits("ranged", 1)},
		)

		tc.Cloud.SetHooks(simulator.Hooks{})
		for _, name := range []string{"old", "new", "ranged"} {
			tc.delete(name)
			tc.awaitGone(name)
		}
		after, _ := tc.Cloud.Group(shared)
		require.Equal(tc.T, before, after)
	})
}

func TestDisableSecurityGroupIngressWritesNoNodeRuleAndNamesTheOneNeeded(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.options.NoNodeRules = true
		before := tc.Cloud.Snapshot().Groups
		tc.create("web")
		tc.start()
		tc.awaitRefusal("web", "CannotProvision", "may not write that rule")
		for id, group := range before {
			require.Equal(tc.T, group, tc.Cloud.Snapshot().Groups[id])
		}
		tc.Cloud.EditGroup(tc.Cluster.Groups.Node, func(g *simulator.Group) {
			g.Inbound = append(
				g.Inbound,
				simulator.Allow(simulator.TCP, 30000, 32767, tc.Cluster.Zones[0].Public.Range)...)
		})
		tc.awaitServing("web")
	})
}

func TestAClusterOutsideANetIsToldSoAndItsLBUsAreLeftAlone(t *testing.T) {
	run(t, setup{}, func(tc *testCluster) {
		tc.ClusterID = "classic"
		tags := simulator.Tags{"OscK8sClusterID/classic": "owned"}
		tc.join(simulator.VMSpec{Tags: tags})
		tc.create("new")
		tc.create("old")
		tc.inherit(
			"old",
			outscaleccm.Deployment{
				Version:   outscaleccm.V0,
				ClusterID: "classic",
				Edit:      func(l *simulator.LoadBalancer) { l.SubnetID, l.GroupIDs = "", nil },
			},
		)
		status := tc.service("old").Status.LoadBalancer
		tc.start()
		for _, name := range []string{"new", "old"} {
			tc.awaitRefusal(name, "CannotProvision", "not in a Net")
		}
		require.Equal(tc.T, status, tc.service("old").Status.LoadBalancer)
		for _, name := range []string{"new", "old"} {
			tc.delete(name)
			tc.awaitGone(name)
		}
		require.Len(tc.T, tc.events("old", "LeftBehind"), 1)
		require.Empty(tc.T, tc.Cloud.Calls().Writes())
	})
}
