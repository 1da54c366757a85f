package planner

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Address is what clients are told of one LBU. Either part may be absent.
type Address struct {
	Hostname string
	IP       netip.Addr
	// VIP lets clients in the cluster bypass the LBU.
	VIP bool
}

// AddressForm says which parts of an address are published.
type AddressForm struct{ Hostname, IP, VIP bool }

func (f AddressForm) of(lbu *outscale.LBU) (address Address, complete bool) {
	if f.Hostname {
		address.Hostname = strings.ToLower(lbu.DNSName)
	}
	if f.IP {
		address.IP, address.VIP = lbu.Address(), f.VIP
	}
	return address, f.Hostname == (address.Hostname != "") && f.IP == address.IP.IsValid()
}

// indexOf returns the position of an LBU among some addresses, or -1.
func indexOf(addresses []Address, lbu *outscale.LBU) int {
	return slices.IndexFunc(addresses, func(a Address) bool {
		if a.Hostname != "" {
			return strings.EqualFold(a.Hostname, lbu.DNSName)
		}
		return a.IP == lbu.Address()
	})
}

func (o Owner) publishes(lbu *outscale.LBU) bool { return indexOf(o.Published, lbu) >= 0 }

// Status is what one Service tells its clients.
type Status struct {
	Published []Address
	// Form is the zero form if its setting is unusable.
	Form AddressForm
	// Ports are the Service's own.
	Ports []outscale.Port
	// Edited is set if the addresses are expected to change. Otherwise a difference is damage.
	Edited bool
}

// Publication is what a Service should tell its clients now.
type Publication struct {
	Addresses []Address
	// Final is false while an address is still to come.
	Final bool
	// Damage says what was wrong, if writing the addresses is a repair.
	Damage string
	Notes  Notes
}

// MovesAddress reports whether the plan adds, removes or changes an address.
func (r Result) MovesAddress() bool {
	return slices.ContainsFunc(r.Plan.Steps, func(step change.Step) bool {
		switch step.Change.(type) {
		case change.CreateLBU, change.DeleteLBU, change.SetPublicIP, change.AdoptLBU:
			return true
		default:
			return false
		}
	})
}

func (r Result) isReady(lbu *outscale.LBU, ports []outscale.Port) bool {
	return !r.unready[lbuPort{lbu: lbu.Name}] && !slices.ContainsFunc(ports, func(port outscale.Port) bool { return r.unready[lbuPort{lbu.Name, port}] })
}

// Publish returns the addresses to publish. A new one appears only once its LBU has the settings that its backends
// depend on, and no step is about to be tried again. The last address is never withdrawn.
func (r Result) Publish(status Status, retrying bool) Publication {
	if !r.matched || status.Form == (AddressForm{}) {
		return Publication{Addresses: status.Published}
	}
	settled := !retrying && r.Waiting == ""
	out := Publication{Final: settled && !r.MovesAddress()}
	for _, lbu := range r.LBUs {
		address, complete := status.Form.of(lbu)
		switch i := indexOf(status.Published, lbu); {
		case complete && (i >= 0 || settled && r.isReady(lbu, status.Ports)):
			out.Addresses = append(out.Addresses, address)
		case i >= 0:
			out.Addresses, out.Final = append(out.Addresses, status.Published[i]), false
		default:
			out.Final = false
		}
		if !complete && settled {
			out.Notes.Add(Waiting, "waiting for the cloud to give LBU %s its address", lbu.Name)
		}
	}
	const damage = "the Service's status does not show the address of its LBU"
	switch {
	case len(out.Addresses) == 0:
		out.Addresses = status.Published
	case status.Edited || slices.Equal(out.Addresses, status.Published):
	case r.heldBy != "":
		out.Addresses, out.Notes = status.Published, append(out.Notes, heldNote(damage, r.heldBy, "write the address"))
	default:
		out.Damage = damage
	}
	return out
}
