package build

import (
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file finds the settings that a takeover or an upgrade may keep. Package resolve then keeps those that differ.

// keeps returns the keeps that a Service still has, given the LBUs of its balancer.
func (s *Service) keeps(lbus []*outscale.LBU) model.Keeps {
	if s.Parsed.ApplyKept || slices.Contains(s.Record.Kept, model.NothingKept) {
		return nil
	}
	all := annotations.Keeps(s.Service)
	if len(s.Record.Kept) > 0 {
		return all.Among(s.Record.Kept)
	}

	// The takeover or the upgrade has just begun, or the Service has lost its record.
	settings := s.reinterpreted()
	if !s.Record.Exists() && len(s.Unshared.Owner.Published) > 0 {
		// Without a record, any release may have served it last.
		settings |= s.Parsed.Reinterpreted
	}
	if s.isBeingUpgraded() {
		// The older release applied no edit of these.
		settings |= model.Type | model.Place
	}
	wasFullyApplied := s.Record.WasApplied() && wasInSync(s.Service)
	// An inherited LBU that has left the status has been replaced, so its takeover is over.
	if published := lists.Select(lbus, s.Unshared.Owner.Published.Has); len(published) > 0 {
		lbus = published
	}
	for _, lbu := range lbus {
		settings |= all.Among(strings.Fields(lbu.Tags[model.TagKept])).Settings()
		if model.IsInherited(lbu) && !wasFullyApplied {
			return all
		}
	}
	return all.Of(settings)
}

// isBeingUpgraded reports whether a Service that has an address was last served by a release before stored format 3.
func (s *Service) isBeingUpgraded() bool {
	return s.Record.Exists() && len(s.Record.Kept) == 0 && len(s.Unshared.Owner.Published) > 0
}

// reinterpreted returns the settings that this release gives another value than the one that last served the Service.
func (s *Service) reinterpreted() model.Settings {
	if !s.isBeingUpgraded() {
		return 0
	}
	settings := s.Parsed.Reinterpreted
	// Our own group admitted everyone beside these groups, and they were never detached.
	if len(s.Parsed.AccessGroups) > 0 {
		settings |= model.Sources | model.Groups | model.NodeRules
	}
	// A port whose certificate could not be had went on serving plain text.
	endsTLS := func(listener outscale.Listener) bool { return listener.Certificate != "" }
	if slices.ContainsFunc(s.Parsed.Listeners, endsTLS) && !wasInSync(s.Service) {
		settings |= model.Listeners
	}
	return settings
}

// addKeeps gives the members their keeps, and the balancer and its ports those of the members.
func (b *Balancer) addKeeps(lbus []*outscale.LBU) {
	mayKeep := map[cluster.OwnerID]model.Settings{}
	for _, member := range b.Members {
		if b.Owner.IsShared() && len(member.Ports) == 0 {
			continue
		}
		member.Keeps = member.keeps(lbus)
		mayKeep[cluster.OwnerID(member.UID)] = member.Keeps.Settings()
		b.Keeps = append(b.Keeps, member.Keeps...)
	}
	b.Ports = slices.Clone(b.Ports)
	for i, port := range b.Ports {
		b.Ports[i].MayKeep = mayKeep[port.Service] & model.PortSettings
	}
}
