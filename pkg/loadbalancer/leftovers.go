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
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// balancers returns one desired balancer for each Service, and the shared one too if it asks for that.
func (n neighbours) balancers() []planner.Desired {
	all := make([]planner.Desired, 0, len(n))
	for _, r := range n {
		if owner := r.owner(inventory.Snapshot{}); owner.Share != "" {
			// Its ports are on the shared LBU, so it takes back none of an earlier Service of its name.
			r.desired.Ports, all = nil, append(all, planner.Desired{Owner: owner})
		}
		all = append(all, r.desired)
	}
	return all
}

// leftovers leaves out those of the other controller, if there is one.
func (n neighbours) leftovers(cloud inventory.Snapshot, options Options) planner.Leftovers {
	found := planner.FindLeftovers(cloud, n.balancers(), func(group cluster.GroupID) bool {
		return slices.ContainsFunc(n, func(r request) bool {
			return slices.ContainsFunc(slices.Collect(maps.Values(r.service.Annotations)), func(value string) bool { return strings.Contains(value, string(group)) })
		})
	})
	if options.ClassOnly {
		hasClass := func(lbu *outscale.LBU) bool { return lbu.Tags[cluster.TagClass] == options.Class }
		found.LBUs, found.Retained = lists.Select(found.LBUs, hasClass), lists.Select(found.Retained, hasClass)
		found.Groups = lists.Select(found.Groups, func(g *outscale.Group) bool { return cloud.MarkOf(g).Owner != "" })
	}
	return found
}

// Leftovers plans the deletion of every LBU and group of the cluster that has no Service among the given ones.
// A group can go only once its LBU has, so its steps fail until then. The snapshot needs VMs, LBUs and groups.
func Leftovers(cloud inventory.Snapshot, services []*v1.Service) change.Plan {
	return neighboursAmong(services, Options{}, requestOf).leftovers(cloud, Options{}).PlanCleanup(cloud)
}

// PlanCleanup is Leftovers for a controller with options. Of the retained LBUs, it deletes those that are named.
func PlanCleanup(cloud inventory.Snapshot, options Options, client Cluster, retained []cluster.LBUName) (change.Plan, error) {
	found, err := neighboursAmong(client.Services, options, requestOf).leftovers(cloud, options).WithRetained(cloud, retained)
	if err != nil {
		return change.Plan{}, err
	}
	return found.PlanCleanup(cloud), nil
}

// planCollection closes the orphans' node ports, and unless repairs are only reported, removes the groups that go by themselves.
func (n neighbours) planCollection(found planner.Leftovers, cloud inventory.Snapshot, options Options, nodePorts planner.PortRange) change.Plan {
	if options.ReportOnly {
		found.Groups = nil
	}
	return found.PlanCollection(cloud, n.balancers(), nodePorts)
}

// collector is what collectAfterSweeps remembers.
type collector struct {
	*Controller
	reported kube.Reported[cluster.LBUName]
	retries  controller.Retries
}

// collectAfterSweeps runs beside the sweeps, so that a slow deletion never delays one.
func (c *Controller) collectAfterSweeps(ctx context.Context) {
	state := collector{Controller: c}
	for {
		select {
		case <-c.collections:
			c.env.Watchdog.Watch(ctx, "the collector", state.collect)
		case <-ctx.Done():
			return
		}
	}
}

func (c *Controller) collectSoon() {
	select {
	case c.collections <- struct{}{}:
	default:
	}
}

// collect deletes our groups whose Service is gone. It reports such LBUs, and closes their node ports.
func (c *collector) collect(ctx context.Context) {
	inv, logger := c.env.Inventory, klog.FromContext(ctx)
	cloud, all := inv.Snapshot(), c.cachedNeighbours()
	c.requests.keepOnly(all)
	found := all.leftovers(cloud, c.options)
	orphans.WithLabelValues("lbu").Set(float64(len(found.LBUs)))
	orphans.WithLabelValues("security_group").Set(float64(len(found.Groups)))
	for _, name := range c.reported.Update(lists.Map(found.LBUs, func(l *outscale.LBU) cluster.LBUName { return l.Name })...) {
		logger.Error(nil, "An LBU has outlived its Service; osc-ccm cleanup deletes it", "lbu", name, "service", cloud.LBUs[name].Tags.Service())
		c.env.Events.Eventf(orphanSubject(cloud.LBUs[name]), v1.EventTypeWarning, reasonOrphan,
			"LBU %s has outlived its Service. It keeps its address, and its node ports are closed; osc-ccm cleanup deletes it", name)
	}
	if len(found.Groups)+len(found.LBUs)+len(found.Retained) == 0 {
		return
	}
	c.mu.Lock()
	nodePorts := c.nodePorts
	c.mu.Unlock()
	result := c.retries.Converge(ctx, c.env.Applier, inv.Timing, change.Work{
		Plan: func() change.Plan {
			// Only what was seen before the Services were read qualifies: anything newer may belong to a newer Service.
			now := inv.Snapshot()
			left := all.leftovers(now, c.options)
			isNewer := func(l *outscale.LBU) bool {
				return cloud.LBUs[l.Name] == nil || cloud.LBUs[l.Name].Tags[cluster.TagServiceUID] != l.Tags[cluster.TagServiceUID]
			}
			left.LBUs, left.Retained = slices.DeleteFunc(left.LBUs, isNewer), slices.DeleteFunc(left.Retained, isNewer)
			left.Groups = lists.Select(left.Groups, func(g *outscale.Group) bool { return cloud.Groups[g.ID] != nil })
			return all.planCollection(left, now, c.options, nodePorts)
		},
		Refresh: func(ctx context.Context) error {
			brief, cancel := context.WithTimeout(ctx, controller.FrameworkTimeout)
			defer cancel()
			live, err := c.env.Kube.CoreV1().Services("").List(brief, metav1.ListOptions{})
			if err != nil {
				return fmt.Errorf("cannot confirm that a Service is gone: %w", err)
			}
			all = c.neighbours(lists.Pointers(live.Items))
			return inv.Refresh(ctx, inventory.Core, time.Now())
		},
	})
	if err := result.Err(); err != nil && ctx.Err() == nil {
		logger.Error(err, "Cannot yet close or collect what a Service has left")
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
