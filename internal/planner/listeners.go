package planner

import (
	"fmt"
	"math"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// firstTrialPort starts the ports on which a listener is tried before it replaces one that works.
const firstTrialPort outscale.Port = 65500

func listenersOf(ports []Port) []outscale.Listener {
	return lists.Map(ports, func(p Port) outscale.Listener { return p.Listener })
}

func byPort(listeners []outscale.Listener) map[outscale.Port]outscale.Listener {
	index := make(map[outscale.Port]outscale.Listener, len(listeners))
	for _, listener := range listeners {
		index[listener.Port] = listener
	}
	return index
}

// portsOf returns the ports that an LBU should have. One whose listener is frozen keeps the protocols and the
// certificate that it has, and is not opened if it has none.
func (p *planner) portsOf(t *target) (ports []Port) {
	have := byPort(t.lbu.Listeners)
	for _, port := range p.want.Ports {
		if port.Frozen.Has(Listeners) {
			kept, exists := have[port.Port]
			// A listener that leads elsewhere may be a stranger's, in plain text or with the stranger's certificate.
			if !exists || kept.BackendPort != port.BackendPort && (p.want.Owner.Share != "" || port.Certificate != "" && kept.Certificate == "") {
				continue
			}
			kept.BackendPort = port.BackendPort
			port.Listener = kept
		}
		ports = append(ports, port)
	}
	return ports
}

// planListeners touches only the ports that differ. It returns the steps that take listeners away,
// and those that turn the PROXY header on.
func (p *planner) planListeners(t *target) (removed, proxied []change.StepID) {
	have := byPort(t.lbu.Listeners)
	// made has the steps that create a listener, by its backend port.
	made := map[outscale.Port][]change.StepID{}
	var outdated []Port
	for _, want := range t.ports {
		switch old, exists := have[want.Port]; {
		case !exists, p.closed[lbuPort{t.lbu.Name, want.Port}] != nil:
			p.planMissingListener(t, want, made)
		case old.BackendPort == want.BackendPort && old.Protocol == want.Protocol && old.BackendProtocol == want.BackendProtocol:
			if want.Certificate != "" && old.Certificate != want.Certificate {
				p.planCertificate(t, want, old)
			}
		case old.BackendPort == want.BackendPort && p.keepsInherited(t.lbu):
			p.noteKept("LBU %s forwards %s, not %s", t.lbu.Name, old, want)
		default:
			outdated = append(outdated, want)
		}
	}
	replaced := p.planReplacements(t, outdated, made)
	proxied = p.planProxy(t, made)
	p.planCookies(t, made)
	return slices.Concat(replaced, p.planUnwantedListeners(t, replaced)), proxied
}

// planMissingListener opens a port. If its listener went for a replacement that the cloud refuses, the old one is put back.
func (p *planner) planMissingListener(t *target, want Port, made map[outscale.Port][]change.StepID) {
	name, it := t.lbu.Name, portItem(Listeners, want.Port)
	create := change.CreateListener{LBU: name, Listener: want.Listener}
	p.unready[lbuPort{name, want.Port}] = true
	// An adopted LBU still has the nodes of its former cluster, where this node port is a stranger's.
	if t.lbu.Tags.Has(tagTakenFrom) && p.cloud.ServesOthers(t.lbu) {
		p.postpone(it)
		return
	}
	needs := slices.Concat(t.exists, p.closed[lbuPort{name, want.Port}], p.openingNeeds(t, want))
	steps := p.add(it, create, fmt.Sprintf("LBU %s does not listen on all the Service's ports", name), needs...)
	old, wasReplaced := p.past.replaced[lbuPort{name, want.Port}]
	if wasReplaced {
		p.History.replaced[lbuPort{name, want.Port}] = old
	}
	if refusal, refused := p.observed.Failed[change.KeyOf(create)]; wasReplaced && refused && !refusal.Due && p.mayKeep(old, want) {
		why := fmt.Sprintf("the cloud refuses the listener that was to replace %s", old)
		made[old.BackendPort] = p.addStep(false, change.CreateListener{LBU: name, Listener: old}, why)
	} else if steps != nil {
		made[want.BackendPort] = steps
	}
}

// mayKeep reports whether an old listener is safe in place of the wanted one: it must lead to a node port that is
// still the owner's, and never serves plain text where TLS was asked for.
func (p *planner) mayKeep(old outscale.Listener, want Port) bool {
	return p.nodePorts[old.BackendPort] && (want.Certificate == "" || old.Certificate != "")
}

// planReplacements deletes and creates the listeners that cannot be changed in place. It returns the deletions.
func (p *planner) planReplacements(t *target, outdated []Port, made map[outscale.Port][]change.StepID) (removed []change.StepID) {
	name, trials := t.lbu.Name, map[string][]change.StepID{}
	var creations []func()
	for _, want := range outdated {
		old, _ := t.lbu.Listener(want.Port)
		it, create := portItem(Listeners, want.Port), change.CreateListener{LBU: name, Listener: want.Listener}
		why := fmt.Sprintf("LBU %s forwards %s, and a listener cannot be changed in place", name, old)
		repair := p.isRepair(create, it)
		refusal, refused := p.observed.Failed[change.KeyOf(create)]
		if repair && p.want.HeldBy != "" || refused && !refusal.Due {
			// The port stays as it is. The step is in the plan only to be reported.
			p.add(it, create, why)
			continue
		}
		tried := p.planTrial(t, want.Listener, refused, trials)
		p.History.replaced[lbuPort{name, want.Port}] = old
		deleted := p.addStep(repair, change.DeleteListener{LBU: name, Listener: old}, why, tried...)
		removed = append(removed, deleted...)
		creations = append(creations, func() { made[want.BackendPort] = p.add(it, create, why, deleted...) })
	}
	// The creations come after all deletions, so that each kind takes one call.
	for _, add := range creations {
		add()
	}
	return removed
}

// planTrial tries a listener on a spare port before a working one is deleted for it, if its certificate is new or
// the cloud has refused it before. Our group does not admit the spare port, and a later plan removes it.
func (p *planner) planTrial(t *target, want outscale.Listener, refused bool, trials map[string][]change.StepID) []change.StepID {
	proves := func(have outscale.Listener) bool {
		return have.Certificate == want.Certificate && (!refused || have.Protocol == want.Protocol && have.BackendProtocol == want.BackendProtocol)
	}
	if steps, planned := trials[want.Certificate]; planned || want.Certificate == "" && !refused || slices.ContainsFunc(t.lbu.Listeners, proves) {
		return steps
	}
	taken := byPort(slices.Concat(t.lbu.Listeners, listenersOf(t.ports)))
	for want.Port = math.MaxUint16 - outscale.Port(len(trials)); taken[want.Port].Port != 0; {
		want.Port--
	}
	why := "certificate " + want.Certificate + " is untried"
	if refused {
		why = "the cloud has refused this listener before"
	}
	trials[want.Certificate] = p.addStep(false, change.CreateListener{LBU: t.lbu.Name, Listener: want}, why)
	return trials[want.Certificate]
}

// planUnwantedListeners removes the listeners on other ports. A trial goes once it has served, and is never held back.
func (p *planner) planUnwantedListeners(t *target, replaced []change.StepID) (removed []change.StepID) {
	wanted := byPort(listenersOf(t.ports))
	for _, have := range t.lbu.Listeners {
		closed := p.closed[lbuPort{t.lbu.Name, have.Port}]
		if _, ok := wanted[have.Port]; ok || closed != nil {
			removed = append(removed, closed...)
			continue
		}
		remove, it := change.DeleteListener{LBU: t.lbu.Name, Listener: have}, portItem(Listeners, have.Port)
		why := fmt.Sprintf("LBU %s listens on port %d, which the Service does not have", t.lbu.Name, have.Port)
		if have.Port >= firstTrialPort && p.nodePorts[have.BackendPort] {
			removed = append(removed, p.addStep(false, remove, why, replaced...)...)
			continue
		}
		removed = append(removed, p.add(it, remove, why)...)
	}
	return removed
}
