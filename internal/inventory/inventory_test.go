package inventory_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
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

// fixture is a cluster with one VM and the LBU "web", which the inventory has read a minute ago.
type fixture struct {
	*inventory.Inventory
	*inproc.World
	vm cluster.VMID
}

func withInventory(t *testing.T, timing simulator.Timing, test func(*testing.T, *fixture)) {
	options := simulator.Options{Timing: timing, Behavior: simulator.Behavior{PageSize: 2}}
	inproc.Run(t, options, simulator.ClusterSpec{}, func(t *testing.T, base *inproc.World) {
		f := &fixture{World: base, Inventory: base.Inventory()}
		cloud := base.Cloud
		f.vm = cluster.VMID(cloud.AddVM(base.Cluster.Worker(0)).ID)
		cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "web", SubnetID: base.Cluster.Zones[0].Public.ID})
		time.Sleep(time.Minute)
		require.NoError(t, f.fresh(t, inventory.VMs|inventory.LBUs|inventory.Groups))
		time.Sleep(time.Minute)
		cloud.ResetCalls()
		test(t, f)
	})
}

func (f *fixture) fresh(t *testing.T, kinds inventory.Kinds) error {
	time.Sleep(time.Millisecond)
	return f.Read(t.Context(), kinds, inventory.Fresh)
}

func TestCallersShareReadsAndNoneGetsOneOlderThanItAskedFor(t *testing.T) {
	withInventory(t, simulator.Timing{Latency: time.Second}, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Read(t.Context(), inventory.LBUs, inventory.Slow))
		assert.Empty(t, f.Cloud.Calls())

		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { assert.NoError(t, f.Read(t.Context(), inventory.LBUs, inventory.Fresh)) })
			time.Sleep(10 * time.Millisecond)
		}
		callers.Wait()
		assert.Len(t, f.Cloud.Calls(), 2, "one for the first caller, and one for all who came after it began")
	})
}

func TestACallerThatGivesUpDoesNotFailTheOthers(t *testing.T) {
	withInventory(t, simulator.Timing{Latency: time.Second}, func(t *testing.T, f *fixture) {
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, f.Read(impatient, inventory.LBUs, inventory.Recent), context.DeadlineExceeded)
		require.NoError(t, f.Read(t.Context(), inventory.LBUs, inventory.Recent))
		assert.Len(t, f.Cloud.Calls(), 1)
	})
}

func TestAFailedReadLeavesTheSnapshotAsItWas(t *testing.T) {
	for name, spoil := range map[string]func(*fixture){
		"a page is lost": func(f *fixture) {
			f.Cloud.Inject(simulator.Fault{Kind: simulator.Empty200, BodyContains: "NextPageToken"})
		},
		"the keys are a stranger's": func(f *fixture) { f.UseKeys(simulator.StrangerCredentials()) },
	} {
		t.Run(name, func(t *testing.T) {
			withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
				before := f.Snapshot()
				spoil(f)
				require.Error(t, f.fresh(t, inventory.Groups))
				assert.Equal(t, before, f.Snapshot())
			})
		})
	}
}

func TestAnotherAccountsKeysMakeNothingDisappear(t *testing.T) {
	withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
		f.UseKeys(simulator.StrangerCredentials())
		for range 5 {
			f.Track(f.vm)
			require.ErrorContains(t, f.fresh(t, inventory.VMs), "the cluster's account and region")
			require.ErrorContains(t, f.fresh(t, inventory.LBUs), "the cluster's account and region")
			time.Sleep(inventory.AbsenceProof)
		}
		assert.Empty(t, f.Snapshot().Gone)
		assert.Len(t, f.Snapshot().LBUs, 1)

		f.UseKeys(f.Cloud.Credentials())
		f.Cloud.DeleteLoadBalancer("web")
		require.NoError(t, f.fresh(t, inventory.LBUs))
		assert.Empty(t, f.Snapshot().LBUs)
	})
}

