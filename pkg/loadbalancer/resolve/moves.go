package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// The cloud cannot change the type or the subnet of an LBU. After such an edit the old LBU fits no instance, so a new
// one is made as for any instance that lacks one. This file makes the new LBU Incoming and the old one Outgoing, and
// retirement.go ends the old one. model.Phase describes the whole life of an LBU.

// enter gives an LBU a phase. One that has this phase already keeps the time at which it began.
func (r *resolver) enter(phase model.Phase, lbu *outscale.LBU, successor cluster.LBUName) {
	next := model.Transition{LBU: lbu.Name, Phase: phase, Since: r.nextSecond(), Successor: successor}
	if last := r.Owner.Transitions.Of(lbu.Name); last.Phase == phase {
		next.Since = last.Since
	}
	r.Transitions = append(r.Transitions, next)
}

// nextSecond rounds up, since the record has whole seconds and no wait may be cut short.
func (r *resolver) nextSecond() time.Time {
	return time.Unix(r.actual.Now.Add(time.Second-1).Unix(), 0)
}

func (r *resolver) phaseOf(lbu *outscale.LBU) model.Phase {
	return r.Owner.Transitions.Of(lbu.Name).Phase
}

// wasNeverPublished reports whether no client has ever been given an LBU's address.
func (r *resolver) wasNeverPublished(lbu *outscale.LBU) bool {
	return r.phaseOf(lbu) == model.Incoming && !r.Owner.Published.Has(lbu)
}

// isAbandoned reports whether Outscale's CCM left an LBU behind after an edit of its name. It may still have clients,
// so it is left alone, unless it must not be public.
func (r *resolver) isAbandoned(lbu *outscale.LBU) bool {
	isUnknown := !lbu.Tags.Has(cluster.TagServiceUID) && !r.Owner.Published.Has(lbu) && r.phaseOf(lbu) == ""
	return isUnknown && !r.mustClose(lbu)
}

// findOutgoing picks, for each instance whose own LBU is not published yet, a leftover LBU that serves meanwhile.
func (r *resolver) findOutgoing(leftovers []*outscale.LBU) (outgoing, rest []*outscale.LBU) {
	return r.pair(leftovers, func(index int, lbu *outscale.LBU) bool {
		if own := r.assigned[index]; own != nil && r.Owner.Published.Has(own) {
			return false
		}
		if r.wouldExchangeIPs(r.desired.Instances[index], lbu) {
			return false
		}
		isRetiring := r.phaseOf(lbu) == model.Retiring && !r.Owner.Published.Has(lbu)
		return !isRetiring && !r.wasNeverPublished(lbu) && !r.isAbandoned(lbu)
	})
}

// resolveIncoming finds the predecessor of each LBU that is not published yet, and marks the new ones as Incoming.
func (r *resolver) resolveIncoming() {
	published := lists.Select(r.owned.LBUs, r.Owner.Published.Has)
	for _, lbu := range r.LBUs {
		if r.Owner.Published.Has(lbu.Actual) {
			continue
		}
		lbu.Predecessor = cmp.Or(r.outgoing[lbu.Index], cmp.Or(published...))
		last := r.Owner.Transitions.Of(lbu.Name())
		// An LBU that has served before must not be deleted as an unused one.
		isMissingFromRecord := lbu.Predecessor != nil && !slices.Contains(r.Owner.Had, lbu.Name())
		isFresh := lbu.IsNew || lbu.Actual.Starting() || isMissingFromRecord
		if last.Phase == model.Retiring {
			r.Transitions = append(r.Transitions, last)
		} else if last.Phase == model.Incoming || isFresh && !lbu.Actual.Tags.Has(model.TagTakenFrom) {
			r.enter(model.Incoming, lbu.Actual, "")
		}
	}
}

func (r *resolver) resolveOutgoing() {
	for index, old := range r.outgoing {
		if old == nil {
			continue
		}
		var successor cluster.LBUName
		if i := slices.IndexFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.Index == index }); i >= 0 {
			successor = r.LBUs[i].Name()
		}
		r.enter(model.Outgoing, old, successor)
		r.addUnassignedLBU(index, old)
		r.Pending.AddAll(model.Type | model.Place | model.NodeRules)
	}
}

