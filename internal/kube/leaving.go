package kube

import v1 "k8s.io/api/core/v1"

// The taints with which autoscalers mark a Node that they are about to remove.
const (
	clusterAutoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	karpenterTaint         = "karpenter.sh/disrupted"
	// karpenterBetaTaint is what Karpenter wrote before its release 1.0.
	karpenterBetaTaint = "karpenter.sh/disruption"
)

// IsLeaving reports whether a Node is about to be switched off. It is cordoned, an autoscaler has tainted it, or it is
// deleted and a finalizer holds it.
func IsLeaving(node *v1.Node) bool { return node.Spec.Unschedulable || IsBeingRemoved(node) }

// IsBeingRemoved reports whether a Node is leaving for good, which a cordon alone does not say.
func IsBeingRemoved(node *v1.Node) bool {
	if node.DeletionTimestamp != nil {
		return true
	}
	return HasTaint(node, clusterAutoscalerTaint) ||
		HasTaint(node, karpenterTaint) || HasTaint(node, karpenterBetaTaint)
}
