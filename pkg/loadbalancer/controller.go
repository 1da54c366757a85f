// Package loadbalancer gives each LoadBalancer Service its LBUs, and keeps them right.
//
// It watches Services, Nodes, endpoints and Secrets, sweeps the cloud, and queues the balancers that these concern.
// Start reading at reconcile.go, which names every stage. The packages below this one are the pure stages.
package loadbalancer

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Options are the settings that apply to every Service.
type Options = build.Options

// ParseTags checks the value of --extra-loadbalancer-tags.
func ParseTags(flag map[string]string) (cluster.Tags, error) { return build.ParseTags(flag) }

// Controller keeps the load balancers of Services.
type Controller struct {
	env       controller.Env
	options   Options
	services  *serviceCache
	observer  *observer
	nodes     *nodeWatch
	secrets   *secretWatch
	gauges    serviceGauges
	endpoints *endpointWatch

	// queue returns the queue of owners. It is made on first use, since it starts goroutines that only Run stops.
	queue func() *ownerQueue
	// newBalancers has a token for each reconcile of a balancer that serves nobody yet, so that some workers stay free.
	newBalancers chan struct{}
	// collections wakes the collector.
	collections chan struct{}

	quota  lbuQuota
	memory memory
}

// New returns a controller. Call it before the informers start, and then call Run.
func New(env controller.Env, options Options) *Controller {
	registerMetrics()
	options.ReportOnly = env.Repair == controller.Report
	c := &Controller{env: env, options: options, collections: make(chan struct{}, 1)}
	c.queue = sync.OnceValue(newOwnerQueue)

	core := env.Informers.Core().V1()
	c.services = newServiceCache(core.Services().Informer(), options)
	c.nodes = newNodeWatch(core.Nodes().Lister(), env.Inventory, options, c.enqueueAll)
	c.secrets = newSecretWatch(env.Kube, options.SecretNamespaces, c.enqueueAll)
	c.endpoints = newEndpointWatch(env.Informers)

	c.observer = &observer{
		inv:     env.Inventory,
		options: options,
		cluster: watchedCluster{c.services, c.nodes, c.endpoints, c.secrets, &c.memory},
		monitor: health.NewMonitor(env.Inventory, time.Now()),
	}
	return c
}

// watch adds the handlers to the informers, and reports whether each has seen its first list. A reconcile that came
// earlier could take a Node or an endpoint for missing.
func (c *Controller) watch(ctx context.Context) bool {
	core := c.env.Informers.Core().V1()
	handlers := map[cache.SharedIndexInformer]cache.ResourceEventHandler{
		core.Services().Informer(): c.serviceHandler(),
		core.Nodes().Informer():    c.nodes,
		c.endpoints.informer:       endpointHandler(c.endpointsChanged),
	}
	var synced []cache.InformerSynced
	for informer, handler := range handlers {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			// The informer has stopped, so the process is ending.
			return false
		}
		synced = append(synced, registration.HasSynced)
	}
	return cache.WaitForCacheSync(ctx.Done(), synced...)
}

// Run works until ctx ends. It has the given number of workers for routine work, and as many again for edits.
func (c *Controller) Run(ctx context.Context, workers int) {
	var loops sync.WaitGroup
	defer loops.Wait()
	defer c.queue().ShutDown()
	if !c.watch(ctx) {
		return
	}
	c.secrets.start(ctx)
	// The first reconciles do better with the quotas and the routes, but can do without.
	brief, cancel := context.WithTimeout(ctx, c.env.Inventory.Timing.Recent())
	c.readAccount(brief)
	cancel()
	c.followRoutes(ctx)

	c.newBalancers = make(chan struct{}, max(1, workers*7/8))
	loops.Go(func() { c.dispatch(ctx, workers) })
	lastSweep.WithLabelValues().SetToCurrentTime()
	loops.Go(func() { c.env.Every(ctx, c.env.Inventory.Timing.Period, "the sweep", c.sweep) })
	loops.Go(func() { c.collectAfterSweeps(ctx) })
	loops.Go(func() { c.followAccount(ctx) })
	// Beside another controller, the LBUs are not all ours to empty, and a canary may not write to Nodes.
	if !c.options.ClassOnly {
		loops.Go(func() { newRemovalReporter(c).run(ctx) })
	}
	if c.options.DefaultCheck == model.UndecidedCheck && c.env.NodeTransport != nil {
		loops.Go(func() { c.env.Every(ctx, 2*c.env.Inventory.Timing.Spacing(), "the survey", c.surveyKubeProxy) })
	}
	// The monitor may read for every LBU at once, which must keep neither edits nor links waiting.
	routine := outscale.WithPriority(ctx, outscale.Routine)
	loops.Go(func() { c.observer.monitor.Run(routine, c.env.Watchdog, c.queue().Add) })
	<-ctx.Done()
}

