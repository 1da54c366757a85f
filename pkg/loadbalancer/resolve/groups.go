package resolve

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// chooseGroup returns the owner's own security group, which may be a new one. It returns nil if none can be had.
func (r *resolver) chooseGroup() *outscale.Group {
	for _, group := range r.owned.Groups {
		if group.Net == r.net() && !r.isInterimGroup(group) {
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
		r.Notes.Add(model.Blocked, "security group %s (%s) exists and is not this Service's, so osc-ccm cannot make "+
			"the LBU's own group, which needs that name. Until it can, it makes no LBU and opens no source range; "+
			"delete that group, or choose another name with the annotation osc-load-balancer-name",
			create.Name, sameName[0].ID)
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
			r.Notes.Add(model.Blocked, "%s. Until then, no LBU is made, and an existing one gains no group", obstacle)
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
