package routes

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// Event reasons.
const (
	reasonTableFull = "RouteTableFull"
	reasonNotRouted = "PodsNotRouted"
	reasonWaiting   = "FailedToCreateRoute"
	reasonNoNodes   = "NoNodesLeft"
)

// Routes implements cloudprovider.Routes. One loop makes every write, from one plan for all Nodes, so that
// a deletion cannot race a creation. KeepConditions, or the upstream controller, turns its verdicts into Node conditions.
type Routes struct {
	env      controller.Env
	lister   corelisters.NodeLister
	observer *observer
	wake     chan struct{}

	// Only the loop uses these.
	retries  controller.Retries
	reported controller.Reported[nodeProblem]
	keeping  controller.Reported[bool]
	// wrote is set if the latest pass changed the cloud.
	wrote bool

	mu     sync.Mutex
	latest *outcome
}

type nodeProblem struct {
	node types.UID
	text string
}

// outcome is what one pass found.
type outcome struct {
	// verdicts has, by name, each Node that had pod CIDRs.
	verdicts map[string]verdict
	err      error
	// superseded is closed when there is a newer outcome.
	superseded chan struct{}
}

type verdict struct {
	uid      types.UID
	podCIDRs []string
	// err is why the Node should not get pods yet.
	err error
}

// New returns the provider for an IPv4 cluster CIDR. It does nothing until Start.
func New(env controller.Env, clusterCIDR netip.Prefix) *Routes {
	return &Routes{
		env: env, lister: env.Informers.Core().V1().Nodes().Lister(), observer: newObserver(env.Inventory, clusterCIDR),
		wake: make(chan struct{}, 1), latest: &outcome{superseded: make(chan struct{})},
	}
}

// Start keeps the routes right until ctx ends. It does not block.
func (r *Routes) Start(ctx context.Context) {
	informer := r.env.Informers.Core().V1().Nodes().Informer()
	settled := time.AfterFunc(math.MaxInt64, r.trigger)
	// It fails only on an informer that has stopped, when there is nothing left to do.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(node any, atStart bool) {
			if !atStart && len(node.(*v1.Node).Spec.PodCIDRs) > 0 {
				r.trigger()
			}
		},
		UpdateFunc: func(before, after any) {
			was, is := before.(*v1.Node), after.(*v1.Node)
			if len(is.Spec.PodCIDRs) > 0 && (was.UID != is.UID || was.Spec.ProviderID != is.Spec.ProviderID || len(was.Spec.PodCIDRs) == 0) {
				r.trigger()
			}
		},
		DeleteFunc: func(any) {
			r.observer.departedAt.Store(new(time.Now()))
			settled.Reset(r.observer.settling())
			r.trigger()
		},
	})
	go func() {
		// With a partial list of Nodes, the others' routes would look unused.
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			r.run(ctx)
		}
	}()
}

func (r *Routes) trigger() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// run makes a pass once a period and when a Node comes or goes. After a write, or a failure that may pass,
// it comes back sooner.
func (r *Routes) run(ctx context.Context) {
	timing := r.env.Inventory.Timing
	var trouble controller.Backoff
	// Between troubles, the VMs and groups that the other loops read will do.
	maxAge := timing.Period + timing.Spacing()
	for {
		r.env.Watchdog.Watch(ctx, "pod routes", func(ctx context.Context) { trouble.Note(timing, r.pass(ctx, maxAge)) })
		pause := timing.Period
		if maxAge = timing.Period + timing.Spacing(); trouble.Err != nil && time.Until(trouble.RetryAt) < pause/2 {
			pause, maxAge = time.Until(trouble.RetryAt), 0
		} else if r.wrote {
			// Until a read shows a write, snapshots assume that it holds, and so would hide damage to it.
			pause, maxAge = timing.Lag(), 0
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
			trouble = controller.Backoff{}
		case <-time.After(pause):
		}
	}
}

func (r *Routes) nodes() []*v1.Node { return nodes.All(r.lister) }

