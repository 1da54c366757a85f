package loadbalancer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const healthConsequence = "Without it, backend health is unknown and a backend that is stuck down is not linked afresh"

// detailRead is one call of the detail poller.
type detailRead struct {
	owner  cluster.OwnerID
	lbu    cluster.LBUName
	action outscale.Action
}

func (c *Controller) pollDetails(ctx context.Context) {
	lastRead := map[detailRead]time.Time{}
	// The loop ends only with ctx.
	_ = wait.PollUntilContextCancel(ctx, controller.DetailInterval, false, func(ctx context.Context) (bool, error) {
		c.env.Watchdog.Watch(ctx, "the detail poller", func(ctx context.Context) {
			if next, ok := c.mostOverdue(lastRead); ok {
				lastRead[next] = time.Now()
				c.readDetail(ctx, next)
			}
		})
		return false, nil
	})
}

// mostOverdue favours health over settings, and health that was bad or never read over the rest.
func (c *Controller) mostOverdue(lastRead map[detailRead]time.Time) (best detailRead, found bool) {
	inv := c.env.Inventory
	var highest time.Duration
	current := map[detailRead]bool{}
	for _, read := range c.detailReads() {
		current[read] = true
		if lastRead[read].IsZero() {
			lastRead[read] = time.Now().Add(-controller.DetailInterval)
		}
		overdue := time.Since(lastRead[read])
		if read.action == outscale.ReadVmsHealth {
			details := inv.Details(read.lbu)
			if overdue = 2 * time.Since(inventory.Later(lastRead[read], details.HealthAt)); details.Health == nil || !allUp(details.Health) {
				overdue += overdue / 4
			}
		}
		if overdue > highest && !inv.Client.Denied(read.action) {
			best, highest, found = read, overdue, true
		}
	}
	maps.DeleteFunc(lastRead, func(read detailRead, _ time.Time) bool { return !current[read] })
	return best, found
}

func allUp(health map[cluster.VMID]outscale.Health) bool {
	for _, state := range health {
		if state != outscale.HealthUp {
			return false
		}
	}
	return true
}

func (c *Controller) detailReads() []detailRead {
	lbus := c.env.Inventory.LBUs.Current()
	c.mu.Lock()
	defer c.mu.Unlock()
	var reads []detailRead
	for owner, b := range c.balancers {
		for _, name := range b.lbus {
			if lbu := lbus[name]; lbu != nil && !lbu.Starting() && lbu.State != outscale.LBUDeleting {
				for _, action := range []outscale.Action{outscale.ReadVmsHealth, outscale.DescribeLoadBalancers, outscale.DescribeLoadBalancerAttributes} {
					reads = append(reads, detailRead{owner, name, action})
				}
			}
		}
	}
	slices.SortStableFunc(reads, func(a, b detailRead) int { return cmp.Compare(a.lbu, b.lbu) })
	return reads
}

func (c *Controller) readDetail(ctx context.Context, next detailRead) {
	inv := c.env.Inventory
	read, consequence := inv.ReadHealth, healthConsequence
	switch next.action {
	case outscale.DescribeLoadBalancers:
		read, consequence = inv.ReadProxyPorts, "Without it, the PROXY protocol cannot be kept right"
	case outscale.DescribeLoadBalancerAttributes:
		read, consequence = inv.ReadAttributes, "Without it, the idle timeout and draining cannot be kept right"
	}
	err := read(outscale.WithoutRetries(ctx), next.lbu)
	if err == nil {
		c.queue.Add(next.owner)
		return
	}
	klog.FromContext(ctx).V(2).Info("A read of the detail poller failed", "lbu", next.lbu, "err", err)
	if service := c.watchedService(next.owner); service != nil {
		c.reportMissingAction(service, err, consequence)
	}
}
