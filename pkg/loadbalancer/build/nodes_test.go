package build_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// readyNode returns a Node that was created LongAgo, and has been Ready since its first boot.
func readyNode(name string) *v1.Node {
	created := metav1.NewTime(LongAgo)
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: created},
		Spec:       v1.NodeSpec{ProviderID: "aws:///eu-west-2a/i-0000000a"},
		Status: v1.NodeStatus{
			Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, LastTransitionTime: created}},
		},
	}
}

func TestNodesBecomeBackends(t *testing.T) {
	const vm = "i-0000000a"
	type edit = func(*v1.Node, *inventory.Snapshot)
	excluded := func(value string) edit {
		return func(n *v1.Node, _ *inventory.Snapshot) { n.Labels = labels.Set{v1.LabelNodeExcludeBalancers: value} }
	}
	tainted := func(key string, ready v1.ConditionStatus) edit {
		return func(n *v1.Node, _ *inventory.Snapshot) {
			n.Spec.Taints = []v1.Taint{{Key: key, Effect: v1.TaintEffectNoSchedule}}
			n.Status.Conditions[0].Status = ready
		}
	}
	cordoned := func(n *v1.Node, _ *inventory.Snapshot) { n.Spec.Unschedulable = true }
	scaledDown := tainted("ToBeDeletedByClusterAutoscaler", v1.ConditionTrue)
	readyAgain := func(n *v1.Node, _ *inventory.Snapshot) {
		n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(Now.Add(-time.Minute))
	}
	const controlPlane = "node-role.kubernetes.io/control-plane"
	for name, c := range map[string]struct {
		edit    edit
		history build.NodeHistory
		options build.Options
		want    string
	}{
		"not Ready":               {edit: tainted("other", v1.ConditionFalse), want: "a"},
		"excluded":                {edit: excluded("true")},
		"excluded without value":  {edit: excluded("")},
		"not excluded":            {edit: excluded("false"), want: "a\nready"},
		"the autoscaler takes it": {edit: scaledDown, want: "a\nready\nleaving since 0s ago"},
		"cordons are ignored":     {edit: cordoned, options: build.Options{KeepCordoned: true}, want: "a\nready"},
		"cordons are ignored, and taints are not": {
			edit: scaledDown, options: build.Options{KeepCordoned: true}, want: "a\nready\nleaving since 0s ago",
		},
		"a joining control plane": {edit: tainted(controlPlane, v1.ConditionFalse)},
		"a Ready control plane":   {edit: tainted(controlPlane, v1.ConditionTrue), want: "a\nready"},
		"being deleted": {
			edit: func(n *v1.Node, _ *inventory.Snapshot) { n.DeletionTimestamp = &metav1.Time{Time: Now} },
			want: "a\nready\nleaving since 0s ago",
		},
		"its VM is gone": {
			edit: func(_ *v1.Node, c *inventory.Snapshot) { c.Gone = sets.New[cluster.VMID](vm) },
		},
		"its VM is not listed": {
			edit: func(_ *v1.Node, c *inventory.Snapshot) { clear(c.VMs) },
			want: "a\nready\nahead of the cloud",
		},
		"a new cordon": {edit: cordoned, want: "a\nready\nleaving since 0s ago"},
		"a cordon seen before": {
			edit:    cordoned,
			history: build.NodeHistory{LeavingSince: CordonedAt},
			want:    "a\nready\nleaving since 2s ago",
		},
		"an unseen return": {edit: readyAgain, want: "a\nready\nreturned 1m0s ago"},
		"an unseen return is timed by the watch, and not by the kubelet": {
			edit: readyAgain, history: build.NodeHistory{ReadySince: CordonedAt}, want: "a\nready\nreturned 2s ago",
		},
		"a slow first boot": {edit: readyAgain, history: build.NodeHistory{SawJoin: true}, want: "a\nready"},
	} {
		t.Run(name, func(t *testing.T) {
			node := readyNode("a")
			cloud := inventory.Snapshot{VMs: map[cluster.VMID]*outscale.VM{vm: {ID: vm, State: outscale.VMRunning}}}
			c.edit(node, &cloud)
			history := map[types.UID]build.NodeHistory{node.UID: c.history}
			nodes := build.Nodes([]*v1.Node{node}, history, c.options, cloud, Now)
			AssertLines(t, c.want, describeNodes(nodes))
			assert.False(t, nodes.NoneAtAll)
		})
	}
}

func describeNodes(nodes *model.Nodes) []string {
	var lines []string
	for _, node := range nodes.ByVM {
		lines = append(lines, node.Name)
		if node.IsReady() {
			lines = append(lines, "ready")
		}
		if node.IsLeaving() {
			lines = append(lines, fmt.Sprintf("leaving since %s ago", Now.Sub(node.LeavingSince)))
		}
		if !node.ReturnedAt.IsZero() {
			lines = append(lines, fmt.Sprintf("returned %s ago", Now.Sub(node.ReturnedAt)))
		}
	}
	if nodes.AheadOfCloud {
		lines = append(lines, "ahead of the cloud")
	}
	return lines
}

func TestOfTwoNodesOfOneVMTheNewerCounts(t *testing.T) {
	renamed := readyNode("renamed")
	renamed.CreationTimestamp = metav1.NewTime(Now)
	for _, all := range [][]*v1.Node{{readyNode("old"), renamed}, {renamed, readyNode("old")}} {
		nodes := build.Nodes(all, nil, build.Options{}, inventory.Snapshot{}, Now)
		assert.Equal(t, "renamed", nodes.ByVM["i-0000000a"].Name)
	}
}
