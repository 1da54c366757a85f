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
	return readList(ctx, c, ReadPublicIps, "PublicIps", converted(newPublicIP),
		func(ctx context.Context, p page) (osc.ReadPublicIpsResponse, *http.Response, error) {
			return c.api.PublicIpApi.ReadPublicIps(ctx).ReadPublicIpsRequest(osc.ReadPublicIpsRequest{
				NextPageToken: p.token, ResultsPerPage: p.size,
			}).Execute()
		})
}

// LinkPublicIP links an address to a private address of a NIC. With relink, it takes the address from its holder.
// vm is the VM that has the NIC, or nil if that is not known.
func (c *Client) LinkPublicIP(ctx context.Context, ip cluster.PublicIPID, vm *VM, nic cluster.NICID, private netip.Addr, relink bool) error {
	req := osc.LinkPublicIpRequest{PublicIpId: optional(ip), AllowRelink: &relink}
	// The API asks for the id of a VM that has one NIC. Only with the NIC's id does it take a secondary address.
	if vm != nil && len(vm.NICs) == 1 && private == vm.PrivateIP {
		req.VmId = optional(vm.ID)
	} else {
		req.NicId, req.PrivateIp = optional(nic), optionalAddr(private)
	}
	return write(ctx, c, LinkPublicIp, req, func(ctx context.Context) (osc.LinkPublicIpResponse, *http.Response, error) {
		return c.api.PublicIpApi.LinkPublicIp(ctx).LinkPublicIpRequest(req).Execute()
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
		Address:   addr(w.PublicIP),
		Linked:    w.LinkPublicIPID != "" || w.NATServiceID != "",
		VM:        w.VMID,
		NIC:       w.NICID,
		PrivateIP: addr(w.PrivateIP),
		Tags:      tagsOf(w.Tags),
	}
}
