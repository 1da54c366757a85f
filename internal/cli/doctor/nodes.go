package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The ends of Kubernetes' default range of node ports.
const (
	firstNodePort = 30000
	lastNodePort  = 32767
)

// checkNodes says why a Node gets no traffic. That is only a warning, because the other nodes take its share.
func (e *examination) checkNodes() {
	for _, node := range e.Cluster.Nodes {
		if err := kube.Explain(e.inv.Snapshot(), node); err != nil {
			e.warn("node %s gets no traffic: %v", node.Name, err)
		}
	}
}

// checkNodePorts warns of the first node port that it finds closed between two nodes.
func (e *examination) checkNodePorts() {
	cloud := e.inv.Snapshot()
	samples := e.sampleNodes(cloud)
	for _, port := range nodePortsToTry(e.Cluster.Services) {
		for _, from := range samples {
			for _, to := range samples {
				if hop, closed := network.VMToVM(cloud, from, to, port).FirstBroken(); closed {
					e.warnOfClosedNodePort(from, to, hop)
					return
				}
			}
		}
	}
}

func (e *examination) warnOfClosedNodePort(from, to *outscale.VM, hop network.Hop) {
	verb := "may be"
	if hop.State == network.Broken {
		verb = "are"
	}
	e.warn("node ports %s closed between nodes, such as from %s to %s: %s",
		verb, e.nameOf(from.ID), e.nameOf(to.ID), hop)
}

// nodePortsToTry returns the Services' node ports or, if there are none, both ends of the default range.
func nodePortsToTry(services []*v1.Service) []outscale.Port {
	ports := sets.New[outscale.Port]()
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 && port.Protocol == v1.ProtocolTCP {
				ports.Insert(outscale.Port(port.NodePort))
			}
		}
	}
	if len(ports) == 0 {
		return []outscale.Port{firstNodePort, lastNodePort}
	}
	return sets.List(ports)
}

// sampleNodes returns up to two running nodes for each subnet and set of groups. The others have the same paths.
func (e *examination) sampleNodes(cloud inventory.Snapshot) []*outscale.VM {
	var samples []*outscale.VM
	for _, vm := range cloud.VMs.Sorted() {
		if vm.State != outscale.VMRunning || !e.isNode(cloud, vm) {
			continue
		}
		alike := lists.Select(samples, func(sample *outscale.VM) bool {
			return sample.Subnet == vm.Subnet && slices.Equal(sample.Groups, vm.Groups)
		})
		if len(alike) < 2 {
			samples = append(samples, vm)
		}
	}
	return samples
}

// isNode goes by the VM's tags if Kubernetes was not read.
func (e *examination) isNode(cloud inventory.Snapshot, vm *outscale.VM) bool {
	if e.Cluster.Nodes == nil {
		return cloud.InCluster(vm) && !cloud.HasRole(vm, cluster.RoleBastion)
	}
	_, isNode := e.nodeNames[vm.ID]
	return isNode
}
