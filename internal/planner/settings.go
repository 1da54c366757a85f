package planner

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
)

// checkOf returns the health check that an LBU should have.
func (p *planner) checkOf(t *target) outscale.HealthCheck {
	have, want := t.lbu.HealthCheck, p.want.HealthCheck
	switch {
	case p.want.Frozen.Has(HealthCheck) && !t.isNew:
		return have
	// An annotated check that never took effect may be one that every backend fails.
	case p.want.CustomCheck && !t.isNew && p.keepsInherited(t.lbu):
		want.Protocol, want.Port, want.Path = have.Protocol, have.Port, have.Path
	}
	return want
}

// planHealthCheck moves the check to another port only once that port is open, or every backend would go down.
func (p *planner) planHealthCheck(t *target, rules nodeRules) []plan.StepID {
	have, want := t.lbu.HealthCheck, p.checkOf(t)
	if asked := p.want.HealthCheck; want != asked && !p.want.Frozen.Has(HealthCheck) {
		p.noteKept("LBU %s checks %s %d%s, not %s %d%s", t.lbu.Name, have.Protocol, have.Port, have.Path, asked.Protocol, asked.Port, asked.Path)
	}
	if have == want {
		return nil
	}
	why, needs := fmt.Sprintf("LBU %s checks %s", t.lbu.Name, have), t.exists
	if t.isNew {
		why = "a new LBU has the cloud's default check"
	}
	if have.Port != want.Port {
		if p.unready[t.lbu.Name] = true; len(t.lbu.Backends) > 0 {
			needs = rules.byPort[want.Port]
		}
	}
	return p.add(item{HealthCheck, ""}, plan.SetHealthCheck{LBU: t.lbu.Name, Check: want}, why, needs...)
}

// detailsOf returns the settings that no sweep reads. They may be unknown.
func (p *planner) detailsOf(t *target) inventory.Details {
	if t.isNew {
		return inventory.DefaultDetails()
	}
	return p.cloud.Details[t.lbu.Name]
}

// planProxyOff clears the PROXY policy of a node port that is going away, while its listener still allows it.
func (p *planner) planProxyOff(t *target, leaving outscale.Listener, repair bool) {
	if port := leaving.BackendPort; p.detailsOf(t).ProxyPorts.Has(port) && !p.ownsNodePort(port) {
		p.addStep(repair, plan.SetProxy{LBU: t.lbu.Name, BackendPort: port}, fmt.Sprintf("node port %d is no longer used", port))
	}
}

// planProxy binds the policy anew for each listener that is being made, since it may have gone with the last one.
// It returns the steps that turn the header on.
func (p *planner) planProxy(t *target, made map[outscale.Port][]plan.StepID) (proxied []plan.StepID) {
	name, have := t.lbu.Name, p.detailsOf(t).ProxyPorts
	for _, want := range t.ports {
		port := want.BackendPort
		it, change := portItem(Proxy, port), plan.SetProxy{LBU: name, BackendPort: port, On: want.Proxy}
		if want.Frozen.Has(Proxy) {
			change.On = have.Has(port)
		}
		why := func() string {
			if change.On {
				return fmt.Sprintf("LBU %s sends no PROXY header to node port %d", name, port)
			}
			return fmt.Sprintf("LBU %s sends the PROXY header to node port %d", name, port)
		}
		if made[port] != nil {
			p.History.edits[it] = true
			p.History.Takeover.noteMade(port)
		}
		switch {
		case made[port] != nil && (change.On || have.Has(port)), t.isNew && change.On:
		case have == nil:
			p.unready[name] = p.unready[name] || change.On
			continue
		case change.On == have.Has(port), !slices.ContainsFunc(t.lbu.Listeners, func(l outscale.Listener) bool { return l.BackendPort == port }):
			continue
		case p.keepsInherited(t.lbu) && !p.History.Takeover.made[port]:
			p.noteKept("%s", why())
			continue
		}
		p.unready[name] = true
		proxied = append(proxied, p.add(it, change, why(), slices.Concat(t.exists, made[port])...)...)
	}
	return proxied
}

// planSettings compares only what is in effect: the timeout of draining that is off, for one, is not.
func (p *planner) planSettings(t *target) {
	name, details := t.lbu.Name, p.detailsOf(t)
	have, want := details.Attributes, p.want.Attributes
	if have != nil && !p.want.Frozen.Has(Attributes) &&
		(have.IdleTimeout != want.IdleTimeout || have.Draining != want.Draining || want.Draining && have.DrainingTimeout != want.DrainingTimeout) {
		why := fmt.Sprintf("the idle timeout or the draining of LBU %s differs", name)
		p.add(item{Attributes, ""}, plan.SetAttributes{LBU: name, Attributes: want}, why, t.exists...)
	}
	if log := p.want.AccessLog; !p.want.Frozen.Has(AccessLog) && (log.Enabled != t.lbu.AccessLog.Enabled || log.Enabled && log != t.lbu.AccessLog) {
		p.add(item{AccessLog, ""}, plan.SetAccessLog{LBU: name, Log: log}, fmt.Sprintf("the access log of LBU %s differs", name), t.exists...)
	}
	if details.ProxyPorts == nil || have == nil {
		p.noteUnread(t, details)
	}
}

// noteUnread keeps the edits that cannot be checked yet. It asks for the settings now if an edit, the backends or a
// takeover depend on them. Otherwise they are read in the background.
func (p *planner) noteUnread(t *target, details inventory.Details) {
	var unread Settings
	if details.ProxyPorts == nil {
		unread |= Proxy
	}
	if details.Attributes == nil {
		unread |= Attributes
	}
	unread &^= p.want.Frozen
	p.postponeAll(unread)
	if newLBU := (item{setup, string(t.lbu.Name)}); p.past.edits[newLBU] {
		p.postpone(newLBU)
	}
	if unread != 0 && !t.lbu.Starting() && (p.History.Edited().Has(unread|setup) || unread.Has(Proxy) && p.want.wantsProxy() ||
		len(t.lbu.Backends) == 0 || len(p.past.Held) > 0 || p.keepsInherited(t.lbu)) {
		p.Unread = append(p.Unread, t.lbu)
	}
}
