package change_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// world has eight VMs, the LBU "web" with the first as its backend, and an empty group. The inventory has read them all.
type world struct {
	*inproc.World
	inv     *inventory.Inventory
	applier *change.Applier
	vms     []cluster.VMID
	group   cluster.GroupID
}

func inWorld(t *testing.T, behavior simulator.Behavior, test func(*testing.T, *world)) {
	options := simulator.Options{Behavior: behavior, Timing: simulator.Timing{Latency: 50 * time.Millisecond}}
	inproc.Run(t, options, simulator.ClusterSpec{}, func(t *testing.T, base *inproc.World) {
		w, cloud, demo := &world{World: base, inv: base.Inventory()}, base.Cloud, base.Cluster
		w.applier = change.NewApplier(w.inv)
		for range 8 {
			w.vms = append(w.vms, cluster.VMID(cloud.AddVM(demo.Worker(0)).ID))
		}
		w.group = cluster.GroupID(cloud.AddGroup(simulator.Group{NetID: demo.NetID, Name: "ours"}).ID)
		cloud.AddLoadBalancer(simulator.LoadBalancer{Name: "web", SubnetID: demo.Zones[0].Public.ID, Backends: simulator.UpBackends(string(w.vms[0]))})
		require.NoError(t, w.refresh(t.Context()))
		cloud.ResetCalls()
		test(t, w)
	})
}

func (w *world) refresh(ctx context.Context) error {
	return w.inv.Refresh(ctx, inventory.VMs|inventory.LBUs|inventory.Groups, time.Now())
}

func (w *world) work(build func(*change.Plan)) change.Work {
	return change.Work{Refresh: w.refresh, Plan: func() (p change.Plan) {
		build(&p)
		return p
	}}
}

func (w *world) apply(t *testing.T, changes ...change.Change) error {
	return w.applier.Converge(t.Context(), w.work(func(p *change.Plan) {
		for _, edit := range changes {
			p.Add(edit, "")
		}
	})).Err()
}

func links(vms []cluster.VMID) []change.Change {
	return lists.Map(vms, func(vm cluster.VMID) change.Change { return change.Link{LBU: "web", VM: vm} })
}

func (w *world) backends() []string {
	lbu, _ := w.Cloud.LoadBalancer("web")
	return lbu.BackendIDs()
}

func (w *world) grant(port outscale.Port) change.Grant {
	return change.Grant{Group: w.group, Rule: network.FromRange(port, network.Anywhere)}
}

func (w *world) rules() []simulator.Rule {
	group, _ := w.Cloud.Group(string(w.group))
	return group.Inbound
}

func TestAStepWaitsOnlyForWhatItNeeds(t *testing.T) {
	refuse := func(kind simulator.FaultKind) func(*world, *change.Work) {
		return func(w *world, _ *change.Work) {
			w.Cloud.Inject(simulator.Fault{Kind: kind, Action: "CreateLoadBalancerTags"})
		}
	}
	hold := func(_ *world, work *change.Work) {
		work.Hold = func(s change.Step) bool { return s.Kind() == "tag-lbu" }
	}
	for name, tt := range map[string]struct {
		arrange  func(*world, *change.Work)
		optional bool
		done     []change.Kind
		failed   int
	}{
		"all succeed":                 {func(*world, *change.Work) {}, false, []change.Kind{"tag-lbu", "tag-group", "link-backends", "add-rules"}, 0},
		"the first fails":             {refuse(simulator.ServerError), false, []change.Kind{"link-backends", "add-rules"}, 1},
		"the first is held":           {hold, false, []change.Kind{"link-backends", "add-rules"}, 0},
		"the LBU is busy":             {refuse(simulator.Busy), false, []change.Kind{"add-rules"}, 1},
		"an optional step is refused": {refuse(simulator.Forbidden), true, []change.Kind{"tag-group", "link-backends", "add-rules"}, 0},
		"an optional step fails":      {refuse(simulator.ServerError), true, []change.Kind{"link-backends", "add-rules"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
				work := w.work(func(p *change.Plan) {
					first := p.Add(change.TagLBU{LBU: "web", Tags: cluster.Tags{"a": "b"}}, "")
					p.Steps[0].Optional = tt.optional
					p.Add(change.TagGroup{Group: w.group, Tags: cluster.Tags{"a": "b"}}, "", first...)
					p.Add(change.Link{LBU: "web", VM: w.vms[1]}, "")
					p.Add(w.grant(80), "")
				})
				tt.arrange(w, &work)
				result := w.applier.Converge(t.Context(), work)
				var done []change.Kind
				for _, step := range result.Done {
					done = append(done, step.Kind())
				}
				assert.Equal(t, tt.done, done)
				assert.Len(t, result.Failed, tt.failed)
				assert.Len(t, w.Cloud.Calls().Where(func(c simulator.Call) bool { return c.Write && c.Applied }), len(tt.done))
			})
		})
	}
}

func TestAnOldSnapshotNeverJustifiesARemoval(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		work := w.work(func(p *change.Plan) {
			if group := w.inv.Groups.Current()[w.group]; group != nil && !group.Tags.Has("keep") {
				p.Add(change.DeleteGroup{Group: w.group}, "")
			}
		})
		stop := w.Cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage, Action: "ReadSecurityGroups"})
		require.Error(t, w.applier.Converge(t.Context(), work).ReadErr)
		stop()

		w.Cloud.EditGroup(string(w.group), func(g *simulator.Group) { g.Tags = simulator.Tags{"keep": ""} })
		require.NoError(t, w.applier.Converge(t.Context(), work).Err())
		assert.Empty(t, w.Cloud.Calls().Writes())
	})
}

