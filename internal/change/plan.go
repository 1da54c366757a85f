package change

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// StepID is the position of a step in its plan.
type StepID int

// Step is a change, its reason and its place in the order.
type Step struct {
	Change
	// Why says what is wrong without the change.
	Why string
	// Needs are earlier steps that must succeed first, such as the grant before a revoke.
	Needs []StepID
	// Optional marks a step whose refusal by the EIM policy is no failure.
	Optional bool
	// NeedsActiveLBU marks a step that waits until the earlier changes of its LBU are in effect. That takes a later
	// run, whose read shows the LBU active.
	NeedsActiveLBU bool
	// Repair marks a step that undoes drift. The others follow an edit, or a Node that came or went.
	Repair bool
	// Closes marks a step that withdraws access. It goes ahead of other work. It also needs no fresh read, because
	// the desired state alone justifies it.
	Closes bool
	// NeedsFreshRead marks an addition that could do harm if it rested on an old read. Creations and removals always
	// need a fresh read, and are not marked.
	NeedsFreshRead bool
	// Postponed marks a step that is not sent. It is in the plan so that its failure is reported and remembered.
	Postponed bool
	// WasGone is set, once a group's deletion has succeeded, if the cloud no longer had that group.
	WasGone bool
}

// Kind returns the kind of the step's change.
func (s Step) Kind() Kind { return s.describe().kind }

// Resource returns the name or id of what the step changes.
func (s Step) Resource() string { return s.describe().resource }

// String says what the step does, in the imperative.
func (s Step) String() string { return Batch{s}.String() }

func (s Step) effect() effect { return s.describe().effect }

func (s Step) mustReadFresh() bool { return s.NeedsFreshRead || s.effect() != adds && !s.Closes }

// Creates reports whether the step makes a resource.
func (s Step) Creates() bool { return s.effect() == creates }

// Key returns the key of the step's change.
func (s Step) Key() Key { return KeyOf(s.Change) }

// Plan is an ordered list of steps. The zero plan is empty.
type Plan struct {
	Steps []Step
}

// Add appends a step. It returns the step's id in a list, so that a later step can take it as its needs.
func (p *Plan) Add(change Change, why string, needs ...StepID) []StepID {
	p.Steps = append(p.Steps, Step{Change: change, Why: why, Needs: slices.Clip(needs)})
	return []StepID{StepID(len(p.Steps) - 1)}
}

// AddOptional is Add for a step that a narrow EIM policy may refuse.
func (p *Plan) AddOptional(change Change, why string, needs ...StepID) []StepID {
	id := p.Add(change, why, needs...)
	p.Steps[id[0]].Optional = true
	return id
}

// Append adds the steps of another plan.
func (p *Plan) Append(other Plan) {
	offset := StepID(len(p.Steps))
	for _, step := range other.Steps {
		step.Needs = slices.Clone(step.Needs)
		for i := range step.Needs {
			step.Needs[i] += offset
		}
		p.Steps = append(p.Steps, step)
	}
}

// Without returns the plan without some steps, and without the steps that need them.
func (p Plan) Without(drop func(Step) bool) Plan {
	var kept Plan
	newIDs := map[StepID]StepID{}
	for i, step := range p.Steps {
		var needs []StepID
		for _, need := range step.Needs {
			if id, ok := newIDs[need]; ok {
				needs = append(needs, id)
			}
		}
		if drop(step) || len(needs) < len(step.Needs) {
			continue
		}
		step.Needs = needs
		newIDs[StepID(i)] = StepID(len(kept.Steps))
		kept.Steps = append(kept.Steps, step)
	}
	return kept
}

// Empty reports whether there is nothing to do.
func (p Plan) Empty() bool { return len(p.Steps) == 0 }

// Closes reports whether any step withdraws access.
func (p Plan) Closes() bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Closes })
}

// Contains reports whether the plan makes an equal change.
func (p Plan) Contains(change Change) bool {
	key := KeyOf(change)
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Key() == key })
}

// Entry is one call as the plan and cleanup commands print it.
type Entry struct {
	Kind     Kind   `json:"kind"`
	Resource string `json:"resource"`
	Change   string `json:"change"`
	Reason   string `json:"reason"`
}

// Entries describes the calls that the steps take.
func (p Plan) Entries() []Entry { return lists.Map(p.Batches(), Batch.Entry) }

// Entry describes a call.
func (b Batch) Entry() Entry {
	return Entry{Kind: b[0].Kind(), Resource: b[0].Resource(), Change: b.String(), Reason: b.Why()}
}

func (e Entry) String() string { return e.Change + "\n      because " + e.Reason }
