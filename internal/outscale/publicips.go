package outscale

import (
	"context"
	"net/http"
	"net/netip"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// PublicIP is a public address of the account.
type PublicIP struct {
	ID      cluster.PublicIPID
	Address netip.Addr
	// Linked may be false for an address that an LBU holds.
	Linked    bool
	VM        cluster.VMID
	NIC       cluster.NICID
	PrivateIP netip.Addr
	Tags      cluster.Tags
}

// ReadPublicIPs returns the account's public addresses.
func (c *Client) ReadPublicIPs(ctx context.Context) ([]*PublicIP, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadPublicIpsRequest{
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.PublicIpApi.ReadPublicIps(ctx)
		return execute(call.ReadPublicIpsRequest(req))
	}
	return readList(ctx, c, ReadPublicIps, "PublicIps", newPublicIP, send)
}

// LinkPublicIP links an address to a private address of a NIC. With relink, it takes the address from its holder.
// vm is the VM that has the NIC, or nil if that is not known.
func (c *Client) LinkPublicIP(
	ctx context.Context,
	ip cluster.PublicIPID,
	vm *VM,
	nic cluster.NICID,
	private netip.Addr,
	relink bool,
) error {
	req := osc.LinkPublicIpRequest{PublicIpId: optional(ip), AllowRelink: &relink}
	// The API wants the VM's id if the VM has one NIC. For a secondary address, it always wants the NIC's id.
	if vm != nil && len(vm.NICs) == 1 && private == vm.PrivateIP {
		req.VmId = optional(vm.ID)
	} else {
		req.NicId = optional(nic)
		req.PrivateIp = optionalAddr(private)
	}
	return c.write(ctx, LinkPublicIp, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.PublicIpApi.LinkPublicIp(ctx)
		return execute(call.LinkPublicIpRequest(req))
	})
}

type publicIPJSON struct {
	PublicIPID                   cluster.PublicIPID
	PublicIP, PrivateIP          string
	LinkPublicIPID, NATServiceID string
	VMID                         cluster.VMID
	NICID                        cluster.NICID
	Tags                         []tagJSON
}

func newPublicIP(w publicIPJSON) *PublicIP {
	return &PublicIP{
		ID:        w.PublicIPID,
		Address:   parseAddr(w.PublicIP),
		Linked:    w.LinkPublicIPID != "" || w.NATServiceID != "",
		VM:        w.VMID,
		NIC:       w.NICID,
		PrivateIP: parseAddr(w.PrivateIP),
		Tags:      tagsOf(w.Tags),
	}
}
