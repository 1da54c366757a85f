package outscale

import (
	"context"
	"net/http"
	"net/netip"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// Subnet is a subnet of a Net.
type Subnet struct {
	ID    cluster.SubnetID
	Net   cluster.NetID
	Zone  cluster.Zone
	Range netip.Prefix
	Tags  cluster.Tags
}

// NAT is a NAT service.
type NAT struct {
	ID        cluster.NATID
	Subnet    cluster.SubnetID
	Available bool
	// Deleted is true from the start of a deletion. Reads go on listing the service for a while.
	Deleted   bool
	PublicIPs []netip.Addr
	Tags      cluster.Tags
}

// InternetService is the gateway between a Net and the internet.
type InternetService struct {
	ID  cluster.GatewayID
	Net cluster.NetID
}

// ReadSubnets returns the subnets of a Net, or of the whole account if net is empty.
func (c *Client) ReadSubnets(ctx context.Context, net cluster.NetID) ([]*Subnet, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadSubnetsRequest{
			Filters:        inNet(net, osc.FiltersSubnet{NetIds: netIDs(net)}),
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.SubnetApi.ReadSubnets(ctx)
		return execute(call.ReadSubnetsRequest(req))
	}
	return readList(ctx, c, ReadSubnets, "Subnets", newSubnet, send)
}

// ReadNATs returns the NAT services of a Net, or of the whole account if net is empty.
func (c *Client) ReadNATs(ctx context.Context, net cluster.NetID) ([]*NAT, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadNatServicesRequest{
			Filters:        inNet(net, osc.FiltersNatService{NetIds: netIDs(net)}),
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.NatServiceApi.ReadNatServices(ctx)
		return execute(call.ReadNatServicesRequest(req))
	}
	return readList(ctx, c, ReadNatServices, "NatServices", newNAT, send)
}

// ReadInternetServices returns the account's internet services.
func (c *Client) ReadInternetServices(ctx context.Context) ([]*InternetService, error) {
	send := func(ctx context.Context, p page) (*http.Response, error) {
		req := osc.ReadInternetServicesRequest{
			NextPageToken:  p.token,
			ResultsPerPage: p.size,
		}
		call := c.api.InternetServiceApi.ReadInternetServices(ctx)
		return execute(call.ReadInternetServicesRequest(req))
	}
	return readList(ctx, c, ReadInternetServices, "InternetServices", newInternetService, send)
}

type subnetJSON struct {
	SubnetID      cluster.SubnetID
	NetID         cluster.NetID
	SubregionName cluster.Zone
	IPRange       string
	Tags          []tagJSON
}

func newSubnet(w subnetJSON) *Subnet {
	return &Subnet{
		ID:    w.SubnetID,
		Net:   w.NetID,
		Zone:  w.SubregionName,
		Range: parsePrefix(w.IPRange),
		Tags:  tagsOf(w.Tags),
	}
}

type natJSON struct {
	NATServiceID cluster.NATID
	SubnetID     cluster.SubnetID
	State        string
	PublicIPs    []struct{ PublicIP string }
	Tags         []tagJSON
}

func newNAT(w natJSON) *NAT {
	return &NAT{
		ID:        w.NATServiceID,
		Subnet:    w.SubnetID,
		Available: w.State == "available",
		Deleted:   w.State == "deleting" || w.State == "deleted",
		PublicIPs: lists.Map(
			w.PublicIPs,
			func(ip struct{ PublicIP string }) netip.Addr { return parseAddr(ip.PublicIP) },
		),
		Tags: tagsOf(w.Tags),
	}
}

type internetServiceJSON struct {
	InternetServiceID cluster.GatewayID
	NetID             cluster.NetID
}

func newInternetService(w internetServiceJSON) *InternetService {
	return &InternetService{ID: w.InternetServiceID, Net: w.NetID}
}
