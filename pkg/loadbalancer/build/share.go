package build

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// commonSettings belong to the whole LBU, so the Services that share one must agree on them.
const commonSettings = model.AllSettings &^ (model.PortSettings | model.Status)

// addressSettings decide whether the LBU and its address stay. Guests cannot change them by themselves.
const addressSettings = model.Instances | model.Type | model.PublicIPs | model.DeletionPolicy

// sharing settles what the Services of one shared balancer get.
type sharing struct {
	owner model.Owner
	lbus  []*outscale.LBU
	// members stay, and holders are those of them that have ports already. All lists are oldest first.
	members, holders, finalizing []*Member
	// reference is the Service whose common settings are in force. It is nil while the holders disagree.
	reference *Member
}

// share grants the members their ports, and returns the balancer that serves them.
func share(
	group Group, members, finalizing []*Member, lastReleases model.Releases, cloud inventory.Snapshot, now time.Time,
) model.Desired {
	s := sharing{owner: group.Owner, members: members, finalizing: finalizing}
	s.settleOwner(cloud)
	// Both lists are judged before either changes.
	stayingTenants := s.tenantsAmong(members)
	s.finalizing = s.tenantsAmong(finalizing)
	s.members = stayingTenants
	if len(s.members)+len(s.finalizing) == 0 {
		// The LBU is someone else's. Under an id that no resource has, the later stages find nothing to change.
		nobody := group.Owner
		nobody.ID += "-refused"
		return model.Desired{Owner: nobody, Frozen: commonSettings, Deleting: len(members) == 0}
	}
	s.holders = lists.Select(s.members, func(m *Member) bool { return m.hasPortsOn(s.lbus) })
	s.settleReleases(lastReleases, now)
	if s.isOver() {
		// Since no policy is marked as set, an LBU whose tag says retain is retained too.
		retains := func(m *Member) bool { return m.Parsed.Retain && m.hasPortsOn(s.lbus) }
		return model.Desired{Owner: s.owner, Deleting: true, Retain: slices.ContainsFunc(s.finalizing, retains)}
	}

	s.reference = s.chooseReference()
	accepted := lists.Select(s.members, s.accept)
	s.grantPorts(accepted)

	desired := s.withoutPorts(cloud)
	for _, member := range accepted {
		desired.Ports = append(desired.Ports, member.Ports...)
		// Repairs pause only if every Service on the LBU is paused.
		if member.Unshared.PausedBy == "" {
			desired.PausedBy = ""
		}
	}
	s.endReleases(desired.Ports)
	desired.Owner = s.owner
	return desired
}

// isOver reports whether the balancer is to be deleted. The last Service to leave deletes or retains the LBU, unless
// a Service that was waiting inherits it.
func (s *sharing) isOver() bool {
	if len(s.members) == 0 {
		return true
	}
	hasPorts := func(m *Member) bool { return m.hasPortsOn(s.lbus) }
	lastHolderLeaves := len(s.holders) == 0 && slices.ContainsFunc(s.finalizing, hasPorts)
	return lastHolderLeaves && !slices.ContainsFunc(s.members, s.mayInherit)
}

// mayInherit is false for a Service that needs another LBU, and for a guest, whose invitation ends with its host.
func (s *sharing) mayInherit(m *Member) bool {
	if len(s.lbus) == 0 || !s.ownsKey(m.Namespace) {
		return false
	}
	return s.mismatch(m) == "" || m.Parsed.Frozen.Has(model.Instances)
}

// mismatch says why no LBU suits a Service that is new to the key, or returns "". Only an edit by the holders moves an
// LBU.
func (s *sharing) mismatch(m *Member) string {
	obstacle := ""
	for _, lbu := range s.lbus {
		mismatch := resolve.Mismatch(m.Unshared, lbu)
		switch {
		case lbu.Internal != m.Unshared.Internal:
			obstacle = fmt.Sprintf("LBU %s is %s; set the annotation osc-load-balancer-internal to match, "+
				"or use another key", lbu.Name, model.TypeName(lbu.Internal))
		case mismatch != "" && len(s.holders) == 0:
			obstacle = fmt.Sprintf("LBU %s does not suit it, as %s; use another key", lbu.Name, mismatch)
		default:
			return ""
		}
	}
	return obstacle
}

