package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// The ports of the service's LBU.
var (
	plainListener  = tcpListener(80, plainPort)
	proxyListener  = tcpListener(81, proxyPort)
	subnetListener = tcpListener(82, subnetPort)
)

// describeService sets what the pipeline is asked for. It uses every kind of change that a plain Service does.
func (s *session) describeService(sources netip.Prefix) {
	s.service = model.Desired{
		Owner:       model.Owner{ID: cluster.OwnerID("selftest-" + s.id), Namespace: "selftest", Name: "web"},
		Instances:   []model.Instance{{Names: []cluster.LBUName{s.lbuName("web")}, Subnet: s.edgeSubnet}},
		Tags:        cluster.Tags{runTag: s.id},
		HealthCheck: healthCheck(plainPort),
		Attributes:  outscale.Attributes{IdleTimeout: 120, Draining: true, DrainingTimeout: 30},
		DrainingSet: true,
		Selector:    labels.Everything(),
	}
	for _, listener := range []outscale.Listener{plainListener, proxyListener, subnetListener} {
		port := model.Port{Listener: listener, Proxy: listener == proxyListener, Sources: []netip.Prefix{sources}}
		s.service.Ports = append(s.service.Ports, port)
	}
}

// reconciler runs the stages resolve, diff and apply as the controller does, without Kubernetes.
type reconciler struct {
	*session
	desired model.Desired
	inv     *inventory.Inventory
	applier *change.Applier
	// target and steps are the latest.
	target model.Target
	steps  diff.Steps
}

// newReconciler starts with no memory of earlier writes, as a restarted controller does.
func (s *session) newReconciler(ctx context.Context, desired model.Desired) *reconciler {
	inv := inventory.New(ctx, s.Client, s.identity, s.net, inventory.Timing{Period: 30 * time.Second})
	return &reconciler{session: s, desired: desired, inv: inv, applier: change.NewApplier(inv)}
}

// plan resolves and diffs against the inventory's snapshot.
func (r *reconciler) plan() change.Plan {
	cloud := r.inv.Snapshot()
	nodes := &model.Nodes{ByVM: map[cluster.VMID]model.Node{}, VMs: cloud.VMs}
	if r.lacking[theVMs] == "" {
		nodes.ByVM[r.frontVM.ID] = model.Node{Name: "front"}
		nodes.ByVM[r.backVM.ID] = model.Node{Name: "back"}
	}
	actual := model.Actual{Now: time.Now(), Cloud: cloud, Timing: r.inv.Timing, Nodes: nodes}
	r.target = resolve.Resolve(r.desired, actual)
	r.steps = diff.Diff(r.target, actual)
	return r.steps.Plan
}

// observeAll reads all that a plan depends on, and plans.
func (r *reconciler) observeAll(ctx context.Context) error {
	if err := r.inv.Read(ctx, inventory.Core, inventory.Fresh); err != nil {
		return err
	}
	if err := r.inv.Read(ctx, inventory.Subnets|inventory.RouteTables, inventory.Cached); err != nil {
		return err
	}
	for _, lbu := range resolve.OwnedLBUs(r.desired, r.inv.Snapshot()) {
		if lbu.Starting() || r.desired.Deleting {
			continue
		}
		if err := r.inv.ReadSettings(ctx, lbu.Name); err != nil {
			return err
		}
	}
	r.plan()
	return nil
}

func (r *reconciler) apply(ctx context.Context) error {
	run := r.applier.Start(r.desired.Owner.ID, &change.Retries{})
	for range change.MaxRounds {
		if !run.Apply(ctx, r.plan(), true).Tried() {
			break
		}
	}
	return run.Finish().Err()
}

// converge applies plans until one is empty. It returns the error that stood in the way, if one did.
func (r *reconciler) converge(ctx context.Context) error {
	var failure error
	done, err := r.poll(ctx, "the cloud to match the plan", patience, func() (bool, error) {
		failure = r.observeAll(ctx)
		if failure == nil {
			if r.steps.Empty() {
				return r.target.WaitsFor == "", nil
			}
			failure = r.apply(ctx)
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
	if r.steps.Empty() {
		return obstacle("an LBU neither started nor went")
	}
	kinds := lists.Map(r.steps.Steps, func(step change.Step) string { return string(step.Kind()) })
	return obstacle("the pipeline still asks for " + strings.Join(lists.Without(kinds, nil), ", "))
}

// judgeConvergence takes a refusal or a plan that never empties for a contradiction.
func (s *session) judgeConvergence(a *assumption, err error) {
	if _, endless := errors.AsType[obstacle](err); endless {
		s.judge(a, false, summarize(err))
	} else {
		s.expectAccepted(a, err)
	}
}

// applyService has the pipeline make the service admit one range.
func (s *session) applyService(ctx context.Context, sources netip.Prefix) error {
	s.describeService(sources)
	// A new inventory knows of earlier writes only through its reads.
	if err := s.settle(ctx); err != nil {
		return err
	}
	r := s.newReconciler(ctx, s.service)
	if err := r.converge(ctx); err != nil {
		return err
	}
	notes := slices.Concat(r.target.Notes, r.steps.Notes)
	if len(r.target.Serving) != 1 ||
		slices.ContainsFunc(notes, func(n model.Note) bool { return n.Reason.BreaksSync() }) {
		s.progress("  the pipeline's notes: %v", notes)
		return obstacle("the pipeline left something undone, and the progress log has its reason")
	}
	lbu, err := s.awaitIdle(ctx, r.target.Serving[0].Name)
	if err == nil {
		s.serviceLBU = lbu
	}
	return err
}

func (s *session) checkPlan(ctx context.Context) error {
	// With this rule in place, the pipeline has no reason to open the port to the LBU's group.
	if err := s.CreateRules(
		ctx,
		s.nodeGroup,
		[]outscale.Rule{network.FromRange(subnetPort, s.edgeRange())},
	); err != nil {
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
	second := s.newReconciler(ctx, s.service)
	if err := second.observeAll(ctx); err != nil {
		return err
	}
	s.judge(planApplies, second.steps.Empty(), summarize(second.stillPlanned()))
	return nil
}

func (s *session) checkPlannedDeletion(ctx context.Context) error {
	deletion := model.Desired{Owner: s.service.Owner, Deleting: true}
	if err := s.newReconciler(ctx, deletion).converge(ctx); err != nil {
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
