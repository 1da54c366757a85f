package build

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// commonSettings belong to the whole LBU, so the Services that share one must agree on them.
const commonSettings = model.AllSettings &^ (model.PortSettings | model.Status)

// sharing settles what the Services of one shared balancer get.
type sharing struct {
	// members are oldest first, and holders are those of them that have ports already.
	members, holders []*Member
	lbus             []*outscale.LBU
	// reference is the Service whose common settings are in force. It is nil while the holders disagree.
	reference *Member
}

// share grants the members their ports, and returns the balancer that serves them.
func share(owner model.Owner, members []*Member, cloud inventory.Snapshot) model.Desired {
	s := sharing{members: members, lbus: resolve.OwnedLBUs(model.Desired{Owner: owner}, cloud)}
	s.holders = lists.Select(members, func(m *Member) bool { return m.hasPortsOn(s.lbus) })
	s.reference = s.chooseReference()
	admitted := lists.Select(members, s.admit)
	s.grantPorts(admitted)

	source := cmp.Or(s.reference, cmp.Or(s.holders...), members[0])
	desired := source.Unshared
	desired.Owner = owner
	desired.HealthCheck = source.sharedCheck()
	desired.SharedSettings = source.sharedSettingsDigest()
	desired.Ports = nil
	desired.Adopt = nil
	desired.Frozen = 0
	desired.Local = false
	desired.Annotations = ""
	if s.reference == nil {
		desired.Frozen = commonSettings &^ model.BackendSet
		desired.PolicyUnknown = true
		desired.Selector = s.agreedSelector()
		desired.SharedSettings = ""
	}
	if !desired.Named {
		desired.Instances = sharedInstances(desired.Instances, owner, cloud)
	}
	for _, member := range admitted {
		desired.Ports = append(desired.Ports, member.Ports...)
		// Repairs pause only if every Service on the LBU is paused.
		if member.Unshared.PausedBy == "" {
			desired.PausedBy = ""
		}
	}
	return desired
}

// sharedInstances names the LBUs after the key, in a way that no other cluster of the account does.
func sharedInstances(instances []model.Instance, owner model.Owner, cloud inventory.Snapshot) []model.Instance {
	instances = slices.Clone(instances)
	digest := cluster.Digest([]string{string(cloud.Net), cloud.Cluster.ID(), owner.Share})
	for i := range instances {
		instances[i].Names = []cluster.LBUName{cluster.LBUName(fmt.Sprintf("share-%s-%c", digest, 'a'+i))}
	}
	return instances
}

// Forwards reports whether one of some LBUs forwards a port to its Service.
func Forwards(lbus []*outscale.LBU, port model.Port) bool {
	return slices.ContainsFunc(lbus, func(lbu *outscale.LBU) bool {
		listener, exists := lbu.Listener(port.Port)
		return exists && listener.BackendPort == port.BackendPort
	})
}

// hasPortsOn reports whether a Service has ports on a shared LBU already.
func (s *Service) hasPortsOn(lbus []*outscale.LBU) bool {
	isForwarded := func(port model.Port) bool { return Forwards(lbus, port) }
	return len(s.Record.Ports) > 0 || slices.ContainsFunc(s.Unshared.Ports, isForwarded)
}

func (s *Service) hasReadableCommonSettings() bool { return !s.Parsed.Frozen.Has(commonSettings) }

// chooseReference keeps the settings that are in force until every holder asks for the same new ones.
func (s *sharing) chooseReference() *Member {
	if len(s.holders) == 0 {
		for _, member := range s.members {
			if member.hasReadableCommonSettings() && !member.IsExposureUnknown() && s.obstacle(member) == "" {
				return member
			}
		}
		return nil
	}
	for _, holder := range s.holders {
		if holder.hasReadableCommonSettings() && holder.Record.SharedSettings == holder.sharedSettingsDigest() {
			return holder
		}
	}
	for _, holder := range s.holders {
		if !holder.hasReadableCommonSettings() || len(holder.differences(s.holders[0].Service)) > 0 {
			return nil
		}
	}
	return s.holders[0]
}

