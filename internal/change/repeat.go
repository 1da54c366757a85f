package change

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// verifiable is a change whose effect a snapshot shows.
type verifiable interface {
	Change
	isDone(inventory.Snapshot) bool
}

// repeatable is a step that is harmless to repeat, in the form that the inventory's ledger keeps.
type repeatable struct{ Step }

func (r repeatable) ShowsIn(cloud inventory.Snapshot) bool {
	return r.Change.(verifiable).isDone(cloud)
}

func (r repeatable) ShownBy() inventory.Kinds { return r.shownBy() }

func (r *Run) noteRepeatable(batch Batch) {
	switch batch[0].Change.(type) {
	case Link, Unlink, Grant, Revoke, CreateListener, SetHealthCheck, CreateRoute:
		for _, step := range batch {
			step.Needs = nil
			r.inv.Wrote(r.owner, repeatable{step})
		}
	}
}

// RepeatUnseen makes the owner's writes again that reads still do not show.
//
// A read that lacks a write either lags, or shows drift that came right after the write. The inventory assumes lag,
// so that nothing is removed by mistake. Repeating the write covers the drift. A failure here needs no handling:
// either the read lagged, or the step comes back in a later plan.
func (r *Run) RepeatUnseen(ctx context.Context) {
	var again Plan
	for _, write := range r.inv.TakeUnseen(r.owner) {
		again.Steps = append(again.Steps, write.(repeatable).Step)
	}
	for _, batch := range again.Batches() {
		if r.running.isStopping() || !r.beginWriting() {
			return
		}
		err := batch[0].apply(ctx, r.Applier, batch)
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
