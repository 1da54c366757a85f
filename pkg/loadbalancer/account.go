package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// nearQuota is the share of a quota from which the commands warn.
const nearQuota = 0.8

// followAccount reads the account now and then, and once a period while a Service waits for room.
func (c *Controller) followAccount(ctx context.Context) {
	timing := c.env.Inventory.Timing
	readAt := time.Now()
	ctx = outscale.WithPriority(ctx, outscale.Background)
	c.env.Every(ctx, timing.Period, "the read of the account", func(ctx context.Context) {
		if age := time.Since(readAt); age >= timing.Slow() || age >= timing.Period/2 && c.quota.hasWaiting() {
			readAt = time.Now()
			c.readAccount(ctx)
		}
	})
}

// readAccount reads the quotas, and the copies of Secrets that may have been left. The policy need not allow either.
func (c *Controller) readAccount(ctx context.Context) {
	ctx = outscale.WithoutRetries(ctx)
	c.readQuotas(ctx)
	inv := c.env.Inventory
	// A copy outlasts the flag that allowed its Secret, so this does not depend on the flag.
	if !inv.Client.Denied(outscale.ReadServerCertificates) {
		// The Services that need this read report its failure.
		_ = inv.Read(ctx, inventory.Certificates, inventory.Slow)
	}
}

func (c *Controller) readQuotas(ctx context.Context) {
	if c.env.Inventory.Client.Denied(outscale.ReadQuotas) {
		return
	}
	if err := c.env.Inventory.ReadQuotas(ctx); err != nil {
		klog.FromContext(ctx).V(2).Info("Cannot read the quotas", "err", err)
		return
	}
	// A limit may have been lifted.
	quotaUsed.Reset()
	quotaLimit.Reset()
	for _, quota := range c.env.Inventory.Snapshot().Quotas.Fullest() {
		quotaUsed.WithLabelValues(string(quota.Name)).Set(float64(quota.Used))
		quotaLimit.WithLabelValues(string(quota.Name)).Set(float64(quota.Max))
	}
}

func quotaWarnings(quotas inventory.Quotas) (warnings []string) {
	for _, quota := range quotas.Fullest() {
		if float64(quota.Used) < nearQuota*float64(quota.Max) {
			continue
		}
		where := ""
		if quota.Resource != "" {
			where = " in " + quota.Resource
		}
		warnings = append(warnings, fmt.Sprintf("%d of the quota of %d %s are in use%s; "+
			"ask Outscale's support to raise it", quota.Used, quota.Max, quota.Name, where))
	}
	return warnings
}

// withQuota puts the quota that a failure has met in front of its text, which may be a long list.
func withQuota(err error, quotas inventory.Quotas) error {
	refusal, ok := errors.AsType[*outscale.Error](err)
	if !ok || refusal.Class != outscale.Quota || refusal.Action.Quota() == "" {
		return err
	}
	name := refusal.Action.Quota()
	if limit, known := quotas.ReadLimit(name); known {
		return fmt.Errorf("the quota of %s is reached at %d: %w", name, limit, err)
	}
	return fmt.Errorf("the quota of %s is reached: %w", name, err)
}
