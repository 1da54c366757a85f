package simulator

import (
	"maps"
	"slices"
)

func (s *State) clone() *State {
	return &State{
		Nets:             cloneAll(s.Nets),
		Subnets:          cloneAll(s.Subnets),
		RouteTables:      cloneAll(s.RouteTables),
		InternetServices: cloneAll(s.InternetServices),
		NATServices:      cloneAll(s.NATServices),
		PublicIPs:        cloneAll(s.PublicIPs),
		Groups:           cloneAll(s.Groups),
		VMs:              cloneAll(s.VMs),
		LoadBalancers:    cloneAll(s.LoadBalancers),
		SpareNICs:        cloneAll(s.SpareNICs),
		heldUntil:        cloneMap(s.heldUntil),

		Certificates:        cloneAll(s.Certificates),
		deletedCertificates: cloneMap(s.deletedCertificates),
	}
}

type cloner[T any] interface{ clone() T }

func cloneAll[T cloner[T]](resources map[string]*T) map[string]*T {
	clones := make(map[string]*T, len(resources))
	for id, r := range resources {
		clones[id] = new((*r).clone())
	}
	return clones
}

// cloneMap never returns nil, so that a copy can always be written to.
func cloneMap[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return M{}
	}
	return maps.Clone(m)
}

func (n Net) clone() Net {
	n.Tags = cloneMap(n.Tags)
	return n
}

func (s Subnet) clone() Subnet {
	s.Tags = cloneMap(s.Tags)
	return s
}

func (t RouteTable) clone() RouteTable {
	t.Routes, t.Tags = slices.Clone(t.Routes), cloneMap(t.Tags)
	return t
}

func (s InternetService) clone() InternetService {
	s.Tags = cloneMap(s.Tags)
	return s
}

func (s NATService) clone() NATService {
	s.Tags = cloneMap(s.Tags)
	return s
}

func (p PublicIP) clone() PublicIP {
	p.Tags = cloneMap(p.Tags)
	return p
}

func (g Group) clone() Group {
	g.Inbound, g.Outbound, g.Tags = slices.Clone(g.Inbound), slices.Clone(g.Outbound), cloneMap(g.Tags)
	return g
}

func (v VM) clone() VM {
	v.NICs, v.Tags, v.Answers = slices.Clone(v.NICs), cloneMap(v.Tags), cloneMap(v.Answers)
	for i := range v.NICs {
		v.NICs[i] = v.NICs[i].clone()
	}
	return v
}

func (n NIC) clone() NIC {
	n.IPs, n.GroupIDs = slices.Clone(n.IPs), slices.Clone(n.GroupIDs)
	return n
}

func (lb LoadBalancer) clone() LoadBalancer {
	lb.GroupIDs, lb.Listeners, lb.Backends = slices.Clone(
		lb.GroupIDs,
	), slices.Clone(
		lb.Listeners,
	), slices.Clone(
		lb.Backends,
	)
	lb.Tags, lb.Policies, lb.BackendPolicies = cloneMap(lb.Tags), cloneMap(lb.Policies), cloneMap(lb.BackendPolicies)
	lb.CookiePolicies, lb.Sticky = cloneMap(lb.CookiePolicies), cloneMap(lb.Sticky)
	for port, names := range lb.BackendPolicies {
		lb.BackendPolicies[port] = slices.Clone(names)
	}
	return lb
}
