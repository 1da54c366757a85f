package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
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

// polledLBU is an LBU that serves someone.
type polledLBU struct {
	*outscale.LBU
	owner cluster.OwnerID
	// wroteAt is our last write that bears on its health, and changedAt the last change of any kind that does.
	wroteAt, changedAt time.Time
}

// poller makes the reads that cost a call per LBU, at a rate that does not grow with their number.
type poller struct {
	*Controller
	// tried has the last attempt at each read, and settingsAt the last at any setting.
	tried      map[detailRead]time.Time
	settingsAt time.Time
}

func (c *Controller) pollDetails(ctx context.Context) {
	p := poller{Controller: c, tried: map[detailRead]time.Time{}, settingsAt: time.Now()}
	ctx = outscale.WithPriority(outscale.WithoutRetries(ctx), outscale.Background)
	var reads sync.WaitGroup
	defer reads.Wait()
	// A slow answer holds up the next reads only once a few are under way.
	running := make(chan struct{}, 8)
	// The loop ends only with ctx.
	_ = wait.PollUntilContextCancel(ctx, controller.DetailInterval, false, func(ctx context.Context) (bool, error) {
		if len(running) == cap(running) {
			return false, nil
		}
		if next, ok := p.next(); ok {
			running <- struct{}{}
			reads.Go(func() {
				c.env.Watchdog.Watch(ctx, fmt.Sprint("the detail poller ", next), func(ctx context.Context) { c.readDetail(ctx, next) })
				<-running
			})
		}
		return false, nil
	})
}

// next picks the health read that is most overdue. Settings get the spare turns, and one in a minute in any case.
func (p *poller) next() (detailRead, bool) {
	inv, now, polled := p.env.Inventory, time.Now(), p.polledLBUs()
	var health, setting detailRead
	healthDue, settingAt := now, now
	noHealth := inv.Client.Denied(outscale.ReadVmsHealth)
	settings := slices.DeleteFunc([]outscale.Action{outscale.DescribeLoadBalancers, outscale.DescribeLoadBalancerAttributes}, inv.Client.Denied)
	for _, lbu := range polled {
		if read, details := (detailRead{lbu.owner, lbu.Name, outscale.ReadVmsHealth}), inv.Details(lbu.Name); !noHealth || details.HealthErr == nil {
			if due := lbu.healthDue(details, p.tried[read]); due.Before(healthDue) {
				health, healthDue = read, due
			}
		}
		for _, action := range settings {
			if read := (detailRead{lbu.owner, lbu.Name, action}); p.tried[read].Before(settingAt) {
				setting, settingAt = read, p.tried[read]
			}
		}
	}
	maps.DeleteFunc(p.tried, func(read detailRead, _ time.Time) bool {
		i, found := slices.BinarySearchFunc(polled, read.lbu, func(l polledLBU, name cluster.LBUName) int { return cmp.Compare(l.Name, name) })
		return !found || polled[i].owner != read.owner
	})
	next := health
	if since := now.Sub(p.settingsAt); setting.lbu != "" && (since >= controller.HealthStale || health.lbu == "" && since >= controller.SettingsInterval) {
		next, p.settingsAt = setting, now
	}
	p.tried[next] = now
	return next, next.lbu != ""
}

// healthDue brings a read forward to when the checks will have judged a change, and while no backend is up.
func (l polledLBU) healthDue(details inventory.Details, tried time.Time) time.Time {
	last, check := inventory.Later(tried, details.HealthAt), l.HealthCheck
	if last.IsZero() {
		return l.wroteAt.Add(time.Duration(check.Interval) * time.Second)
	}
	due := last.Add(controller.HealthDue)
	if details.HealthErr == nil && !slices.ContainsFunc(l.Backends, func(id cluster.VMID) bool { return details.Health[id] == outscale.HealthUp }) {
		due = last.Add(controller.HealthDue / 3)
	}
	for _, verdict := range []time.Time{l.changedAt.Add(checkTime(check)), l.changedAt.Add(timeToUnhealthy(check))} {
		if verdict.After(last) {
			due = controller.Earlier(due, verdict)
		}
	}
	// With many LBUs, one that keeps changing must not take the turns of the others.
	return inventory.Later(due, last.Add(controller.DetailInterval))
}

func timeToUnhealthy(check outscale.HealthCheck) time.Duration {
	return time.Duration(check.Interval*(check.UnhealthyThreshold+1)) * time.Second
}

func (c *Controller) polledLBUs() (polled []polledLBU) {
	cloud := c.env.Inventory.Snapshot()
	nodesAt := c.nodes.current(cloud).changedAt
	c.mu.Lock()
	defer c.mu.Unlock()
	for owner, b := range c.balancers {
		if b.wantedByLocked(c.options) == nil {
			continue
		}
		changedAt := inventory.Later(b.changedAt, nodesAt)
		for _, m := range b.members {
			changedAt = inventory.Later(changedAt, m.watched.endpointsAt)
		}
		for _, name := range b.lbus {
			if lbu := cloud.LBUs[name]; !lbu.IsLost() && !lbu.Starting() {
				polled = append(polled, polledLBU{lbu, owner, b.changedAt, changedAt})
			}
		}
	}
	slices.SortFunc(polled, func(a, b polledLBU) int { return cmp.Compare(a.Name, b.Name) })
	return polled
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
	err := read(ctx, next.lbu)
	if err == nil || next.action == outscale.ReadVmsHealth {
		c.enqueue(next.owner)
	}
	if err == nil {
		return
	}
	klog.FromContext(ctx).V(2).Info("A read of the detail poller failed", "lbu", next.lbu, "err", err)
	var service *v1.Service
	c.mu.Lock()
	if b := c.balancers[next.owner]; b != nil {
		service = b.wantedByLocked(c.options)
	}
	c.mu.Unlock()
	if service != nil {
		c.reportMissingAction(service, err, consequence)
	}
}
