package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

const (
	period = inproc.Period
	// sweep is the longest that a change which no probe shows may go unrepaired.
	sweep   = period + 10*time.Second
	latency = 50 * time.Millisecond
	apiPort = simulator.KubeAPIPort
)

// world is a cluster of three control planes and a worker, in virtual time.
type world struct {
	*testing.T
	*inproc.World
	flags []string

	planes []simulator.VM
	worker simulator.VM
	ip     simulator.PublicIP
	// inv is the running controller's.
	inv *inventory.Inventory

	mu sync.Mutex
	// outcomes overrides what the API server at an address says, and lost is how many more probes of it time out.
	outcomes map[netip.Addr]outcome
	lost     map[netip.Addr]int
}

func inWorld(t *testing.T, options simulator.Options, spec simulator.ClusterSpec, test func(*world)) {
	t.Helper()
	options.Timing.Latency, options.Timing.HealthSecond = latency, time.Second
	inproc.Run(t, options, spec, func(t *testing.T, base *inproc.World) {
		w := &world{T: t, World: base, outcomes: map[netip.Addr]outcome{}, lost: map[netip.Addr]int{}}
		w.worker = w.join(w.Cluster.Worker(0), false)
		test(w)
	})
}

// withLBU runs a test on a cluster whose kube-api LBU serves.
func withLBU(t *testing.T, options simulator.Options, spec simulator.ClusterSpec, test func(*world)) {
	t.Helper()
	if spec.KubeAPI == simulator.NoKubeAPI {
		spec.KubeAPI = simulator.PublicKubeAPI
	}
	inWorld(t, options, spec, func(w *world) {
		w.flags = []string{"--control-plane-lb=auto"}
		for range 3 {
			w.planes = append(w.planes, w.join(w.Cluster.ControlPlane(0), true))
		}
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(ids(w.planes...)...) })
		time.Sleep(options.Timing.ReadLag)
		test(w)
	})
}

// withIP runs a test on a cluster whose floating IP is on the second control plane, which is not the first choice.
func withIP(t *testing.T, options simulator.Options, test func(*world)) {
	t.Helper()
	inWorld(t, options, simulator.ClusterSpec{}, func(w *world) {
		w.ip = w.Cloud.AddPublicIP(nil)
		w.flags = []string{"--control-plane-ip=" + w.ip.Address.String()}
		w.Cloud.EditGroup(w.Cluster.Groups.ControlPlane, func(g *simulator.Group) {
			g.Inbound = slices.Concat(g.Inbound, simulator.Allow(simulator.TCP, apiPort, apiPort, simulator.Anywhere),
				simulator.Allow(simulator.TCP, 2379, 10250, w.Cluster.Zones[0].Public.Range))
		})
		w.Cloud.EditGroup(w.Cluster.Groups.Worker, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.AllowGroup(10250, w.Cluster.Groups.ControlPlane))
		})
		for range 3 {
			w.planes = append(w.planes, w.join(w.publicPlane(), true))
		}
		w.linkToSecondary(w.planes[1])
		time.Sleep(options.Timing.ReadLag)
		test(w)
	})
}

// publicPlane describes a control plane with a public IP of its own, and a secondary address for the floating one.
func (w *world) publicPlane() simulator.VMSpec {
	spec := w.Cluster.ControlPlane(0)
	spec.SubnetID, spec.PublicIP, spec.SecondaryIPs = w.Cluster.Zones[0].Public.ID, true, 1
	return spec
}

func (w *world) linkToSecondary(vm simulator.VM) {
	w.Cloud.Edit(func(s *simulator.State) {
		ip := s.PublicIPs[w.ip.ID]
		ip.LinkID, ip.VMID, ip.NICID, ip.PrivateIP = "eipassoc-0000beef", vm.ID, vm.NICs[0].ID, vm.NICs[0].IPs[1]
	})
}

// kindAndHarsh runs a test under the two extremes of what the cloud may do.
func kindAndHarsh(t *testing.T, test func(*testing.T, simulator.Options)) {
	t.Helper()
	t.Run("kind", func(t *testing.T) { test(t, simulator.Options{}) })
	t.Run("harsh", func(t *testing.T) {
		test(t, simulator.Options{Behavior: simulator.HarshBehavior(), Timing: simulator.Timing{ReadLag: 2 * time.Second, Reload: 2 * time.Second}})
	})
}

func ids(vms ...simulator.VM) (list []string) {
	for _, vm := range vms {
		list = append(list, vm.ID)
	}
	return list
}

// boot adds a VM that has no Node yet.
func (w *world) boot(spec simulator.VMSpec, controlPlane bool) simulator.VM {
	if controlPlane {
		spec.Answers = map[int]simulator.Answer{apiPort: simulator.Answers200}
	}
	return w.Cloud.AddVM(spec)
}

func (w *world) join(spec simulator.VMSpec, controlPlane bool) simulator.VM {
	vm := w.boot(spec, controlPlane)
	w.Register("node-"+vm.ID, vm.ProviderID(), func(node *v1.Node) {
		if controlPlane {
			node.Labels["node-role.kubernetes.io/control-plane"] = ""
		}
	})
	return vm
}

func (w *world) editNode(vm simulator.VM, edit func(*v1.Node)) { w.EditNode("node-"+vm.ID, edit) }

func (w *world) cordon(vm simulator.VM) {
	w.editNode(vm, func(n *v1.Node) { n.Spec.Unschedulable = true })
}

func (w *world) deleteNode(vm simulator.VM) { w.DeleteNode("node-" + vm.ID) }

func (w *world) editLBU(edit func(*simulator.LoadBalancer)) {
	w.Cloud.EditLoadBalancer(w.Cluster.KubeAPI, edit)
}

