package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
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
		if err := nodes.Explain(e.inv.Snapshot(), node); err != nil {
			e.warn("node %s gets no traffic: %v", node.Name, err)
		}
	}
}

// checkNodePorts tries the Services' node ports or, if there are none, both ends of the default range.
func (e *examination) checkNodePorts() {
	ports := sets.New[outscale.Port]()
	for _, service := range e.Services {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 && port.Protocol == "TCP" {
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

// checkPermissions asks with DryRun, which only the native API has.
func (e *examination) checkPermissions(ctx context.Context) {
	var unclear []outscale.Action
	missing, mayWrite := sets.New[outscale.Action](), false
	for _, action := range outscale.Actions {
		if !strings.HasPrefix(string(action), "api:") || !e.needs(action) {
			continue
		}
		allowed, err := e.inv.Client.CheckPermission(ctx, action)
		if errors.Is(err, outscale.ErrInconclusive) {
			unclear = append(unclear, action)
			continue
		} else if err != nil {
			e.warn("not all EIM actions were checked: %v", err)
			mayWrite = true
			break
		}
		mayWrite = mayWrite || allowed && !action.IsRead()
		if !allowed {
			missing.Insert(action)
		}
	}
	// The client uses either action of each pair.
	for first, second := range map[outscale.Action]outscale.Action{
		outscale.LinkLoadBalancerBackendMachines:   outscale.RegisterVmsInLoadBalancer,
		outscale.UnlinkLoadBalancerBackendMachines: outscale.DeregisterVmsInLoadBalancer,
	} {
		if !missing.HasAll(first, second) {
			missing.Delete(first, second)
		}
	}
	lacking := sets.List(missing)
	if len(unclear) > 0 {
		e.note("the API's answers do not show whether these credentials have the EIM actions %s", cluster.Join(unclear))
	} else if !mayWrite {
		e.note("these credentials are read-only, so they say nothing of the controller's EIM policy")
		lacking = lists.Select(lacking, outscale.Action.IsRead)
	}
	optional := lists.Select(lacking, outscale.Action.Optional)
	if needed := lists.Without(lacking, optional); len(needed) > 0 {
		e.warn("these credentials lack the EIM actions %s; if the controller has the same ones, add them to its policy",
			strings.Join(cluster.Strings(needed), ", "))
	}
	if len(optional) > 0 {
		e.note("these credentials lack the optional EIM actions %s, which only the view of quotas, ssl-secret and sticky cookies need",
			strings.Join(cluster.Strings(optional), ", "))
	}
}

func (e *examination) needs(action outscale.Action) bool {
	switch action {
	case outscale.CreateRoute, outscale.UpdateRoute:
		return e.ClusterCIDR.IsValid() || e.Endpoint.RepairsRoutes()
	case outscale.DeleteRoute, outscale.UpdateVm, outscale.ReadNics:
		return e.ClusterCIDR.IsValid()
	case outscale.LinkPublicIp:
		return e.floatingIP
	default:
		return true
	}
}