// withoutPorts returns a balancer with the common settings. If there is no reference, those on which the holders agree
// apply, and the others are frozen.
func (s *sharing) withoutPorts(cloud inventory.Snapshot) model.Desired {
	source := cmp.Or(s.reference, cmp.Or(s.holders...), s.members[0])
	desired := source.Unshared
	desired.SharedSettings = source.sharedSettingsDigest()
	desired.Ports = nil
	desired.Adopt = nil
	desired.Frozen = 0
	desired.Local = false
	desired.Annotations = ""
	if !s.hasLBUToItself(source) {
		desired.HealthCheck = source.sharedCheck()
	}
	for _, holder := range s.holders {
		desired.PublicByDefault = desired.PublicByDefault && holder.Unshared.PublicByDefault
	}
	if !desired.Named {
		desired.Instances = sharedInstances(desired.Instances, s.owner, cloud)
	}
	if s.reference == nil {
		disputed := s.disputedSettings()
		desired.Frozen = disputed &^ model.BackendSet
		desired.SharedSettings = ""
		desired.TypeSet = desired.TypeSet && !disputed.Has(model.Type)
		if disputed.Has(model.BackendSet) {
			desired.Selector = nil
		}
	}
	return desired
}

// hasLBUToItself reports whether a Service under the Local policy is the only holder, and so gets its own health check.
func (s *sharing) hasLBUToItself(m *Member) bool {
	return m.IsLocal() && len(s.holders) == 1 && s.holders[0] == m && s.ownsKey(m.Namespace)
}

// hasOnlyGuests reports whether the LBU serves Services, and none of them is in a namespace that owns the key.
func (s *sharing) hasOnlyGuests() bool {
	return len(s.holders) > 0 && !slices.ContainsFunc(s.holders, func(m *Member) bool { return s.ownsKey(m.Namespace) })
}