func TestStepsArePlannedAgainOnceACreatedGroupHasItsID(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		w.Cloud.Configure(func(o *simulator.Options) { o.Timing.ReadLag = 3 * time.Second })
		result := w.applier.Converge(t.Context(), w.work(func(p *change.Plan) {
			var needs []change.StepID
			w.group = change.NewGroup
			if found := w.inv.Groups.Current().Where(func(g *outscale.Group) bool { return g.Name == "new" }); len(found) > 0 {
				w.group = found[0].ID
			} else {
				needs = p.Add(change.CreateGroup{Net: w.inv.Snapshot().Net, Name: "new", Description: "new"}, "")
			}
			p.Add(w.grant(80), "", needs...)
		}))
		require.NoError(t, result.Err())
		assert.Len(t, w.rules(), 1)
	})
}

func TestOneBadVMDoesNotHoldBackTheOthers(t *testing.T) {
	inWorld(t, simulator.Behavior{LinkStopped: simulator.Conflict, RefusedRepeats: simulator.AllRepeats}, func(t *testing.T, w *world) {
		w.Cloud.StopVM(string(w.vms[3]))
		require.ErrorContains(t, w.apply(t, links(w.vms)...), string(w.vms[3])+" to LBU web: Link")
		assert.ElementsMatch(t, cluster.Strings(slices.Concat(w.vms[:3], w.vms[4:])), w.backends())

		require.NoError(t, w.apply(t, lists.Map(w.vms[1:], func(vm cluster.VMID) change.Change { return change.Unlink{LBU: "web", VM: vm} })...))
		assert.Equal(t, cluster.Strings(w.vms[:1]), w.backends())
	})
}

func TestADeadBackendThatCannotBeUnlinkedIsGivenUp(t *testing.T) {
	inWorld(t, simulator.Behavior{TerminatedBackend: simulator.BackendUnremovable}, func(t *testing.T, w *world) {
		w.Cloud.TerminateVM(string(w.vms[0]))
		require.NoError(t, w.apply(t, change.Unlink{LBU: "web", VM: w.vms[0]}))
		time.Sleep(time.Minute)
		require.NoError(t, w.refresh(t.Context()))
		require.Len(t, w.backends(), 1)
		assert.Empty(t, w.inv.LBUs.Current()["web"].Backends)

		// Reads share what has not changed, so hiding the backend must leave that alone.
		listed, err := w.inv.Client.ReadLBUs(t.Context())
		require.NoError(t, err)
		assert.Equal(t, w.vms[:1], listed[0].Backends)
	})
}

func TestRuleWritesShareCallsAndARefusalBlamesOnlyItsWriter(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		grantAll := func(ports ...outscale.Port) []error {
			errs := make([]error, len(ports))
			var writers sync.WaitGroup
			for i, port := range ports {
				writers.Go(func() { errs[i] = w.apply(t, w.grant(port)) })
				synctest.Wait()
			}
			writers.Wait()
			return errs
		}
		assert.Equal(t, make([]error, 5), grantAll(1, 2, 3, 4, 5))
		assert.Len(t, w.Cloud.Calls(), 2)

		errs := grantAll(6, 7, 1, 8)
		assert.Equal(t, outscale.Conflict, outscale.ClassOf(errs[2]))
		assert.Equal(t, make([]error, 3), slices.Delete(errs, 2, 3))
		assert.Len(t, w.rules(), 8)
	})
}

func TestAListOfGroupsIsReadJustBeforeItIsReplaced(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		theirs := w.Cloud.AddGroup(simulator.Group{NetID: string(w.inv.Snapshot().Net), Name: "theirs"}).ID
		w.Cloud.EditVM(string(w.vms[0]), func(vm *simulator.VM) { vm.NICs[0].GroupIDs = []string{theirs} })
		require.NoError(t, w.apply(t, change.JoinGroup{VM: w.vms[0], Group: w.group}))
		vm, _ := w.Cloud.VM(string(w.vms[0]))
		assert.ElementsMatch(t, []string{theirs, string(w.group)}, vm.NICs[0].GroupIDs)
	})
}

func TestItemsShareCallsOfAtMostAHundred(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		var changes []change.Change
		for port := range outscale.Port(250) {
			changes = append(changes, w.grant(port+1))
		}
		require.NoError(t, w.apply(t, append(changes, links(w.vms[1:])...)...))
		assert.Equal(t, map[string]int{"CreateSecurityGroupRule": 3, "LinkLoadBalancerBackendMachines": 1}, w.Cloud.Calls().Counts())
		assert.Len(t, w.rules(), 250)
	})
}

func TestAQuotaTakesTheItemsThatFit(t *testing.T) {
	inWorld(t, simulator.Behavior{}, func(t *testing.T, w *world) {
		w.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 14 })
		var changes []change.Change
		for port := range outscale.Port(64) {
			changes = append(changes, w.grant(port+1))
		}
		require.ErrorContains(t, w.apply(t, changes...), "allow tcp 14 from")
		assert.Len(t, w.rules(), 13, "the outbound rule counts too")
		assert.Less(t, len(w.Cloud.Calls().Writes()), 14)
	})
}
