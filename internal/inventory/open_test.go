package inventory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func connectionOn(t *testing.T, cloud *simulator.Cloud, self simulator.VM) *outscale.Connection {
	inv := inproc.Inventory(t.Context(), cloud, "unused")
	return &outscale.Connection{Client: inv.Client, DriftPeriod: inv.Timing.Period, Self: cluster.VMID(self.ID)}
}

func TestAnOutageAtStartUpIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := simulator.New(simulator.Options{})
		demo := cloud.BuildCluster(simulator.ClusterSpec{})
		start := time.Now()
		time.AfterFunc(time.Hour, cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage}))

		connection := connectionOn(t, cloud, cloud.AddVM(demo.ControlPlane(0)))
		inv, err := inventory.Await(t.Context(), connection, func(error) {})
		require.NoError(t, err)
		assert.Equal(t, demo.ID, inv.Cluster.ID())
		assert.EqualValues(t, demo.NetID, inv.Snapshot().Net)
		assert.Less(t, time.Since(start), time.Hour+10*time.Second)
	})
}

func TestAnUntaggedVMIsNotWaitedForAndStillShowsTheNet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := simulator.New(simulator.Options{})
		demo := cloud.BuildCluster(simulator.ClusterSpec{})
		connection := connectionOn(t, cloud, cloud.AddVM(simulator.VMSpec{NICSpec: demo.ControlPlane(0).NICSpec}))
		_, err := inventory.Await(t.Context(), connection, func(error) {})
		require.ErrorIs(t, err, outscale.ErrNoClusterID)
		require.ErrorIs(t, err, cluster.ErrUntagged)

		connection.ClusterIDs = []string{"stand-in"}
		inv, err := inventory.Open(t.Context(), connection)
		require.NoError(t, err)
		assert.EqualValues(t, demo.NetID, inv.Snapshot().Net)
	})
}
