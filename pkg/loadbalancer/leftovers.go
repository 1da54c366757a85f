package loadbalancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

func findLeftovers(cloud inventory.Snapshot, services []*v1.Service) planner.Leftovers {
	served := lists.Select(services, func(s *v1.Service) bool { return s.Spec.Type == v1.ServiceTypeLoadBalancer || needsCleanup(s) })
	balancers := lists.Map(served, func(s *v1.Service) planner.Desired { return requestOf(s, Options{}).desired })
	return planner.FindLeftovers(cloud, balancers, func(group cluster.GroupID) bool {
		return slices.ContainsFunc(served, func(s *v1.Service) bool {
			return slices.ContainsFunc(slices.Collect(maps.Values(s.Annotations)), func(value string) bool { return strings.Contains(value, string(group)) })
		})
	})
}

// Leftovers plans the deletion of every LBU and group of the cluster that has no Service among the given ones.
// A group can go only once its LBU has, so its steps fail until then. The snapshot needs VMs, LBUs and groups.
func Leftovers(cloud inventory.Snapshot, services []*v1.Service) plan.Plan {
	return findLeftovers(cloud, services).PlanCleanup(cloud)
}

// collectAfterSweeps runs beside the sweeps, so that a slow deletion never delays one.
func (c *Controller) collectAfterSweeps(ctx context.Context, sweeps <-chan struct{}) {
	var reported controller.Reported[cluster.LBUName]
	var retries controller.Retries
	for {
		select {
		case <-sweeps:
			c.env.Watchdog.Watch(ctx, "the collector", func(ctx context.Context) { c.collect(ctx, &reported, &retries) })
		case <-ctx.Done():
			return
		}
	}
}

// knownServices adds to a list the Services that are gone but still being cleaned up.
func (c *Controller) knownServices(listed []*v1.Service) []*v1.Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.balancers {
		if b.watched.gone && !wantsLoadBalancer(b.watched.Service) {
			listed = append(listed, b.watched.Service)
		}
	}
	return listed
}

// collect deletes our groups whose Service is gone, and reports such LBUs: those may still serve someone.
func (c *Controller) collect(ctx context.Context, reported *controller.Reported[cluster.LBUName], retries *controller.Retries) {
	inv, logger := c.env.Inventory, klog.FromContext(ctx)
	cloud := inv.Snapshot()
	services, _ := c.services.List(labels.Everything()) // A lister fails only on a bad selector.
	services = c.knownServices(services)
	found := findLeftovers(cloud, services)
	orphans.WithLabelValues("lbu").Set(float64(len(found.LBUs)))
	orphans.WithLabelValues("security_group").Set(float64(len(found.Groups)))
	for _, name := range reported.Update(lists.Map(found.LBUs, func(l *outscale.LBU) cluster.LBUName { return l.Name })...) {
		logger.Error(nil, "An LBU has outlived its Service; osc-ccm cleanup deletes it", "lbu", name, "service", cloud.LBUs[name].Tags.Service())
		c.env.Events.Eventf(orphanSubject(cloud.LBUs[name]), v1.EventTypeWarning, reasonOrphan,
			"LBU %s has outlived its Service and is left as it is; osc-ccm cleanup deletes it", name)
	}
	if len(found.Groups) == 0 || c.options.ReportOnly {
		return
	}
	result := retries.Converge(ctx, c.env.Applier, inv.Timing, plan.Work{
		Plan: func() plan.Plan {
			// Only groups seen before the Services were read qualify: a newer one may belong to a newer Service.
			now := inv.Snapshot()
			left := findLeftovers(now, services)
			left.Groups = lists.Select(left.Groups, func(g *outscale.Group) bool { return cloud.Groups[g.ID] != nil })
			return left.PlanCollection(now)
		},
		Refresh: func(ctx context.Context) error {
			live, err := c.env.Kube.CoreV1().Services("").List(ctx, metav1.ListOptions{})
			if err != nil {
				return fmt.Errorf("cannot confirm that a Service is gone: %w", err)
			}
			services = c.knownServices(lists.Pointers(live.Items))
			return inv.Refresh(ctx, inventory.Core, time.Now())
		},
	})
	if err := result.Err(); err != nil && ctx.Err() == nil {
		logger.Error(err, "Cannot collect a security group yet")
	}
}

// orphanSubject names the Service that an LBU was made for, so that its event shows where people would look.
func orphanSubject(lbu *outscale.LBU) *v1.ObjectReference {
	namespace, name, ok := strings.Cut(lbu.Tags.Service(), "/")
	if !ok {
		namespace, name = metav1.NamespaceSystem, namespace
	}
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: namespace, Name: name}
}
