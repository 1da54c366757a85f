package routes

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/kube"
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

func hasCondition(node *v1.Node, status v1.ConditionStatus, reason string) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeNetworkUnavailable && c.Status == status && c.Reason == reason
	})
}

func (r *Routes) setCondition(ctx context.Context, node *v1.Node, problem error) {
	status, reason, message := v1.ConditionFalse, reasonRouted, "The Node's pod CIDR is routed"
	if problem != nil {
		status, reason, message = v1.ConditionTrue, reasonNoRoute, "The Node's pod CIDR is not routed; its events say why"
	}
	if hasCondition(node, status, reason) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	condition := applycore.NodeCondition().WithType(v1.NodeNetworkUnavailable).WithStatus(status).WithReason(reason).WithMessage(message).
		WithLastHeartbeatTime(metav1.Now()).WithLastTransitionTime(metav1.Now())
	// The UID keeps the verdict off a replacement with the same name.
	patch, err := json.Marshal(new(applycore.NodeApplyConfiguration).WithUID(node.UID).WithStatus(applycore.NodeStatus().WithConditions(condition)))
	if err == nil {
		_, err = r.env.Kube.CoreV1().Nodes().PatchStatus(ctx, node.Name, patch)
	}
	switch logger := klog.FromContext(ctx).WithValues("node", node.Name); {
	case apierrors.IsNotFound(err):
	case err != nil:
		logger.Error(err, "Cannot set the NetworkUnavailable condition; it will be tried again")
	case problem != nil:
		r.env.Events.Event(kube.Reference(node), v1.EventTypeWarning, reasonWaiting, "The Node gets no pods until it is routed: "+problem.Error())
	default:
		logger.Info("The pods of the node are routed")
	}
}
