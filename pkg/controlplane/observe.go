package controlplane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

var errNoAnswer = errors.New("the Outscale API does not answer")

// actualState is what the cloud and Kubernetes show.
type actualState struct {
	cloud inventory.Snapshot
	nodes []*v1.Node
	// nodesListed is false in a guard, and until the API server has answered.
	nodesListed bool
	// lbu is the kube-api LBU, or nil.
	lbu *outscale.LBU
	// health is the LBU's view of its backends. It is nil if that is not known, and healthErr may say why.
	health    map[cluster.VMID]outscale.Health
	healthErr error
	// attributesErr is why the latest read of the LBU's attributes failed.
	attributesErr error

	// readErr is why the snapshot is not current.
	readErr error
	// denied has the reads that the EIM policy refuses, and that a reconcile does without.
	denied []outscale.Action
	// endpointOutdatedSince and pathsOutdatedSince are zero, unless reads have failed for so long that the snapshot
	// says nothing about the present. Then they are the time of the last good read.
	endpointOutdatedSince time.Time
	pathsOutdatedSince    time.Time
}

// hasCurrentHealth reports whether the health of the backends is known, and no read of it has failed since.
func (a actualState) hasCurrentHealth() bool { return a.health != nil && a.healthErr == nil }

// nodeLister returns the Nodes, and whether the API server has listed them.
type nodeLister func() (nodes []*v1.Node, listed bool)

// observer makes every read of the controller, the guard and the commands. While nothing looks wrong, it shares the
// reads of the periodic sweep, and asks only for the health of the backends.
type observer struct {
	inv       *inventory.Inventory
	options   Options
	listNodes nodeLister
	// maxWait is how long to wait for a read that a reconcile can do without. The read goes on in the background.
	maxWait time.Duration

	// readErr is why the snapshot is not current, and readFailedAt is when a read last failed.
	readErr      error
	readFailedAt time.Time
	// denied has those of the optionalReads that the EIM policy refuses.
	denied []outscale.Action
	// waitingSince is the first of the calls of read in a row that did not get their answers.
	waitingSince time.Time

	// pathsReadAt and endpointReadAt are the last calls of rereadPaths and rereadEndpoint.
	pathsReadAt    time.Time
	endpointReadAt time.Time
	// healthReadAt is when the last read of health began, and healthPending is true until that read ends.
	healthReadAt  time.Time
	healthPending atomic.Bool
	// attributesReadAt is when the last read of the LBU's attributes began, and attributesErr is its failure.
	attributesReadAt time.Time
	attributesErr    error
}

func newObserver(inv *inventory.Inventory, options Options, listNodes nodeLister) *observer {
	return &observer{inv: inv, options: options, listNodes: listNodes, maxWait: controller.BriefReadWait}
}

// observe returns what has been read so far. It makes no call.
func (o *observer) observe() actualState {
	actual := actualState{cloud: o.inv.Snapshot(), readErr: o.readErr, attributesErr: o.attributesErr}
	actual.nodes, actual.nodesListed = o.listNodes()

	actual.lbu = o.options.LBU(actual.cloud)
	if actual.lbu != nil {
		details := actual.cloud.Details[actual.lbu.Name]
		actual.healthErr = details.HealthErr
		if !o.isOutdated(details.HealthAt) {
			actual.health = details.Health
		}
	}
	actual.denied = slices.Clone(o.denied)
	for _, err := range []error{actual.healthErr, actual.attributesErr} {
		if action, isDenied := deniedAction(err); isDenied {
			actual.denied = append(actual.denied, action)
		}
	}
	if o.readErr != nil {
		periodic, _ := o.pathKinds()
		actual.endpointOutdatedSince = o.outdatedSince(o.endpointKinds())
		actual.pathsOutdatedSince = o.outdatedSince(o.withoutDenied(periodic))
	}
	return actual
}

// isOutdated reports whether a read is too old to describe the present.
func (o *observer) isOutdated(readAt time.Time) bool {
	return time.Since(readAt) > max(3*o.inv.Timing.Period, controller.LongReadWait)
}

func (o *observer) outdatedSince(kinds inventory.Kinds) time.Time {
	if readAt := o.inv.ReadAt(kinds); o.isOutdated(readAt) {
		return readAt
	}
	return time.Time{}
}

