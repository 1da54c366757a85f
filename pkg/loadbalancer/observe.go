package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// readsOf returns when a read must have begun to be of some age at most, and to follow the last cause for doubt.
func (s *balancerSync) readsOf(age time.Duration) (since time.Time) {
	return inventory.Later(s.retries.StaleBefore, s.start.Add(-age))
}

// observe makes the snapshot recent enough to plan on, and returns the balancer's LBUs. After a sweep, it makes no call.
func (s *balancerSync) observe(ctx context.Context) ([]*outscale.LBU, error) {
	if len(lists.Select(s.staying, (*memberSync).noticeEdit)) > 0 {
		s.prepareEdit(ctx)
	}
	if err := s.readCore(ctx); err != nil {
		return nil, err
	}
	cloud := s.inv.Snapshot()
	if s.reseat(cloud); len(s.staying) == 0 {
		return nil, nil
	}
	want := s.designNow(cloud).Desired
	owned := want.OwnedLBUs(cloud)
	if err := s.confirmLosses(ctx, want); err != nil {
		return owned, err
	}
	since := s.readsOf(s.inv.Timing.Period)
	if want.PinsPublicIP() {
		s.c.mu.Lock()
		since = inventory.Later(since, s.c.releasedAt)
		s.c.mu.Unlock()
	}
	return owned, s.inv.Refresh(ctx, want.Reads(cloud, owned), since)
}

// prepareEdit gives what has failed a new try, and asks for new reads, since an edit often names something that was made just before.
func (s *balancerSync) prepareEdit(ctx context.Context) {
	s.retries.Steps, s.wait.refusedAt, s.elbReads.RetryAt = nil, time.Time{}, time.Time{}
	if !s.isPlainAndNew() {
		s.retries.StaleBefore = s.readsOf(s.inv.Timing.Spacing())
	}
	// What the edit withdraws does not wait for reads that are failing or slow.
	brief, cancel := context.WithTimeout(ctx, controller.BriefReadWait)
	defer cancel()
	if s.design != nil && s.inv.Refresh(brief, inventory.Core, s.retries.StaleBefore) != nil {
		s.closeBlindly(ctx)
	}
}

// readCore accepts a sweep's reads, unless a Node has changed since or an LBU is awaited.
func (s *balancerSync) readCore(ctx context.Context) error {
	timing := s.inv.Timing
	s.view = s.c.nodes.current(s.inv.Snapshot())
	since := s.readsOf(2 * timing.Period)
	lbusSince := inventory.Later(since, s.view.returnedAt)
	if !s.wait.since.IsZero() {
		lbusSince = inventory.Later(lbusSince, s.readsOf(timing.Spacing()/4))
	}
	if err := cmp.Or(s.inv.Refresh(ctx, inventory.Core, since), s.inv.LBUs.Refresh(ctx, lbusSince)); err != nil {
		return err
	}
	if s.view = s.c.nodes.current(s.inv.Snapshot()); s.view.outdated {
		// The first read after a Node's change may lag, so one more follows it.
		vmsSince := s.view.changedAt
		if again := vmsSince.Add(timing.Lag()); s.start.Before(again) {
			s.retryBy(again)
		} else {
			vmsSince = again
		}
		if err := s.inv.VMs.Refresh(ctx, vmsSince); err != nil {
			return err
		}
	}
	// The Nodes' VMs may just have shown another Net, which voids the other reads.
	return s.inv.Refresh(ctx, inventory.Core, time.Time{})
}

// readCertificates is for balancers that use a Secret. The others find their old copies through the controller's own reads.
func (s *balancerSync) readCertificates(ctx context.Context) error {
	if !slices.ContainsFunc(slices.Concat(s.staying, s.leaving), func(m *memberSync) bool { return m.parsed.Secret != "" }) {
		return nil
	}
	since := s.readsOf(s.inv.Timing.Slow())
	if err := s.inv.Certificates.Refresh(ctx, since); err != nil {
		return fmt.Errorf("cannot read the server certificates: %w", err)
	}
	return nil
}

