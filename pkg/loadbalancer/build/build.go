// Package build turns the Services of one balancer into its desired state. It parses them, applies the operator's
// defaults, and settles what each Service gets of a shared LBU. A Service with an LBU of its own is a group of one.
// The package is pure.
package build

import (
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// sharedNamespace stands in the tags of a shared LBU. No namespace can have this name.
const sharedNamespace = "(shared)"

// Group is the Services of one balancer.
type Group struct {
	Owner model.Owner
	// Staying want the balancer. Finalizing no longer do, because they are being deleted or have changed their type.
	Staying, Finalizing []*Service
}

// Balancer is the desired state of a balancer, and each Service's part in it.
type Balancer struct {
	model.Desired
	// Members are the Services that stay, oldest first. There are none while the balancer is being deleted.
	Members    []*Member
	Finalizing []*Member
}

// Member is a Service, and what it is granted of its balancer.
type Member struct {
	*Service
	Ports []model.Port
	// Refusals say why something is not granted.
	Refusals model.Notes
	Keeps    model.Keeps
}

// Build returns what a group of Services asks for. The cloud says who has which port of a shared LBU already.
//
// last is the result of the previous round, and is empty in the first. Build keeps its selector of nodes if the
// Service's own is unreadable. It also keeps its released ports, which the tag of a shared LBU may not show yet.
func Build(group Group, last model.Desired, cloud inventory.Snapshot, now time.Time) Balancer {
	b := Balancer{Members: membersOf(group.Staying), Finalizing: membersOf(group.Finalizing)}
	for _, member := range b.Members {
		if member.Parsed.Share != group.Owner.Share && !member.Parsed.Frozen.Has(model.Instances) {
			member.Refusals.Add(model.NotApplied, "the annotation osc-load-balancer-share was added, changed or "+
				"removed while the Service has an LBU, which keeps serving as it is; undo the edit, or make a new "+
				"Service and move the clients over")
		}
	}
	switch {
	case group.Owner.IsShared():
		b.Desired = share(group, b.Members, b.Finalizing, last.Owner.Releases, cloud, now)
	case len(b.Members) > 0:
		b.Desired = b.Members[0].Unshared
		b.Members[0].Ports = b.Ports
	default:
		b.Desired = b.Finalizing[0].Unshared
		b.Deleting = true
	}
	if b.Deleting {
		b.Members = nil
		b.Ports = nil
		return b
	}

	if b.Selector == nil {
		b.Selector = last.Selector
	}
	lbus := resolve.OwnedLBUs(b.Desired, cloud)
	b.addKeeps(lbus)
	for _, member := range b.Members {
		b.Records = append(b.Records, member.serviceRecord(lbus))
	}
	return b
}

func membersOf(services []*Service) []*Member {
	sorted := slices.SortedFunc(slices.Values(services), OldestFirst)
	return lists.Map(sorted, func(service *Service) *Member { return &Member{Service: service} })
}

// OwnerIDs returns the owners that may serve a Service. Which one does can depend on the cloud.
func (s *Service) OwnerIDs() []cluster.OwnerID {
	ids := []cluster.OwnerID{s.Unshared.Owner.ID}
	for _, key := range s.shareKeys() {
		ids = append(ids, s.sharedOwner(key).ID)
	}
	return ids
}

// shareKeys returns the key that a Service has used, and the one that it asks for.
func (s *Service) shareKeys() []string {
	return lists.Without([]string{s.Record.Share, s.Parsed.Share}, []string{""})
}

// Owner returns whose balancer serves a Service. It stays where it has something, whatever its annotation says now.
func (s *Service) Owner(cloud inventory.Snapshot) model.Owner {
	if s.Record.HasSharedPorts() {
		return s.sharedOwner(s.Record.Share)
	}
	if s.Parsed.Share == "" || len(resolve.OwnedLBUs(s.Unshared, cloud)) > 0 {
		return s.Unshared.Owner
	}
	shared := s.sharedOwner(s.Parsed.Share)
	published := s.Unshared.Owner.Published
	wasServedAlone := s.Record.Share == "" && len(published)+len(s.Record.LBUs) > 0
	// A Service that has lost its record still has the address of the shared LBU.
	if wasServedAlone && !slices.ContainsFunc(lbusOf(shared, cloud), published.Has) {
		return s.Unshared.Owner
	}
	return shared
}

// lbusOf returns the LBUs of an owner whose tags prove them.
func lbusOf(owner model.Owner, cloud inventory.Snapshot) []*outscale.LBU {
	return resolve.OwnedLBUs(model.Desired{Owner: owner}, cloud)
}

func (s *Service) sharedOwner(key string) model.Owner {
	return model.Owner{
		ID:        cluster.OwnerID("share-" + cluster.Digest(key)),
		Namespace: sharedNamespace,
		Name:      key,
		Share:     key,
		Class:     s.Unshared.Owner.Class,
	}
}

// FrontPorts returns the numbers of the ports that the Service is granted.
func (m *Member) FrontPorts() []outscale.Port { return frontPorts(m.Ports) }

func frontPorts(ports []model.Port) []outscale.Port {
	return lists.Map(ports, func(port model.Port) outscale.Port { return port.Port })
}

func (m *Member) serviceRecord(lbus []*outscale.LBU) model.ServiceRecord {
	record := m.Record
	if isFormat1 := record.Exists() && record.Tags == ""; isFormat1 {
		record.Digests = m.fromFormat1(lbus)
	}
	return model.ServiceRecord{
		Record:        record,
		Now:           m.Digests,
		PortsNow:      m.FrontPorts(),
		Reinterpreted: m.reinterpreted(),
	}
}

// Problems returns what is wrong with the Service itself, given the LBUs that serve it.
func (m *Member) Problems(lbus []*outscale.LBU) model.Notes {
	var notes model.Notes
	if len(m.Parsed.Warnings) > 0 {
		notes.Add(model.Ignored, "%s", strings.Join(m.Parsed.Warnings, "; "))
	}
	problems := m.Parsed.Errors
	nameErrors := lists.Without(m.Parsed.NameErrors, nil)
	// An invalid name forbids only a creation.
	if len(problems) > 0 || len(lbus) < len(m.Parsed.Instances) {
		problems = slices.Concat(problems, nameErrors)
	} else if len(nameErrors) > 0 {
		notes.Add(model.Ignored, "%s; LBU %s keeps its name", nameErrors[0], lbus[0].Name)
	}
	if len(problems) > 0 {
		// The last problem may end in a question mark.
		text := strings.Join(problems, "; ")
		if !strings.HasSuffix(text, "?") {
			text += "."
		}
		notes.Add(model.Invalid, "%s %s", text, m.effectOfProblems(lbus))
	}
	return append(notes, m.Refusals...)
}

// creationSettings must be usable before a Service gets an LBU.
const creationSettings = model.Instances | model.Groups | model.PublicIPs | model.Listeners | model.Sources

// effectOfProblems says what a Service's bad values mean for its traffic. The command validate knows of no LBU, so
// the sentences for a Service without one also hold for a Service that has one.
func (m *Member) effectOfProblems(lbus []*outscale.LBU) string {
	isServed := len(lbus) > 0 && len(m.Ports) > 0
	hasBadName := len(m.Parsed.NameErrors) >= len(m.Parsed.Instances)
	cannotJoin := m.Parsed.Share != "" && !m.hasReadableCommonSettings()
	if !isServed && (m.Parsed.Frozen.Has(creationSettings) || hasBadName || cannotJoin) {
		return "A Service that has no LBU yet gets none until that is corrected"
	}
	lacksCertificate := func(port model.Port) bool {
		return port.Certificate == model.UnusableCertificate || port.Certificate == model.FromSecret && port.Pair == nil
	}
	if slices.ContainsFunc(m.Ports, lacksCertificate) {
		return "Until that is corrected, a TLS port keeps its certificate, and no other TLS port is opened"
	}
	return "Until that is corrected, osc-ccm leaves those settings as they are, and applies the others"
}
