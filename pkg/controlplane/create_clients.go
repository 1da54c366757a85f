package controlplane

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// diffClients makes an LBU that exists admit the ranges of --allow-from, the nodes, and nobody else. It is pure.
//
// It withdraws only the kind of rule that --create writes, and only from the group that --create makes. If any other
// rule admits more, it fails.
func diffClients(desired desiredLBU, target targetState, cloud inventory.Snapshot) (change.Plan, error) {
	lbu := target.lbu.LBU
	port := target.endpoint.Port
	if lbu.Net == "" {
		return change.Plan{}, fmt.Errorf(
			"--allow-from: LBU %s is not in a Net, so it admits everyone; create another under a new name", lbu.Name)
	}
	createGroup := desired.clientsGroup(lbu.Net)
	existing, err := findClientsGroup(createGroup, cloud)
	if err != nil {
		return change.Plan{}, err
	}

	isAttached := existing != nil && slices.Contains(lbu.Groups, existing.ID)
	isWithdrawn := func(rule outscale.Rule) bool {
		return rule == network.FromRange(port, rule.Range) && !desired.allows(rule.Range)
	}
	// Judge everything else by the cloud as it will be. The nodes may get in only through a range that is withdrawn.
	if isAttached {
		cloud = withoutRules(cloud, existing, isWithdrawn)
	}
	plan, nodeSources := diffNodesToLBU(target, cloud)

	futureGroups := slices.Clone(lbu.Groups)
	missing := lists.Select(desired.clients, func(clients netip.Prefix) bool {
		return !network.Allows(cloud.Groups, lbu.Groups, outscale.Inbound, port, network.Peer{Range: clients})
	})
	if len(missing) > 0 {
		group, created := plan.AddGroup(existing, createGroup, whyCreate)
		granted := plan.AddGrants(group, clientRules(port, missing), whyCreate, created...)
		if !isAttached {
			attach := change.SetLBUGroup{LBU: lbu.Name, Group: group.ID, Attached: true}
			plan.Add(attach, whyCreate, slices.Concat(created, granted)...)
		}
		if existing != nil {
			futureGroups = lists.AppendNew(futureGroups, existing.ID)
		}
	}
	if isAttached {
		// Nobody who may stay is shut out in between, because the withdrawals need every other step.
		plan.AddRevokes(existing, isWithdrawn, whyCreate, allSteps(plan)...)
	}

	allowed := allowedPeers{ranges: slices.Concat(desired.clients, nodeSources), nodes: target.members}
	for _, id := range futureGroups {
		if err := checkAdmitsNobodyElse(allowed, target, id, cloud); err != nil {
			return change.Plan{}, err
		}
	}
	return plan, nil
}

// diffNodesToLBU plans the rules that the nodes lack on the LBU. It also returns the ranges that they connect from.
func diffNodesToLBU(target targetState, cloud inventory.Snapshot) (change.Plan, []netip.Prefix) {
	d := &differ{target: target, cloud: cloud}
	d.Endpoint = target.endpoint
	var needs apiGroupNeeds
	for _, vm := range target.members {
		d.diffPathToLBU(vm, &needs)
	}
	d.diffAPIGroup(needs)
	return d.Plan, needs.sources
}

// withoutRules returns the cloud as it is without some rules of one group.
func withoutRules(cloud inventory.Snapshot, group *outscale.Group, drop func(outscale.Rule) bool) inventory.Snapshot {
	narrowed := *group
	narrowed.Rules = slices.DeleteFunc(slices.Clone(group.Rules), drop)
	cloud.Groups = maps.Clone(cloud.Groups)
	cloud.Groups[group.ID] = &narrowed
	return cloud
}

func allSteps(plan change.Plan) []change.StepID {
	var ids []change.StepID
	for i := range plan.Steps {
		ids = append(ids, change.StepID(i))
	}
	return ids
}

// allowedPeers are those that a rule on the LBU may name.
type allowedPeers struct {
	ranges []netip.Prefix
	nodes  []member
}

func (a allowedPeers) include(rule outscale.Rule) bool {
	if rule.Group != "" {
		return slices.ContainsFunc(a.nodes, func(vm member) bool { return slices.Contains(vm.Groups, rule.Group) })
	}
	return anyCovers(a.ranges, rule.Range)
}

// checkAdmitsNobodyElse fails if a group of the LBU lets anyone else reach a listener that leads to the API servers.
func checkAdmitsNobodyElse(
	allowed allowedPeers, target targetState, id cluster.GroupID, cloud inventory.Snapshot,
) error {
	lbu := target.lbu
	group := cloud.Groups[id]
	if group == nil {
		return fmt.Errorf("security group %s of LBU %s was not found, so --allow-from cannot be checked; "+
			"run this again", id, lbu.Name)
	}
	for _, rule := range group.Rules {
		reachesAPI := slices.ContainsFunc(lbu.Listeners, func(listener outscale.Listener) bool {
			return listener.BackendPort == target.apiPort && network.CoversPort(rule, listener.Port)
		})
		if rule.Flow == outscale.Inbound && reachesAPI && !allowed.include(rule) {
			return fmt.Errorf("--allow-from was not applied to LBU %s: security group %s allows %s, "+
				"which is more, and --create does not remove that rule; remove it, or add its range to --allow-from",
				lbu.Name, id, rule)
		}
	}
	return nil
}
