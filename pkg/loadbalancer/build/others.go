package build

import (
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// All is every Service of the cluster that has, or may have, a load balancer from any controller.
type All []*Service

// ParseAll parses those of some Services that belong in All.
func ParseAll(objects []*v1.Service, options Options) All {
	var all All
	for _, object := range objects {
		if MayHaveLoadBalancer(object) {
			all = append(all, Parse(object, options))
		}
	}
	return all
}

// Groups returns the Services that a controller with some options serves or must clean up, by balancer. The groups are
// in the order of their first Service.
func (a All) Groups(options Options, cloud inventory.Snapshot) []*Group {
	var groups []*Group
	byOwner := map[cluster.OwnerID]*Group{}
	for _, service := range a {
		if !service.IsManaged(cloud, false) {
			continue
		}
		owner := service.Owner(cloud)
		if byOwner[owner.ID] == nil {
			byOwner[owner.ID] = &Group{Owner: owner}
			groups = append(groups, byOwner[owner.ID])
		}
		byOwner[owner.ID].Add(service, options)
	}
	return groups
}

// Add puts a Service among those that stay, or those that leave.
func (g *Group) Add(service *Service, options Options) {
	if options.Wants(service.Service) {
		g.Staying = append(g.Staying, service)
	} else {
		g.Finalizing = append(g.Finalizing, service)
	}
}

// Owners returns the id of every owner that exists.
func (a All) Owners() sets.Set[cluster.OwnerID] {
	owners := sets.New[cluster.OwnerID]()
	for _, service := range a {
		owners.Insert(service.Unshared.Owner.ID, service.Owner(inventory.Snapshot{}).ID)
	}
	return owners
}

// Cluster returns what the search for leftovers must know of the Services.
func (a All) Cluster(nodePorts model.PortRange, cloud inventory.Snapshot) resolve.Cluster {
	all := resolve.Cluster{NodePorts: nodePorts}
	for _, service := range a {
		unshared := service.Unshared
		for _, key := range service.shareKeys() {
			if service.mayOwnKey(key, cloud) {
				owner := model.Owner{ID: service.sharedOwner(key).ID, Namespace: sharedNamespace}
				all.Balancers = append(all.Balancers, model.Desired{Owner: owner})
			}
		}
		if service.Owner(inventory.Snapshot{}).IsShared() {
			// Its ports are on the shared LBU, so it takes back no LBU of an earlier Service of its name.
			unshared.Ports = nil
		}
		all.Balancers = append(all.Balancers, unshared)
		all.Annotations = slices.AppendSeq(all.Annotations, maps.Values(service.Annotations))
	}
	return all
}

// Claims returns the public IPs that others than a balancer have pinned. The Service that last had an address keeps
// it. Otherwise the oldest Service that names it gets it.
func (a All) Claims(b Balancer, options Options) []model.Claim {
	var claims []model.Claim
	if ip := options.ReservedIP; ip != "" {
		address, _ := netip.ParseAddr(ip) // An id has no address.
		reserved := model.PublicIP{ID: cluster.PublicIPID(ip), Address: address}
		claims = append(claims, model.Claim{IP: reserved, Holder: "the kube-api, as its floating IP", Prior: true})
	}

	claimant := b.Members[0].Service
	for _, other := range a {
		if other.UID == claimant.UID || other.Owner(inventory.Snapshot{}).ID == b.Owner.ID {
			continue
		}
		for _, address := range other.Record.Pins {
			claims = append(
				claims,
				model.Claim{IP: model.PublicIP{Address: address}, Holder: other.String(), Prior: true},
			)
		}
		if other.Unshared.Frozen.Has(model.PublicIPs) {
			continue
		}
		prior := len(claimant.Record.Pins) == 0 && OldestFirst(other, claimant) < 0
		for _, instance := range other.Unshared.Instances {
			if instance.IP.IsSet() {
				claims = append(claims, model.Claim{IP: instance.IP, Holder: other.String(), Prior: prior})
			}
		}
	}
	return claims
}

// WithNodePorts widens a range to hold the node ports of a Service.
func WithNodePorts(known model.PortRange, service *v1.Service) model.PortRange {
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			known = known.With(outscale.Port(port.NodePort))
		}
	}
	return known
}
