package simulator_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestWithRealHostsOnlyRecordedChecksDecideHealth(t *testing.T) {
	cloud := simulator.NewForHosts(simulator.Options{})
	cluster := cloud.BuildCluster(simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI})
	spec := cluster.ControlPlane(0)
	spec.OtherPorts = simulator.Accepts
	vm := cloud.AddVM(spec)
	require.False(t, vm.IP().IsLoopback())
	cloud.EditLoadBalancer(
		cluster.KubeAPI,
		func(lb *simulator.LoadBalancer) { lb.Backends = []simulator.Backend{{VMID: vm.ID}} },
	)
	lb, _ := cloud.LoadBalancer(cluster.KubeAPI)

	// The thresholds are two passes and three failures.
	for i, step := range []struct{ passed, forwards bool }{{true, false}, {true, true}, {false, true}, {false, true}, {false, false}} {
		cloud.RecordCheck(lb.Name, vm.ID, step.passed)
		way, ok := cloud.Forwarding(
			netip.AddrPortFrom(cloud.Ranges().Client(0), 50000),
			netip.AddrPortFrom(lb.Address(), simulator.KubeAPIPort),
		)
		require.Equal(t, step.forwards, ok, "after check %d", i+1)
		if ok {
			assert.Equal(
				t,
				simulator.Forwarding{From: lb.PrivateIP, To: netip.AddrPortFrom(vm.IP(), simulator.KubeAPIPort)},
				way,
			)
		}
	}
}
