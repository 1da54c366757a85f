package simulator

import "net/netip"

// Snapshot returns a deep copy of the state as it is now, without lag.
func (c *Cloud) Snapshot() *State {
	return look(c, func(w *world) *State {
		w.runAllChecks()
		return w.clone()
	})
}

// VM returns a copy of a VM.
func (c *Cloud) VM(id string) (VM, bool) {
	return copyOf(c, func(w *world) *VM { return w.VMs[id] })
}

// Group returns a copy of a security group.
func (c *Cloud) Group(id string) (Group, bool) {
	return copyOf(c, func(w *world) *Group { return w.Groups[id] })
}

// GroupNamed returns a copy of the group that has a name in a Net.
func (c *Cloud) GroupNamed(netID, name string) (Group, bool) {
	return copyOf(c, func(w *world) *Group { return w.groupNamed(netID, name) })
}

// RouteTable returns a copy of a route table.
func (c *Cloud) RouteTable(id string) (RouteTable, bool) {
	return copyOf(c, func(w *world) *RouteTable { return w.RouteTables[id] })
}

// PublicIP returns a copy of a public IP.
func (c *Cloud) PublicIP(id string) (PublicIP, bool) {
	return copyOf(c, func(w *world) *PublicIP { return w.PublicIPs[id] })
}

// LoadBalancer returns a copy of an LBU, unless its deletion has ended.
func (c *Cloud) LoadBalancer(name string) (LoadBalancer, bool) {
	return c.findLoadBalancer(func(lb *LoadBalancer) bool { return lb.Name == name })
}

// LoadBalancerAt returns a copy of the LBU with a DNS name or an address,
// either of which the status of a Service may hold.
func (c *Cloud) LoadBalancerAt(host string) (LoadBalancer, bool) {
	return c.findLoadBalancer(
		func(lb *LoadBalancer) bool { return lb.DNSName == host || lb.Address().String() == host },
	)
}

// Resolve stands in for DNS. It knows the names of LBUs, and IP literals.
func (c *Cloud) Resolve(host string) (netip.Addr, bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr, true
	}
	lb, ok := c.LoadBalancerAt(host)
	return lb.Address(), ok
}

func (c *Cloud) findLoadBalancer(match func(*LoadBalancer) bool) (LoadBalancer, bool) {
	return copyOf(c, func(w *world) *LoadBalancer {
		lb := w.loadBalancerWhere(match)
		if lb != nil {
			w.runChecks(lb)
		}
		return lb
	})
}

func copyOf[T cloner[T]](c *Cloud, pick func(*world) *T) (resource T, ok bool) {
	ok = look(c, func(w *world) bool {
		found := pick(w)
		if found != nil {
			resource = (*found).clone()
		}
		return found != nil
	})
	return resource, ok
}

func where[T any](resources map[string]*T, match func(*T) bool) *T {
	for _, r := range resources {
		if match(r) {
			return r
		}
	}
	return nil
}

func (s *State) groupNamed(netID, name string) *Group {
	return where(s.Groups, func(g *Group) bool { return g.NetID == netID && g.Name == name })
}

func (s *State) loadBalancer(name string) *LoadBalancer {
	if lb := s.LoadBalancers[name]; lb != nil && lb.State != Deleted {
		return lb
	}
	return nil
}

func (s *State) loadBalancerWhere(match func(*LoadBalancer) bool) *LoadBalancer {
	return where(s.LoadBalancers, func(lb *LoadBalancer) bool { return lb.State != Deleted && match(lb) })
}

func (s *State) loadBalancerAt(addr netip.Addr) *LoadBalancer {
	return s.loadBalancerWhere(func(lb *LoadBalancer) bool { return lb.Address() == addr })
}

func (s *State) gatewayOf(netID string) *InternetService {
	return where(s.InternetServices, func(g *InternetService) bool { return g.NetID == netID })
}

func (s *State) publicIPAt(addr netip.Addr) *PublicIP {
	return where(s.PublicIPs, func(p *PublicIP) bool { return p.Address == addr })
}

func (s *State) publicIPOf(private netip.Addr) *PublicIP {
	return where(s.PublicIPs, func(p *PublicIP) bool { return p.VMID != "" && p.PrivateIP == private })
}

func (s *State) natServiceWith(ip *PublicIP) *NATService {
	return where(s.NATServices, func(n *NATService) bool { return n.PublicIPID == ip.ID && n.State != NATDeleted })
}

func (s *State) loadBalancerWith(ip *PublicIP) *LoadBalancer {
	return s.loadBalancerWhere(func(lb *LoadBalancer) bool { return lb.PublicIP == ip.Address })
}

func (s *State) nic(id string) (*VM, *NIC) {
	for _, vm := range s.VMs {
		for i := range vm.NICs {
			if id != "" && vm.NICs[i].ID == id {
				return vm, &vm.NICs[i]
			}
		}
	}
	return nil, nil
}

// netOf returns the id of a subnet's Net, or nothing outside a Net.
func (s *State) netOf(subnetID string) string {
	if subnet := s.Subnets[subnetID]; subnet != nil {
		return subnet.NetID
	}
	return ""
}
