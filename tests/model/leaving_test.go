package model

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func tainted(key string) func(*v1.Node) {
	return func(node *v1.Node) { node.Spec.Taints = []v1.Taint{{Key: key, Effect: v1.TaintEffectNoSchedule}} }
}

var waysToLeave = map[string]func(*v1.Node){
	"a cordon":           cordoned(true),
	"cluster-autoscaler": tainted("ToBeDeletedByClusterAutoscaler"),
	"Karpenter":          tainted("karpenter.sh/disrupted"),
	"a held deletion":    func(node *v1.Node) { node.DeletionTimestamp = new(metav1.Now()) },
}

// stays undoes every way to leave. A real API server would not take a deletion back.
func stays(node *v1.Node) {
	node.Spec.Unschedulable = false
	node.Spec.Taints = nil
	node.DeletionTimestamp = nil
}

func (tc *testCluster) removal(vm string) v1.NodeCondition {
	return kube.NodeCondition(tc.Node(vm), "RemovedFromLoadBalancers")
}

func (tc *testCluster) hasRemoval(vm string, status v1.ConditionStatus, reason string) func() error {
	return func() error {
		if condition := tc.removal(vm); condition.Status != status || condition.Reason != reason {
			return fmt.Errorf("node %s has the condition %v", vm, condition)
		}
		return nil
	}
}

func TestEveryWayToLeaveSparesTheOnlyLocalPod(t *testing.T) {
	for way, leave := range waysToLeave {
		t.Run(way, func(t *testing.T) {
			run(t, realistic(3), func(tc *testCluster) {
				leaving := tc.nodes[0]
				tc.setEndpoints("web", leaving)
				name, _ := tc.serveWeb(policy("Local"))
				tc.EditNode(leaving, leave)
				tc.Pass(2 * period)
				require.NoError(t, tc.hasBackends("web", tc.nodes...)())
				require.NoError(t, tc.hasRemoval(leaving, v1.ConditionFalse, "StillLinked")())
				require.Regexp(t, name+" of Service .*/web .* Local policy", tc.removal(leaving).Message)

				tc.setEndpoints("web", tc.nodes[1])
				tc.Within(period, tc.hasBackends("web", tc.nodes[1:]...))
				tc.Within(period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))
			})
		})
	}
}

func TestTheConditionTurnsTrueTenSecondsAfterTheLastUnlink(t *testing.T) {
	s := realistic(3)
	s.cluster.KubeAPI = simulator.InternalKubeAPI
	run(t, s, func(tc *testCluster) {
		leaving := tc.nodes[0]
		tc.serveWeb()
		tc.Cloud.EditLoadBalancer(tc.Cluster.KubeAPI, func(lbu *simulator.LoadBalancer) {
			lbu.Backends = append(lbu.Backends, simulator.Backend{VMID: leaving})
		})
		tc.Pass(2 * period)
		tc.EditNode(leaving, cordoned(true))
		tc.Pass(2 * period)
		require.NoError(t, tc.hasBackends("web", tc.nodes[1:]...)())
		require.Equal(t, "LBU "+tc.Cluster.KubeAPI+" still has the node as a backend", tc.removal(leaving).Message)

		tc.Cloud.EditLoadBalancer(tc.Cluster.KubeAPI, func(lbu *simulator.LoadBalancer) { lbu.Unlink(leaving) })
		tc.Within(2*period, tc.hasRemoval(leaving, v1.ConditionFalse, "Draining"))
		took := tc.Within(period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))
		require.InDelta(t, 10, took.Seconds(), 1.5)
		require.Zero(t, tc.removal(tc.nodes[1]), "a node that never left has no condition")

		before := tc.removal(leaving)
		tc.start()
		tc.Pass(period)
		require.Equal(t, before, tc.removal(leaving), "a restart changes nothing")

		tc.EditNode(leaving, cordoned(false))
		tc.Pass(time.Millisecond)
		require.NoError(t, tc.hasRemoval(leaving, v1.ConditionFalse, "NotLeaving")())
	})
}

