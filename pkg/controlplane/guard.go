package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// Guard makes the controller's repairs with cloud credentials alone. It knows no Node and has no lease,
// so it only adds, and any number can run beside the controller.
type Guard struct{ reconciler *reconciler }

// NewGuard returns a guard. self is the VM that it runs on, if any: the only backend that it may link afresh.
func NewGuard(inv *inventory.Inventory, options Options, repair controller.RepairMode, self cluster.VMID) *Guard {
	c := credentials{caFiles: []string{podCAFile, kubeadmCAFile}, tokenFile: podTokenFile}
	if options.caFile != "" {
		c.caFiles = []string{options.caFile}
	}
	r := newReconciler(inv, change.NewApplier(inv), options, repair, c)
	r.guard, r.self = true, self
	return &Guard{r}
}

// Run repairs until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) { g.reconciler.pass(ctx) }, g.reconciler.interval())
}

// Once makes one pass and prints its repairs. It fails if it leaves something that needs repair.
func (g *Guard) Once(ctx context.Context, out io.Writer) error {
	repairs := 0
	g.reconciler.patience = controller.LongReadWait // No later pass would use a slow answer.
	g.reconciler.repaired = func(batch change.Batch) {
		repairs++
		fmt.Fprintf(out, "%s; repaired: %s\n", batch.Why(), batch)
	}
	conditions := g.reconciler.pass(ctx).conditions
	repaired, paths := meta.FindStatusCondition(conditions, conditionRepaired), meta.FindStatusCondition(conditions, conditionPathsOpen)
	switch {
	case repaired == nil:
		return errors.New(conditions[0].Message)
	case repaired.Status != metav1.ConditionTrue:
		return errors.New(repaired.Message)
	case repairs > 0:
		// The LBU has yet to check its backends again, so their health says nothing.
		return nil
	case paths.Status != metav1.ConditionTrue:
		return errors.New(paths.Message)
	default:
		_, err := fmt.Fprintln(out, "There is nothing to repair.")
		return err
	}
}
