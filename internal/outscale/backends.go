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
// The policy published for Outscale's CCM allows only the deprecated action, so that is the fall-back.
func (c *Client) LinkBackends(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	req := osc.LinkLoadBalancerBackendMachinesRequest{
		LoadBalancerName: string(name), BackendVmIds: new(cluster.Strings(vms)),
	}
	err := write(ctx, c, LinkLoadBalancerBackendMachines, req, func(ctx context.Context) (osc.LinkLoadBalancerBackendMachinesResponse, *http.Response, error) {
		return c.api.LoadBalancerApi.LinkLoadBalancerBackendMachines(ctx).LinkLoadBalancerBackendMachinesRequest(req).Execute()
	})
	if ClassOf(err) == Denied {
		req := osc.RegisterVmsInLoadBalancerRequest{LoadBalancerName: string(name), BackendVmIds: cluster.Strings(vms)}
		err = write(ctx, c, RegisterVmsInLoadBalancer, req, func(ctx context.Context) (osc.RegisterVmsInLoadBalancerResponse, *http.Response, error) {
			return c.api.LoadBalancerApi.RegisterVmsInLoadBalancer(ctx).RegisterVmsInLoadBalancerRequest(req).Execute()
		})
	}
	return err
}

// UnlinkBackends removes VMs from an LBU, with the same caveat and fall-back as LinkBackends.
func (c *Client) UnlinkBackends(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	req := osc.UnlinkLoadBalancerBackendMachinesRequest{
		LoadBalancerName: string(name), BackendVmIds: new(cluster.Strings(vms)),
	}
	err := write(ctx, c, UnlinkLoadBalancerBackendMachines, req, func(ctx context.Context) (osc.UnlinkLoadBalancerBackendMachinesResponse, *http.Response, error) {
		return c.api.LoadBalancerApi.UnlinkLoadBalancerBackendMachines(ctx).UnlinkLoadBalancerBackendMachinesRequest(req).Execute()
	})
	if ClassOf(err) == Denied {
		req := osc.DeregisterVmsInLoadBalancerRequest{
			LoadBalancerName: string(name), BackendVmIds: cluster.Strings(vms),
		}
		err = write(ctx, c, DeregisterVmsInLoadBalancer, req, func(ctx context.Context) (osc.DeregisterVmsInLoadBalancerResponse, *http.Response, error) {
			return c.api.LoadBalancerApi.DeregisterVmsInLoadBalancer(ctx).DeregisterVmsInLoadBalancerRequest(req).Execute()
		})
	}
	return err
}

// ReadHealth returns the state of each backend of an LBU.
func (c *Client) ReadHealth(ctx context.Context, name cluster.LBUName) (map[cluster.VMID]Health, error) {
	req := osc.ReadVmsHealthRequest{LoadBalancerName: string(name)}
	backends, err := readThrough(&c.backends, newBackend, func(decode itemDecoder[*backend]) ([]*backend, error) {
		return readList(ctx, c, ReadVmsHealth, "BackendVmHealth", decode,
			func(ctx context.Context, _ page) (osc.ReadVmsHealthResponse, *http.Response, error) {
				return c.api.LoadBalancerApi.ReadVmsHealth(ctx).ReadVmsHealthRequest(req).Execute()
			})
	})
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

func newBackend(w backendJSON) *backend {
	// Recorded replies say UP and DOWN; the user guide lists the ELB words.
	switch w.State {
	case "UP", "InService":
		return &backend{w.VMID, HealthUp}
	case "DOWN", "OutOfService":
		return &backend{w.VMID, HealthDown}
	default:
		return &backend{w.VMID, HealthUnknown}
	}
}
