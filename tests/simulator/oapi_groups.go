package simulator

import (
	"regexp"
	"slices"
	"strings"
)

func (w *world) readGroups(req readRequest) (object, *apiError) {
	return listing[Group]{
		key: "SecurityGroups", resources: w.Groups, render: w.renderGroup,
		tags: func(g *Group) Tags { return g.Tags },
		filters: map[string]filter[Group]{
			"SecurityGroupIds":   by("sg", func(g *Group) string { return g.ID }),
			"SecurityGroupNames": by("", func(g *Group) string { return g.Name }),
			"NetIds":             by("vpc", func(g *Group) string { return g.NetID }),
		},
	}.read(w, req)
}

func (w *world) renderGroup(g *Group) object {
	return object{
		"SecurityGroupId": g.ID, "SecurityGroupName": g.Name, "Description": g.Description, "AccountId": accountID,
		"InboundRules":  w.renderRules(g.ID+"in", g.Inbound),
		"OutboundRules": w.renderRules(g.ID+"out", g.Outbound),
		"Tags":          renderTags(g.Tags),
	}.with("NetId", g.NetID)
}

type createGroupRequest struct {
	common
	NetID, SecurityGroupName, Description string
}

var groupText = regexp.MustCompile(`^[a-zA-Z0-9 _.\-:/()#,@\[\]+=&;{}!$*]{1,255}$`)

func (w *world) createGroup(req createGroupRequest) (object, *apiError) {
	if _, err := get(w.Nets, "vpc", req.NetID); err != nil {
		return nil, err
	}
	switch {
	case !groupText.MatchString(req.SecurityGroupName) || strings.HasPrefix(req.SecurityGroupName, "sg-"):
		return nil, invalid("%q is not a valid name", req.SecurityGroupName)
	case !groupText.MatchString(req.Description):
		return nil, invalid("%q is not a valid description", req.Description)
	case w.groupNamed(req.NetID, req.SecurityGroupName) != nil:
		return nil, conflict(codeGroupNameTaken)
	case exceeds(w.countGroups(req.NetID)+1, w.Quotas.GroupsPerNet):
		return nil, overQuota()
	}
	group := w.addGroup(Group{NetID: req.NetID, Name: req.SecurityGroupName, Description: req.Description})
	return object{"SecurityGroup": w.renderGroup(group)}, nil
}

type deleteGroupRequest struct {
	common
	SecurityGroupID string
}

func (w *world) deleteGroup(req deleteGroupRequest) (object, *apiError) {
	group, err := get(w.Groups, "sg", req.SecurityGroupID)
	if err != nil {
		return nil, err
	}
	if w.inUse(group.ID) {
		return nil, conflict(codeGroupInUse)
	}
	delete(w.Groups, group.ID)
	delete(w.heldUntil, group.ID)
	return nil, nil
}

func (w *world) inUse(id string) bool {
	names := func(r Rule) bool { return r.GroupID == id }
	carries := func(nic NIC) bool { return slices.Contains(nic.GroupIDs, id) }
	return w.now.Before(w.heldUntil[id]) ||
		where(w.Nets, func(n *Net) bool { return n.DefaultGroupID == id }) != nil ||
		where(w.VMs, func(vm *VM) bool { return slices.ContainsFunc(vm.NICs, carries) }) != nil ||
		w.loadBalancerWhere(func(lb *LoadBalancer) bool { return slices.Contains(lb.GroupIDs, id) }) != nil ||
		where(w.Groups, func(g *Group) bool {
			return g.ID != id && (slices.ContainsFunc(g.Inbound, names) || slices.ContainsFunc(g.Outbound, names))
		}) != nil
}
