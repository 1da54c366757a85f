package model

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Address is what clients are told of one LBU. It has a host name, an IP or both.
type Address struct {
	Hostname string
	IP       netip.Addr
	// VIP lets clients in the cluster bypass the LBU.
	VIP bool
}

// Addresses are those in a Service's status, in order.
type Addresses []Address

// IndexOf returns the position of an LBU's address, or -1.
func (a Addresses) IndexOf(lbu *outscale.LBU) int {
	return slices.IndexFunc(a, func(address Address) bool {
		if address.Hostname != "" {
			return strings.EqualFold(address.Hostname, lbu.DNSName)
		}
		return address.IP == lbu.Address()
	})
}

// Has reports whether an LBU's address is among them.
func (a Addresses) Has(lbu *outscale.LBU) bool { return a.IndexOf(lbu) >= 0 }

// Without returns the addresses but that of an LBU.
func (a Addresses) Without(lbu *outscale.LBU) Addresses {
	if i := a.IndexOf(lbu); i >= 0 {
		return slices.Concat(a[:i], a[i+1:])
	}
	return a
}

// AddressForm says which parts of an address are published. The zero value means that the annotation is unusable.
type AddressForm struct{ Hostname, IP, VIP bool }

// Of returns the address of an LBU. It is incomplete while the cloud has yet to give one of its parts.
func (f AddressForm) Of(lbu *outscale.LBU) (address Address, complete bool) {
	if f.Hostname {
		address.Hostname = strings.ToLower(lbu.DNSName)
	}
	if f.IP {
		address.IP = lbu.Address()
		address.VIP = f.VIP
	}
	lacksHostname := f.Hostname && address.Hostname == ""
	lacksIP := f.IP && !address.IP.IsValid()
	return address, !lacksHostname && !lacksIP
}