// dispatch starts a worker for each owner that the queue hands out. It returns once all of them have ended.
func (c *Controller) dispatch(ctx context.Context, workers int) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		owner, isShutDown := c.queue().next(workers)
		if isShutDown || ctx.Err() != nil {
			return
		}
		running.Go(func() { c.work(ctx, owner) })
	}
}

// work reconciles one balancer.
func (c *Controller) work(ctx context.Context, owner cluster.OwnerID) {
	defer c.queue().Done(owner)
	c.env.Watchdog.Watch(ctx, "the reconcile of "+string(owner), func(ctx context.Context) {
		comeBackAt, isUnfinished := c.process(ctx, owner)
		c.comeBack(owner, comeBackAt, isUnfinished)
	})
}

// comeBack queues an owner again, unless the time is zero. An edit stays ahead of routine work until it is finished.
func (c *Controller) comeBack(owner cluster.OwnerID, at time.Time, isUnfinished bool) {
	if at.IsZero() {
		return
	}
	delay := max(time.Until(at), time.Millisecond)
	if isUnfinished && c.queue().hasEdit(owner) {
		c.queue().addEditAfter(owner, delay)
	} else {
		c.queue().AddAfter(owner, delay)
	}
}

// process gathers the Services of an owner and reconciles them. It returns when to come back, or the zero time if the
// next sweep is soon enough, and whether something that was asked for has yet to be applied.
func (c *Controller) process(ctx context.Context, owner cluster.OwnerID) (comeBackAt time.Time, isUnfinished bool) {
	r, comeBackAt := c.claimServices(ctx, owner)
	if r == nil {
		return comeBackAt, true
	}
	defer r.releaseServices()
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("service", r.group.Owner.String()))

	priority := outscale.Routine
	if r.servesNobodyYet() && !c.queue().hasEdit(owner) {
		select {
		case c.newBalancers <- struct{}{}:
			defer func() { <-c.newBalancers }()
			priority = outscale.NewService
		default:
			return time.Now().Add(c.env.Inventory.Timing.Spacing() / 4), true
		}
	}
	// An edit that comes later must wait for this reconcile to end, so it raises the calls that are left.
	ctx = outscale.WithPriorityFunc(ctx, func() outscale.Priority {
		if c.queue().hasEdit(owner) {
			return outscale.Traffic
		}
		return priority
	})
	comeBackAt = r.reconcile(ctx)
	return comeBackAt, r.isUnfinished()
}

// isUnfinished reports whether an edit or a deletion has yet to be applied in full.
func (r *reconciliation) isUnfinished() bool {
	for _, member := range r.members {
		if member.phase != idle {
			return true
		}
	}
	return r.hasUnreadEdit
}

func (c *Controller) enqueueAll() {
	for _, owner := range c.services.owners() {
		c.queue().Add(owner)
	}
}

// sweep reads the cloud once, and has every balancer reconciled against that. One that matches costs no call.
func (c *Controller) sweep(ctx context.Context) {
	inv := c.env.Inventory
	// This tells the inventory which VMs the read must account for.
	c.nodes.current(inv.Snapshot())

	began := time.Now()
	reported := false
	// Trying twice a period leaves time to act within one period of the API's recovery.
	err := wait.PollUntilContextCancel(ctx, inv.Timing.Period/2, true, func(ctx context.Context) (bool, error) {
		err := inv.Read(ctx, inventory.Core, inventory.VeryRecent)
		if err == nil || ctx.Err() != nil {
			return err == nil, nil
		}
		klog.FromContext(ctx).Error(err, "Cannot read the cloud, so drift goes unseen for now")
		if !reported && time.Since(began) >= controller.Unrefreshed-inv.Timing.Period {
			// Each reconcile then fails to read too, and says so in the conditions.
			c.enqueueAll()
			reported = true
		}
		return false, nil
	})
	if err != nil {
		return
	}
	lastSweep.WithLabelValues().SetToCurrentTime()
	c.followRoutes(ctx)
	c.enqueueAll()
	c.collectSoon()
}

// surveyKubeProxy decides the default check. It is repeated often, so that the LBUs have another check before they
// fail every node of a cluster whose kube-proxy was removed.
func (c *Controller) surveyKubeProxy(ctx context.Context) {
	nodes := c.nodes.current(c.env.Inventory.Snapshot())
	if c.observer.kubeProxy.Ask(ctx, c.env.NodeTransport, nodes) {
		c.enqueueAll()
	}
}
