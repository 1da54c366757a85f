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

// otherClusterError is ErrOtherCluster with its evidence.
type otherClusterError struct {
	cluster  string
	evidence string
}

func (e otherClusterError) Error() string {
	return fmt.Sprintf("%v %s: %s", ErrOtherCluster, e.cluster, e.evidence)
}

func (e otherClusterError) Unwrap() error { return ErrOtherCluster }

// VMs returns the cluster's VMs. It counts the backends of its LBUs, since VMs need not be tagged.
// It counts a stopped VM too, since that cluster can come back.
func VMs(cloud inventory.Snapshot) []*outscale.VM {
	lbus := clusterLBUs(cloud)
	return cloud.VMs.Where(func(vm *outscale.VM) bool {
		if cloud.InCluster(vm) {
			return true
		}
		return !cloud.Cluster.IsForeign(vm.Tags) && outscale.IsLinked(lbus, vm.ID)
	})
}

// NodeNames returns the name of each Node by its VM, which need not be in the snapshot.
func NodeNames(cloud inventory.Snapshot, nodes []*v1.Node) map[cluster.VMID]string {
	names := map[cluster.VMID]string{}
	for _, node := range nodes {
		if id, err := kube.VMID(cloud, node); err == nil {
			names[id] = node.Name
		}
	}
	return names
}

// CheckSameCluster refuses the Services and Nodes of another cluster, such as the management cluster.
// Compared with those, every LBU would look like an orphan.
func CheckSameCluster(cloud inventory.Snapshot, services []*v1.Service, nodes []*v1.Node) error {
	clusterVMs := VMs(cloud)
	hasClusterVM := false
	for _, node := range nodes {
		id, err := kube.VMID(cloud, node)
		vm := cloud.VMs[id]
		if err != nil || vm == nil {
			continue
		}
		if cloud.Cluster.IsForeign(vm.Tags) {
			evidence := fmt.Sprintf("its node %s belongs to cluster %s", node.Name, cluster.Join(vm.Tags.ClusterIDs()))
			return otherClusterError{cluster: cloud.Cluster.ID(), evidence: evidence}
		}
		// A clone has the same tags, but its own Net.
		if slices.Contains(clusterVMs, vm) && !cloud.InOtherNet(vm.Net) {
			hasClusterVM = true
		}
	}
	if hasClusterVM || len(clusterVMs) == 0 {
		return nil
	}
	if len(nodes) == 0 && servicesMatchLBUs(cloud, services) {
		return nil
	}
	return otherClusterError{cluster: cloud.Cluster.ID(), evidence: "none of its Nodes is one of that cluster's VMs"}
}

// servicesMatchLBUs recognises a cluster that has no Node at the moment. Either one of its Services has an LBU, or no
// LBU serves a Service.
func servicesMatchLBUs(cloud inventory.Snapshot, services []*v1.Service) bool {
	serving := slices.DeleteFunc(serviceLBUs(cloud), looksRetained)
	for _, lbu := range serving {
		for _, service := range services {
			if lbu.Tags[cluster.TagServiceUID] == string(service.UID) {
				return true
			}
		}
	}
	return len(serving) == 0
}

// checkNodesInAccount refuses a cluster that has Nodes, but none in this account, such as one on a laptop.
// CheckSameCluster accepts it if the cloud shows no VM to compare with.
func checkNodesInAccount(cloud inventory.Snapshot, nodes []*v1.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	for id := range NodeNames(cloud, nodes) {
		if cloud.VMs[id] != nil {
			return nil
		}
	}
	const evidence = "none of its Nodes is a VM of this account and region"
	return otherClusterError{cluster: cloud.Cluster.ID(), evidence: evidence}
}
