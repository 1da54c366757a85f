package change

import (
	"iter"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// maxBatch keeps a request to a size that the API is assumed to take.
const maxBatch = 100

// Batch is steps that share one call. It is never empty.
type Batch []Step

// batchable is a change that can share a call with others of its kind on its resource.
type batchable interface {
	verifiable
	// batchText says what one call with all the changes of a batch does.
	batchText(Batch) string
}

// callKey is equal for the steps that may share a call.
type callKey struct {
	kind     Kind
	resource string
	// variant separates the steps of one kind and resource that still cannot share a call.
	variant  string
	optional bool
	repair   bool
	closes   bool
}

func (s Step) callKey() callKey {
	d := s.describe()
	key := callKey{kind: d.kind, resource: d.resource, optional: s.Optional, repair: s.Repair, closes: s.Closes}
	switch change := s.Change.(type) {
	case Grant:
		key.variant = string(change.Rule.Flow)
	case Revoke:
		key.variant = string(change.Rule.Flow)
	case SetLBUGroup:
		// One call replaces the whole list, so attaching and detaching must share it.
		key.closes = false
	case batchable:
		// Any two of these can share a call.
	default:
		key.variant = d.item
	}
	return key
}

// String says what the call does, in the imperative.
func (b Batch) String() string { return b[0].describe().text(b) }

// Why lists the steps' reasons.
func (b Batch) Why() string {
	var reasons []string
	for _, step := range b {
		reasons = lists.AppendNew(reasons, step.Why)
	}
	return cluster.Printable(cluster.Join(reasons))
}

// itemsOf returns one field of each change in a batch.
func itemsOf[C Change, T any](b Batch, field func(C) T) []T {
	return lists.Map(b, func(s Step) T { return field(s.Change.(C)) })
}

// Batches returns the calls that the plan takes if every step succeeds.
func (p Plan) Batches() []Batch {
	done := make([]bool, len(p.Steps))
	isDue := func(id StepID) bool { return !done[id] }
	isMet := func(id StepID) bool { return done[id] }
	var batches []Batch
	for call := range p.calls(isDue, isMet) {
		for _, id := range call {
			done[id] = true
		}
		batches = append(batches, p.batch(call))
	}
	return batches
}

func (p Plan) batch(ids []StepID) Batch {
	return lists.Map(ids, func(id StepID) Step { return p.Steps[id] })
}

// calls yields the steps of each call, in order. A step that is due joins an earlier step's call if each of its needs
// is met, or is in that call too.
func (p Plan) calls(isDue, isMet func(StepID) bool) iter.Seq[[]StepID] {
	return func(yield func([]StepID) bool) {
		keys := make([]callKey, len(p.Steps))
		// waiting has, for each key, the steps that the loop below has not passed yet.
		waiting := map[callKey][]StepID{}
		for i, step := range p.Steps {
			keys[i] = step.callKey()
			waiting[keys[i]] = append(waiting[keys[i]], StepID(i))
		}
		for i, key := range keys {
			candidates := waiting[key]
			waiting[key] = candidates[1:]
			if !isDue(StepID(i)) || !p.isReady(StepID(i), nil, isMet) {
				continue
			}
			var call []StepID
			for _, id := range candidates {
				if len(call) == maxBatch {
					break
				}
				if isDue(id) && p.isReady(id, call, isMet) {
					call = append(call, id)
				}
			}
			if !yield(call) {
				return
			}
		}
	}
}

// isReady reports whether each need of a step is met, or is part of a call.
func (p Plan) isReady(id StepID, call []StepID, isMet func(StepID) bool) bool {
	for _, need := range p.Steps[id].Needs {
		if !isMet(need) && !slices.Contains(call, need) {
			return false
		}
	}
	return true
}
