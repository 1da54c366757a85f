package model

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// These stories are about a leaving node whose stand-in is not as healthy as it seems.

func TestALeavingNodeSaysThatATakeoverKeepsItLinked(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.create("web", annotated("target-node-labels", "pool=edge"))
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V0})
		tc.start()
		tc.Pass(2 * period)
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(period, tc.hasRemoval(tc.nodes[0], v1.ConditionFalse, "StillLinked"))
		require.Contains(t, tc.removal(tc.nodes[0]).Message, "a takeover keeps")
	})
}

func TestARetainedLBUOfAnotherClassKeepsTheConditionFalse(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		const class = "example.com/canary"
		tc.options.Class, tc.options.ClassOnly = class, true
		ofClass := func(s *v1.Service) { s.Spec.LoadBalancerClass = new(class) }
		tc.serveWeb(annotated("deletion-policy", "retain"), ofClass)

		tc.options.Class, tc.options.ClassOnly = "", false
		tc.start()
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Pass(period)
		require.NoError(t, tc.reaches("web", tc.nodes...))
		require.NoError(t, tc.hasRemoval(tc.nodes[0], v1.ConditionFalse, "StillLinked")())
	})
}

func TestANodeThatReturnedIsNotUnlinkedForABackendWhoseVMIsStopped(t *testing.T) {
	for name, denied := range map[string]string{"health is read": "", "health is denied": "ReadVmsHealth"} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(tc *testCluster) {
				leaving, other := tc.nodes[0], tc.nodes[1]
				tc.deny(denied)
				tc.serveWeb()
				tc.EditNode(leaving, cordoned(true))
				tc.Within(2*period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))

				tc.Cloud.StopVM(other)
				tc.Pass(4 * period)
				require.Equal(t, 1, len(tc.unlinks()), "the number of unlinks")
			})
		})
	}
}

func TestAnOldReadOfHealthDoesNotUnlinkTheLastBackendThatWorks(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		first, second, last := tc.nodes[0], tc.nodes[1], tc.nodes[2]
		tc.serveWeb()
		tc.EditNode(first, cordoned(true))
		tc.Pass(period)
		tc.EditNode(second, cordoned(true))
		tc.Pass(2 * period)
		require.NoError(t, tc.hasBackends("web", second, last)())

		tc.Cloud.StopVM(last)
		tc.Pass(time.Second)
		tc.leave(first)
		tc.serveFor(2*period, "web")
	})
}

func TestALeavingNodeStaysWhileTheOnlyOtherNodeHasAStoppedVM(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.Cloud.StopVM(tc.nodes[1])
		tc.Pass(time.Second)
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.serveFor(2*period, "web")
	})
}

func TestALeavingNodeReturnsAlthoughTheEndpointsKeepChanging(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		leaving, other := tc.nodes[0], tc.nodes[1]
		tc.setEndpoints("web", other)
		tc.serveWeb()
		tc.EditNode(leaving, cordoned(true))
		tc.Within(period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))

		tc.Cloud.SetAnswer(other, tc.lbu("web").Check.Port, simulator.Silent)
		for range 10 {
			tc.setEndpoints("web", other, other)
			tc.Pass(15 * time.Second)
			tc.setEndpoints("web", other)
			tc.Pass(15 * time.Second)
		}
		require.NoError(t, tc.hasBackends("web", tc.nodes...)())
	})
}

func TestANewLeaderThatCannotReadHealthKeepsTheOnlyWorkingNode(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		leaving, other := tc.nodes[0], tc.nodes[1]
		tc.serveWeb()
		tc.Cloud.SetAnswer(other, tc.lbu("web").Check.Port, simulator.Silent)
		tc.Pass(3 * period)
		tc.EditNode(leaving, cordoned(true))
		tc.serveFor(2*period, "web")

		tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadVmsHealth"})
		tc.start()
		tc.serveFor(4*period, "web")
	})
}
