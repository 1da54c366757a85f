package health

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// mostReads is how many reads of each sort, urgent or paced, may be under way at once.
const mostReads = 8

// readKind is something that costs a call for each LBU.
type readKind string

const (
	healthRead     readKind = "health"
	proxyRead      readKind = "PROXY ports"
	attributesRead readKind = "attributes"
	// unknownSettingsRead is whichever of the PROXY ports and the attributes are unknown.
	unknownSettingsRead readKind = "unknown settings"
)

// consequences say what is lost if the EIM policy does not allow a read.
var consequences = map[readKind]string{
	healthRead:     "Without it, backend health is unknown and a backend that is stuck down is not linked again",
	proxyRead:      "Without it, the PROXY protocol cannot be kept right",
	attributesRead: "Without it, the idle timeout and draining cannot be kept right",
}

type read struct {
	owner cluster.OwnerID
	lbu   cluster.LBUName
	kind  readKind
}

// Run reads until ctx ends, and calls enqueue for the owner of each LBU that it has news of.
//
// A read is urgent if a reconcile waits for it, and is made as soon as it is due. All others are paced, so that their
// rate does not grow with the number of LBUs.
func (m *Monitor) Run(ctx context.Context, watchdog *controller.Watchdog, enqueue func(cluster.OwnerID)) {
	ctx = outscale.WithoutRetries(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	urgentSlots := make(chan struct{}, mostReads)
	pacedSlots := make(chan struct{}, mostReads)
	start := func(ctx context.Context, r read, slots chan struct{}) {
		running.Go(func() {
			slots <- struct{}{}
			watchdog.Watch(ctx, fmt.Sprintf("the read of the %s of LBU %s", r.kind, r.lbu), func(ctx context.Context) {
				m.read(ctx, r)
			})
			<-slots
			enqueue(r.owner)
		})
	}

	pace := time.NewTicker(controller.DetailInterval)
	defer pace.Stop()
	for {
		urgent, nextAt := m.takeUrgent()
		for _, r := range urgent {
			start(ctx, r, urgentSlots)
		}
		var next <-chan time.Time
		if !nextAt.IsZero() {
			next = time.After(time.Until(nextAt))
		}
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
		case <-next:
		case <-pace.C:
			if len(pacedSlots) == mostReads {
				continue
			}
			if r, isDue := m.takePaced(); isDue {
				start(outscale.WithPriority(ctx, outscale.Background), r, pacedSlots)
			}
		}
	}
}

func (m *Monitor) read(ctx context.Context, r read) {
	startedAt := time.Now()
	var err error
	switch r.kind {
	case healthRead:
		err = m.inv.ReadHealth(ctx, r.lbu)
	case proxyRead:
		err = m.inv.ReadProxyPorts(ctx, r.lbu)
	case attributesRead:
		err = m.inv.ReadAttributes(ctx, r.lbu)
	case unknownSettingsRead:
		err = m.inv.ReadSettings(ctx, r.lbu)
	}
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot read the details of an LBU", "lbu", r.lbu, "kind", r.kind, "err", err)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.balancers[r.owner]
	if b == nil || b.lbus[r.lbu] == nil {
		return
	}
	watched := b.lbus[r.lbu]
	watched.reading.Delete(r.kind)
	watched.triedAt[r.kind] = startedAt
	if r.kind == unknownSettingsRead {
		watched.settings.Note(m.inv.Timing, err)
	} else if outscale.ClassOf(err) == outscale.Denied {
		b.denied = lists.AppendNew(b.denied, DeniedRead{Err: err, Consequence: consequences[r.kind]})
	}
}

// takeUrgent returns the urgent reads that are due, and when the next one will be.
func (m *Monitor) takeUrgent() (due []read, nextAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for owner, b := range m.balancers {
		for name, watched := range b.lbus {
			for kind, at := range m.urgentReadsLocked(b, name) {
				if at.After(time.Now()) {
					nextAt = change.Earlier(nextAt, at)
					continue
				}
				watched.reading.Insert(kind)
				due = append(due, read{owner, name, kind})
			}
		}
	}
	return due, nextAt
}

// urgentReadsLocked returns the reads of an LBU that a reconcile waits for, and when each is due.
func (m *Monitor) urgentReadsLocked(b *watchedBalancer, name cluster.LBUName) map[readKind]time.Time {
	lbu := m.inv.LBUs.Current()[name]
	if lbu.IsLost() {
		return nil
	}
	watched := b.lbus[name]
	details := m.inv.Details(name)
	due := map[readKind]time.Time{}
	if slices.Contains(b.needs.Settings, name) && !details.HasSettings() {
		due[unknownSettingsRead] = watched.settings.RetryAt
	}
	lastRead := inventory.Later(details.HealthAt, watched.triedAt[healthRead])
	healthAt := change.Earlier(watched.nextReadAt(lbu, lastRead), m.awaitedReadAt(b, lastRead))
	if !healthAt.IsZero() {
		due[healthRead] = healthAt
	}
	maps.DeleteFunc(due, func(kind readKind, _ time.Time) bool { return watched.reading.Has(kind) })
	return due
}

