package model

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
)

func cordoned(is bool) func(*v1.Node) { return func(node *v1.Node) { node.Spec.Unschedulable = is } }

func TestACordonedNodeLeavesWithDrainingAndComesBack(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.serveWeb()
		w.create("abrupt", annotated("connection-draining-enabled", "false"))
		w.awaitServing("abrupt")
		w.Pass(period)
		w.EditNode(w.nodes[0], cordoned(true))
		w.Pass(5 * time.Second)
		require.NoError(w.T, errors.Join(w.hasBackends("web", w.nodes[1:]...)(), w.hasBackends("abrupt", w.nodes[1:]...)()))
		require.Equal(w.T, []bool{true, false}, []bool{w.lbu("web").Draining, w.lbu("abrupt").Draining})

		w.EditNode(w.nodes[1], cordoned(true))
		w.Within(5*time.Second, w.hasBackends("web", w.nodes...))
		w.EditNode(w.nodes[0], cordoned(false))
		w.EditNode(w.nodes[1], cordoned(false))
		w.awaitServing("web", "abrupt")
		w.start()
		w.Pass(10 * period)
		require.True(w.T, w.lbu("web").Draining)
		require.Empty(w.T, w.events("web", "Repaired"))
		require.Empty(w.T, w.warnings())
	})
}

func TestARollingRebootNeverLeavesAServiceWithoutABackend(t *testing.T) {
	for _, readsHealth := range []bool{true, false} {
		run(t, realistic(2), func(w *world) {
			if !readsHealth {
				w.deny("ReadVmsHealth")
			}
			name, _ := w.serveWeb()
			servedUntil := func(check func() error) {
				w.Within(ample, func() error {
					require.NotEmpty(w.T, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), name, 80).VMs)
					return check()
				})
			}
			for i, vm := range w.nodes {
				w.EditNode(vm, cordoned(true))
				servedUntil(w.hasBackends("web", w.nodes[1-i]))
				w.reboot(vm, period)
				w.EditNode(vm, cordoned(false))
			}
			w.awaitServing("web")
		})
	}
}

func TestUnderTheLocalPolicyACordonedNodeStaysWhileItHoldsMostEndpoints(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.setEndpoints("web", w.nodes[0], w.nodes[0], w.nodes[1])
		w.serveWeb(policy("Local"))
		w.EditNode(w.nodes[0], cordoned(true))
		w.Pass(2 * period)
		require.NoError(w.T, w.hasBackends("web", w.nodes...)())
		w.setEndpoints("web", w.nodes[0], w.nodes[1])
		w.Within(5*time.Second, w.hasBackends("web", w.nodes[1:]...))
	})
}

func TestCordonsCanBeIgnored(t *testing.T) {
	run(t, realistic(3), func(w *world) {
		w.options.KeepCordoned = true
		w.serveWeb()
		w.EditNode(w.nodes[0], cordoned(true))
		w.requireQuiet(3 * period)
	})
}
