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
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	// firstBoot is how soon after its creation a Node that turns Ready is surely doing so for the first time.
	firstBoot = 30 * time.Second
)

// NodeHistory is what a watch has seen happen to a Node. Its times are by this process's clock, since a kubelet's
// may be wrong. The zero value is that of a Node that nobody has watched.
type NodeHistory struct {
	// LeavingSince and ReadySince are when the Node was first seen in that state. They are zero while it is not.
	LeavingSince, ReadySince time.Time
	// ReturnedAt is when the Node was last seen to come back from a reboot, or from being NotReady.
	ReturnedAt time.Time
	// SawJoin is true if the Node was created under the watch, which has then seen all its returns.
	SawJoin bool
}

// Nodes returns the Nodes that belong behind load balancers. It leaves out a Node that has no VM here, and one whose
// VM is proven to be gone.
func Nodes(
	all []*v1.Node, history map[types.UID]NodeHistory, options Options, cloud inventory.Snapshot, now time.Time,
) *model.Nodes {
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
		node := nodeOf(object, history[object.UID], options, now)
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

func nodeOf(object *v1.Node, history NodeHistory, options Options, now time.Time) model.Node {
	node := model.Node{
		Name:           object.Name,
		Labels:         object.Labels,
		ReturnedAt:     history.ReturnedAt,
		IsBeingRemoved: kube.IsBeingRemoved(object),
		SawReturn:      !history.ReturnedAt.IsZero(),
	}
	if options.TakesOut(object) {
		node.LeavingSince = cmp.Or(history.LeavingSince, now)
	}
	if !kube.IsReady(object) {
		return node
	}
	// A command has no watch and changes nothing, so it takes the Node's word. The zero time would mean NotReady.
	transition := kube.ReadyCondition(object).LastTransitionTime.Time
	node.ReadySince = cmp.Or(history.ReadySince, transition, time.Unix(0, 0))
	if !node.SawReturn && !history.SawJoin && transition.Sub(object.CreationTimestamp.Time) > firstBoot {
		node.ReturnedAt = node.ReadySince
	}
	return node
}

// IsEligible reports whether a Node may be a backend at all. One that is leaving still may.
func IsEligible(node *v1.Node) bool {
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		excluded, err := strconv.ParseBool(value)
		if excluded || err != nil {
			return false
		}
	}
	return !isJoiningControlPlane(node)
}

// isJoiningControlPlane spots the moment in which kubeadm has tainted a new Node, and has yet to label it as excluded.
func isJoiningControlPlane(node *v1.Node) bool {
	if _, labelled := node.Labels[controlPlaneRole]; labelled || kube.IsReady(node) {
		return false
	}
	isNew := kube.ReadyCondition(node).LastTransitionTime.Sub(node.CreationTimestamp.Time) < firstBoot
	return isNew && kube.HasTaint(node, controlPlaneRole)
}
