package model

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Reason is the reason of an event or a condition. The manual explains each.
type Reason string

// Reasons of a balancer that is not in sync.
const (
	Invalid        Reason = "InvalidService"
	Blocked        Reason = "CannotProvision"
	NotApplied     Reason = "EditNotApplied"
	Kept           Reason = "KeptAtTakeover"
	NobodyAdmitted Reason = "NobodyAdmitted"
	Held           Reason = "RepairHeld"
	Waiting        Reason = "WaitingForCloud"
	Deleting       Reason = "Deleting"
	// Moving and RetiringLBU say how far the replacement of an LBU has got.
	Moving      Reason = "MovingLoadBalancer"
	RetiringLBU Reason = "RetiringLoadBalancer"
	// Failed is upstream's reason, which operators already watch for.
	Failed Reason = "SyncLoadBalancerFailed"
)

// Reasons of warnings that leave a balancer in sync.
const (
	Ignored       Reason = "SettingIgnored"
	TooOpen       Reason = "GroupTooOpen"
	PoorPlacement Reason = "PoorPlacement"
	NodeSkipped   Reason = "NodeSkipped"
	LeftBehind    Reason = "LeftBehind"
	// Unavailable is upstream's reason for a balancer without nodes.
	Unavailable      Reason = "UnAvailableLoadBalancer"
	NoHealthyBackend Reason = "NoHealthyBackend"
	Stuck            Reason = "BackendStuck"
)

// Reasons of a balancer whose paths have a broken hop.
const (
	// Unreachable means that a port gets no traffic at all.
	Unreachable Reason = "LoadBalancerUnreachable"
	// PartlyUnreachable means that some clients or some nodes are cut off.
	PartlyUnreachable Reason = "PartlyUnreachable"
)

// BreaksSync reports whether the cloud differs from what was asked for.
func (r Reason) BreaksSync() bool {
	reasons := []Reason{Invalid, Blocked, NotApplied, Kept, NobodyAdmitted, Held, Waiting, Deleting, Failed}
	return slices.Contains(reasons, r) || r.IsProgress()
}

// IsProgress reports whether the reason tells of a step that is going as planned.
func (r Reason) IsProgress() bool { return r == Moving || r == RetiringLBU }

// Note is something that the operator should hear. Any stage may add one, and the report turns them into
// conditions and events.
type Note struct {
	Reason  Reason
	Message string
	// Port is set if the note is only for the Service that has this port.
	Port outscale.Port
}

// Notes are in the order in which they were found.
type Notes []Note

// Add appends a note.
func (n *Notes) Add(reason Reason, format string, args ...any) { n.AddFor(0, reason, format, args...) }

// AddFor appends a note about one port.
func (n *Notes) AddFor(port outscale.Port, reason Reason, format string, args ...any) {
	*n = append(*n, Note{Reason: reason, Message: cluster.Printable(fmt.Sprintf(format, args...)), Port: port})
}

// AddHeld appends the note for a repair that a pause holds back.
func (n *Notes) AddHeld(wrong, pausedBy, repair string) {
	n.Add(Held, "%s", DescribeHeld(wrong, pausedBy, repair))
}

// DescribeHeld says what is wrong, and which repair a pause holds back.
func DescribeHeld(wrong, pausedBy, repair string) string {
	return fmt.Sprintf("%s. osc-ccm would %s, but repairs are paused by %s; remove that to allow the repair",
		wrong, repair, pausedBy)
}

// Include reports whether any note has one of the reasons.
func (n Notes) Include(reasons ...Reason) bool {
	return slices.ContainsFunc(n, func(note Note) bool { return slices.Contains(reasons, note.Reason) })
}
