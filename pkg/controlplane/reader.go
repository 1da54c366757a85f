package controlplane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

var errSilent = errors.New("the Outscale API does not answer")

// reader decides when the reconciler calls the cloud. While nothing looks wrong, it lives on the reads of the sweep.
type reader struct {
	inv     *inventory.Inventory
	options Options
	// patience is how long a pass waits for a read that it can do without. The read goes on, for a later pass.
	patience time.Duration

	// staleBefore is when something last looked wrong. No read from before then will do.
	staleBefore time.Time
	// readErr is why the snapshot is not current, and failedAt when that was found.
	readErr  error
	failedAt time.Time
	// waitingSince is the first of the passes in a row that did not get their reads.
	waitingSince time.Time
	// healthAt is the latest attempt to read the backends' health, and endpointStaleBefore makes that due.
	healthAt, endpointStaleBefore time.Time
	healthErr                     error
	// healthRead delivers the outcome of the read that is under way. It is nil if there is none.
	healthRead chan error
}

// kinds returns what must be read once a period, and what hardly changes.
func (r *reader) kinds() (often, seldom inventory.Kinds) {
	often, seldom = r.options.endpointKinds()|inventory.Groups, inventory.Subnets
	switch lbu, _ := r.options.findLBU(r.inv.Snapshot()); {
	case r.options.ip != "":
		often |= inventory.RouteTables
		return often, network.PathKinds &^ often
	case lbu != nil && lbu.Internal:
		return often, seldom
	default:
		return often | inventory.RouteTables | inventory.NATs, seldom | inventory.InternetServices
	}
}

func (r *reader) hasEndpointKinds() bool {
	s := r.inv.Snapshot()
	return s.VMs != nil && (r.options.ip == "" && s.LBUs != nil || r.options.ip != "" && s.PublicIPs != nil)
}

// readShared accepts reads a little over a period old, so that the sweep's come just in time.
func (r *reader) readShared(ctx context.Context) {
	now := time.Now()
	wait := r.patience
	if !r.hasEndpointKinds() && r.readErr == nil {
		wait = controller.LongReadWait
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	r.options.track(r.inv)
	often, seldom := r.kinds()
	err := r.inv.Read(ctx, often, inventory.Periodic)
	oldest := inventory.Slow
	if r.hasUnknownSubnet() {
		oldest = inventory.Periodic
	}
	if slowErr := r.inv.Read(ctx, seldom, oldest); err == nil {
		err = slowErr
	}
	r.waitingSince = change.Earlier(r.waitingSince, now)
	switch {
	case err == nil:
		r.readErr, r.waitingSince = nil, time.Time{}
	case ctx.Err() == nil || outscale.ClassOf(err) != "":
		r.readErr, r.failedAt = err, time.Now()
	case r.isOutdated(often) && time.Since(r.waitingSince) > controller.LongReadWait/2:
		r.readErr = cmp.Or(r.readErr, errSilent)
	case r.inv.ReadAt(often).After(r.failedAt) && outscale.ClassOf(r.readErr) != outscale.Denied:
		r.readErr = nil // The cloud is only slow.
	}
}

// isOutdated reports whether what is known of some kinds is too old to be told as the present state.
func (r *reader) isOutdated(kinds inventory.Kinds) bool {
	return time.Since(r.inv.ReadAt(kinds)) > r.lifetime()
}

func (r *reader) hasUnknownSubnet() bool {
	s := r.inv.Snapshot()
	return s.VMs.Any(func(vm *outscale.VM) bool { return vm.Subnet != "" && vm.Net == s.Net && s.Subnets[vm.Subnet] == nil })
}

// readAll reads afresh all that a path rests on.
func (r *reader) readAll(ctx context.Context) {
	r.staleBefore = time.Now()
	often, seldom := r.kinds()
	r.inv.Invalidate(often | seldom)
	r.readShared(ctx)
}

// readEndpoint reads afresh what a VM's stop or start changes. If that fails, the next shared read tells.
func (r *reader) readEndpoint(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, r.patience)
	defer cancel()
	r.endpointStaleBefore = time.Now()
	_ = r.inv.Read(ctx, r.options.endpointKinds(), inventory.Fresh)
}

// readHealth reads the backends' health once a period, and more often while one that answers is not up.
func (r *reader) readHealth(ctx context.Context, a *assessment) {
	if a.lbu == nil {
		return
	}
	every := r.inv.Timing.Period
	if slices.ContainsFunc(a.controlPlanes, func(m member) bool { return a.lbu.HasBackend(m.ID) && a.answers(m) && !a.isUp(m) }) {
		every = r.inv.Timing.Recent() / 2
	}
	due := time.Since(r.healthAt) >= every || r.healthAt.Before(inventory.Later(r.staleBefore, r.endpointStaleBefore))
	if r.healthRead != nil {
		select {
		case r.healthErr = <-r.healthRead:
			r.healthRead = nil
		default:
		}
	}
	if !due || r.healthRead != nil {
		return
	}
	done := make(chan error, 1)
	r.healthAt = time.Now()
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controller.LongReadWait)
		defer cancel()
		done <- r.inv.ReadHealth(ctx, a.lbu.Name)
	}()
	select {
	case r.healthErr = <-done:
	case <-time.After(r.patience):
		r.healthRead = done
	}
}

// lifetime is how long a read counts when later ones fail.
func (r *reader) lifetime() time.Duration {
	return max(3*r.inv.Timing.Period, controller.LongReadWait)
}

// readFor reads afresh what some steps rest on, and no more: a read that fails holds back every removal. It returns the kinds that it read.
func (r *reader) readFor(ctx context.Context, steps []change.Step) (inventory.Kinds, error) {
	ctx, cancel := context.WithTimeout(ctx, controller.LongReadWait)
	defer cancel()
	r.waitingSince = time.Time{} // The shared reads are not renewed meanwhile, which is no fault of the cloud's.
	kinds := r.options.endpointKinds()
	for _, step := range steps {
		kinds |= r.restsOn(step)
		if relink, ok := step.Change.(change.Relink); ok {
			if err := r.inv.ReadHealth(ctx, relink.LBU); err != nil {
				return 0, err
			}
		}
	}
	return kinds, r.inv.Read(ctx, kinds, inventory.Fresh)
}

// restsOn returns the kinds, beyond the endpoint's, that must be fresh before a step is made.
func (r *reader) restsOn(step change.Step) inventory.Kinds {
	switch step.Change.(type) {
	case change.CreateGroup, change.SetLBUGroup, change.Unlink:
		return inventory.Groups
	case change.UpdateRoute:
		return inventory.RouteTables | inventory.NATs
	case change.Revoke:
		often, _ := r.kinds()
		return often
	case change.LinkPublicIP:
		return inventory.RouteTables
	default:
		return 0
	}
}
