package controller

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Until is the loop of a command that waits for the cloud. It calls attempt until that is done, or fails in a way that
// needs a person. It gives up after change.CloudTimeout.
func Until(ctx context.Context, timing inventory.Timing, attempt func(context.Context) (done bool, err error)) error {
	var backoff change.Backoff
	isFinished := func(ctx context.Context) (bool, error) {
		if time.Now().Before(backoff.RetryAt) {
			return false, nil
		}
		done, err := attempt(ctx)
		backoff.Note(timing, err)
		return done || !outscale.IsRetryable(err), nil
	}
	timeoutErr := wait.PollUntilContextTimeout(ctx, timing.Spacing(), change.CloudTimeout, true, isFinished)
	return errors.Join(timeoutErr, backoff.Err)
}