// endpointKinds returns the kinds of resources without which nothing can be said about the endpoint.
func (o *observer) endpointKinds() inventory.Kinds {
	if o.options.usesFloatingIP() {
		return inventory.VMs | inventory.PublicIPs
	}
	return inventory.VMs | inventory.LBUs
}

// pathKinds returns all that the paths rest on: the kinds to read once a period, and those that hardly change.
func (o *observer) pathKinds() (periodic, slow inventory.Kinds) {
	periodic = o.endpointKinds() | inventory.Groups
	if o.options.usesFloatingIP() {
		periodic |= inventory.RouteTables
		return periodic, network.PathKinds &^ periodic
	}
	if lbu := o.options.LBU(o.inv.Snapshot()); lbu != nil && lbu.Internal {
		return periodic, inventory.Subnets
	}
	return periodic | inventory.RouteTables | inventory.NATs, inventory.Subnets | inventory.InternetServices
}

// hasReadEndpoint reports whether each of the endpointKinds has ever been read.
func (o *observer) hasReadEndpoint() bool {
	cloud := o.inv.Snapshot()
	if o.options.usesFloatingIP() {
		return cloud.VMs != nil && cloud.PublicIPs != nil
	}
	return cloud.VMs != nil && cloud.LBUs != nil
}

// read brings the snapshot up to date, and keeps any failure in readErr. It makes no call if the sweep has just read.
func (o *observer) read(ctx context.Context) {
	maxWait := o.maxWait
	if !o.hasReadEndpoint() && o.readErr == nil {
		maxWait = controller.LongReadWait // Nothing can be done before the first read.
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if o.waitingSince.IsZero() {
		o.waitingSince = time.Now()
	}

	o.trackAttachedVMs()
	periodic, slow := o.pathKinds()
	periodicErr := o.readAllowed(ctx, periodic, inventory.Periodic)
	freshness := inventory.Slow
	if hasVMInUnknownSubnet(o.inv.Snapshot()) {
		freshness = inventory.Periodic
	}
	err := cmp.Or(periodicErr, o.readAllowed(ctx, slow, freshness))

	stoppedWaiting := ctx.Err() != nil && outscale.ClassOf(err) == ""
	switch {
	case err == nil:
		o.readErr = nil
		o.waitingSince = time.Time{}
	case stoppedWaiting:
		o.noteSlowRead(o.inv.ReadAt(o.withoutDenied(periodic)))
	default:
		o.readErr = err
		o.readFailedAt = time.Now()
	}
}

// noteSlowRead tells a cloud that is only slow from one that does not answer. lastReadAt is the last good read.
func (o *observer) noteSlowRead(lastReadAt time.Time) {
	if o.isOutdated(lastReadAt) && time.Since(o.waitingSince) > controller.LongReadWait/2 {
		o.readErr = cmp.Or(o.readErr, errNoAnswer)
		return
	}
	// A read that succeeded ends an outage. It does not show that a read of another kind is allowed again.
	if lastReadAt.After(o.readFailedAt) && outscale.ClassOf(o.readErr) != outscale.Denied {
		o.readErr = nil
	}
}

func hasVMInUnknownSubnet(cloud inventory.Snapshot) bool {
	return cloud.VMs.Any(func(vm *outscale.VM) bool {
		return vm.Net == cloud.Net && vm.Subnet != "" && cloud.Subnets[vm.Subnet] == nil
	})
}

// trackAttachedVMs makes later reads ask by id for the VMs that the endpoint leads to, since they may be in another
// Net, or gone. It reports whether nothing is known yet of one of them.
func (o *observer) trackAttachedVMs() (anyUnknown bool) {
	cloud := o.inv.Snapshot()
	attached := o.options.attachedVMs(cloud)
	o.inv.TrackOthers(attached...)
	return slices.ContainsFunc(attached, func(id cluster.VMID) bool {
		return cloud.VMs[id] == nil && !cloud.Gone.Has(id)
	})
}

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

// freshRead is a read that was made so that a plan may create or remove something. The zero value covers nothing.
type freshRead struct {
	kinds inventory.Kinds
	err   error
}

func (f freshRead) covers(kinds inventory.Kinds) bool {
	return f.err == nil && f.kinds&kinds == kinds
}

// readFor reads what the steps of a plan rest on. It reads no more than that, because a failure of any of its reads
// holds back every creation and removal.
func (o *observer) readFor(ctx context.Context, plan change.Plan, unlinkOverdue bool) freshRead {
	ctx, cancel := context.WithTimeout(ctx, controller.LongReadWait)
	defer cancel()
	// No periodic read is asked for meanwhile, so this wait must not count as a cloud that does not answer.
	o.waitingSince = time.Time{}

	if err := o.readHealthFor(ctx, plan, unlinkOverdue); err != nil {
		return freshRead{err: err}
	}
	kinds := o.kindsBehind(plan)
	return freshRead{kinds: kinds, err: o.inv.Read(ctx, kinds, inventory.Fresh)}
}

// readHealthFor reads the health of the backends, if a plan rests on it. It fails only if the plan then must not take
// a backend out.
func (o *observer) readHealthFor(ctx context.Context, plan change.Plan, unlinkOverdue bool) error {
	for _, step := range plan.Steps {
		switch c := step.Change.(type) {
		case change.Relink:
			return o.inv.ReadHealth(ctx, c.LBU)
		case change.Unlink:
			if step.Repair {
				continue
			}
			return o.readHealthForUnlink(ctx, c.LBU, unlinkOverdue)
		case change.Link:
			if step.NeedsFreshRead {
				o.healthReadAt = time.Time{}
				o.readHealth(ctx, true)
				return nil
			}
		}
	}
	return nil
}

// readHealthForUnlink does not fail if the EIM policy refuses the read, or if the unlink is overdue. The probes then
// have to show that another backend is up.
func (o *observer) readHealthForUnlink(ctx context.Context, lbu cluster.LBUName, overdue bool) error {
	maxWait := controller.UnlinkPatience
	if overdue {
		maxWait = o.maxWait
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	err := o.inv.ReadHealth(ctx, lbu)
	if overdue || outscale.ClassOf(err) == outscale.Denied {
		return nil
	}
	return err
}

// kindsBehind returns the kinds of resources that justify the creations and removals of a plan.
func (o *observer) kindsBehind(plan change.Plan) inventory.Kinds {
	// What follows a change of a Node must be quick, and rests on no more than the LBU.
	if !slices.ContainsFunc(plan.Steps, func(step change.Step) bool { return step.Repair }) {
		return inventory.LBUs
	}
	kinds := o.endpointKinds()
	for _, step := range plan.Steps {
		switch step.Change.(type) {
		case change.CreateGroup, change.SetLBUGroup, change.Unlink:
			kinds |= inventory.Groups
		case change.UpdateRoute:
			kinds |= inventory.RouteTables | inventory.NATs
		case change.LinkPublicIP:
			kinds |= inventory.RouteTables
		case change.Revoke:
			kinds |= o.kindsBehindSources()
		case change.Grant:
			if step.NeedsFreshRead {
				kinds |= o.kindsBehindSources()
			}
		}
	}
	return kinds
}

// kindsBehindSources returns the kinds of resources that show from which addresses the nodes reach the LBU.
// NAT services that we have never been allowed to read show none.
func (o *observer) kindsBehindSources() inventory.Kinds {
	kinds, _ := o.pathKinds()
	if o.inv.Snapshot().NATs == nil {
		return o.withoutDenied(kinds)
	}
	return kinds
}

// readForCreation reads all that decides whether and where an LBU is created.
func (o *observer) readForCreation(ctx context.Context) error {
	return o.inv.Read(ctx, network.PathKinds, inventory.Fresh)
}

// readForSurvey makes at once the reads that the controller spreads over its first reconciles.
// It fails only if the endpoint or the security groups cannot be read.
func (o *observer) readForSurvey(ctx context.Context) error {
	o.read(ctx)
	if !o.inv.Has(o.endpointKinds()|inventory.Groups, inventory.Swept) {
		if err := cmp.Or(ctx.Err(), o.readErr); err != nil {
			return err
		}
	}
	if o.trackAttachedVMs() {
		if err := o.inv.Read(ctx, inventory.VMs, inventory.Fresh); err != nil {
			return err
		}
	}
	o.readHealth(ctx, false)
	return ctx.Err()
}
