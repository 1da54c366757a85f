package build

import (
	"cmp"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const (
	autoscalerTaint  = "ToBeDeletedByClusterAutoscaler"
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	// firstBoot is how soon after its creation a Node that turns Ready is surely doing so for the first time.
	firstBoot = 30 * time.Second
)

// NodeHistory is what a watch has seen happen to a Node. The zero value is that of a Node that nobody has watched.
type NodeHistory struct {
	// CordonedAt is when the cordon was first seen.
	CordonedAt time.Time
	// ReturnedAt is when the Node was last seen to come back from a reboot, or from being NotReady.
	ReturnedAt time.Time
	// SawJoin is true if the Node was created under the watch, which has then seen all its returns.
	SawJoin bool
}

// Nodes returns the Nodes that belong behind load balancers. It leaves out a Node that has no VM here, and one whose
// VM is proven to be gone.
func Nodes(all []*v1.Node, history map[types.UID]NodeHistory, cloud inventory.Snapshot, now time.Time) *model.Nodes {
	newest := make(map[cluster.VMID]*v1.Node, len(all))
	for _, node := range all {
		id, err := kube.VMID(cloud, node)
		if err != nil || !IsEligible(node) || cloud.Gone.Has(id) {
			continue
		}
		// A VM that has changed its name has two Nodes for a while, and the newer one counts.
		if other := newest[id]; other == nil || kube.NewestFirst(node, other) < 0 {
			newest[id] = node
		}
	}

	nodes := &model.Nodes{
		ByVM:      make(map[cluster.VMID]model.Node, len(newest)),
		VMs:       cloud.VMs,
		NoneAtAll: len(all) == 0,
	}
	for id, object := range newest {
		node := nodeOf(object, history[object.UID], now)
		nodes.ByVM[id] = node
		if node.SawReturn {
			nodes.ReturnedAt = inventory.Later(nodes.ReturnedAt, node.ReturnedAt)
		}
		vm := cloud.VMs[id]
		if vm == nil || vm.State != outscale.VMRunning && node.IsReady() {
			nodes.AheadOfCloud = true
		}
	}
	return nodes
}

func nodeOf(object *v1.Node, history NodeHistory, now time.Time) model.Node {
	node := model.Node{
		Name:       object.Name,
		Labels:     object.Labels,
		ReturnedAt: history.ReturnedAt,
		SawReturn:  !history.ReturnedAt.IsZero(),
	}
	if object.Spec.Unschedulable {
		node.CordonedAt = cmp.Or(history.CordonedAt, now)
	}
	if !kube.IsReady(object) {
		return node
	}
	transition := kube.ReadyCondition(object).LastTransitionTime.Time
	if !node.SawReturn && !history.SawJoin && transition.Sub(object.CreationTimestamp.Time) > firstBoot {
		node.ReturnedAt = transition
	}
	// The zero time would mean that it is not Ready.
	node.ReadySince = cmp.Or(node.ReturnedAt, transition, time.Unix(0, 0))
	return node
}

// IsEligible applies the filter of upstream's service controller, which upstream does not export.
func IsEligible(node *v1.Node) bool {
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		excluded, err := strconv.ParseBool(value)
		if excluded || err != nil {
			return false
		}
	}
	return node.DeletionTimestamp == nil && !kube.HasTaint(node, autoscalerTaint) && !isJoiningControlPlane(node)
}

// isJoiningControlPlane spots the moment in which kubeadm has tainted a new Node, and has yet to label it as excluded.
func isJoiningControlPlane(node *v1.Node) bool {
	if _, labelled := node.Labels[controlPlaneRole]; labelled || kube.IsReady(node) {
		return false
	}
	isNew := kube.ReadyCondition(node).LastTransitionTime.Sub(node.CreationTimestamp.Time) < firstBoot
	return isNew && kube.HasTaint(node, controlPlaneRole)
}
