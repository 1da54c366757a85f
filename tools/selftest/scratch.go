package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// scratch is what a run has built. LBUs and VMs are in different subnets, since groups may not apply within one.
type scratch struct {
	net cluster.NetID
	// The edge subnet has the LBUs and the NAT service. The front subnet is public too, and the back one is private.
	edgeSubnet, frontSubnet, backSubnet cluster.SubnetID
	publicTable, privateTable           cluster.RouteTableID
	// nodeGroup is the VMs'. closedGroup admits nobody, and is for the LBUs that the pipeline does not manage.
	nodeGroup, closedGroup cluster.GroupID

	frontVM, backVM         *outscale.VM
	frontIP, natIP, spareIP *outscale.PublicIP
	// podRoute is the route to the back VM, as it was first read.
	podRoute *osc.Route
	// client is the address from which the cloud sees this machine.
	client netip.Addr

	// probe is the LBU on which single calls are tried, and service is what the pipeline is asked for.
	probe   outscale.LBU
	service model.Desired
	// serviceLBU is the LBU that the pipeline made.
	serviceLBU *outscale.LBU
}

// part returns the range of a size that starts at an offset within --range.
func (s *session) part(offset, bits int) netip.Prefix {
	octets := s.addresses.Addr().As4()
	octets[2], octets[3] = octets[2]+byte(offset>>8), byte(offset)
	return netip.PrefixFrom(netip.AddrFrom4(octets), bits)
}

func (s *session) netRange() netip.Prefix    { return s.part(0, 24) }
func (s *session) edgeRange() netip.Prefix   { return s.part(0, 26) }
func (s *session) frontRange() netip.Prefix  { return s.part(64, 26) }
func (s *session) backRange() netip.Prefix   { return s.part(128, 26) }
func (s *session) unusedRange() netip.Prefix { return s.part(192, 26) }
func (s *session) podRange() netip.Prefix    { return s.part(256, 24) }
func (s *session) frontPods() netip.Prefix   { return s.part(256, 25) }
func (s *session) backPods() netip.Prefix    { return s.part(384, 25) }

func (s *session) tag(ctx context.Context, id string, more ...osc.ResourceTag) error {
	tags := append([]osc.ResourceTag{{Key: runTag, Value: s.id}, {Key: cluster.TagName, Value: runTag}}, more...)
	return s.retry(ctx, func() error {
		return errorOf(call(ctx, s.account, s.sdk.TagApi.CreateTags, osc.ApiCreateTagsRequest.CreateTagsRequest,
			osc.CreateTagsRequest{ResourceIds: []string{id}, Tags: tags}))
	}, outscale.NotFound, outscale.Conflict, outscale.Transient)
}

// createStandalone creates and tags a resource that no Net contains. The journal covers it until it has its tag.
func (s *session) createStandalone(
	ctx context.Context,
	k kind,
	create func(context.Context) (id string, err error),
) (string, error) {
	before, err := s.readStandalone(ctx, k)
	if err != nil {
		return "", err
	}
	c := &creation{Kind: k, Before: lists.Map(before, func(r standalone) string { return r.id })}
	if err := s.journal.add(c); err != nil {
		return "", err
	}
	// An interrupt must not lose the reply, which alone has the id.
	if c.ID, err = create(context.WithoutCancel(ctx)); err != nil {
		if outscale.ClassOf(err) != outscale.Transient {
			err = errors.Join(err, s.journal.drop(c))
		}
		return "", err
	}
	if err := cmp.Or(s.journal.save(), s.tag(ctx, c.ID)); err != nil {
		return "", err
	}
	return c.ID, s.journal.drop(c)
}

func (s *session) createNet(ctx context.Context) error {
	id, err := s.createStandalone(ctx, kindNet, func(ctx context.Context) (string, error) {
		reply, err := call(ctx, s.account, s.sdk.NetApi.CreateNet, osc.ApiCreateNetRequest.CreateNetRequest,
			osc.CreateNetRequest{IpRange: s.netRange().String()})
		return reply.Net.GetNetId(), err
	})
	if s.net = cluster.NetID(id); err != nil {
		return err
	}
	s.journal.Net = s.net
	if err := s.journal.save(); err != nil {
		return err
	}
	s.progress("  Net %s, tagged %s=%s", s.net, runTag, s.id)
	return inOrder(ctx, s.createSubnets, s.createGateway, s.createGroups)
}

