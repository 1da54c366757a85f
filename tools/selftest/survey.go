package main

import (
	"context"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// runTag marks a resource as the self-test's. Its value is the id of the run.
const runTag = "osc-ccm-selftest"

const vmShuttingDown outscale.VMState = "shutting-down"

// kind is a kind of resource, in the words that the operator reads.
type kind string

const (
	kindNet         kind = "Net"
	kindGateway     kind = "internet service"
	kindPublicIP    kind = "public IP"
	kindCertificate kind = "certificate"
	kindLBU         kind = "LBU"
	kindVM          kind = "VM"
	kindNAT         kind = "NAT service"
	kindGroup       kind = "security group"
	kindRouteTable  kind = "route table"
	kindSubnet      kind = "subnet"
)

// resource is something that a run has left, and the way to remove it.
type resource struct {
	kind kind
	id   string
	// remove is nil while the cloud is already removing the resource.
	remove func(context.Context) error
}

func (r resource) String() string { return string(r.kind) + " " + r.id }

// standalone is a resource that no Net contains, so that only its tag says whose it is.
type standalone struct {
	resource
	tags  cluster.Tags
	inUse bool
}

func tagsOf(wire []osc.ResourceTag) cluster.Tags {
	tags := cluster.Tags{}
	for _, tag := range wire {
		tags[tag.Key] = tag.Value
	}
	return tags
}

// readStandalone lists all of the account's resources of one kind, whoever made them.
func (a *account) readStandalone(ctx context.Context, k kind) ([]standalone, error) {
	switch k {
	case kindNet:
		reply, err := call(ctx, a, a.sdk.NetApi.ReadNets, osc.ApiReadNetsRequest.ReadNetsRequest, osc.ReadNetsRequest{})
		return lists.Map(reply.GetNets(), a.netResource), err
	case kindGateway:
		reply, err := call(ctx, a, a.sdk.InternetServiceApi.ReadInternetServices,
			osc.ApiReadInternetServicesRequest.ReadInternetServicesRequest, osc.ReadInternetServicesRequest{})
		return lists.Map(reply.GetInternetServices(), a.gatewayResource), err
	case kindCertificate:
		certificates, err := a.ReadCertificates(ctx, "")
		return lists.Map(certificates, a.certificateResource), err
	default:
		ips, err := a.ReadPublicIPs(ctx)
		return lists.Map(ips, a.publicIPResource), err
	}
}

func (a *account) netResource(net osc.Net) standalone {
	return standalone{
		tags: tagsOf(net.GetTags()),
		resource: resource{kindNet, net.GetNetId(), func(ctx context.Context) error {
			return errorOf(
				call(
					ctx,
					a,
					a.sdk.NetApi.DeleteNet,
					osc.ApiDeleteNetRequest.DeleteNetRequest,
					osc.DeleteNetRequest{NetId: net.GetNetId()},
				),
			)
		}},
	}
}

func (a *account) gatewayResource(gateway osc.InternetService) standalone {
	id := gateway.GetInternetServiceId()
	remove := func(ctx context.Context) error {
		return errorOf(call(
			ctx,
			a,
			a.sdk.InternetServiceApi.DeleteInternetService,
			osc.ApiDeleteInternetServiceRequest.DeleteInternetServiceRequest,
			osc.DeleteInternetServiceRequest{InternetServiceId: id},
		))
	}
	return standalone{resource{kindGateway, id, remove}, tagsOf(gateway.GetTags()), gateway.GetNetId() != ""}
}

func (a *account) publicIPResource(ip *outscale.PublicIP) standalone {
	remove := func(ctx context.Context) error {
		return errorOf(call(
			ctx,
			a,
			a.sdk.PublicIpApi.DeletePublicIp,
			osc.ApiDeletePublicIpRequest.DeletePublicIpRequest,
			osc.DeletePublicIpRequest{PublicIpId: new(string(ip.ID))},
		))
	}
	return standalone{resource{kindPublicIP, string(ip.ID), remove}, ip.Tags, ip.Linked}
}

// scope says what a sweep may remove.
type scope struct {
	runs []string
	// untagged are resources that are known to be the self-test's although they lack its tag.
	untagged []string
	// net is the Net that the journal's run made and tagged. It matters only while Nets cannot be listed.
	net cluster.NetID
	// denied has the refusal for each resource that the keys may not remove, by the resource's name.
	denied map[string]error
}

func (s scope) hasRun(tags cluster.Tags) bool {
	return tags.Has(runTag) && slices.Contains(s.runs, tags[runTag])
}

// readAllStandalone lists every kind that it can, in the order in which they can be removed. It fails only if the
// cloud refuses the keys.
func (a *account) readAllStandalone(ctx context.Context) ([]standalone, listFailures, error) {
	var all []standalone
	missed := listFailures{}
	for _, k := range []kind{kindCertificate, kindPublicIP, kindGateway, kindNet} {
		found, err := a.readStandalone(ctx, k)
		if refusesKeys(err) {
			return nil, nil, err
		}
		missed.note(k, err)
		all = append(all, found...)
	}
	return all, missed, nil
}

// survey lists what is left in a scope, in the order of removal. Only a Net that got the tag is ever emptied.
// A kind that cannot be listed hides no other kind.
func (a *account) survey(ctx context.Context, s scope) ([]resource, listFailures, error) {
	all, missed, err := a.readAllStandalone(ctx)
	if err != nil {
		return nil, nil, err
	}
	var nets []cluster.NetID
	var inside, outside []resource
	for _, r := range all {
		if s.hasRun(r.tags) || slices.Contains(s.untagged, r.id) {
			outside = append(outside, r.resource)
		}
		if s.hasRun(r.tags) && r.kind == kindNet {
			nets = append(nets, cluster.NetID(r.id))
		}
	}
	if missed[kindNet] != nil && s.net != "" {
		nets = lists.AppendNew(nets, s.net)
	}
	for _, net := range nets {
		users := a.surveyUsers(ctx, net, missed)
		inside = append(inside, users...)
		// What uses the Net goes first. The rest is not read while one of those can still be removed.
		if !slices.ContainsFunc(users, func(r resource) bool { return s.denied[r.String()] == nil }) {
			inside = append(inside, a.surveyNetwork(ctx, net, missed)...)
		}
	}
	return append(inside, outside...), missed, nil
}

// surveyNetwork lists the groups, route tables, subnets and links of a Net. Here and in surveyUsers, each reply is
// checked against the Net again, so that a filter that the cloud ignored cannot widen the sweep.
func (a *account) surveyNetwork(ctx context.Context, net cluster.NetID, missed listFailures) []resource {
	subnets, err := a.ReadSubnets(ctx, net)
	missed.note(kindSubnet, err)
	groups, err := a.ReadGroups(ctx, net)
	missed.note(kindGroup, err)
	tables, err := a.readRouteTables(ctx, net)
	missed.note(kindRouteTable, err)
	gateways, err := a.ReadInternetServices(ctx)
	missed.note(kindGateway, err)

	var found []resource
	for _, group := range groups {
		if group.Net == net && group.Name != "default" {
			found = append(
				found,
				resource{
					kindGroup,
					string(group.ID),
					func(ctx context.Context) error { return a.removeGroup(ctx, group) },
				},
			)
		}
	}
	for _, table := range tables {
		if !slices.ContainsFunc(
			table.GetLinkRouteTables(),
			func(link osc.LinkRouteTable) bool { return link.GetMain() },
		) {
			found = append(
				found,
				resource{
					kindRouteTable,
					table.GetRouteTableId(),
					func(ctx context.Context) error { return a.removeRouteTable(ctx, table) },
				},
			)
		}
	}
	for _, subnet := range lists.Select(subnets, func(s *outscale.Subnet) bool { return s.Net == net }) {
		found = append(found, resource{kindSubnet, string(subnet.ID), func(ctx context.Context) error {
			return errorOf(call(ctx, a, a.sdk.SubnetApi.DeleteSubnet,
				osc.ApiDeleteSubnetRequest.DeleteSubnetRequest, osc.DeleteSubnetRequest{SubnetId: string(subnet.ID)}))
		}})
	}
	for _, gateway := range lists.Select(gateways, func(g *outscale.InternetService) bool { return g.Net == net }) {
		found = append(found, resource{"link of " + kindGateway, string(gateway.ID), func(ctx context.Context) error {
			return errorOf(
				call(
					ctx,
					a,
					a.sdk.InternetServiceApi.UnlinkInternetService,
					osc.ApiUnlinkInternetServiceRequest.UnlinkInternetServiceRequest,
					osc.UnlinkInternetServiceRequest{InternetServiceId: string(gateway.ID), NetId: string(net)},
				),
			)
		}})
	}
	return found
}

// surveyUsers lists the LBUs, VMs and NAT services of a Net.
func (a *account) surveyUsers(ctx context.Context, net cluster.NetID, missed listFailures) []resource {
	lbus, err := a.ReadLBUs(ctx)
	missed.note(kindLBU, err)
	vms, err := a.ReadVMs(ctx, net)
	missed.note(kindVM, err)
	nats, err := a.readNATs(ctx, net)
	missed.note(kindNAT, err)

	var found []resource
	for _, lbu := range lists.Select(lbus, func(l *outscale.LBU) bool { return l.Net == net }) {
		r := resource{kind: kindLBU, id: string(lbu.Name)}
		if lbu.State != outscale.LBUDeleting {
			r.remove = func(ctx context.Context) error { return a.DeleteLBU(ctx, lbu.Name) }
		}
		found = append(found, r)
	}
	exists := func(vm *outscale.VM) bool { return vm.Net == net && vm.State != outscale.VMTerminated }
	for _, vm := range lists.Select(vms, exists) {
		r := resource{kind: kindVM, id: string(vm.ID)}
		if vm.State != vmShuttingDown {
			r.remove = func(ctx context.Context) error { return a.terminate(ctx, vm.ID) }
		}
		found = append(found, r)
	}
	for _, nat := range nats {
		id := nat.GetNatServiceId()
		found = append(found, resource{kindNAT, id, func(ctx context.Context) error {
			return errorOf(call(ctx, a, a.sdk.NatServiceApi.DeleteNatService,
				osc.ApiDeleteNatServiceRequest.DeleteNatServiceRequest, osc.DeleteNatServiceRequest{NatServiceId: id}))
		}})
	}
	return found
}

// readNATs returns the NAT services of a Net that are not deleted. The client hides their Net.
func (a *account) readNATs(ctx context.Context, net cluster.NetID) ([]osc.NatService, error) {
	request := osc.ReadNatServicesRequest{Filters: &osc.FiltersNatService{NetIds: &[]string{string(net)}}}
	reply, err := call(ctx, a, a.sdk.NatServiceApi.ReadNatServices,
		osc.ApiReadNatServicesRequest.ReadNatServicesRequest, request)
	return lists.Select(reply.GetNatServices(), func(nat osc.NatService) bool {
		return nat.GetNetId() == string(net) && nat.GetState() != "deleting" && nat.GetState() != "deleted"
	}), err
}

// readRouteTables shows what the client hides: the ids of links, and the state of routes.
func (a *account) readRouteTables(ctx context.Context, net cluster.NetID) ([]osc.RouteTable, error) {
	reply, err := call(
		ctx,
		a,
		a.sdk.RouteTableApi.ReadRouteTables,
		osc.ApiReadRouteTablesRequest.ReadRouteTablesRequest,
		osc.ReadRouteTablesRequest{Filters: &osc.FiltersRouteTable{NetIds: &[]string{string(net)}}},
	)
	return lists.Select(reply.GetRouteTables(), func(t osc.RouteTable) bool { return t.GetNetId() == string(net) }), err
}

func (a *account) terminate(ctx context.Context, vm cluster.VMID) error {
	return errorOf(
		call(
			ctx,
			a,
			a.sdk.VmApi.DeleteVms,
			osc.ApiDeleteVmsRequest.DeleteVmsRequest,
			osc.DeleteVmsRequest{VmIds: []string{string(vm)}},
		),
	)
}

// removeGroup first removes the rules that name a group, since two groups that name each other hold each other.
func (a *account) removeGroup(ctx context.Context, group *outscale.Group) error {
	for _, rule := range lists.Select(group.Rules, func(r outscale.Rule) bool { return r.Group != "" }) {
		if err := a.DeleteRules(ctx, group.ID, []outscale.Rule{rule}); err != nil {
			return err
		}
	}
	return a.DeleteGroup(ctx, group.ID)
}

func (a *account) removeRouteTable(ctx context.Context, table osc.RouteTable) error {
	for _, link := range table.GetLinkRouteTables() {
		if _, err := call(
			ctx,
			a,
			a.sdk.RouteTableApi.UnlinkRouteTable,
			osc.ApiUnlinkRouteTableRequest.UnlinkRouteTableRequest,
			osc.UnlinkRouteTableRequest{LinkRouteTableId: link.GetLinkRouteTableId()},
		); err != nil {
			return err
		}
	}
	return errorOf(call(
		ctx,
		a,
		a.sdk.RouteTableApi.DeleteRouteTable,
		osc.ApiDeleteRouteTableRequest.DeleteRouteTableRequest,
		osc.DeleteRouteTableRequest{RouteTableId: table.GetRouteTableId()},
	))
}
