package routes

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
)

// The reasons of the NetworkUnavailable condition are the upstream controller's.
const (
	reasonRouted  = "RouteCreated"
	reasonNoRoute = "NoRouteCreated"
)

// conditionWriters keeps a write that hangs from holding up the other Nodes.
const conditionWriters = 16

// KeepConditions does the upstream controller's job until ctx ends: it sets NetworkUnavailable on each Node from the
// latest pass, and again once a period. It never calls the cloud, and is silent unless a condition changes.
func (r *Routes) KeepConditions(ctx context.Context, period time.Duration) {
	for {
		latest, all := r.outcome(), r.nodes()
		workqueue.ParallelizeUntil(ctx, conditionWriters, len(all), func(i int) {
			if v, ok := latest.verdicts[all[i].Name]; ok && v.uid == all[i].UID {
				r.setCondition(ctx, all[i], v.err)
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

func (r *Routes) setCondition(ctx context.Context, node *v1.Node, problem error) {
	want := v1.NodeCondition{
		Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: reasonRouted, Message: "The Node's pod CIDR is routed",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if problem != nil {
		want.Status, want.Reason, want.Message = v1.ConditionTrue, reasonNoRoute, "The Node's pod CIDR is not routed; its events say why"
	}
	if slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == want.Type && c.Status == want.Status && c.Reason == want.Reason
	}) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, controller.KubeTimeout)
	defer cancel()
	// The UID keeps the verdict off a replacement with the same name.
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": node.UID}, "status": map[string]any{"conditions": []v1.NodeCondition{want}},
	})
	if err == nil {
		_, err = r.env.Kube.CoreV1().Nodes().PatchStatus(ctx, node.Name, patch)
	}
	switch logger := klog.FromContext(ctx).WithValues("node", node.Name); {
	case apierrors.IsNotFound(err):
	case err != nil:
		logger.Error(err, "Cannot set the NetworkUnavailable condition; it will be tried again")
	case problem != nil:
		r.env.Events.Event(nodes.Reference(node), v1.EventTypeWarning, reasonWaiting, "The Node gets no pods until it is routed: "+problem.Error())
	default:
		logger.Info("The pods of the node are routed")
	}
}
