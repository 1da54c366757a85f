package controlplane

import (
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// findLBU returns the kube-api LBU, or else the hop that says why there is none.
func (o Options) findLBU(s inventory.Snapshot) (*outscale.LBU, network.Hop) {
	none := func(problem, fix string) (*outscale.LBU, network.Hop) {
		return nil, network.Hop{Kind: network.HopLBU, Resource: o.lbu, Problem: problem, Fix: fix}
	}
	lbu := s.LBUs[cluster.LBUName(o.lbu)]
	if o.lbu == autoLBU {
		// Cluster API gives it one tag: its own name, followed by the cluster's UID.
		found := s.LBUs.Where(func(l *outscale.LBU) bool {
			name := l.Tags[cluster.TagName]
			return strings.HasPrefix(name, string(l.Name)+"-") && s.Cluster.Is(name) && l.Tags.Service() == ""
		})
		if len(found) != 1 {
			return none(fmt.Sprintf("%d LBUs have the Name tag that Cluster API gives to that of cluster %s", len(found), s.Cluster.ID()),
				"give the LBU's name to --control-plane-lb")
		}
		lbu = found[0]
	}
	switch {
	case lbu == nil:
		return none("it does not exist", "check the name; its DNS name is in the certificates, so only `osc-ccm guard --create` makes it again")
	case lbu.State == outscale.LBUDeleting:
		return none("it is being deleted", "once it is gone, `osc-ccm guard --create` makes it again")
	case lbu.Tags.Service() != "":
		return none("it belongs to a Service", "name the kube-api's LBU in --control-plane-lb")
	case s.Cluster.IsForeign(lbu.Tags), lbu.Net != s.Net && s.Located():
		return none("it belongs to another cluster or Net", "name this cluster's LBU in --control-plane-lb")
	default:
		return lbu, network.Hop{}
	}
}

func (a *assessment) assessLBU() {
	a.Endpoint = Endpoint{Name: a.options.lbu, Port: a.options.apiPort()}
	var missing network.Hop
	if a.lbu, missing = a.options.findLBU(a.s); a.lbu == nil {
		a.addDeadEnd(NodeToEndpoint, missing)
		a.problem("%s", missing)
		return
	}
	a.Endpoint.Name, a.Endpoint.DNSName, a.Endpoint.Address = string(a.lbu.Name), a.lbu.DNSName, a.lbu.Address()
	a.findListener()
	if check := a.lbu.HealthCheck.Protocol; check == outscale.ProtocolTCP || check == outscale.ProtocolSSL {
		a.Advice = append(a.Advice, fmt.Sprintf("LBU %s has a %s health check, so it sends clients to an API server that listens but is not ready; "+
			"if the API servers answer /readyz without a token, check HTTPS /readyz instead (osc-ccm never changes this check)", a.lbu.Name, check))
	}
	front := a.assessFront()
	a.assessBack(&front)
	a.planAPIGroup(front)
	a.planBackends()
}

// findListener sets the endpoint's port, which may differ from that of the API servers.
func (a *assessment) findListener() {
	port := a.options.apiPort()
	same, exists := a.lbu.Listener(port)
	if same.BackendPort == port {
		return
	}
	if i := slices.IndexFunc(a.lbu.Listeners, func(l outscale.Listener) bool { return l.BackendPort == port }); i >= 0 {
		a.Endpoint.Port = a.lbu.Listeners[i].Port
	} else if exists {
		a.addDeadEnd(NodeToEndpoint, network.Hop{
			Kind: network.HopListener, Resource: a.Endpoint.Name,
			Problem: fmt.Sprintf("port %d forwards to port %d", port, same.BackendPort),
			Fix:     "correct the listener, or set --control-plane-port to the port of the API servers",
		})
		a.leaveAlone(a.Paths[len(a.Paths)-1].Path)
	}
}

// assessFront judges the way of every node to the LBU. A VM that is not running gets its rule ahead of time.
func (a *assessment) assessFront() apiGroupNeeds {
	needs := apiGroupNeeds{complete: true}
	for _, m := range a.members {
		path := network.VMToLBU(a.s, m.VM, a.lbu, a.Endpoint.Port)
		if m.running() {
			a.addPath(NodeToEndpoint, m.name(), a.Endpoint.Name, path)
			a.leaveAlone(path)
		}
		a.planDefaultRoute(m, path)
		needs.complete = needs.complete && len(path.Sources) > 0
		for _, source := range path.Sources {
			if subnet := a.s.Subnets[m.Subnet]; a.lbu.Internal && subnet != nil {
				source = subnet.Range
			} else if a.lbu.Internal {
				needs.complete = false
			}
			rule := network.FromRange(a.Endpoint.Port, source)
			needs.used = lists.AppendNew(needs.used, rule)
			if path.BrokenAt(network.HopLBUGroupsIn) {
				needs.add(rule, fmt.Sprintf("node %s arrives at LBU %s from %s, which is not admitted", m.name(), a.lbu.Name, source))
			}
		}
	}
	return needs
}

// assessBack judges the way from the LBU to every control plane.
func (a *assessment) assessBack(needs *apiGroupNeeds) {
	judged := false
	for _, m := range a.controlPlanes {
		linked := a.lbu.HasBackend(m.ID)
		if m.running() && (linked || !a.leftOut(m)) {
			judged = true
			a.addPath(EndpointToControlPlane, a.Endpoint.Name, m.name(), network.LBUToBackend(a.s, a.lbu, m.VM, a.options.apiPort(), a.health))
		}
		open := a.openBackend(m, a.options.apiPort(), needs)
		if check := a.lbu.HealthCheck.Port; check != 0 && check != a.options.apiPort() {
			open = a.openBackend(m, check, needs) && open
		}
		switch {
		case !linked || !open || !a.answers(m):
		case a.isUp(m):
			a.serving = append(a.serving, m.ID)
		case a.health[m.ID] == outscale.HealthDown:
			a.wronglyDown = append(a.wronglyDown, m.ID)
		}
	}
	if !judged {
		a.addDeadEnd(EndpointToControlPlane, network.Hop{
			Kind: network.HopBackendLink, Resource: a.Endpoint.Name, Problem: "no running control plane was found", Fix: "start one",
		})
	}
}

// openBackend asks for the rules that the LBU lacks to reach a port, and reports whether it lacks none.
func (a *assessment) openBackend(m member, port outscale.Port, needs *apiGroupNeeds) bool {
	path := network.LBUToVM(a.s, a.lbu, m.VM, port)
	why := fmt.Sprintf("LBU %s cannot reach port %d of control plane %s", a.lbu.Name, port, m)
	if path.BrokenAt(network.HopLBUGroupsOut) {
		needs.add(network.AllowAllOut, why)
	}
	// An LBU with no group gets ours first, and this rule in the next round.
	if path.BrokenAt(network.HopGroupsIn) && len(a.lbu.Groups) > 0 {
		a.admit(m, network.FromGroup(port, slices.Min(a.lbu.Groups)), why)
	}
	return !path.NeedsRepair()
}

// isUp reports whether the LBU sends requests to a backend, as far as is known.
func (a *assessment) isUp(m member) bool {
	return a.lbu.HasBackend(m.ID) && (a.health == nil || a.health[m.ID] == outscale.HealthUp)
}

// leftOut reports whether a control plane is being retired while another carries the load.
func (a *assessment) leftOut(m member) bool {
	return m.retiring != "" && slices.ContainsFunc(a.controlPlanes, func(other member) bool {
		return other.ID != m.ID && a.isUp(other) && a.answers(other)
	})
}

func (a *assessment) planBackends() {
	var linked []change.StepID
	for _, m := range a.controlPlanes {
		switch {
		case a.lbu.HasBackend(m.ID), !m.running(), a.leftOut(m):
		case a.answers(m):
			why := fmt.Sprintf("LBU %s lacks control plane %s%s", a.lbu.Name, m.ID, a.unprobedSuffix())
			linked = append(linked, a.Plan.Add(change.Link{LBU: a.lbu.Name, VM: m.ID}, why)...)
		default:
			a.problem("control plane %s is not linked until its API server answers: %s", m, a.probeOf(m))
		}
	}
	isDown := func(id cluster.VMID) bool { return slices.Contains(a.wronglyDown, id) }
	if due := lists.Select(a.relinkDue, isDown); len(due) > 0 {
		a.Plan.Add(change.Relink{LBU: a.lbu.Name, VM: due[0]}, fmt.Sprintf("%s answers and its path is open, but LBU %s keeps it DOWN", due[0], a.lbu.Name))
	}
	for _, id := range lists.Select(a.relinkExhausted, isDown) {
		a.problem("%s answers and was linked afresh several times, but LBU %s keeps it DOWN; check the LBU's health check, then ask Outscale's support", id, a.lbu.Name)
	}
	if !a.addOnly {
		a.planUnlink(linked)
	}
}

func (a *assessment) planUnlink(linked []change.StepID) {
	var gone, demoted []cluster.VMID
	for _, id := range a.lbu.Backends {
		switch m, isMember := a.member(id); {
		case a.s.Gone.Has(id):
			gone = append(gone, id)
		case m.worker && a.s.Groups != nil && a.probeOf(m).failed():
			demoted = append(demoted, id)
		case !isMember && a.s.VMs[id] != nil:
			a.warn("backend %s of LBU %s is not a VM of this cluster, and is left alone", id, a.lbu.Name)
		}
	}
	unlink := slices.Concat(gone, demoted)
	var needs []change.StepID
	if len(unlink) > 0 && len(unlink) == len(a.lbu.Backends) {
		// The last backend goes only once another has taken its place.
		if needs = linked; linked == nil {
			unlink = unlink[:len(unlink)-1]
		}
	}
	for _, id := range unlink {
		a.Plan.Add(change.Unlink{LBU: a.lbu.Name, VM: id}, fmt.Sprintf("backend %s is gone, or no longer a control plane", id), needs...)
	}
}