// addUnassignedLBU adds an LBU that keeps its address, and otherwise goes on following the Service.
func (r *resolver) addUnassignedLBU(index int, lbu *outscale.LBU) {
	r.LBUs = append(r.LBUs, &model.LBU{Index: index, Actual: lbu, Unassigned: true, PinnedIP: model.PinnedIP(lbu)})
}

// mustClose reports whether an LBU is public although its owner asks for an internal one.
func (r *resolver) mustClose(lbu *outscale.LBU) bool {
	return r.desired.TypeSet && r.desired.Internal && !lbu.Internal && !r.MayKeep.Has(model.Type)
}

// endOf returns when an outgoing LBU that must close does so, or when a retiring one has retired.
func (r *resolver) endOf(transition model.Transition) time.Time {
	return transition.Since.Add(r.desired.RetireAfter)
}

// closeOverduePublicLBUs closes a public LBU whose internal successor is late. It stays, so the edit can be undone.
func (r *resolver) closeOverduePublicLBUs() {
	// A port is Private if its Service asks for an internal LBU, and also if its type is unreadable. mustClose holds
	// only in the first case. So in the second, no new deadline begins, but a closed LBU does not open again, and a
	// retiring one still closes.
	mayBeInternal := slices.ContainsFunc(r.ports, func(port model.Port) bool { return port.Private })
	for _, lbu := range r.LBUs {
		if lbu.Actual.Internal || !mayBeInternal {
			continue
		}
		transition := r.Transitions.Of(lbu.Name())
		hasDeadline := transition.Phase == model.Retiring || transition.Phase != "" && r.mustClose(lbu.Actual)
		switch end := r.endOf(transition); {
		case len(lbu.Actual.Listeners) == 0 && !r.Owner.Published.Has(lbu.Actual):
			lbu.Closed = true
		case !hasDeadline:
		case r.actual.Now.Before(end):
			r.DueAt = change.Earlier(r.DueAt, end)
		default:
			lbu.Closed = true
			r.closeListeners(lbu.Actual, "the Service asks for an internal LBU, and this one is public")
		}
	}
}

func (r *resolver) closeListeners(lbu *outscale.LBU, why string) {
	for _, listener := range lbu.Listeners {
		r.close(model.Closing{LBU: lbu.Name, Listener: listener, Why: why, Expected: true})
	}
}

// noteMoves says which step each move is at.
func (r *resolver) noteMoves() {
	for _, old := range r.LBUs {
		transition := r.Transitions.Of(old.Name())
		if transition.Phase != model.Outgoing {
			continue
		}
		fate := fmt.Sprintf("The old address serves until the new one is published, and then for %s more",
			r.desired.RetireAfter)
		if old.Closed {
			fate = "The old address is closed, since the Service asks for an internal one"
		} else if r.mustClose(old.Actual) {
			fate += ". osc-ccm opens no new port and no new source range on it, and closes it at " +
				timeText(r.endOf(transition)) + " if no new address is published by then"
		}
		r.Notes.Add(model.Moving, "LBU %s is being replaced: %s. %s", old.Name(), r.stepOf(transition.Successor), fate)
	}
}

func (r *resolver) stepOf(successor cluster.LBUName) string {
	i := slices.IndexFunc(r.LBUs, func(lbu *model.LBU) bool { return lbu.Name() == successor })
	if i < 0 {
		return "the new LBU cannot be created yet"
	}
	lbu := r.LBUs[i].Actual
	description := fmt.Sprintf("the %s LBU %s in %s", model.TypeName(lbu.Internal), lbu.Name, lbu.Subnet)
	switch {
	case r.LBUs[i].IsNew:
		return description + " is to be made"
	case lbu.Starting():
		return description + " is starting"
	case !r.hasBackendUp(lbu):
		return description + " has no backend up yet"
	default:
		return description + " is getting its last settings"
	}
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339) }
