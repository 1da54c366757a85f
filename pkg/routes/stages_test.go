package routes

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const (
	podsA = "10.244.1.0/24"
	podsB = "10.244.2.0/24"

	// The cloud of these tests has two running VMs of the cluster, a stopped one, and one of another cluster.
	vmA, vmB, stoppedVM, foreignVM cluster.VMID = "i-0000000a", "i-0000000b", "i-0000000c", "i-0000000f"
	// The API lists neither of these, and only the first is proven to be gone.
	goneVM, unlistedVM cluster.VMID = "i-0000dead", "i-00000404"
)

var podRange = netip.MustParsePrefix("10.244.0.0/16")

// nodeOn returns a Node. Of two Nodes with one pod CIDR, the first name in the alphabet counts as the newer.
func nodeOn(vm cluster.VMID, name string, podCIDRs ...string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       v1.NodeSpec{ProviderID: cluster.ProviderID("eu-west-2a", vm), PodCIDRs: podCIDRs},
	}
}

func nicOf(vm cluster.VMID) cluster.NICID { return cluster.NICID("eni-" + vm[2:]) }

func via(vm cluster.VMID, destination string) outscale.Route {
	return outscale.Route{Destination: netip.MustParsePrefix(destination), VM: vm, NIC: nicOf(vm)}
}

// situation is the input of the pure stages: Nodes, and the routes of the Net's only table.
type situation struct {
	nodes  []*v1.Node
	routes []outscale.Route
	edit   func(*actual)
}

func (s situation) resolveAndDiff() (target, steps) {
	identity := cluster.NewIdentity("prod")
	vms := inventory.Set[cluster.VMID, outscale.VM]{}
	for _, id := range []cluster.VMID{vmA, vmB, stoppedVM, foreignVM} {
		vms[id] = &outscale.VM{
			ID: id, State: outscale.VMRunning, Net: "vpc-1", Subnet: "subnet-1", Tags: identity.Tags(),
			Groups: []cluster.GroupID{"sg-nodes"}, NICs: []outscale.NIC{{ID: nicOf(id)}},
		}
	}
	vms[stoppedVM].State = outscale.VMStopped
	vms[foreignVM].Tags = cluster.NewIdentity("other").Tags()
	cloud := inventory.Snapshot{
		Cluster: identity, Net: "vpc-1", VMs: vms, Gone: sets.New(goneVM),
		Groups: inventory.Set[cluster.GroupID, outscale.Group]{
			"sg-nodes": {ID: "sg-nodes", Net: "vpc-1", Rules: podGroupRules(target{clusterCIDR: podRange}, "sg-nodes")},
		},
		RouteTables: inventory.Set[cluster.RouteTableID, outscale.RouteTable]{
			"rtb-1": {ID: "rtb-1", Net: "vpc-1", Main: true, Routes: s.routes},
		},
	}
	d := build(s.nodes, podRange)
	a := newActual(cloud, d)
	if s.edit != nil {
		s.edit(&a)
	}
	t := resolve(d, a)
	return t, diff(t, a)
}

func texts(steps []change.Step) []string {
	var all []string
	for _, step := range steps {
		all = append(all, step.String())
	}
	return all
}

func TestBuildTakesTheIPv4PodCIDRAndPutsTheNewestNodeFirst(t *testing.T) {
	newest := nodeOn(vmA, "z-newest", "10.244.1.7/24")
	newest.CreationTimestamp = metav1.NewTime(time.Unix(1, 0))
	d := build([]*v1.Node{
		nodeOn(vmA, "dual", "2001:db8::/64", podsB),
		nodeOn(vmA, "ipv6", "2001:db8::/64"),
		nodeOn(vmA, "none"),
		newest,
	}, podRange)

	got := lists.Map(d.nodes, func(n desiredNode) string { return fmt.Sprint(n.Name, " ", n.podCIDR) })
	assert.Equal(t, []string{"z-newest " + podsA, "dual " + podsB, "ipv6 invalid Prefix", "none invalid Prefix"}, got)
}

