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
	// describe is String for a whole batch.
	describe(Batch) string
}

// callKey is equal for the steps that may share a call.
type callKey struct {
	kind     Kind
	resource string
	// variant is what else a call has only one of.
	variant                  string
	optional, repair, closes bool
}

func (s Step) callKey() callKey {
	key := callKey{kind: s.Kind(), resource: s.Resource(), optional: s.Optional, repair: s.Repair, closes: s.Closes}
	switch change := s.Change.(type) {
	case Grant:
		key.variant = string(change.Rule.Flow)
	case Revoke:
		key.variant = string(change.Rule.Flow)
	case SetLBUGroup:
		// One call replaces the whole list.
		key.closes = false
	case batchable:
	default:
		key.variant = s.item()
	}
	return key
}

func (b Batch) String() string {
	if change, ok := b[0].Change.(batchable); ok {
		return change.describe(b)
	}
	return b[0].String()
}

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
func (p Plan) Batches() (batches []Batch) {
	done := make([]bool, len(p.Steps))
	for ids := range p.calls(func(id StepID) bool { return !done[id] }, func(id StepID) bool { return done[id] }) {
		for _, id := range ids {
			done[id] = true
		}
		batches = append(batches, p.batch(ids))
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
		keys, waiting := make([]callKey, len(p.Steps)), map[callKey][]StepID{}
		for i, step := range p.Steps {
			keys[i] = step.callKey()
			waiting[keys[i]] = append(waiting[keys[i]], StepID(i))
		}
		for i, key := range keys {
			candidates := waiting[key]
			waiting[key] = candidates[1:]
			if id := StepID(i); !isDue(id) || !p.isReady(id, nil, isMet) {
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

func (p Plan) isReady(id StepID, call []StepID, isMet func(StepID) bool) bool {
	return !slices.ContainsFunc(p.Steps[id].Needs, func(need StepID) bool { return !isMet(need) && !slices.Contains(call, need) })
}
