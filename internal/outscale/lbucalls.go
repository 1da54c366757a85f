package outscale

import (
	"context"
	"net/http"
	"net/netip"
	"slices"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// ReadLBUs returns the account's LBUs. The API can neither page them nor filter them by Net or tag.
func (c *Client) ReadLBUs(ctx context.Context) ([]*LBU, error) {
	send := func(ctx context.Context, _ page) (*http.Response, error) {
		call := c.api.LoadBalancerApi.ReadLoadBalancers(ctx)
		return execute(call.ReadLoadBalancersRequest(osc.ReadLoadBalancersRequest{}))
	}
	lbus, err := readList(ctx, c, ReadLoadBalancers, "LoadBalancers", newLBU, send)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(lbus, func(l *LBU) bool { return l.State == lbuDeleted }), nil
}

// CreateLBU creates an LBU from the name, type, subnet, groups, listeners, tags and public IP of want.
func (c *Client) CreateLBU(ctx context.Context, want LBU) (*LBU, error) {
	kind := "internet-facing"
	if want.Internal {
		kind = "internal"
	}
	req := osc.CreateLoadBalancerRequest{
		LoadBalancerName: string(want.Name),
		LoadBalancerType: &kind,
		Subnets:          &[]string{string(want.Subnet)},
		SecurityGroups:   new(cluster.Strings(want.Groups)),
		Listeners:        lists.Map(want.Listeners, wireListener),
		PublicIp:         optionalAddr(want.PublicIP),
		Tags:             new(wireTags(want.Tags)),
	}
	send := func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.CreateLoadBalancer(ctx)
		return execute(call.CreateLoadBalancerRequest(req))
	}
	return create(ctx, c, CreateLoadBalancer, req, "LoadBalancer", newLBU, send)
}

// DeleteLBU starts the deletion of an LBU, which holds its groups until it ends.
func (c *Client) DeleteLBU(ctx context.Context, name cluster.LBUName) error {
	req := osc.DeleteLoadBalancerRequest{LoadBalancerName: string(name)}
	return c.write(ctx, DeleteLoadBalancer, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.DeleteLoadBalancer(ctx)
		return execute(call.DeleteLoadBalancerRequest(req))
	})
}

// CreateListeners adds listeners on free ports.
func (c *Client) CreateListeners(ctx context.Context, name cluster.LBUName, listeners []Listener) error {
	req := osc.CreateLoadBalancerListenersRequest{
		LoadBalancerName: string(name),
		Listeners:        lists.Map(listeners, wireListener),
	}
	return c.write(ctx, CreateLoadBalancerListeners, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.ListenerApi.CreateLoadBalancerListeners(ctx)
		return execute(call.CreateLoadBalancerListenersRequest(req))
	})
}

// DeleteListeners removes the listeners on ports.
func (c *Client) DeleteListeners(ctx context.Context, name cluster.LBUName, ports []Port) error {
	req := osc.DeleteLoadBalancerListenersRequest{
		LoadBalancerName:  string(name),
		LoadBalancerPorts: lists.Map(ports, func(p Port) int32 { return int32(p) }),
	}
	return c.write(ctx, DeleteLoadBalancerListeners, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.ListenerApi.DeleteLoadBalancerListeners(ctx)
		return execute(call.DeleteLoadBalancerListenersRequest(req))
	})
}

// SetCertificate changes the certificate of a TLS listener in place.
func (c *Client) SetCertificate(ctx context.Context, name cluster.LBUName, port Port, certificate string) error {
	return c.updateLBU(
		ctx,
		name,
		osc.UpdateLoadBalancerRequest{LoadBalancerPort: new(int32(port)), ServerCertificateId: &certificate},
	)
}

// SetHealthCheck replaces the health check.
func (c *Client) SetHealthCheck(ctx context.Context, name cluster.LBUName, h HealthCheck) error {
	return c.updateLBU(ctx, name, osc.UpdateLoadBalancerRequest{HealthCheck: &osc.HealthCheck{
		Protocol:           string(h.Protocol),
		Port:               int32(h.Port),
		Path:               optional(h.Path),
		CheckInterval:      h.Interval,
		Timeout:            h.Timeout,
		HealthyThreshold:   h.HealthyThreshold,
		UnhealthyThreshold: h.UnhealthyThreshold,
	}})
}

// SetAccessLog turns the access log on or off. lbu is the LBU as it was last read, or nil.
func (c *Client) SetAccessLog(ctx context.Context, name cluster.LBUName, lbu *LBU, log AccessLog) error {
	wire := &osc.AccessLog{IsEnabled: &log.Enabled}
	if log.Enabled {
		wire.OsuBucketName = &log.Bucket
		wire.PublicationInterval = &log.Interval
		// No official client sends an empty prefix, so it is sent only to clear one.
		hadPrefix := lbu != nil && lbu.AccessLog.Prefix != ""
		if log.Prefix != "" || hadPrefix {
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
	return c.write(ctx, UpdateLoadBalancer, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.UpdateLoadBalancer(ctx)
		return execute(call.UpdateLoadBalancerRequest(req))
	})
}
