package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// observe makes the snapshot recent enough to plan on, and returns the balancer's LBUs. After a sweep, it makes no call.
func (s *balancerSync) observe(ctx context.Context) ([]*outscale.LBU, error) {
	timing, want := s.inv.Timing, s.request.desired
	if s.noticeEdit() {
		// An edit often names something that was made just before, and deserves a new try at what has failed.
		s.retries = controller.Retries{StaleBefore: inventory.Later(s.retries.StaleBefore, s.start.Add(-timing.Spacing()))}
		s.wait.refusedAt, s.told.addressDue = time.Time{}, true
	}
	s.view = s.c.nodes.current(s.inv.Snapshot())
	since := inventory.Later(s.retries.StaleBefore, s.start.Add(-2*timing.Period))
	lbusSince := inventory.Later(since, s.view.returnedAt)
	if !s.wait.since.IsZero() {
		lbusSince = inventory.Later(lbusSince, s.start.Add(-timing.Spacing()/4))
	}
	if err := cmp.Or(s.inv.Refresh(ctx, inventory.Core, since), s.inv.LBUs.Refresh(ctx, lbusSince)); err != nil {
		return nil, err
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
			return nil, err
		}
	}
	cloud := s.inv.Snapshot()
	owned := want.OwnedLBUs(cloud)
	return owned, s.inv.Refresh(ctx, want.Reads(cloud, owned), inventory.Later(s.retries.StaleBefore, s.start.Add(-timing.Period)))
}

// noticeEdit reports whether the Service differs from what the last sync saw or, after a restart, from what was applied.
func (s *balancerSync) noticeEdit() bool {
	before := cmp.Or(s.told.lastSpec, recordOf(s.service).spec)
	s.told.lastSpec = specDigest(s.service, s.c.options, s.request.desired.Annotations)
	return before != s.told.lastSpec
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
		if relink, ok := step.Change.(plan.Relink); ok && s.inv.Details(relink.LBU).HealthAt.Before(s.start) {
			if err := s.inv.ReadHealth(outscale.WithoutRetries(ctx), relink.LBU); err != nil {
				return err
			}
		}
	}
	return s.inv.Refresh(ctx, inventory.Core|s.desired.Reads(s.inv.Snapshot(), s.result.LBUs)&inventory.PublicIPs, s.start)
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
