package change_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

// fixture has eight VMs, the LBU "web" with the first as its backend, and an empty group.
// The inventory has read them all.
type fixture struct {
	*inproc.World
	inv     *inventory.Inventory
	applier *change.Applier
	vms     []cluster.VMID
	group   cluster.GroupID
}

func withCloud(t *testing.T, behavior simulator.Behavior, test func(*testing.T, *fixture)) {
	options := simulator.Options{Behavior: behavior, Timing: simulator.Timing{Latency: 50 * time.Millisecond}}
	inproc.Run(t, options, simulator.ClusterSpec{}, func(t *testing.T, base *inproc.World) {
		f := &fixture{World: base, inv: base.Inventory()}
		cloud := base.Cloud
		demo := base.Cluster
		f.applier = change.NewApplier(f.inv)
		for range 8 {
			f.vms = append(f.vms, cluster.VMID(cloud.AddVM(demo.Worker(0)).ID))
		}
		f.group = cluster.GroupID(cloud.AddGroup(simulator.Group{NetID: demo.NetID, Name: "ours"}).ID)
		cloud.AddLoadBalancer(
			simulator.LoadBalancer{
				Name:     "web",
				SubnetID: demo.Zones[0].Public.ID,
				Backends: simulator.UpBackends(string(f.vms[0])),
			},
		)
		require.NoError(t, f.refresh(t.Context()))
		cloud.ResetCalls()
		test(t, f)
	})
}

func (f *fixture) refresh(ctx context.Context) error {
	return f.inv.Read(ctx, inventory.Core, inventory.Fresh)
}

// reconcile plans and applies as a controller does. It also returns the error of a fresh read, if that failed.
func (f *fixture) reconcile(ctx context.Context, diff func(*change.Plan)) (change.Outcome, error) {
	run := f.applier.Start("test", &change.Retries{})
	fresh := false
	var readErr error
	for range change.MaxRounds {
		var plan change.Plan
		diff(&plan)
		if !fresh && readErr == nil && run.NeedsFreshRead(plan) {
			readErr = f.refresh(ctx)
			fresh = readErr == nil
			continue
		}
		if !run.Apply(ctx, plan, fresh).Tried() {
			break
		}
	}
	return run.Finish(), readErr
}

func planOf(changes ...change.Change) change.Plan {
	var plan change.Plan
	for _, c := range changes {
		plan.Add(c, "")
	}
	return plan
}

func (f *fixture) apply(t *testing.T, changes ...change.Change) error {
	outcome, err := f.reconcile(t.Context(), func(p *change.Plan) { *p = planOf(changes...) })
	return errors.Join(err, outcome.Err())
}

func links(vms []cluster.VMID) []change.Change {
	return lists.Map(vms, func(vm cluster.VMID) change.Change { return change.Link{LBU: "web", VM: vm} })
}

func (f *fixture) backends() []string {
	lbu, _ := f.Cloud.LoadBalancer("web")
	return lbu.BackendIDs()
}

func (f *fixture) grant(port outscale.Port) change.Grant {
	return change.Grant{Group: f.group, Rule: network.FromRange(port, network.Anywhere)}
}

func (f *fixture) rules() []simulator.Rule {
	group, _ := f.Cloud.Group(string(f.group))
	return group.Inbound
}

func TestAStepWaitsOnlyForWhatItNeeds(t *testing.T) {
	for name, tt := range map[string]struct {
		// fault, held and optional are about the first step, which the second one needs.
		fault    *simulator.FaultKind
		held     bool
		optional bool
		done     string
		failed   int
	}{
		"all succeed":       {done: "tag-lbu tag-group link-backends add-rules"},
		"the first fails":   {fault: new(simulator.ServerError), done: "link-backends add-rules", failed: 1},
		"the first is held": {held: true, done: "link-backends add-rules"},
		"the LBU is busy":   {fault: new(simulator.Busy), done: "add-rules", failed: 1},
		"an optional step is refused": {
			fault: new(simulator.Forbidden), optional: true, done: "tag-group link-backends add-rules",
		},
		"an optional step fails": {
			fault: new(simulator.ServerError), optional: true, done: "link-backends add-rules", failed: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
				if tt.fault != nil {
					f.Cloud.Inject(simulator.Fault{Kind: *tt.fault, Action: "CreateLoadBalancerTags"})
				}
				outcome, err := f.reconcile(t.Context(), func(p *change.Plan) {
					first := p.Add(change.TagLBU{LBU: "web", Tags: cluster.Tags{"a": "b"}}, "")
					p.Steps[0].Optional = tt.optional
					p.Add(change.TagGroup{Group: f.group, Tags: cluster.Tags{"a": "b"}}, "", first...)
					p.Add(change.Link{LBU: "web", VM: f.vms[1]}, "")
					p.Add(f.grant(80), "")
					*p = p.Without(func(s change.Step) bool { return tt.held && s.Kind() == "tag-lbu" })
				})
				require.NoError(t, err)
				done := lists.Map(outcome.Done, func(b change.Batch) string { return string(b[0].Kind()) })
				assert.Equal(t, strings.Fields(tt.done), done)
				assert.Len(t, outcome.Failed, tt.failed)
				applied := f.Cloud.Calls().Where(func(c simulator.Call) bool { return c.Write && c.Applied })
				assert.Len(t, applied, len(done))
			})
		})
	}
}

