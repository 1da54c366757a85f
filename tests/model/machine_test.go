package model

import (
	"context"
	"flag"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// TestRandomHistoriesConverge mixes every feature with every kind of trouble, in a cloud whose unknowns are drawn too.
// It repeats the same histories, so that a change is not blamed for an old fault. Any -rapid flag draws new ones, and a
// failure prints its seed. For a long run: go test -race ./tests/model -run Random -rapid.checks=2000
// A failure that depends on the order of goroutines shows its cause only under -rapid.v, so repeat its seed with that.
func TestRandomHistoriesConverge(t *testing.T) {
	if !slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-rapid.") }) {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newMachine(t)
			t.Repeat(map[string]func(*rapid.T){
				"create": m.createService, "edit": m.editService, "narrow": m.narrowService, "delete": m.deleteService,
				"inherit": m.inheritService, "orphan": m.orphanService, "renew": m.renewSecrets,
				"join": m.joinNode, "leave": m.removeNode, "reboot": m.rebootNode, "relabel": m.relabelNode, "cordon": m.cordonNode,
				"drift": m.drift, "cut": m.cutRepair, "hold": m.damageWhilePaused, "fault": m.fault, "quota": m.setQuotas,
				"crash": m.crash, "wait": m.wait, "settle": m.settle,
				"": m.checkSafety,
			})
			m.checkConvergence()
		})
	})
}

const clientRanges = 3

var (
	serviceNames = []string{"a", "b", "other/a"}
	frontPorts   = []int32{80, 443, 8080}
)

// incident is a kind of trouble.
type incident string

const (
	damaged   incident = "damage"
	faulted   incident = "a fault"
	forbidden incident = "a refused action"
	rebooted  incident = "a reboot"
	mistyped  incident = "a bad value"
	paused    incident = "a pause"
	inherited incident = "a takeover"
	limited   incident = "a quota"
	orphaned  incident = "an orphan"
	sharing   incident = "sharing"
	emptied   incident = "a change of nodes"
	restarted incident = "a restart"
	lagged    incident = "reads that lag"
	sticky    incident = "a cookie"
)

type machine struct {
	*testCluster
	behavior simulator.Behavior
	timing   simulator.Timing
	pools    [][]string
	// allLoops runs the routes and the kube-api endpoint beside the Services.
	allLoops bool
	// controlPlane is the one VM that belongs behind the kube-api's LBU.
	controlPlane string
	// certified is the name in the Secrets' present certificate.
	certified string
	// foreign is everything that was in the cloud before osc-ccm.
	foreign    *simulator.State
	emptyPrint []string
	// allowed holds the clients that each Service has asked for since the last calm, as a fault can delay a withdrawal.
	allowed map[types.UID]sets.Set[int]
	// held has a backend of each LBU that was unlinked by hand and must stay so.
	held map[string]string
	// nodePorts are all that any Service has had, and mayStay the owners whose LBUs were retained or orphaned.
	nodePorts sets.Set[int32]
	mayStay   sets.Set[string]
	// happened is what has been done to the cluster, which decides how long it may take and what it may say.
	happened sets.Set[incident]
	syncs    syncWatch
}

