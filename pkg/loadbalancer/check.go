package loadbalancer

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// Check finds what is wrong with Services, and between them, without a cloud or a cluster. It fills in only Service,
// Share, Paused, Problems and Warnings. The Services need what the API server gives them: UIDs and node ports.
func Check(options Options, services []*v1.Service) []ServiceReport {
	holders := map[string]*request{}
	all := neighboursAmong(services, options, requestOf)
	return all.reportByBalancer(options, inventory.Snapshot{}, func(owner planner.Owner, staying, _ []*request) (reports []ServiceReport) {
		if len(staying) == 0 {
			return nil
		}
		for _, resource := range exclusiveTo(designFor(owner, staying, inventory.Snapshot{Cluster: cluster.NewIdentity("")}).Desired) {
			if holder := holders[resource]; holder != nil {
				staying[0].refusals.Add(planner.Blocked, "%s asks for %s too, and only one can have it; choose another", holder, resource)
			}
			holders[resource] = cmp.Or(holders[resource], staying[0])
		}
		return lists.Map(staying, func(r *request) ServiceReport { return r.report(owner, nil, r.notes(nil)) })
	})
}

// exclusiveTo describes what a balancer names that no other can have.
func exclusiveTo(want planner.Desired) (resources []string) {
	// An adopter waits for the Service that names the LBU, as in a hand-over. It clashes only with another adopter.
	for _, name := range want.Adopt {
		resources = lists.AppendNew(resources, "retained LBU "+string(name))
	}
	for _, instance := range want.Instances {
		if want.Named && len(instance.Names) > 0 {
			resources = lists.AppendNew(resources, "LBU "+string(instance.Names[0]))
		}
		if instance.IP != (planner.PublicIP{}) {
			resources = lists.AppendNew(resources, "public IP "+instance.IP.String())
		}
	}
	return resources
}
