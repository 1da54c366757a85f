package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// findings are the state of every path, and the steps that repair it.
type findings struct {
	Report
	// serving has the control planes that the endpoint leads to, and that can take requests.
	serving []cluster.VMID
	// wronglyDown has the backends that answer and have an open path, although the LBU shows them as DOWN.
	wronglyDown []cluster.VMID
	// expected has the steps that follow a change of a Node. All others repair drift.
	expected []change.Key
}

// differ holds the input and the growing output of one call of diff.
type differ struct {
	target targetState
	cloud  inventory.Snapshot
	health map[cluster.VMID]outscale.Health
	findings
}

// diff checks every path that the cluster depends on, and plans its repair. It is pure.
func diff(target targetState, actual actualState) findings {
	d := &differ{target: target, cloud: actual.cloud, health: actual.health}
	d.Endpoint = target.endpoint
	switch {
	case target.lbu != nil:
		d.diffLBU()
	case target.floatingIP != nil:
		d.diffFloatingIP()
	default:
		d.explainNotFound()
	}
	d.diffNodePaths()
	d.warnOfControlPlanes()
	d.warnOfMainGroup()
	return d.findings
}

func (d *differ) explainNotFound() {
	hop := d.target.notFound
	d.addDeadEnd(NodeToEndpoint, hop)
	if d.target.usesFloatingIP {
		d.cannotRepair(hop, "osc-ccm never allocates one")
	} else {
		d.addProblem("%s", hop)
	}
}

func (d *differ) addPath(purpose Purpose, from, to string, path network.Path) {
	path.From = from
	path.To = to
	d.Paths = append(d.Paths, Path{Purpose: purpose, Path: path})
}

// addDeadEnd adds one broken path for a hop that stops all traffic to or from the endpoint.
func (d *differ) addDeadEnd(purpose Purpose, hop network.Hop) {
	hop.State = network.Broken
	path := network.Path{Port: d.Endpoint.Port, Hops: []network.Hop{hop}}
	if purpose == EndpointToControlPlane {
		d.addPath(purpose, d.Endpoint.Name, "control planes", path)
	} else {
		d.addPath(purpose, "nodes", d.Endpoint.Name, path)
	}
}

// addExpected plans a step that is no repair.
func (d *differ) addExpected(step change.Change, why string) []change.StepID {
	d.expected = append(d.expected, change.KeyOf(step))
	return d.Plan.Add(step, why)
}

func (d *differ) addProblem(format string, args ...any) {
	d.Problems = lists.AppendNew(d.Problems, fmt.Sprintf(format, args...))
}

func (d *differ) addWarning(format string, args ...any) {
	d.Warnings = lists.AppendNew(d.Warnings, fmt.Sprintf(format, args...))
}

// cannotRepair says why a broken hop stays broken.
func (d *differ) cannotRepair(hop network.Hop, reason string) {
	d.addProblem("%s (%s)", hop, reason)
}

// neverRepaired has the kinds of hops that osc-ccm does not change, with the text that tells the operator so.
var neverRepaired = map[network.HopKind]string{
	network.HopGroupsOut:       "osc-ccm adds no outbound rule to a group that is not its own",
	network.HopInternetService: "osc-ccm does not change internet services",
	network.HopListener:        "osc-ccm leaves this LBU's listeners alone",
}

func (d *differ) explainNeverRepaired(path network.Path) {
	for _, hop := range path.Hops {
		if reason, never := neverRepaired[hop.Kind]; never && hop.NeedsRepair() {
			d.cannotRepair(hop, reason)
		}
	}
}

// ifAnswering completes the reason for a step that depends on a probe, if that probe is only assumed.
func (d *differ) ifAnswering(why string) string {
	if d.target.assumeReady {
		return why + " (only if the API server answers, which was not probed)"
	}
	return why
}

func (d *differ) warnOfControlPlanes() {
	if len(d.target.controlPlanes) == 0 {
		d.addWarning("no control plane was found; tag their VMs, or a group that only they carry, %s%s and %s%s",
			cluster.TagClusterPrefix, d.cloud.Cluster.ID(), cluster.TagRolePrefix, cluster.RoleControlPlane)
	}
	for _, vm := range d.target.controlPlanes {
		if !vm.running() {
			d.addWarning("control plane %s is %s, so it serves no requests", vm, vm.State)
		}
	}
}

func (d *differ) warnOfMainGroup() {
	mainGroups := d.cloud.Groups.Where(func(group *outscale.Group) bool {
		return d.cloud.Cluster.IsMainGroup(group.Tags)
	})
	if len(mainGroups) == 0 {
		return
	}
	var lacking []string
	for _, vm := range d.target.members {
		isCarried := func(group *outscale.Group) bool { return slices.Contains(vm.Groups, group.ID) }
		if !slices.ContainsFunc(mainGroups, isCarried) {
			lacking = append(lacking, vm.String())
		}
	}
	if len(lacking) > 0 {
		d.addWarning("the cluster's main security group %s is not on %s; attach it, or pod traffic will not pass there",
			mainGroups[0].ID, cluster.Join(lacking))
	}
}
