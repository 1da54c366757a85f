package build

import (
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file reserves a port of a shared LBU for the namespace that gave it up. A Service that is deleted and made again
// then gets its port back, and its clients do not reach another namespace's pods meanwhile.

// settleReleases finds the ports that were given up in the last few minutes. last are those known before.
func (s *sharing) settleReleases(last model.Releases, now time.Time) {
	known := slices.Clone(last)
	for _, lbu := range s.lbus {
		known = append(known, model.ParseReleases(lbu.Tags[model.TagReleasedPorts])...)
	}
	for _, release := range known {
		if now.Before(release.At.Add(model.PortReservation)) {
			s.release(release)
		}
	}
	if !s.hasSeveralNamespaces() {
		return
	}

	// The tag has whole seconds.
	at := time.Unix(now.Unix(), 0)
	var accountedFor []outscale.Port
	for _, m := range slices.Concat(s.members, s.finalizing) {
		had := m.portsOn(s.lbus)
		accountedFor = append(accountedFor, had...)
		if slices.Contains(s.members, m) {
			had = lists.Without(had, frontPorts(m.Unshared.Ports))
		}
		s.release(model.Release{Namespace: m.Namespace, At: at, Ports: had})
	}
	for _, lbu := range s.lbus {
		ports := lists.Map(lbu.Listeners, func(listener outscale.Listener) outscale.Port { return listener.Port })
		ports = lists.Select(ports, func(port outscale.Port) bool { return port < model.FirstTrialPort })
		s.release(model.Release{At: at, Ports: lists.Without(ports, accountedFor)})
	}
}

// hasSeveralNamespaces reports whether any other namespace could get a port. If not, no release is recorded.
func (s *sharing) hasSeveralNamespaces() bool {
	involvesOtherNamespace := func(m *Member) bool { return !s.ownsKey(m.Namespace) || len(m.Parsed.Invited) > 0 }
	all := slices.Concat(s.members, s.finalizing)
	return len(s.owner.ShareOwners) > 1 || slices.ContainsFunc(all, involvesOtherNamespace)
}

// release adds the ports that no earlier release has.
func (s *sharing) release(release model.Release) {
	for _, earlier := range s.owner.Releases {
		release.Ports = lists.Without(release.Ports, earlier.Ports)
	}
	if len(release.Ports) > 0 {
		s.owner.Releases = append(s.owner.Releases, release)
	}
}

// endReleases drops the ports that have a Service again.
func (s *sharing) endReleases(granted []model.Port) {
	releases := s.owner.Releases
	s.owner.Releases = nil
	for _, release := range releases {
		release.Ports = lists.Without(release.Ports, frontPorts(granted))
		s.release(release)
	}
}

// reservedUntil returns when a Service may have a port that was given up, or the zero time if it may now.
// A port whose namespace is unknown waits for the owners of the key.
func (s *sharing) reservedUntil(port outscale.Port, m *Member) time.Time {
	release, isReleased := s.owner.Releases.Of(port)
	if !isReleased || release.Namespace == m.Namespace || release.Namespace == "" && s.ownsKey(m.Namespace) {
		return time.Time{}
	}
	return release.At.Add(model.PortReservation)
}