// pass returns a trouble that is worth an early retry, if there is one.
func (r *Routes) pass(ctx context.Context, maxAge time.Duration) (trouble error) {
	r.wrote = false
	all := r.nodes()
	err := r.observer.look(ctx, all, maxAge)
	if err == nil {
		err = routable(r.env.Inventory.Snapshot(), r.observer.clusterCIDR)
	}
	if err != nil {
		if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot check the pod routes")
		}
		r.publish(nil, err)
		if errors.Is(err, ErrUnroutable) {
			return nil
		}
		return err
	}

	if r.env.Repair != controller.Report {
		r.retries.Written.Repeat(ctx, r.env.Applier)
	}
	var current routing
	result := r.retries.Converge(ctx, r.env.Applier, r.env.Inventory.Timing, plan.Work{
		Plan: func() plan.Plan {
			current = planRouting(r.observer.view(all))
			return current.Plan
		},
		Refresh: func(ctx context.Context) error {
			latest := r.nodes()
			if err := r.observer.look(ctx, latest, 0); err != nil {
				return err // No new plan follows, so a Node that has just come must get no verdict.
			}
			all = latest
			return nil
		},
		Hold: r.env.Repair.Holds,
		Done: func(batch plan.Batch) {
			if batch[0].Repair {
				r.env.Journal.Repaired(nodes.Reference(current.waiting[batch[0].Key()][0]), batch)
			}
		},
	})
	if err := result.Err(); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot complete the pod routes")
	}
	r.wrote, trouble = len(result.Done) > 0, result.ReadErr
	for _, failure := range result.Failed {
		if outscale.IsRetryable(failure) {
			trouble = failure
		}
	}
	problems := problemsOf(current, result)
	for _, problem := range problems {
		if errors.Is(problem, errUnsettled) {
			trouble = problem
		}
	}
	r.conclude(r.observer.view(all), all, problems)
	r.warnOfKept(current.kept)
	return trouble
}

// warnOfKept says once that routes outlive the last Node. With no Node to carry the event, kube-system does.
func (r *Routes) warnOfKept(kept []cluster.VMID) {
	if news := r.keeping.Update(len(kept) > 0); len(kept) > 0 && len(news) > 0 {
		subject := &v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: metav1.NamespaceSystem}
		r.env.Events.Eventf(subject, v1.EventTypeWarning, reasonNoNodes,
			"No Node is left, but the VMs %s still run, so the routes to their pods are kept; restart their kubelets to register them again",
			cluster.Join(kept))
	}
}

// problemsOf returns, by name, the first thing that each Node still lacks.
func problemsOf(left routing, result plan.Result) map[string]error {
	causes := map[plan.Key]error{}
	for _, step := range result.Held {
		causes[step.Key()] = fmt.Errorf("%s; would %s, but --drift-repair is report", step.Why, step)
	}
	for _, failure := range result.Failed {
		causes[failure.Key()] = failure
		if create, ok := failure.Change.(plan.CreateRoute); ok && outscale.ClassOf(failure.Err) == outscale.Quota {
			causes[failure.Key()] = tableFullError{create, failure.Err}
		}
	}
	for _, step := range left.Steps {
		cause := causes[step.Key()]
		if cause == nil {
			cause = errors.Join(errors.New(step.Why), result.ReadErr)
		}
		for _, node := range left.waiting[step.Key()] {
			if left.problems[node.Name] == nil {
				left.problems[node.Name] = cause
			}
		}
	}
	return left.problems
}

type tableFullError struct {
	plan.CreateRoute
	cause error
}

func (e tableFullError) Error() string {
	return fmt.Sprintf("route table %s has reached the quota of routes per route table, so it cannot take %s (%v)", e.Table, e.Route.Destination, e.cause)
}

// conclude reports each problem once. A Node that was routed stays available whatever breaks later:
// the condition taints it, and one damaged table would otherwise stop scheduling in the whole cluster.
func (r *Routes) conclude(v view, all []*v1.Node, problems map[string]error) {
	verdicts, routed := map[string]verdict{}, sets.New[types.UID]()
	var current []nodeProblem
	for _, node := range all {
		if len(node.Spec.PodCIDRs) == 0 {
			continue
		}
		problem := problems[node.Name]
		if problem != nil {
			current = append(current, nodeProblem{node.UID, problem.Error()})
			reason := reasonNotRouted
			if _, ok := errors.AsType[tableFullError](problem); ok {
				reason = reasonTableFull
			}
			if !r.reported.Has(current[len(current)-1]) {
				r.env.Events.Event(nodes.Reference(node), v1.EventTypeWarning, reason, problem.Error())
			}
		}
		if problem == nil || v.wasRouted(node) {
			routed.Insert(node.UID)
			problem = nil
		}
		verdicts[node.Name] = verdict{node.UID, node.Spec.PodCIDRs, problem}
	}
	r.observer.routed = routed
	r.reported.Update(current...)
	r.publish(verdicts, nil)
}

func (r *Routes) outcome() *outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *Routes) publish(verdicts map[string]verdict, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.latest.superseded)
	r.latest = &outcome{verdicts: verdicts, err: err, superseded: make(chan struct{})}
}
