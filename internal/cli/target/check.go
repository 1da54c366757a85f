package target

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ErrOtherCluster means that the cloud shows a kubeconfig to be another cluster's.
var ErrOtherCluster = errors.New("--kubeconfig is not that of cluster")

// VMs returns the cluster's VMs. It counts the backends of its LBUs, since VMs need not be tagged.
// It counts a stopped VM too: that cluster can come back.
func VMs(cloud inventory.Snapshot) []*outscale.VM {
	lbus := taggedLBUs(cloud)
	return cloud.VMs.Where(func(vm *outscale.VM) bool {
		return cloud.InCluster(vm) ||
			!cloud.Cluster.IsForeign(vm.Tags) && outscale.IsLinked(lbus, vm.ID)
	})
}

// NodeNames returns the name of each Node by its VM, which need not be in the snapshot.
func NodeNames(cloud inventory.Snapshot, all []*v1.Node) map[cluster.VMID]string {
	names := map[cluster.VMID]string{}
	for _, node := range all {
		if id, err := kube.VMID(cloud, node); err == nil {
			names[id] = node.Name
		}
	}
	return names
}

func taggedLBUs(cloud inventory.Snapshot) []*outscale.LBU {
	return cloud.LBUs.Where(func(l *outscale.LBU) bool { return cloud.Cluster.Owns(l.Tags) && l.State != outscale.LBUDeleting })
}

// mismatch is ErrOtherCluster with its evidence.
type mismatch struct{ cluster, evidence string }

func (m mismatch) Error() string {
	return fmt.Sprintf("%v %s: %s", ErrOtherCluster, m.cluster, m.evidence)
}
func (m mismatch) Unwrap() error { return ErrOtherCluster }

// CheckSameCluster refuses the Services and Nodes of another cluster, such as the management cluster.
// By those, every LBU would look orphaned.
func CheckSameCluster(cloud inventory.Snapshot, services []*v1.Service, all []*v1.Node) error {
	vms, ours := VMs(cloud), false
	for _, node := range all {
		id, err := kube.VMID(cloud, node)
		vm := cloud.VMs[id]
		if err != nil || vm == nil {
			continue
		}
		if cloud.Cluster.IsForeign(vm.Tags) {
			return mismatch{cloud.Cluster.ID(), fmt.Sprintf("its node %s belongs to cluster %s", node.Name, cluster.Join(vm.Tags.ClusterIDs()))}
		}
		// A clone has the same tags, but its own Net.
		ours = ours || slices.Contains(vms, vm) && !cloud.InOtherNet(vm.Net)
	}
	if ours || len(vms) == 0 || len(all) == 0 && fitsLBUs(cloud, services) {
		return nil
	}
	return mismatch{cloud.Cluster.ID(), "none of its Nodes is one of that cluster's VMs"}
}

// checkVisible refuses Nodes of which the account has none, as with a laptop's own cluster. CheckSameCluster lets
// those pass when the cloud shows no VM to compare them with.
func checkVisible(cloud inventory.Snapshot, all []*v1.Node) error {
	for id := range NodeNames(cloud, all) {
		if cloud.VMs[id] != nil {
			return nil
		}
	}
	if len(all) == 0 {
		return nil
	}
	return mismatch{cloud.Cluster.ID(), "none of its Nodes is a VM of this account and region"}
}

// fitsLBUs vouches for a cluster that has no Node at the moment: one of its Services has an LBU, or no Service does.
func fitsLBUs(cloud inventory.Snapshot, services []*v1.Service) bool {
	lbus := ServingLBUs(cloud)
	return len(lbus) == 0 || slices.ContainsFunc(lbus, func(l *outscale.LBU) bool {
		return slices.ContainsFunc(services, func(s *v1.Service) bool { return l.Tags[cluster.TagServiceUID] == string(s.UID) })
	})
}
