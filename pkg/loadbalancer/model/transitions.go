package model

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// Phase says where an LBU stands while it replaces another, or is replaced. An LBU that simply serves has none.
//
// Package resolve works out all phases anew in each round, from the last ones and from the Service's status. A phase
// that it does not set again has ended. This is the whole life of an LBU, with the function that makes each change:
//
//	From      To        When                                                             In package resolve
//	(new)     Incoming  It is made for an instance, and its address is not published.    resolveIncoming
//	Incoming  none      The report has published its address.                            resolveIncoming
//	Incoming  (gone)    No instance needs it any more. It is deleted at once.            resolveSurplus
//	none      Outgoing  It fits no instance, and its successor is not published yet.     resolveOutgoing
//	none      Outgoing  It must not be public, and a bad value holds back the move.      leaveLBUsAsTheyAre
//	Outgoing  none      The edit was undone, so it fits its instance again.              assign
//	Outgoing  Retiring  The report has published its successor in its place.             retirementOf
//	none      Retiring  The Service asks for fewer LBUs.                                 retirementOf
//	Retiring  none      The edit was undone, and its address is published again.         assign, resolveIncoming
//	Retiring  (gone)    Desired.RetireAfter is over. It is deleted, or else retained.    retire
//
// An undo can leave two LBUs that both fit. assign then prefers the retiring one to its Successor, and the Successor
// retires in turn. An LBU that begins to retire although it fits gets no Successor, or the two would swap again.
//
// While the setting Instances is frozen, every LBU keeps the phase that it has.
type Phase string

// The phases.
const (
	// Incoming is a new LBU whose address has never been published.
	Incoming Phase = "incoming"
	// Outgoing is an LBU that no longer fits its Service. It keeps its address until its successor is published.
	Outgoing Phase = "outgoing"
	// Retiring is an LBU whose address has left the status. It serves the clients that still have it, for a while.
	Retiring Phase = "retiring"
)

// Transition is the phase of one LBU.
type Transition struct {
	LBU   cluster.LBUName
	Phase Phase
	Since time.Time
	// Successor is the LBU that takes the place of this one. A surplus LBU has none.
	Successor cluster.LBUName
}

// Transitions are those of one balancer. They are stored in the record.
type Transitions []Transition

// Of returns the transition of an LBU, or the zero value.
func (t Transitions) Of(name cluster.LBUName) Transition {
	for _, transition := range t {
		if transition.LBU == name {
			return transition
		}
	}
	return Transition{}
}

// String returns the text that parseTransition reads.
func (t Transition) String() string {
	return fmt.Sprintf("%s:%s:%d:%s", t.LBU, t.Phase, t.Since.Unix(), t.Successor)
}

func parseTransition(text string) (Transition, bool) {
	fields := strings.Split(text, ":")
	if len(fields) < 4 {
		return Transition{}, false
	}
	seconds, err := strconv.ParseInt(fields[2], 10, 64)
	return Transition{
		LBU:       cluster.LBUName(fields[0]),
		Phase:     Phase(fields[1]),
		Since:     time.Unix(seconds, 0),
		Successor: cluster.LBUName(fields[3]),
	}, err == nil
}
