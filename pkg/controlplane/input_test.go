package controlplane

import (
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The VMs of newInput.
const (
	planeA   cluster.VMID = "i-0000000a"
	planeB   cluster.VMID = "i-0000000b"
	planeC   cluster.VMID = "i-0000000c"
	workerVM cluster.VMID = "i-0000000d"
	otherVM  cluster.VMID = "i-0000000e"
)

var errDenied = &outscale.Error{Class: outscale.Denied}

// input is all that the pure stages are given. It needs no simulator.
type input struct {
	options Options
	actual  actualState
	facts   facts
}

// newInput returns a healthy cluster of three control planes and a worker, behind the internal LBU "api".
// Each subnet routes to the internet service. The public IP eipalloc-00000001 is on planeA.
func newInput() *input {
	identity := cluster.NewIdentity("demo")
	in := &input{
		options: Options{lbu: "api", port: apiPort},
		actual:  actualState{nodesListed: true, health: map[cluster.VMID]outscale.Health{}},
		facts:   facts{probes: map[cluster.VMID]probeResult{}},
	}
	group := func(id cluster.GroupID, role cluster.Role, inbound ...outscale.Rule) *outscale.Group {
		tags := identity.Tags().With(cluster.Tags{cluster.TagRolePrefix + string(role): ""})
		return &outscale.Group{ID: id, Net: "vpc-1", Tags: tags, Rules: append(inbound, network.AllowAllOut)}
	}
	in.actual.cloud = inventory.Snapshot{
		Cluster: identity,
		Net:     "vpc-1",
		VMs:     inventory.Set[cluster.VMID, outscale.VM]{},
		NATs:    inventory.Set[cluster.NATID, outscale.NAT]{},
		Subnets: inventory.Set[cluster.SubnetID, outscale.Subnet]{
			"subnet-1": {ID: "subnet-1", Net: "vpc-1", Range: netip.MustParsePrefix("127.1.1.0/24")},
			"subnet-2": {ID: "subnet-2", Net: "vpc-1", Range: netip.MustParsePrefix("127.1.2.0/24")},
		},
		InternetServices: inventory.Set[cluster.GatewayID, outscale.InternetService]{
			"igw-1": {ID: "igw-1", Net: "vpc-1"},
		},
		RouteTables: inventory.Set[cluster.RouteTableID, outscale.RouteTable]{"rtb-1": {
			ID:     "rtb-1",
			Net:    "vpc-1",
			Main:   true,
			Routes: []outscale.Route{{Destination: network.Anywhere, Gateway: "igw-1"}},
		}},
		Groups: inventory.Set[cluster.GroupID, outscale.Group]{
			"sg-lbu":    group("sg-lbu", "loadbalancer", network.FromRange(apiPort, network.Anywhere)),
			"sg-worker": group("sg-worker", cluster.RoleWorker, network.FromGroup(kubeletPort, "sg-plane")),
			"sg-plane": group("sg-plane", cluster.RoleControlPlane,
				network.FromRange(apiPort, network.Anywhere),
				network.FromGroup(kubeletPort, "sg-plane"),
				network.FromGroup(etcdClientPort, "sg-plane"),
				network.FromGroup(etcdPeerPort, "sg-plane")),
		},
		LBUs: inventory.Set[cluster.LBUName, outscale.LBU]{"api": {
			Name:      "api",
			State:     outscale.LBUActive,
			Internal:  true,
			Net:       "vpc-1",
			Subnet:    "subnet-2",
			PrivateIP: netip.MustParseAddr("127.1.2.10"),
			Groups:    []cluster.GroupID{"sg-lbu"},
			Listeners: []outscale.Listener{{Port: apiPort, BackendPort: apiPort}},
			Backends:  []cluster.VMID{planeA, planeB, planeC},
		}},
		PublicIPs: inventory.Set[cluster.PublicIPID, outscale.PublicIP]{"eipalloc-00000001": {
			ID:      "eipalloc-00000001",
			Address: netip.MustParseAddr("127.2.0.100"),
			Linked:  true,
			VM:      planeA,
		}},
	}
	for _, id := range []cluster.VMID{planeA, planeB, planeC} {
		in.addNode(id, "sg-plane")
		in.answer(ready, id)
		in.actual.health[id] = outscale.HealthUp
	}
	in.addNode(workerVM, "sg-worker")
	in.setDraining(maxDraining)
	return in
}

// newFloatingInput returns the cluster of newInput, with the public IP as its endpoint.
func newFloatingInput() *input {
	in := newInput()
	in.options = Options{ip: "127.2.0.100", port: apiPort}
	in.actual.health = nil
	return in
}

// addVM adds a running VM that has a public IP of its own, and a free secondary private IP.
func (in *input) addVM(id cluster.VMID, groups ...cluster.GroupID) {
	n := byte(len(in.actual.cloud.VMs) + 1)
	primary := outscale.NICAddress{
		Private: netip.AddrFrom4([4]byte{127, 1, 1, n}),
		Public:  netip.AddrFrom4([4]byte{127, 2, 0, n}),
	}
	secondary := outscale.NICAddress{Private: netip.AddrFrom4([4]byte{127, 1, 1, 100 + n})}
	in.actual.cloud.VMs[id] = &outscale.VM{
		ID:        id,
		State:     outscale.VMRunning,
		Net:       "vpc-1",
		Subnet:    "subnet-1",
		PrivateIP: primary.Private,
		PublicIP:  primary.Public,
		Groups:    groups,
		Tags:      cluster.Tags{},
		NICs: []outscale.NIC{{
			ID:        cluster.NICID(fmt.Sprint("eni-", n)),
			Subnet:    "subnet-1",
			Groups:    groups,
			Addresses: []outscale.NICAddress{primary, secondary},
		}},
	}
}

// addNode adds a VM, and a Node that is named after the last letter of its id.
func (in *input) addNode(id cluster.VMID, group cluster.GroupID) {
	in.addVM(id, group)
	in.actual.nodes = append(in.actual.nodes, &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-" + string(id[len(id)-1:])},
		Spec:       v1.NodeSpec{ProviderID: string(id)},
	})
}

