// Package drainhold makes a drain wait until its node is out of every LBU.
//
// A drain waits for every pod but those of DaemonSets. So the chart ships a Deployment of small pods with a long
// preStop, which no scheduler places. This package puts one on each node, and deletes an evicted one as soon as its
// Node has the condition RemovedFromLoadBalancers. It can neither create a pod nor change what one runs. While it is
// down, the kubelet ends the hold after the preStop, and nothing puts a new pod on the node.
package drainhold

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

const (
	// ControllerName is its name in --controllers.
	ControllerName = "drain-hold-controller"

	// name is that of the Deployment, of the scheduler that its pods ask for, and of their label "app".
	name      = "osc-ccm-drain-hold"
	namespace = metav1.NamespaceSystem

	// settleTime gathers the events of a rollout into one reconcile, since each reconcile lists the pods.
	settleTime = 250 * time.Millisecond
	// retryPeriod is the longest wait while something is left to do.
	retryPeriod = time.Minute
)

type holder struct {
	client kubernetes.Interface
	nodes  corelisters.NodeLister
}

func selectPods(options *metav1.ListOptions) {
	options.LabelSelector = "app=" + name
	options.FieldSelector = "spec.schedulerName=" + name
}

// Start keeps the pods until ctx ends. It does not block.
func Start(ctx context.Context, env controller.Env) error {
	queue := workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, retryPeriod))
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(any) { queue.AddAfter(name, settleTime) }

	nodes := env.Informers.Core().V1().Nodes()
	_, nodesErr := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		DeleteFunc: enqueue,
		UpdateFunc: func(before, after any) {
			if changesPlan(before.(*v1.Node), after.(*v1.Node)) {
				enqueue(after)
			}
		},
	})
	pods := informers.NewSharedInformerFactoryWithOptions(env.Kube, 0,
		informers.WithNamespace(namespace), informers.WithTweakListOptions(selectPods))
	_, podsErr := pods.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		DeleteFunc: enqueue,
		UpdateFunc: func(_, after any) { enqueue(after) },
	})
	if err := errors.Join(nodesErr, podsErr); err != nil {
		return err
	}
	pods.Start(ctx.Done())

	h := holder{client: env.Kube, nodes: nodes.Lister()}
	go func() {
		if !cache.WaitForCacheSync(ctx.Done(), nodes.Informer().HasSynced) {
			return
		}
		for _, stopped := queue.Get(); !stopped; _, stopped = queue.Get() {
			env.Watchdog.Watch(ctx, ControllerName, func(ctx context.Context) { h.work(ctx, queue) })
			queue.Done(name)
		}
	}()
	return nil
}

// changesPlan reports whether a change of a Node can change the plan.
func changesPlan(before, after *v1.Node) bool {
	return kube.IsReady(before) != kube.IsReady(after) ||
		needsPod(before) != needsPod(after) ||
		mustWait(before) != mustWait(after)
}

func (h holder) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) {
	waiting, err := h.reconcile(ctx)
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot keep the pods that hold a drain, so a drain may end too early or "+
			"take 90 s; if this lasts, upgrade the whole chart or manifest, or remove --drain-hold", "deployment", name)
		queue.AddRateLimited(name)
		return
	}
	queue.Forget(name)
	if waiting {
		queue.AddAfter(name, retryPeriod)
	}
}

// reconcile lists the pods afresh, because a cache that lacks the last binding would give a node a second pod.
func (h holder) reconcile(ctx context.Context) (waiting bool, err error) {
	var options metav1.ListOptions
	selectPods(&options)
	pods, err := h.client.CoreV1().Pods(namespace).List(ctx, options)
	if err != nil {
		return false, err
	}
	p := newPlan(kube.All(h.nodes), pods.Items, time.Now())

	var errs []error
	for _, pod := range p.deletions {
		errs = append(errs, h.delete(ctx, pod))
	}
	for _, b := range p.bindings {
		errs = append(errs, h.bind(ctx, b))
	}
	errs = append(errs, h.scale(ctx, p.replicas))
	return p.waiting, errors.Join(errs...)
}

// delete reads the Node again, because the eviction of a pod can arrive before the cordon that came first.
func (h holder) delete(ctx context.Context, pod *v1.Pod) error {
	node, err := h.client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node = nil
	} else if err != nil {
		return err
	}
	if !mustGo(pod, node, time.Now()) {
		return nil
	}
	err = h.client.CoreV1().Pods(namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete the pod %s: %w", pod.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted the pod that holds a drain", "node", pod.Spec.NodeName, "pod", pod.Name)
	return nil
}

// bind accepts that the ReplicaSet has deleted the pod meanwhile. That event brings another reconcile.
func (h holder) bind(ctx context.Context, b binding) error {
	request := &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: b.pod.Name, UID: b.pod.UID},
		Target:     v1.ObjectReference{Kind: "Node", Name: b.node},
	}
	err := h.client.CoreV1().Pods(namespace).Bind(ctx, request, metav1.CreateOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("put the pod %s on the node %s: %w", b.pod.Name, b.node, err)
	}
	return nil
}

func (h holder) scale(ctx context.Context, replicas int32) error {
	deployments := h.client.AppsV1().Deployments(namespace)
	scale, err := deployments.GetScale(ctx, name, metav1.GetOptions{})
	if err != nil || scale.Spec.Replicas == replicas {
		return err
	}
	// With no version, a change of the Deployment's status is no conflict.
	scale.ResourceVersion = ""
	scale.Spec.Replicas = replicas
	_, err = deployments.UpdateScale(ctx, name, scale, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return err
}
