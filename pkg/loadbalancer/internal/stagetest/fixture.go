// Package stagetest is the fixture for the table tests of the pipeline's pure stages. A case edits a small balancer
// that is in sync, runs the stages on it, and compares what they return with a few lines of text.
package stagetest

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// The ids in the fixture.
const (
	UID       cluster.OwnerID = "0a1b2c3d-0000-4000-8000-000000000001"
	Web       cluster.LBUName = "web"
	OwnGroup  cluster.GroupID = "sg-own"
	NodeGroup cluster.GroupID = "sg-node"
	// SpareGroup is the user's. It has no rule, and nothing uses it.
	SpareGroup cluster.GroupID = "sg-spare"
)

// The clients and the clock of the fixture.
var (
	Office = netip.MustParsePrefix("192.0.2.0/24")
	Branch = netip.MustParsePrefix("198.51.100.0/24")

	Now        = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	LongAgo    = Now.Add(-time.Hour)
	CordonedAt = Now.Add(-2 * time.Second)
)

// Fixture is one balancer and its cloud.
type Fixture struct {
	Desired model.Desired
	Actual  model.Actual
	// Cloud is Actual.Cloud, and LBU the one in it that is named Web.
	Cloud *inventory.Snapshot
	LBU   *outscale.LBU
	// Nodes become Actual.Nodes at each run.
	Nodes map[cluster.VMID]model.Node

	// Target, Steps and Filtered are what the stages returned at the last run.
	Target   model.Target
	Steps    diff.Steps
	Filtered drift.Result

	// Quota is how many rules a group takes in Settle. Zero is no limit.
	Quota int
	// IsBusy picks the changes that Settle leaves undone. AfterWrite runs after each of the others.
	IsBusy     func(change.Change) bool
	AfterWrite func()
}

// InSync returns the Service shop/web, which serves port 80 to the Office from the nodes i-a and i-b, in a cloud that
// matches it. The VM i-c has yet to join, and i-clone belongs to a clone of the cluster.
func InSync() *Fixture {
	check := outscale.HealthCheck{
		Protocol:           outscale.ProtocolTCP,
		Port:               30080,
		Interval:           10,
		Timeout:            5,
		HealthyThreshold:   2,
		UnhealthyThreshold: 3,
	}
	f := &Fixture{Nodes: map[cluster.VMID]model.Node{}}
	f.Desired = model.Desired{
		Owner:       model.Owner{ID: UID, Namespace: "shop", Name: "web"},
		Instances:   []model.Instance{{Names: []cluster.LBUName{Web}}},
		Ports:       Ports([]netip.Prefix{Office}, 80),
		HealthCheck: check,
		Attributes:  outscale.DefaultAttributes,
		Selector:    labels.Everything(),
		TargetRole:  cluster.RoleWorker,
		Annotations: "first",
		RetireAfter: 5 * time.Minute,
	}
	f.Desired.Owner.Published = model.Addresses{{Hostname: "web.example"}}
	f.Actual = model.Actual{Now: Now, Cloud: cloudWithoutLBU(), Failures: change.Failures{}}
	f.Actual.Others.Owners = sets.New[cluster.OwnerID]()
	f.Cloud = &f.Actual.Cloud
	f.LBU = &outscale.LBU{
		Name:        Web,
		State:       outscale.LBUActive,
		Net:         "net",
		Subnet:      "public",
		DNSName:     "web.example",
		Groups:      []cluster.GroupID{OwnGroup},
		Listeners:   []outscale.Listener{TCP(80, 30080)},
		HealthCheck: check,
		Backends:    []cluster.VMID{"i-a", "i-b"},
		Tags: f.Cloud.Cluster.Tags().With(cluster.Tags{
			cluster.TagService: "web", cluster.TagNamespace: "shop", cluster.TagServiceUID: string(UID),
		}),
	}
	f.Cloud.LBUs[Web] = f.LBU
	f.Cloud.Details[Web] = inventory.DefaultDetails()
	Join("i-a", "i-b")(f)
	return f
}