func (s *session) createSubnets(ctx context.Context) error {
	ranges := []netip.Prefix{s.edgeRange(), s.frontRange(), s.backRange()}
	for i, id := range []*cluster.SubnetID{&s.edgeSubnet, &s.frontSubnet, &s.backSubnet} {
		if err := s.onNew(ctx, func() error {
			reply, err := call(
				ctx,
				s.account,
				s.sdk.SubnetApi.CreateSubnet,
				osc.ApiCreateSubnetRequest.CreateSubnetRequest,
				osc.CreateSubnetRequest{NetId: string(s.net), IpRange: ranges[i].String()},
			)
			*id = cluster.SubnetID(reply.Subnet.GetSubnetId())
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// createGateway makes the main route table, and so every subnet, public.
func (s *session) createGateway(ctx context.Context) error {
	api := s.sdk.InternetServiceApi
	id, err := s.createStandalone(ctx, kindGateway, func(ctx context.Context) (string, error) {
		reply, err := call(ctx, s.account, api.CreateInternetService,
			osc.ApiCreateInternetServiceRequest.CreateInternetServiceRequest, osc.CreateInternetServiceRequest{})
		return reply.InternetService.GetInternetServiceId(), err
	})
	if err != nil {
		return err
	}
	if _, err := call(
		ctx,
		s.account,
		api.LinkInternetService,
		osc.ApiLinkInternetServiceRequest.LinkInternetServiceRequest,
		osc.LinkInternetServiceRequest{InternetServiceId: id, NetId: string(s.net)},
	); err != nil {
		return err
	}
	if err := s.await(ctx, "the main route table", func() (bool, error) {
		tables, err := s.readRouteTables(ctx, s.net)
		if len(tables) > 0 {
			s.publicTable = cluster.RouteTableID(tables[0].GetRouteTableId())
		}
		return s.publicTable != "", err
	}); err != nil {
		return err
	}
	return s.onNew(ctx, func() error {
		return errorOf(call(
			ctx,
			s.account,
			s.sdk.RouteApi.CreateRoute,
			osc.ApiCreateRouteRequest.CreateRouteRequest,
			osc.CreateRouteRequest{
				RouteTableId:       string(s.publicTable),
				DestinationIpRange: network.Anywhere.String(),
				GatewayId:          &id,
			},
		))
	})
}

func (s *session) createGroups(ctx context.Context) (err error) {
	if s.nodeGroup, err = s.createGroup(ctx, "nodes"); err == nil {
		s.closedGroup, err = s.createGroup(ctx, "closed")
	}
	return err
}

// createGroup gives a plain description, so that no other check depends on the one about descriptions.
func (s *session) createGroup(ctx context.Context, name string) (cluster.GroupID, error) {
	group, err := s.CreateGroup(ctx, s.net, name, runTag)
	if err != nil {
		return "", err
	}
	return group.ID, nil
}

// readGroup waits until a group is listed.
func (s *session) readGroup(ctx context.Context, id cluster.GroupID) (group *outscale.Group, err error) {
	err = s.await(ctx, "a new security group to be listed", func() (bool, error) {
		groups, err := s.ReadGroups(ctx, s.net)
		group = first(groups, func(g *outscale.Group) bool { return g.ID == id })
		return group != nil, err
	})
	return group, err
}

// hasRule reports whether a read shows a rule.
func (s *session) hasRule(ctx context.Context, id cluster.GroupID, rule outscale.Rule) (bool, error) {
	group, err := s.readGroup(ctx, id)
	return err == nil && slices.Contains(group.Rules, rule), err
}

func (s *session) createPublicIP(ctx context.Context) (*outscale.PublicIP, error) {
	id, err := s.createStandalone(ctx, kindPublicIP, func(ctx context.Context) (string, error) {
		reply, err := call(
			ctx,
			s.account,
			s.sdk.PublicIpApi.CreatePublicIp,
			osc.ApiCreatePublicIpRequest.CreatePublicIpRequest,
			osc.CreatePublicIpRequest{},
		)
		return reply.PublicIp.GetPublicIpId(), err
	})
	if err != nil {
		return nil, err
	}
	return s.readPublicIP(ctx, cluster.PublicIPID(id))
}

// readPublicIP waits until a public IP is listed.
func (s *session) readPublicIP(ctx context.Context, id cluster.PublicIPID) (ip *outscale.PublicIP, err error) {
	err = s.await(ctx, "a new public IP to be listed", func() (bool, error) {
		ips, err := s.ReadPublicIPs(ctx)
		ip = first(ips, func(ip *outscale.PublicIP) bool { return ip.ID == id })
		return ip != nil, err
	})
	return ip, err
}

// createNAT puts the back subnet behind a NAT service.
func (s *session) createNAT(ctx context.Context) (err error) {
	if s.natIP, err = s.createPublicIP(ctx); err != nil {
		return err
	}
	created, err := call(
		ctx,
		s.account,
		s.sdk.NatServiceApi.CreateNatService,
		osc.ApiCreateNatServiceRequest.CreateNatServiceRequest,
		osc.CreateNatServiceRequest{PublicIpId: string(s.natIP.ID), SubnetId: string(s.edgeSubnet)},
	)
	if err != nil {
		return err
	}
	nat := cluster.NATID(created.NatService.GetNatServiceId())
	table, err := call(ctx, s.account, s.sdk.RouteTableApi.CreateRouteTable,
		osc.ApiCreateRouteTableRequest.CreateRouteTableRequest, osc.CreateRouteTableRequest{NetId: string(s.net)})
	if err != nil {
		return err
	}
	s.privateTable = cluster.RouteTableID(table.RouteTable.GetRouteTableId())
	if err := s.await(ctx, "the NAT service", func() (bool, error) {
		nats, err := s.ReadNATs(ctx, s.net)
		return first(nats, func(n *outscale.NAT) bool { return n.ID == nat && n.Available }) != nil, err
	}); err != nil {
		return err
	}
	if _, err := call(
		ctx,
		s.account,
		s.sdk.RouteTableApi.LinkRouteTable,
		osc.ApiLinkRouteTableRequest.LinkRouteTableRequest,
		osc.LinkRouteTableRequest{RouteTableId: string(s.privateTable), SubnetId: string(s.backSubnet)},
	); err != nil {
		return err
	}
	return s.CreateRoute(ctx, s.privateTable, outscale.Route{Destination: network.Anywhere, NAT: nat})
}

func (s *session) createVMs(ctx context.Context) (err error) {
	if err := s.CreateRules(
		ctx,
		s.nodeGroup,
		[]outscale.Rule{network.FromRange(controlPort, network.Anywhere)},
	); err != nil {
		return err
	}
	front, err := s.createVM(ctx, s.frontSubnet, s.frontPods())
	if err != nil {
		return err
	}
	back, err := s.createVM(ctx, s.backSubnet, s.backPods())
	if err != nil {
		return err
	}
	if err := s.createNAT(ctx); err != nil {
		return err
	}
	if s.frontVM, err = s.awaitVM(ctx, front, outscale.VMRunning); err != nil {
		return err
	}
	if s.backVM, err = s.awaitVM(ctx, back, outscale.VMRunning); err != nil {
		return err
	}
	if s.frontIP, err = s.createPublicIP(ctx); err != nil {
		return err
	}
	return s.linkIP(ctx, s.frontIP, s.frontVM, false)
}

func (s *session) createVM(ctx context.Context, subnet cluster.SubnetID, pods netip.Prefix) (cluster.VMID, error) {
	type created struct{ VMs []struct{ VMID string } }
	reply, err := callAs[created](
		ctx,
		s.account,
		s.sdk.VmApi.CreateVms,
		osc.ApiCreateVmsRequest.CreateVmsRequest,
		osc.CreateVmsRequest{
			ImageId:          s.image,
			VmType:           &s.vmType,
			SubnetId:         new(string(subnet)),
			SecurityGroupIds: &[]string{string(s.nodeGroup)},
			UserData:         new(userData(s.secret, podIn(pods), pods == s.frontPods())),
		},
	)
	if err != nil {
		return "", err
	}
	if len(reply.VMs) != 1 {
		return "", obstacle("CreateVms did not return one VM")
	}
	id := reply.VMs[0].VMID
	return cluster.VMID(id), s.tag(ctx, id)
}

// readVM returns nil for a VM that is not listed.
func (s *session) readVM(ctx context.Context, id cluster.VMID) (*outscale.VM, error) {
	vms, err := s.ReadVMsByID(ctx, []cluster.VMID{id})
	return first(vms, func(vm *outscale.VM) bool { return vm.ID == id }), err
}

func (s *session) awaitVM(ctx context.Context, id cluster.VMID, state outscale.VMState) (vm *outscale.VM, err error) {
	err = s.await(ctx, "a VM to be "+string(state), func() (ok bool, err error) {
		vm, err = s.readVM(ctx, id)
		return vm != nil && vm.State == state && len(vm.NICs) > 0, err
	})
	return vm, err
}

func (s *session) linkIP(ctx context.Context, ip *outscale.PublicIP, vm *outscale.VM, relink bool) error {
	return s.LinkPublicIP(ctx, ip.ID, vm, vm.NICs[0].ID, vm.PrivateIP, relink)
}
