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
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// atOnce is far less than a period, so that only a watch can explain a reaction within it.
const atOnce = 5 * time.Second

func (w *world) hasBackends(name string, vms ...string) func() error {
	return func() error {
		if have := slices.Sorted(slices.Values(w.lbu(name).BackendIDs())); !slices.Equal(have, vms) {
			return fmt.Errorf("the backends are %v, not %v", have, vms)
		}
		return nil
	}
}

// justAfterSweep leaves most of a period before the next one.
func (w *world) justAfterSweep() {
	sweeps := len(w.Cloud.Calls().Of("ReadSecurityGroups"))
	w.Within(2*period, func() error {
		if len(w.Cloud.Calls().Of("ReadSecurityGroups")) == sweeps {
			return fmt.Errorf("no sweep after the %d reads so far", sweeps)
		}
		return nil
	})
}

// setEndpoints writes the one EndpointSlice of a Service.
func (w *world) setEndpoints(name string, nodes ...string) {
	id := splitName(name)
	slice := &discovery.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: id.Namespace, Name: id.Name, Labels: map[string]string{discovery.LabelServiceName: id.Name}},
	}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discovery.Endpoint{NodeName: &node})
	}
	if w.Kube.Tracker.Add(slice) != nil {
		require.NoError(w.T, w.Kube.Tracker.Update(discovery.SchemeGroupVersion.WithResource("endpointslices"), slice, id.Namespace))
	}
}

func (w *world) unlinks() simulator.CallLog {
	return w.Cloud.Calls().Of("UnlinkLoadBalancerBackendMachines")
}

func TestRebootedNodeServesAgainWhateverTheCloudDoesToIt(t *testing.T) {
	for name, fate := range map[string]simulator.StoppedBackend{
		"kept": simulator.BackendKept, "dropped": simulator.BackendDropped, "stuck": simulator.BackendStuck,
	} {
		t.Run(name, func(t *testing.T) {
			s := realistic(3)
			s.cloud.Behavior.StoppedBackend = fate
			run(t, s, func(w *world) {
				w.serveWeb()
				w.Cloud.ResetCalls()
				w.reboot(w.nodes[0], 3*period)
				require.Empty(w.T, w.Cloud.Calls().Writes(), "a stopped node is neither unlinked nor offered")

				w.Within(90*time.Second, func() error { return w.reaches("web", w.nodes...) })
				w.requireQuiet(20 * time.Minute)
				if fate == simulator.BackendKept {
					require.Empty(w.T, w.Cloud.Calls().Writes())
				} else {
					require.NotEmpty(w.T, w.events("web", "Repaired"))
				}
				require.Empty(w.T, w.warnings())
			})
		})
	}
}

func TestStuckBackendsAreLinkedAfreshOneAtATime(t *testing.T) {
	run(t, realistic(4), func(w *world) {
		w.serveWeb()
		w.Cloud.StopVM(w.nodes[1])
		w.reboot(w.nodes[0], time.Minute)
		w.reboot(w.nodes[1], 0)
		returned := time.Now()
		w.Within(5*time.Minute, func() error { return w.reaches("web", w.nodes...) })

		const grace = 40 * time.Second
		unlinks := w.unlinks()
		require.Len(w.T, unlinks, 2)
		require.GreaterOrEqual(w.T, unlinks[0].Time.Sub(returned), grace)
		require.GreaterOrEqual(w.T, unlinks[1].Time.Sub(unlinks[0].Time), grace)
		for _, call := range unlinks {
			require.NotContains(w.T, call.Body, w.nodes[2])
			require.NotContains(w.T, call.Body, w.nodes[3])
		}
	})
}

func TestBackendStuckAcrossARestartIsStillCured(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb()
		w.Kill()
		w.reboot(w.nodes[0], time.Minute)
		w.start()
		w.Within(5*time.Minute, func() error { return w.reaches("web", w.nodes...) })
	})
}

func TestNodeThatStaysDownIsRetriedSlowlyAndThenNamed(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb()
		w.Cloud.SetAnswer(w.nodes[0], w.lbu("web").Check.Port, simulator.Silent)
		w.Pass(10 * time.Minute)
		require.Empty(w.T, w.unlinks(), "a node that never came back is not a suspect")

		w.reboot(w.nodes[0], time.Minute)
		w.Pass(2 * time.Hour)
		unlinks := w.unlinks()
		require.Len(w.T, unlinks, 3)
		require.GreaterOrEqual(w.T, unlinks[1].Time.Sub(unlinks[0].Time), 5*time.Minute)
		require.Len(w.T, w.events("web", "BackendStuck"), 1)
		require.NoError(w.T, w.hasBackends("web", w.nodes...)())
	})
}

