package diff

import (
	"fmt"
	"math"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// listenerSteps are the steps on the listeners of one LBU.
type listenerSteps struct {
	// created has the step that creates the wanted listener of a port.
	created map[outscale.Port]needs
	// restored has the step that puts an old listener back on a port.
	restored map[outscale.Port]needs
	removed  needs
}

func listenerPurpose(port outscale.Port) Purpose {
	return serving(model.PortItem(model.Listeners, port))
}

// diffClosings removes the listeners that must go at once.
func (d *differ) diffClosings() {
	for _, closing := range d.target.Close {
		purpose := listenerPurpose(closing.Listener.Port)
		purpose.Urgent = true
		purpose.Expected = closing.Expected
		remove := change.DeleteListener{LBU: closing.LBU, Listener: closing.Listener}
		d.closed[model.LBUPort{LBU: closing.LBU, Port: closing.Listener.Port}] = d.addClosing(
			purpose,
			remove,
			closing.Why,
		)
	}
}

// diffListeners touches only the ports that differ. detached are the steps that take other groups off the LBU.
func (d *differ) diffListeners(lbu *model.LBU, detached needs) listenerSteps {
	steps := listenerSteps{created: map[outscale.Port]needs{}, restored: map[outscale.Port]needs{}}
	var outdated []outscale.Listener
	for _, want := range lbu.Listeners {
		have, exists := lbu.Actual.Listener(want.Port)
		isClosing := d.closed[model.LBUPort{LBU: lbu.Name(), Port: want.Port}] != nil
		switch {
		case !exists || isClosing:
			d.open(lbu, want.Listener, detached, &steps)
		case !forwardsAlike(have, want.Listener):
			outdated = append(outdated, want.Listener)
		case want.Certificate != "" && have.Certificate != want.Certificate:
			d.diffCertificate(lbu, have, want)
		}
	}
	d.replace(lbu, outdated, &steps)
	d.removeUnwanted(lbu, &steps)
	return steps
}

func forwardsAlike(a, b outscale.Listener) bool {
	return a.BackendPort == b.BackendPort && a.Protocol == b.Protocol && a.BackendProtocol == b.BackendProtocol
}

// open creates a missing listener, once the port admits only its own clients.
func (d *differ) open(lbu *model.LBU, want outscale.Listener, detached needs, steps *listenerSteps) {
	at := model.LBUPort{LBU: lbu.Name(), Port: want.Port}
	d.Unready.Insert(at)
	if lbu.OpensNoPort {
		d.Pending.Add(model.PortItem(model.Listeners, want.Port))
		return
	}

	create := change.CreateListener{LBU: lbu.Name(), Listener: want}
	// If this step has failed before, it says which listener was deleted for it.
	if failed, ok := d.actual.Failures[change.KeyOf(create)].Change.(change.CreateListener); ok {
		create.Replaces = failed.Replaces
	}
	why := fmt.Sprintf("LBU %s does not listen on all the Service's ports", lbu.Name())
	if d.actual.RefusalOf(create).Postponed && d.mayRestore(create.Replaces, want) {
		d.addPostponed(listenerPurpose(want.Port), create, why)
		restore := change.CreateListener{LBU: lbu.Name(), Listener: create.Replaces}
		steps.restored[want.Port] = d.Add(restore,
			fmt.Sprintf("the cloud refuses the listener that was to replace %s", create.Replaces))
		return
	}
	before := slices.Concat(d.lbuExists[lbu.Name()], d.closed[at], detached, d.revokesBeforeOpening(want.Port))
	steps.created[want.Port] = d.add(listenerPurpose(want.Port), create, why, before...)
}

// mayRestore reports whether an old listener is safe in place of the wanted one. It must lead to a node port that is
// still the owner's, and must not serve plain text where TLS is asked for.
func (d *differ) mayRestore(old, want outscale.Listener) bool {
	return d.target.NodeRules.Own.Has(old.BackendPort) && !lacksTLS(old, want)
}

func lacksTLS(have, want outscale.Listener) bool {
	return have.Certificate == "" && want.Certificate != ""
}

// replace deletes and creates the listeners that cannot be changed in place. All deletions come before all creations,
// so that each kind takes one call.
func (d *differ) replace(lbu *model.LBU, outdated []outscale.Listener, steps *listenerSteps) {
	whyReplace := func(old outscale.Listener) string {
		return fmt.Sprintf("LBU %s forwards %s, and a listener cannot be changed in place", lbu.Name(), old)
	}
	var creations []change.CreateListener
	deleted := map[outscale.Port]needs{}
	trials := map[string]needs{}
	for _, want := range outdated {
		old, _ := lbu.Actual.Listener(want.Port)
		create := change.CreateListener{LBU: lbu.Name(), Listener: want, Replaces: old}
		refusal := d.actual.RefusalOf(create)
		if refusal.Postponed && !lacksTLS(old, want) {
			d.addPostponed(listenerPurpose(want.Port), create, whyReplace(old))
			continue
		}
		// Plain text must end whether or not the cloud takes the certificate.
		var tried needs
		if !lacksTLS(old, want) {
			tried = d.try(lbu, want, refusal.Refused, trials)
		}
		remove := change.DeleteListener{LBU: lbu.Name(), Listener: old}
		deleted[want.Port] = d.add(listenerPurpose(want.Port), remove, whyReplace(old), tried...)
		steps.removed = append(steps.removed, deleted[want.Port]...)
		creations = append(creations, create)
	}
	for _, create := range creations {
		port := create.Listener.Port
		steps.created[port] = d.add(listenerPurpose(port), create, whyReplace(create.Replaces), deleted[port]...)
	}
}

// try creates a listener on a spare port before a working one is deleted for it, if its certificate is new or the
// cloud has refused it before. Our group does not admit the spare port, and a later round removes the listener.
// trials has the trials so far, by certificate.
func (d *differ) try(lbu *model.LBU, want outscale.Listener, wasRefused bool, trials map[string]needs) needs {
	if trial, planned := trials[want.Certificate]; planned {
		return trial
	}
	proves := func(have outscale.Listener) bool {
		sameProtocols := have.Protocol == want.Protocol && have.BackendProtocol == want.BackendProtocol
		return have.Certificate == want.Certificate && (sameProtocols || !wasRefused)
	}
	isSafe := want.Certificate == "" && !wasRefused
	if isSafe || slices.ContainsFunc(lbu.Actual.Listeners, proves) {
		return nil
	}

	trial := want
	trial.Port = math.MaxUint16 - outscale.Port(len(trials))
	for isTaken(lbu, trial.Port) {
		trial.Port--
	}
	why := "certificate " + want.Certificate + " is untried"
	if wasRefused {
		why = "the cloud has refused this listener before"
	}
	purpose := listenerPurpose(want.Port)
	purpose.Quiet = true
	trials[want.Certificate] = d.add(purpose, change.CreateListener{LBU: lbu.Name(), Listener: trial}, why)
	return trials[want.Certificate]
}

func isWanted(lbu *model.LBU, port outscale.Port) bool {
	return slices.ContainsFunc(lbu.Listeners, func(l model.Listener) bool { return l.Port == port })
}

func isTaken(lbu *model.LBU, port outscale.Port) bool {
	_, exists := lbu.Actual.Listener(port)
	return exists || isWanted(lbu, port)
}

// removeUnwanted removes the listeners on ports that the target does not have.
func (d *differ) removeUnwanted(lbu *model.LBU, steps *listenerSteps) {
	replaced := slices.Clone(steps.removed)
	for _, have := range lbu.Actual.Listeners {
		closed := d.closed[model.LBUPort{LBU: lbu.Name(), Port: have.Port}]
		steps.removed = append(steps.removed, closed...)
		if closed != nil || isWanted(lbu, have.Port) {
			continue
		}
		remove := change.DeleteListener{LBU: lbu.Name(), Listener: have}
		why := fmt.Sprintf("LBU %s listens on port %d, which the Service does not have", lbu.Name(), have.Port)
		if isTrial := have.Port >= model.FirstTrialPort && d.target.NodeRules.Own.Has(have.BackendPort); isTrial {
			steps.removed = append(steps.removed, d.Add(remove, why, replaced...)...)
			continue
		}
		purpose := listenerPurpose(have.Port)
		// A rule of ours that spans ports would let clients into this listener.
		purpose.Urgent = slices.ContainsFunc(d.target.Clients.Rules, func(rule outscale.Rule) bool {
			return network.CoversPort(rule, have.Port)
		})
		steps.removed = append(steps.removed, d.add(purpose, remove, why)...)
	}
}
