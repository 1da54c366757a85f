package planner

import (
	"cmp"
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// PortRange is the cluster's range of node ports. The zero value is Kubernetes' default range.
type PortRange struct{ first, last outscale.Port }

// With returns a range that has a port too. No API shows the range, so it is inferred from the ports in use.
func (r PortRange) With(port outscale.Port) PortRange {
	return PortRange{min(cmp.Or(r.first, 30000), port), max(cmp.Or(r.last, 32767), port)}
}

func (r PortRange) has(port outscale.Port) bool { return r.With(port) == r.With(30000) }

// leadsToStrangers reports whether a port of the nodes is one that another Service has, or may get next.
func (p *planner) leadsToStrangers(port outscale.Port) bool {
	return p.observed.Others.NodePorts.has(port) && !p.nodePorts[port]
}

// planClosings removes the listeners whose node port is no longer the owner's. Nothing holds that back.
// On a shared LBU that goes for each port, since the node port may be another member's.
func (p *planner) planClosings() {
	wanted := byPort(listenersOf(p.want.Ports))
	isMisdirected := func(l outscale.Listener) bool {
		want, ok := wanted[l.Port]
		return p.want.Owner.Share != "" && p.nodePorts[l.BackendPort] && want.BackendPort != l.BackendPort && (ok || l.Port < firstTrialPort)
	}
	for _, lbu := range p.owned.LBUs {
		for _, listener := range lbu.Listeners {
			if p.leadsToStrangers(listener.BackendPort) || isMisdirected(listener) {
				repair := p.isRepair(change.DeleteListener{LBU: lbu.Name, Listener: listener}, portItem(Listeners, listener.Port))
				id := closeListener(&p.Plan, lbu, listener)
				p.Plan.Steps[id[0]].Repair, p.closed[lbuPort{lbu.Name, listener.Port}] = repair, id
				if !repair {
					p.History.edits[portItem(Listeners, listener.Port)] = true
				}
			}
		}
	}
}

func closeListener(p *change.Plan, lbu *outscale.LBU, listener outscale.Listener) []change.StepID {
	why := fmt.Sprintf("port %d of LBU %s leads to node port %d, which is no longer its Service's", listener.Port, lbu.Name, listener.BackendPort)
	id := p.Add(change.DeleteListener{LBU: lbu.Name, Listener: listener}, why)
	p.Steps[id[0]].Closes = true
	return id
}
