package controlplane

import (
	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// Leftovers plans the removal of osc-ccm's security group for the kube-api LBU, once no LBU carries it.
// It is for a cluster that has no VM left.
func Leftovers(cloud inventory.Snapshot) change.Plan {
	var plan change.Plan
	for _, group := range cloud.OwnGroups(cluster.APIGroup) {
		if cloud.UserOf(group.ID, nil) == "" {
			plan.AddGroupRemoval(cloud.Groups, group.ID, "the kube-api LBU of group "+group.Name+" is gone")
		}
	}
	return plan
}
