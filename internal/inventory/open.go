package inventory

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Open returns the cluster's inventory, which reads until ctx ends. It makes at most one call, without retries.
// Any error but outscale.ErrNoClusterID is worth another attempt.
func Open(ctx context.Context, connection *outscale.Connection) (*Inventory, error) {
	identity, err := connection.Identify(ctx)
	if err != nil {
		return nil, err
	}
	return New(ctx, connection.Client, identity, connection.Net(), Timing{Period: connection.DriftPeriod}), nil
}

// Await is Open for a daemon. It waits for an outage to end or for bad credentials to be replaced, and passes the
// error of each attempt to onFailure.
func Await(ctx context.Context, connection *outscale.Connection, onFailure func(error)) (*Inventory, error) {
	timing := Timing{Period: connection.DriftPeriod}
	for {
		inv, err := Open(ctx, connection)
		if err == nil || errors.Is(err, outscale.ErrNoClusterID) {
			return inv, err
		}
		klog.FromContext(ctx).Error(err, "Waiting for the Outscale API")
		onFailure(err)
		select {
		case <-time.After(timing.Recent() / 2):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
