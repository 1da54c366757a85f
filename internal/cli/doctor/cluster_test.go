package doctor_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/doctor"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const nodePort = 30080

// healthyCluster is a healthy cluster in two zones, with one Service and pod routes, as the controllers' plans leave
// it.
type healthyCluster struct {
	*testing.T
	*inproc.World
	request doctor.Request
	// cloudOnly takes the kubeconfig from the command.
	cloudOnly bool

	controlPlanes, workers []simulator.VM
	service                *v1.Service
	web                    simulator.LoadBalancer
	floating               simulator.PublicIP
}

// withHealthyCluster gives the cluster a floating IP if it is to have no kube-api LBU.
func withHealthyCluster(t *testing.T, endpoint simulator.KubeAPI, test func(*healthyCluster)) {
	t.Helper()
	options := simulator.Options{Timing: simulator.Timing{Latency: time.Millisecond}}
	inproc.Run(
		t,
		options,
		simulator.ClusterSpec{Subregions: 2, KubeAPI: endpoint, NodePortsClosed: true},
		func(t *testing.T, base *inproc.World) {
			c := &healthyCluster{T: t, World: base}
			c.Cloud.EditGroup(
				c.Cluster.Groups.Node,
				func(g *simulator.Group) { g.Inbound = append(g.Inbound, betweenNodes(g.ID)) },
			)
			for zone := range 2 {
				spec := c.Cluster.ControlPlane(zone)
				if endpoint == simulator.NoKubeAPI {
					spec.SubnetID, spec.PublicIP, spec.SecondaryIPs = c.Cluster.Zones[zone].Public.ID, true, 1
				}
				c.controlPlanes = append(
					c.controlPlanes,
					c.join(
						fmt.Sprint("cp-", zone),
						spec,
						"node-role.kubernetes.io/control-plane",
						v1.LabelNodeExcludeBalancers,
					),
				)
				c.workers = append(c.workers, c.join(fmt.Sprint("worker-", zone), c.Cluster.Worker(zone)))
			}
			c.service = &v1.Service{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: "shop",
					Name:      "web",
					UID:       "0a1b2c3d-0000-4000-8000-000000000001",
				},
				Spec: v1.ServiceSpec{
					Type: v1.ServiceTypeLoadBalancer, SessionAffinity: v1.ServiceAffinityNone,
					Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: nodePort}},
				},
			}
			c.request = doctor.Request{
				ClusterCIDR: c.Cloud.Ranges().Pods,
				Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
					address, _ := c.Cloud.Resolve(host)
					return []netip.Addr{address}, nil
				},
			}
			c.setFlags()
			if endpoint == simulator.NoKubeAPI {
				c.floating = c.Cloud.AddPublicIP(nil)
				c.Cloud.EditGroup(c.Cluster.Groups.ControlPlane, func(g *simulator.Group) {
					g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 6443, 6443, simulator.Anywhere)...)
				})
				c.setFlags("--control-plane-ip", c.floating.ID)
			}
			c.converge()
			require.Equal(t, doctor.Healthy, c.examine().Verdict, c.examine())
			test(c)
		},
	)
}

func betweenNodes(group string) simulator.Rule {
	return simulator.Rule{Protocol: simulator.TCP, From: 30000, To: 32767, GroupID: group}
}

func (c *healthyCluster) setFlags(args ...string) {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.request.Endpoint.AddFlags(fs)
	require.NoError(c, fs.Parse(args))
}

func (c *healthyCluster) join(name string, spec simulator.VMSpec, labels ...string) simulator.VM {
	spec.OtherPorts = simulator.Answers200
	pods := c.Cloud.Ranges().PodRange(len(c.Nodes()))
	return c.Join(spec, inproc.Named(name), func(node *v1.Node) {
		node.Spec.PodCIDRs = []string{pods.String()}
		for _, label := range labels {
			node.Labels[label] = ""
		}
	})
}

// converge applies the controllers' plans until nothing is left.
func (c *healthyCluster) converge() {
	ctx, inv := c.Context(), c.Inventory()
	for range 3 {
		require.NoError(c, inv.Read(ctx, network.PathKinds|inventory.PublicIPs, inventory.Fresh))
		run := change.NewApplier(inv).Start("test", &change.Retries{})
		for range change.MaxRounds {
			if !run.Apply(ctx, c.plan(inv), true).Tried() {
				break
			}
		}
		require.NoError(c, run.Finish().Err())
		time.Sleep(time.Minute)
	}
	for name, lbu := range c.Cloud.Snapshot().LoadBalancers {
		if name != c.Cluster.KubeAPI {
			c.web = *lbu
		}
	}
}

// plan returns what all controllers would do now.
func (c *healthyCluster) plan(inv *inventory.Inventory) change.Plan {
	var plan change.Plan
	endpoint, err := controlplane.Survey(c.Context(), inv, c.request.Endpoint.OrAuto(), c.Nodes())
	require.NoError(c, err)
	plan.Append(endpoint.Plan)

	services, err := loadbalancer.DryRun(c.Context(), inv, loadbalancer.Options{}, c.kube())
	require.NoError(c, err)
	plan.Append(services.Services[0].Plan)

	if c.request.ClusterCIDR.IsValid() {
		pods, err := routes.Survey(c.Context(), inv, c.request.ClusterCIDR, c.Nodes())
		require.NoError(c, err)
		plan.Append(pods.Plan)
	}
	return plan
}

func (c *healthyCluster) kube() loadbalancer.Cluster {
	return loadbalancer.Cluster{Services: []*v1.Service{c.service}, Nodes: c.Nodes()}
}

func (c *healthyCluster) tryExamine() (doctor.Report, error) {
	c.Cloud.ResetCalls()
	request := c.request
	if !c.cloudOnly {
		request.Cluster = c.kube()
	}
	report, err := doctor.Examine(c.Context(), c.Inventory(), request)
	require.Empty(c, c.Cloud.Calls().Writes().Actions())
	return report, err
}

func (c *healthyCluster) examine() doctor.Report {
	report, err := c.tryExamine()
	require.NoError(c, err)
	return report
}

func (c *healthyCluster) dropKubeconfig() { c.cloudOnly = true }

// dropPodNetwork removes the pods' group, which opens the nodes to each other.
func (c *healthyCluster) dropPodNetwork() {
	group, _ := c.Cloud.GroupNamed(c.Cluster.NetID, "k8s-pods-"+c.Cluster.ID)
	c.Cloud.EditGroup(group.ID, func(g *simulator.Group) { g.Inbound, g.Outbound = nil, nil })
	c.request.ClusterCIDR = netip.Prefix{}
}

// dropRules removes the inbound rules that cover a TCP port from some groups.
func (c *healthyCluster) dropRules(port int, groups ...string) {
	for _, id := range groups {
		c.Cloud.EditGroup(id, func(g *simulator.Group) {
			g.Inbound = slices.DeleteFunc(
				g.Inbound,
				func(r simulator.Rule) bool { return r.Protocol == simulator.TCP && r.From <= port && port <= r.To },
			)
		})
	}
}

func (c *healthyCluster) dropRoute(subnet simulator.Subnet, destination netip.Prefix) (table string) {
	c.Cloud.EditRouteTable(subnet.RouteTableID, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(t.Routes, func(r simulator.Route) bool { return r.Destination == destination })
	})
	return subnet.RouteTableID
}

func (c *healthyCluster) dropOutbound(groups ...string) {
	for _, id := range groups {
		c.Cloud.EditGroup(id, func(g *simulator.Group) { g.Outbound = nil })
	}
}
