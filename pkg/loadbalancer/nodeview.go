package loadbalancer

import (
	"cmp"
	"strconv"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// eligible applies the upstream controller's filter, which it does not export.
func eligible(node *v1.Node) bool {
	exclude, labelled := node.Labels[v1.LabelNodeExcludeBalancers]
	excluded, err := strconv.ParseBool(exclude)
	return node.DeletionTimestamp == nil && !isJoiningControlPlane(node) && (!labelled || err == nil && !excluded) &&
		!kube.HasTaint(node, autoscalerTaint)
}

// isJoiningControlPlane spots the moment in which kubeadm has tainted a new Node, and has yet to label it as excluded.
func isJoiningControlPlane(node *v1.Node) bool {
	const role = "node-role.kubernetes.io/control-plane"
	_, labelled := node.Labels[role]
	return !labelled && !kube.IsReady(node) && kube.ReadyCondition(node).LastTransitionTime.Sub(node.CreationTimestamp.Time) < controller.FirstBoot &&
		kube.HasTaint(node, role)
}

// nodeView is the Nodes that belong behind load balancers, whatever their health, at one moment.
type nodeView struct {
	nodes map[cluster.VMID]*v1.Node
	// bySelector lets the Services that choose the same Nodes share their backends.
	bySelector *sync.Map
	// outdated is set if the snapshot lacks a Node's VM, or has it not running while the Node is Ready.
	outdated bool
	// empty is set if the cluster has no Node at all.
	empty bool
	// cordons has when each cordoned Node was first seen so.
	cordons map[types.UID]time.Time

	// returns holds the latest return of each Node that has had one, and lastReturn is the highest number among them.
	returns    map[types.UID]nodeReturn
	lastReturn int
	// changedAt and returnedAt are when any Node last changed and came back.
	changedAt, returnedAt time.Time
}

// nodeReturn is a Node's return to Ready, or a reboot too quick to leave it.
type nodeReturn struct {
	at time.Time
	// number counts the returns that this process has seen. It is zero for an earlier one.
	number int
}

// earlierReturn finds the last return of a Node that nobody was watching.
func earlierReturn(node *v1.Node) (nodeReturn, bool) {
	since := kube.ReadyCondition(node).LastTransitionTime.Time
	return nodeReturn{at: since}, kube.IsReady(node) && since.Sub(node.CreationTimestamp.Time) > controller.FirstBoot
}

// setNodes leaves out a Node with no VM here, and one whose VM is proven gone.
func (v *nodeView) setNodes(cloud inventory.Snapshot, all []*v1.Node) {
	v.nodes, v.bySelector, v.outdated = make(map[cluster.VMID]*v1.Node, len(all)), &sync.Map{}, false
	before := v.cordons
	v.empty, v.cordons = len(all) == 0, map[types.UID]time.Time{}
	for _, node := range lists.Select(all, eligible) {
		id, err := kube.VMID(cloud, node)
		if err != nil || cloud.Gone.Has(id) {
			continue
		}
		if node.Spec.Unschedulable {
			v.cordons[node.UID] = cmp.Or(before[node.UID], time.Now())
		}
		// A VM that changed its name has two Nodes for a while, and the newer one counts.
		if other := v.nodes[id]; other == nil || kube.NewestFirst(node, other) < 0 {
			v.nodes[id] = node
		}
		if vm := cloud.VMs[id]; vm == nil || vm.State != outscale.VMRunning && kube.IsReady(node) {
			v.outdated = true
		}
	}
}

func (v *nodeView) backends(cloud inventory.Snapshot, match func(cluster.VMID, *v1.Node) bool) *planner.Backends {
	chosen := map[cluster.VMID]planner.Node{}
	for id, node := range v.nodes {
		if !match(id, node) {
			continue
		}
		back, returned := v.returns[node.UID]
		one := planner.Node{Name: node.Name, CordonedAt: v.cordons[node.UID], Returned: returned}
		if kube.IsReady(node) {
			one.ReadySince = cmp.Or(back.at, inventory.Later(kube.ReadyCondition(node).LastTransitionTime.Time, time.Unix(0, 0)))
		}
		chosen[id] = one
	}
	backends := planner.NewBackends(cloud, chosen)
	backends.NoNodes = v.empty
	return backends
}

// backendsFor returns the Nodes that a balancer should send to. first is its only Service, unless it is shared.
func (v *nodeView) backendsFor(d design, first *request, cloud inventory.Snapshot, options Options, endpointsOf func(*v1.Service) endpoints) *planner.Backends {
	if d.selector == nil {
		return v.linked(cloud, d.OwnedLBUs(cloud))
	}
	backends := v.selected(cloud, d.selector)
	switch {
	case options.KeepCordoned || !backends.HasCordoned():
		return backends
	case d.Owner.Share != "" || !first.isLocal():
		return backends.WithoutCordoned(nil)
	case endpointsOf(first.service) == nil:
		return backends
	default:
		return backends.WithoutCordoned(endpointsOf(first.service))
	}
}

func (v *nodeView) selected(cloud inventory.Snapshot, selector labels.Selector) *planner.Backends {
	build, _ := v.bySelector.LoadOrStore(selector.String(), sync.OnceValue(func() *planner.Backends {
		return v.backends(cloud, func(_ cluster.VMID, node *v1.Node) bool { return selector.Matches(labels.Set(node.Labels)) })
	}))
	return build.(func() *planner.Backends)()
}

// linked stands in for an unreadable selector: the Nodes that are linked stay, and no other joins.
func (v *nodeView) linked(cloud inventory.Snapshot, lbus []*outscale.LBU) *planner.Backends {
	return v.backends(cloud, func(id cluster.VMID, _ *v1.Node) bool { return outscale.IsLinked(lbus, id) })
}
