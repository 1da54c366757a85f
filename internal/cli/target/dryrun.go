package target

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// This file has all that the commands add to the report of loadbalancer.DryRun.

// DryRun is loadbalancer.DryRun for a command. If Kubernetes was not read, it reports no orphan, since every LBU
// would look like one, and it knows a retained LBU by its tag.
func DryRun(
	ctx context.Context, inv *inventory.Inventory, options loadbalancer.Options, objects loadbalancer.Cluster,
) (loadbalancer.Report, error) {
	report, err := loadbalancer.DryRun(ctx, inv, options, objects)
	if err != nil {
		return loadbalancer.Report{}, err
	}
	cloud := inv.Snapshot()
	if objects.Nodes == nil {
		report.Orphans = nil
		report.OrphanLBUs = nil
		report.Collection = change.Plan{}
		report.Retained = lists.Select(serviceLBUs(cloud), looksRetained)
	}
	report.Warnings = append(report.Warnings, classesLeftOut(cloud, options, objects.Services)...)
	return report, nil
}

// classesLeftOut warns of each class that osc-ccm has made an LBU for, but that the options do not have.
// A report would otherwise pass over those Services in silence.
func classesLeftOut(cloud inventory.Snapshot, options loadbalancer.Options, services []*v1.Service) []string {
	classesWithLBU := sets.New[string]()
	for _, lbu := range serviceLBUs(cloud) {
		classesWithLBU.Insert(lbu.Tags[cluster.TagClass])
	}
	var warnings []string
	for _, service := range services {
		class := service.Spec.LoadBalancerClass
		if class == nil || !classesWithLBU.Has(*class) || options.Serves(service) {
			continue
		}
		warnings = lists.AppendNew(warnings, fmt.Sprintf(
			"the Services of class %s are left out; pass --load-balancer-class=%[1]s, as their controller has", *class))
	}
	return warnings
}

// PlanOf returns the plan for a Service's LBUs. That of a shared LBU is in the report of only one of its Services.
func PlanOf(report loadbalancer.Report, service loadbalancer.ServiceReport) change.Plan {
	for _, other := range report.Services {
		if service.Share != "" && other.Share == service.Share && !other.Plan.Empty() {
			return other.Plan
		}
	}
	return service.Plan
}

// Refusal returns what stops the running controller from changing a Service's LBU, or "". It comes from the
// Service's condition, because only the controller has seen what the cloud answered to its writes.
func Refusal(service loadbalancer.ServiceReport) string {
	inSync := meta.FindStatusCondition(service.Service.Status.Conditions, "LoadBalancerInSync")
	if inSync == nil || inSync.Status != metav1.ConditionFalse {
		return ""
	}
	switch planner.Reason(inSync.Reason) {
	case planner.Failed, planner.Blocked, planner.Held:
		return inSync.Message
	default:
		return ""
	}
}
