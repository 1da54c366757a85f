package controlplane

import (
	"context"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// This file has the fresh reads that must come before a step that creates or removes something.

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
