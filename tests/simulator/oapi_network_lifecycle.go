package simulator

import (
	"slices"
	"strings"
)

// The actions in this file build and remove a Net. osc-ccm never calls them; the self-test does.

const (
	codeNoRouteTableLink   = "5047"
	codeGatewayHasPublicIP = "1004"
	codeGatewayHasLBU      = "1005"
	codeGatewayHasNAT      = "1018"
)

// readBack returns a new resource as its Read action shows it.
func readBack(read func(readRequest) (object, *apiError), kind, id string) (object, *apiError) {
	result, err := read(readRequest{Filters: map[string][]string{kind + "Ids": {id}}})
	if err != nil {
		return nil, err
	}
	return object{kind: result[kind+"s"].([]object)[0]}, nil
}

type createNetRequest struct {
	common
	IPRange string
}

func (w *world) createNet(req createNetRequest) (object, *apiError) {
	ipRange, err := parseRange(req.IPRange)
	if err != nil {
		return nil, err
	}
	if !between(ipRange.Bits(), 16, 28) {
		return nil, invalid("a Net is a /16 to a /28")
	}
	n := w.addNet(nil)
	n.Range = ipRange
	return readBack(w.readNets, "Net", n.ID)
}

type netRequest struct {
	common
	NetID string
}

func (w *world) deleteNet(req netRequest) (object, *apiError) {
	n, err := get(w.Nets, "vpc", req.NetID)
	if err != nil {
		return nil, err
	}
	if where(w.Subnets, func(s *Subnet) bool { return s.NetID == n.ID }) != nil ||
		w.gatewayOf(n.ID) != nil ||
		where(w.Groups, func(g *Group) bool { return g.NetID == n.ID && g.ID != n.DefaultGroupID }) != nil ||
		where(w.RouteTables, func(t *RouteTable) bool { return t.NetID == n.ID && t.ID != n.MainRouteTableID }) != nil {
		return nil, conflict(codeAssumedConflict)
	}
	delete(w.Groups, n.DefaultGroupID)
	delete(w.RouteTables, n.MainRouteTableID)
	delete(w.Nets, n.ID)
	return nil, nil
}

type createSubnetRequest struct {
	netRequest
	IPRange string
}

func (w *world) createSubnet(req createSubnetRequest) (object, *apiError) {
	n, err := get(w.Nets, "vpc", req.NetID)
	if err != nil {
		return nil, err
	}
	ipRange, err := parseRange(req.IPRange)
	switch {
	case err != nil:
		return nil, err
	case !n.Range.Contains(ipRange.Addr()) || !between(ipRange.Bits(), n.Range.Bits(), 29):
		return nil, invalid("%s is not a subnet of %s", ipRange, n.Range)
	case where(w.Subnets, func(s *Subnet) bool { return s.NetID == n.ID && s.Range.Overlaps(ipRange) }) != nil:
		return nil, conflict(codeAssumedConflict)
	}
	return readBack(w.readSubnets, "Subnet", w.addSubnet(Subnet{NetID: n.ID, Range: ipRange}).ID)
}

type subnetRequest struct {
	common
	SubnetID string
}

func (w *world) deleteSubnet(req subnetRequest) (object, *apiError) {
	subnet, err := get(w.Subnets, "subnet", req.SubnetID)
	if err != nil {
		return nil, err
	}
	inSubnet := func(nic NIC) bool { return nic.SubnetID == subnet.ID }
	if where(w.VMs, func(vm *VM) bool { return slices.ContainsFunc(vm.NICs, inSubnet) }) != nil ||
		where(w.SpareNICs, func(nic *NIC) bool { return inSubnet(*nic) }) != nil ||
		where(
			w.NATServices,
			func(s *NATService) bool { return s.SubnetID == subnet.ID && s.State != NATDeleted },
		) != nil ||
		w.loadBalancerWhere(func(lb *LoadBalancer) bool { return lb.SubnetID == subnet.ID }) != nil {
		return nil, conflict(codeAssumedConflict)
	}
	delete(w.Subnets, subnet.ID)
	return nil, nil
}

func (w *world) createRouteTable(req netRequest) (object, *apiError) {
	if _, err := get(w.Nets, "vpc", req.NetID); err != nil {
		return nil, err
	}
	return w.routeTableResult(w.addRouteTable(RouteTable{NetID: req.NetID})), nil
}

type routeTableRequest struct {
	common
	RouteTableID string
}

type linkRouteTableRequest struct {
	routeTableRequest
	SubnetID string
}

func (w *world) linkRouteTable(req linkRouteTableRequest) (object, *apiError) {
	table, err := get(w.RouteTables, "rtb", req.RouteTableID)
	if err != nil {
		return nil, err
	}
	subnet, err := get(w.Subnets, "subnet", req.SubnetID)
	switch {
	case err != nil:
		return nil, err
	case subnet.NetID != table.NetID:
		return nil, invalid("%s is in another Net", subnet.ID)
	case subnet.RouteTableID != "":
		return nil, conflict(codeAssumedConflict)
	}
	subnet.RouteTableID = table.ID
	return object{"LinkRouteTableId": strings.Replace(subnet.ID, "subnet", "rtbassoc", 1)}, nil
}

