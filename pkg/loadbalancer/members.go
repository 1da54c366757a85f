package loadbalancer

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file answers what a round means for one Service. It is pure. For a Service with an LBU of its own the answer
// is usually "everything". On a shared LBU, a Service hears only of its own ports and of the LBU as a whole.

// isServed reports whether a Service has a part in the balancer. One that waits for a shared port has none.
func (r round) isServed(member *build.Member) bool {
	return !r.desired.Owner.IsShared() || len(member.Ports) > 0
}

// concerns returns a test for the steps that a Service should hear of.
func (r round) concerns(member *build.Member) func(change.Step) bool {
	return func(step change.Step) bool {
		if !r.desired.Owner.IsShared() {
			return true
		}
		if isAboutPorts(step) && !r.opensHealthCheck(step) {
			return hasPortOf(member, step)
		}
		return r.isServed(member)
	}
}

// concerned returns the Services that a call is for.
func (r round) concerned(batch change.Batch) []*build.Member {
	return lists.Select(r.desired.Members, func(member *build.Member) bool {
		return slices.ContainsFunc(batch, r.concerns(member))
	})
}

// opensHealthCheck reports whether a step adds the rule for the health check, which serves all members.
func (r round) opensHealthCheck(step change.Step) bool {
	grant, isGrant := step.Change.(change.Grant)
	return isGrant && grant.Rule.Group != "" && network.CoversPort(grant.Rule, r.desired.HealthCheck.Port)
}

// healthCheck returns the check that the LBUs should have.
func (r round) healthCheck() outscale.HealthCheck {
	if len(r.target.LBUs) == 0 {
		return r.desired.HealthCheck
	}
	return r.target.LBUs[0].HealthCheck
}

func isAboutPorts(step change.Step) bool {
	if _, isUpload := step.Change.(change.UploadCertificate); isUpload {
		return true
	}
	first, _ := portsOf(step)
	return first != 0
}

// portsOf returns the range of ports or node ports that a step is about, or zeros if it is about the whole balancer.
func portsOf(step change.Step) (first, last outscale.Port) {
	switch c := step.Change.(type) {
	case change.CreateListener:
		return c.Listener.BackendPort, c.Listener.BackendPort
	case change.DeleteListener:
		return c.Listener.Port, c.Listener.Port
	case change.SetCertificate:
		return c.Port, c.Port
	case change.SetSticky:
		return c.Port, c.Port
	case change.SetProxy:
		return c.BackendPort, c.BackendPort
	case change.Revoke:
		return c.Rule.From, c.Rule.To
	case change.Grant:
		return c.Rule.From, c.Rule.To
	}
	return 0, 0
}

// hasPortOf reports whether a step is about a port that a Service has, or had.
func hasPortOf(member *build.Member, step change.Step) bool {
	if upload, isUpload := step.Change.(change.UploadCertificate); isUpload {
		return slices.ContainsFunc(
			member.Ports,
			func(p model.Port) bool { return p.Pair != nil && *p.Pair == upload.Pair },
		)
	}
	first, last := portsOf(step)
	within := func(port outscale.Port) bool { return first <= port && port <= last }
	return slices.ContainsFunc(member.Record.Ports, within) ||
		slices.ContainsFunc(member.Ports, func(p model.Port) bool { return within(p.Port) || within(p.BackendPort) })
}

// notesFor returns what the stages have to say to a Service.
func (r round) notesFor(member *build.Member) model.Notes {
	notes := member.Problems(r.target.Serving)
	if !r.isServed(member) {
		return notes
	}
	for _, note := range slices.Concat(r.target.Notes, r.steps.Notes, r.filtered.Notes) {
		if note.Port == 0 || slices.Contains(member.FrontPorts(), note.Port) {
			notes = append(notes, note)
		}
	}
	return notes
}

// hasApplied reports whether nothing is left to do for a Service's edit.
func (r round) hasApplied(member *build.Member, notes model.Notes) bool {
	isHeldUp := notes.Include(model.Invalid, model.Blocked, model.Waiting, model.Failed, model.Moving)
	if isHeldUp || len(r.filtered.AwaitsSettings) > 0 {
		return false
	}
	return !slices.ContainsFunc(lists.Select(r.filtered.Plan.Steps, isEdit), r.concerns(member))
}

// knownLBUs returns the LBUs that the balancer has, and those that it has lost and not replaced.
func (r round) knownLBUs() []cluster.LBUName {
	names := lists.Map(r.target.Serving, func(lbu *outscale.LBU) cluster.LBUName { return lbu.Name })
	most := max(len(names), len(r.desired.Instances))
	names = lists.AppendNew(names, r.desired.Owner.Had...)
	return names[:min(len(names), most)]
}

// lbusOf returns the LBUs that serve a Service.
func (r round) lbusOf(member *build.Member) []*outscale.LBU {
	if !r.isServed(member) {
		return nil
	}
	return r.target.Serving
}

