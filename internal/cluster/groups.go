package cluster

import (
	"fmt"
	"strings"
)

// GroupKind is the purpose of one of our security groups, and the prefix of its name.
type GroupKind string

// The only groups that osc-ccm creates, prunes or deletes.
const (
	ServiceGroup GroupKind = "k8s-elb-"
	APIGroup     GroupKind = "k8s-api-"
	PodGroup     GroupKind = "k8s-pods-"
)

// A group takes no tags when it is created and the process can die before the next call,
// so its description says who owns it. The format is stored in the cloud and must stay readable.
const (
	descriptionPrefix = "osc-ccm "
	maxDescription    = 255
)

// ServiceGroupName returns the name of the group of a Service whose first LBU is lbu.
func ServiceGroupName(lbu LBUName) string { return string(ServiceGroup) + string(lbu) }

// ClientsGroupDescription begins the description of the group that guard --create makes for the clients of the
// kube-api. The name of the LBU follows it.
const ClientsGroupDescription = "Clients of the kube-api LBU "

// LBUOfGroup is the reverse of ServiceGroupName.
func LBUOfGroup(name string) LBUName {
	return LBUName(strings.TrimPrefix(name, string(ServiceGroup)))
}

// ServiceGroupDescription returns the description that marks a group as one owner's.
// The owner's name comes last: it is for people, and may be cut.
func (c Identity) ServiceGroupDescription(owner OwnerID, name string) string {
	text := fmt.Sprintf("%suid=%s cluster=%s service=%s", descriptionPrefix, owner, groupText(c.ID()), groupText(name))
	return text[:min(len(text), maxDescription)]
}

// GroupName returns the name of the cluster's one APIGroup or PodGroup.
func (c Identity) GroupName(kind GroupKind) string { return string(kind) + groupText(c.ID()) }

// GroupDescription returns the description that marks an APIGroup or PodGroup as ours.
func (c Identity) GroupDescription() string {
	return descriptionPrefix + "cluster=" + groupText(c.ID())
}

// GroupMark is what a group's name, description and tags say of its purpose.
type GroupMark struct {
	// Kind is empty for a group that neither osc-ccm nor Outscale's CCM would have made.
	Kind GroupKind
	// Owner is set for a ServiceGroup that names one.
	Owner OwnerID
	// Ours is true if the group has a Kind and names this cluster.
	Ours bool
}

// GroupOwner returns the owner that a ServiceGroup names: in its description or, if Outscale's CCM made the group,
// in a tag.
func GroupOwner(description string, tags Tags) OwnerID {
	if rest, ok := strings.CutPrefix(description, descriptionPrefix+"uid="); ok {
		id, _, _ := strings.Cut(rest, " ")
		return OwnerID(id)
	}
	return OwnerID(tags[TagServiceUID])
}

// MarkOf reads the mark of a group.
func (c Identity) MarkOf(name, description string, tags Tags) GroupMark {
	if strings.HasPrefix(name, string(ServiceGroup)) {
		return GroupMark{
			Kind:  ServiceGroup,
			Owner: GroupOwner(description, tags),
			Ours:  c.ownsServiceGroup(description, tags),
		}
	}
	for _, kind := range []GroupKind{APIGroup, PodGroup} {
		id, hasPrefix := strings.CutPrefix(name, string(kind))
		if hasPrefix && description == descriptionPrefix+"cluster="+id {
			return GroupMark{Kind: kind, Ours: c.isInGroupText(id)}
		}
	}
	return GroupMark{}
}

// ownsServiceGroup goes by the description if osc-ccm wrote it, and by the tags if Outscale's CCM made the group.
func (c Identity) ownsServiceGroup(description string, tags Tags) bool {
	if !strings.HasPrefix(description, descriptionPrefix) {
		return c.Owns(tags)
	}
	_, rest, _ := strings.Cut(description, " cluster=")
	id, _, _ := strings.Cut(rest, " ")
	return c.isInGroupText(id)
}
