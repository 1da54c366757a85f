package planner_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

const (
	uid  cluster.OwnerID = "0a1b2c3d-0000-4000-8000-000000000001"
	web  cluster.LBUName = "web"
	own  cluster.GroupID = "sg-own"
	node cluster.GroupID = "sg-node"
)

var (
	office  = netip.MustParsePrefix("192.0.2.0/24")
	branch  = netip.MustParsePrefix("198.51.100.0/24")
	now     = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	longAgo = now.Add(-time.Hour)
	check   = outscale.HealthCheck{Protocol: outscale.ProtocolTCP, Port: 30080, Interval: 10, Timeout: 5, HealthyThreshold: 2, UnhealthyThreshold: 3}
)

func tcp(port, nodePort outscale.Port) outscale.Listener {
	return outscale.Listener{Port: port, Protocol: outscale.ProtocolTCP, BackendPort: nodePort, BackendProtocol: outscale.ProtocolTCP}
}

func icmp(source netip.Prefix) outscale.Rule {
	return outscale.Rule{Flow: outscale.Inbound, Protocol: outscale.ICMP, From: 3, To: 4, Range: source}
}

// scene is a balancer on port 80 for the office, with the nodes i-a and i-b, in a cloud that matches it. i-c is
// a spare VM, and i-twin is no Node of ours.
type scene struct {
	want     planner.Desired
	observed planner.Observed
	nodes    []cluster.VMID
	lbu      *outscale.LBU
	// states has the nodes that are not simply Ready, and endpoints is set under the Local policy.
	states    map[cluster.VMID]planner.Node
	endpoints map[string]int

	// settle refuses rules past quota, skips the changes for which the cloud is busy, and calls afterWrite after the others.
	quota      int
	busy       func(change.Change) bool
	afterWrite func()
}

func newScene() *scene {
	identity := cluster.NewIdentity("prod")
	s := &scene{nodes: []cluster.VMID{"i-a", "i-b"}, states: map[cluster.VMID]planner.Node{}, afterWrite: func() {}}
	s.observed.Now, s.observed.Others.Exists = now, func(cluster.OwnerID) bool { return false }
	s.want = planner.Desired{
		Owner:     planner.Owner{ID: uid, Namespace: "shop", Name: "web", Published: []planner.Address{{Hostname: "web.example"}}},
		Instances: []planner.Instance{{Names: []cluster.LBUName{web}}}, HealthCheck: check, Attributes: outscale.DefaultAttributes,
		Ports: []planner.Port{{Listener: tcp(80, 30080), Sources: []netip.Prefix{office}}}, TargetRole: cluster.RoleWorker, Annotations: "first",
	}
	s.lbu = &outscale.LBU{
		Name: web, State: outscale.LBUActive, Net: "net", Subnet: "public", DNSName: "web.example", Groups: []cluster.GroupID{own},
		Listeners: []outscale.Listener{tcp(80, 30080)}, HealthCheck: check, Backends: slices.Clone(s.nodes),
		Tags: identity.Tags().With(cluster.Tags{cluster.TagService: "web", cluster.TagNamespace: "shop", cluster.TagServiceUID: string(uid)}),
	}
	s.observed.Cloud = inventory.Snapshot{
		Cluster: identity, Net: "net", VMs: map[cluster.VMID]*outscale.VM{}, LBUs: map[cluster.LBUName]*outscale.LBU{web: s.lbu},
		Nodes: inventory.Snapshot{}.Nodes.Clone().Insert("i-a", "i-b", "i-c"), Certificates: map[string]*outscale.Certificate{},
		Details: map[cluster.LBUName]inventory.Details{web: inventory.DefaultDetails()},
		Subnets: map[cluster.SubnetID]*outscale.Subnet{"public": {
			ID: "public", Net: "net", Range: netip.MustParsePrefix("10.0.0.0/24"), Tags: cluster.Tags{"kubernetes.io/role/elb": ""},
		}},
		Groups: map[cluster.GroupID]*outscale.Group{
			own: {
				ID: own, Net: "net", Name: "k8s-elb-web", Description: identity.ServiceGroupDescription(uid, "shop/web"), Tags: identity.Tags(),
				Rules: []outscale.Rule{network.FromRange(80, office), icmp(office), network.AllowAllOut},
			},
			node:     {ID: node, Net: "net", Tags: identity.Tags(), Rules: []outscale.Rule{network.FromGroup(30080, own)}},
			"sg-gpu": {ID: "sg-gpu", Net: "net"},
		},
	}
	for _, id := range []cluster.VMID{"i-a", "i-b", "i-c", "i-twin"} {
		s.observed.Cloud.VMs[id] = &outscale.VM{ID: id, State: outscale.VMRunning, Net: "net", PrivateIP: netip.MustParseAddr("10.0.1.1"), Groups: []cluster.GroupID{node}}
	}
	return s
}

// addLBU adds a copy of the scene's LBU with another name and some other tags.
func (s *scene) addLBU(name cluster.LBUName, tags cluster.Tags) *outscale.LBU {
	lbu := *s.lbu
	lbu.Name, lbu.DNSName, lbu.Tags = name, string(name)+".example", lbu.Tags.With(tags)
	s.observed.Cloud.LBUs[name], s.observed.Cloud.Details[name] = &lbu, inventory.DefaultDetails()
	return &lbu
}

func (s *scene) group(id cluster.GroupID) *outscale.Group { return s.observed.Cloud.Groups[id] }

func (s *scene) vm(id cluster.VMID) *outscale.VM { return s.observed.Cloud.VMs[id] }

func (s *scene) port() *planner.Port { return &s.want.Ports[0] }

// plan makes a change, to the cloud or to what is desired, and plans as the controller would next.
func (s *scene) plan(edit func(*scene)) planner.Result {
	choose := func() {
		names := map[cluster.VMID]planner.Node{}
		for _, id := range s.nodes {
			state, ok := s.states[id]
			if !ok {
				state.ReadySince = longAgo
			}
			state.Name = "node-" + string(id)
			names[id] = state
		}
		s.want.Backends = planner.NewBackends(s.observed.Cloud, names).WithoutCordoned(s.endpoints)
	}
	choose()
	before := s.want
	s.want.Ports, s.want.Instances = slices.Clone(before.Ports), slices.Clone(before.Instances)
	edit(s)
	choose()
	s.observed.History = s.observed.History.WithEdits(before, s.want)
	result := planner.Plan(s.want, s.observed)
	s.observed.History = result.History
	return result
}

// describe lists a result's calls, with the earlier calls that each needs, and then the reasons of its notes.
func describe(result planner.Result) (lines []string) {
	position := map[change.Key]int{}
	for i, batch := range result.Plan.Batches() {
		var needs []int
		for _, step := range batch {
			position[step.Key()] = i + 1
			for _, need := range step.Needs {
				needs = lists.AppendNew(needs, position[result.Plan.Steps[need].Key()])
			}
		}
		line := batch.String()
		if batch[0].Repair {
			line = "repair: " + line
		}
		if needs = lists.Without(needs, []int{i + 1}); len(needs) > 0 {
			line += fmt.Sprint(" after ", needs)
		}
		lines = append(lines, line)
	}
	for _, note := range result.Notes {
		lines = append(lines, string(note.Reason))
	}
	return lines
}

// planCase is one change to the scene, and the description of the plan that follows.
type planCase struct {
	change func(*scene)
	want   []string
}

func runCases(t *testing.T, prepare func(*scene), cases map[string]planCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			s.plan(prepare)
			assert.Equal(t, c.want, describe(s.plan(c.change)))
		})
	}
}

func nothing(*scene) {}
