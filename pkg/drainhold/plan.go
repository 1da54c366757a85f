package drainhold

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

const (
	// karpenterLabel is on the Nodes that Karpenter made.
	karpenterLabel = "karpenter.sh/nodepool"
	// retryAfter is the age at which a pod that has ended is replaced. A full node refuses every pod at once.
	retryAfter = 5 * time.Minute
)

// plan is what brings the pods in line with the Nodes.
type plan struct {
	// replicas leaves the Deployment no pod that waits for a node. A ReplicaSet that shrinks deletes those first, so a
	// pod that is on a node never goes for that reason.
	replicas int32
	bindings []binding
	// deletions are done with no grace period.
	deletions []*v1.Pod
	// waiting says that a pod has ended, and is too young to be replaced.
	waiting bool
}

// binding puts a pod on a node.
type binding struct {
	pod  *v1.Pod
	node string
}

// newPlan is pure. A node gets its next pod only once the last one is gone.
func newPlan(nodes []*v1.Node, pods []v1.Pod, now time.Time) plan {
	byName := map[string]*v1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}

	var p plan
	var unbound []*v1.Pod
	occupied := map[string]bool{}
	for i := range pods {
		pod := &pods[i]
		if pod.Spec.NodeName == "" {
			unbound = append(unbound, pod)
			continue
		}
		occupied[pod.Spec.NodeName] = true
		switch {
		case mustGo(pod, byName[pod.Spec.NodeName], now):
			p.deletions = append(p.deletions, pod)
		case hasEnded(pod):
			p.waiting = true
		}
		if pod.DeletionTimestamp == nil && !hasEnded(pod) {
			p.replicas++
		}
	}

	for _, node := range slices.SortedFunc(slices.Values(nodes), kube.NewestFirst) {
		if occupied[node.Name] || !needsPod(node) {
			continue
		}
		p.replicas++
		if len(unbound) > 0 {
			p.bindings = append(p.bindings, binding{pod: unbound[0], node: node.Name})
			unbound = unbound[1:]
		}
	}
	return p
}

// needsPod leaves out a leaving node, because Cluster API would evict one new pod after another and never finish.
// It leaves out Karpenter's nodes, because Karpenter would never find them empty.
func needsPod(node *v1.Node) bool {
	_, isKarpenters := node.Labels[karpenterLabel]
	return kube.IsReady(node) && !kube.IsLeaving(node) && !isKarpenters
}

// mustGo reports whether a pod is to be deleted at once. The node is nil if it does not exist.
func mustGo(pod *v1.Pod, node *v1.Node, now time.Time) bool {
	switch {
	case node == nil || !kube.IsReady(node):
		// A dead kubelet would never end the pod, and a drain would wait for ever.
		return true
	case hasEnded(pod):
		return now.Sub(pod.CreationTimestamp.Time) >= retryAfter
	default:
		return pod.DeletionTimestamp != nil && !mustWait(node)
	}
}

// mustWait reports whether a node is about to be switched off while an LBU may still send it requests.
func mustWait(node *v1.Node) bool {
	return kube.IsLeaving(node) && kube.NodeCondition(node, kube.RemovedFromLoadBalancers).Status != v1.ConditionTrue
}

func hasEnded(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodFailed || pod.Status.Phase == v1.PodSucceeded
}
