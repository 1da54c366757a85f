package controlplane

import (
	"context"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// This file has the reads that follow the probes: the health of the backends, what may explain a failed probe, and
// what an unlink waits for.

// rereadPaths reads again all that the paths rest on.
func (o *observer) rereadPaths(ctx context.Context) {
	o.pathsReadAt = time.Now()
	periodic, slow := o.pathKinds()
	o.inv.Invalidate(periodic | slow)
	o.read(ctx)
}

// rereadEndpoint reads again what changes when a VM stops or starts.
func (o *observer) rereadEndpoint(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, o.maxWait)
	defer cancel()
	o.endpointReadAt = time.Now()
	_ = o.inv.Read(ctx, o.endpointKinds(), inventory.Fresh) // If the failure lasts, a periodic read reports it.
}

// readHealth reads the health of the LBU's backends once a period, and after each reread.
// It reads more often while a change is expected.
func (o *observer) readHealth(ctx context.Context, expectsChange bool) {
	lbu := o.options.LBU(o.inv.Snapshot())
	if lbu == nil || o.healthPending.Load() {
		return
	}
	maxAge := o.inv.Timing.Period
	if expectsChange {
		maxAge = o.inv.Timing.Recent() / 2
	}
	lastReread := inventory.Later(o.pathsReadAt, o.endpointReadAt)
	if time.Since(o.healthReadAt) < maxAge && !o.healthReadAt.Before(lastReread) {
		return
	}

	o.healthReadAt = time.Now()
	o.healthPending.Store(true)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer o.healthPending.Store(false)
		// A slow answer is still of use to a later reconcile.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controller.LongReadWait)
		defer cancel()
		_ = o.inv.ReadHealth(ctx, lbu.Name) // The inventory keeps the error, and observe returns it.
	}()
	select {
	case <-done:
	case <-time.After(o.maxWait):
	case <-ctx.Done():
	}
}

// readForUnlink reads what the unlink of a leaving backend waits for: the LBU's draining, and its state.
func (o *observer) readForUnlink(ctx context.Context, lbu *lbuTarget) {
	if lbu == nil || !lbu.wantsDraining {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, o.maxWait)
	defer cancel()
	if lbu.unlinkWaitsFor != "" && lbu.State != outscale.LBUActive {
		_ = o.inv.Read(ctx, inventory.LBUs, inventory.Fresh) // If the failure lasts, a periodic read reports it.
	}

	maxAge := o.inv.Timing.Slow()
	if lbu.unlinkWaitsFor != "" && o.attributesErr != nil {
		maxAge = 0
	} else if len(lbu.leavingBackends()) > 0 {
		maxAge = o.inv.Timing.Period
	}
	if time.Since(o.attributesReadAt) >= maxAge {
		o.attributesReadAt = time.Now()
		o.attributesErr = o.inv.ReadAttributes(ctx, lbu.Name)
	}
}
