package loadbalancer

import (
	"context"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// absence is what is known not to exist, whatever a list may say.
type absence struct {
	lbus []cluster.LBUName
	// group is set once the balancer's was deleted, which proves that no LBU, seen or unseen, was left to hold it.
	group bool
}

func (s *balancerSync) knownLBUs() []cluster.LBUName {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.lbus
}

// noteLBUs remembers what the balancer has, and what it has lost and still wants.
func (s *balancerSync) noteLBUs() {
	names := lists.Map(s.result.LBUs, func(l *outscale.LBU) cluster.LBUName { return l.Name })
	s.proven.lbus = lists.Without(s.proven.lbus, names)
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	all := lists.AppendNew(names, s.lbus...)
	s.lbus = all[:min(len(all), max(len(names), len(s.design.Instances)))]
}

// confirmLosses asks by name for each LBU that the balancer had and the list lacks, since a list can be wrong.
func (s *balancerSync) confirmLosses(ctx context.Context, want planner.Desired) error {
	cloud, had := s.inv.Snapshot(), s.knownLBUs()
	// A record of format 1 has no names.
	if len(had) == 0 && len(want.Owner.Published) > 0 && len(want.OwnedLBUs(cloud)) == 0 {
		for _, instance := range want.Instances {
			had = append(had, instance.Names[:min(1, len(instance.Names))]...)
		}
	}
	s.proven.lbus = lists.Select(s.proven.lbus, func(name cluster.LBUName) bool { return cloud.LBUs[name].IsLost() })
	for _, name := range lists.Without(had, s.proven.lbus) {
		if !cloud.LBUs[name].IsLost() {
			continue
		}
		if cloud.LBUs[name] == nil {
			if err := s.inv.ConfirmGone(ctx, name); err != nil {
				s.retries.StaleBefore = time.Now()
				return err
			}
		}
		s.proven.lbus = append(s.proven.lbus, name)
	}
	return nil
}