func TestUnderTheLocalPolicyOnlyANodeWithEndpointsIsLinkedAfresh(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb(policy(v1.ServiceExternalTrafficPolicyLocal))
		busy, idle := w.nodes[0], w.nodes[1]
		w.Cloud.SetAnswer(idle, w.lbu("web").Check.Port, simulator.Accepts)
		w.setEndpoints("web", busy)
		w.reboot(idle, time.Minute)
		w.reboot(busy, time.Minute)
		w.Pass(time.Hour)

		require.NoError(w.T, w.reaches("web", busy))
		require.Len(w.T, w.unlinks(), 1)
		require.Equal(w.T, metav1.ConditionTrue, w.condition("web", healthy).Status)
	})
}

func TestServiceWithoutEndpointsIsDownByDesign(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.serveWeb()
		w.setEndpoints("web")
		w.reboot(w.nodes[0], time.Minute)
		w.requireQuiet(time.Hour)
	})
}

func TestNodeChangesThatUpstreamIgnoresApplyAtOnce(t *testing.T) {
	s := realistic(0)
	s.cloud.Behavior.StoppedBackend, s.cloud.Behavior.TerminatedBackend = simulator.BackendDropped, simulator.BackendLingers
	run(t, s, func(w *world) {
		edge := inproc.Labelled("pool", "edge")
		a, b := w.join(w.Cluster.Worker(0), edge), w.join(w.Cluster.Worker(0), edge)
		w.serveWeb(annotated("target-node-labels", "pool=edge"))
		step := func(act func(), backends ...string) {
			w.T.Helper()
			w.justAfterSweep()
			act()
			w.Within(atOnce, w.hasBackends("web", backends...))
		}
		step(func() { w.EditNode(a, inproc.Labelled("pool", "core")) }, b)
		step(func() { w.EditNode(a, edge) }, a, b)
		step(func() {
			w.EditNode(b, func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}} })
		}, a)
		step(func() { w.EditNode(b, func(n *v1.Node) { n.Spec.Taints = nil }) }, a, b)
		step(func() { w.reboot(a, time.Second) }, a, b)

		// The replacement has the old Node's name, and a group that no other node has.
		spec := w.Cluster.Worker(0)
		spec.GroupIDs, spec.OtherPorts = []string{w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "gpu"}).ID}, simulator.Answers200
		w.justAfterSweep()
		c := w.Cloud.AddVM(spec)
		w.Cloud.TerminateVM(b)
		w.EditNode(b, func(n *v1.Node) { n.UID, n.Spec.ProviderID = w.Kube.NewUID(), c.ProviderID() })
		w.Within(atOnce, w.hasBackends("web", a, c.ID))
		w.Within(ample, func() error { return w.reaches("web", a, c.ID) })
	})
}

func TestNodesThatCannotBeLinkedHoldBackNoOther(t *testing.T) {
	run(t, realistic(5), func(w *world) {
		good := slices.Clone(w.nodes)
		w.join(w.Cluster.Worker(0), func(n *v1.Node) { n.Spec.ProviderID = "gce://project/zone/machine" })
		w.join(w.Cluster.Worker(0), func(n *v1.Node) { n.Spec.ProviderID = "" })
		unknown := w.join(w.Cluster.Worker(0), func(n *v1.Node) { n.Spec.ProviderID = "aws:///eu-west-2a/i-deadbeef" })
		refused := w.join(w.Cluster.Worker(0))
		w.start()
		w.Pass(time.Second)
		// The snapshot still has it running, so it is in the batch that the cloud refuses.
		w.create("web")
		w.Pass(5 * time.Second)
		w.Cloud.StopVM(refused)

		w.Within(ample, func() error { return w.reaches("web", good...) })
		w.Pass(period)
		require.Contains(w.T, w.events("web", "NodeSkipped")[0], unknown)
	})
}

func TestTerminatedBackendThatCannotBeUnlinkedIsLeftInPeace(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.serveWeb()
		w.leave(w.nodes[0])
		w.leave(w.nodes[0])
		w.Pass(period)
		w.awaitServing("web")
		w.requireQuiet(20 * time.Minute)
		require.Empty(w.T, w.warnings())
	})
}

func TestStuckBackendOfAnLBUThatCannotBeTaggedIsStillCured(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.Cloud.AllowOnly(append(slices.Clone(legacy.V1Policy), "ReadVmsHealth")...)
		w.create("web")
		w.inherit("web", legacy.Deployment{Version: legacy.V1})
		w.start()
		w.awaitServing("web")
		w.reboot(w.nodes[0], time.Minute)
		w.Within(5*time.Minute, func() error { return w.reaches("web", w.nodes...) })
	})
}
