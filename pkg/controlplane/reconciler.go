package controlplane

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// owner is the name under which the inventory keeps the writes of this controller.
const owner cluster.OwnerID = ControllerName

// reconciler is the loop that the controller and the guard share: read, probe, converge, report. One goroutine runs it.
type reconciler struct {
	applier *change.Applier
	repair  controller.RepairMode
	probe   prober
	// dial is probe without a token, for the endpoint itself.
	dial  prober
	nodes func() []*v1.Node
	// knowsNodes is false until the Nodes were listed. Without them, only additions are safe.
	knowsNodes func() bool
	// repaired hears of each change as soon as it is made.
	repaired func(change.Batch)
	// guard keeps to linking afresh no VM but self.
	guard bool
	self  cluster.VMID

	history
	reader
	retries change.Retries
	// reported has the conditions of the last pass, and wasBad the types of those that were not true.
	reported kube.Reported[metav1.Condition]
	wasBad   map[string]bool
}

func newReconciler(inv *inventory.Inventory, applier *change.Applier, options Options, repair controller.RepairMode, c credentials) *reconciler {
	registerMetrics()
	return &reconciler{
		applier: applier, repair: repair,
		probe: c.probe, dial: credentials{ca: c.ca, caFiles: c.caFiles}.probe,
		nodes: func() []*v1.Node { return nil }, knowsNodes: func() bool { return false }, repaired: func(change.Batch) {},
		wasBad: map[string]bool{}, history: newHistory(), reader: reader{inv: inv, options: options, patience: controller.BriefReadWait},
	}
}

// interval is the time between passes. At its longest, three failed probes and a move still fit in 15 s.
func (r *reconciler) interval() time.Duration {
	return min(max(r.inv.Timing.Period/3, 250*time.Millisecond), 3*time.Second)
}

// pass makes one round of probes and repairs. Its calls are not retried, because the next pass knows better.
func (r *reconciler) pass(ctx context.Context) status {
	ctx = outscale.WithoutRetries(outscale.Urgent(ctx))
	r.readShared(ctx)
	if !r.hasEndpointKinds() {
		return r.publish(ctx, unknownStatus(r.readErr))
	}
	run := r.applier.Start(owner, &r.retries)
	if r.repair != controller.Report {
		run.RepeatUnseen(ctx)
	}
	// A probe of what is broken takes its whole time-out, and rules and routes need not wait for that.
	a, _ := r.converge(ctx, run, opensPath)
	r.investigate(ctx, r.probeAll(ctx, a))
	a = r.assess()
	r.noteBackends(a)
	a, err := r.converge(ctx, run, anyStep)
	run.Finish()
	return r.publish(ctx, r.statusOf(a, err))
}

func anyStep(change.Step) bool { return true }

func opensPath(step change.Step) bool {
	switch step.Change.(type) {
	case change.CreateGroup, change.Grant, change.SetLBUGroup, change.CreateRoute, change.UpdateRoute:
		return true
	default:
		return false
	}
}

// investigate reads afresh when the probes show something that the snapshot does not account for.
func (r *reconciler) investigate(ctx context.Context, probesChanged bool) {
	a, recent := r.assess(), r.inv.Timing.Recent()
	newFailure := r.dialFailures == 1 && a.Plan.Empty() && time.Since(r.staleBefore) >= recent
	// Reads lag, so the one that followed a VM's first answer may still have shown it stopped.
	started := slices.ContainsFunc(a.controlPlanes, func(m member) bool { return !m.running() && a.probeOf(m).answers() })
	switch {
	case len(a.serving) > 0 && (newFailure || r.dialFailures == failuresToAct):
		r.readAll(ctx)
	case probesChanged, started && time.Since(r.endpointStaleBefore) >= recent/2:
		r.readEndpoint(ctx)
	}
	r.readHealth(ctx, a)
}

func (r *reconciler) assess() *assessment {
	addOnly := !r.knowsNodes()
	s, nodes := r.inv.Snapshot(), r.nodes()
	r.noteNodes(s, nodes)
	e := evidence{nodes: nodes, departed: r.departed, probes: r.probes, failed: r.failed(), refused: r.refused, addOnly: addOnly}
	if e.probes == nil {
		e.probes = map[cluster.VMID]probe{}
	}
	if lbu, _ := r.options.findLBU(s); lbu != nil {
		if d := r.inv.Details(lbu.Name); time.Since(d.HealthAt) <= r.lifetime() {
			e.health = d.Health
			if !r.contradicts(d.Health) {
				e.relinkDue, e.relinkExhausted = r.stuck.Stuck(lbu, d, time.Now())
			}
			e.relinkDue = lists.Select(e.relinkDue, func(id cluster.VMID) bool { return !r.guard || id == r.self })
		}
	}
	return assess(s, r.options, e)
}

