package model

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// TestRandomHistoriesConverge mixes edits, pauses, takeovers, Node changes, drift, faults and crashes in a cloud whose unknowns are drawn too.
// A failure prints its seed. For a long run: go test -race ./tests/model -run Random -rapid.checks=2000
func TestRandomHistoriesConverge(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newMachine(t)
			t.Repeat(map[string]func(*rapid.T){
				"create": m.createService, "edit": m.editService, "delete": m.deleteService,
				"join": m.joinNode, "leave": m.removeNode, "reboot": m.rebootNode, "relabel": m.relabelNode,
				"drift": m.drift, "fault": m.fault, "crash": m.crash, "wait": m.wait,
				"inherit": m.inheritService, "cut": m.cutRepair, "hold": m.damageWhilePaused, "settle": m.settle,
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
)

type machine struct {
	*world
	behavior simulator.Behavior
	lag      time.Duration
	pools    [][]string
	// foreign is everything that was in the cloud before osc-ccm.
	foreign    *simulator.State
	emptyPrint []string
	// allowed holds the clients that each Service has asked for since the last calm, as a fault can delay a withdrawal.
	allowed map[types.UID]sets.Set[int]
	// held has a backend of each LBU that was unlinked by hand and must stay so.
	held map[string]string
	// happened is what has been done to the cluster, which decides how long it may take and what it may say.
	happened sets.Set[incident]
}

func newMachine(t *rapid.T) *machine {
	s := realistic(0)
	s.cloud.Behavior = simulator.DrawBehavior(func(name string, n int) int { return rapid.IntRange(0, n-1).Draw(t, name) })
	s.cloud.Timing.ReadLag = rapid.SampledFrom([]time.Duration{0, 2 * time.Second}).Draw(t, "lag")
	s.cluster = simulator.ClusterSpec{
		Layout: simulator.Layout(rapid.IntRange(0, 1).Draw(t, "layout")), Subregions: 2, KubeAPI: simulator.PublicKubeAPI,
		NodePortsClosed: rapid.Bool().Draw(t, "closed"),
	}
	m := &machine{world: newWorld(t, s), behavior: s.cloud.Behavior, lag: s.cloud.Timing.ReadLag, allowed: map[types.UID]sets.Set[int]{},
		held: map[string]string{}, happened: sets.New[incident]()}
	bare := m.Cloud.AddGroup(simulator.Group{NetID: m.Cluster.NetID, Name: "bare"})
	m.pools = [][]string{m.Cluster.Worker(0).GroupIDs, {bare.ID}, {bare.ID, m.Cluster.Groups.Node}}

	// A neighbour in the same Net, whose LBU reaches our nodes' group by a rule that looks like ours.
	theirs := m.Cloud.AddGroup(simulator.Group{NetID: m.Cluster.NetID, Name: "k8s-elb-neighbour", Tags: simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sToDelete": ""}})
	m.Cloud.EditGroup(bare.ID, func(g *simulator.Group) { g.Inbound = append(g.Inbound, simulator.AllowGroup(30001, theirs.ID)) })
	m.Cloud.AddLoadBalancer(simulator.LoadBalancer{
		Name: "neighbour", SubnetID: m.Cluster.Zones[0].Public.ID, Listeners: []simulator.Listener{simulator.TCPListener(80, 30001)},
		Tags: simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sService": "a"},
	})
	m.foreign, m.emptyPrint = m.Cloud.Snapshot(), m.footprint()
	m.join(m.Cluster.Worker(0), inproc.Labelled("pool", "edge"))
	m.join(m.Cluster.Worker(1), inproc.Labelled("pool", "core"))
	m.Pass(5 * time.Second)
	m.start()
	return m
}

func (m *machine) existing() []string {
	return slices.DeleteFunc(slices.Clone(serviceNames), func(name string) bool {
		return m.service(name) == nil || m.service(name).DeletionTimestamp != nil
	})
}

// pick draws a place, not an item, so that the draws do not depend on the order in which goroutines ran.
func pick[T any](t *rapid.T, items []T, label string) (item T, ok bool) {
	i := rapid.IntRange(0, 11).Draw(t, label)
	if len(items) == 0 {
		return item, false
	}
	return items[i%len(items)], true
}

func (m *machine) drawChange(t *rapid.T) change {
	choose := func(suffix string, values ...string) change {
		return annotated(suffix, rapid.SampledFrom(append(values, "")).Draw(t, suffix))
	}
	switch rapid.IntRange(0, 10).Draw(t, "change") {
	case 0:
		return ports(rapid.SliceOfNDistinct(rapid.SampledFrom(frontPorts), 1, 3, rapid.ID).Draw(t, "ports")...)
	case 1, 2:
		var ranges []netip.Prefix
		for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, clientRanges-1), 0, 2, rapid.ID).Draw(t, "ranges") {
			ranges = append(ranges, m.Cloud.Ranges().ClientRange(i))
		}
		return from(ranges...)
	case 3:
		return policy(rapid.SampledFrom([]v1.ServiceExternalTrafficPolicy{"Cluster", "Local"}).Draw(t, "policy"))
	case 4:
		return choose("proxy-protocol", "*")
	case 5:
		return choose("target-node-labels", "pool=edge")
	case 6:
		return choose("instances", "2")
	case 7:
		return choose("ssl-cert", "orn:ows:idauth::012345678910:server-certificate/one", "orn:ows:idauth::012345678910:server-certificate/two")
	case 8:
		return choose("healthcheck-interval", "5", "soon")
	case 9:
		return choose("paused", "true")
	default:
		return func(s *v1.Service) { s.Spec.Ports[0].NodePort = 0 }
	}
}

// noteAllowed is a change that comes last, so that the model knows of a range before the controller can.
func (m *machine) noteAllowed(s *v1.Service) {
	m.allowed[s.UID] = m.allowed[s.UID].Union(m.wantedRanges(s))
	if !isValid(s) {
		m.happened.Insert(mistyped)
	}
	if isPaused(s) {
		m.happened.Insert(paused)
	}
}

func (m *machine) wantedRanges(s *v1.Service) sets.Set[int] {
	wanted := sets.New[int]()
	// The last client is outside all the ranges, and stands for everyone.
	for i := range clientRanges + 1 {
		if ranges := s.Spec.LoadBalancerSourceRanges; len(ranges) == 0 || slices.Contains(ranges, m.Cloud.Ranges().ClientRange(i).String()) {
			wanted.Insert(i)
		}
	}
	return wanted
}

func (m *machine) createService(t *rapid.T) {
	name, first, second := rapid.SampledFrom(serviceNames).Draw(t, "service"), m.drawChange(t), m.drawChange(t)
	if m.service(name) == nil {
		m.create(name, first, second, m.noteAllowed)
	}
	m.wait(t)
}

func (m *machine) editService(t *rapid.T) {
	edit := m.drawChange(t)
	if name, ok := pick(t, m.existing(), "service"); ok {
		before := m.service(name).Annotations
		m.edit(name, edit, m.noteAllowed)
		if !maps.Equal(before, m.service(name).Annotations) {
			clear(m.held)
		}
	}
}

func (m *machine) deleteService(t *rapid.T) {
	if name, ok := pick(t, m.existing(), "service"); ok {
		m.delete(name)
	}
}

func (m *machine) joinNode(t *rapid.T) {
	spec := m.Cluster.Worker(rapid.IntRange(0, 1).Draw(t, "zone"))
	spec.GroupIDs = rapid.SampledFrom(m.pools).Draw(t, "groups")
	m.join(spec, inproc.Labelled("pool", rapid.SampledFrom([]string{"edge", "core"}).Draw(t, "pool")))
}

func (m *machine) removeNode(t *rapid.T) {
	if vm, ok := pick(t, m.nodes, "node"); ok {
		m.leave(vm)
	}
}

func (m *machine) rebootNode(t *rapid.T) {
	downtime := drawPause(t)
	if vm, ok := pick(t, m.nodes, "node"); ok {
		m.happened.Insert(rebooted)
		m.reboot(vm, downtime)
	}
}

func (m *machine) relabelNode(t *rapid.T) {
	pool := rapid.SampledFrom([]string{"edge", "core"}).Draw(t, "pool")
	if vm, ok := pick(t, m.nodes, "node"); ok {
		clear(m.held)
		m.EditNode(vm, inproc.Labelled("pool", pool))
	}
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

func (m *machine) drift(t *rapid.T) {
	kind := rapid.IntRange(0, 7).Draw(t, "damage")
	lbu, ok := pick(t, m.ourLBUs(m.Cloud.Snapshot()), "lbu")
	if !ok {
		return
	}
	m.happened.Insert(damaged)
	clear(m.held)
	if kind == 0 {
		m.Cloud.DeleteLoadBalancer(lbu.Name)
		return
	}
	m.Cloud.Edit(func(state *simulator.State) {
		lbu := state.LoadBalancers[lbu.Name]
		if lbu == nil {
			return
		}
		switch own := state.Groups[lbu.GroupIDs[0]]; kind {
		case 1:
			lbu.Backends = lbu.Backends[min(1, len(lbu.Backends)):]
		case 2:
			lbu.Listeners = lbu.Listeners[min(1, len(lbu.Listeners)):]
		case 3:
			lbu.Check.Port = 9
		case 4:
			lbu.GroupIDs = []string{state.Nets[m.Cluster.NetID].DefaultGroupID}
		case 5:
			if m.foreign.Groups[own.ID] == nil {
				own.Inbound, own.Outbound = own.Inbound[min(1, len(own.Inbound)):], nil
			}
		case 6:
			lbu.BackendPolicies = map[int][]string{}
		default:
			for _, group := range state.Groups {
				if m.foreign.Groups[own.ID] == nil {
					group.Inbound = slices.DeleteFunc(group.Inbound, func(r simulator.Rule) bool { return r.GroupID == own.ID })
				}
			}
		}
	})
}

func (m *machine) fault(t *rapid.T) {
	kind := rapid.SampledFrom(simulator.FaultKinds()).Draw(t, "kind")
	if m.happened.Insert(faulted); kind == simulator.Forbidden {
		m.happened.Insert(forbidden)
	}
	m.Cloud.Inject(simulator.Fault{
		Kind: kind, WritesOnly: rapid.Bool().Draw(t, "writes"),
		Skip: rapid.IntRange(0, 5).Draw(t, "skip"), Times: rapid.IntRange(1, 8).Draw(t, "times"),
	})
}

func (m *machine) crash(t *rapid.T) {
	m.Kill()
	m.Pass(drawPause(t))
	m.start()
}

// cutRepair does damage, and ends the process at one of the next writes.
func (m *machine) cutRepair(t *rapid.T) {
	m.dieAtWrite(rapid.IntRange(0, 3).Draw(t, "write"), rapid.Bool().Draw(t, "applied"))
	m.drift(t)
	m.Pass(2 * period)
	m.Cloud.SetHooks(simulator.Hooks{})
	m.start()
}

// inheritService adds a Service as Outscale's CCM would have left it.
func (m *machine) inheritService(t *rapid.T) {
	name, version := rapid.SampledFrom(serviceNames).Draw(t, "service"), rapid.SampledFrom([]legacy.Version{legacy.V0, legacy.V1}).Draw(t, "version")
	if m.service(name) == nil {
		m.Kill()
		m.happened.Insert(inherited)
		m.create(name, m.noteAllowed)
		m.inherit(name, legacy.Deployment{Version: version})
		m.Pass(m.lag)
		m.start()
	}
}

// damageWhilePaused unlinks a backend of a Service that is paused and in sync. No later edit, join or restart may link it.
func (m *machine) damageWhilePaused(t *rapid.T) {
	name, ok := pick(t, m.existing(), "service")
	if !ok {
		return
	}
	m.edit(name, annotated("paused", "true"), m.noteAllowed)
	m.settle(t)
	if lbus, err := m.lbus(name); err == nil && m.isInSync(name) == nil && len(lbus[0].Backends) > 0 {
		m.happened.Insert(damaged)
		m.held[lbus[0].Name] = lbus[0].Backends[0].VMID
		m.Cloud.EditLoadBalancer(lbus[0].Name, func(l *simulator.LoadBalancer) { l.Unlink(m.held[l.Name]) })
		m.Pass(2 * period)
	}
}

func isValid(s *v1.Service) bool {
	return s.Annotations[annotationPrefix+"healthcheck-interval"] != "soon"
}

func isPaused(s *v1.Service) bool { return s.Annotations[annotationPrefix+"paused"] != "" }

func drawPause(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{300 * time.Millisecond, time.Second, 4 * time.Second, 15 * time.Second, 45 * time.Second}).Draw(t, "pause")
}

func (m *machine) wait(t *rapid.T) { m.Pass(drawPause(t)) }
