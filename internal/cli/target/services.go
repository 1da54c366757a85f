package target

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
)

// Survey is loadbalancer.DryRun for a command. Without the Services it reports no orphan, since every LBU would be one,
// and takes an LBU to be retained if it has that policy and is closed.
func Survey(ctx context.Context, inv *inventory.Inventory, options loadbalancer.Options, kube loadbalancer.Cluster) (loadbalancer.Report, error) {
	survey, err := loadbalancer.DryRun(ctx, inv, options, kube)
	if err == nil && kube.Nodes == nil {
		survey.Orphans, survey.OrphanLBUs, survey.Collection = nil, nil, change.Plan{}
		survey.Retained = lists.Select(serviceLBUs(inv.Snapshot()), looksRetained)
	}
	survey.Warnings = append(survey.Warnings, ClassesLeftOut(inv.Snapshot(), options, kube.Services)...)
	return survey, err
}

// ClassesLeftOut names each class that osc-ccm has made an LBU for, as a canary does, but that the options do not have.
// A report would otherwise pass over those Services in silence.
func ClassesLeftOut(cloud inventory.Snapshot, options loadbalancer.Options, services []*v1.Service) (warnings []string) {
	made := lists.Set(lists.Map(serviceLBUs(cloud), func(l *outscale.LBU) string { return l.Tags[cluster.TagClass] }))
	for _, service := range services {
		if class := service.Spec.LoadBalancerClass; class != nil && made[*class] && !options.Serves(service) {
			warnings = lists.AppendNew(warnings,
				fmt.Sprintf("the Services of class %s are left out; pass --load-balancer-class=%[1]s, as their controller has", *class))
		}
	}
	return warnings
}

func serviceLBUs(cloud inventory.Snapshot) []*outscale.LBU {
	return lists.Select(taggedLBUs(cloud), func(l *outscale.LBU) bool { return l.Tags.Service() != "" && !cloud.InOtherNet(l.Net) })
}

func looksRetained(lbu *outscale.LBU) bool { return lbu.Tags.Retains() && len(lbu.Listeners) == 0 }

// ServingLBUs returns the LBUs that serve the cluster's Services, as far as the cloud alone can tell.
func ServingLBUs(cloud inventory.Snapshot) []*outscale.LBU {
	return slices.DeleteFunc(serviceLBUs(cloud), looksRetained)
}

// OwnerOf names the Service that an LBU was made for, or the Services that share it.
func OwnerOf(lbu *outscale.LBU) string {
	if key := lbu.Tags[cluster.TagShare]; key != "" {
		return "Services that share " + key
	}
	return "Service " + lbu.Tags.Service()
}

// DescribeRetained says what a retained LBU is, and what can be done with it.
func DescribeRetained(lbu *outscale.LBU) string {
	return fmt.Sprintf("LBU %s is retained for %s, and keeps its address; osc-ccm cleanup --retained=%[1]s deletes it", lbu.Name, OwnerOf(lbu))
}

// PlanOf returns the plan for a Service's LBUs. That of a shared LBU is in the report of only one of its Services.
func PlanOf(survey loadbalancer.Report, s loadbalancer.ServiceReport) change.Plan {
	for _, other := range survey.Services {
		if s.Share != "" && other.Share == s.Share && !other.Plan.Empty() {
			return other.Plan
		}
	}
	return s.Plan
}

// ListenersOf returns the listeners of an LBU that are one Service's: on a shared LBU, those that lead to its node ports.
func ListenersOf(s loadbalancer.ServiceReport, lbu *outscale.LBU) []outscale.Listener {
	return lists.Select(lbu.Listeners, func(l outscale.Listener) bool {
		return s.Share == "" || slices.ContainsFunc(s.Service.Spec.Ports, func(p v1.ServicePort) bool { return outscale.Port(p.NodePort) == l.BackendPort })
	})
}

// ReadHealth reads the health of an LBU's backends unless it is known, so that the members of a shared LBU need one read.
func ReadHealth(ctx context.Context, inv *inventory.Inventory, lbu *outscale.LBU) error {
	if !inv.Details(lbu.Name).HealthAt.IsZero() {
		return nil
	}
	// An LBU that is being made may not be known to this call yet.
	if err := inv.ReadHealth(ctx, lbu.Name); !lbu.Starting() {
		return err
	}
	return nil
}

// Refusal returns what stops the running controller from changing a Service's LBU, or "". A command cannot find that
// out by itself, because only the controller has seen what the cloud answered to its writes.
func Refusal(service *v1.Service) string {
	sync := meta.FindStatusCondition(service.Status.Conditions, "LoadBalancerInSync")
	if sync == nil || sync.Status != metav1.ConditionFalse ||
		!slices.Contains([]planner.Reason{planner.Failed, planner.Blocked, planner.Held}, planner.Reason(sync.Reason)) {
		return ""
	}
	return sync.Message
}
