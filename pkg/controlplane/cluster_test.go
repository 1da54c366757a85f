package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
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

// testCluster is a cluster of three control planes and a worker, in virtual time.
type testCluster struct {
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
	outcomes map[netip.Addr]probeOutcome
	lost     map[netip.Addr]int
}

func withCluster(t *testing.T, options simulator.Options, spec simulator.ClusterSpec, test func(*testCluster)) {
	t.Helper()
	options.Timing.Latency, options.Timing.HealthSecond = latency, time.Second
	inproc.Run(t, options, spec, func(t *testing.T, base *inproc.World) {
		c := &testCluster{T: t, World: base, outcomes: map[netip.Addr]probeOutcome{}, lost: map[netip.Addr]int{}}
		c.worker = c.join(c.Cluster.Worker(0), false)
		test(c)
	})
}

// withLBU runs a test on a cluster whose kube-api LBU serves.
func withLBU(t *testing.T, options simulator.Options, spec simulator.ClusterSpec, test func(*testCluster)) {
	t.Helper()
	if spec.KubeAPI == simulator.NoKubeAPI {
		spec.KubeAPI = simulator.PublicKubeAPI
	}
	withCluster(t, options, spec, func(c *testCluster) {
		for range 3 {
			c.planes = append(c.planes, c.join(c.Cluster.ControlPlane(0), true))
		}
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = simulator.UpBackends(ids(c.planes...)...) })
		time.Sleep(options.Timing.ReadLag)
		test(c)
	})
}

// withIP runs a test on a cluster whose floating IP is on the second control plane, which is not the first choice.
func withIP(t *testing.T, options simulator.Options, test func(*testCluster)) {
	t.Helper()
	withCluster(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
		c.ip = c.Cloud.AddPublicIP(nil)
		c.flags = []string{"--control-plane-ip=" + c.ip.Address.String()}
		c.Cloud.EditGroup(c.Cluster.Groups.ControlPlane, func(g *simulator.Group) {
			g.Inbound = slices.Concat(g.Inbound, simulator.Allow(simulator.TCP, apiPort, apiPort, simulator.Anywhere),
				simulator.Allow(simulator.TCP, 2379, 10250, c.Cluster.Zones[0].Public.Range))
		})
		c.Cloud.EditGroup(c.Cluster.Groups.Worker, func(g *simulator.Group) {
			g.Inbound = append(g.Inbound, simulator.AllowGroup(10250, c.Cluster.Groups.ControlPlane))
		})
		for range 3 {
			c.planes = append(c.planes, c.join(c.publicPlane(), true))
		}
		c.linkToSecondary(c.planes[1])
		time.Sleep(options.Timing.ReadLag)
		test(c)
	})
}

// publicPlane describes a control plane with a public IP of its own, and a secondary address for the floating one.
func (c *testCluster) publicPlane() simulator.VMSpec {
	spec := c.Cluster.ControlPlane(0)
	spec.SubnetID, spec.PublicIP, spec.SecondaryIPs = c.Cluster.Zones[0].Public.ID, true, 1
	return spec
}

func (c *testCluster) linkToSecondary(vm simulator.VM) {
	c.Cloud.Edit(func(s *simulator.State) {
		ip := s.PublicIPs[c.ip.ID]
		ip.LinkID, ip.VMID, ip.NICID, ip.PrivateIP = "eipassoc-0000beef", vm.ID, vm.NICs[0].ID, vm.NICs[0].IPs[1]
	})
}

// kindAndHarsh runs a test under the two extremes of what the cloud may do.
func kindAndHarsh(t *testing.T, test func(*testing.T, simulator.Options)) {
	t.Helper()
	t.Run("kind", func(t *testing.T) { test(t, simulator.Options{}) })
	t.Run("harsh", func(t *testing.T) {
		test(
			t,
			simulator.Options{
				Behavior: simulator.HarshBehavior(),
				Timing:   simulator.Timing{ReadLag: 2 * time.Second, Reload: 2 * time.Second},
			},
		)
	})
}

