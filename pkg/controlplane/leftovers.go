package controlplane

import (
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// Leftovers plans the removal of the kube-api's group once no LBU carries it. It is for a cluster of which no VM is left.
func Leftovers(cloud inventory.Snapshot) (p change.Plan) {
	for _, group := range cloud.OwnGroups(cluster.APIGroup) {
		if cloud.UserOf(group.ID, nil) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the kube-api LBU of group "+group.Name+" is gone")
		}
	}
	return p
}
