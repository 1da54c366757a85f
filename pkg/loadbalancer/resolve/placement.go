package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// The tags that offer a subnet for LBUs, best first.
var (
	publicSubnetTags = []string{
		"kubernetes.io/role/elb",
		cluster.TagRolePrefix + "service",
		cluster.TagRolePrefix + "loadbalancer",
	}
	internalSubnetTags = []string{
		"kubernetes.io/role/internal-elb",
		cluster.TagRolePrefix + "service.internal",
		cluster.TagRolePrefix + "service",
		cluster.TagRolePrefix + "loadbalancer",
	}
)

// chooseSubnet returns the subnet for the LBU at a position. A replacement stays in its subregion if it may.
func (r *resolver) chooseSubnet(index int) (*outscale.Subnet, error) {
	instance := r.desired.Instances[index]
	if instance.Subnet != "" {
		subnet := r.cloud.Subnets[instance.Subnet]
		if subnet == nil {
			return nil, fmt.Errorf(
				"annotation osc-load-balancer-subnet-id: %q is not a subnet of the cluster's Net", instance.Subnet)
		}
		return subnet, nil
	}
	candidates, err := r.fittingSubnets()
	if err != nil {
		return nil, err
	}
	return slices.MinFunc(candidates, r.bySubnetPreference(cmp.Or(instance.Zone, r.zoneOf(r.outgoing[index])))), nil
}

// fittingSubnets returns the subnets with the best tag or, if none has a tag, those that are public or private as
// the LBU is.
func (r *resolver) fittingSubnets() ([]*outscale.Subnet, error) {
	subnets := r.cloud.Subnets.Where(func(s *outscale.Subnet) bool { return r.cloud.Cluster.Owns(s.Tags) })
	if len(subnets) == 0 && r.cloud.Net == "" {
		return nil, errors.New("no VM and no subnet of the cluster was found, so its Net is unknown; " +
			"check the cluster id and the credentials' account")
	}
	if len(subnets) == 0 {
		subnets = r.cloud.Subnets.Sorted()
	}

	if r.Internal {
		return r.internalSubnets(subnets)
	}
	// Whatever its tags say, a subnet without a route to the Internet cannot serve clients there.
	public := lists.Select(subnets, r.isPublic)
	if tagged := withBestTag(public, publicSubnetTags); len(tagged) > 0 {
		return tagged, nil
	}
	if len(public) > 0 {
		return public, nil
	}
	if tagged := withBestTag(subnets, publicSubnetTags); len(tagged) > 0 {
		return nil, fmt.Errorf("subnet %s is tagged for LBUs, but has no route to an internet service, and the "+
			"cluster has no other public subnet; add that route, or ask for an internal LBU", tagged[0].ID)
	}
	return nil, noSubnetError("public", publicSubnetTags[0])
}

func (r *resolver) internalSubnets(subnets []*outscale.Subnet) ([]*outscale.Subnet, error) {
	if tagged := withBestTag(subnets, internalSubnetTags); len(tagged) > 0 {
		return tagged, nil
	}
	if private := slices.DeleteFunc(subnets, r.isPublic); len(private) > 0 {
		return private, nil
	}
	return nil, noSubnetError("private", internalSubnetTags[0])
}

func (r *resolver) isPublic(subnet *outscale.Subnet) bool {
	return network.IsPublic(r.cloud, subnet.ID)
}

// withBestTag returns the subnets that have the first of some tags that any has.
func withBestTag(subnets []*outscale.Subnet, keys []string) []*outscale.Subnet {
	for _, key := range keys {
		if tagged := lists.Select(subnets, func(s *outscale.Subnet) bool { return s.Tags.Has(key) }); len(tagged) > 0 {
			return tagged
		}
	}
	return nil
}

func noSubnetError(kind, tag string) error {
	return fmt.Errorf("the cluster has no %s subnet for the LBU; tag one %s, "+
		"or set the annotation osc-load-balancer-subnet-id", kind, tag)
}

// bySubnetPreference puts the wanted subregion first, then those without an LBU of this owner, then those with more
// backends.
func (r *resolver) bySubnetPreference(wanted cluster.Zone) func(a, b *outscale.Subnet) int {
	hasLBU := sets.New[cluster.Zone]()
	for _, lbu := range r.assigned {
		hasLBU.Insert(r.zoneOf(lbu))
	}
	for _, lbu := range r.LBUs {
		hasLBU.Insert(r.zoneOf(lbu.Actual))
	}
	backends := map[cluster.Zone]int{}
	for _, id := range r.Backends.IDs {
		if vm := r.cloud.VMs[id]; vm != nil {
			backends[vm.Zone]++
		}
	}
	return func(a, b *outscale.Subnet) int {
		return cmp.Or(
			lists.TrueFirst(a.Zone == wanted, b.Zone == wanted),
			lists.TrueFirst(!hasLBU.Has(a.Zone), !hasLBU.Has(b.Zone)),
			backends[b.Zone]-backends[a.Zone],
			cmp.Compare(a.Zone, b.Zone),
			cmp.Compare(a.Tags[cluster.TagName], b.Tags[cluster.TagName]),
		)
	}
}

// checkRoute warns of a public LBU in a subnet that clients cannot reach.
func (r *resolver) checkRoute(lbu *outscale.LBU) {
	subnet := r.cloud.Subnets[lbu.Subnet]
	if lbu.Internal || subnet == nil || r.cloud.RouteTables == nil {
		return
	}
	if !r.isPublic(subnet) {
		r.Notes.Add(model.PoorPlacement, "subnet %s has no route to an internet service, "+
			"so an internet-facing LBU there cannot be reached; add a default route to the internet service", subnet.ID)
	}
}

// checkSpread warns of instances that share a subregion.
func (r *resolver) checkSpread() {
	seen := map[cluster.Zone]cluster.LBUName{}
	for _, lbu := range r.LBUs {
		zone := r.zoneOf(lbu.Actual)
		if other, shared := seen[zone]; shared && zone != "" {
			r.Notes.Add(model.PoorPlacement, "LBUs %s and %s are both in subregion %s, so they fail together; "+
				"tag a subnet for load balancers in another", other, lbu.Name(), zone)
		}
		seen[zone] = lbu.Name()
	}
}

// zoneOf returns "" if the LBU is nil, or its subnet has not been read.
func (r *resolver) zoneOf(lbu *outscale.LBU) cluster.Zone {
	if lbu == nil {
		return ""
	}
	if subnet := r.cloud.Subnets[lbu.Subnet]; subnet != nil {
		return subnet.Zone
	}
	return ""
}
