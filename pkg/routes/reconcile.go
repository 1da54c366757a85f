// Package routes sends each Node's pod CIDR to its VM, in every route table that serves a node.
//
// One reconcile covers all Nodes, so that the deletion of a route cannot race its creation. Each stage has a file with
// its name: build, observe, resolve, diff, filter and report. Package change applies the steps.
package routes

import (
	"context"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// owner names this controller in the inventory's ledger of writes.
const owner cluster.OwnerID = "pod routes"

// reconcile makes the routes match the Nodes, and returns how soon it should run again.
func (r *Routes) reconcile(ctx context.Context, freshness inventory.Freshness) time.Duration {
	desired := build(kube.All(r.lister), r.clusterCIDR)
	if err := r.observer.read(ctx, desired, freshness); err != nil {
		return r.reportUnchecked(ctx, err)
	}
	if err := checkRoutable(r.env.Inventory.Snapshot(), r.clusterCIDR); err != nil {
		return r.reportUnchecked(ctx, err)
	}

	run := r.env.Applier.Start(owner, &r.retries)
	if r.env.Repair != controller.Report {
		run.RepeatUnseen(ctx)
	}
	var result result
	for range change.MaxRounds {
		actual := r.observer.actual(desired)
		result.target = resolve(desired, actual)
		result.steps = diff(result.target, actual)
		result.filtered = filter(result.steps, result.target, r.routed, r.env.Repair)

		plan := result.filtered.plan
		if freshness != inventory.Fresh && result.readErr == nil && run.NeedsFreshRead(plan) {
			// A removal needs the latest Nodes as well as a fresh read. If the read fails, the additions go ahead.
			latest := build(kube.All(r.lister), r.clusterCIDR)
			result.readErr = r.observer.read(ctx, latest, inventory.Fresh)
			if result.readErr == nil {
				desired = latest
				freshness = inventory.Fresh
			}
			continue
		}

		round := run.Apply(ctx, plan, freshness == inventory.Fresh)
		r.reportRepairs(round, result.steps)
		if !round.Tried() {
			break
		}
	}
	result.outcome = run.Finish()
	return r.report(ctx, desired, result)
}