// skipIfShort is for a test that simulates many clusters, or hours of one.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it is too slow for -short")
	}
}

func ids(vms ...simulator.VM) (list []string) {
	for _, vm := range vms {
		list = append(list, vm.ID)
	}
	return list
}

// boot adds a VM that has no Node yet.
func (c *testCluster) boot(spec simulator.VMSpec, controlPlane bool) simulator.VM {
	if controlPlane {
		spec.Answers = map[int]simulator.Answer{apiPort: simulator.Answers200}
	}
	return c.Cloud.AddVM(spec)
}

func (c *testCluster) join(spec simulator.VMSpec, controlPlane bool) simulator.VM {
	vm := c.boot(spec, controlPlane)
	c.Register("node-"+vm.ID, vm.ProviderID(), func(node *v1.Node) {
		if controlPlane {
			node.Labels["node-role.kubernetes.io/control-plane"] = ""
		}
	})
	return vm
}

func (c *testCluster) editNode(vm simulator.VM, edit func(*v1.Node)) { c.EditNode("node-"+vm.ID, edit) }

func (c *testCluster) cordon(vm simulator.VM) {
	c.editNode(vm, func(n *v1.Node) { n.Spec.Unschedulable = true })
}

func (c *testCluster) deleteNode(vm simulator.VM) { c.DeleteNode("node-" + vm.ID) }

func (c *testCluster) editLBU(edit func(*simulator.LoadBalancer)) {
	c.Cloud.EditLoadBalancer(c.Cluster.KubeAPI, edit)
}

func (c *testCluster) lbu() simulator.LoadBalancer {
	lb, _ := c.Cloud.LoadBalancer(c.Cluster.KubeAPI)
	return lb
}

func (c *testCluster) holder() string {
	ip, _ := c.Cloud.PublicIP(c.ip.ID)
	return ip.VMID
}

// served returns the control planes that the worker's requests reach.
func (c *testCluster) served() []string { return c.reach().VMs }

func (c *testCluster) reach() simulator.Reach {
	if c.ip.ID != "" {
		return c.Cloud.VMToPublicIP(c.worker.ID, c.ip.Address, apiPort)
	}
	return c.Cloud.VMToLoadBalancer(c.worker.ID, c.Cluster.KubeAPI, apiPort)
}

// say sets what the API servers of some VMs answer. Any but unreachable leaves their port open.
func (c *testCluster) say(o probeOutcome, vms ...simulator.VM) {
	for _, vm := range vms {
		answer := simulator.Answers200
		if o == unreachable {
			answer = simulator.Silent
		}
		c.Cloud.SetAnswer(vm.ID, apiPort, answer)
		c.mu.Lock()
		c.outcomes[vm.IP()] = o
		c.mu.Unlock()
	}
}

// probe takes as long as a real one to fail.
func (c *testCluster) probe(_ context.Context, address netip.AddrPort) probeResult {
	c.mu.Lock()
	c.lost[address.Addr()]--
	lost := c.lost[address.Addr()] >= 0
	said := c.outcomes[address.Addr()]
	c.mu.Unlock()
	for _, vm := range c.Cloud.Snapshot().VMs {
		if vm.IP() == address.Addr() && !lost && vm.State == simulator.VMRunning &&
			vm.Answers[apiPort] != simulator.Silent {
			if said == anonymous {
				return probeResult{outcome: said, refusedWith: http.StatusUnauthorized}
			}
			if said != "" {
				return probeResult{outcome: said}
			}
			return probeResult{outcome: ready}
		}
	}
	time.Sleep(controller.ProbeTimeout)
	return probeResult{outcome: unreachable}
}

func (c *testCluster) dial(context.Context, netip.AddrPort) probeResult {
	if c.reach().OK() {
		return probeResult{outcome: ready}
	}
	time.Sleep(controller.ProbeTimeout)
	return probeResult{outcome: unreachable}
}

