package controlplane

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// targetState says what the endpoint is, which VMs need it, and which it should lead to.
type targetState struct {
	endpoint Endpoint
	// One of lbu and floatingIP is set. If neither is, the endpoint does not exist, and notFound says why.
	lbu        *lbuTarget
	floatingIP *floatingIPTarget
	notFound   network.Hop

	// members are all the cluster's VMs, in the order of their ids.
	members       []member
	controlPlanes []member

	// apiPort is the port of the API servers. The endpoint's own port may differ.
	apiPort        outscale.Port
	usesFloatingIP bool
	repairRoutes   bool
	// addOnly is true while the Nodes are not known. The controller may then know better, so nothing is removed.
	addOnly bool
	// assumeReady is true if the probes of the members are assumed, and were not made.
	assumeReady bool
}

// member is a VM that is a node of the cluster, or is about to be one.
type member struct {
	*outscale.VM
	// node is nil until the kubelet registers, and in a guard.
	node *v1.Node
	// If neither controlPlane nor worker is true, the VM's role is not known.
	controlPlane bool
	worker       bool
	// leaving is true for a VM that is about to be switched off.
	leaving bool
	probe   probeResult
	// attached is true for a backend of the LBU, and for the holder of the floating IP.
	attached bool
	// up is true for an attached VM, unless a read of health shows that the LBU sends it no requests.
	up bool
	// surelyUp is true if the latest read of health shows the VM as up. If that read failed, the VM must have been
	// linked and answering for long enough to pass the LBU's check.
	surelyUp bool
}

// resolve finds the endpoint and the cluster's VMs, and decides where the endpoint should lead. It is pure.
func resolve(options Options, actual actualState, known facts) targetState {
	target := targetState{
		members:        resolveMembers(options, actual, known),
		apiPort:        options.apiPort(),
		usesFloatingIP: options.usesFloatingIP(),
		repairRoutes:   options.repairRoutes,
		addOnly:        !actual.nodesListed,
		assumeReady:    known.assumeReady,
	}
	target.controlPlanes = lists.Select(target.members, func(vm member) bool { return vm.controlPlane })
	if target.usesFloatingIP {
		target.resolveFloatingIP(options, actual.cloud, known)
	} else {
		target.resolveLBU(options, actual, known)
	}
	return target
}

// resolveMembers returns the cluster's VMs. A new VM has no Node yet, and under Cluster API it has no tag yet either.
// Only its security groups show that it is ours.
func resolveMembers(options Options, actual actualState, known facts) []member {
	cloud := actual.cloud
	nodes := nodesByVM(actual)
	attached := options.attachedVMs(cloud)

	var members []member
	for _, vm := range cloud.VMs.Sorted() {
		m := member{VM: vm, node: nodes[vm.ID], probe: known.probes[vm.ID]}
		nodeDeleted := known.nodeDeleted.Has(vm.ID)
		hasRole := cloud.HasRole(vm, cluster.RoleControlPlane) || isControlPlaneNode(m.node)
		m.controlPlane = hasRole || nodeDeleted || m.probe.answers()
		m.worker = !m.controlPlane && (m.node != nil || cloud.HasRole(vm, cluster.RoleWorker))
		if !m.belongsToCluster(cloud) {
			continue
		}

		m.leaving = m.isLeaving(nodeDeleted)
		m.attached = slices.Contains(attached, vm.ID)
		m.up = m.attached && (actual.health == nil || actual.health[vm.ID] == outscale.HealthUp)
		m.surelyUp = m.up && (actual.hasCurrentHealth() || known.assumeReady || known.longAnswering.Has(vm.ID))
		if known.assumeReady {
			m.probe = m.assumedProbe()
		}
		members = append(members, m)
	}
	return members
}

func (m member) belongsToCluster(cloud inventory.Snapshot) bool {
	switch {
	case m.Net != cloud.Net:
		return false
	case m.node != nil:
		return true
	case cloud.Cluster.IsForeign(m.Tags):
		return false
	case m.controlPlane, m.worker:
		return true
	default:
		return cloud.InCluster(m.VM) && !cloud.HasRole(m.VM, cluster.RoleBastion)
	}
}

// isLeaving goes by the Node. Without one, it goes by the tag that the controller wrote while there was one.
func (m member) isLeaving(nodeDeleted bool) bool {
	if m.node != nil {
		return kube.IsLeaving(m.node)
	}
	return nodeDeleted || m.isTaggedLeaving()
}

func (m member) isTaggedLeaving() bool { return m.Tags[cluster.TagLeaving] == "true" }

// serves reports whether the endpoint leads to the VM, and the VM can take requests.
func (m member) serves() bool { return m.up && m.answers() }

func (m member) assumedProbe() probeResult {
	if m.controlPlane && m.running() {
		return probeResult{outcome: ready}
	}
	return probeResult{outcome: unreachable}
}

func (m member) running() bool { return m.State == outscale.VMRunning }

// answers reports whether the VM has an API server that can take requests.
func (m member) answers() bool { return m.running() && m.probe.answers() }

// name returns the name of the Node, or else the id of the VM.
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

func (t targetState) member(id cluster.VMID) (member, bool) {
	i := slices.IndexFunc(t.members, func(vm member) bool { return vm.ID == id })
	if i < 0 {
		return member{}, false
	}
	return t.members[i], true
}

func (t targetState) isControlPlane(id cluster.VMID) bool {
	vm, _ := t.member(id)
	return vm.controlPlane
}

func nodesByVM(actual actualState) map[cluster.VMID]*v1.Node {
	nodes := make(map[cluster.VMID]*v1.Node, len(actual.nodes))
	for _, node := range actual.nodes {
		if id, err := kube.VMID(actual.cloud, node); err == nil {
			nodes[id] = node
		}
	}
	return nodes
}

func isControlPlaneNode(node *v1.Node) bool {
	if node == nil {
		return false
	}
	_, hasLabel := node.Labels["node-role.kubernetes.io/control-plane"]
	_, hasOldLabel := node.Labels["node-role.kubernetes.io/master"]
	return hasLabel || hasOldLabel
}