func TestAWriteOutlivesLaggingReadsButHidesNoLaterDamage(t *testing.T) {
	withInventory(t, simulator.Timing{ReadLag: time.Second}, func(t *testing.T, f *fixture) {
		linked := func() bool {
			require.NoError(t, f.fresh(t, inventory.LBUs))
			return f.Snapshot().LBUs["web"].HasBackend(f.vm)
		}
		before := f.Snapshot()
		require.NoError(t, f.Inventory.Client.LinkBackends(t.Context(), "web", []cluster.VMID{f.vm}))
		f.LBUs.Changed("web", func(l *outscale.LBU) { l.Backends = []cluster.VMID{f.vm} })
		assert.Empty(t, before.LBUs["web"].Backends, "a snapshot never changes")
		assert.True(t, linked(), "the cloud does not show the write yet")

		time.Sleep(time.Second)
		require.True(t, linked())
		f.Cloud.EditLoadBalancer("web", func(l *simulator.LoadBalancer) { l.Unlink(string(f.vm)) })
		time.Sleep(time.Second)
		assert.False(t, linked())
	})
}

func TestAWriteThatNeverShowsIsForgotten(t *testing.T) {
	withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
		f.LBUs.Added("new", &outscale.LBU{Name: "new"})
		f.LBUs.Removed("web")
		time.Sleep(inventory.MaxLag - time.Second)
		for _, want := range []cluster.LBUName{"new", "web"} {
			require.NoError(t, f.fresh(t, inventory.LBUs))
			require.Len(t, f.Snapshot().LBUs, 1)
			assert.Contains(t, f.Snapshot().LBUs, want)
			time.Sleep(2 * time.Second)
		}
	})
}

func TestOnlyTheClustersNetIsReadButATrackedVMIsFoundAnywhere(t *testing.T) {
	withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
		other := f.Cloud.BuildCluster(simulator.ClusterSpec{Name: "other"})
		tracked := cluster.VMID(f.Cloud.AddVM(other.Worker(0)).ID)
		ignored := cluster.VMID(f.Cloud.AddVM(other.Worker(0)).ID)
		f.TrackOthers(tracked)
		require.NoError(t, f.fresh(t, inventory.VMs|inventory.Groups))
		snapshot := f.Snapshot()
		assert.EqualValues(t, f.World.Cluster.NetID, snapshot.Net)
		assert.Contains(t, snapshot.VMs, tracked)
		assert.NotContains(t, snapshot.VMs, ignored)
		assert.NotContains(t, snapshot.Groups, cluster.GroupID(other.Groups.Node))
	})
}

func TestAnInvalidatedKindIsReadAgainUnlessAnyReadWillDo(t *testing.T) {
	withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
		f.Invalidate(inventory.LBUs)
		require.NoError(t, f.Read(t.Context(), inventory.Core, inventory.Cached))
		assert.Empty(t, f.Cloud.Calls())
		require.NoError(t, f.Read(t.Context(), inventory.Core, inventory.Slow))
		assert.Equal(t, map[string]int{"ReadLoadBalancers": 1}, f.Cloud.Calls().Counts())
	})
}

func TestASharedReadHasTheHighestPriorityOfItsCallers(t *testing.T) {
	const backlog = 20
	for name, tt := range map[string]struct {
		callers []outscale.Priority
		first   bool
	}{
		"a low priority":             {[]outscale.Priority{outscale.Background}, false},
		"a high priority":            {[]outscale.Priority{outscale.Endpoint}, true},
		"a high one joins a low one": {[]outscale.Priority{outscale.Background, outscale.Endpoint}, true},
		"a low one joins a high one": {[]outscale.Priority{outscale.Endpoint, outscale.Background}, true},
	} {
		t.Run(name, func(t *testing.T) {
			withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
				var callers sync.WaitGroup
				for range backlog {
					callers.Go(func() { assert.NoError(t, f.ReadHealth(t.Context(), "web")) })
				}
				for _, priority := range tt.callers {
					synctest.Wait()
					ctx := outscale.WithPriority(t.Context(), priority)
					callers.Go(func() { assert.NoError(t, f.Read(ctx, inventory.LBUs, inventory.Recent)) })
				}
				callers.Wait()

				position := slices.IndexFunc(f.Cloud.Calls(), func(c simulator.Call) bool {
					return c.Action == "ReadLoadBalancers"
				})
				if tt.first {
					assert.Equal(t, 1, position, "only the call that found the limiter idle goes before it")
				} else {
					assert.Equal(t, backlog, position)
				}
			})
		})
	}
}

