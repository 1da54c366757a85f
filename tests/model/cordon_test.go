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
	run(t, realistic(3), func(tc *testCluster) {
		tc.serveWeb()
		tc.create("abrupt", annotated("connection-draining-enabled", "false"))
		tc.awaitServing("abrupt")
		tc.Pass(period)
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Pass(5 * time.Second)
		require.NoError(
			tc.T,
			errors.Join(tc.hasBackends("web", tc.nodes[1:]...)(), tc.hasBackends("abrupt", tc.nodes[1:]...)()),
		)
		require.Equal(tc.T, []bool{true, false}, []bool{tc.lbu("web").Draining, tc.lbu("abrupt").Draining})

		tc.EditNode(tc.nodes[1], cordoned(true))
		tc.Pass(2 * period)
		require.NoError(tc.T, tc.hasBackends("web", tc.nodes[1:]...)(), "the first stays out, and the second in")
		tc.EditNode(tc.nodes[0], cordoned(false))
		tc.EditNode(tc.nodes[1], cordoned(false))
		tc.awaitServing("web", "abrupt")
		tc.start()
		tc.Pass(10 * period)
		require.True(tc.T, tc.lbu("web").Draining)
		require.Empty(tc.T, tc.events("web", "Repaired"))
		require.Empty(tc.T, tc.warnings())
	})
}

func TestARollingRebootNeverLeavesAServiceWithoutABackend(t *testing.T) {
	for _, readsHealth := range []bool{true, false} {
		run(t, realistic(2), func(tc *testCluster) {
			if !readsHealth {
				tc.deny("ReadVmsHealth")
			}
			name, _ := tc.serveWeb()
			servedUntil := func(check func() error) {
				tc.Within(ample, func() error {
					require.NotEmpty(tc.T, tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, 80).VMs)
					return check()
				})
			}
			for i, vm := range tc.nodes {
				tc.EditNode(vm, cordoned(true))
				servedUntil(tc.hasBackends("web", tc.nodes[1-i]))
				tc.reboot(vm, period)
				tc.EditNode(vm, cordoned(false))
			}
			tc.awaitServing("web")
		})
	}
}

func TestUnderTheLocalPolicyACordonedNodeStaysWhileItHoldsMostEndpoints(t *testing.T) {
	run(t, realistic(3), func(tc *testCluster) {
		tc.setEndpoints("web", tc.nodes[0], tc.nodes[0], tc.nodes[1])
		tc.serveWeb(policy("Local"))
		tc.EditNode(tc.nodes[0], cordoned(true))
		tc.Pass(2 * period)
		require.NoError(tc.T, tc.hasBackends("web", tc.nodes...)())
		tc.setEndpoints("web", tc.nodes[0], tc.nodes[1])
		tc.Within(5*time.Second, tc.hasBackends("web", tc.nodes[1:]...))
	})
}
