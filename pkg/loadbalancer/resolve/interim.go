package resolve

import (
	"cmp"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// While a Service moves from a public LBU to an internal one, both have its own group. The public LBU must gain no
// client, so that group gains no rule. The internal LBU gets a second group with all the source ranges, until the
// public one is gone.

func (r *resolver) interimGroupName() string {
	return cluster.ServiceGroupName(cluster.LBUName("interim-" + cluster.Digest(r.Owner.ID)))
}

func (r *resolver) isInterimGroup(group *outscale.Group) bool {
	return group != nil && group.Name == r.interimGroupName()
}

// resolveInterimGroup compares the ports as the Services ask for them with what the owner's group may admit.
func (r *resolver) resolveInterimGroup(asked []model.Port) {
	existing := cmp.Or(lists.Select(r.owned.Groups, r.isInterimGroup)...)
	var ports []model.ClientPort
	isNeeded := false
	for i, port := range asked {
		sources := port.Sources
		if port.Frozen.Has(model.Sources) {
			sources = nil
			if existing != nil {
				sources = r.rangesAdmittedBy([]cluster.GroupID{existing.ID}, port.Port)
				isNeeded = true
			}
		} else if !slices.Equal(sources, r.ports[i].Sources) {
			isNeeded = true
		}
		ports = append(ports, model.ClientPort{Port: port.Port, Sources: sources})
	}
	hasInternalLBU := slices.ContainsFunc(r.Serving, func(lbu *outscale.LBU) bool { return lbu.Internal })
	if !isNeeded || !hasInternalLBU || r.Group == nil || r.Group.ID == change.NewGroup {
		if existing != nil && r.cloud.UserOf(existing.ID, nil) == "" {
			r.Removal.Why = cmp.Or(r.Removal.Why, "no LBU needs the group any more")
			r.Removal.Groups = append(r.Removal.Groups, existing)
		}
		return
	}

	slices.SortFunc(ports, func(a, b model.ClientPort) int { return cmp.Compare(a.Port, b.Port) })
	create := change.CreateGroup{
		Net:         r.net(),
		Name:        r.interimGroupName(),
		Description: r.cloud.Cluster.ServiceGroupDescription(r.Owner.ID, r.Owner.String()),
	}
	r.Interim = &model.InterimGroup{Group: cmp.Or(existing, create.Group()), Rules: spanRules(ports)}
}
