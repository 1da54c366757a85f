package loadbalancer

import (
	"context"
	"net/netip"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// Controller implements cloudprovider.LoadBalancer.
//
// Run drives it from a watch on Services and Nodes and from a sweep of the cloud. Upstream's service controller can
// drive it instead, through the interface. Both run the same sync.
type Controller struct {
	env         controller.Env
	options     Options
	services    corelisters.ServiceLister
	nodes       *nodeWatch
	endpoints   *endpointWatch
	secrets     *secretWatch
	requests    requestCache
	slots       slots
	collections chan struct{}
	synced      []cache.InformerSynced
	started     time.Time

	mu sync.Mutex
	// queue is nil until Run, as upstream's controller has its own.
	queue     workqueue.TypedDelayingInterface[cluster.OwnerID]
	balancers map[cluster.OwnerID]*balancer
	members   map[types.UID]*member
	// finalized has the last copy of each Service that was let go, since the watch may still deliver older ones.
	finalized map[types.UID]*v1.Service
	nodePorts planner.PortRange
	// releasedAt is when a Service last let go of an address.
	releasedAt time.Time
	// newcomers holds a token for each sync of a balancer that serves nobody yet, so that some workers stay free.
	newcomers chan struct{}
	// missingActions are the actions that the EIM policy was found to lack.
	missingActions kube.Reported[outscale.Action]
}

// New returns a controller. Call it before the informers start.
func New(env controller.Env, options Options) *Controller {
	registerMetrics()
	options.ReportOnly = env.Repair == controller.Report
	services, nodes := env.Informers.Core().V1().Services(), env.Informers.Core().V1().Nodes()
	c := &Controller{
		env: env, options: options, services: services.Lister(), started: time.Now(), balancers: map[cluster.OwnerID]*balancer{},
		members: map[types.UID]*member{}, finalized: map[types.UID]*v1.Service{}, collections: make(chan struct{}, 1),
	}
	c.endpoints = newEndpointWatch(env.Informers, c.endpointsChanged)
	c.secrets = newSecretWatch(env.Kube, options.SecretNamespaces, c.enqueueAll)
	c.nodes = newNodeWatch(nodes.Lister(), env.Inventory, c.enqueueAll)
	nodeHandler, err := nodes.Informer().AddEventHandler(c.nodes)
	utilruntime.Must(err) // It fails only on an informer that has stopped.
	c.synced = []cache.InformerSynced{services.Informer().HasSynced, nodeHandler.HasSynced}
	return c
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	c.mu.Lock()
	c.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[cluster.OwnerID]{Name: "osc_load_balancer"})
	c.newcomers = make(chan struct{}, max(1, workers*7/8))
	c.mu.Unlock()
	var loops sync.WaitGroup
	defer loops.Wait()
	defer c.queue.ShutDown()
	handler, err := c.env.Informers.Core().V1().Services().Informer().AddEventHandler(serviceHandler{c})
	if err != nil || !cache.WaitForCacheSync(ctx.Done(), append(c.synced, handler.HasSynced)...) {
		return
	}
	c.secrets.start(ctx)
	// Work waits only briefly for the quotas.
	brief, cancel := context.WithTimeout(ctx, c.env.Inventory.Timing.Recent())
	c.readAccount(brief)
	cancel()
	for range workers {
		loops.Go(func() { c.work(ctx) })
	}
	lastSweep.WithLabelValues().SetToCurrentTime()
	loops.Go(func() {
		c.env.Every(ctx, c.env.Inventory.Timing.Period, "the sweep", c.sweep)
	})
	loops.Go(func() { c.collectAfterSweeps(ctx) })
	loops.Go(func() { c.followAccount(ctx) })
	loops.Go(func() { c.pollDetails(ctx) })
	<-ctx.Done()
}

func (c *Controller) work(ctx context.Context) {
	for {
		owner, shutDown := c.queue.Get()
		if shutDown {
			return
		}
		if ctx.Err() == nil {
			if retryAt := c.reconcile(ctx, owner); !retryAt.IsZero() {
				c.queue.AddAfter(owner, max(time.Until(retryAt), time.Millisecond))
			}
		}
		c.queue.Done(owner)
	}
}

// reconcile syncs one balancer, and returns when to come back if that is before the next sweep.
func (c *Controller) reconcile(ctx context.Context, owner cluster.OwnerID) (retryAt time.Time) {
	c.mu.Lock()
	b := c.balancers[owner]
	isNew := b != nil && b.isNewLocked(c.options)
	c.mu.Unlock()
	if b == nil {
		return time.Time{}
	}
	if isNew {
		select {
		case c.newcomers <- struct{}{}:
			defer func() { <-c.newcomers }()
			ctx = outscale.WithPriority(ctx, outscale.NewService)
		default:
			return time.Now().Add(c.env.Inventory.Timing.Spacing() / 4)
		}
	}
	return c.sync(ctx, b).retryAt
}

// isNewLocked reports whether no client depends on a balancer yet, and no Service waits for its deletion.
func (b *balancer) isNewLocked(options Options) bool {
	for _, m := range b.members {
		if len(m.watched.Status.LoadBalancer.Ingress) > 0 || !options.wants(m.watched.Service) {
			return false
		}
	}
	return true
}

// released wakes the Services that may be waiting for a name, an address, an LBU or room in a quota.
func (c *Controller) released(pins []netip.Addr) {
	if len(pins) > 0 {
		c.mu.Lock()
		c.releasedAt = time.Now()
		c.mu.Unlock()
	}
	c.enqueueAll()
}

func (c *Controller) enqueueAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for owner := range c.balancers {
		c.enqueueLocked(owner)
	}
}

func (c *Controller) enqueue(owner cluster.OwnerID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enqueueLocked(owner)
}

func (c *Controller) enqueueLocked(owner cluster.OwnerID) {
	if c.queue != nil {
		c.queue.Add(owner)
	}
}