// record returns the record that a Service should have. isAddressDue says that an address is still to come.
func (r round) record(member *build.Member, isAddressDue bool) model.Record {
	desired := r.desired
	record := r.filtered.History.Record(desired.Records[slices.Index(desired.Members, member)])
	if isAddressDue {
		record.Applying = append(record.Applying, model.AddressPart)
	}
	if !r.isServed(member) {
		return model.Record{
			Digests:  record.Digests,
			First:    record.First,
			Applying: record.Applying,
			Share:    desired.Owner.Share,
		}
	}

	record.LBUs = r.knownLBUs()
	record.Share = desired.Owner.Share
	record.SharedSettings = cmp.Or(desired.SharedSettings, record.SharedSettings)
	record.Ports = nil
	record.Host = ""
	if owner := desired.Owner; owner.IsShared() {
		record.Ports = member.FrontPorts()
		if !slices.Contains(owner.ShareOwners, member.Namespace) {
			record.Host = owner.ShareOwners[0]
		}
	}
	if len(r.target.Serving) > 0 {
		record.Kept = member.Keeps.Of(r.target.MayKeep).Digests()
		if len(record.Kept) == 0 {
			record.Kept = []string{model.NothingKept}
		}
	}
	record.Transitions = r.target.Transitions
	record.KeptType = r.keptType(member)
	// A pinned address stays this Service's until its lost LBU is replaced, and while it is between two LBUs.
	mayPin := desired.PinsPublicIP() || desired.Frozen.Has(model.PublicIPs)
	isOutgoing := func(transition model.Transition) bool { return transition.Phase == model.Outgoing }
	isMoving := slices.ContainsFunc(record.Transitions, isOutgoing)
	if !mayPin || len(r.target.Serving) >= len(desired.Instances) && !isMoving {
		record.Pins = r.target.PinnedIPs()
	}
	return record
}

// keptType returns the type with which a lost LBU comes back, if the Service does not choose one by then.
func (r round) keptType(member *build.Member) model.LBUType {
	wishes := member.Unshared
	hasPublicLBU := slices.ContainsFunc(r.target.Serving, func(lbu *outscale.LBU) bool { return !lbu.Internal })
	switch {
	case wishes.TypeSet && !wishes.Internal:
		// If this annotation is lost, an internal default must not move the Service.
		return model.ChosenPublicType
	case len(r.target.Serving) == 0:
		// The LBU is lost or yet to come, which is when the record is needed.
		return member.Record.KeptType
	case wishes.TypeByDefault && r.target.Internal:
		// In this case and the next, a change of the default must not change the type.
		return model.InternalType
	case wishes.TypeByDefault:
		return model.PublicType
	case hasPublicLBU && r.target.Internal && member.Record.KeptType == model.ChosenPublicType:
		// The Service is moving from public to internal. If it loses the annotation now, that must not undo the move.
		return model.ChosenPublicType
	case hasPublicLBU:
		// A Service that chooses nothing is public, which needs no record.
		return ""
	default:
		// If this annotation is lost, the Service must not become public.
		return model.ChosenInternalType
	}
}

// publishedLBUs returns the LBUs whose health is the Service's: those in its status, or all if none is yet.
func (r round) publishedLBUs(member *build.Member) []*outscale.LBU {
	all := r.lbusOf(member)
	if published := lists.Select(all, member.Unshared.Owner.Published.Has); len(published) > 0 {
		return published
	}
	return all
}

// listenersOf returns the listeners that an LBU has for a Service. On a shared LBU, they lead to its node ports.
func (r round) listenersOf(member *build.Member, lbu *outscale.LBU) []outscale.Listener {
	if !r.desired.Owner.IsShared() {
		return lbu.Listeners
	}
	return ListenersTo(member.Service.Service, lbu)
}

// ListenersTo returns the listeners of an LBU that lead to the node ports of a Service.
func ListenersTo(service *v1.Service, lbu *outscale.LBU) []outscale.Listener {
	return lists.Select(lbu.Listeners, func(listener outscale.Listener) bool {
		return slices.ContainsFunc(service.Spec.Ports, func(port v1.ServicePort) bool {
			return outscale.Port(port.NodePort) == listener.BackendPort
		})
	})
}

// firstCertificateToExpire looks at the certificates that a Service's ports serve, which may be none.
func (r round) firstCertificateToExpire(member *build.Member) servedCertificate {
	var first servedCertificate
	for _, lbu := range r.lbusOf(member) {
		for _, listener := range r.listenersOf(member, lbu) {
			for _, certificate := range r.actual.Cloud.Certificates {
				isServed := listener.Certificate != "" && certificate.ORN == listener.Certificate
				if !isServed || certificate.Expires.IsZero() {
					continue
				}
				if first.expires.IsZero() || certificate.Expires.Before(first.expires) {
					first = servedCertificate{port: listener.Port, expires: certificate.Expires}
				}
			}
		}
	}
	return first
}
