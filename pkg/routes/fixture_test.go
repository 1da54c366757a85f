package routes_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const period = inproc.Period

// testCluster is a cluster in two zones, in virtual time.
type testCluster struct {
	*testing.T
	*inproc.World
	nodes    []node
	provider *routes.Routes
}

type node struct {
	simulator.VM
	name string
	pods netip.Prefix
}

func withCluster(t *testing.T, options simulator.Options, test func(*testCluster)) {
	t.Helper()
	options.Timing.Latency = 20 * time.Millisecond
	inproc.Run(
		t,
		options,
		simulator.ClusterSpec{Subregions: 2},
		func(t *testing.T, base *inproc.World) { test(&testCluster{T: t, World: base}) },
	)
}

// withEveryRouteTarget runs a test for each way in which the API may show a route to a dead VM.
func withEveryRouteTarget(t *testing.T, test func(*testCluster)) {
	t.Helper()
	for name, targets := range map[string]simulator.RouteTargets{
		"VM and NIC": simulator.VMAndNIC,
		"VM":         simulator.VMOnly,
		"NIC":        simulator.NICOnly,
	} {
		for _, loses := range []bool{false, true} {
			for _, harsh := range []bool{false, true} {
				t.Run(fmt.Sprintf("names %s/loses VM %t/harsh %t", name, loses, harsh), func(t *testing.T) {
					var options simulator.Options
					if harsh {
						options.Behavior, options.Timing.ReadLag = simulator.HarshBehavior(), 2*time.Second
					}
					options.Behavior.RouteTargets, options.Behavior.DeadRoutesLoseVM = targets, loses
					withCluster(t, options, test)
				})
			}
		}
	}
}

func (c *testCluster) clusterCIDR() netip.Prefix { return c.Cloud.Ranges().Pods }

// start runs a new controller in place of the last, and lets it settle.
func (c *testCluster) start(repair controller.RepairMode) {
	c.Repair = repair
	c.launch()
	time.Sleep(period / 2)
}

func (c *testCluster) launch() {
	c.Launch(func(ctx context.Context, env controller.Env) func() {
		c.provider = routes.New(env, c.clusterCIDR())
		c.provider.Start(ctx)
		return nil
	})
}

// join adds a VM and its Node, with the pod range of that number.
func (c *testCluster) join(spec simulator.VMSpec, pods int) node {
	vm := c.Cloud.AddVM(spec)
	n := node{vm, "node-" + vm.ID, c.Cloud.Ranges().PodRange(pods)}
	c.register(n.name, vm.ProviderID(), n.pods.String())
	c.nodes = append(c.nodes, n)
	return n
}

func (c *testCluster) register(name, providerID string, podCIDRs ...string) {
	c.Register(name, providerID, func(node *v1.Node) { node.Spec.PodCIDRs = podCIDRs })
}

// joinThree adds Nodes in three subnets, and so in three tables.
func (c *testCluster) joinThree() {
	c.join(c.Cluster.ControlPlane(0), 0)
	c.join(c.Cluster.Worker(0), 1)
	c.join(c.Cluster.Worker(1), 2)
}

func (c *testCluster) forget(n node) {
	c.nodes = slices.DeleteFunc(c.nodes, func(other node) bool { return other.name == n.name })
}

func (c *testCluster) deleteNode(n node) {
	c.DeleteNode(n.name)
	c.forget(n)
}

// blocked returns the simulator's verdict on each pair of Nodes whose pods cannot talk.
func (c *testCluster) blocked() (verdicts []string) {
	for _, from := range c.nodes {
		for _, to := range c.nodes {
			source, target := simulator.Pod{
				VMID: from.ID,
				IP:   from.pods.Addr().Next(),
			}, simulator.Pod{
				VMID: to.ID,
				IP:   to.pods.Addr().Next(),
			}
			if verdict := c.Cloud.PodToPod(source, target, simulator.UDP, 53); !verdict.OK() {
				verdicts = append(verdicts, fmt.Sprintf("%s to %s: %v", from.name, to.name, verdict))
			}
		}
	}
	return verdicts
}

func (c *testCluster) tableOf(n node) string {
	return c.Cloud.Snapshot().Subnets[n.NICs[0].SubnetID].RouteTableID
}

func (c *testCluster) routesTo(destination netip.Prefix) (found []simulator.Route) {
	for _, table := range c.Cloud.Snapshot().RouteTables {
		for _, route := range table.Routes {
			if route.Destination == destination {
				found = append(found, route)
			}
		}
	}
	return found
}

func (c *testCluster) plant(table string, routes ...simulator.Route) {
	c.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) { t.Routes = append(t.Routes, routes...) })
}

func (c *testCluster) unroute(table string, destination netip.Prefix) {
	c.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(t.Routes, func(r simulator.Route) bool { return r.Destination == destination })
	})
}

func routeTo(vm simulator.VM, destination netip.Prefix) simulator.Route {
	return simulator.Route{Destination: destination, VMID: vm.ID, NICID: vm.NICs[0].ID}
}

// neighbour adds a VM of another cluster to the Net.
func (c *testCluster) neighbour() simulator.VM {
	return c.Cloud.AddVM(simulator.VMSpec{
		NICSpec: simulator.NICSpec{
			SubnetID: c.Cluster.Zones[0].Workers.ID,
		},
		Tags: simulator.Tags{"OscK8sClusterID/other": "owned"},
	})
}

func (c *testCluster) podGroup() (simulator.Group, bool) {
	return c.Cloud.GroupNamed(c.Cluster.NetID, "k8s-pods-"+c.Cluster.ID)
}

// available asks as the upstream controller does, and returns why it would mark the Node's network unavailable.
func (c *testCluster) available(name, podCIDR string) error {
	listed, err := c.provider.ListRoutes(c.Context(), "")
	require.NoError(c, err)
	if slices.ContainsFunc(
		listed,
		func(r *cloudprovider.Route) bool { return string(r.TargetNode) == name && r.DestinationCIDR == podCIDR },
	) {
		return nil
	}
	return c.provider.CreateRoute(
		c.Context(),
		"",
		"",
		&cloudprovider.Route{TargetNode: types.NodeName(name), DestinationCIDR: podCIDR},
	)
}