// disputedSettings returns the common settings that a holder has a bad value for, or on which two holders disagree.
func (s *sharing) disputedSettings() model.Settings {
	if len(s.holders) == 0 {
		return commonSettings
	}
	var disputed model.Settings
	if s.hasOnlyGuests() {
		disputed = addressSettings
	}
	for _, holder := range s.holders {
		disputed |= holder.Parsed.Frozen & commonSettings
		if holder.Parsed.TypeInDoubt {
			disputed |= model.Type
		}
		for _, difference := range holder.differences(s.holders[0].Service) {
			disputed |= difference.settings
		}
	}
	return disputed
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

// portsOn returns the ports that a Service has on a shared LBU already.
func (s *Service) portsOn(lbus []*outscale.LBU) []outscale.Port {
	forwarded := lists.Select(s.Unshared.Ports, func(port model.Port) bool { return port.IsForwardedBy(lbus...) })
	return lists.AppendNew(frontPorts(forwarded), s.Record.Ports...)
}

func (s *Service) hasPortsOn(lbus []*outscale.LBU) bool { return len(s.portsOn(lbus)) > 0 }

func (s *Service) hasReadableCommonSettings() bool { return !s.Parsed.Frozen.Has(commonSettings) }

// chooseReference keeps the settings that are in force until every holder asks for the same new ones.
func (s *sharing) chooseReference() *Member {
	for _, holder := range s.holders {
		if holder.hasReadableCommonSettings() && holder.Record.SharedSettings == holder.sharedSettingsDigest() {
			return holder
		}
	}
	if s.disputedSettings() == 0 {
		return s.holders[0]
	}
	// A Service that joins sets them if the LBU has no holder. An owner does so too if its guests have edited theirs.
	for _, m := range s.members {
		maySet := len(s.holders) == 0 || s.hasOnlyGuests() && s.ownsKey(m.Namespace)
		if maySet && m.hasReadableCommonSettings() && !m.IsExposureUnknown() && s.obstacle(m) == "" {
			return m
		}
	}
	return nil
}

// obstacle says why a Service does not belong on the LBU, or returns "".
func (s *sharing) obstacle(m *Member) string {
	if !slices.Contains(s.holders, m) {
		if m.IsLocal() {
			return "it has externalTrafficPolicy Local, which needs a health check of its own; " +
				"use Cluster, or an LBU of its own"
		}
		if len(s.holders) > 0 && s.hasLBUToItself(s.holders[0]) {
			return fmt.Sprintf("%s has externalTrafficPolicy Local, so the LBU's health check follows its pods; "+
				"give it the Cluster policy, or use another key", s.holders[0])
		}
		if mismatch := s.mismatch(m); mismatch != "" {
			return mismatch
		}
	}
	if s.reference == nil {
		return ""
	}
	if differences := m.differences(s.reference.Service); len(differences) > 0 {
		names := lists.Map(differences, func(setting sharedSetting) string { return setting.name })
		return fmt.Sprintf("it disagrees with %s on the %s; make them agree, or use another key",
			s.reference, cluster.Join(lists.Without(names, nil)))
	}
	return ""
}

// accept reports whether a Service gets ports. A holder keeps its ports, and only its edit is refused.
func (s *sharing) accept(m *Member) bool {
	isHolder := slices.Contains(s.holders, m)
	if isHolder && m.IsLocal() && !s.hasLBUToItself(m) {
		m.Refusals.Add(model.NotApplied, "the Service has externalTrafficPolicy Local, but the health check of a "+
			"shared LBU cannot follow its pods. Every node gets its requests, and kube-proxy drops them on the nodes "+
			"that have none of its pods; use Cluster, or an LBU of its own")
	}
	// A bad value has its own message.
	if !m.hasReadableCommonSettings() || !isHolder && m.IsExposureUnknown() {
		return isHolder
	}
	obstacle := s.obstacle(m)
	if obstacle == "" && s.reference == nil {
		obstacle = "the Services on it disagree on its settings; make them agree"
		if s.hasOnlyGuests() {
			obstacle = "only a Service of namespace " + cluster.Join(s.owner.ShareOwners) + " may change its type, " +
				"place, address or deletion policy; undo the edit, or use another key"
		}
	}
	switch {
	case obstacle == "":
		return true
	case isHolder:
		m.Refusals.Add(model.NotApplied,
			"the shared LBU keeps a setting that the Service does not ask for: %s", obstacle)
		return true
	default:
		m.Refusals.Add(model.Blocked, "the Service cannot share the LBU: %s", obstacle)
		return false
	}
}

// grantPorts gives each port to the Service that has it, or else to the oldest that asks for it. A new member gets all
// its ports or none.
func (s *sharing) grantPorts(accepted []*Member) {
	holderOf := s.portHolders(accepted)
	for _, m := range accepted {
		// A Service whose share key is refused or unreadable keeps its ports, and gets no more.
		mayGain := !m.Parsed.Frozen.Has(model.Instances)
		for _, port := range m.Unshared.Ports {
			holder := holderOf[port.Port]
			freeAt := s.reservedUntil(port.Port, m)
			switch {
			case holder == m:
				m.Ports = append(m.Ports, port)
			case holder != nil:
				m.Refusals.Add(model.Blocked,
					"port %d of the shared LBU is taken by %s; use another port, or another key", port.Port, holder)
			case !freeAt.IsZero():
				m.Refusals.Add(model.Blocked, "another namespace has just given up port %d of the shared LBU, and "+
					"may take it back until %s; wait, or use another port",
					port.Port, freeAt.UTC().Format(time.RFC3339))
			case mayGain:
				m.Ports = append(m.Ports, port)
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
func (s *sharing) portHolders(accepted []*Member) map[outscale.Port]*Member {
	holderOf := map[outscale.Port]*Member{}
	for _, m := range accepted {
		for _, port := range m.Unshared.Ports {
			if holderOf[port.Port] == nil && port.IsForwardedBy(s.lbus...) && s.reservedUntil(port.Port, m).IsZero() {
				holderOf[port.Port] = m
			}
		}
	}
	for _, m := range accepted {
		for _, port := range m.Unshared.Ports {
			if holderOf[port.Port] == nil && slices.Contains(m.Record.Ports, port.Port) {
				holderOf[port.Port] = m
			}
		}
	}
	return holderOf
}
