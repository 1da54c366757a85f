package planner

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// checkOf returns the health check that an LBU should have, and whether that is one that a takeover keeps.
func (p *planner) checkOf(t *target) (want outscale.HealthCheck, kept bool) {
	have, want := t.lbu.HealthCheck, p.want.HealthCheck
	if t.isNew {
		return want, false
	}
	// An annotated check that never took effect may be one that every backend fails.
	kept = p.want.CustomCheck && p.keepsInherited(t.lbu) && (have.Protocol != want.Protocol || have.Port != want.Port || have.Path != want.Path)
	if kept || want.Port == 0 || p.want.Frozen.Has(HealthCheck) && !p.isReleasedPort(have.Port) {
		want.Protocol, want.Port, want.Path = have.Protocol, have.Port, have.Path
	}
	if p.want.Frozen.Has(CheckTiming) {
		want.Interval, want.Timeout, want.HealthyThreshold, want.UnhealthyThreshold = have.Interval, have.Timeout, have.HealthyThreshold, have.UnhealthyThreshold
	}
	return want, kept
}

// isReleasedPort reports whether a frozen check is on a node port that the owner has given up, where nothing answers.
func (p *planner) isReleasedPort(port outscale.Port) bool {
	return p.leadsToStrangers(port) && port != p.want.HealthCheck.Port && !p.want.CustomCheck
}

// planHealthCheck moves the check to another port only once that port is open, or every backend would go down.
func (p *planner) planHealthCheck(t *target, rules nodeRules) []change.StepID {
	have := t.lbu.HealthCheck
	want, kept := p.checkOf(t)
	if asked := p.want.HealthCheck; kept {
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
		if p.unready[lbuPort{lbu: t.lbu.Name}] = true; len(t.lbu.Backends) > 0 {
			needs = rules.byPort[want.Port]
		}
	}
	return p.add(item{HealthCheck, ""}, change.SetHealthCheck{LBU: t.lbu.Name, Check: want}, why, needs...)
}

// detailsOf returns the settings that no sweep reads. They may be unknown.
func (p *planner) detailsOf(t *target) inventory.Details {
	if t.isNew {
		return inventory.DefaultDetails()
	}
	return p.cloud.Details[t.lbu.Name]
}

// planProxy binds the policy anew for each listener that is being made, since it may have gone with the last one.
// It returns the steps that turn the header on.
func (p *planner) planProxy(t *target, made map[outscale.Port][]change.StepID) (proxied []change.StepID) {
	name, details := t.lbu.Name, p.detailsOf(t)
	have := details.ProxyPorts
	for _, want := range t.ports {
		port := want.BackendPort
		it, edit := portItem(Proxy, port), change.SetProxy{LBU: name, BackendPort: port, On: want.Proxy}
		if want.Frozen.Has(Proxy) {
			edit.On = have.Has(port)
			p.unready[lbuPort{name, want.Port}] = true
		}
		why := func() string {
			if edit.On {
				return fmt.Sprintf("LBU %s sends no PROXY header to node port %d", name, port)
			}
			return fmt.Sprintf("LBU %s sends the PROXY header to node port %d", name, port)
		}
		if made[port] != nil {
			p.History.Takeover.noteMade(port)
		}
		isListening := slices.ContainsFunc(t.lbu.Listeners, func(l outscale.Listener) bool { return l.BackendPort == port })
		switch {
		case made[port] != nil && (edit.On || have.Has(port)), details.ProxyUnsure.Has(port) && edit.On && isListening:
			p.History.edits[it] = true
		case t.isNew && edit.On:
		case have == nil:
			p.unready[lbuPort{name, want.Port}] = p.unready[lbuPort{name, want.Port}] || edit.On
			continue
		case edit.On == have.Has(port), !isListening:
			continue
		case p.keepsInherited(t.lbu) && !p.History.Takeover.made[port]:
			p.noteKept("%s", why())
			continue
		}
		p.unready[lbuPort{name, want.Port}] = true
		step := p.add(it, edit, why(), slices.Concat(t.exists, made[port])...)
		// One Service's port must not keep a shared LBU from serving the others.
		if _, fails := p.observed.Failed[change.KeyOf(edit)]; p.want.Owner.Share == "" || !fails && made[port] == nil {
			proxied = append(proxied, step...)
		}
	}
	return proxied
}

// attributesOf leaves draining as it is unless it was asked for: it stays on once a node has left.
func (p *planner) attributesOf(t *target) outscale.Attributes {
	want := p.want.Attributes
	if have := p.detailsOf(t).Attributes; have != nil && p.want.Frozen.Has(Attributes) {
		return *have
	} else if have != nil && !p.want.DrainingSet {
		want.Draining = have.Draining
	}
	return want
}

// planDraining turns draining on before a running node is unlinked. The unlink does not need it to succeed.
func (p *planner) planDraining(t *target) {
	have, want := p.detailsOf(t).Attributes, p.attributesOf(t)
	if p.want.DrainingSet || want.Draining || have == nil && p.want.Frozen.Has(Attributes) {
		return
	}
	if have != nil && p.want.HeldBy != "" {
		want.IdleTimeout = have.IdleTimeout
	}
	want.Draining = true
	p.Plan.AddOptional(change.SetAttributes{LBU: t.lbu.Name, Attributes: want}, "a running node is about to leave, and its connections should finish")
}

// planSettings compares only what is in effect: the timeout of draining that is off, for one, is not.
func (p *planner) planSettings(t *target) {
	name, details := t.lbu.Name, p.detailsOf(t)
	have, want := details.Attributes, p.attributesOf(t)
	if have != nil && !p.want.Frozen.Has(Attributes) &&
		(have.IdleTimeout != want.IdleTimeout || have.Draining != want.Draining || want.Draining && have.DrainingTimeout != want.DrainingTimeout) {
		why := fmt.Sprintf("the idle timeout or the draining of LBU %s differs", name)
		p.add(item{Attributes, ""}, change.SetAttributes{LBU: name, Attributes: want}, why, t.exists...)
	}
	if log := p.want.AccessLog; !p.want.Frozen.Has(AccessLog) && (log.Enabled != t.lbu.AccessLog.Enabled || log.Enabled && log != t.lbu.AccessLog) {
		p.add(item{AccessLog, ""}, change.SetAccessLog{LBU: name, Log: log}, fmt.Sprintf("the access log of LBU %s differs", name), t.exists...)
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
	// An owner that uses none of these settings, and did not before, does without the ELB API.
	if p.observed.NoELB && !p.want.UsesELB() && !(History{edits: p.past.edits}).Edited().Has(unread) {
		return
	}
	p.postponeAll(unread)
	if newLBU := (item{setup, string(t.lbu.Name)}); p.past.edits[newLBU] {
		p.postpone(newLBU)
	}
	if unread != 0 && !t.lbu.Starting() && (p.History.Edited().Has(unread|setup) || unread.Has(Proxy) && p.want.wantsProxy() ||
		len(t.lbu.Backends) == 0 || len(p.past.Held) > 0 || p.keepsInherited(t.lbu)) {
		p.Unread = append(p.Unread, t.lbu)
	}
}
