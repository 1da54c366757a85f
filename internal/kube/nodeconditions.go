package kube

import (
	"context"
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
)

// RemovedFromLoadBalancers is the Node condition that is true once a leaving node may be switched off.
const RemovedFromLoadBalancers v1.NodeConditionType = "RemovedFromLoadBalancers"

// AnyVersion lets SetNodeCondition write to a Node that has changed since it was read.
const AnyVersion = ""

// NodeCondition returns a condition of a Node, or the zero condition.
func NodeCondition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind })
	if i < 0 {
		return v1.NodeCondition{}
	}
	return node.Status.Conditions[i]
}

// SetNodeCondition writes one condition of a Node, provided that the Node still has the given resource version.
func SetNodeCondition(
	ctx context.Context, kube kubernetes.Interface, node *v1.Node, version string, condition v1.NodeCondition,
) error {
	config := applycore.NodeCondition().
		WithType(condition.Type).
		WithStatus(condition.Status).
		WithReason(condition.Reason).
		WithMessage(condition.Message).
		WithLastHeartbeatTime(metav1.Now()).
		WithLastTransitionTime(condition.LastTransitionTime)
	// The UID keeps the condition off a replacement with the same name.
	change := new(applycore.NodeApplyConfiguration).
		WithUID(node.UID).
		WithStatus(applycore.NodeStatus().WithConditions(config))
	if version != AnyVersion {
		change.WithResourceVersion(version)
	}
	patch, err := json.Marshal(change)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err = kube.CoreV1().Nodes().PatchStatus(ctx, node.Name, patch)
	return err
}
