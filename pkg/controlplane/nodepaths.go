package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	kubeletPort    outscale.Port = 10250
	etcdClientPort outscale.Port = 2379
	etcdPeerPort   outscale.Port = 2380
)

// assessNodePaths judges the paths that start at a control plane, and opens them to a group that only control planes carry.
func (a *assessment) assessNodePaths() {
	exclusive := a.controlPlaneGroups()
	judge := func(purpose Purpose, targets []member, port outscale.Port) {
		for _, from := range a.controlPlanes {
			source := slices.IndexFunc(exclusive, func(id cluster.GroupID) bool { return slices.Contains(from.Groups, id) })
			for _, to := range targets {
				if from.ID == to.ID {
					continue
				}
				path := network.VMToVM(a.s, from.VM, to.VM, port)
				if from.running() && to.running() {
					a.addPath(purpose, from.name(), to.name(), path)
					a.leaveAlone(path)
				}
				switch {
				case !path.BrokenAt(network.HopGroupsIn):
				case source < 0:
					a.problem("port %d stays closed to control plane %s: it has no security group that only control planes carry, to name as the source; give it one", port, from)
				default:
					a.admit(to, network.FromGroup(port, exclusive[source]), fmt.Sprintf("control plane %s cannot reach port %d of %s", from, port, to))
				}
			}
		}
	}
	judge(ControlPlaneToKubelet, a.members, kubeletPort)
	judge(BetweenEtcdMembers, a.controlPlanes, etcdClientPort)
	judge(BetweenEtcdMembers, a.controlPlanes, etcdPeerPort)
}

// controlPlaneGroups returns the groups that only control planes carry, and that no worker is meant to.
func (a *assessment) controlPlaneGroups() []cluster.GroupID {
	var groups []cluster.GroupID
	for _, m := range a.controlPlanes {
		for _, id := range m.Groups {
			if g := a.s.Groups[id]; network.MayEdit(a.s, id) && g.Name != "default" &&
				!a.s.Cluster.IsMainGroup(g.Tags) && !g.Tags.HasRole(cluster.RoleWorker) && a.s.Cluster.GroupRole(g.Name, g.Tags) != cluster.RoleWorker {
				groups = lists.AppendNew(groups, id)
			}
		}
	}
	shared := func(carried []cluster.GroupID) {
		groups = slices.DeleteFunc(groups, func(id cluster.GroupID) bool { return slices.Contains(carried, id) })
	}
	for _, vm := range a.s.VMs {
		if !slices.ContainsFunc(a.controlPlanes, func(m member) bool { return m.ID == vm.ID }) {
			shared(vm.Groups)
			for _, nic := range vm.NICs {
				shared(nic.Groups)
			}
		}
	}
	for _, lbu := range a.s.LBUs {
		shared(lbu.Groups)
	}
	slices.SortFunc(groups, network.CompareRuleGroups(a.s, cluster.RoleControlPlane))
	return groups
}

// admit plans a rule on one of the groups that a member carries, unless one of them gets it already.
func (a *assessment) admit(m member, rule outscale.Rule, why string) {
	if slices.ContainsFunc(a.Plan.Steps, func(step change.Step) bool {
		grant, ok := step.Change.(change.Grant)
		return ok && grant.Rule == rule && slices.Contains(m.Groups, grant.Group)
	}) {
		return
	}
	role := cluster.RoleWorker
	if m.controlPlane {
		role = cluster.RoleControlPlane
	}
	if group, ok := network.RuleGroup(a.s, m.Groups, role); ok {
		a.Plan.Add(change.Grant{Group: group, Rule: rule}, why)
	} else {
		a.problem("port %d of %s stays closed: it carries no security group of this cluster", rule.From, m)
	}
}
