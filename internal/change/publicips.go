package change

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// LinkPublicIP links a public IP to a private address of a VM, in one call.
type LinkPublicIP struct {
	IP      cluster.PublicIPID
	Address netip.Addr
	// From is the VM that loses the address. Without one, the cloud refuses the call if somebody was faster.
	From    cluster.VMID
	To      cluster.VMID
	NIC     cluster.NICID
	Private netip.Addr
}

func (c LinkPublicIP) Kind() Kind       { return "link-public-ip" }
func (c LinkPublicIP) Resource() string { return string(c.IP) }
func (c LinkPublicIP) item() string     { return string(c.To) }
func (c LinkPublicIP) effect() effect   { return removes }
func (c LinkPublicIP) String() string {
	if c.From == "" {
		return fmt.Sprintf("link public IP %s to %s (%s)", c.Address, c.To, c.Private)
	}
	return fmt.Sprintf("move public IP %s from %s to %s (%s)", c.Address, c.From, c.To, c.Private)
}

func (c LinkPublicIP) apply(ctx context.Context, a *Applier, _ Batch) error {
	if err := a.inv.Client.LinkPublicIP(ctx, c.IP, a.inv.Snapshot().VMs[c.To], c.NIC, c.Private, c.From != ""); err != nil {
		return err
	}
	a.inv.PublicIPs.Changed(c.IP, func(ip *outscale.PublicIP) {
		ip.Linked, ip.VM, ip.NIC, ip.PrivateIP = true, c.To, c.NIC, c.Private
	})
	if c.From != "" {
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
	if vm.PublicIP = linked(vm.PrivateIP, vm.PublicIP); !vm.PublicIP.IsValid() {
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

// UntagVM removes a tag from a VM, if it still has that value.
type UntagVM struct {
	VM         cluster.VMID
	Key, Value string
}

func (c UntagVM) Kind() Kind       { return "untag-vm" }
func (c UntagVM) Resource() string { return string(c.VM) }
func (c UntagVM) item() string     { return c.Key }
func (c UntagVM) effect() effect   { return removes }
func (c UntagVM) String() string {
	return fmt.Sprintf("remove tag %s=%s from %s", c.Key, c.Value, c.VM)
}

func (c UntagVM) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.UntagVM(ctx, c.VM, cluster.Tags{c.Key: c.Value}))
	if err == nil {
		a.inv.VMs.Changed(c.VM, func(vm *outscale.VM) { vm.Tags = withoutTags(vm.Tags, []string{c.Key}) })
	}
	return err
}
