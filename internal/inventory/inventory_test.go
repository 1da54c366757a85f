package inventory_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// world is a cluster with one VM and the LBU "web", which the inventory has read a minute ago.
type world struct {
	*inventory.Inventory
	*inproc.World
	vm cluster.VMID
}

func inWorld(t *testing.T, timing simulator.Timing, test func(*testing.T, *world)) {
	options := simulator.Options{Timing: timing, Behavior: simulator.Behavior{PageSize: 2}}
	inproc.Run(t, options, simulator.ClusterSpec{}, func(t *testing.T, base *inproc.World) {
		w, cloud := &world{World: base, Inventory: base.Inventory()}, base.Cloud
		w.vm = cluster.VMID(cloud.AddVM(base.Cluster.Worker(0)).ID)
		cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "web", SubnetID: base.Cluster.Zones[0].Public.ID})
		time.Sleep(time.Minute)
		require.NoError(t, w.fresh(t, inventory.VMs|inventory.LBUs|inventory.Groups))
		time.Sleep(time.Minute)
		cloud.ResetCalls()
		test(t, w)
	})
}

func (w *world) fresh(t *testing.T, kinds inventory.Kinds) error {
	time.Sleep(time.Millisecond)
	return w.Refresh(t.Context(), kinds, time.Now())
}

func TestCallersShareReadsAndNoneGetsOneOlderThanItAskedFor(t *testing.T) {
	inWorld(t, simulator.Timing{Latency: time.Second}, func(t *testing.T, w *world) {
		require.NoError(t, w.Refresh(t.Context(), inventory.LBUs, time.Now().Add(-2*time.Minute)))
		assert.Empty(t, w.Cloud.Calls())

		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { assert.NoError(t, w.Refresh(t.Context(), inventory.LBUs, time.Now())) })
			time.Sleep(10 * time.Millisecond)
		}
		callers.Wait()
		assert.Len(t, w.Cloud.Calls(), 2, "one for the first caller, and one for all who came after it began")
	})
}

func TestACallerThatGivesUpDoesNotFailTheOthers(t *testing.T) {
	inWorld(t, simulator.Timing{Latency: time.Second}, func(t *testing.T, w *world) {
		since := time.Now()
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, w.Refresh(impatient, inventory.LBUs, since), context.DeadlineExceeded)
		require.NoError(t, w.Refresh(t.Context(), inventory.LBUs, since))
		assert.Len(t, w.Cloud.Calls(), 1)
	})
}

func TestAFailedReadLeavesTheSnapshotAsItWas(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"a page is lost": func(w *world) {
			w.Cloud.Inject(simulator.Fault{Kind: simulator.Empty200, BodyContains: "NextPageToken"})
		},
		"the keys are a stranger's": func(w *world) { w.UseKeys(simulator.StrangerCredentials()) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, simulator.Timing{}, func(t *testing.T, w *world) {
				before := w.Snapshot()
				spoil(w)
				require.Error(t, w.fresh(t, inventory.Groups))
				assert.Equal(t, before, w.Snapshot())
			})
		})
	}
}

func TestAnotherAccountsKeysMakeNothingDisappear(t *testing.T) {
	inWorld(t, simulator.Timing{}, func(t *testing.T, w *world) {
		w.UseKeys(simulator.StrangerCredentials())
		for range 5 {
			w.Track(w.vm)
			require.ErrorContains(t, w.fresh(t, inventory.VMs), "the cluster's account and region")
			require.ErrorContains(t, w.fresh(t, inventory.LBUs), "the cluster's account and region")
			time.Sleep(inventory.AbsenceProof)
		}
		assert.Empty(t, w.Snapshot().Gone)
		assert.Len(t, w.Snapshot().LBUs, 1)

		w.UseKeys(w.Cloud.Credentials())
		w.Cloud.DeleteLoadBalancer("web")
		require.NoError(t, w.fresh(t, inventory.LBUs))
		assert.Empty(t, w.Snapshot().LBUs)
	})
}

func TestAWriteOutlivesLaggingReadsButHidesNoLaterDamage(t *testing.T) {
	inWorld(t, simulator.Timing{ReadLag: time.Second}, func(t *testing.T, w *world) {
		linked := func() bool {
			require.NoError(t, w.fresh(t, inventory.LBUs))
			return w.Snapshot().LBUs["web"].HasBackend(w.vm)
		}
		before := w.Snapshot()
		require.NoError(t, w.Inventory.Client.LinkBackends(t.Context(), "web", []cluster.VMID{w.vm}))
		w.LBUs.Changed("web", func(l *outscale.LBU) { l.Backends = []cluster.VMID{w.vm} })
		assert.Empty(t, before.LBUs["web"].Backends, "a snapshot never changes")
		assert.True(t, linked(), "the cloud does not show the write yet")

		time.Sleep(time.Second)
		require.True(t, linked())
		w.Cloud.EditLoadBalancer("web", func(l *simulator.LoadBalancer) { l.Unlink(string(w.vm)) })
		time.Sleep(time.Second)
		assert.False(t, linked())
	})
}

func TestAWriteThatNeverShowsIsForgotten(t *testing.T) {
	inWorld(t, simulator.Timing{}, func(t *testing.T, w *world) {
		w.LBUs.Added("new", &outscale.LBU{Name: "new"})
		w.LBUs.Removed("web")
		time.Sleep(inventory.MaxLag - time.Second)
		for _, want := range []cluster.LBUName{"new", "web"} {
			require.NoError(t, w.fresh(t, inventory.LBUs))
			require.Len(t, w.Snapshot().LBUs, 1)
			assert.Contains(t, w.Snapshot().LBUs, want)
			time.Sleep(2 * time.Second)
		}
	})
}

func TestOnlyTheClustersNetIsReadButATrackedVMIsFoundAnywhere(t *testing.T) {
	inWorld(t, simulator.Timing{}, func(t *testing.T, w *world) {
		other := w.Cloud.BuildCluster(simulator.ClusterSpec{Name: "other"})
		tracked, ignored := cluster.VMID(
			w.Cloud.AddVM(other.Worker(0)).ID,
		), cluster.VMID(
			w.Cloud.AddVM(other.Worker(0)).ID,
		)
		w.TrackOthers(tracked)
		require.NoError(t, w.fresh(t, inventory.VMs|inventory.Groups))
		snapshot := w.Snapshot()
		assert.EqualValues(t, w.World.Cluster.NetID, snapshot.Net)
		assert.Contains(t, snapshot.VMs, tracked)
		assert.NotContains(t, snapshot.VMs, ignored)
		assert.NotContains(t, snapshot.Groups, cluster.GroupID(other.Groups.Node))
	})
}
