package change

import (
	"context"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// LinkPublicIP links a public IP to a private address of a VM, in one call.
type LinkPublicIP struct {
	IP      cluster.PublicIPID
	Address netip.Addr
	// From is the VM that loses the address. If it is empty, the cloud refuses an address that is in use.
	From    cluster.VMID
	To      cluster.VMID
	NIC     cluster.NICID
	Private netip.Addr
}

func (c LinkPublicIP) describe() description {
	text := textf("link public IP %s to %s (%s)", c.Address, c.To, c.Private)
	if c.From != "" {
		text = textf("move public IP %s from %s to %s (%s)", c.Address, c.From, c.To, c.Private)
	}
	return description{
		kind:     "link-public-ip",
		resource: string(c.IP),
		item:     string(c.To),
		effect:   removes,
		text:     text,
	}
}

func (c LinkPublicIP) apply(ctx context.Context, a *Applier, _ Batch) error {
	vm := a.inv.VMs.Current()[c.To]
	isMove := c.From != ""
	if err := a.inv.Client.LinkPublicIP(ctx, c.IP, vm, c.NIC, c.Private, isMove); err != nil {
		return err
	}
	a.inv.PublicIPs.Changed(c.IP, func(ip *outscale.PublicIP) {
		ip.Linked = true
		ip.VM = c.To
		ip.NIC = c.NIC
		ip.PrivateIP = c.Private
	})
	if isMove {
		a.inv.VMs.Changed(c.From, c.showOn)
	}
	a.inv.VMs.Changed(c.To, c.showOn)
	return nil
}

// showOn makes a VM list the public IP if it has the private address, and not otherwise.
func (c LinkPublicIP) showOn(vm *outscale.VM) {
	linked := func(private, public netip.Addr) netip.Addr {
		switch {
		case private == c.Private:
			return c.Address
		case public == c.Address:
			return netip.Addr{}
		default:
			return public
		}
	}
	vm.PublicIP = linked(vm.PrivateIP, vm.PublicIP)
	if !vm.PublicIP.IsValid() {
		vm.PublicDNS = ""
	}
	vm.NICs = slices.Clone(vm.NICs)
	for i := range vm.NICs {
		addresses := slices.Clone(vm.NICs[i].Addresses)
		for j, address := range addresses {
			addresses[j].Public = linked(address.Private, address.Public)
		}
		vm.NICs[i].Addresses = addresses
	}
}