func (w *world) lbu() simulator.LoadBalancer {
	lb, _ := w.Cloud.LoadBalancer(w.Cluster.KubeAPI)
	return lb
}

func (w *world) holder() string {
	ip, _ := w.Cloud.PublicIP(w.ip.ID)
	return ip.VMID
}

// served returns the control planes that the worker's requests reach.
func (w *world) served() []string { return w.reach().VMs }

func (w *world) reach() simulator.Reach {
	if w.ip.ID != "" {
		return w.Cloud.VMToPublicIP(w.worker.ID, w.ip.Address, apiPort)
	}
	return w.Cloud.VMToLoadBalancer(w.worker.ID, w.Cluster.KubeAPI, apiPort)
}

// say sets what the API servers of some VMs answer. Any but unreachable leaves their port open.
func (w *world) say(o outcome, vms ...simulator.VM) {
	for _, vm := range vms {
		answer := simulator.Answers200
		if o == unreachable {
			answer = simulator.Silent
		}
		w.Cloud.SetAnswer(vm.ID, apiPort, answer)
		w.mu.Lock()
		w.outcomes[vm.IP()] = o
		w.mu.Unlock()
	}
}

// probe takes as long as a real one to fail.
func (w *world) probe(_ context.Context, address netip.AddrPort) probe {
	w.mu.Lock()
	w.lost[address.Addr()]--
	lost, said := w.lost[address.Addr()] >= 0, w.outcomes[address.Addr()]
	w.mu.Unlock()
	for _, vm := range w.Cloud.Snapshot().VMs {
		if vm.IP() == address.Addr() && !lost && vm.State == simulator.VMRunning && vm.Answers[apiPort] != simulator.Silent {
			if said != "" {
				return probe{outcome: said}
			}
			return probe{outcome: ready}
		}
	}
	time.Sleep(controller.ProbeTimeout)
	return probe{outcome: unreachable}
}

func (w *world) dial(context.Context, netip.AddrPort) probe {
	if w.reach().OK() {
		return probe{outcome: ready}
	}
	time.Sleep(controller.ProbeTimeout)
	return probe{outcome: unreachable}
}

func parseOptions(t *testing.T, flags ...string) Options {
	t.Helper()
	var options Options
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(fs)
	require.NoError(t, fs.Parse(flags))
	return options
}

func (w *world) options() Options { return parseOptions(w.T, w.flags...) }

// start runs a new controller in place of the last, and lets it make its first passes.
func (w *world) start() {
	w.Launch(func(ctx context.Context, env controller.Env) func() {
		w.inv = env.Inventory
		r := newReconciler(w.inv, env.Applier, w.options(), w.Repair, credentials{})
		r.probe, r.dial = w.probe, w.dial
		start(ctx, env, r)
		return nil
	})
	time.Sleep(10 * time.Second)
}

func (w *world) guard(self string) *Guard {
	g := NewGuard(w.Inventory(), w.options(), w.Repair, cluster.VMID(self))
	g.reconciler.probe, g.reconciler.dial = w.probe, w.dial
	return g
}

func (w *world) survey() Report {
	report, err := Survey(w.Life, w.Inventory(), w.options(), w.Nodes())
	require.NoError(w, err)
	return report
}

// within waits for a condition, and returns how long that took.
func (w *world) within(limit time.Duration, what string, done func() bool) time.Duration {
	w.Helper()
	return w.Within(limit, func() error {
		if done() {
			return nil
		}
		return fmt.Errorf("not yet: %s\n%v", what, w.service().Status.Conditions)
	})
}

func (w *world) awaitServed(limit time.Duration, vms ...simulator.VM) time.Duration {
	w.Helper()
	return w.within(limit, fmt.Sprint("requests reach ", ids(vms...)), func() bool { return slices.Equal(w.served(), ids(vms...)) })
}

func (w *world) service() *v1.Service {
	return cmp.Or(w.Kube.Service(metav1.NamespaceSystem, serviceName), &v1.Service{})
}

func (w *world) condition(kind string) metav1.Condition {
	if c := meta.FindStatusCondition(w.service().Status.Conditions, kind); c != nil {
		return *c
	}
	return metav1.Condition{}
}

// eventsOf drains the events, and returns those with a reason.
func (w *world) eventsOf(reason string) []string {
	return lists.Select(w.Kube.TakeEvents(), func(event string) bool { return strings.Fields(event)[1] == reason })
}

func (w *world) writes() []string { return w.Cloud.Calls().Writes().Actions() }

// closePort takes from a group every inbound rule that covers a port.
func (w *world) closePort(group string, port int) {
	w.Cloud.EditGroup(group, func(g *simulator.Group) {
		g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.From <= port && port <= r.To })
	})
}

func (w *world) setRoutes(subnet simulator.Subnet, routes ...simulator.Route) {
	w.Cloud.EditRouteTable(subnet.RouteTableID, func(t *simulator.RouteTable) { t.Routes = routes })
}

// replaceNAT does what a tool would that makes the NAT service again, with or without mending the routes.
func (w *world) replaceNAT(reroute bool) simulator.NATService {
	zone := w.Cluster.Zones[0]
	nat := w.Cloud.AddNATService(zone.Public.ID, w.Cluster.Tags())
	w.Cloud.Edit(func(s *simulator.State) {
		for id, old := range s.NATServices {
			if id != nat.ID {
				old.State = simulator.NATDeleted
			}
		}
	})
	if reroute {
		route := simulator.Route{Destination: simulator.Anywhere, NATServiceID: nat.ID}
		w.setRoutes(zone.Workers, route)
		w.setRoutes(zone.ControlPlane, route)
	}
	return nat
}
