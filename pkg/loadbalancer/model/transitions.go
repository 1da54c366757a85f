package model

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// Phase says where an LBU stands while it replaces another, or is replaced. An LBU that simply serves has none.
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
