package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// The ports of the service's LBU.
var (
	plainListener  = tcpListener(80, plainPort)
	proxyListener  = tcpListener(81, proxyPort)
	subnetListener = tcpListener(82, subnetPort)
)

// describeService sets what the planner is asked for. It uses every kind of change that a plain Service does.
func (s *session) describeService(sources netip.Prefix) {
	s.service = planner.Desired{
		Owner:     planner.Owner{ID: cluster.OwnerID("selftest-" + s.id), Namespace: "selftest", Name: "web"},
		Instances: []planner.Instance{{Names: []cluster.LBUName{s.lbuName("web")}, Subnet: s.edgeSubnet}},
		Tags:      cluster.Tags{runTag: s.id}, HealthCheck: healthCheck(plainPort),
		// Without a digest of annotations, the planner would take its own LBU for an inherited one.
		Annotations: cluster.Digest(s.id),
		Attributes:  outscale.Attributes{IdleTimeout: 120, Draining: true, DrainingTimeout: 30},
		Ports: lists.Map([]outscale.Listener{plainListener, proxyListener, subnetListener}, func(l outscale.Listener) planner.Port {
			return planner.Port{Listener: l, Proxy: l == proxyListener, Sources: []netip.Prefix{sources}}
		}),
	}
}

// reconciler runs the planner and the applier as the controller does, without Kubernetes.
type reconciler struct {
	*session
	inv     *inventory.Inventory
	applier *change.Applier
	// plan updates result from the inventory's snapshot.
	plan   func() change.Plan
	result planner.Result
}

// newReconciler starts with no memory of earlier writes, as a restarted controller does.
func (s *session) newReconciler(ctx context.Context, planFor func(planner.Desired, planner.Observed) planner.Result) *reconciler {
	r := &reconciler{session: s, inv: inventory.New(ctx, s.Client, s.identity, s.net, inventory.Timing{Period: 30 * time.Second})}
	r.applier, r.result.History.Unknown = change.NewApplier(r.inv), planner.AllSettings
	nodes := map[cluster.VMID]planner.Node{}
	if s.lacking[theVMs] == "" {
		nodes[s.frontVM.ID], nodes[s.backVM.ID] = planner.Node{Name: "front"}, planner.Node{Name: "back"}
	}
	r.plan = func() change.Plan {
		cloud, want := r.inv.Snapshot(), s.service
		want.Backends = planner.NewBackends(cloud, nodes)
		r.result = planFor(want, planner.Observed{Cloud: cloud, History: r.result.History, Now: time.Now()})
		return r.result.Plan
	}
	return r
}

func (r *reconciler) refresh(ctx context.Context) error {
	return r.inv.Refresh(ctx, inventory.Core, time.Now())
}

// observeAll reads all that a plan depends on, and plans.
func (r *reconciler) observeAll(ctx context.Context) error {
	if err := cmp.Or(r.refresh(ctx), r.inv.Refresh(ctx, inventory.Subnets|inventory.RouteTables, time.Time{})); err != nil {
		return err
	}
	r.plan()
	// The planner leaves most unread settings to a later read by the controller, so all are read here.
	for _, lbu := range r.result.LBUs {
		if known := r.inv.Details(lbu.Name); lbu.Starting() || known.ProxyPorts != nil && known.Attributes != nil {
			continue
		}
		if err := cmp.Or(r.inv.ReadProxyPorts(ctx, lbu.Name), r.inv.ReadAttributes(ctx, lbu.Name)); err != nil {
			return err
		}
	}
	r.plan()
	return nil
}

// converge applies plans until one is empty. It returns the error that stood in the way, if one did.
func (r *reconciler) converge(ctx context.Context) error {
	var failure error
	done, err := r.poll(ctx, "the cloud to match the plan", patience, func() (bool, error) {
		if failure = r.observeAll(ctx); failure == nil {
			if r.result.Plan.Empty() {
				return r.result.Waiting == "", nil
			}
			failure = r.applier.Converge(ctx, change.Work{Plan: r.plan, Refresh: r.refresh}).Err()
		}
		if failure != nil && !outscale.IsRetryable(failure) {
			return false, failure
		}
		return false, nil
	})
	if done {
		return nil
	}
	return cmp.Or(err, failure, r.stillPlanned())
}

// stillPlanned names the kinds of the last plan's steps, which are the program's own words.
func (r *reconciler) stillPlanned() error {
	if r.result.Plan.Empty() {
		return obstacle("an LBU neither started nor went")
	}
	kinds := lists.Map(r.result.Plan.Steps, func(step change.Step) string { return string(step.Kind()) })
	return obstacle("the planner still asks for " + strings.Join(lists.Without(kinds, nil), ", "))
}

// judgeConvergence takes a refusal or a plan that never empties for a contradiction.
func (s *session) judgeConvergence(a *assumption, err error) {
	if _, endless := errors.AsType[obstacle](err); endless {
		s.judge(a, false, summarize(err))
	} else {
		s.expectAccepted(a, err)
	}
}

// applyService has the planner make the service admit one range.
func (s *session) applyService(ctx context.Context, sources netip.Prefix) error {
	s.describeService(sources)
	// A new inventory knows of earlier writes only through its reads.
	if err := s.settle(ctx); err != nil {
		return err
	}
	r := s.newReconciler(ctx, planner.Plan)
	if err := r.converge(ctx); err != nil {
		return err
	}
	if len(r.result.LBUs) != 1 || slices.ContainsFunc(r.result.Notes, func(n planner.Note) bool { return n.Reason.BreaksSync() }) {
		s.progress("  the planner's notes: %v", r.result.Notes)
		return obstacle("the planner left something undone, and the progress log has its reason")
	}
	lbu, err := s.awaitIdle(ctx, r.result.LBUs[0].Name)
	if err == nil {
		s.serviceLBU = lbu
	}
	return err
}

func (s *session) checkPlan(ctx context.Context) error {
	// With this rule in place, the planner has no reason to open the port to the LBU's group.
	if err := s.CreateRules(ctx, s.nodeGroup, []outscale.Rule{network.FromRange(subnetPort, s.edgeRange())}); err != nil {
		return err
	}
	sources := network.Anywhere
	if s.lacking[theVMs] != "" {
		sources = s.netRange()
	}
	if err := s.applyService(ctx, sources); err != nil {
		s.judgeConvergence(planApplies, err)
		return err
	}
	second := s.newReconciler(ctx, planner.Plan)
	if err := second.observeAll(ctx); err != nil {
		return err
	}
	s.judge(planApplies, second.result.Plan.Empty(), summarize(second.stillPlanned()))
	return nil
}

func (s *session) checkPlannedDeletion(ctx context.Context) error {
	if err := s.newReconciler(ctx, planner.PlanDeletion).converge(ctx); err != nil {
		s.judgeConvergence(planDeletes, err)
		return nil
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	lbu, lbuErr := s.readLBU(ctx, s.serviceLBU.Name)
	groups, groupsErr := s.ReadGroups(ctx, s.net)
	if err := cmp.Or(lbuErr, groupsErr); err != nil {
		return err
	}
	own := s.serviceLBU.Groups[0]
	s.judge(planDeletes, lbu == nil && !slices.ContainsFunc(groups, func(g *outscale.Group) bool {
		return g.ID == own || slices.ContainsFunc(g.Rules, func(r outscale.Rule) bool { return r.Group == own })
	}), "something is still listed")
	return nil
}
