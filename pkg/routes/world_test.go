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

// world is a cluster in two zones, in virtual time.
type world struct {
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

func inWorld(t *testing.T, options simulator.Options, test func(*world)) {
	t.Helper()
	options.Timing.Latency = 20 * time.Millisecond
	inproc.Run(t, options, simulator.ClusterSpec{Subregions: 2}, func(t *testing.T, base *inproc.World) { test(&world{T: t, World: base}) })
}

// inEveryWorld runs a test for each way in which the API may show a route to a dead VM.
func inEveryWorld(t *testing.T, test func(*world)) {
	t.Helper()
	for name, targets := range map[string]simulator.RouteTargets{"VM and NIC": simulator.VMAndNIC, "VM": simulator.VMOnly, "NIC": simulator.NICOnly} {
		for _, loses := range []bool{false, true} {
			for _, harsh := range []bool{false, true} {
				t.Run(fmt.Sprintf("names %s/loses VM %t/harsh %t", name, loses, harsh), func(t *testing.T) {
					var options simulator.Options
					if harsh {
						options.Behavior, options.Timing.ReadLag = simulator.HarshBehavior(), 2*time.Second
					}
					options.Behavior.RouteTargets, options.Behavior.DeadRoutesLoseVM = targets, loses
					inWorld(t, options, test)
				})
			}
		}
	}
}

func (w *world) clusterCIDR() netip.Prefix { return w.Cloud.Ranges().Pods }

// start runs a new controller in place of the last, and lets it settle.
func (w *world) start(repair controller.RepairMode) {
	w.Repair = repair
	w.launch()
	time.Sleep(period / 2)
}

func (w *world) launch() {
	w.Launch(func(ctx context.Context, env controller.Env) func() {
		w.provider = routes.New(env, w.clusterCIDR())
		w.provider.Start(ctx)
		return nil
	})
}

// join adds a VM and its Node, with the pod range of that number.
func (w *world) join(spec simulator.VMSpec, pods int) node {
	vm := w.Cloud.AddVM(spec)
	n := node{vm, "node-" + vm.ID, w.Cloud.Ranges().PodRange(pods)}
	w.register(n.name, vm.ProviderID(), n.pods.String())
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) register(name, providerID string, podCIDRs ...string) {
	w.Register(name, providerID, func(node *v1.Node) { node.Spec.PodCIDRs = podCIDRs })
}

// joinThree adds Nodes in three subnets, and so in three tables.
func (w *world) joinThree() {
	w.join(w.Cluster.ControlPlane(0), 0)
	w.join(w.Cluster.Worker(0), 1)
	w.join(w.Cluster.Worker(1), 2)
}

func (w *world) forget(n node) {
	w.nodes = slices.DeleteFunc(w.nodes, func(other node) bool { return other.name == n.name })
}

func (w *world) deleteNode(n node) {
	w.DeleteNode(n.name)
	w.forget(n)
}

// blocked returns the simulator's verdict on each pair of Nodes whose pods cannot talk.
func (w *world) blocked() (verdicts []string) {
	for _, from := range w.nodes {
		for _, to := range w.nodes {
			source, target := simulator.Pod{VMID: from.ID, IP: from.pods.Addr().Next()}, simulator.Pod{VMID: to.ID, IP: to.pods.Addr().Next()}
			if verdict := w.Cloud.PodToPod(source, target, simulator.UDP, 53); !verdict.OK() {
				verdicts = append(verdicts, fmt.Sprintf("%s to %s: %v", from.name, to.name, verdict))
			}
		}
	}
	return verdicts
}

func (w *world) tableOf(n node) string {
	return w.Cloud.Snapshot().Subnets[n.NICs[0].SubnetID].RouteTableID
}

func (w *world) routesTo(destination netip.Prefix) (found []simulator.Route) {
	for _, table := range w.Cloud.Snapshot().RouteTables {
		for _, route := range table.Routes {
			if route.Destination == destination {
				found = append(found, route)
			}
		}
	}
	return found
}

func (w *world) plant(table string, routes ...simulator.Route) {
	w.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) { t.Routes = append(t.Routes, routes...) })
}

func (w *world) unroute(table string, destination netip.Prefix) {
	w.Cloud.EditRouteTable(table, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(t.Routes, func(r simulator.Route) bool { return r.Destination == destination })
	})
}

func routeTo(vm simulator.VM, destination netip.Prefix) simulator.Route {
	return simulator.Route{Destination: destination, VMID: vm.ID, NICID: vm.NICs[0].ID}
}

// neighbour adds a VM of another cluster to the Net.
func (w *world) neighbour() simulator.VM {
	return w.Cloud.AddVM(simulator.VMSpec{
		NICSpec: simulator.NICSpec{SubnetID: w.Cluster.Zones[0].Workers.ID}, Tags: simulator.Tags{"OscK8sClusterID/other": "owned"},
	})
}

func (w *world) podGroup() (simulator.Group, bool) {
	return w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-pods-"+w.Cluster.ID)
}

// available asks as the upstream controller does, and returns why it would mark the Node's network unavailable.
func (w *world) available(name, podCIDR string) error {
	listed, err := w.provider.ListRoutes(w.Context(), "")
	require.NoError(w, err)
	if slices.ContainsFunc(listed, func(r *cloudprovider.Route) bool { return string(r.TargetNode) == name && r.DestinationCIDR == podCIDR }) {
		return nil
	}
	return w.provider.CreateRoute(w.Context(), "", "", &cloudprovider.Route{TargetNode: types.NodeName(name), DestinationCIDR: podCIDR})
}
