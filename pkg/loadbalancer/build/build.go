// Package build turns the Services of one balancer into its desired state. It parses them, applies the operator's
// defaults, and settles what each Service gets of a shared LBU. A Service with an LBU of its own is a group of one.
// The package is pure.
package build

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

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
	// Staying want the balancer, and Leaving no longer do.
	Staying, Leaving []*Service
	// LastSelector is the last selector of nodes that was readable. It stands in for one that is not.
	LastSelector labels.Selector
}

// Balancer is the desired state of a balancer, and each Service's part in it.
type Balancer struct {
	model.Desired
	// Members are the Services that stay, oldest first. There are none while the balancer is being deleted.
	Members []*Member
	Leaving []*Member
}

// Member is a Service, and what it is granted of its balancer.
type Member struct {
	*Service
	Ports []model.Port
	// Refusals say why something is not granted.
	Refusals model.Notes
}

// Build returns what a group of Services asks for. The cloud says who has which port of a shared LBU already.
func Build(group Group, cloud inventory.Snapshot) Balancer {
	var b Balancer
	for _, service := range group.Leaving {
		b.Leaving = append(b.Leaving, &Member{Service: service})
	}
	if group.isOver(cloud) {
		b.Desired = group.deletion()
		return b
	}

	for _, service := range slices.SortedFunc(slices.Values(group.Staying), OldestFirst) {
		member := &Member{Service: service}
		if service.Parsed.Share != group.Owner.Share && !service.Parsed.Frozen.Has(model.Instances) {
			member.Refusals.Add(model.NotApplied, "the annotation osc-load-balancer-share was added, changed or "+
				"removed while the Service has an LBU, which keeps serving as it is; undo the edit, or make a new "+
				"Service and move the clients over")
		}
		b.Members = append(b.Members, member)
	}
	if group.Owner.IsShared() {
		b.Desired = share(group.withHoldings(), b.Members, cloud)
	} else {
		b.Desired = b.Members[0].Unshared
		b.Members[0].Ports = b.Ports
	}
	if b.Selector == nil {
		b.Selector = group.LastSelector
	}
	for _, member := range b.Members {
		b.Records = append(b.Records, member.serviceRecord(b.Desired, cloud))
	}
	return b
}

// isOver reports whether the balancer is to be deleted. The last Service to leave a shared LBU deletes or retains it.
// Those that only waited for a port then get a new LBU, with their own settings.
func (g Group) isOver(cloud inventory.Snapshot) bool {
	if len(g.Staying) == 0 || len(g.Leaving) == 0 {
		return len(g.Staying) == 0
	}
	lbus := resolve.OwnedLBUs(model.Desired{Owner: g.Owner}, cloud)
	hasPorts := func(s *Service) bool { return s.hasPortsOn(lbus) }
	return slices.ContainsFunc(g.Leaving, hasPorts) && !slices.ContainsFunc(g.Staying, hasPorts)
}

// deletion returns what a deletion needs to know.
func (g Group) deletion() model.Desired {
	desired := g.Leaving[0].Unshared
	if g.Owner.IsShared() {
		desired = model.Desired{Owner: g.withHoldings()}
		for _, service := range g.Leaving {
			desired.Retain = desired.Retain || service.Parsed.Retain && service.Record.HasSharedPorts()
		}
	}
	desired.Deleting = true
	desired.Ports = nil
	return desired
}

// withHoldings returns the owner of a shared LBU, with the LBUs and addresses that its Services know of.
func (g Group) withHoldings() model.Owner {
	owner := g.Owner
	for _, service := range slices.SortedFunc(slices.Values(slices.Concat(g.Staying, g.Leaving)), OldestFirst) {
		if !service.Record.HasSharedPorts() {
			continue
		}
		owner.Had = lists.AppendNew(owner.Had, service.Record.LBUs...)
		if len(owner.Published) == 0 {
			owner.Published = service.Unshared.Owner.Published
		}
	}
	return owner
}

// OwnerIDs returns the owners that may serve a Service. Which one does can depend on the cloud.
func (s *Service) OwnerIDs() []cluster.OwnerID {
	ids := []cluster.OwnerID{s.Unshared.Owner.ID}
	for _, key := range []string{s.Record.Share, s.Parsed.Share} {
		if key != "" {
			ids = lists.AppendNew(ids, s.sharedOwner(key).ID)
		}
	}
	return ids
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
	if wasServedAlone && !slices.ContainsFunc(resolve.OwnedLBUs(model.Desired{Owner: shared}, cloud), published.Has) {
		return s.Unshared.Owner
	}
	return shared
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
func (m *Member) FrontPorts() []outscale.Port {
	return lists.Map(m.Ports, func(port model.Port) outscale.Port { return port.Port })
}

func (m *Member) serviceRecord(desired model.Desired, cloud inventory.Snapshot) model.ServiceRecord {
	record := m.Record
	if isFormat1 := record.Exists() && record.Tags == ""; isFormat1 {
		record.Digests = m.fromFormat1(resolve.OwnedLBUs(desired, cloud))
	}
	return model.ServiceRecord{
		Record:    record,
		Now:       m.Digests,
		PortsNow:  m.FrontPorts(),
		WasInSync: wasInSync(m.Service.Service),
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
		notes.Add(model.Invalid, "%s", strings.Join(problems, "; "))
	}
	return append(notes, m.Refusals...)
}
