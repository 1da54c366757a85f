package cluster

import "strings"

// Role is what a VM or a security group is for, in the words of Cluster API's tags.
type Role string

// The roles that osc-ccm acts on.
const (
	RoleControlPlane Role = "controlplane"
	RoleWorker       Role = "worker"
	RoleBastion      Role = "bastion"
)

// v0GroupNames are what Cluster API v0, which writes no role tag, has in the names of its groups.
var v0GroupNames = map[Role]string{
	RoleControlPlane: "-securitygroup-kcp-",
	RoleWorker:       "-securitygroup-kw-",
	RoleBastion:      "-securitygroup-bastion-",
}

// HasRole reports whether the resource is tagged with a role.
func (t Tags) HasRole(role Role) bool { return t.Has(TagRolePrefix + string(role)) }

// GroupRole returns the one role that a group of the cluster gives to the VMs that carry it, or "".
func (c Identity) GroupRole(name string, tags Tags) Role {
	if !c.Owns(tags) || c.IsMainGroup(tags) {
		return ""
	}
	if roles := tags.Roles(); len(roles) == 1 {
		return Role(roles[0])
	}
	for role, part := range v0GroupNames {
		if strings.Contains(name, part) {
			return role
		}
	}
	return ""
}