// agreedSelector returns the choice of nodes that all holders make, or nil. A disagreement on another setting must not
// keep new nodes out.
func (s *sharing) agreedSelector() labels.Selector {
	if len(s.holders) == 0 {
		return nil
	}
	first := s.holders[0]
	for _, holder := range s.holders {
		if holder.Unshared.Selector == nil || !maps.Equal(holder.Parsed.TargetLabels, first.Parsed.TargetLabels) {
			return nil
		}
	}
	return first.Unshared.Selector
}

// obstacle says why a Service does not belong on the LBU, or returns "".
func (s *sharing) obstacle(m *Member) string {
	if m.IsLocal() {
		return "it has externalTrafficPolicy Local, which needs a health check of its own; " +
			"use Cluster, or an LBU of its own"
	}
	if len(s.lbus) > 0 && s.lbus[0].Internal != m.Unshared.Internal {
		return fmt.Sprintf("LBU %s is %s; set the annotation osc-load-balancer-internal to match, or use another key",
			s.lbus[0].Name, model.TypeName(s.lbus[0].Internal))
	}
	if s.reference == nil {
		return ""
	}
	if differences := m.differences(s.reference.Service); len(differences) > 0 {
		return fmt.Sprintf("it disagrees with %s on the %s; make them agree, or use another key",
			s.reference, cluster.Join(differences))
	}
	return ""
}

// admit reports whether a Service gets ports. A holder keeps its ports, and only its edit is refused.
func (s *sharing) admit(m *Member) bool {
	isHolder := slices.Contains(s.holders, m)
	// A bad value has its own message.
	if !m.hasReadableCommonSettings() || !isHolder && m.IsExposureUnknown() {
		return isHolder
	}
	obstacle := s.obstacle(m)
	if obstacle == "" && s.reference == nil {
		obstacle = "the Services on it disagree on its settings; make them agree"
	}
	switch {
	case obstacle == "":
		return true
	case isHolder:
		m.Refusals.Add(model.NotApplied,
			"the shared LBU keeps its settings, and serves the Service as before: %s", obstacle)
		return true
	default:
		m.Refusals.Add(model.Blocked, "the Service cannot share the LBU: %s", obstacle)
		return false
	}
}

// grantPorts gives each port to the Service that has it, or else to the oldest that asks for it. A new member gets all
// its ports or none.
func (s *sharing) grantPorts(admitted []*Member) {
	holderOf := s.portHolders(admitted)
	for _, m := range admitted {
		// A Service whose share key is refused or unreadable keeps its ports, and gets no more.
		mayGain := !m.Parsed.Frozen.Has(model.Instances)
		for _, port := range m.Unshared.Ports {
			holder := holderOf[port.Port]
			if holder == m || holder == nil && mayGain {
				m.Ports = append(m.Ports, port)
			} else if holder != nil {
				m.Refusals.Add(model.Blocked,
					"port %d of the shared LBU is taken by %s; use another port, or another key", port.Port, holder)
			}
		}
		if len(m.Ports) < len(m.Unshared.Ports) && !slices.Contains(s.holders, m) {
			m.Ports = nil
		}
		for _, port := range m.Ports {
			holderOf[port.Port] = m
		}
	}
}

// portHolders returns who has each port now. A listener is better proof than a record.
func (s *sharing) portHolders(admitted []*Member) map[outscale.Port]*Member {
	holderOf := map[outscale.Port]*Member{}
	for _, m := range admitted {
		for _, port := range m.Unshared.Ports {
			if holderOf[port.Port] == nil && Forwards(s.lbus, port) {
				holderOf[port.Port] = m
			}
		}
	}
	for _, m := range admitted {
		for _, port := range m.Unshared.Ports {
			if holderOf[port.Port] == nil && slices.Contains(m.Record.Ports, port.Port) {
				holderOf[port.Port] = m
			}
		}
	}
	return holderOf
}
