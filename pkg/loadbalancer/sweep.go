package loadbalancer

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
)

// sweep reads the cloud once and has every Service planned against that. One that matches costs no call and no write.
func (c *Controller) sweep(ctx context.Context) {
	inv := c.env.Inventory
	c.nodes.current(inv.Snapshot())
	began, told := time.Now(), false
	// Trying twice a period leaves time to act within one period of the API's recovery.
	if wait.PollUntilContextCancel(ctx, inv.Timing.Period/2, true, func(ctx context.Context) (bool, error) {
		err := inv.Refresh(ctx, inventory.Core, time.Now().Add(-inv.Timing.Spacing()/4))
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot read the cloud, so drift goes unseen for now")
		}
		// Each sync then fails to read too, and says so in the conditions.
		if err != nil && !told && time.Since(began) >= controller.Unrefreshed-inv.Timing.Period {
			told = true
			c.enqueueAll()
		}
		return err == nil, nil
	}) != nil {
		return
	}
	lastSweep.WithLabelValues().SetToCurrentTime()
	c.enqueueAll()
	c.collectSoon()
}
