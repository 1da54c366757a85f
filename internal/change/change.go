// Package change holds changes to the cloud as values, so that they can be printed, compared and applied in order.
//
// A Plan is a list of Steps, each with one Change. A Run applies the plans of one reconcile. To add a kind of change,
// write a struct with the two methods of Change, in the file of its resource.
package change

import (
	"context"
	"fmt"
)

// Kind names a kind of change. It is a label in metrics and a field in JSON output.
type Kind string

// Change is a write of one item, such as a VM, a rule or a listener.
type Change interface {
	describe() description
	// apply makes the write and records it in the inventory. The batch holds this change and all that share its call.
	apply(ctx context.Context, a *Applier, batch Batch) error
}

// description is what the applier and the operator need to know of a change.
// The kind, the resource and the item are in JSON output and in stored digests, so their spelling must not change.
type description struct {
	kind Kind
	// resource is the name or id of what is changed.
	resource string
	// item tells the change from the others of its kind on its resource.
	item   string
	effect effect
	// text says what a call with this change does, in the imperative. It is a function because it is seldom needed.
	text func(Batch) string
}

// textf returns the text of a change that never shares its call.
func textf(format string, args ...any) func(Batch) string {
	return func(Batch) string { return fmt.Sprintf(format, args...) }
}

type effect int

const (
	// adds is safe on an old snapshot: at worst, the cloud answers that it is done already.
	adds effect = iota
	// creates makes a resource whose id later steps need, so the plan is made again after it.
	creates
	// removes takes something away, or overwrites it, and so needs a fresh read.
	removes
)

// Key identifies a change from one plan to the next.
type Key struct {
	Kind           Kind
	Resource, Item string
}

// KeyOf returns the key of a change.
func KeyOf(change Change) Key {
	d := change.describe()
	return Key{Kind: d.kind, Resource: d.resource, Item: d.item}
}
