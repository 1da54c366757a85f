package inventory

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Snapshot is the cloud at one moment: the cluster's Net, and the account's LBUs and public IPs.
type Snapshot struct {
	Cluster cluster.Identity
	// Net is empty until a VM of the cluster shows it. Until then, the sets cover the whole account.
	Net cluster.NetID
	// PublicCloud is true for a cluster whose VMs are in no Net.
	PublicCloud bool
	// VMs holds no terminated VM. Beyond the Net's, it has those that were asked for by id.
	VMs Set[cluster.VMID, outscale.VM]
	// VMsVersion changes whenever VMs does.
	VMsVersion uint64
	// Gone holds the VMs asked for by id that are proven gone. A VM in neither set is simply unknown.
	Gone             sets.Set[cluster.VMID]
	LBUs             Set[cluster.LBUName, outscale.LBU]
	Groups           Set[cluster.GroupID, outscale.Group]
	Subnets          Set[cluster.SubnetID, outscale.Subnet]
	RouteTables      Set[cluster.RouteTableID, outscale.RouteTable]
	PublicIPs        Set[cluster.PublicIPID, outscale.PublicIP]
	NATs             Set[cluster.NATID, outscale.NAT]
	InternetServices Set[cluster.GatewayID, outscale.InternetService]
	// Certificates are the account's, by name.
	Certificates Set[string, outscale.Certificate]
	// Nodes are the VMs that are known to have a Node.
	Nodes  sets.Set[cluster.VMID]
	Quotas Quotas
	// unconfirmedRules may exist although Groups lacks them.
	unconfirmedRules map[GroupRule]time.Time
	Details          map[cluster.LBUName]Details

	lbuIndex   *lazyIndex[byOwner[cluster.LBUName]]
	groupIndex *lazyIndex[groupIndex]
}

// Located reports whether a VM of the cluster has shown where the cluster is: in a Net, or in none.
func (s Snapshot) Located() bool { return s.Net != "" || s.PublicCloud }

// UserOf returns a VM, or an LBU other than the given ones, that carries a group, or "" if there is none.
func (s Snapshot) UserOf(group cluster.GroupID, except []*outscale.LBU) string {
	lbus := s.LBUs.Where(func(lbu *outscale.LBU) bool { return slices.Contains(lbu.Groups, group) })
	for _, lbu := range lbus {
		if !slices.ContainsFunc(except, func(other *outscale.LBU) bool { return other.Name == lbu.Name }) {
			return "LBU " + string(lbu.Name)
		}
	}
	vms := s.VMs.Where(func(vm *outscale.VM) bool { return hasGroupOnAnyNIC(vm, group) })
	if len(vms) > 0 {
		return "VM " + string(vms[0].ID)
	}
	return ""
}

func hasGroupOnAnyNIC(vm *outscale.VM, group cluster.GroupID) bool {
	for _, nic := range vm.NICs {
		if slices.Contains(nic.Groups, group) {
			return true
		}
	}
	return slices.Contains(vm.Groups, group)
}

// MarkOf says whose a group is, and what it is for.
func (s Snapshot) MarkOf(group *outscale.Group) cluster.GroupMark {
	return s.Cluster.MarkOf(group.Name, group.Description, group.Tags)
}

// OwnGroups returns the cluster's groups of a kind: in its Net or, while that is unknown, anywhere.
func (s Snapshot) OwnGroups(kind cluster.GroupKind) []*outscale.Group {
	return s.Groups.Where(func(g *outscale.Group) bool {
		mark := s.MarkOf(g)
		return mark.Kind == kind && mark.Ours && (s.Net == "" || g.Net == s.Net)
	})
}

// InCluster reports whether the cloud shows a VM to be the cluster's. Under Cluster API a new VM has no tag yet,
// so the groups that only nodes carry count too. A VM that has a Node is the cluster's whatever this says.
func (s Snapshot) InCluster(vm *outscale.VM) bool {
	if s.Cluster.Owns(vm.Tags) {
		return true
	}
	return !s.Cluster.IsForeign(vm.Tags) && slices.ContainsFunc(vm.Groups, s.isNodeGroup)
}

func (s Snapshot) isNodeGroup(id cluster.GroupID) bool {
	group := s.Groups[id]
	if group == nil {
		return false
	}
	role := s.Cluster.GroupRole(group.Name, group.Tags)
	hasNodeRole := role == cluster.RoleControlPlane || role == cluster.RoleWorker
	isPodGroup := s.MarkOf(group) == cluster.GroupMark{Kind: cluster.PodGroup, Ours: true}
	return hasNodeRole || isPodGroup || s.Cluster.IsMainGroup(group.Tags)
}

// HasRole reports whether a VM's own tags, or one of its groups, give it a role in the cluster.
func (s Snapshot) HasRole(vm *outscale.VM, role cluster.Role) bool {
	if vm.Tags.HasRole(role) && s.Cluster.Owns(vm.Tags) {
		return true
	}
	return slices.ContainsFunc(vm.Groups, func(id cluster.GroupID) bool {
		group := s.Groups[id]
		return group != nil && s.Cluster.GroupRole(group.Name, group.Tags) == role
	})
}

// HasOnlyOtherBackends reports whether an LBU has backends whose VMs exist, while none of them is one of our Nodes.
func (s Snapshot) HasOnlyOtherBackends(lbu *outscale.LBU) bool {
	exists := func(id cluster.VMID) bool { return s.VMs[id] != nil }
	return slices.ContainsFunc(lbu.Backends, exists) && !slices.ContainsFunc(lbu.Backends, s.Nodes.Has)
}

// ServesOthers reports whether an LBU is another cluster's, whatever its tags say, because a copy of this cluster has
// the same tags. A closed or retained LBU keeps the backends that it had, so there a stopped VM proves nothing.
func (s Snapshot) ServesOthers(lbu *outscale.LBU) bool {
	isRunning := func(id cluster.VMID) bool { return s.VMs[id] != nil && s.VMs[id].State == outscale.VMRunning }
	isInService := len(lbu.Listeners) > 0 && !lbu.Tags.Retains()
	return s.HasOnlyOtherBackends(lbu) && (isInService || slices.ContainsFunc(lbu.Backends, isRunning))
}

// InOtherNet reports whether something is in a Net that is known not to be the cluster's.
func (s Snapshot) InOtherNet(net cluster.NetID) bool { return s.Net != "" && net != "" && net != s.Net }
