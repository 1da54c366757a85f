package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testbed"
)

// No guard is given a kubeconfig, and no controller runs.
func TestGuardCreatesAnEndpointAndRecoversItWithoutKubernetes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	b := newEndpointScene(t, testbed.Options{})
	b.Cluster.KubeAPI = "api"
	first := testbed.Node{VM: b.Cloud.AddVM(b.planeVM)}
	guard := func(args ...string) testbed.Command {
		return testbed.Command{
			VM: first.VM.ID,
			Args: b.flags(
				slices.Concat(
					[]string{"guard", "--control-plane-lb=api", "--drift-period=1s", "--oapi-rate-limit=200"},
					args,
				)...),
		}
	}
	run := func(command testbed.Command) testbed.Result {
		result, err := b.Run(ctx, command)
		require.NoError(t, err)
		return result
	}

	unasked := run(guard("--once"))
	require.Equal(t, 1, unasked.ExitCode)
	require.Contains(t, unasked.Stderr, "guard --create")
	require.Empty(t, b.Cloud.Calls().Writes())

	ranges := b.Cloud.Ranges()
	admits := func(client int) bool {
		return b.Cloud.ClientToLoadBalancer(ranges.Client(client), "api", 6443).Admitted
	}
	created := run(guard("--create"))
	require.Equal(t, testbed.Result{Stdout: b.kubeAPI().DNSName + ":6443\n"}, created)
	require.True(t, admits(1))

	// On the LBU that now exists, a flag is either applied or refused.
	require.Equal(t, created, run(guard("--create", "--allow-from="+ranges.ClientRange(0).String())))
	require.True(t, admits(0))
	require.False(t, admits(1))
	refused := run(guard("--create", "--internal"))
	require.Equal(t, 1, refused.ExitCode)
	require.Empty(t, refused.Stdout)
	require.Contains(t, refused.Stderr, "stays internet-facing")

	// kubeadm init waits for the endpoint, which waits for the guard.
	daemon, err := b.StartCommand(guard())
	require.NoError(t, err)
	b.SetAPIServer(first.VM.ID, testbed.APIServerNeedsToken)
	b.awaitBackends(first)
	stopped, err := daemon.Stop(ctx)
	require.NoError(t, err)
	require.Zero(t, stopped.ExitCode, stopped.Stderr)

	b.SetAPIServer(first.VM.ID, testbed.APIServerReady)
	b.Cloud.Edit(func(s *simulator.State) {
		lb := s.LoadBalancers["api"]
		lb.Backends = nil
		for _, id := range append(slices.Clone(lb.GroupIDs), b.Cluster.Groups.ControlPlane) {
			s.Groups[id].Inbound = nil
		}
		s.RouteTables[b.Cluster.Zones[0].ControlPlane.RouteTableID].Routes = nil
	})
	request := testbed.KubeAPIRequest(first.VM, b.kubeAPI().Address())
	_, err = b.Fetch(ctx, request)
	require.Error(t, err)

	// From outside, there is no metadata to tell the cluster's id or region.
	outside := guard("--once", "--control-plane-repair-routes")
	outside.VM, outside.Env = "none", map[string]string{"OSC_CLUSTER_ID": b.Cluster.ID, "OSC_REGION": b.Cloud.Region()}
	repaired := run(outside)
	require.Zero(t, repaired.ExitCode, repaired.Stderr)
	require.Contains(t, repaired.Stdout, "repaired: link "+first.VM.ID+" to LBU api")
	page, err := b.Fetch(ctx, request)
	require.NoError(t, err)
	require.Equal(t, first.VM.ID, page.VM)

	require.Equal(t, testbed.Result{Stdout: "There is nothing to repair.\n"}, run(outside))
}
