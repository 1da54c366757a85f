package drainhold

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/osc-ccm/osc-ccm/internal/kube"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// newNode returns the Ready Node "n", with the traits that some words name.
func newNode(traits string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}}
	node.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeReady, Status: v1.ConditionTrue},
		{Type: kube.RemovedFromLoadBalancers, Status: v1.ConditionFalse},
	}
	for trait := range strings.FieldsSeq(traits) {
		switch trait {
		case "cordoned":
			node.Spec.Unschedulable = true
		case "removed":
			node.Status.Conditions[1].Status = v1.ConditionTrue
		case "dead":
			node.Status.Conditions[0].Status = v1.ConditionUnknown
		case "karpenter":
			node.Labels = map[string]string{karpenterLabel: "default"}
		default:
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: trait, Effect: v1.TaintEffectNoSchedule})
		}
	}
	return node
}

// newPods returns a pod for each word, which is its name and its state.
func newPods(states string) (pods []v1.Pod) {
	for state := range strings.FieldsSeq(states) {
		pod := v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: state, Namespace: namespace, CreationTimestamp: metav1.NewTime(now)},
			Spec:       v1.PodSpec{NodeName: "n"},
		}
		switch state {
		case "unbound":
			pod.Spec.NodeName = ""
		case "evicted":
			pod.DeletionTimestamp = new(metav1.NewTime(now))
		case "refused":
			pod.Status.Phase = v1.PodFailed
		case "old":
			pod.Status.Phase = v1.PodSucceeded
			pod.CreationTimestamp = metav1.NewTime(now.Add(-retryAfter))
		case "elsewhere":
			pod.Spec.NodeName = "gone"
		}
		pods = append(pods, pod)
	}
	return pods
}

func describe(p plan) string {
	text := fmt.Sprint("replicas ", p.replicas)
	for _, b := range p.bindings {
		text += ", bind " + b.pod.Name
	}
	for _, pod := range p.deletions {
		text += ", delete " + pod.Name
	}
	if p.waiting {
		text += ", wait"
	}
	return text
}

func TestThePlanKeepsOnePodOnEachNodeAndEndsItsHoldInTime(t *testing.T) {
	for _, c := range []struct{ name, node, pods, want string }{
		{"a new node", "", "", "replicas 1"},
		{"a node takes one pod", "", "unbound unbound", "replicas 1, bind unbound"},
		{"a dedicated node", "gpu", "unbound", "replicas 1, bind unbound"},
		{"nothing to do", "", "running", "replicas 1"},
		{"a cordon keeps the pod for the drain", "cordoned", "running", "replicas 1"},
		{"a drain waits", "cordoned", "evicted unbound", "replicas 0"},
		{"an autoscaler's drain waits", "ToBeDeletedByClusterAutoscaler", "evicted", "replicas 0"},
		{"the node is out", "cordoned removed", "evicted", "replicas 0, delete evicted"},
		{"a drained node gets no pod", "cordoned removed", "unbound", "replicas 0"},
		{"a rollout does not wait", "", "evicted unbound", "replicas 0, delete evicted"},
		{"a dead kubelet ends no pod", "cordoned dead", "evicted", "replicas 0, delete evicted"},
		{"a dead node gets no pod", "dead", "unbound", "replicas 0"},
		{"a node that is gone", "", "running elsewhere", "replicas 2, delete elsewhere"},
		{"Karpenter's node stays empty", "karpenter", "unbound", "replicas 0"},
		{"a full node is left alone for a while", "", "refused unbound", "replicas 0, wait"},
		{"and is then tried again", "", "old", "replicas 0, delete old"},
	} {
		assert.Equal(t, c.want, describe(newPlan([]*v1.Node{newNode(c.node)}, newPods(c.pods), now)), c.name)
	}
}

func TestAnEvictionThatOvertakesItsCordonEndsNoHold(t *testing.T) {
	pods := newPods("evicted")
	stale := newPlan([]*v1.Node{newNode("")}, pods, now)
	require.Len(t, stale.deletions, 1)

	client := fake.NewClientset(newNode("cordoned"), &pods[0])
	require.NoError(t, holder{client: client}.delete(t.Context(), stale.deletions[0]))
	_, err := client.CoreV1().Pods(namespace).Get(t.Context(), "evicted", metav1.GetOptions{})
	assert.NoError(t, err)
}
