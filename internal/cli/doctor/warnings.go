package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
)

const lookupTimeout = 5 * time.Second

// checkName only warns, because this machine's resolver need not be that of the nodes.
func (e *examination) checkName(ctx context.Context, endpoint controlplane.Endpoint) {
	if endpoint.DNSName == "" || !endpoint.Address.IsValid() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := e.Resolve(ctx, endpoint.DNSName)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	if err != nil {
		e.warn("the endpoint's name %s does not resolve from here (%v); look it up on a node", endpoint.DNSName, err)
	} else if !slices.Contains(addresses, endpoint.Address) {
		e.warn("the endpoint's name %s resolves to %v, but LBU %s is at %s; if a node gets the same answer, tell Outscale's support",
			endpoint.DNSName, addresses, endpoint.Name, endpoint.Address)
	}
}

// checkNodes says why a Node gets no traffic. It is a warning, as for a Node that is stopped: the others take its share.
func (e *examination) checkNodes() {
	for _, node := range e.Nodes {
		if err := kube.Explain(e.inv.Snapshot(), node); err != nil {
			e.warn("node %s gets no traffic: %v", node.Name, err)
		}
	}
}

// checkNodePorts tries the Services' node ports or, if there are none, both ends of the default range.
func (e *examination) checkNodePorts() {
	ports := sets.New[outscale.Port]()
	for _, service := range e.Services {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 && port.Protocol == v1.ProtocolTCP {
				ports.Insert(outscale.Port(port.NodePort))
			}
		}
	}
	if len(ports) == 0 {
		ports.Insert(30000, 32767)
	}
	s, samples := e.inv.Snapshot(), e.sampleNodes()
	for _, port := range sets.List(ports) {
		for _, from := range samples {
			for _, to := range samples {
				if hop, broken := network.VMToVM(s, from, to, port).FirstBroken(); broken {
					verb := "are"
					if hop.State != network.Broken {
						verb = "may be"
					}
					e.warn("node ports %s closed between nodes, such as from %s to %s: %s", verb, e.nameOf(from.ID), e.nameOf(to.ID), hop)
					return
				}
			}
		}
	}
}

// sampleNodes returns up to two running nodes for each subnet and set of groups, which stand for all pairs.
func (e *examination) sampleNodes() (samples []*outscale.VM) {
	s := e.inv.Snapshot()
	seen := map[string]int{}
	for _, vm := range s.VMs.Sorted() {
		_, isNode := e.names[vm.ID]
		if e.Nodes == nil {
			isNode = s.InCluster(vm) && !s.HasRole(vm, cluster.RoleBastion)
		}
		if kind := fmt.Sprint(vm.Subnet, vm.Groups); isNode && vm.State == outscale.VMRunning && seen[kind] < 2 {
			seen[kind]++
			samples = append(samples, vm)
		}
	}
	return samples
}
