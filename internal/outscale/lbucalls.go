package outscale

import (
	"context"
	"net/http"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// ReadLBUs returns the account's LBUs. The API can neither page them nor filter them by Net or tag.
func (c *Client) ReadLBUs(ctx context.Context) ([]*LBU, error) {
	lbus, err := readThrough(&c.lbus, newLBU, func(decode itemDecoder[*LBU]) ([]*LBU, error) {
		return readList(ctx, c, ReadLoadBalancers, "LoadBalancers", decode,
			func(ctx context.Context, _ page) (osc.ReadLoadBalancersResponse, *http.Response, error) {
				return c.api.LoadBalancerApi.ReadLoadBalancers(ctx).ReadLoadBalancersRequest(osc.ReadLoadBalancersRequest{}).Execute()
			})
	}, new(backendIndex).options())
	return slices.DeleteFunc(lbus, func(l *LBU) bool { return l.State == lbuDeleted }), err
}

// CreateLBU creates an LBU from the name, type, subnet, groups, listeners, tags and public IP of want.
func (c *Client) CreateLBU(ctx context.Context, want LBU) (*LBU, error) {
	kind := "internet-facing"
	if want.Internal {
		kind = "internal"
	}
	req := osc.CreateLoadBalancerRequest{
		LoadBalancerName: string(want.Name), LoadBalancerType: &kind,
		Subnets: &[]string{string(want.Subnet)}, SecurityGroups: new(cluster.Strings(want.Groups)),
		Listeners: convert(want.Listeners, wireListener), PublicIp: optionalAddr(want.PublicIP), Tags: new(wireTags(want.Tags)),
	}
	return create(ctx, c, CreateLoadBalancer, req, "LoadBalancer", newLBU,
		func(ctx context.Context) (osc.CreateLoadBalancerResponse, *http.Response, error) {
			return c.api.LoadBalancerApi.CreateLoadBalancer(ctx).CreateLoadBalancerRequest(req).Execute()
		})
}

// DeleteLBU starts the deletion of an LBU, which holds its groups until it ends.
func (c *Client) DeleteLBU(ctx context.Context, name cluster.LBUName) error {
	req := osc.DeleteLoadBalancerRequest{LoadBalancerName: string(name)}
	return write(ctx, c, DeleteLoadBalancer, req, func(ctx context.Context) (osc.DeleteLoadBalancerResponse, *http.Response, error) {
		return c.api.LoadBalancerApi.DeleteLoadBalancer(ctx).DeleteLoadBalancerRequest(req).Execute()
	})
}

// CreateListeners adds listeners on free ports.
func (c *Client) CreateListeners(ctx context.Context, name cluster.LBUName, listeners []Listener) error {
	req := osc.CreateLoadBalancerListenersRequest{
		LoadBalancerName: string(name), Listeners: convert(listeners, wireListener),
	}
	return write(ctx, c, CreateLoadBalancerListeners, req, func(ctx context.Context) (osc.CreateLoadBalancerListenersResponse, *http.Response, error) {
		return c.api.ListenerApi.CreateLoadBalancerListeners(ctx).CreateLoadBalancerListenersRequest(req).Execute()
	})
}

// DeleteListeners removes the listeners on ports.
func (c *Client) DeleteListeners(ctx context.Context, name cluster.LBUName, ports []Port) error {
	req := osc.DeleteLoadBalancerListenersRequest{
		LoadBalancerName: string(name), LoadBalancerPorts: convert(ports, func(p Port) int32 { return int32(p) }),
	}
	return write(ctx, c, DeleteLoadBalancerListeners, req, func(ctx context.Context) (osc.DeleteLoadBalancerListenersResponse, *http.Response, error) {
		return c.api.ListenerApi.DeleteLoadBalancerListeners(ctx).DeleteLoadBalancerListenersRequest(req).Execute()
	})
}

// SetCertificate changes the certificate of a TLS listener in place.
func (c *Client) SetCertificate(ctx context.Context, name cluster.LBUName, port Port, certificate string) error {
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{LoadBalancerPort: new(int32(port)), ServerCertificateId: &certificate})
}

// SetHealthCheck replaces the health check.
func (c *Client) SetHealthCheck(ctx context.Context, name cluster.LBUName, h HealthCheck) error {
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{HealthCheck: &osc.HealthCheck{
		Protocol: string(h.Protocol), Port: int32(h.Port), Path: optional(h.Path), CheckInterval: h.Interval, Timeout: h.Timeout,
		HealthyThreshold: h.HealthyThreshold, UnhealthyThreshold: h.UnhealthyThreshold,
	}})
}

// SetAccessLog turns the access log on or off. lbu is the LBU as it was last read, or nil.
func (c *Client) SetAccessLog(ctx context.Context, name cluster.LBUName, lbu *LBU, log AccessLog) error {
	wire := &osc.AccessLog{IsEnabled: &log.Enabled}
	if log.Enabled {
		wire.OsuBucketName, wire.PublicationInterval = &log.Bucket, &log.Interval
		// No official client sends an empty prefix, so it is sent only to clear one.
		if log.Prefix != "" || lbu != nil && lbu.AccessLog.Prefix != "" {
			wire.OsuBucketPrefix = &log.Prefix
		}
	}
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{AccessLog: wire})
}

// SetLBUGroups replaces the whole list of an LBU's groups.
func (c *Client) SetLBUGroups(ctx context.Context, name cluster.LBUName, groups []cluster.GroupID) error {
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{SecurityGroups: new(cluster.Strings(groups))})
}

// SetLBUPublicIP swaps an LBU's public address. The zero address asks for one of Outscale's.
func (c *Client) SetLBUPublicIP(ctx context.Context, name cluster.LBUName, ip netip.Addr) error {
	wire := optionalAddr(ip)
	if wire == nil {
		wire = new("")
	}
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{PublicIp: wire})
}

// updateLBU changes one attribute, which is all that the API takes in a call.
func (c *Client) updateLBU(ctx context.Context, name cluster.LBUName, req osc.UpdateLoadBalancerRequest) error {
	req.LoadBalancerName = string(name)
	return write(ctx, c, UpdateLoadBalancer, req, func(ctx context.Context) (osc.UpdateLoadBalancerResponse, *http.Response, error) {
		return c.api.LoadBalancerApi.UpdateLoadBalancer(ctx).UpdateLoadBalancerRequest(req).Execute()
	})
}
