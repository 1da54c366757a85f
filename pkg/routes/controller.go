package routes

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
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
	reported kube.Reported[nodeProblem]
	keeping  kube.Reported[bool]
	// wrote is set if the latest pass changed the cloud.
	wrote bool

	mu     sync.Mutex
	latest *outcome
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

func (r *Routes) nodes() []*v1.Node { return kube.All(r.lister) }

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
	result := r.retries.Converge(ctx, r.env.Applier, r.env.Inventory.Timing, change.Work{
		Plan: func() change.Plan {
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
		Done: func(batch change.Batch) {
			if batch[0].Repair {
				r.env.Journal.Repaired(kube.Reference(current.waiting[batch[0].Key()][0]), batch)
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