// probeAll probes the endpoint and each VM that may be a control plane, and reports whether one began or ceased to answer.
// A stopped VM is probed too, since its first answer comes before any read shows that it started.
func (r *reconciler) probeAll(ctx context.Context, a *assessment) (changed bool) {
	attached := r.options.attached(a.s)
	targets := slices.DeleteFunc(slices.Clone(a.members), func(m member) bool {
		return !m.PrivateIP.IsValid() || !m.controlPlane && m.ID != r.self && !slices.Contains(attached, m.ID)
	})
	results := make([]probe, len(targets))
	var dialed probe
	var probes sync.WaitGroup
	for i, m := range targets {
		probes.Go(func() { results[i] = r.probe(ctx, at(m.PrivateIP, r.options.apiPort())) })
	}
	// From outside the cluster, a failure would say nothing about the nodes' way in.
	if _, inside := a.member(r.self); a.Endpoint.Address.IsValid() && (inside || !r.guard) {
		probes.Go(func() { dialed = r.dial(ctx, at(a.Endpoint.Address, a.Endpoint.Port)) })
	}
	probes.Wait()

	byVM := make(map[cluster.VMID]probe, len(targets))
	for i, m := range targets {
		if byVM[m.ID] = results[i]; results[i].outcome != "" {
			probesTotal.WithLabelValues(string(results[i].outcome)).Inc()
		}
	}
	r.noteDial(dialed)
	return r.noteProbes(byVM)
}

func at(address netip.Addr, port outscale.Port) netip.AddrPort {
	return netip.AddrPortFrom(address, uint16(port))
}

// converge applies the chosen steps of an assessment. It returns the assessment that follows,
// and the failure of the read that had to come first if there was one.
func (r *reconciler) converge(ctx context.Context, run *change.Run, chosen func(change.Step) bool) (a *assessment, err error) {
	var fresh inventory.Kinds
	for range change.MaxRounds {
		a = r.assess()
		plan := a.Plan.Select(func(step change.Step) bool { return !r.repair.Holds(step) && chosen(step) })
		isFresh := fresh != 0 && !slices.ContainsFunc(plan.Steps, func(s change.Step) bool { return r.restsOn(s)&^fresh != 0 })
		if !isFresh && err == nil && run.NeedsFreshRead(plan) {
			started := time.Now()
			fresh, err = r.readFor(ctx, plan.Steps)
			if err == nil && time.Since(started) > r.interval()+controller.ProbeTimeout {
				r.probeAll(ctx, r.assess()) // The cloud was slow, and the probes are too old to act on.
			}
			continue
		}
		round := run.Apply(ctx, plan, isFresh && err == nil)
		for _, batch := range round.Done {
			switch step := batch[0].Change.(type) {
			case change.Relink:
				r.stuck.Relinking(step.VM)
			case change.LinkPublicIP:
				ipMoves.Inc()
				r.refused.Clear()
			}
			r.repaired(batch)
		}
		for _, failure := range round.Failed {
			r.noteFailure(ctx, failure)
		}
		if !round.Tried() {
			break
		}
	}
	return a, err
}

// noteFailure has the next pass read afresh, and the floating IP try another control plane.
func (r *reconciler) noteFailure(ctx context.Context, failure change.Failure) {
	if move, ok := failure.Change.(change.LinkPublicIP); ok && (outscale.IsRefusal(failure) || !outscale.IsRetryable(failure)) {
		r.refused.Insert(move.To)
	}
	if relink, ok := failure.Change.(change.Relink); ok {
		r.stuck.Relinking(relink.VM)
	}
	if failure.Attempts == 1 {
		klog.FromContext(ctx).Error(failure.Err, "Cannot repair the kube-api endpoint", "change", failure.String())
		r.staleBefore = time.Now()
	}
}

// failures returns why the steps of a plan were not made.
func (r *reconciler) failures(p change.Plan) error {
	var failed []change.Failure
	for _, step := range p.Steps {
		if err := r.retries.Failures()[step.Key()].Err; err != nil {
			failed = append(failed, change.Failure{Step: step, Backoff: change.Backoff{Err: err}})
		}
	}
	return errors.Join(change.Summarize(failed)...)
}