// awaitedReadAt returns when to make a read of health that a reconcile waits for, or the zero time. The first is at
// once. The next ones come ever more slowly, until the paced reads are as quick or a write of ours may bring a
// backend up.
func (m *Monitor) awaitedReadAt(b *watchedBalancer, lastRead time.Time) time.Time {
	since := b.needs.HealthSince
	if since.IsZero() || lastRead.Before(since) {
		return since
	}
	waited := lastRead.Sub(inventory.Later(since, b.wroteAt))
	interval := max(m.inv.Timing.Spacing(), waited/8)
	if interval > controller.HealthDue {
		return time.Time{}
	}
	return lastRead.Add(interval)
}

// takePaced returns the read of health that is most overdue. Settings get the spare turns, and one turn a minute in
// any case.
func (m *Monitor) takePaced() (read, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	health := candidate{at: now}
	setting := candidate{at: now}
	for owner, b := range m.balancers {
		for name, watched := range b.lbus {
			lbu := m.inv.LBUs.Current()[name]
			if lbu.IsLost() || lbu.Starting() {
				continue
			}
			details := m.inv.Details(name)
			// A denied read is tried once for each LBU, so that its condition can say why health is unknown.
			isDenied := details.HealthErr != nil && m.inv.Client.Denied(outscale.ReadVmsHealth)
			if !isDenied && !watched.reading.Has(healthRead) {
				health.consider(read{owner, name, healthRead}, b.healthDueAt(lbu, details, watched.triedAt[healthRead]))
			}
			if !m.inv.Client.Denied(outscale.DescribeLoadBalancers) && !watched.reading.Has(proxyRead) {
				setting.consider(read{owner, name, proxyRead}, watched.triedAt[proxyRead])
			}
			if !m.inv.Client.Denied(outscale.DescribeLoadBalancerAttributes) && !watched.reading.Has(attributesRead) {
				setting.consider(read{owner, name, attributesRead}, watched.triedAt[attributesRead])
			}
		}
	}

	next := health
	sinceSettings := now.Sub(m.settingsTurnAt)
	isSpareTurn := health.lbu == "" && sinceSettings >= controller.SettingsInterval
	if setting.lbu != "" && (isSpareTurn || sinceSettings >= controller.HealthStale) {
		next = setting
		m.settingsTurnAt = now
	}
	if next.lbu == "" {
		return read{}, false
	}
	m.balancers[next.owner].lbus[next.lbu].reading.Insert(next.kind)
	return next.read, true
}

// candidate is the read with the earliest time so far.
type candidate struct {
	read
	at time.Time
}

func (c *candidate) consider(r read, at time.Time) {
	if at.Before(c.at) || at.Equal(c.at) && r.lbu < c.lbu {
		*c = candidate{r, at}
	}
}

// healthDueAt returns when an LBU's health should be read again. That is sooner while no backend is up or a
// leaving node is out, and when the checks will have judged a change.
func (b *watchedBalancer) healthDueAt(lbu *outscale.LBU, details inventory.Details, triedAt time.Time) time.Time {
	check := lbu.HealthCheck
	last := inventory.Later(triedAt, details.HealthAt)
	if last.IsZero() {
		return b.wroteAt.Add(time.Duration(check.Interval) * time.Second)
	}

	due := last.Add(controller.HealthDue)
	isUp := func(id cluster.VMID) bool { return details.Health[id] == outscale.HealthUp }
	if details.HealthErr == nil && (b.needs.HasNodeOut || !slices.ContainsFunc(lbu.Backends, isUp)) {
		due = last.Add(controller.HealthDue / 3)
	}
	changedAt := inventory.Later(b.wroteAt, b.needs.ChangedAt)
	for _, verdictAt := range []time.Time{changedAt.Add(check.TimeToBeUp()), changedAt.Add(timeToBeDown(check))} {
		if verdictAt.After(last) {
			due = change.Earlier(due, verdictAt)
		}
	}
	// With many LBUs, one that keeps changing must not take the turns of the others.
	return inventory.Later(due, last.Add(controller.DetailInterval))
}

// timeToBeDown is how long after a change a backend that does not work is surely down.
func timeToBeDown(check outscale.HealthCheck) time.Duration {
	return time.Duration(check.Interval*(check.UnhealthyThreshold+1)) * time.Second
}
