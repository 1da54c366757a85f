package loadbalancer

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// sweep reads the cloud once and has every Service planned against that. One that matches costs no call and no write.
func (c *Controller) sweep(ctx context.Context, done chan<- struct{}) {
	inv := c.env.Inventory
	c.nodes.current(inv.Snapshot())
	// Trying twice a period leaves time to act within one period of the API's recovery.
	if wait.PollUntilContextCancel(ctx, inv.Timing.Period/2, true, func(ctx context.Context) (bool, error) {
		err := inv.Refresh(ctx, inventory.Core, time.Now().Add(-inv.Timing.Spacing()/4))
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot read the cloud, so drift goes unseen for now")
		}
		return err == nil, nil
	}) != nil {
		return
	}
	lastSweep.WithLabelValues().SetToCurrentTime()
	c.enqueueAll()
	select {
	case done <- struct{}{}:
	default:
	}
}
