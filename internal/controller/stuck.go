package controller

import (
	"maps"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// maxRelinks is how often a backend is linked afresh before it is named as stuck.
const maxRelinks = 3

// StuckBackends times the backends of one LBU that ought to be up. After a stop and a start, the cloud may hold a
// backend down until it is linked afresh. A broken application looks the same, so that cure is rationed: one backend
// at a time, with a cool-down, a few times. The zero value is ready to use.
type StuckBackends struct {
	suspects map[cluster.VMID]*suspect
	// changedAt is the last change that can bring a backend up. Each then gets its time anew.
	changedAt time.Time
}

type suspect struct {
	// since is when it should have begun to pass its checks. It is zero while the backend has a reason to be down.
	since      time.Time
	relinks    int
	relinkedAt time.Time
}

// Suspect starts a backend's clock at a moment from which it should have passed its checks, unless it runs already.
func (s *StuckBackends) Suspect(vm cluster.VMID, since time.Time) {
	if s.suspects == nil {
		s.suspects = map[cluster.VMID]*suspect{}
	}
	if s.suspects[vm] == nil {
		s.suspects[vm] = &suspect{}
	}
	if s.suspects[vm].since.IsZero() {
		s.suspects[vm].since = since
	}
}

// Returned starts a backend's clock, and its tries, anew: its node has come back.
func (s *StuckBackends) Returned(vm cluster.VMID, at time.Time) {
	s.Suspect(vm, at)
	s.suspects[vm].since, s.suspects[vm].relinks = at, 0
}

// Excuse stops the clock of a backend that has a reason to be down. Its tries and its cool-down are kept.
func (s *StuckBackends) Excuse(vm cluster.VMID) {
	if one := s.suspects[vm]; one != nil {
		one.since = time.Time{}
	}
}

// Forget drops a backend that came up or left.
func (s *StuckBackends) Forget(vm cluster.VMID) { delete(s.suspects, vm) }

// Suspects returns the backends that are remembered, sorted.
func (s *StuckBackends) Suspects() []cluster.VMID { return slices.Sorted(maps.Keys(s.suspects)) }

// Changed notes a write that can change the health of backends.
func (s *StuckBackends) Changed() { s.changedAt = time.Now() }

// Relinking notes an attempt to link a backend afresh. One that fails counts too, since it may have unlinked the backend.
func (s *StuckBackends) Relinking(vm cluster.VMID) {
	s.Changed()
	if one := s.suspects[vm]; one != nil {
		one.relinks, one.relinkedAt = one.relinks+1, s.changedAt
	}
}

// Deadline returns when a backend has had twice the time that its checks need, or the zero time if its clock is stopped.
func (s *StuckBackends) Deadline(lbu *outscale.LBU, vm cluster.VMID) time.Time {
	one := s.suspects[vm]
	if one == nil || one.since.IsZero() {
		return time.Time{}
	}
	return inventory.Later(one.since, s.changedAt).Add(2 * lbu.HealthCheck.TimeToHealthy())
}

// Stuck returns the backends that a read showed down after their deadline: those that may be linked afresh now,
// and those that have had all their tries.
func (s *StuckBackends) Stuck(lbu *outscale.LBU, details inventory.Details, now time.Time) (due, exhausted []cluster.VMID) {
	for _, vm := range s.Suspects() {
		switch deadline, one := s.Deadline(lbu, vm), s.suspects[vm]; {
		case deadline.IsZero(), details.HealthAt.Before(deadline), details.Health[vm] != outscale.HealthDown:
		case one.relinks >= maxRelinks:
			exhausted = append(exhausted, vm)
		case now.Sub(one.relinkedAt) >= RelinkCoolDown:
			due = append(due, vm)
		}
	}
	return due, exhausted
}
