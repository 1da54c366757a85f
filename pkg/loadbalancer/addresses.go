package loadbalancer

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file decides which addresses a Service tells its clients. It is pure.

const wrongStatus = "the Service's status does not show the address of its LBU"

// publication is what a Service should tell its clients now.
type publication struct {
	addresses model.Addresses
	// isDue is true while the addresses are still expected to change.
	isDue bool
	// isRepair is true if someone has changed the addresses in the status.
	isRepair bool
	notes    model.Notes
}

// movesAddress reports whether a plan adds, removes or changes an address.
func movesAddress(plan change.Plan) bool {
	return slices.ContainsFunc(plan.Steps, func(step change.Step) bool {
		switch step.Change.(type) {
		case change.CreateLBU, change.DeleteLBU, change.SetPublicIP, change.AdoptLBU:
			return true
		default:
			return false
		}
	})
}

// isAddressDue reports whether a Service's addresses are expected to change. If not, a wrong one is drift.
func (r round) isAddressDue(member *build.Member, movedAddress bool) bool {
	record := r.desired.Records[slices.Index(r.desired.Members, member)]
	isJoining := r.desired.Owner.IsShared() && !record.HasSharedPorts()
	isMoving := len(record.Transitions)+len(r.target.Transitions) > 0
	return movedAddress || isJoining || isMoving ||
		record.IsApplying(model.AddressPart) || record.Spec != record.Now.Spec
}

// publish returns the addresses for a Service's status. A new one appears only once its LBU has the settings that its
// backends depend on, and nothing is about to be tried again. The last address is withdrawn only if it is another's,
// or its LBU is closed.
func (r round) publish(member *build.Member, isDue, isRetrying bool) publication {
	if !r.isServed(member) {
		return publication{isDue: isDue}
	}
	published := r.withoutClosedAddresses(r.withoutOthersAddresses(member.Unshared.Owner.Published))
	if !r.target.Matched || member.Form == (model.AddressForm{}) {
		return publication{addresses: published, isDue: isDue}
	}

	var next publication
	isSettled := !isRetrying && r.target.WaitsFor == ""
	isFinal := isSettled && !movesAddress(r.filtered.Plan)
	// An LBU comes before the one that it replaces.
	listed := sets.New[cluster.LBUName]()
	for _, lbu := range r.target.Serving {
		address, isComplete := member.Form.Of(lbu)
		position := published.IndexOf(lbu)
		if r.isLeaving(lbu) {
			transition := r.target.Transitions.Of(lbu.Name)
			if position >= 0 && transition.Phase == model.Outgoing && !listed.Has(transition.Successor) {
				next.addresses = append(next.addresses, published[position])
				isFinal = false
			}
			continue
		}
		switch {
		case isComplete && (position >= 0 || isSettled && r.isReady(lbu, member)):
			next.addresses = append(next.addresses, address)
			listed.Insert(lbu.Name)
		case position >= 0:
			next.addresses = append(next.addresses, published[position])
			listed.Insert(lbu.Name)
			isFinal = false
		default:
			isFinal = false
		}
		if !isComplete && isSettled {
			next.notes.Add(model.Waiting, "waiting for the cloud to give LBU %s its address", lbu.Name)
		}
	}
	next.isDue = isDue && !isFinal

	switch {
	case len(next.addresses) == 0:
		next.addresses = published
	case isDue || slices.Equal(next.addresses, published):
	case r.desired.PausedBy != "":
		next.addresses = published
		next.notes.AddHeld(wrongStatus, r.desired.PausedBy, "write the address")
	default:
		next.isRepair = true
	}
	return next
}

// isLeaving reports whether an LBU is outgoing or retiring. One that an undone edit brings back is neither.
func (r round) isLeaving(lbu *outscale.LBU) bool {
	return slices.ContainsFunc(r.target.LBUs, func(l *model.LBU) bool { return l.Actual == lbu && l.Leaving })
}

func (r round) withoutClosedAddresses(published model.Addresses) model.Addresses {
	for _, lbu := range r.target.LBUs {
		if lbu.Closed {
			published = published.Without(lbu.Actual)
		}
	}
	return published
}

// withoutOthersAddresses drops the addresses of LBUs that have another owner. A Service that was restored with its
// status may have one, and keeps it only while it is about to take that LBU.
func (r round) withoutOthersAddresses(published model.Addresses) model.Addresses {
	if len(published) == 0 || len(r.target.Serving) > 0 || r.target.Adopt != nil || r.target.WaitsFor != "" {
		return published
	}
	for _, lbu := range r.actual.Cloud.LBUs {
		if owner := model.OwnerTag(lbu); owner != "" && owner != r.desired.Owner.ID {
			published = published.Without(lbu)
		}
	}
	return published
}

func (r round) isReady(lbu *outscale.LBU, member *build.Member) bool {
	for _, port := range append(member.FrontPorts(), 0) {
		if r.steps.Unready.Has(model.LBUPort{LBU: lbu.Name, Port: port}) {
			return false
		}
	}
	return true
}

// ingressOf returns addresses in the form of a Service's status.
func ingressOf(member *build.Member, addresses model.Addresses) []v1.LoadBalancerIngress {
	// The ports are listed only if one of them is not served.
	var ports []v1.PortStatus
	if len(member.Parsed.Unserved) > 0 {
		for _, port := range member.Ports {
			ports = append(ports, v1.PortStatus{Port: int32(port.Port), Protocol: v1.ProtocolTCP})
		}
		ports = append(ports, member.Parsed.Unserved...)
	}

	var ingress []v1.LoadBalancerIngress
	for _, address := range addresses {
		entry := v1.LoadBalancerIngress{Hostname: address.Hostname, Ports: ports}
		if address.IP.IsValid() {
			entry.IP = address.IP.String()
			entry.IPMode = new(v1.LoadBalancerIPModeProxy)
		}
		if address.VIP {
			entry.IPMode = new(v1.LoadBalancerIPModeVIP)
		}
		ingress = append(ingress, entry)
	}
	return ingress
}
