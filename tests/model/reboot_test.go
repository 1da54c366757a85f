package model

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// atOnce is far less than a period, so that only a watch can explain a reaction within it.
const atOnce = 5 * time.Second

func (tc *testCluster) hasBackends(name string, vms ...string) func() error {
	return func() error {
		if have := slices.Sorted(slices.Values(tc.lbu(name).BackendIDs())); !slices.Equal(have, vms) {
			return fmt.Errorf("the backends are %v, not %v", have, vms)
		}
		return nil
	}
}

// justAfterSweep leaves most of a period before the next one.
func (tc *testCluster) justAfterSweep() {
	sweeps := len(tc.Cloud.Calls().Of("ReadSecurityGroups"))
	tc.Within(2*period, func() error {
		if len(tc.Cloud.Calls().Of("ReadSecurityGroups")) == sweeps {
			return fmt.Errorf("no sweep after the %d reads so far", sweeps)
		}
		return nil
	})
}

// setEndpoints writes the one EndpointSlice of a Service.
func (tc *testCluster) setEndpoints(name string, nodes ...string) {
	id := splitName(name)
	slice := &discovery.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: id.Namespace,
			Name:      id.Name,
			Labels:    map[string]string{discovery.LabelServiceName: id.Name},
		},
	}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discovery.Endpoint{NodeName: &node})
	}
	if tc.Kube.Tracker.Add(slice) != nil {
		require.NoError(
			tc.T,
			tc.Kube.Tracker.Update(discovery.SchemeGroupVersion.WithResource("endpointslices"), slice, id.Namespace),
		)
	}
}

func (tc *testCluster) unlinks() simulator.CallLog {
	return tc.Cloud.Calls().Of("UnlinkLoadBalancerBackendMachines")
}

func TestRebootedNodeServesAgainWhateverTheCloudDoesToIt(t *testing.T) {
	for name, fate := range map[string]simulator.StoppedBackend{
		"kept": simulator.BackendKept, "dropped": simulator.BackendDropped, "stuck": simulator.BackendStuck,
	} {
		t.Run(name, func(t *testing.T) {
			s := realistic(3)
			s.cloud.Behavior.StoppedBackend = fate
			run(t, s, func(tc *testCluster) {
				tc.serveWeb()
				tc.Cloud.ResetCalls()
				tc.reboot(tc.nodes[0], 3*period)
				require.Empty(tc.T, tc.Cloud.Calls().Writes(), "a stopped node is neither unlinked nor offered")

				tc.Within(90*time.Second, func() error { return tc.reaches("web", tc.nodes...) })
				tc.requireQuiet(20 * time.Minute)
				if fate == simulator.BackendKept {
					require.Empty(tc.T, tc.Cloud.Calls().Writes())
				} else {
					require.NotEmpty(tc.T, tc.events("web", "Repaired"))
				}
				require.Empty(tc.T, tc.warnings())
			})
		})
	}
}

func TestStuckBackendsAreLinkedAfreshOneAtATime(t *testing.T) {
	run(t, realistic(4), func(tc *testCluster) {
		tc.serveWeb()
		tc.Cloud.StopVM(tc.nodes[1])
		tc.reboot(tc.nodes[0], time.Minute)
		tc.reboot(tc.nodes[1], 0)
		returned := time.Now()
		tc.Within(5*time.Minute, func() error { return tc.reaches("web", tc.nodes...) })

		const grace = 40 * time.Second
		unlinks := tc.unlinks()
		require.Len(tc.T, unlinks, 2)
		require.GreaterOrEqual(tc.T, unlinks[0].Time.Sub(returned), grace)
		require.GreaterOrEqual(tc.T, unlinks[1].Time.Sub(unlinks[0].Time), grace)
		for _, call := range unlinks {
			require.NotContains(tc.T, call.Body, tc.nodes[2])
			require.NotContains(tc.T, call.Body, tc.nodes[3])
		}
	})
}

func TestBackendStuckAcrossARestartIsStillCured(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.Kill()
		tc.reboot(tc.nodes[0], time.Minute)
		tc.start()
		tc.Within(5*time.Minute, func() error { return tc.reaches("web", tc.nodes...) })
	})
}

func TestNodeThatStaysDownIsRetriedSlowlyAndThenNamed(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.Cloud.SetAnswer(tc.nodes[0], tc.lbu("web").Check.Port, simulator.Silent)
		tc.Pass(10 * time.Minute)
		require.Empty(tc.T, tc.unlinks(), "a node that never came back is not a suspect")

		tc.reboot(tc.nodes[0], time.Minute)
		tc.Pass(2 * time.Hour)
		unlinks := tc.unlinks()
		require.Len(tc.T, unlinks, 3)
		require.GreaterOrEqual(tc.T, unlinks[1].Time.Sub(unlinks[0].Time), 5*time.Minute)
		require.Len(tc.T, tc.events("web", "BackendStuck"), 1)
		require.NoError(tc.T, tc.hasBackends("web", tc.nodes...)())
	})
}