func TestTheConditionStaysFalseWhileTheCloudCannotConfirmIt(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb()
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(period, tc.hasRemoval(tc.nodes[0], v1.ConditionFalse, "Draining"))
		heal := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "ReadLoadBalancers"})
		tc.Pass(2 * period)
		require.NoError(t, tc.hasRemoval(tc.nodes[0], v1.ConditionFalse, "CloudUnreadable")())
		heal()
		tc.Within(2*period, tc.hasRemoval(tc.nodes[0], v1.ConditionTrue, "Removed"))
	})
}

func TestTheClosedLBUOfADeletedServiceKeepsNoNodeIn(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb(annotated("deletion-policy", "retain"))
		tc.delete("web")
		tc.awaitGone("web")
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(15*time.Second, tc.hasRemoval(tc.nodes[0], v1.ConditionTrue, "Removed"))
	})
}

func TestALeavingNodeReturnsWhileEveryOtherBackendIsDown(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		leaving, other := tc.nodes[0], tc.nodes[1]
		name, _ := tc.serveWeb()
		port := tc.lbu("web").Check.Port
		tc.EditNode(leaving, cordoned(true))
		tc.Within(period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))

		tc.Cloud.SetAnswer(other, port, simulator.Silent)
		tc.Within(2*period, tc.hasBackends("web", tc.nodes...))
		tc.Pass(time.Second)
		require.NoError(t, tc.hasRemoval(leaving, v1.ConditionFalse, "StillLinked")())
		tc.Pass(10 * period)
		require.Equal(t, []string{leaving}, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, 80).VMs)
		require.Len(t, tc.unlinks(), 1)

		tc.Cloud.SetAnswer(other, port, simulator.Answers200)
		tc.Within(4*period, tc.hasRemoval(leaving, v1.ConditionTrue, "Removed"))
		require.Empty(t, tc.events("web", "Repaired"))
	})
}

func TestANewServiceDoesNotLinkANodeThatIsOut(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.start()
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(period, tc.hasRemoval(tc.nodes[0], v1.ConditionTrue, "Removed"))
		before := tc.removal(tc.nodes[0])
		tc.create("web")
		tc.Pass(4 * period)
		require.NoError(t, tc.hasBackends("web", tc.nodes[1])())
		require.Equal(t, before, tc.removal(tc.nodes[0]))
	})
}

func TestTheUnlinkWaitsUntilTheLBUHasReloadedWithDraining(t *testing.T) {
	s := realistic(2)
	s.cloud.Behavior.BusyWhileReloading = false
	s.cloud.Timing.Reload = 8 * time.Second
	run(t, s, func(tc *testCluster) {
		tc.serveWeb()
		tc.Pass(period)
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(period, func() error {
			if !tc.lbu("web").Draining {
				return errors.New("draining is off")
			}
			return nil
		})
		took := tc.Within(period, tc.hasBackends("web", tc.nodes[1]))
		require.InDelta(t, 9, took.Seconds(), 2)
	})
}

func TestAKubeletWhoseClockIsAheadHoldsNoNodeIn(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.EditNode(tc.nodes[1], func(node *v1.Node) {
			node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(time.Hour))
		})
		tc.serveWeb()
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Within(5*time.Second, tc.hasBackends("web", tc.nodes[1]))
	})
}

func TestWithoutUnlinkCordonedOnlyACordonIsIgnored(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.options.KeepCordoned = true
		tc.serveWeb()
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Pass(2 * period)
		require.NoError(t, tc.hasBackends("web", tc.nodes...)())
		require.Contains(t, tc.removal(tc.nodes[0]).Message, "--unlink-cordoned=false")
		tc.EditNode(tc.nodes[0], waysToLeave["cluster-autoscaler"])
		tc.Within(5*time.Second, tc.hasBackends("web", tc.nodes[1:]...))
	})
}
