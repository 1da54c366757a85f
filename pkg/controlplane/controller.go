package controlplane

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ControllerName is the name of this controller in --controllers and /healthz.
const ControllerName = "kube-api-endpoint-controller"

// Start keeps the endpoint until ctx ends. It does not block. Probes use the CA and the token of client.
func Start(ctx context.Context, env controller.Env, options Options, creds Credentials) {
	go newController(env, options, newMonitor(creds)).run(ctx)
}

// endpointController runs the reconciler in the leader, and shows its results in Kubernetes.
type endpointController struct {
	env        controller.Env
	reconciler *reconciler
	service    *statusService
	synced     []cache.InformerSynced
	// leavingChanged fires when a Node begins or ceases to leave.
	leavingChanged <-chan struct{}
}

func newController(env controller.Env, options Options, monitor *monitor) *endpointController {
	core := env.Informers.Core().V1()
	nodes := core.Nodes().Lister()
	nodesSynced := core.Nodes().Informer().HasSynced
	listNodes := func() ([]*v1.Node, bool) {
		// Ask this first. Otherwise the cache could sync in between, and an incomplete list would count as complete.
		listed := nodesSynced()
		return kube.All(nodes), listed
	}
	return &endpointController{
		env:            env,
		reconciler:     newReconciler(newObserver(env.Inventory, options, listNodes), monitor, env.Applier, env.Repair),
		service:        newStatusService(env),
		synced:         []cache.InformerSynced{nodesSynced, core.Services().Informer().HasSynced},
		leavingChanged: watchLeaving(core.Nodes().Informer()),
	}
}

// watchLeaving lets a reconcile start at once, because Cluster API removes a control plane's etcd member within seconds
// of the cordon. It ignores workers, since each reconcile probes, and failed probes are counted.
func watchLeaving(nodes cache.SharedIndexInformer) <-chan struct{} {
	changed := make(chan struct{}, 1)
	onUpdate := func(before, after any) {
		node := after.(*v1.Node)
		if !isControlPlaneNode(node) || kube.IsLeaving(node) == kube.IsLeaving(before.(*v1.Node)) {
			return
		}
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	// This fails only if the informer has stopped.
	_, _ = nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate})
	return changed
}

func (c *endpointController) run(ctx context.Context) {
	synced := c.waitBrieflyForKubernetes(ctx)
	if !c.waitForEndpoint(ctx) {
		return
	}
	if synced {
		c.service.ensureExists(ctx)
	}
	go c.service.run(ctx)

	for ctx.Err() == nil {
		var comeBackAt time.Time
		c.env.Watchdog.Watch(ctx, ControllerName, func(ctx context.Context) {
			var latest result
			latest, comeBackAt = c.reconciler.reconcile(ctx)
			c.publish(latest)
		})
		sleepUntil(ctx, comeBackAt, c.leavingChanged)
	}
}

// waitBrieflyForKubernetes gives up soon, because a broken endpoint may be why the API server does not answer.
func (c *endpointController) waitBrieflyForKubernetes(ctx context.Context) (synced bool) {
	ctx, cancel := context.WithTimeout(ctx, controller.BriefReadWait)
	defer cancel()
	return cache.WaitForCacheSync(ctx.Done(), c.synced...)
}

// waitForEndpoint keeps the default silent in a cluster that Cluster API did not make. It shares the sweep's read of
// the LBUs, and does nothing else. It returns false if ctx ends first.
//
// The status Service shows that there has been an endpoint. Its absence is then a fault, which must be reported.
func (c *endpointController) waitForEndpoint(ctx context.Context) bool {
	inv := c.env.Inventory
	mustWait := func() bool { return c.reconciler.options.HasNothingToKeep(inv.Snapshot()) && !c.service.exists() }
	for mustWait() && ctx.Err() == nil {
		// The other loops report a cloud that cannot be read.
		_ = inv.Read(outscale.WithoutRetries(ctx), inventory.LBUs, inventory.Periodic)
		pause := inv.Timing.Period
		if inv.Snapshot().LBUs == nil {
			pause = c.reconciler.interval()
		}
		if mustWait() {
			sleepUntil(ctx, time.Now().Add(pause), nil)
		}
	}
	return ctx.Err() == nil
}

// publish records the events of a reconcile, and hands its status to the goroutine that writes it.
func (c *endpointController) publish(latest result) {
	subject := c.service.lastWritten.Load()
	for _, batch := range latest.outcome.Done {
		c.env.Journal.Repaired(subject, batch)
	}
	for _, condition := range latest.changed {
		eventType := v1.EventTypeWarning
		if condition.Status == metav1.ConditionTrue {
			eventType = v1.EventTypeNormal
		}
		c.env.Events.Event(subject, eventType, condition.Reason, condition.Message)
	}
	c.service.enqueue(latest.status)
}
