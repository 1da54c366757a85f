package controlplane

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const whyCreate = "--create was given"

// diffNewLBU plans the LBU, and a security group for its clients. It is pure.
//
// That group belongs to the operator from then on. The nodes are not in it: a reconcile admits them, as on any LBU.
func diffNewLBU(options Options, desired desiredLBU, actual actualState) (change.Plan, error) {
	cloud := actual.cloud
	if cloud.LBUs[desired.name] != nil {
		return diffCreatedLBU(options, desired, cloud)
	}

	subnet, err := resolveSubnet(desired, cloud, resolveMembers(options, actual, facts{}))
	if err != nil {
		return change.Plan{}, err
	}
	createGroup := change.CreateGroup{
		Net:         subnet.Net,
		Name:        string(desired.name) + "-clients",
		Description: cluster.ClientsGroupDescription + string(desired.name),
	}
	existing, err := findClientsGroup(desired, createGroup, cloud)
	if err != nil {
		return change.Plan{}, err
	}

	var plan change.Plan
	group, created := plan.AddGroup(existing, createGroup, whyCreate)
	granted := plan.AddGrants(group, desired.clientRules, whyCreate, created...)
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

// diffCreatedLBU replaces the health check that the cloud gives to a new LBU, which takes minutes to bring a backend
// up. It leaves alone a check that someone has chosen, and any LBU that has backends.
func diffCreatedLBU(options Options, desired desiredLBU, cloud inventory.Snapshot) (change.Plan, error) {
	var plan change.Plan
	lbu, unusable := options.findLBU(cloud)
	if lbu == nil {
		return plan, errors.New(unusable.String())
	}
	isNew := cloud.Cluster.Owns(lbu.Tags) && len(lbu.Backends) == 0
	hasDefaultCheck := lbu.HealthCheck.Protocol == outscale.ProtocolTCP && lbu.HealthCheck.TimeToHealthy() > time.Minute
	if isNew && hasDefaultCheck {
		plan.Add(change.SetHealthCheck{LBU: lbu.Name, Check: desired.check}, whyCreate)
	}
	return plan, nil
}

// findClientsGroup returns the group that an earlier try has left, or nil. It fails if that group cannot be used.
func findClientsGroup(
	desired desiredLBU, create change.CreateGroup, cloud inventory.Snapshot,
) (*outscale.Group, error) {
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
	// A wider rule may be left from an earlier try, or the operator may have added it. Only the operator knows which.
	for _, rule := range group.Rules {
		if desired.isTooWide(rule) {
			return nil, fmt.Errorf(
				"security group %s admits %s, which --allow-from lacks; add the range there, or remove the rule",
				group.ID, rule.Range)
		}
	}
	return group, nil
}

// isTooWide reports whether a rule admits clients that --allow-from does not.
func (d desiredLBU) isTooWide(rule outscale.Rule) bool {
	if rule.Flow != outscale.Inbound || !rule.Range.IsValid() || !network.CoversPort(rule, d.port) {
		return false
	}
	return !slices.ContainsFunc(d.clientRules, func(allowed outscale.Rule) bool {
		return network.Covers(allowed.Range, rule.Range)
	})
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
