package controlplane

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// member is a VM that is a node of the cluster, or about to be one.
type member struct {
	*outscale.VM
	// node is nil until the kubelet registers, and without access to Kubernetes.
	node         *v1.Node
	controlPlane bool
	// worker is true if a Node or a group says so. A member that is neither has shown no role.
	worker bool
	// retiring says how Cluster API, or a person, is taking a control plane out of service.
	retiring string
}

func (m member) name() string {
	if m.node != nil {
		return m.node.Name
	}
	return string(m.ID)
}

func (m member) String() string {
	if m.node != nil {
		return fmt.Sprintf("%s (%s)", m.node.Name, m.ID)
	}
	return string(m.ID)
}

func (m member) running() bool { return m.State == outscale.VMRunning }

// findMembers returns the cluster's VMs by id. A new VM has no Node and, under Cluster API, no tag yet: only its groups tell.
func findMembers(s inventory.Snapshot, e evidence) []member {
	nodeOf := nodesByVM(s, e.nodes)
	var members []member
	for _, vm := range s.VMs.Sorted() {
		m := member{VM: vm, node: nodeOf[vm.ID]}
		m.controlPlane = s.HasRole(vm, cluster.RoleControlPlane) || isControlPlaneNode(m.node) || e.departed.Has(vm.ID) || e.probes[vm.ID].answers()
		m.worker = !m.controlPlane && (m.node != nil || s.HasRole(vm, cluster.RoleWorker))
		isNode := m.controlPlane || m.worker || s.InCluster(vm) && !s.HasRole(vm, cluster.RoleBastion)
		if vm.Net != s.Net || m.node == nil && (s.Cluster.IsForeign(vm.Tags) || !isNode) {
			continue
		}
		switch {
		case e.departed.Has(vm.ID):
			m.retiring = "its Node was deleted"
		case m.node == nil:
		case m.node.DeletionTimestamp != nil:
			m.retiring = "its Node is being deleted"
		case m.node.Spec.Unschedulable:
			m.retiring = "its Node is cordoned"
		}
		members = append(members, m)
	}
	return members
}

func nodesByVM(s inventory.Snapshot, all []*v1.Node) map[cluster.VMID]*v1.Node {
	byVM := make(map[cluster.VMID]*v1.Node, len(all))
	for _, node := range all {
		if id, err := kube.VMID(s, node); err == nil {
			byVM[id] = node
		}
	}
	return byVM
}

func isControlPlaneNode(node *v1.Node) bool {
	if node == nil {
		return false
	}
	_, current := node.Labels["node-role.kubernetes.io/control-plane"]
	_, former := node.Labels["node-role.kubernetes.io/master"]
	return current || former
}
