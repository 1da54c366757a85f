package controlplane

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
)

// Create makes the LBU that --control-plane-lb names, unless it exists. It waits until the LBU has an address, and
// opens the paths to it. It succeeds only if the LBU then matches every flag that was given.
// It is safe to interrupt Create at any point and to run it again.
func (g *Guard) Create(ctx context.Context, flags NewLBU) (Endpoint, error) {
	r := g.reconciler
	desired, err := flags.build(r.options)
	if err != nil {
		return Endpoint{}, err
	}

	err = controller.Until(ctx, r.timing, func(ctx context.Context) (bool, error) {
		return g.tryCreate(ctx, desired)
	})
	if wait.Interrupted(err) {
		return Endpoint{}, fmt.Errorf("LBU %s does not serve as asked yet; run this again: %w", desired.name, err)
	}
	if err != nil {
		return Endpoint{}, err
	}

	// The new LBU may still be busy with its last change, so one reconcile is not always enough.
	var latest result
	err = controller.Until(ctx, r.timing, func(ctx context.Context) (bool, error) {
		latest, _ = r.reconcile(ctx)
		return len(latest.outcome.Failed) == 0, latest.outcome.Err()
	})
	return latest.endpoint, err
}

// tryCreate observes, diffs and applies once. It is done when the LBU has an address and needs no step,
// or when it cannot be made.
func (g *Guard) tryCreate(ctx context.Context, desired desiredLBU) (done bool, err error) {
	r := g.reconciler
	if err := r.observer.readForCreation(ctx); err != nil {
		return false, err
	}

	// The caller paces the tries, so this run needs no memory of earlier failures.
	run := r.applier.Start(owner, &change.Retries{})
	defer run.Finish()
	var actual actualState
	var plan change.Plan
	for range change.MaxRounds {
		actual = r.observer.observe()
		plan, err = diffNewLBU(r.options, desired, actual)
		if err != nil {
			return true, err
		}
		round := run.Apply(ctx, plan, true)
		if err := errors.Join(change.Summarize(round.Failed)...); err != nil {
			klog.FromContext(ctx).Info("Waiting for the cloud", "err", err)
			return false, fmt.Errorf("LBU %s is not as the flags ask yet: %w", desired.name, err)
		}
		if !round.Tried() {
			break
		}
	}

	lbu := actual.lbu
	hasAddress := lbu != nil && !lbu.Starting() && lbu.Address().IsValid() && lbu.DNSName != ""
	return hasAddress && plan.Empty(), nil
}