func (in *input) vm(id cluster.VMID) *outscale.VM { return in.actual.cloud.VMs[id] }
func (in *input) node(id cluster.VMID) *v1.Node   { return nodesByVM(in.actual)[id] }
func (in *input) lbu() *outscale.LBU              { return in.actual.cloud.LBUs["api"] }
func (in *input) ip() *outscale.PublicIP          { return in.actual.cloud.PublicIPs["eipalloc-00000001"] }

func (in *input) setBackends(ids ...cluster.VMID) { in.lbu().Backends = ids }

// setDraining takes seconds. Zero turns it off.
func (in *input) setDraining(timeout int32) {
	attributes := outscale.Attributes{IdleTimeout: 90, Draining: timeout > 0, DrainingTimeout: timeout}
	in.actual.cloud.Details = map[cluster.LBUName]inventory.Details{"api": {Attributes: &attributes}}
}

func (in *input) answer(outcome probeOutcome, ids ...cluster.VMID) {
	for _, id := range ids {
		in.facts.probes[id] = probeResult{outcome: outcome}
	}
}

// fail makes a VM fail enough probes to lose the floating IP.
func (in *input) fail(id cluster.VMID) {
	in.answer(unreachable, id)
	in.facts.failing = sets.New(id)
}

func (in *input) cordon(ids ...cluster.VMID) {
	for _, id := range ids {
		in.node(id).Spec.Unschedulable = true
	}
}

func (in *input) terminate(ids ...cluster.VMID) {
	for _, id := range ids {
		delete(in.actual.cloud.VMs, id)
	}
	in.actual.cloud.Gone = sets.New(ids...)
}

func (in *input) closePort(id cluster.GroupID, port outscale.Port) {
	group := in.actual.cloud.Groups[id]
	group.Rules = slices.DeleteFunc(group.Rules, func(rule outscale.Rule) bool { return rule.From == port })
}

// addAPIGroup puts osc-ccm's own group on the LBU, with a rule for each range.
func (in *input) addAPIGroup(ranges ...string) {
	identity := in.actual.cloud.Cluster
	group := &outscale.Group{
		ID:          "sg-api",
		Net:         "vpc-1",
		Name:        identity.GroupName(cluster.APIGroup),
		Description: identity.GroupDescription(),
	}
	for _, text := range ranges {
		group.Rules = append(group.Rules, network.FromRange(apiPort, netip.MustParsePrefix(text)))
	}
	in.actual.cloud.Groups[group.ID] = group
	in.lbu().Groups = append(in.lbu().Groups, group.ID)
}

func (in *input) resolve() targetState { return resolve(in.options, in.actual, in.facts) }

// printPlan returns one line for each step, with the numbers of the steps that it needs. The first step is number 1.
func printPlan(plan change.Plan) []string {
	var lines []string
	for _, step := range plan.Steps {
		line := step.String()
		for _, need := range step.Needs {
			line += fmt.Sprintf(", after %d", need+1)
		}
		lines = append(lines, line)
	}
	return lines
}
