package simulator_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

var realPace = sim.Timing{HealthSecond: time.Second}

func TestHealthFollowsTheThresholdsWithNobodyWatching(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{Timing: realPace})
		f.plantWeb()
		after := func(d time.Duration) sim.Health {
			elapse(d)
			return f.web().Backends[0].Health
		}

		f.SetAnswer(f.workers[0].ID, nodePort, sim.Silent)
		assert.Equal(t, sim.Up, after(29*time.Second))
		elapse(time.Second)
		f.SetAnswer(f.workers[0].ID, nodePort, sim.Accepts)
		assert.Equal(t, sim.Down, after(19*time.Second))
		assert.Equal(t, sim.Up, after(time.Second))

		f.RebootVM(f.workers[0].ID, 45*time.Second)
		assert.Equal(t, sim.Down, after(59*time.Second))
		assert.Equal(t, sim.Up, after(time.Second))
	})
}

func TestAnHTTPCheckNeedsA200OnAnOpenPort(t *testing.T) {
	const checkPort = 31000
	f := newFixture(t, sim.Options{})
	group := f.plantWeb(func(lb *sim.LoadBalancer) { lb.Check.Protocol, lb.Check.Port = "HTTP", checkPort })
	f.SetAnswer(f.workers[0].ID, checkPort, sim.Answers200)
	f.SetAnswer(f.workers[1].ID, checkPort, sim.Accepts)
	assert.Equal(t, sim.HopBackendHealth, f.reachWeb().Hop)

	f.EditGroup(
		f.cluster.Groups.Node,
		func(g *sim.Group) { g.Inbound = append(g.Inbound, sim.AllowGroup(checkPort, group)) },
	)
	assert.Equal(t, f.workerIDs()[:1], f.reachWeb().VMs)
}

func TestARestartedBackendIsKeptDroppedOrStuck(t *testing.T) {
	for _, fate := range []sim.StoppedBackend{sim.BackendKept, sim.BackendDropped, sim.BackendStuck} {
		f := newFixture(t, sim.Options{Behavior: sim.Behavior{StoppedBackend: fate}})
		f.plantWeb()
		id := f.workers[0].ID
		f.StopVM(id)
		f.StartVM(id)
		assert.Equal(t, fate == sim.BackendKept, len(f.reachWeb().VMs) == 2)

		f.must("LinkLoadBalancerBackendMachines", backends(id))
		assert.Equal(t, fate != sim.BackendStuck, len(f.reachWeb().VMs) == 2)

		f.must("UnlinkLoadBalancerBackendMachines", backends(id))
		f.must("LinkLoadBalancerBackendMachines", backends(id))
		assert.Equal(t, f.workerIDs(), f.reachWeb().VMs)
	}
}

func TestATerminatedBackendLeavesLingersOrCannotBeUnlinked(t *testing.T) {
	for _, fate := range []sim.TerminatedBackend{sim.BackendRemoved, sim.BackendLingers, sim.BackendUnremovable} {
		f := newFixture(t, sim.Options{Behavior: sim.Behavior{TerminatedBackend: fate}})
		f.plantWeb()
		f.TerminateVM(f.workers[0].ID)
		assert.Equal(t, fate == sim.BackendRemoved, len(f.web().Backends) == 1)

		refused := f.call("UnlinkLoadBalancerBackendMachines", backends(f.workers[0].ID)).code == "5063"
		assert.Equal(t, fate == sim.BackendUnremovable, refused)
		assert.Equal(t, refused, len(f.web().Backends) == 2)
	}
}

// BenchmarkChecks measures one round of health checks in a very large cluster.
func BenchmarkChecks(b *testing.B) {
	cloud := sim.New(sim.Options{})
	cluster := cloud.BuildCluster(sim.ClusterSpec{})
	spec, ids := cluster.Worker(0), make([]string, 1000)
	spec.OtherPorts = sim.Accepts
	for i := range ids {
		ids[i] = cloud.AddVM(spec).ID
	}
	for i := range 500 {
		cloud.AddLoadBalancer(sim.LoadBalancer{
			Name: strconv.Itoa(i), SubnetID: cluster.Zones[0].Public.ID,
			Listeners: []sim.Listener{sim.TCPListener(80, nodePort+i)}, Backends: sim.UpBackends(ids...),
		})
	}
	for b.Loop() {
		cloud.Snapshot()
	}
}
