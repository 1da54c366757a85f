package controlplane

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const whyCreate = "--create was given"

// diffNewLBU plans the LBU, and a security group for its clients. It is pure.
//
// Only --create changes that group. The nodes are not in it: a reconcile admits them, as on any LBU.
func diffNewLBU(options Options, desired desiredLBU, actual actualState) (change.Plan, error) {
	cloud := actual.cloud
	if cloud.LBUs[desired.name] != nil {
		return diffExistingLBU(options, desired, actual)
	}

	subnet, err := resolveSubnet(desired, cloud, resolveMembers(options, actual, facts{}))
	if err != nil {
		return change.Plan{}, err
	}
	createGroup := desired.clientsGroup(subnet.Net)
	existing, err := findClientsGroup(createGroup, cloud)
	if err != nil {
		return change.Plan{}, err
	}
	clients, err := resolveNewClients(desired, existing)
	if err != nil {
		return change.Plan{}, err
	}

	var plan change.Plan
	group, created := plan.AddGroup(existing, createGroup, whyCreate)
	granted := plan.AddGrants(group, clientRules(desired.port, clients), whyCreate, created...)
	lbu := outscale.LBU{
		Name:     desired.name,
		Internal: desired.internal,
		Subnet:   subnet.ID,
		Groups:   []cluster.GroupID{group.ID},
		Tags:     cloud.Cluster.Tags(),
		Listeners: []outscale.Listener{{
			Port:            desired.port,
			Protocol:        outscale.ProtocolTCP,
			BackendPort:     desired.port,
			BackendProtocol: outscale.ProtocolTCP,
		}},
	}
	plan.Add(change.CreateLBU{LBU: lbu}, whyCreate, slices.Concat(created, granted)...)
	return plan, nil
}

// clientsGroup describes the group that has the ranges of --allow-from.
func (d desiredLBU) clientsGroup(net cluster.NetID) change.CreateGroup {
	return change.CreateGroup{
		Net:         net,
		Name:        string(d.name) + "-clients",
		Description: cluster.ClientsGroupDescription + string(d.name),
	}
}

func clientRules(port outscale.Port, ranges []netip.Prefix) []outscale.Rule {
	return lists.Map(ranges, func(clients netip.Prefix) outscale.Rule { return network.FromRange(port, clients) })
}

// findClientsGroup returns the group that an earlier run has made, or nil. It fails if another group has its name.
func findClientsGroup(create change.CreateGroup, cloud inventory.Snapshot) (*outscale.Group, error) {
	named := cloud.Groups.Where(func(group *outscale.Group) bool {
		return group.Net == create.Net && group.Name == create.Name
	})
	if len(named) == 0 {
		return nil, nil
	}
	group := named[0]
	if group.Description != create.Description {
		return nil, fmt.Errorf("security group %s already has the name %s; choose another name for the LBU",
			group.ID, create.Name)
	}
	return group, nil
}

// resolveNewClients returns the ranges to add for a new LBU. leftover is the group of an earlier try, or of an LBU that
// was deleted. It may be nil.
func resolveNewClients(desired desiredLBU, leftover *outscale.Group) ([]netip.Prefix, error) {
	if leftover == nil {
		return desired.clients, nil
	}
	admitting := lists.Select(leftover.Rules, func(rule outscale.Rule) bool {
		return rule.Flow == outscale.Inbound && rule.Range.IsValid() && network.CoversPort(rule, desired.port)
	})
	// The default is everyone, and must not widen the ranges that were chosen earlier.
	if !desired.clientsGiven && len(admitting) > 0 {
		return nil, nil
	}
	for _, rule := range admitting {
		if !desired.allows(rule.Range) {
			return nil, fmt.Errorf(
				"security group %s admits %s, which --allow-from lacks; add the range there, or remove the rule",
				leftover.ID, rule.Range)
		}
	}
	return desired.clients, nil
}

// resolveSubnet checks the subnet of --subnet, or chooses one.
func resolveSubnet(desired desiredLBU, cloud inventory.Snapshot, members []member) (*outscale.Subnet, error) {
	if desired.subnet == "" {
		return chooseSubnet(desired, cloud, members)
	}
	subnet := cloud.Subnets[desired.subnet]
	if subnet == nil {
		return nil, fmt.Errorf("--subnet: the cluster's Net has no subnet %s", desired.subnet)
	}
	if !desired.fitsIn(subnet, cloud) {
		return nil, fmt.Errorf(
			"--subnet: %s does not route to an internet service; choose another, or add --internal", desired.subnet)
	}
	return subnet, nil
}

func chooseSubnet(desired desiredLBU, cloud inventory.Snapshot, members []member) (*outscale.Subnet, error) {
	if cloud.Net == "" {
		return nil, fmt.Errorf("no VM in a Net has the tag %s%s; tag the first control plane, or set --subnet",
			cluster.TagClusterPrefix, cloud.Cluster.ID())
	}
	usable := cloud.Subnets.Where(func(subnet *outscale.Subnet) bool {
		return subnet.Net == cloud.Net && !cloud.Cluster.IsForeign(subnet.Tags) && desired.fitsIn(subnet, cloud)
	})
	if len(usable) == 0 {
		return nil, fmt.Errorf("no subnet of Net %s routes to an internet service; add --internal, or set --subnet",
			cloud.Net)
	}

	for _, subnet := range usable {
		hasControlPlane := slices.ContainsFunc(members, func(vm member) bool {
			return vm.controlPlane && vm.Subnet == subnet.ID
		})
		if desired.internal && hasControlPlane {
			return subnet, nil
		}
		if !desired.internal && subnet.Tags.HasRole("loadbalancer") {
			return subnet, nil
		}
	}
	return usable[0], nil
}

func (d desiredLBU) fitsIn(subnet *outscale.Subnet, cloud inventory.Snapshot) bool {
	return d.internal || network.IsPublic(cloud, subnet.ID)
}
