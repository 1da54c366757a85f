package routes

import (
	"context"
	"math"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// Routes is the controller of the pod routes. It also implements cloudprovider.Routes.
type Routes struct {
	env         controller.Env
	clusterCIDR netip.Prefix
	lister      corelisters.NodeLister
	observer    *observer
	wake        chan struct{}

	// Only the loop uses these.
	retries change.Retries
	// readBackoff paces the reconciles that wait for a read to succeed, or to show something.
	readBackoff      change.Backoff
	routed           routedNodes
	reportedProblems kube.Reported[nodeProblem]
	reportedNoNodes  bool

	mu     sync.Mutex
	latest *status
}

// New returns the controller for an IPv4 cluster CIDR. It does nothing until Start.
func New(env controller.Env, clusterCIDR netip.Prefix) *Routes {
	return &Routes{
		env:         env,
		clusterCIDR: clusterCIDR,
		lister:      env.Informers.Core().V1().Nodes().Lister(),
		observer:    &observer{inv: env.Inventory},
		wake:        make(chan struct{}, 1),
		latest:      &status{superseded: make(chan struct{})},
	}
}

// Start keeps the routes right until ctx ends. It does not block.
func (r *Routes) Start(ctx context.Context) {
	informer := r.env.Informers.Core().V1().Nodes().Informer()
	// This fails only on an informer that has stopped, and then there is nothing left to do.
	_, _ = informer.AddEventHandler(r.nodeHandler())
	go func() {
		// With a partial list of Nodes, the routes of the others would look unused.
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			r.run(ctx)
		}
	}()
}

func (r *Routes) nodeHandler() cache.ResourceEventHandler {
	// The routes of a deleted Node are kept for a moment. This timer, which starts idle, comes back for them.
	afterDeletion := time.AfterFunc(math.MaxInt64, r.trigger)
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(node any, isInInitialList bool) {
			if !isInInitialList && len(node.(*v1.Node).Spec.PodCIDRs) > 0 {
				r.trigger()
			}
		},
		UpdateFunc: func(before, after any) {
			if needsNewRoutes(before.(*v1.Node), after.(*v1.Node)) {
				r.trigger()
			}
		},
		DeleteFunc: func(any) {
			r.observer.nodeDeletedAt.Store(new(time.Now()))
			afterDeletion.Reset(r.observer.deletionWindow())
			r.trigger()
		},
	}
}

func needsNewRoutes(before, after *v1.Node) bool {
	if len(after.Spec.PodCIDRs) == 0 {
		return false
	}
	isOtherMachine := before.UID != after.UID || before.Spec.ProviderID != after.Spec.ProviderID
	return isOtherMachine || len(before.Spec.PodCIDRs) == 0
}

func (r *Routes) trigger() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// run reconciles when a Node comes or goes, and when the last reconcile asked for it.
func (r *Routes) run(ctx context.Context) {
	freshness := inventory.Periodic
	for {
		var delay time.Duration
		r.env.Watchdog.Watch(ctx, "pod routes", func(ctx context.Context) { delay = r.reconcile(ctx, freshness) })

		// A reconcile that comes back early does so to see a change, which the reads of other loops would not show.
		freshness = inventory.Periodic
		if delay < r.env.Inventory.Timing.Period {
			freshness = inventory.Fresh
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
			r.readBackoff = change.Backoff{}
		case <-time.After(delay):
		}
	}
}
