package controller

import (
	"maps"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// maxRelinks is how often a backend is linked again before it is reported as stuck.
const maxRelinks = 3

// StuckBackends finds the backends of one LBU that stay unhealthy although they should be healthy.
// The zero value is ready to use.
//
// After its VM is stopped and started, the cloud may report a backend unhealthy until it is unlinked and linked again.
// A broken application looks the same, so each backend is linked again only a few times, with a wait in between.
type StuckBackends struct {
	suspects map[cluster.VMID]*suspect
	// changedAt is the last write that can make a backend healthy. Every deadline counts from then at the earliest.
	changedAt time.Time
}

type suspect struct {
	// since is when it should have begun to pass its checks. It is zero while the backend has a reason to be down.
	since      time.Time
	relinks    int
	relinkedAt time.Time
}

// Suspect records that a backend should have passed its checks since some moment. An earlier record is kept.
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

// Returned records that a backend's node has come back. Its deadline and its count of tries start again.
func (s *StuckBackends) Returned(vm cluster.VMID, at time.Time) {
	s.Suspect(vm, at)
	s.suspects[vm].since = at
	s.suspects[vm].relinks = 0
}

// Excuse removes the deadline of a backend that has a reason to be unhealthy. Its count of tries is kept.
func (s *StuckBackends) Excuse(vm cluster.VMID) {
	if backend := s.suspects[vm]; backend != nil {
		backend.since = time.Time{}
	}
}

// Forget drops a backend that came up or left.
func (s *StuckBackends) Forget(vm cluster.VMID) { delete(s.suspects, vm) }

// Suspects returns the backends that are remembered, sorted.
func (s *StuckBackends) Suspects() []cluster.VMID { return slices.Sorted(maps.Keys(s.suspects)) }

// Changed notes a write that can change the health of backends.
func (s *StuckBackends) Changed() { s.changedAt = time.Now() }

// Relinking notes a try at linking a backend again. A try that fails counts too, since it may have unlinked it.
func (s *StuckBackends) Relinking(vm cluster.VMID) {
	s.Changed()
	if backend := s.suspects[vm]; backend != nil {
		backend.relinks++
		backend.relinkedAt = s.changedAt
	}
}

// Deadline returns when a backend has had twice the time that its checks need. It is zero if there is no deadline.
func (s *StuckBackends) Deadline(lbu *outscale.LBU, vm cluster.VMID) time.Time {
	backend := s.suspects[vm]
	if backend == nil || backend.since.IsZero() {
		return time.Time{}
	}
	return inventory.Later(backend.since, s.changedAt).Add(2 * lbu.HealthCheck.TimeToHealthy())
}

// Stuck returns the backends that a read showed unhealthy after their deadline. Those in due may be linked again now.
// Those in exhausted have had all their tries.
func (s *StuckBackends) Stuck(
	lbu *outscale.LBU,
	details inventory.Details,
	now time.Time,
) (due, exhausted []cluster.VMID) {
	for _, vm := range s.Suspects() {
		deadline := s.Deadline(lbu, vm)
		wasReadAfterDeadline := !deadline.IsZero() && !details.HealthAt.Before(deadline)
		if !wasReadAfterDeadline || details.Health[vm] != outscale.HealthDown {
			continue
		}
		backend := s.suspects[vm]
		switch {
		case backend.relinks >= maxRelinks:
			exhausted = append(exhausted, vm)
		case now.Sub(backend.relinkedAt) >= RelinkCoolDown:
			due = append(due, vm)
		}
	}
	return due, exhausted
}
