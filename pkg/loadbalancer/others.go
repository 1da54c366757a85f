package loadbalancer

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// neighbours are the Services of the cluster that have, or may have, a load balancer of anyone's.
type neighbours []request

func neighboursAmong(services []*v1.Service, options Options, read func(*v1.Service, Options) request) neighbours {
	all := make(neighbours, 0, len(services))
	for _, service := range services {
		// The options of the other controller are not known, so any finalizer of ours counts.
		if service.Spec.Type == v1.ServiceTypeLoadBalancer || (Options{}).needsCleanup(service) || slices.Contains(service.Finalizers, classFinalizer) {
			all = append(all, read(service, options))
		}
	}
	return all
}

// neighbours adds to a list the Services that are gone but still being cleaned up.
func (c *Controller) neighbours(listed []*v1.Service) neighbours {
	all := neighboursAmong(listed, c.options, c.requests.get)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.members {
		if m.watched.gone && !c.options.wants(m.watched.Service) {
			all = append(all, c.requests.get(m.watched.Service, c.options))
		}
	}
	return all
}

// cachedNeighbours leaves out the Services that were let go, which the watch may still show.
func (c *Controller) cachedNeighbours() neighbours {
	// The lock covers the list too, as the delivery of a deletion ends the memory of its Service.
	c.mu.Lock()
	services, _ := c.services.List(labels.Everything()) // A lister fails only on a bad selector.
	services = slices.DeleteFunc(services, c.wasLetGoLocked)
	c.mu.Unlock()
	return c.neighbours(services)
}

func (n neighbours) hasOwner(id cluster.OwnerID) bool {
	return slices.ContainsFunc(n, func(r request) bool { return r.desired.Owner.ID == id || r.owner(inventory.Snapshot{}).ID == id })
}

// claims returns the addresses that others have pinned. Its last holder keeps an address, or else the oldest Service gets it.
func (n neighbours) claims(owner planner.Owner, claimant *request, options Options) (claims []planner.Claim) {
	if ip := options.ReservedIP; ip != "" {
		address, _ := netip.ParseAddr(ip) // An id has no address.
		claims = append(claims, planner.Claim{IP: planner.PublicIP{ID: cluster.PublicIPID(ip), Address: address}, Holder: "the kube-api, as its floating IP", Prior: true})
	}
	for _, other := range n {
		if other.owner(inventory.Snapshot{}).ID == owner.ID || other.service.UID == claimant.service.UID {
			continue
		}
		for _, address := range other.record.pins {
			claims = append(claims, planner.Claim{IP: planner.PublicIP{Address: address}, Holder: other.String(), Prior: true})
		}
		for _, instance := range other.desired.Instances {
			if instance.IP != (planner.PublicIP{}) && !other.desired.Frozen.Has(planner.PublicIPs) {
				prior := len(claimant.record.pins) == 0 && oldestFirst(&other, claimant) < 0
				claims = append(claims, planner.Claim{IP: instance.IP, Holder: other.String(), Prior: prior})
			}
		}
	}
	return claims
}

// othersOf gathers what a plan must know of the other Services. Few plans need any of it, so all is called only for those.
func othersOf(want planner.Desired, requests []*request, options Options, nodePorts planner.PortRange, all func() neighbours) planner.Others {
	others := planner.Others{NodePorts: nodePorts, Exists: func(id cluster.OwnerID) bool { return all().hasOwner(id) }}
	if want.PinsPublicIP() {
		others.Claims = all().claims(want.Owner, slices.MinFunc(requests, oldestFirst), options)
	}
	return others
}

// withNodePorts widens a range to hold the node ports of a Service.
func withNodePorts(known planner.PortRange, service *v1.Service) planner.PortRange {
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			known = known.With(outscale.Port(port.NodePort))
		}
	}
	return known
}