func TestResolveAndDiff(t *testing.T) {
	a := nodeOn(vmA, "a", podsA)
	const (
		createA = "route 10.244.1.0/24 to i-0000000a in rtb-1"
		updateA = "point the route of 10.244.1.0/24 in rtb-1 at i-0000000a"
		deleteB = "delete the route of 10.244.2.0/24 from rtb-1"
	)
	onlyA := func(routes ...outscale.Route) situation { return situation{nodes: []*v1.Node{a}, routes: routes} }
	edited := func(s situation, edit func(*actual)) situation {
		s.edit = edit
		return s
	}

	for _, test := range []struct {
		name  string
		given situation
		steps []string
		// problems has a part of the message, by the name of the Node.
		problems map[string]string
	}{
		{name: "all is in place", given: onlyA(via(vmA, podsA))},
		{name: "a new Node", given: onlyA(), steps: []string{createA}},
		{name: "a Node without a pod CIDR", given: situation{nodes: []*v1.Node{nodeOn(vmA, "a")}}},
		{
			name:  "the source/destination check is on",
			given: edited(onlyA(via(vmA, podsA)), func(a *actual) { a.VMs[vmA].SourceDestChecked = true }),
			steps: []string{"turn off the source/destination check of i-0000000a"},
		},
		{
			name:  "the groups are closed to the pods",
			given: edited(onlyA(via(vmA, podsA)), func(a *actual) { a.Groups["sg-nodes"].Rules = nil }),
			steps: []string{
				"create security group k8s-pods-prod",
				"allow all traffic from 10.244.0.0/16 on (new group)",
				"allow all traffic from (new group) on (new group)",
				"allow all traffic to 10.244.0.0/16 on (new group)",
				"withdraw all traffic to 0.0.0.0/0 on (new group)",
				"add security group (new group) to i-0000000a",
			},
		},

		{name: "the route leads to another VM of ours", given: onlyA(via(vmB, podsA)), steps: []string{updateA}},
		{name: "the route leads to a VM that is gone", given: onlyA(via(goneVM, podsA)), steps: []string{updateA}},
		{
			name:  "the route leads to a VM of ours that is no longer listed",
			given: edited(onlyA(via(unlistedVM, podsA)), func(a *actual) { a.knownMembers = sets.New(unlistedVM) }),
			steps: []string{updateA},
		},
		{
			name:     "the route leads to an unknown VM",
			given:    onlyA(via(unlistedVM, podsA)),
			problems: map[string]string{"a": "to prove that the former target"},
		},
		{
			name:     "the route leads to another cluster",
			given:    onlyA(via(foreignVM, podsA)),
			problems: map[string]string{"a": "not of this cluster"},
		},

		{name: "a Node was deleted", given: onlyA(via(vmA, podsA), via(vmB, podsB)), steps: []string{deleteB}},
		{
			name:  "a Node was deleted a moment ago",
			given: edited(onlyA(via(vmA, podsA), via(vmB, podsB)), func(a *actual) { a.nodeJustDeleted = true }),
		},
		{name: "no Node is left and the VM runs", given: situation{routes: []outscale.Route{via(vmB, podsB)}}},
		{
			name:  "no Node is left and the VM is stopped",
			given: situation{routes: []outscale.Route{via(stoppedVM, podsB)}},
			steps: []string{deleteB},
		},
		{name: "a deletion comes first", given: onlyA(via(goneVM, podsB)), steps: []string{deleteB, createA}},
		{name: "an unused route of another cluster", given: onlyA(via(vmA, podsA), via(foreignVM, podsB))},
		{name: "an unused route to an unknown VM", given: onlyA(via(vmA, podsA), via(unlistedVM, podsB))},
		{name: "a route outside the cluster CIDR", given: onlyA(via(vmA, podsA), via(goneVM, "10.9.0.0/24"))},

		{
			name:     "two Nodes have one pod CIDR",
			given:    situation{nodes: []*v1.Node{nodeOn(vmB, "b", podsA), a}},
			steps:    []string{createA},
			problems: map[string]string{"b": "node a has the same pod CIDR"},
		},
		{
			name:     "a Node whose VM is gone holds no pod CIDR",
			given:    situation{nodes: []*v1.Node{nodeOn(goneVM, "a", podsA), nodeOn(vmA, "b", podsA)}},
			steps:    []string{createA},
			problems: map[string]string{"a": "its VM i-0000dead is gone"},
		},
		{
			name: "a Node whose VM is not listed keeps its route",
			given: situation{
				nodes:  []*v1.Node{nodeOn(unlistedVM, "a", podsA)},
				routes: []outscale.Route{via(vmB, podsA)},
			},
			problems: map[string]string{"a": "to show VM i-00000404"},
		},
		{
			name:     "a pod CIDR outside the cluster CIDR",
			given:    situation{nodes: []*v1.Node{nodeOn(vmA, "a", "10.9.0.0/24")}},
			problems: map[string]string{"a": "outside --cluster-cidr"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			target, steps := test.given.resolveAndDiff()
			assert.Equal(t, test.steps, texts(steps.Steps))
			assert.Len(t, target.problems, len(test.problems))
			for name, part := range test.problems {
				assert.ErrorContains(t, target.problems[name], part)
			}
		})
	}
}

