package controlplane

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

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
