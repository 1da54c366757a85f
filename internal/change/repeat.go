package change

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// verifiable is a change whose effect a snapshot shows.
type verifiable interface {
	Change
	isDone(inventory.Snapshot) bool
}

// Written is the writes of one loop that no read has shown yet. The zero value is empty.
//
// A read that lacks a write either lags, or shows damage that came right after it. Snapshots assume the first, so
// that nothing is removed by mistake. Repeating the write covers the second.
type Written struct{ steps []writtenStep }

type writtenStep struct {
	Step
	// at is the first write, and repeatedAt the latest.
	at, repeatedAt time.Time
}

// Add remembers the steps that are harmless to repeat.
func (w *Written) Add(batch Batch) {
	switch batch[0].Change.(type) {
	case Link, Unlink, Grant, Revoke, CreateListener, SetHealthCheck, CreateRoute:
		for _, step := range batch {
			step.Needs = nil
			w.steps = append(w.steps, writtenStep{step, time.Now(), time.Now()})
		}
	}
}

// Repeat makes the writes again that a later read still lacks, unless one of ours has undone them.
// Its failures mean that the read lagged, or come back as steps of a later plan.
func (w *Written) Repeat(ctx context.Context, a *Applier) {
	if len(w.steps) == 0 || a.running.isStopping() {
		return
	}
	current := a.inv.Snapshot()
	asRead, readAt := a.inv.AsRead()
	var again Plan
	var unseen []writtenStep
	for _, step := range w.steps {
		change, read := step.Change.(verifiable), readAt[step.shownBy()]
		if read.Sub(step.at) > inventory.MaxLag || !change.isDone(current) || read.After(step.at) && change.isDone(asRead) {
			continue
		}
		if read.Sub(step.repeatedAt) > a.inv.Timing.Lag() {
			step.repeatedAt, again.Steps = time.Now().Add(a.inv.Timing.Period/2), append(again.Steps, step.Step)
		}
		unseen = append(unseen, step)
	}
	w.steps = unseen
	for _, batch := range again.Batches() {
		err := batch[0].apply(ctx, a, batch)
		klog.FromContext(ctx).V(2).Info("Repeated a write that reads do not show", "change", batch.String(), "err", err)
	}
}

func (s Step) shownBy() inventory.Kinds {
	switch s.Change.(type) {
	case Grant, Revoke:
		return inventory.Groups
	case CreateRoute:
		return inventory.RouteTables
	default:
		return inventory.LBUs
	}
}
