package routes

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// The reasons of the NetworkUnavailable condition are those of the upstream route controller.
const (
	reasonRouted  = "RouteCreated"
	reasonNoRoute = "NoRouteCreated"
)

// conditionWriters keeps a write that hangs from holding up the other Nodes.
const conditionWriters = 16

// status is what one reconcile found.
type status struct {
	// nodes has, by name, each Node that had pod CIDRs.
	nodes map[string]nodeStatus
	// err is why the routes could not be checked.
	err error
	// superseded is closed when there is a newer status.
	superseded chan struct{}
}

type nodeStatus struct {
	uid      types.UID
	podCIDRs []string
	// err is why the Node should not get pods yet.
	err error
}

func (r *Routes) latestStatus() *status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *Routes) publish(nodes map[string]nodeStatus, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.latest.superseded)
	r.latest = &status{nodes: nodes, err: err, superseded: make(chan struct{})}
}

// KeepConditions sets NetworkUnavailable on each Node after each reconcile, and again once a period, until ctx ends.
// It never calls the cloud, and writes only the conditions that change.
func (r *Routes) KeepConditions(ctx context.Context, period time.Duration) {
	for {
		latest := r.latestStatus()
		nodes := kube.All(r.lister)
		workqueue.ParallelizeUntil(ctx, conditionWriters, len(nodes), func(i int) {
			found, ok := latest.nodes[nodes[i].Name]
			if ok && found.uid == nodes[i].UID {
				r.setCondition(ctx, nodes[i], found.err)
			}
		})
		select {
		case <-ctx.Done():
			return
		case <-latest.superseded:
		case <-time.After(max(period, r.env.Inventory.Timing.Spacing())):
		}
	}
}

func hasCondition(node *v1.Node, status v1.ConditionStatus, reason string) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeNetworkUnavailable && c.Status == status && c.Reason == reason
	})
}

func conditionFor(problem error) v1.NodeCondition {
	if problem != nil {
		return v1.NodeCondition{
			Status:  v1.ConditionTrue,
			Reason:  reasonNoRoute,
			Message: "The Node's pod CIDR is not routed; its events say why",
		}
	}
	return v1.NodeCondition{Status: v1.ConditionFalse, Reason: reasonRouted, Message: "The Node's pod CIDR is routed"}
}

func (r *Routes) setCondition(ctx context.Context, node *v1.Node, problem error) {
	condition := conditionFor(problem)
	if hasCondition(node, condition.Status, condition.Reason) {
		return
	}
	condition.Type = v1.NodeNetworkUnavailable
	condition.LastTransitionTime = metav1.Now()
	err := kube.SetNodeCondition(ctx, r.env.Kube, node, kube.AnyVersion, condition)
	logger := klog.FromContext(ctx).WithValues("node", node.Name)
	switch {
	case apierrors.IsNotFound(err):
		// The Node was deleted meanwhile.
	case err != nil:
		logger.Error(err, "Cannot set the NetworkUnavailable condition; it will be tried again")
	case problem != nil:
		message := "The Node gets no pods until it is routed: " + problem.Error()
		r.env.Events.Event(kube.Reference(node), v1.EventTypeWarning, reasonWaiting, message)
	default:
		logger.Info("The pods of the node are routed")
	}
}