func TestUnderTheLocalPolicyOnlyANodeWithEndpointsIsLinkedAfresh(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb(policy(v1.ServiceExternalTrafficPolicyLocal))
		busy, idle := tc.nodes[0], tc.nodes[1]
		tc.Cloud.SetAnswer(idle, tc.lbu("web").Check.Port, simulator.Accepts)
		tc.setEndpoints("web", busy)
		tc.reboot(idle, time.Minute)
		tc.reboot(busy, time.Minute)
		tc.Pass(time.Hour)

		require.NoError(tc.T, tc.reaches("web", busy))
		require.Len(tc.T, tc.unlinks(), 1)
		require.Equal(tc.T, metav1.ConditionTrue, tc.condition("web", healthy).Status)
	})
}

func TestServiceWithoutEndpointsIsDownByDesign(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.serveWeb()
		tc.setEndpoints("web")
		tc.reboot(tc.nodes[0], time.Minute)
		tc.requireQuiet(time.Hour)
	})
}

func TestNodeChangesThatUpstreamIgnoresApplyAtOnce(t *testing.T) {
	s := realistic(0)
	s.cloud.Behavior.StoppedBackend, s.cloud.Behavior.TerminatedBackend = simulator.BackendDropped, simulator.BackendLingers
	run(t, s, func(tc *testCluster) {
		edge := inproc.Labelled("pool", "edge")
		a, b := tc.join(tc.Cluster.Worker(0), edge), tc.join(tc.Cluster.Worker(0), edge)
		tc.serveWeb(annotated("target-node-labels", "pool=edge"))
		step := func(act func(), backends ...string) {
			tc.T.Helper()
			tc.justAfterSweep()
			act()
			tc.Within(atOnce, tc.hasBackends("web", backends...))
		}
		step(func() { tc.EditNode(a, inproc.Labelled("pool", "core")) }, b)
		step(func() { tc.EditNode(a, edge) }, a, b)
		step(func() {
			tc.EditNode(b, func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}} })
		}, a)
		step(func() { tc.EditNode(b, func(n *v1.Node) { n.Spec.Taints = nil }) }, a, b)
		step(func() { tc.reboot(a, time.Second) }, a, b)

		// The replacement has the old Node's name, and a group that no other node has.
		spec := tc.Cluster.Worker(0)
		spec.GroupIDs, spec.OtherPorts = []string{
			tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "gpu"}).ID,
		}, simulator.Answers200
		tc.justAfterSweep()
		c := tc.Cloud.AddVM(spec)
		tc.Cloud.TerminateVM(b)
		tc.EditNode(b, func(n *v1.Node) { n.UID, n.Spec.ProviderID = tc.Kube.NewUID(), c.ProviderID() })
		tc.Within(atOnce, tc.hasBackends("web", a, c.ID))
		tc.Within(ample, func() error { return tc.reaches("web", a, c.ID) })
	})
}

func TestNodesThatCannotBeLinkedHoldBackNoOther(t *testing.T) {
	run(t, realistic(5), func(tc *testCluster) {
		good := slices.Clone(tc.nodes)
		tc.join(tc.Cluster.Worker(0), func(n *v1.Node) { n.Spec.ProviderID = "gce://project/zone/machine" })
		tc.join(tc.Cluster.Worker(0), func(n *v1.Node) { n.Spec.ProviderID = "" })
		unknown := tc.join(
			tc.Cluster.Worker(0),
			func(n *v1.Node) { n.Spec.ProviderID = "aws:///eu-west-2a/i-deadbeef" },
		)
		refused := tc.join(tc.Cluster.Worker(0))
		tc.start()
		tc.Pass(time.Second)
		// The snapshot still has it running, so it is in the batch that the cloud refuses.
		tc.create("web")
		tc.Pass(5 * time.Second)
		tc.Cloud.StopVM(refused)

		tc.Within(ample, func() error { return tc.reaches("web", good...) })
		tc.Pass(period)
		require.Contains(tc.T, tc.events("web", "NodeSkipped")[0], unknown)
	})
}

func TestTerminatedBackendThatCannotBeUnlinkedIsLeftInPeace(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb()
		tc.leave(tc.nodes[0])
		tc.leave(tc.nodes[0])
		tc.Pass(period)
		tc.awaitServing("web")
		tc.requireQuiet(20 * time.Minute)
		require.Empty(tc.T, tc.warnings())
	})
}

func TestStuckBackendOfAnLBUThatCannotBeTaggedIsStillCured(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		tc.Cloud.AllowOnly(append(slices.Clone(outscaleccm.V1Policy), "ReadVmsHealth")...)
		tc.create("web")
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1})
		tc.start()
		tc.awaitServing("web")
		tc.reboot(tc.nodes[0], time.Minute)
		tc.Within(5*time.Minute, func() error { return tc.reaches("web", tc.nodes...) })
	})
}
