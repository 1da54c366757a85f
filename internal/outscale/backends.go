package outscale

import (
	"context"
	"net/http"

	osc "github.com/outscale/osc-sdk-go/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// Health is an LBU's view of one backend.
type Health string

// The states of a backend.
const (
	HealthUp      Health = "UP"
	HealthDown    Health = "DOWN"
	HealthUnknown Health = "UNKNOWN"
)

// LinkBackends adds VMs to an LBU. One bad VM may fail the whole call.
// If the action is denied, it tries the deprecated one, which is all that the EIM policy of Outscale's CCM allows.
func (c *Client) LinkBackends(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	req := osc.LinkLoadBalancerBackendMachinesRequest{
		LoadBalancerName: string(name),
		BackendVmIds:     new(cluster.Strings(vms)),
	}
	err := c.write(ctx, LinkLoadBalancerBackendMachines, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.LinkLoadBalancerBackendMachines(ctx)
		return execute(call.LinkLoadBalancerBackendMachinesRequest(req))
	})
	if ClassOf(err) == Denied {
		req := osc.RegisterVmsInLoadBalancerRequest{LoadBalancerName: string(name), BackendVmIds: cluster.Strings(vms)}
		err = c.write(ctx, RegisterVmsInLoadBalancer, req, func(ctx context.Context) (*http.Response, error) {
			call := c.api.LoadBalancerApi.RegisterVmsInLoadBalancer(ctx)
			return execute(call.RegisterVmsInLoadBalancerRequest(req))
		})
	}
	return err
}

// UnlinkBackends removes VMs from an LBU, in the same way as LinkBackends adds them.
func (c *Client) UnlinkBackends(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	req := osc.UnlinkLoadBalancerBackendMachinesRequest{
		LoadBalancerName: string(name),
		BackendVmIds:     new(cluster.Strings(vms)),
	}
	err := c.write(ctx, UnlinkLoadBalancerBackendMachines, req, func(ctx context.Context) (*http.Response, error) {
		call := c.api.LoadBalancerApi.UnlinkLoadBalancerBackendMachines(ctx)
		return execute(call.UnlinkLoadBalancerBackendMachinesRequest(req))
	})
	if ClassOf(err) == Denied {
		req := osc.DeregisterVmsInLoadBalancerRequest{
			LoadBalancerName: string(name),
			BackendVmIds:     cluster.Strings(vms),
		}
		err = c.write(ctx, DeregisterVmsInLoadBalancer, req, func(ctx context.Context) (*http.Response, error) {
			call := c.api.LoadBalancerApi.DeregisterVmsInLoadBalancer(ctx)
			return execute(call.DeregisterVmsInLoadBalancerRequest(req))
		})
	}
	return err
}

// ReadHealth returns the state of each backend of an LBU.
func (c *Client) ReadHealth(ctx context.Context, name cluster.LBUName) (map[cluster.VMID]Health, error) {
	req := osc.ReadVmsHealthRequest{LoadBalancerName: string(name)}
	send := func(ctx context.Context, _ page) (*http.Response, error) {
		call := c.api.LoadBalancerApi.ReadVmsHealth(ctx)
		return execute(call.ReadVmsHealthRequest(req))
	}
	backends, err := readList(ctx, c, ReadVmsHealth, "BackendVmHealth", newBackend, send)
	if err != nil {
		return nil, err
	}
	health := make(map[cluster.VMID]Health, len(backends))
	for _, b := range backends {
		health[b.vm] = b.health
	}
	return health, nil
}

type backend struct {
	vm     cluster.VMID
	health Health
}

type backendJSON struct {
	VMID  cluster.VMID
	State string
}

func newBackend(w backendJSON) backend {
	// The API answers UP or DOWN, but Outscale's user guide lists the words of AWS ELB, so both are accepted.
	switch w.State {
	case "UP", "InService":
		return backend{vm: w.VMID, health: HealthUp}
	case "DOWN", "OutOfService":
		return backend{vm: w.VMID, health: HealthDown}
	default:
		return backend{vm: w.VMID, health: HealthUnknown}
	}
}
