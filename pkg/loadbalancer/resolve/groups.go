package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// chooseGroup returns the owner's own security group, which may be a new one. It returns nil if none can be had.
func (r *resolver) chooseGroup() *outscale.Group {
	for _, group := range r.owned.Groups {
		if group.Net == r.net() {
			return group
		}
	}
	if r.Frozen.Has(model.Groups | model.Sources) {
		return nil
	}

	first := r.LBUs[0].Actual
	create := change.CreateGroup{
		Net:         r.net(),
		Name:        cluster.ServiceGroupName(first.Name),
		Description: r.cloud.Cluster.ServiceGroupDescription(r.Owner.ID, r.Owner.String()),
	}
	sameName := r.cloud.Groups.Where(func(g *outscale.Group) bool { return g.Name == create.Name && g.Net == r.net() })
	if len(sameName) == 0 {
		return create.Group()
	}
	if r.cloud.MarkOf(sameName[0]).Owner == "" && !first.Tags.Has(model.TagTakenFrom) {
		r.Notes.Add(model.Blocked, "security group %s (%s) exists and is not this Service's; delete it, "+
			"or choose another name with the annotation osc-load-balancer-name", create.Name, sameName[0].ID)
		return nil
	}
	// It is the group of an earlier owner of this LBU name, which the cloud can hold for minutes.
	create.Name += "-" + cluster.Digest(r.Owner.ID)
	return create.Group()
}

// checkNamedGroups freezes the groups if one that the user names does not exist, or serves another purpose.
func (r *resolver) checkNamedGroups() {
	if r.Frozen.Has(model.Groups) {
		return
	}
	for _, id := range r.desired.Groups {
		if obstacle := r.obstacleToGroup(id); obstacle != "" {
			r.Notes.Add(model.Blocked, "%s", obstacle)
			r.Frozen |= model.Groups
			return
		}
	}
}

func (r *resolver) obstacleToGroup(id cluster.GroupID) string {
	group := r.cloud.Groups[id]
	if group == nil {
		return fmt.Sprintf("security group %s does not exist in the cluster's Net; "+
			"correct the annotation or the cloud-config that names it", id)
	}
	if purpose := r.otherPurposeOf(group); purpose != "" {
		return fmt.Sprintf("security group %s (%s) was made by osc-ccm for %s, so it is not attached; "+
			"name a group of your own", id, group.Name, purpose)
	}
	return ""
}

// otherPurposeOf says what osc-ccm made a group for, if that is not this owner. Otherwise it returns "".
func (r *resolver) otherPurposeOf(group *outscale.Group) string {
	mark := r.cloud.MarkOf(group)
	switch {
	case mark.Kind == cluster.PodGroup:
		return "the pods"
	case mark.Kind == cluster.APIGroup, strings.HasPrefix(group.Description, cluster.ClientsGroupDescription):
		return "the kube-api"
	case mark.Owner == "" || mark.Owner == r.Owner.ID:
		return ""
	default:
		_, name, _ := strings.Cut(group.Description, " service=")
		return "Service " + cmp.Or(name, string(mark.Owner))
	}
}

// releaseGroups gives back the group and the rules of an owner that has no LBU and gets none now.
func (r *resolver) releaseGroups() {
	if len(r.owned.LBUs)+len(r.owned.Deleting) > 0 || r.WaitsFor != "" {
		return
	}
	r.Removal.Why = "the Service has no LBU, and other Services need the quotas"
	for _, group := range r.owned.Groups {
		if r.cloud.MarkOf(group).Owner != "" && r.cloud.UserOf(group.ID, nil) == "" {
			r.Removal.Groups = append(r.Removal.Groups, group)
		}
	}
}

// checkUserGroups warns of a group that defeats the source ranges, or that they defeat. Groups only ever allow, and
// the user's are not ours to prune.
func (r *resolver) checkUserGroups() {
	for _, id := range r.LBUs[0].Groups {
		group := r.cloud.Groups[id]
		if id == r.Group.ID || group == nil {
			continue
		}
		if i := slices.IndexFunc(group.Rules, r.admitsMoreThanRanges); i >= 0 {
			r.Notes.Add(model.TooOpen, "security group %s admits %s, which is more than the source ranges do; "+
				"remove that rule or detach the group", id, group.Rules[i])
		}
		if slices.ContainsFunc(r.ports, func(port model.Port) bool { return isDefeated(group, port) }) {
			r.Notes.Add(model.TooOpen, "security group %s admits only some clients, but the Service has no source "+
				"ranges, so its own group admits everyone; set spec.loadBalancerSourceRanges to those clients", id)
		}
	}
}

func (r *resolver) admitsMoreThanRanges(rule outscale.Rule) bool {
	return slices.ContainsFunc(r.ports, func(port model.Port) bool {
		return !port.DefaultSources && !port.Frozen.Has(model.Sources) && admitsOthers(rule, port)
	})
}

// isDefeated reports whether a group admits only some clients to a port that our own group opens to everyone.
func isDefeated(group *outscale.Group, port model.Port) bool {
	if !port.DefaultSources || len(port.Sources) == 0 {
		return false
	}
	rules := lists.Select(group.Rules, func(rule outscale.Rule) bool {
		return rule.Flow == outscale.Inbound && network.CoversPort(rule, port.Port)
	})
	admitsAll := slices.ContainsFunc(rules, func(rule outscale.Rule) bool { return rule.Range == network.Anywhere })
	return len(rules) > 0 && !admitsAll
}