// readHealthForCordons makes the read that a cordoned node waits for. It is repeated until a node that stays is up.
func (s *balancerSync) readHealthForCordons(ctx context.Context) {
	cordonedAt := s.result.HealthWanted
	if cordonedAt.IsZero() {
		return
	}
	// A wait that lasts is left to the poller.
	interval := max(s.inv.Timing.Spacing(), time.Since(cordonedAt)/8)
	if interval > controller.HealthDue {
		return
	}
	for _, lbu := range s.result.LBUs {
		if at := s.inv.Details(lbu.Name).HealthAt; at.Before(cordonedAt) || time.Since(at) >= interval {
			s.c.reportMissingAction(s.staying[0].service, s.inv.ReadHealth(outscale.WithoutRetries(ctx), lbu.Name), healthConsequence)
		}
	}
	if s.plan(); !s.result.HealthWanted.IsZero() {
		s.retryIn(interval)
	}
}

// noticeEdit reports whether the Service differs from what the last sync saw or, after a restart, from what was applied.
func (m *memberSync) noticeEdit() bool {
	before := cmp.Or(m.told.lastSpec, m.record.spec)
	m.told.lastSpec = m.digests.spec
	m.told.addressDue = m.told.addressDue || before != m.told.lastSpec || slices.Contains(m.record.applying, applyingAddress)
	return before != m.told.lastSpec
}

// stillWaitingFor returns an LBU that the last sync waited for and that is still not active.
func (s *balancerSync) stillWaitingFor(lbus []*outscale.LBU) cluster.LBUName {
	i := slices.IndexFunc(lbus, func(l *outscale.LBU) bool { return l.State != outscale.LBUActive })
	if s.wait.since.IsZero() || i < 0 {
		return ""
	}
	return lbus[i].Name
}

// refresh reads afresh what a creation or a removal rests on.
func (s *balancerSync) refresh(ctx context.Context) error {
	for _, step := range s.result.Plan.Steps {
		if relink, ok := step.Change.(change.Relink); ok && s.inv.Details(relink.LBU).HealthAt.Before(s.start) {
			if err := s.inv.ReadHealth(outscale.WithoutRetries(ctx), relink.LBU); err != nil {
				return err
			}
		}
	}
	kinds, since := inventory.Core|s.design.Reads(s.inv.Snapshot(), s.result.LBUs)&inventory.PublicIPs, s.start
	if s.isPlainAndNew() && len(s.result.LBUs) == 0 && !slices.ContainsFunc(s.result.Plan.Steps, takesSomething) {
		// The cloud refuses a name that is taken, so many first creations can share a read.
		kinds, since = inventory.LBUs|inventory.Groups, s.readsOf(s.inv.Timing.Recent())
	}
	if err := s.inv.Refresh(ctx, kinds, since); err != nil {
		return err
	}
	return s.confirmLosses(ctx, s.design.Desired)
}

// isPlainAndNew reports whether the balancer has never had an LBU, and its Services name nothing in the cloud.
func (s *balancerSync) isPlainAndNew() bool {
	return len(s.knownLBUs()) == 0 && !slices.ContainsFunc(s.staying, func(m *memberSync) bool {
		d := m.desired
		return len(d.Owner.Published)+len(d.Groups)+len(d.Adopt) > 0 || d.Named || d.PinsPublicIP() ||
			slices.ContainsFunc(d.Instances, func(i planner.Instance) bool { return i.Subnet != "" })
	})
}

func takesSomething(step change.Step) bool {
	switch step.Change.(type) {
	case change.AdoptLBU, change.DeleteGroup, change.Revoke:
		return true
	default:
		return false
	}
}

// readSettings reads those settings of the LBUs that are unknown.
func readSettings(ctx context.Context, inv *inventory.Inventory, lbus []*outscale.LBU) error {
	ctx = outscale.WithoutRetries(ctx)
	for _, lbu := range lbus {
		if lbu.Starting() || lbu.Net == "" {
			continue
		}
		var err error
		details := inv.Details(lbu.Name)
		if details.ProxyPorts == nil {
			err = inv.ReadProxyPorts(ctx, lbu.Name)
		}
		if details.Attributes == nil {
			err = cmp.Or(err, inv.ReadAttributes(ctx, lbu.Name))
		}
		if err != nil {
			return fmt.Errorf("cannot read the settings of LBU %s: %w", lbu.Name, err)
		}
	}
	return nil
}
