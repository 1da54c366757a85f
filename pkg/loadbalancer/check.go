package loadbalancer

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Check finds what is wrong with Services, and between them, without a cloud or a cluster. It runs only the build
// stage, and fills in only Service, Share, Paused, Problems and Warnings. The Services need what the API server gives
// them: UIDs and node ports.
func Check(options Options, services []*v1.Service) []ServiceReport {
	noCloud := inventory.Snapshot{Cluster: cluster.NewIdentity("")}
	firstToAsk := map[string]*build.Member{}
	var reports []ServiceReport
	for _, group := range build.ParseAll(services, options).Groups(options, noCloud) {
		desired := build.Build(*group, model.Desired{}, noCloud, time.Now())
		if desired.Deleting {
			continue
		}
		first := desired.Members[0]
		for _, resource := range exclusiveTo(desired.Desired) {
			if other := firstToAsk[resource]; other != nil {
				first.Refusals.Add(model.Blocked,
					"%s asks for %s too, and only one can have it; choose another", other, resource)
			} else {
				firstToAsk[resource] = first
			}
		}
		for _, member := range desired.Members {
			reports = append(reports, round{desired: desired}.serviceReport(member, member.Problems(nil)))
		}
	}
	inOrderOf(services, reports)
	return reports
}

// exclusiveTo describes what a balancer names that no other can have.
func exclusiveTo(desired model.Desired) []string {
	var resources []string
	// A Service that adopts an LBU may wait for the Service that names it. It clashes only with another that adopts it.
	for _, name := range desired.Adopt {
		resources = lists.AppendNew(resources, "retained LBU "+string(name))
	}
	for _, instance := range desired.Instances {
		if desired.Named && len(instance.Names) > 0 {
			resources = lists.AppendNew(resources, "LBU "+string(instance.Names[0]))
		}
		if instance.IP.IsSet() {
			resources = lists.AppendNew(resources, "public IP "+instance.IP.String())
		}
	}
	return resources
}