var twoNodesWithoutRoutes = situation{nodes: []*v1.Node{nodeOn(vmA, "a", podsA), nodeOn(vmB, "b", podsB)}}

func TestFilter(t *testing.T) {
	const (
		createA = "route 10.244.1.0/24 to i-0000000a in rtb-1"
		createB = "route 10.244.2.0/24 to i-0000000b in rtb-1"
	)
	for _, test := range []struct {
		name                   string
		routed                 []types.UID
		mode                   controller.RepairMode
		applied, repairs, held []string
	}{
		{name: "first routes are no drift", mode: controller.Report, applied: []string{createB, createA}},
		{
			name: "a lost route is repaired", routed: []types.UID{"a"}, mode: controller.Fix,
			applied: []string{createB, createA}, repairs: []string{createA},
		},
		{
			name: "a lost route is only reported", routed: []types.UID{"a"}, mode: controller.Report,
			applied: []string{createB}, held: []string{createA},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			target, steps := twoNodesWithoutRoutes.resolveAndDiff()
			got := filter(steps, target, routedNodes(sets.New(test.routed...)), test.mode)
			isRepair := func(step change.Step) bool { return step.Repair }
			assert.Equal(t, test.applied, texts(got.plan.Steps))
			assert.Equal(t, test.repairs, texts(lists.Select(got.plan.Steps, isRepair)))
			assert.Equal(t, test.held, texts(got.held))
		})
	}
}

func TestTheProblemOfANodeIsWhyItsStepIsUndone(t *testing.T) {
	target, steps := twoNodesWithoutRoutes.resolveAndDiff()
	createA := steps.Steps[1]
	failure := change.Failure{Step: createA, Backoff: change.Backoff{Err: errors.New("timeout")}}
	const why = "rtb-1 has no route to the pods of node a"

	for want, given := range map[string]result{
		why:                {},
		why + "\nno reply": {readErr: errors.New("no reply")},
		why + "; osc-ccm would route 10.244.1.0/24 to i-0000000a in rtb-1, but --drift-repair=report holds that back": {
			filtered: filtered{held: []change.Step{createA}},
		},
		"cannot route 10.244.1.0/24 to i-0000000a in rtb-1: timeout": {
			outcome: change.Outcome{Failed: []change.Failure{failure}},
		},
	} {
		given.target = target
		given.steps = steps
		assert.EqualError(t, given.problems()["a"], want)
	}
}