func newMachine(t *rapid.T) *machine {
	s := realistic(0)
	s.cloud.Behavior = simulator.DrawBehavior(func(name string, n int) int { return rapid.IntRange(0, n-1).Draw(t, name) })
	s.cloud.Timing.ReadLag = rapid.SampledFrom([]time.Duration{0, 2 * time.Second, time.Minute}).Draw(t, "lag")
	s.cloud.Timing.Latency = rapid.SampledFrom([]time.Duration{30 * time.Millisecond, 30 * time.Millisecond, 2500 * time.Millisecond}).Draw(t, "latency")
	s.cluster = simulator.ClusterSpec{
		Layout: simulator.Layout(rapid.IntRange(0, 1).Draw(t, "layout")), Subregions: 2, KubeAPI: simulator.PublicKubeAPI,
		NodePortsClosed: rapid.Bool().Draw(t, "closed"),
	}
	m := &machine{
		testCluster: newTestCluster(t, s), behavior: s.cloud.Behavior, timing: s.cloud.Timing, allLoops: rapid.Bool().Draw(t, "all loops"),
		allowed: map[types.UID]sets.Set[int]{}, held: map[string]string{},
		nodePorts: sets.New[int32](), mayStay: sets.New[string](), happened: sets.New[incident](),
	}
	if m.timing.ReadLag == time.Minute {
		m.happened.Insert(lagged)
	}
	m.syncs.machine, m.options.SecretNamespaces = m, []string{"default", "other"}
	bare := m.Cloud.AddGroup(simulator.Group{NetID: m.Cluster.NetID, Name: "bare", Inbound: []simulator.Rule{simulator.AllowGroup(10250, m.Cluster.Groups.ControlPlane)}})
	m.pools = [][]string{m.Cluster.Worker(0).GroupIDs, {bare.ID}, {bare.ID, m.Cluster.Groups.Node}}

	// A neighbour in the same Net, whose LBU reaches our nodes' group by a rule that looks like ours.
	theirs := m.Cloud.AddGroup(simulator.Group{NetID: m.Cluster.NetID, Name: "k8s-elb-neighbour", Tags: simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sToDelete": ""}})
	m.Cloud.EditGroup(bare.ID, func(g *simulator.Group) { g.Inbound = append(g.Inbound, simulator.AllowGroup(30001, theirs.ID)) })
	m.Cloud.AddLoadBalancer(simulator.LoadBalancer{
		Name: "neighbour", SubnetID: m.Cluster.Zones[0].Public.ID, Listeners: []simulator.Listener{simulator.TCPListener(80, 30001)},
		Tags: simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sService": "a"},
	})
	if m.allLoops {
		spec := m.Cluster.ControlPlane(0)
		spec.OtherPorts = simulator.Answers200
		m.controlPlane = m.Join(spec, inproc.Labelled("node-role.kubernetes.io/control-plane", ""),
			inproc.Labelled(v1.LabelNodeExcludeBalancers, "")).ID
		m.Cloud.EditLoadBalancer(m.Cluster.KubeAPI, func(l *simulator.LoadBalancer) { l.Backends = simulator.UpBackends(m.controlPlane) })
	}
	m.foreign, m.emptyPrint = m.Cloud.Snapshot(), m.footprint()
	m.addNode(m.Cluster.Worker(0), "edge")
	m.addNode(m.Cluster.Worker(1), "core")
	m.renewSecrets(t)
	m.Pass(5*time.Second + m.timing.ReadLag)
	m.start()
	return m
}

// start starts a process whose every sync is checked.
func (m *machine) start() {
	if m.Kill(); len(m.Cloud.Calls().Writes()) > 0 {
		m.happened.Insert(restarted)
	}
	m.syncs.processStarted()
	m.Launch(func(ctx context.Context, env controller.Env) func() {
		balancers := loadbalancer.New(env, m.options)
		if m.allLoops {
			routes.New(env, m.Cloud.Ranges().Pods).Start(ctx)
			var options controlplane.Options
			options.AddFlags(pflag.NewFlagSet("", pflag.PanicOnError))
			controlplane.Start(ctx, env, options.OrAuto(), &rest.Config{Transport: apiServer{m}})
		}
		return func() { balancers.Run(logr.NewContext(ctx, logr.New(&m.syncs)), workers) }
	})
}

// apiServer answers the endpoint's probes, at the control plane's address and at those of the kube-api's LBU.
type apiServer struct{ *machine }

func (a apiServer) RoundTrip(req *http.Request) (*http.Response, error) {
	vm, _ := a.Cloud.VM(a.controlPlane)
	lbu, _ := a.Cloud.LoadBalancerAt(req.URL.Hostname())
	if req.URL.Hostname() != vm.IP().String() && (lbu.Name != a.Cluster.KubeAPI || len(lbu.Backends) == 0) {
		return nil, syscall.ECONNREFUSED
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// addNode gives a node the first pod range that is free, which a node that left may have had.
func (m *machine) addNode(spec simulator.VMSpec, pool string) {
	i := 0
	for slices.ContainsFunc(m.nodes, func(vm string) bool { return m.pod(vm).IP == m.Cloud.Ranges().PodRange(i).Addr().Next() }) {
		i++
	}
	m.join(spec, inproc.Labelled("pool", pool), func(node *v1.Node) { node.Spec.PodCIDRs = []string{m.Cloud.Ranges().PodRange(i).String()} })
}

func (m *machine) pod(vm string) simulator.Pod {
	return simulator.Pod{VMID: vm, IP: netip.MustParsePrefix(m.Node(vm).Spec.PodCIDRs[0]).Addr().Next()}
}

// pick draws a place, not an item, so that the draws do not depend on the order in which goroutines ran.
func pick[T any](t *rapid.T, items []T, label string) (item T, ok bool) {
	i := rapid.IntRange(0, 11).Draw(t, label)
	if len(items) == 0 {
		return item, false
	}
	return items[i%len(items)], true
}

func (m *machine) ourLBUs(state *simulator.State) []*simulator.LoadBalancer {
	var lbus []*simulator.LoadBalancer
	for _, name := range slices.Sorted(maps.Keys(state.LoadBalancers)) {
		if lbu := state.LoadBalancers[name]; m.foreign.LoadBalancers[name] == nil && lbu.State != simulator.Deleting && lbu.State != simulator.Deleted {
			lbus = append(lbus, lbu)
		}
	}
	return lbus
}

func drawPause(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{300 * time.Millisecond, time.Second, 4 * time.Second, 15 * time.Second, 45 * time.Second}).Draw(t, "pause")
}

func (m *machine) wait(t *rapid.T) { m.Pass(drawPause(t)) }
