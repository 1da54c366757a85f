package outscale

import (
	"context"
	"net/http"
	"net/netip"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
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
	return readList(ctx, c, ReadSubnets, "Subnets", converted(newSubnet),
		func(ctx context.Context, p page) (osc.ReadSubnetsResponse, *http.Response, error) {
			return c.api.SubnetApi.ReadSubnets(ctx).ReadSubnetsRequest(osc.ReadSubnetsRequest{
				Filters: inNet(net, osc.FiltersSubnet{NetIds: netIDs(net)}), NextPageToken: p.token, ResultsPerPage: p.size,
			}).Execute()
		})
}

// ReadNATs returns the NAT services of a Net, or of the whole account if net is empty.
func (c *Client) ReadNATs(ctx context.Context, net cluster.NetID) ([]*NAT, error) {
	return readList(ctx, c, ReadNatServices, "NatServices", converted(newNAT),
		func(ctx context.Context, p page) (osc.ReadNatServicesResponse, *http.Response, error) {
			return c.api.NatServiceApi.ReadNatServices(ctx).ReadNatServicesRequest(osc.ReadNatServicesRequest{
				Filters: inNet(net, osc.FiltersNatService{NetIds: netIDs(net)}), NextPageToken: p.token, ResultsPerPage: p.size,
			}).Execute()
		})
}

// ReadInternetServices returns the account's internet services.
func (c *Client) ReadInternetServices(ctx context.Context) ([]*InternetService, error) {
	return readList(ctx, c, ReadInternetServices, "InternetServices", converted(newInternetService),
		func(ctx context.Context, p page) (osc.ReadInternetServicesResponse, *http.Response, error) {
			return c.api.InternetServiceApi.ReadInternetServices(ctx).ReadInternetServicesRequest(osc.ReadInternetServicesRequest{
				NextPageToken: p.token, ResultsPerPage: p.size,
			}).Execute()
		})
}

type subnetJSON struct {
	SubnetID      cluster.SubnetID
	NetID         cluster.NetID
	SubregionName cluster.Zone
	IPRange       string
	Tags          []tagJSON
}

func newSubnet(w subnetJSON) *Subnet {
	return &Subnet{ID: w.SubnetID, Net: w.NetID, Zone: w.SubregionName, Range: prefix(w.IPRange), Tags: tagsOf(w.Tags)}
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
		PublicIPs: convert(w.PublicIPs, func(ip struct{ PublicIP string }) netip.Addr { return addr(ip.PublicIP) }),
		Tags:      tagsOf(w.Tags),
	}
}

type internetServiceJSON struct {
	InternetServiceID cluster.GatewayID
	NetID             cluster.NetID
}

func newInternetService(w internetServiceJSON) *InternetService {
	return &InternetService{ID: w.InternetServiceID, Net: w.NetID}
}