type unlinkRouteTableRequest struct {
	common
	LinkRouteTableID string
}

func (w *world) unlinkRouteTable(req unlinkRouteTableRequest) (object, *apiError) {
	subnet := w.Subnets[strings.Replace(req.LinkRouteTableID, "rtbassoc", "subnet", 1)]
	if subnet == nil || subnet.RouteTableID == "" {
		return nil, notFound(codeNoRouteTableLink)
	}
	subnet.RouteTableID = ""
	return nil, nil
}

func (w *world) deleteRouteTable(req routeTableRequest) (object, *apiError) {
	table, err := get(w.RouteTables, "rtb", req.RouteTableID)
	if err != nil {
		return nil, err
	}
	if len(w.linkedSubnets(table)) > 0 || w.Nets[table.NetID].MainRouteTableID == table.ID {
		return nil, conflict(codeAssumedConflict)
	}
	delete(w.RouteTables, table.ID)
	return nil, nil
}

func (w *world) createInternetService(common) (object, *apiError) {
	return readBack(w.readInternetServices, "InternetService", w.addInternetService("", nil).ID)
}

type internetServiceRequest struct {
	common
	InternetServiceID string
}

type internetServiceLinkRequest struct {
	internetServiceRequest
	NetID string
}

func (w *world) linkInternetService(req internetServiceLinkRequest) (object, *apiError) {
	gateway, err := get(w.InternetServices, "igw", req.InternetServiceID)
	if err != nil {
		return nil, err
	}
	if _, err := get(w.Nets, "vpc", req.NetID); err != nil {
		return nil, err
	}
	if gateway.NetID != "" || w.gatewayOf(req.NetID) != nil {
		return nil, conflict(codeAssumedConflict)
	}
	gateway.NetID = req.NetID
	return nil, nil
}

func (w *world) unlinkInternetService(req internetServiceLinkRequest) (object, *apiError) {
	gateway, err := get(w.InternetServices, "igw", req.InternetServiceID)
	switch {
	case err != nil:
		return nil, err
	case gateway.NetID == "" || gateway.NetID != req.NetID:
		return nil, conflict(codeAssumedConflict)
	case where(w.PublicIPs, func(ip *PublicIP) bool { return ip.VMID != "" && w.VMs[ip.VMID].NetID == req.NetID }) != nil:
		return nil, conflict(codeGatewayHasPublicIP)
	case w.loadBalancerWhere(func(lb *LoadBalancer) bool { return !lb.Internal && w.netOf(lb.SubnetID) == req.NetID }) != nil:
		return nil, conflict(codeGatewayHasLBU)
	case where(w.NATServices, func(s *NATService) bool { return s.State != NATDeleted && w.netOf(s.SubnetID) == req.NetID }) != nil:
		return nil, conflict(codeGatewayHasNAT)
	}
	gateway.NetID = ""
	return nil, nil
}

func (w *world) deleteInternetService(req internetServiceRequest) (object, *apiError) {
	gateway, err := get(w.InternetServices, "igw", req.InternetServiceID)
	if err != nil {
		return nil, err
	}
	if gateway.NetID != "" {
		return nil, conflict(codeAssumedConflict)
	}
	delete(w.InternetServices, gateway.ID)
	return nil, nil
}

type publicIPRequest struct {
	common
	PublicIPID string
}

func (w *world) createPublicIP(common) (object, *apiError) {
	return object{"PublicIp": w.renderPublicIP(w.addPublicIP(nil))}, nil
}

// freePublicIP finds an address that nothing uses.
func (w *world) freePublicIP(id string) (*PublicIP, *apiError) {
	ip, err := get(w.PublicIPs, "eipalloc", id)
	if err == nil && (ip.VMID != "" || w.held(ip)) {
		return nil, conflict(codeAssumedConflict)
	}
	return ip, err
}

func (w *world) deletePublicIP(req publicIPRequest) (object, *apiError) {
	ip, err := w.freePublicIP(req.PublicIPID)
	if err == nil {
		delete(w.PublicIPs, ip.ID)
	}
	return nil, err
}

type createNATServiceRequest struct {
	publicIPRequest
	SubnetID string
}

func (w *world) createNATService(req createNATServiceRequest) (object, *apiError) {
	subnet, err := get(w.Subnets, "subnet", req.SubnetID)
	if err != nil {
		return nil, err
	}
	ip, err := w.freePublicIP(req.PublicIPID)
	if err != nil {
		return nil, err
	}
	if w.gatewayOf(subnet.NetID) == nil {
		return nil, invalid("%s has no internet service", subnet.NetID)
	}
	nat := &NATService{ID: w.alloc.id("nat"), SubnetID: subnet.ID, PublicIPID: ip.ID, State: NATAvailable, Tags: Tags{}}
	w.NATServices[nat.ID] = nat
	return readBack(w.readNATServices, "NatService", nat.ID)
}

type natServiceRequest struct {
	common
	NATServiceID string
}

// deleteNATService leaves the service listed, as the real API does for a while.
func (w *world) deleteNATService(req natServiceRequest) (object, *apiError) {
	nat, err := get(w.NATServices, "nat", req.NATServiceID)
	if err == nil {
		nat.State = NATDeleted
	}
	return nil, err
}
