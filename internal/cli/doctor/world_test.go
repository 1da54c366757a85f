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

// world is a healthy cluster in two zones, with one Service and pod routes, as the controllers' plans leave it.
type world struct {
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

// inWorld gives the cluster a floating IP if it is to have no kube-api LBU.
func inWorld(t *testing.T, endpoint simulator.KubeAPI, test func(*world)) {
	t.Helper()
	options := simulator.Options{Timing: simulator.Timing{Latency: time.Millisecond}}
	inproc.Run(t, options, simulator.ClusterSpec{Subregions: 2, KubeAPI: endpoint, NodePortsClosed: true}, func(t *testing.T, base *inproc.World) {
		w := &world{T: t, World: base}
		w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) { g.Inbound = append(g.Inbound, betweenNodes(g.ID)) })
		for zone := range 2 {
			spec := w.Cluster.ControlPlane(zone)
			if endpoint == simulator.NoKubeAPI {
				spec.SubnetID, spec.PublicIP, spec.SecondaryIPs = w.Cluster.Zones[zone].Public.ID, true, 1
			}
			w.controlPlanes = append(w.controlPlanes, w.join(fmt.Sprint("cp-", zone), spec, "node-role.kubernetes.io/control-plane", v1.LabelNodeExcludeBalancers))
			w.workers = append(w.workers, w.join(fmt.Sprint("worker-", zone), w.Cluster.Worker(zone)))
		}
		w.service = &v1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "0a1b2c3d-0000-4000-8000-000000000001"},
			Spec: v1.ServiceSpec{
				Type: v1.ServiceTypeLoadBalancer, SessionAffinity: v1.ServiceAffinityNone,
				Ports: []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: nodePort}},
			},
		}
		w.request = doctor.Request{
			ClusterCIDR: w.Cloud.Ranges().Pods,
			Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
				address, _ := w.Cloud.Resolve(host)
				return []netip.Addr{address}, nil
			},
		}
		w.setFlags()
		if endpoint == simulator.NoKubeAPI {
			w.floating = w.Cloud.AddPublicIP(nil)
			w.Cloud.EditGroup(w.Cluster.Groups.ControlPlane, func(g *simulator.Group) {
				g.Inbound = append(g.Inbound, simulator.Allow(simulator.TCP, 6443, 6443, simulator.Anywhere)...)
			})
			w.setFlags("--control-plane-ip", w.floating.ID)
		}
		w.converge()
		require.Equal(t, doctor.Healthy, w.examine().Verdict, w.examine())
		test(w)
	})
}

func betweenNodes(group string) simulator.Rule {
	return simulator.Rule{Protocol: simulator.TCP, From: 30000, To: 32767, GroupID: group}
}

func (w *world) setFlags(args ...string) {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	w.request.Endpoint.AddFlags(fs)
	require.NoError(w, fs.Parse(args))
}

func (w *world) join(name string, spec simulator.VMSpec, labels ...string) simulator.VM {
	spec.OtherPorts = simulator.Answers200
	pods := w.Cloud.Ranges().PodRange(len(w.Nodes()))
	return w.Join(spec, inproc.Named(name), func(node *v1.Node) {
		node.Spec.PodCIDRs = []string{pods.String()}
		for _, label := range labels {
			node.Labels[label] = ""
		}
	})
}

// converge applies the controllers' plans until nothing is left.
func (w *world) converge() {
	ctx, inv := w.Context(), w.Inventory()
	for range 3 {
		require.NoError(w, inv.Refresh(ctx, network.PathKinds|inventory.PublicIPs, time.Now()))
		require.NoError(w, change.NewApplier(inv).Converge(ctx, change.Work{
			Refresh: func(context.Context) error { return nil },
			Plan: func() (p change.Plan) {
				endpoint, err := controlplane.Survey(ctx, inv, w.request.Endpoint.OrAuto(), w.Nodes())
				require.NoError(w, err)
				services, err := loadbalancer.DryRun(ctx, inv, loadbalancer.Options{}, w.kube())
				require.NoError(w, err)
				p.Append(endpoint.Plan)
				p.Append(services.Services[0].Plan)
				if w.request.ClusterCIDR.IsValid() {
					pods, err := routes.Survey(ctx, inv, w.request.ClusterCIDR, w.Nodes())
					require.NoError(w, err)
					p.Append(pods.Plan)
				}
				return p
			},
		}).Err())
		time.Sleep(time.Minute)
	}
	for name, lbu := range w.Cloud.Snapshot().LoadBalancers {
		if name != w.Cluster.KubeAPI {
			w.web = *lbu
		}
	}
}

func (w *world) kube() loadbalancer.Cluster {
	return loadbalancer.Cluster{Services: []*v1.Service{w.service}, Nodes: w.Nodes()}
}

func (w *world) tryExamine() (doctor.Report, error) {
	w.Cloud.ResetCalls()
	request := w.request
	if !w.cloudOnly {
		request.Cluster = w.kube()
	}
	report, err := doctor.Examine(w.Context(), w.Inventory(), request)
	require.Empty(w, w.Cloud.Calls().Writes().Actions())
	return report, err
}

func (w *world) examine() doctor.Report {
	report, err := w.tryExamine()
	require.NoError(w, err)
	return report
}

func (w *world) dropKubeconfig() { w.cloudOnly = true }

// dropPodNetwork removes the pods' group, which opens the nodes to each other.
func (w *world) dropPodNetwork() {
	group, _ := w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-pods-"+w.Cluster.ID)
	w.Cloud.EditGroup(group.ID, func(g *simulator.Group) { g.Inbound, g.Outbound = nil, nil })
	w.request.ClusterCIDR = netip.Prefix{}
}

// dropRules removes the inbound rules that cover a TCP port from some groups.
func (w *world) dropRules(port int, groups ...string) {
	for _, id := range groups {
		w.Cloud.EditGroup(id, func(g *simulator.Group) {
			g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.Protocol == simulator.TCP && r.From <= port && port <= r.To })
		})
	}
}

func (w *world) dropRoute(subnet simulator.Subnet, destination netip.Prefix) (table string) {
	w.Cloud.EditRouteTable(subnet.RouteTableID, func(t *simulator.RouteTable) {
		t.Routes = slices.DeleteFunc(t.Routes, func(r simulator.Route) bool { return r.Destination == destination })
	})
	return subnet.RouteTableID
}

func (w *world) dropOutbound(groups ...string) {
	for _, id := range groups {
		w.Cloud.EditGroup(id, func(g *simulator.Group) { g.Outbound = nil })
	}
}
