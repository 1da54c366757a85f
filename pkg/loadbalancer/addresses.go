package loadbalancer

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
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

// publish returns the addresses for a Service's status. The last address is withdrawn only if it is another's, or its
// LBU is closed.
func (r round) publish(member *build.Member, isDue, isRetrying bool) publication {
	if !r.isServed(member) {
		return publication{isDue: isDue}
	}
	published := r.withoutClosedAddresses(r.withoutOthersAddresses(member.Unshared.Owner.Published))
	if !r.target.Matched || member.Form == (model.AddressForm{}) {
		return publication{addresses: published, isDue: isDue}
	}

	isSettled := !isRetrying && r.target.WaitsFor == ""
	addresses := r.addressesToShow(member, published, isSettled)
	final, lackingAddress := r.finalAddresses(member)
	isFinal := isSettled && !movesAddress(r.filtered.Plan) && len(lackingAddress) == 0 && slices.Equal(addresses, final)

	next := publication{addresses: addresses, isDue: isDue && !isFinal}
	if isSettled {
		for _, name := range lackingAddress {
			next.notes.Add(model.Waiting, "waiting for the cloud to give LBU %s its address", name)
		}
	}
	isDrift := !isDue && !slices.Equal(addresses, published)
	switch {
	case len(addresses) == 0:
		next.addresses = published
	case isDrift && r.desired.PausedBy != "":
		next.addresses = published
		next.notes.AddHeld(wrongStatus, r.desired.PausedBy, "write the address")
	case isDrift:
		next.isRepair = true
	}
	return next
}

// addressesToShow makes the swap of a move: an outgoing LBU keeps its place until its successor can be shown, and
// loses it in the same write.
func (r round) addressesToShow(member *build.Member, published model.Addresses, isSettled bool) model.Addresses {
	shown := map[cluster.LBUName]model.Address{}
	for _, lbu := range r.assignedLBUs() {
		address, isComplete := member.Form.Of(lbu)
		position := published.IndexOf(lbu)
		switch {
		case position >= 0 && isComplete:
			shown[lbu.Name] = address
		case position >= 0:
			shown[lbu.Name] = published[position]
		// A new address needs the settings that its backends depend on, and nothing must be about to be tried again.
		case isComplete && isSettled && r.isReady(lbu, member):
			shown[lbu.Name] = address
		}
	}

	var addresses model.Addresses
	for _, lbu := range r.target.Serving {
		transition := r.target.Transitions.Of(lbu.Name)
		_, isReplaced := shown[transition.Successor]
		if address, isShown := shown[lbu.Name]; isShown {
			addresses = append(addresses, address)
		} else if transition.Phase == model.Outgoing && !isReplaced && published.Has(lbu) {
			addresses = append(addresses, published[published.IndexOf(lbu)])
		}
	}
	return addresses
}

// finalAddresses returns what the status shows once every move has ended, and the LBUs that have no address yet.
func (r round) finalAddresses(member *build.Member) (addresses model.Addresses, lacking []cluster.LBUName) {
	for _, lbu := range r.assignedLBUs() {
		if address, isComplete := member.Form.Of(lbu); isComplete {
			addresses = append(addresses, address)
		} else {
			lacking = append(lacking, lbu.Name)
		}
	}
	return addresses, lacking
}

// assignedLBUs returns the LBUs that an instance has. It leaves out those that are outgoing or retiring.
func (r round) assignedLBUs() []*outscale.LBU {
	return lists.Select(r.target.Serving, func(lbu *outscale.LBU) bool {
		target := r.target.LBUOf(lbu)
		return target == nil || !target.Unassigned
	})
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
	for _, port := range append(member.FrontPorts(), model.WholeLBU) {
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
