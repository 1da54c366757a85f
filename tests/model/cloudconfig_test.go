package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestElbSecurityGroupAloneDecidesWhoGetsInUnlessRangesAreSet(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		shared, _ := w.userGroup("shared")
		w.options.SharedGroup = cluster.GroupID(shared)
		w.create("old")
		lbu := w.inherit("old", legacy.Deployment{Version: legacy.V0, Group: shared})
		w.Cloud.EditGroup(shared, func(g *simulator.Group) {
			g.Inbound = simulator.Allow(simulator.TCP, 80, 80, w.Cloud.Ranges().ClientRange(0))
		})
		before, _ := w.Cloud.Group(shared)
		w.keepsServing(lbu)
		w.create("new")
		w.create("ranged", from(w.Cloud.Ranges().ClientRange(1)))
		w.start()
		w.awaitServing("old", "new", "ranged")
		require.Equal(w.T, []bool{false, false, true}, []bool{w.admits("old", 1), w.admits("new", 1), w.admits("ranged", 1)})

		w.Cloud.SetHooks(simulator.Hooks{})
		for _, name := range []string{"old", "new", "ranged"} {
			w.delete(name)
			w.awaitGone(name)
		}
		after, _ := w.Cloud.Group(shared)
		require.Equal(w.T, before, after)
	})
}

func TestDisableSecurityGroupIngressWritesNoNodeRuleAndNamesTheOneNeeded(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.options.NoNodeRules = true
		before := w.Cloud.Snapshot().Groups
		w.create("web")
		w.start()
		w.awaitRefusal("web", "CannotProvision", "may not write that rule")
		for id, group := range before {
			require.Equal(w.T, group, w.Cloud.Snapshot().Groups[id])
		}
		w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 30000, 32767, w.Cluster.Zones[0].Public.Range)...)
		})
		w.awaitServing("web")
	})
}

func TestAClusterOutsideANetIsToldSoAndItsLBUsAreLeftAlone(t *testing.T) {
	run(t, setup{}, func(w *world) {
		w.ClusterID = "classic"
		tags := simulator.Tags{"OscK8sClusterID/classic": "owned"}
		w.join(simulator.VMSpec{Tags: tags})
		w.create("new")
		w.create("old")
		w.inherit("old", legacy.Deployment{Version: legacy.V0, ClusterID: "classic", Edit: func(l *simulator.LoadBalancer) { l.SubnetID, l.GroupIDs = "", nil }})
		status := w.service("old").Status.LoadBalancer
		w.start()
		for _, name := range []string{"new", "old"} {
			w.awaitRefusal(name, "CannotProvision", "not in a Net")
		}
		require.Equal(w.T, status, w.service("old").Status.LoadBalancer)
		for _, name := range []string{"new", "old"} {
			w.delete(name)
			w.awaitGone(name)
		}
		require.Len(w.T, w.events("old", "LeftBehind"), 1)
		require.Empty(w.T, w.Cloud.Calls().Writes())
	})
}
