package build

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/annotations"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file keeps the namespaces on a shared LBU apart. A key belongs to the namespace that first used it, and to one
// class. A Service of another namespace joins only if a Service of that one invites it. The Services that may use the
// LBU are its tenants.

// settleOwner finds the LBUs of the key, and the namespaces and the class that the key belongs to.
func (s *sharing) settleOwner(cloud inventory.Snapshot) {
	all := slices.Concat(s.members, s.finalizing)
	for _, m := range all {
		if !m.Record.HasSharedPorts() {
			continue
		}
		s.owner.Had = lists.AppendNew(s.owner.Had, m.Record.LBUs...)
		s.owner.Published = lists.AppendNew(s.owner.Published, m.Unshared.Owner.Published...)
		s.owner.Pins = lists.AppendNew(s.owner.Pins, m.Record.Pins...)
		if len(s.owner.Transitions) == 0 {
			s.owner.Transitions = m.Record.Transitions
		}
	}
	s.lbus = lbusOf(s.owner, cloud)

	holders := lists.Select(all, func(m *Member) bool { return m.hasPortsOn(s.lbus) })
	first := cmp.Or(cmp.Or(holders...), all[0])
	s.owner.Class = first.Unshared.Owner.Class
	if len(s.lbus) > 0 {
		s.owner.Class = s.lbus[0].Tags[cluster.TagClass]
	}

	if s.owner.ShareOwners = shareOwnersOf(s.lbus); len(s.owner.ShareOwners) > 0 {
		return
	}
	// The LBU is new, or lost, or older than that tag.
	for _, m := range holders {
		s.owner.ShareOwners = lists.AppendNew(s.owner.ShareOwners, cmp.Or(m.Record.Host, m.Namespace))
	}
	if len(holders) == 0 {
		s.owner.ShareOwners = []string{first.Namespace}
	}
}

func shareOwnersOf(lbus []*outscale.LBU) []string {
	var namespaces []string
	for _, lbu := range lbus {
		namespaces = lists.AppendNew(namespaces, strings.Fields(lbu.Tags[model.TagShareOwners])...)
	}
	return namespaces
}

func (s *sharing) ownsKey(namespace string) bool {
	return slices.Contains(s.owner.ShareOwners, namespace)
}

// hasJoined reports whether a Service is on the LBU already. A listener alone does not prove that, since any Service
// can ask for the node port of one that is gone.
func (s *sharing) hasJoined(m *Member) bool {
	if m.Record.HasSharedPorts() && (s.ownsKey(m.Namespace) || s.ownsKey(m.Record.Host)) {
		return true
	}
	return m.hasPortsOn(s.lbus) && slices.ContainsFunc(s.lbus, m.Unshared.Owner.Published.Has)
}

func (s *sharing) isInvited(namespace string) bool {
	return slices.ContainsFunc(s.members, func(host *Member) bool {
		invited := host.Parsed.Invited
		mayInvite := s.ownsKey(host.Namespace) && s.obstacleToClass(host) == ""
		return mayInvite && (slices.Contains(invited, namespace) || slices.Contains(invited, annotations.AllNamespaces))
	})
}

// obstacleToTenancy says why a Service may not use the key, or returns "".
func (s *sharing) obstacleToTenancy(m *Member) string {
	if obstacle := s.obstacleToClass(m); obstacle != "" {
		return obstacle
	}
	if s.ownsKey(m.Namespace) || s.hasJoined(m) || s.isInvited(m.Namespace) {
		return ""
	}
	return fmt.Sprintf("the key %s belongs to namespace %s; use another key, or have a Service there name %s in the "+
		"annotation osc-load-balancer-share-namespaces", s.owner.Share, cluster.Join(s.owner.ShareOwners), m.Namespace)
}

func (s *sharing) obstacleToClass(m *Member) string {
	isAnotherControllers := len(s.lbus) > 0 && !m.options.servesClass(s.owner.Class)
	// A change of type erases the class, so that of a Service that leaves says nothing.
	isJoining := !s.hasJoined(m) && slices.Contains(s.members, m)
	joinsWithOtherClass := isJoining && m.Unshared.Owner.Class != s.owner.Class
	switch {
	case !isAnotherControllers && !joinsWithOtherClass:
		return ""
	case s.owner.Class == "":
		return "the key " + s.owner.Share + " belongs to Services without a loadBalancerClass; use another key"
	default:
		return "the key " + s.owner.Share + " belongs to the loadBalancerClass " + s.owner.Class + "; use another key"
	}
}

// tenantsAmong returns the Services that may use the key, and tells the others why not.
func (s *sharing) tenantsAmong(members []*Member) []*Member {
	return lists.Select(members, func(m *Member) bool {
		obstacle := s.obstacleToTenancy(m)
		if obstacle != "" {
			m.Refusals.Add(model.Blocked, "the Service cannot share the LBU: %s", obstacle)
		}
		return obstacle == ""
	})
}

// mayOwnKey reports whether a Service keeps the LBU of a key from counting as left over.
func (s *Service) mayOwnKey(key string, cloud inventory.Snapshot) bool {
	lbus := lbusOf(s.sharedOwner(key), cloud)
	if len(lbus) == 0 || s.hasPortsOn(lbus) {
		return true
	}
	owners := shareOwnersOf(lbus)
	hasClass := lbus[0].Tags[cluster.TagClass] == s.Unshared.Owner.Class
	return hasClass && (len(owners) == 0 || slices.Contains(owners, s.Namespace))
}