func parseOptions(t *testing.T, flags ...string) Options {
	t.Helper()
	var options Options
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(fs)
	require.NoError(t, fs.Parse(flags))
	return options
}

func (c *testCluster) options() Options { return parseOptions(c.T, c.flags...) }

// start runs a new controller in place of the last, and lets it make its first passes.
func (c *testCluster) start() {
	c.Launch(func(ctx context.Context, env controller.Env) func() {
		c.inv = env.Inventory
		monitor := newMonitor(credentials{})
		monitor.probe = c.probe
		monitor.dial = c.dial
		go newController(env, c.options(), monitor).run(ctx)
		return nil
	})
	time.Sleep(10 * time.Second)
}

func (c *testCluster) guard(self string) *Guard {
	g := NewGuard(c.Inventory(), c.options(), c.Repair, cluster.VMID(self))
	g.reconciler.monitor.probe = c.probe
	g.reconciler.monitor.dial = c.dial
	return g
}

func (c *testCluster) survey() Report {
	report, err := Survey(c.Life, c.Inventory(), c.options(), c.Nodes())
	require.NoError(c, err)
	return report
}

// within waits for a condition, and returns how long that took.
func (c *testCluster) within(limit time.Duration, what string, done func() bool) time.Duration {
	c.Helper()
	return c.Within(limit, func() error {
		if done() {
			return nil
		}
		return fmt.Errorf("not yet: %s\n%v", what, c.service().Status.Conditions)
	})
}

func (c *testCluster) awaitServed(limit time.Duration, vms ...simulator.VM) time.Duration {
	c.Helper()
	return c.within(
		limit,
		fmt.Sprint("requests reach ", ids(vms...)),
		func() bool { return slices.Equal(c.served(), ids(vms...)) },
	)
}

func (c *testCluster) service() *v1.Service {
	return cmp.Or(c.Kube.Service(metav1.NamespaceSystem, serviceName), &v1.Service{})
}

func (c *testCluster) condition(kind string) metav1.Condition {
	if cond := meta.FindStatusCondition(c.service().Status.Conditions, kind); cond != nil {
		return *cond
	}
	return metav1.Condition{}
}

// eventsOf drains the events, and returns those with a reason.
func (c *testCluster) eventsOf(reason string) []string {
	return lists.Select(c.Kube.TakeEvents(), func(event string) bool { return strings.Fields(event)[1] == reason })
}

func (c *testCluster) writes() []string { return c.Cloud.Calls().Writes().Actions() }

// closePort takes from a group every inbound rule that covers a port.
func (c *testCluster) closePort(group string, port int) {
	c.Cloud.EditGroup(group, func(g *simulator.Group) {
		g.Inbound = slices.DeleteFunc(g.Inbound, func(r simulator.Rule) bool { return r.From <= port && port <= r.To })
	})
}

func (c *testCluster) setRoutes(subnet simulator.Subnet, routes ...simulator.Route) {
	c.Cloud.EditRouteTable(subnet.RouteTableID, func(t *simulator.RouteTable) { t.Routes = routes })
}

// replaceNAT does what a tool would that makes the NAT service again, with or without mending the routes.
func (c *testCluster) replaceNAT(reroute bool) simulator.NATService {
	zone := c.Cluster.Zones[0]
	nat := c.Cloud.AddNATService(zone.Public.ID, c.Cluster.Tags())
	c.Cloud.Edit(func(s *simulator.State) {
		for id, old := range s.NATServices {
			if id != nat.ID {
				old.State = simulator.NATDeleted
			}
		}
	})
	if reroute {
		route := simulator.Route{Destination: simulator.Anywhere, NATServiceID: nat.ID}
		c.setRoutes(zone.Workers, route)
		c.setRoutes(zone.ControlPlane, route)
	}
	return nat
}