func TestAPlanWithoutAStepKeepsTheNeedsOfTheOthers(t *testing.T) {
	var plan change.Plan
	dropped := plan.Add(change.DeleteLBU{LBU: "dropped"}, "")
	needsDropped := plan.Add(change.DeleteLBU{LBU: "needs the dropped one"}, "", dropped...)
	kept := plan.Add(change.DeleteLBU{LBU: "kept"}, "")
	plan.Add(change.DeleteLBU{LBU: "needs both"}, "", slices.Concat(kept, needsDropped)...)
	plan.Add(change.DeleteLBU{LBU: "needs the kept one"}, "", kept...)

	assert.Equal(t, []change.Step{
		{Change: change.DeleteLBU{LBU: "kept"}},
		{Change: change.DeleteLBU{LBU: "needs the kept one"}, Needs: []change.StepID{0}},
	}, plan.Without(func(s change.Step) bool { return s.Resource() == "dropped" }).Steps)
}

func TestAnOldSnapshotNeverJustifiesARemoval(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		diff := func(p *change.Plan) {
			if group := f.inv.Groups.Current()[f.group]; group != nil && !group.Tags.Has("keep") {
				p.Add(change.DeleteGroup{Group: f.group}, "")
			}
		}
		stop := f.Cloud.Inject(simulator.Fault{Kind: simulator.HTMLPage, Action: "ReadSecurityGroups"})
		_, err := f.reconcile(t.Context(), diff)
		require.Error(t, err)
		stop()

		f.Cloud.EditGroup(string(f.group), func(g *simulator.Group) { g.Tags = simulator.Tags{"keep": ""} })
		_, err = f.reconcile(t.Context(), diff)
		require.NoError(t, err)
		assert.Empty(t, f.Cloud.Calls().Writes())
	})
}

func TestStepsArePlannedAgainOnceACreatedGroupHasItsID(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		f.Cloud.Configure(func(o *simulator.Options) { o.Timing.ReadLag = 3 * time.Second })
		outcome, err := f.reconcile(t.Context(), func(p *change.Plan) {
			var needs []change.StepID
			f.group = change.NewGroup
			if found := f.inv.Groups.Current().
				Where(func(g *outscale.Group) bool { return g.Name == "new" }); len(
				found,
			) > 0 {
				f.group = found[0].ID
			} else {
				needs = p.Add(change.CreateGroup{Net: f.inv.Snapshot().Net, Name: "new", Description: "new"}, "")
			}
			p.Add(f.grant(80), "", needs...)
		})
		require.NoError(t, errors.Join(err, outcome.Err()))
		assert.Len(t, f.rules(), 1)
	})
}

func TestOneBadVMDoesNotHoldBackTheOthers(t *testing.T) {
	withCloud(
		t,
		simulator.Behavior{LinkStopped: simulator.Conflict, RefusedRepeats: simulator.AllRepeats},
		func(t *testing.T, f *fixture) {
			f.Cloud.StopVM(string(f.vms[3]))
			require.ErrorContains(t, f.apply(t, links(f.vms)...), string(f.vms[3])+" to LBU web: Link")
			assert.ElementsMatch(t, cluster.Strings(slices.Concat(f.vms[:3], f.vms[4:])), f.backends())

			require.NoError(
				t,
				f.apply(
					t,
					lists.Map(
						f.vms[1:],
						func(vm cluster.VMID) change.Change { return change.Unlink{LBU: "web", VM: vm} },
					)...),
			)
			assert.Equal(t, cluster.Strings(f.vms[:1]), f.backends())
		},
	)
}

func TestADeadBackendThatCannotBeUnlinkedIsGivenUp(t *testing.T) {
	withCloud(t, simulator.Behavior{TerminatedBackend: simulator.BackendUnremovable}, func(t *testing.T, f *fixture) {
		f.Cloud.TerminateVM(string(f.vms[0]))
		require.NoError(t, f.apply(t, change.Unlink{LBU: "web", VM: f.vms[0]}))
		time.Sleep(time.Minute)
		require.NoError(t, f.refresh(t.Context()))
		require.Len(t, f.backends(), 1)
		assert.Empty(t, f.inv.LBUs.Current()["web"].Backends)

		// Only the snapshot hides the backend.
		listed, err := f.inv.Client.ReadLBUs(t.Context())
		require.NoError(t, err)
		assert.Equal(t, f.vms[:1], listed[0].Backends)
	})
}