func TestAReadIsNotRetriedIfNoCallerWantsThat(t *testing.T) {
	withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
		f.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError})
		require.Error(t, f.Read(outscale.WithoutRetries(t.Context()), inventory.LBUs, inventory.Fresh))
		time.Sleep(time.Minute)
		assert.Len(t, f.Cloud.Calls(), 1)
	})
}

func TestACallerWithoutRetriesDoesNotWaitThroughThoseOfAnother(t *testing.T) {
	for name, freshness := range map[string]inventory.Freshness{
		"it shares the read":         inventory.Recent,
		"its own read has to follow": inventory.Fresh,
	} {
		t.Run(name, func(t *testing.T) {
			withInventory(t, simulator.Timing{Latency: time.Second}, func(t *testing.T, f *fixture) {
				f.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Times: 2})
				var other sync.WaitGroup
				other.Go(func() { assert.NoError(t, f.Read(t.Context(), inventory.LBUs, inventory.Fresh)) })
				time.Sleep(time.Second / 2)

				start := time.Now()
				err := f.Read(outscale.WithoutRetries(t.Context()), inventory.LBUs, freshness)
				assert.Equal(t, outscale.Transient, outscale.ClassOf(err))
				assert.Less(t, time.Since(start), time.Second)
				other.Wait()
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestOnlyAClearAnswerConfirmsThatAnLBUIsLost(t *testing.T) {
	fault := func(kind simulator.FaultKind) func(*fixture) {
		return func(f *fixture) { f.Cloud.Inject(simulator.Fault{Kind: kind}) }
	}
	for name, tt := range map[string]struct {
		arrange func(*fixture)
		// problem is a part of the error, or empty if the loss is confirmed.
		problem string
	}{
		"the cloud does not know it": {arrange: func(*fixture) {}},
		"the list has left it out": {
			arrange: func(f *fixture) {
				subnet := f.World.Cluster.Zones[0].Public.ID
				f.Cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "lost", SubnetID: subnet})
			},
			problem: "leaves it out of its list",
		},
		"the cloud fails": {arrange: fault(simulator.ServerError), problem: "cannot confirm"},
		"the keys are refused": {
			arrange: func(f *fixture) { f.UseKeys(simulator.Credentials{AccessKey: "wrong", SecretKey: "wrong"}) },
			problem: "cannot confirm",
		},
		"the request is invalid": {
			arrange: func(f *fixture) {
				f.Inventory.Client = outscale.NewClient(outscale.Config{
					Region:      f.Cloud.Region(),
					APIEndpoint: f.Cloud.Endpoints().API,
					LBUEndpoint: f.Cloud.Endpoints().LBU,
					Transport:   invalidRequests{},
					Credentials: func() outscale.Credentials { return outscale.Credentials(f.Cloud.Credentials()) },
				})
			},
			problem: "cannot confirm",
		},
	} {
		t.Run(name, func(t *testing.T) {
			withInventory(t, simulator.Timing{}, func(t *testing.T, f *fixture) {
				tt.arrange(f)
				err := f.ConfirmLost(t.Context(), "lost")
				if tt.problem == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, tt.problem)
				}
			})
		})
	}
}

// invalidRequests answers that each request has an invalid parameter, in the words of the API that it is for.
type invalidRequests struct{}

func (invalidRequests) RoundTrip(req *http.Request) (*http.Response, error) {
	body := `<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>`
	if strings.Contains(req.Header.Get("Content-Type"), "json") {
		body = `{"Errors":[{"Code":"4045","Type":"InvalidParameterValue"}]}`
	}
	reply := httptest.NewRecorder()
	reply.WriteHeader(http.StatusBadRequest)
	_, err := reply.WriteString(body)
	return reply.Result(), err
}
