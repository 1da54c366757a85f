package controlplane

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// evidence is all that a plan rests on besides the snapshot.
type evidence struct {
	nodes []*v1.Node
	// departed are control planes whose Node was seen, and then deleted.
	departed sets.Set[cluster.VMID]
	// probes is nil when nothing is ever probed, as in a survey.
	probes map[cluster.VMID]probe
	// failed are the VMs that failed enough probes in a row to lose the floating IP.
	failed sets.Set[cluster.VMID]
	// refused are the VMs that the cloud would not link it to, which are tried last.
	refused sets.Set[cluster.VMID]
	// health is nil when the LBU's view of its backends is not known.
	health map[cluster.VMID]outscale.Health
	// relinkDue are the backends that may be linked afresh now, and relinkExhausted those that have had all their tries.
	relinkDue, relinkExhausted []cluster.VMID
	// addOnly keeps the plan to what is safe beside other writers who know more.
	addOnly bool
}

// assessment is a report, and the facts behind it that the status needs.
type assessment struct {
	Report
	evidence
	s       inventory.Snapshot
	options Options

	members, controlPlanes []member
	// lbu and ip are nil if the endpoint is of the other kind, or was not found.
	lbu *outscale.LBU
	ip  *outscale.PublicIP
	// serving are the control planes that the endpoint leads to and that can take requests.
	serving []cluster.VMID
	// wronglyDown are the backends that answer and have an open path, yet are DOWN.
	wronglyDown []cluster.VMID
	// spares could take the floating IP, and skipped says why others could not.
	spares  []cluster.VMID
	skipped []string
}

// assess judges every path and plans the repairs. It is pure.
func assess(s inventory.Snapshot, options Options, e evidence) *assessment {
	a := &assessment{evidence: e, s: s, options: options, members: findMembers(s, e)}
	a.controlPlanes = slices.DeleteFunc(slices.Clone(a.members), func(m member) bool { return !m.controlPlane })
	if options.ip != "" {
		a.assessFloatingIP()
	} else {
		a.assessLBU()
	}
	a.assessNodePaths()
	a.warnOfMembers()
	// Nobody edits this endpoint through osc-ccm, so every step undoes damage.
	for i := range a.Plan.Steps {
		a.Plan.Steps[i].Repair = true
	}
	return a
}

func (a *assessment) member(id cluster.VMID) (member, bool) {
	i := slices.IndexFunc(a.members, func(m member) bool { return m.ID == id })
	if i < 0 {
		return member{}, false
	}
	return a.members[i], true
}

// probeOf returns a VM's latest probe or, in a survey, the outcome that is assumed.
func (a *assessment) probeOf(m member) probe {
	switch {
	case a.probes != nil:
		return a.probes[m.ID]
	case m.controlPlane && m.running():
		return probe{outcome: ready}
	default:
		return probe{outcome: unreachable}
	}
}

func (a *assessment) answers(m member) bool { return m.running() && a.probeOf(m).answers() }

// unprobedSuffix completes the reason for a step that a survey cannot be sure of.
func (a *assessment) unprobedSuffix() string {
	if a.probes == nil {
		return " (only if the API server answers, which was not probed)"
	}
	return ""
}

func (a *assessment) addPath(purpose Purpose, from, to string, path network.Path) {
	path.From, path.To = from, to
	a.Paths = append(a.Paths, Path{purpose, path})
}

// addDeadEnd reports an endpoint that leads nowhere.
func (a *assessment) addDeadEnd(purpose Purpose, hop network.Hop) {
	hop.State = network.Broken
	from, to := "nodes", a.Endpoint.Name
	if purpose == EndpointToControlPlane {
		from, to = a.Endpoint.Name, "control planes"
	}
	a.addPath(purpose, from, to, network.Path{Port: a.Endpoint.Port, Hops: []network.Hop{hop}})
}

func (a *assessment) problem(format string, args ...any) {
	a.Problems = lists.AppendNew(a.Problems, fmt.Sprintf(format, args...))
}

func (a *assessment) warn(format string, args ...any) {
	a.Warnings = lists.AppendNew(a.Warnings, fmt.Sprintf(format, args...))
}

// leaveAlone says why the broken hops of a path that are never ours to change stay broken.
func (a *assessment) leaveAlone(path network.Path) {
	for _, hop := range path.Hops {
		if reason := notOurs[hop.Kind]; hop.NeedsRepair() && reason != "" {
			a.problem("%s (%s)", hop, reason)
		}
	}
}

var notOurs = map[network.HopKind]string{
	network.HopGroupsOut:       "osc-ccm adds no outbound rule to a group that is not its own",
	network.HopInternetService: "osc-ccm does not change internet services",
	network.HopListener:        "osc-ccm leaves this LBU's listeners alone",
}

func (a *assessment) warnOfMembers() {
	if len(a.controlPlanes) == 0 {
		a.warn("no control plane was found; tag their VMs, or a group that only they carry, %s%s and %s%s",
			cluster.TagClusterPrefix, a.s.Cluster.ID(), cluster.TagRolePrefix, cluster.RoleControlPlane)
	}
	for _, m := range a.controlPlanes {
		if !m.running() {
			a.warn("control plane %s is %s", m, m.State)
		}
	}
	main := a.s.Groups.Where(func(g *outscale.Group) bool { return a.s.Cluster.IsMainGroup(g.Tags) })
	var lacking []string
	for _, m := range a.members {
		if len(main) > 0 && !slices.ContainsFunc(main, func(g *outscale.Group) bool { return slices.Contains(m.Groups, g.ID) }) {
			lacking = append(lacking, m.String())
		}
	}
	if len(lacking) > 0 {
		a.warn("the cluster's main security group %s is not on %s; attach it, or pod traffic will not pass there", main[0].ID, cluster.Join(lacking))
	}
}