func TestRuleWritesShareCallsAndARefusalBlamesOnlyItsWriter(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		grantAll := func(ports ...outscale.Port) []error {
			errs := make([]error, len(ports))
			var writers sync.WaitGroup
			for i, port := range ports {
				writers.Go(func() { errs[i] = f.apply(t, f.grant(port)) })
				synctest.Wait()
			}
			writers.Wait()
			return errs
		}
		assert.Equal(t, make([]error, 5), grantAll(1, 2, 3, 4, 5))
		assert.Len(t, f.Cloud.Calls(), 2)

		errs := grantAll(6, 7, 1, 8)
		assert.Equal(t, outscale.Conflict, outscale.ClassOf(errs[2]))
		assert.Equal(t, make([]error, 3), slices.Delete(errs, 2, 3))
		assert.Len(t, f.rules(), 8)
	})
}

func TestAListOfGroupsIsReadJustBeforeItIsReplaced(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		theirs := f.Cloud.AddGroup(simulator.Group{NetID: string(f.inv.Snapshot().Net), Name: "theirs"}).ID
		f.Cloud.EditVM(string(f.vms[0]), func(vm *simulator.VM) { vm.NICs[0].GroupIDs = []string{theirs} })
		require.NoError(t, f.apply(t, change.JoinGroup{VM: f.vms[0], Group: f.group}))
		vm, _ := f.Cloud.VM(string(f.vms[0]))
		assert.ElementsMatch(t, []string{theirs, string(f.group)}, vm.NICs[0].GroupIDs)
	})
}

func TestItemsShareCallsOfAtMostAHundred(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		var changes []change.Change
		for port := range outscale.Port(250) {
			changes = append(changes, f.grant(port+1))
		}
		require.NoError(t, f.apply(t, append(changes, links(f.vms[1:])...)...))
		assert.Equal(
			t,
			map[string]int{"CreateSecurityGroupRule": 3, "LinkLoadBalancerBackendMachines": 1},
			f.Cloud.Calls().Counts(),
		)
		assert.Len(t, f.rules(), 250)
	})
}

func TestAQuotaTakesTheItemsThatFit(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		f.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 14 })
		var changes []change.Change
		for port := range outscale.Port(64) {
			changes = append(changes, f.grant(port+1))
		}
		require.ErrorContains(t, f.apply(t, changes...), "allow tcp 14 from")
		assert.Len(t, f.rules(), 13, "the outbound rule counts too")
		assert.Less(t, len(f.Cloud.Calls().Writes()), 14)
	})
}

func TestAFullGroupSetsTheRuleLimitOfNoOtherGroup(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		f.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 2 })
		require.NoError(t, f.apply(t, f.grant(1)))
		require.Error(t, f.apply(t, f.grant(2)))

		limit, known := f.inv.Snapshot().Quotas.RuleLimit(f.group)
		assert.True(t, known)
		assert.Equal(t, 2, limit)
		_, known = f.inv.Snapshot().Quotas.RuleLimit(cluster.GroupID(f.Cluster.Groups.Node))
		assert.False(t, known)

		f.Cloud.Configure(func(o *simulator.Options) { o.Quotas.RulesPerGroup = 3 })
		require.NoError(t, f.apply(t, f.grant(2)))
		_, known = f.inv.Snapshot().Quotas.RuleLimit(f.group)
		assert.False(t, known, "the group has taken more than its limit")
	})
}

func TestARuleWithoutAClearAnswerIsUnconfirmedUntilItIsRevoked(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		grant := f.grant(80)
		f.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, Action: "CreateSecurityGroupRule"})
		require.Error(t, f.apply(t, grant))
		assert.Equal(t, []outscale.Rule{grant.Rule}, f.inv.Snapshot().UnconfirmedRules(f.group, time.Now()))

		require.NoError(t, f.apply(t, change.Revoke(grant)))
		assert.Empty(t, f.inv.Snapshot().UnconfirmedRules(f.group, time.Now()))
	})
}

func TestShutdownWaitsForARepeatedWrite(t *testing.T) {
	withCloud(t, simulator.Behavior{}, func(t *testing.T, f *fixture) {
		require.NoError(t, f.apply(t, f.grant(80)))
		f.Cloud.EditGroup(string(f.group), func(g *simulator.Group) { g.Inbound = nil })
		time.Sleep(2 * f.inv.Timing.Lag())
		require.NoError(t, f.refresh(t.Context()))

		f.Cloud.Configure(func(o *simulator.Options) { o.Timing.Latency = 5 * time.Second })
		var repeated atomic.Bool
		var repeater sync.WaitGroup
		repeater.Go(func() {
			run := f.applier.Start("test", &change.Retries{})
			run.RepeatUnseen(t.Context())
			repeated.Store(true)
			run.Finish()
		})
		synctest.Wait()
		f.applier.Shutdown(t.Context())
		assert.True(t, repeated.Load(), "Shutdown returned during the repeat")
		repeater.Wait()
		assert.Len(t, f.rules(), 1)
	})
}
