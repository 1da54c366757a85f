package planner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The tags that offer a subnet for LBUs, best first.
var (
	publicSubnetTags   = []string{"kubernetes.io/role/elb", cluster.TagRolePrefix + "service", cluster.TagRolePrefix + "loadbalancer"}
	internalSubnetTags = append([]string{"kubernetes.io/role/internal-elb", cluster.TagRolePrefix + "service.internal"}, publicSubnetTags[1:]...)
)

func (p *planner) chooseSubnet(instance Instance) (*outscale.Subnet, error) {
	if subnet := p.cloud.Subnets[instance.Subnet]; subnet != nil {
		return subnet, nil
	}
	if instance.Subnet != "" {
		return nil, fmt.Errorf("annotation osc-load-balancer-subnet-id: %q is not a subnet of the cluster's Net", instance.Subnet)
	}
	candidates, err := p.fittingSubnets()
	if err != nil {
		return nil, err
	}
	return slices.MinFunc(candidates, p.bySubnetPreference(instance.Zone)), nil
}

// checkRoute looks only at an LBU that is not yet published, since the route tables are read for a creation and then grow old.
func (p *planner) checkRoute(lbu *outscale.LBU) {
	subnet := p.cloud.Subnets[lbu.Subnet]
	if !lbu.Internal && subnet != nil && p.cloud.RouteTables != nil && !p.want.Owner.publishes(lbu) && !network.IsPublic(p.cloud, subnet.ID) {
		p.note(PoorPlacement, "subnet %s has no route to an internet service, so an internet-facing LBU there cannot be reached; add one", subnet.ID)
	}
}

func (p *planner) fittingSubnets() ([]*outscale.Subnet, error) {
	subnets := p.cloud.Subnets.Where(func(s *outscale.Subnet) bool { return p.cloud.Cluster.Owns(s.Tags) })
	if len(subnets) == 0 && p.cloud.Net == "" {
		return nil, errors.New("no VM and no subnet of the cluster was found, so its Net is unknown; check the cluster id and the credentials' account")
	}
	if len(subnets) == 0 {
		subnets = p.cloud.Subnets.Sorted()
	}
	keys, kind := publicSubnetTags, "public"
	if p.want.Internal {
		keys, kind = internalSubnetTags, "private"
	}
	for _, key := range keys {
		if tagged := slices.DeleteFunc(slices.Clone(subnets), func(s *outscale.Subnet) bool { return !s.Tags.Has(key) }); len(tagged) > 0 {
			return tagged, nil
		}
	}
	subnets = slices.DeleteFunc(subnets, func(s *outscale.Subnet) bool { return network.IsPublic(p.cloud, s.ID) == p.want.Internal })
	if len(subnets) == 0 {
		return nil, fmt.Errorf("the cluster has no %s subnet for the LBU; tag one %s, or set the annotation osc-load-balancer-subnet-id", kind, keys[0])
	}
	return subnets, nil
}

// bySubnetPreference ranks the wanted zone first, then zones without an LBU of this Service, then those with more backends.
func (p *planner) bySubnetPreference(wanted cluster.Zone) func(a, b *outscale.Subnet) int {
	taken, backends := map[cluster.Zone]int{}, map[cluster.Zone]int{}
	for _, lbu := range p.owned.LBUs {
		taken[p.zoneOf(lbu)] = 1
	}
	for _, t := range p.targets {
		taken[p.zoneOf(t.lbu)] = 1
	}
	taken[wanted] = -1
	for _, id := range p.want.Backends.IDs {
		if vm := p.cloud.VMs[id]; vm != nil {
			backends[vm.Zone]++
		}
	}
	return func(a, b *outscale.Subnet) int {
		return cmp.Or(taken[a.Zone]-taken[b.Zone], backends[b.Zone]-backends[a.Zone],
			cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Tags[cluster.TagName], b.Tags[cluster.TagName]))
	}
}

func (p *planner) checkSpread() {
	seen := map[cluster.Zone]cluster.LBUName{}
	for _, t := range p.targets {
		zone := p.zoneOf(t.lbu)
		if other, shared := seen[zone]; shared && zone != "" {
			p.note(PoorPlacement, "LBUs %s and %s are both in subregion %s, so they fail together; tag a subnet for load balancers in another", other, t.lbu.Name, zone)
		}
		seen[zone] = t.lbu.Name
	}
}

func (p *planner) zoneOf(lbu *outscale.LBU) cluster.Zone {
	if subnet := p.cloud.Subnets[lbu.Subnet]; subnet != nil {
		return subnet.Zone
	}
	return ""
}