func cloudWithoutLBU() inventory.Snapshot {
	identity := cluster.NewIdentity("prod")
	own := &outscale.Group{
		ID:          OwnGroup,
		Net:         "net",
		Name:        cluster.ServiceGroupName(Web),
		Description: identity.ServiceGroupDescription(UID, "shop/web"),
		Tags:        identity.Tags(),
		Rules:       []outscale.Rule{network.FromRange(80, Office), model.ICMPRuleFor(Office), network.AllowAllOut},
	}
	nodes := &outscale.Group{
		ID: NodeGroup, Net: "net", Tags: identity.Tags(), Rules: []outscale.Rule{network.FromGroup(30080, OwnGroup)},
	}
	public := &outscale.Subnet{
		ID:    "public",
		Net:   "net",
		Zone:  "eu-west-2a",
		Range: netip.MustParsePrefix("10.0.0.0/24"),
		Tags:  cluster.Tags{"kubernetes.io/role/elb": ""},
	}
	cloud := inventory.Snapshot{
		Cluster:      identity,
		Net:          "net",
		Nodes:        sets.New[cluster.VMID]("i-a", "i-b", "i-c"),
		VMs:          map[cluster.VMID]*outscale.VM{},
		LBUs:         map[cluster.LBUName]*outscale.LBU{},
		Details:      map[cluster.LBUName]inventory.Details{},
		Certificates: map[string]*outscale.Certificate{},
		PublicIPs:    map[cluster.PublicIPID]*outscale.PublicIP{},
		Subnets:      map[cluster.SubnetID]*outscale.Subnet{public.ID: public},
		RouteTables: map[cluster.RouteTableID]*outscale.RouteTable{"public": {
			ID:      "public",
			Net:     "net",
			Subnets: []cluster.SubnetID{public.ID},
			Routes:  []outscale.Route{{Destination: network.Anywhere, Gateway: "igw-1"}},
		}},
		Groups: map[cluster.GroupID]*outscale.Group{
			OwnGroup: own, NodeGroup: nodes, SpareGroup: {ID: SpareGroup, Net: "net"},
		},
	}
	for _, id := range []cluster.VMID{"i-a", "i-b", "i-c", "i-clone"} {
		cloud.VMs[id] = &outscale.VM{
			ID:        id,
			State:     outscale.VMRunning,
			Net:       "net",
			Zone:      "eu-west-2a",
			PrivateIP: netip.MustParseAddr("10.0.1.1"),
			Groups:    []cluster.GroupID{NodeGroup},
		}
	}
	return cloud
}

// Port returns the first desired port.
func (f *Fixture) Port() *model.Port { return &f.Desired.Ports[0] }

// AddLBU adds a copy of the LBU Web under another name.
func (f *Fixture) AddLBU(name cluster.LBUName) *outscale.LBU {
	lbu := *f.LBU
	lbu.Name = name
	lbu.DNSName = string(name) + ".example"
	lbu.Tags = maps.Clone(lbu.Tags)
	f.Cloud.LBUs[name] = &lbu
	f.Cloud.Details[name] = inventory.DefaultDetails()
	return &lbu
}

// Run makes some edits, and goes through resolve, diff and filter once. It applies nothing.
func (f *Fixture) Run(edits ...Edit) *Fixture {
	All(edits...)(f)
	f.Actual.Nodes = &model.Nodes{ByVM: maps.Clone(f.Nodes), VMs: f.Cloud.VMs, NoneAtAll: len(f.Nodes) == 0}
	// The history keeps the desired state, so later edits must not reach into it.
	desired := f.Desired
	desired.Ports = slices.Clone(desired.Ports)
	desired.Instances = slices.Clone(desired.Instances)

	f.Target = resolve.Resolve(desired, f.Actual)
	f.Steps = diff.Diff(f.Target, f.Actual)
	f.Filtered = drift.Filter(f.Steps, desired, f.Target, f.Actual, f.Filtered.History)
	return f
}

// Notes returns the notes of all stages at the last run.
func (f *Fixture) Notes() model.Notes {
	return slices.Concat(f.Target.Notes, f.Steps.Notes, f.Filtered.Notes)
}

// TCP returns a plain listener.
func TCP(port, nodePort outscale.Port) outscale.Listener {
	return outscale.Listener{
		Port: port, Protocol: outscale.ProtocolTCP, BackendPort: nodePort, BackendProtocol: outscale.ProtocolTCP,
	}
}

// Ports returns ports that admit the same sources. The node port of each is 30000 higher.
func Ports(sources []netip.Prefix, numbers ...outscale.Port) []model.Port {
	var ports []model.Port
	for _, number := range numbers {
		ports = append(ports, model.Port{Listener: TCP(number, 30000+number), Sources: sources})
	}
	return ports
}
