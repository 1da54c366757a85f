package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// Guard makes the controller's repairs with cloud credentials alone. It knows no Node and holds no Lease, so its
// repairs only add. Any number of guards can run beside the controller.
type Guard struct {
	reconciler *reconciler
}

// NewGuard returns a guard. self is the VM that it runs on, if any. That is the only stuck backend that it links again.
func NewGuard(inv *inventory.Inventory, options Options, repair controller.RepairMode, self cluster.VMID) *Guard {
	noNodes := func() ([]*v1.Node, bool) { return nil, false }
	monitor := newMonitor(guardCredentials(options))
	monitor.isGuard = true
	monitor.self = self
	return &Guard{newReconciler(newObserver(inv, options, noNodes), monitor, change.NewApplier(inv), repair)}
}

// Run repairs until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	for ctx.Err() == nil {
		_, comeBackAt := g.reconciler.reconcile(ctx)
		sleepUntil(ctx, comeBackAt, nil)
	}
}

// Once reconciles once and prints its repairs. It fails if something is left that needs repair.
func (g *Guard) Once(ctx context.Context, out io.Writer) error {
	// There is no later reconcile that could use a slow answer.
	g.reconciler.observer.maxWait = controller.LongReadWait
	latest, _ := g.reconciler.reconcile(ctx)
	for _, batch := range latest.outcome.Done {
		fmt.Fprintf(out, "%s; repaired: %s\n", batch.Why(), batch)
	}

	if meta.IsStatusConditionFalse(latest.conditions, conditionPermitted) {
		fmt.Fprintf(out, "warning: %s\n", meta.FindStatusCondition(latest.conditions, conditionPermitted).Message)
	}

	repaired := meta.FindStatusCondition(latest.conditions, conditionRepaired)
	pathsOpen := meta.FindStatusCondition(latest.conditions, conditionPathsOpen)
	switch {
	case repaired == nil:
		// The cloud could not be read, and Ready says why.
		return errors.New(meta.FindStatusCondition(latest.conditions, conditionReady).Message)
	case repaired.Status != metav1.ConditionTrue:
		return errors.New(repaired.Message)
	case len(latest.outcome.Done) > 0:
		// The LBU has not checked its backends since the repair, so a backend that is DOWN is no failure yet.
		return nil
	case pathsOpen.Status != metav1.ConditionTrue:
		return errors.New(pathsOpen.Message)
	default:
		_, err := fmt.Fprintln(out, "There is nothing to repair.")
		return err
	}
}
