package cli

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cli/display"
	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/controlplane"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Cleaner cleans up after one cluster.
type Cleaner struct {
	Inventory     *inventory.Inventory
	LoadBalancers loadbalancer.Options
	ClusterCIDR   netip.Prefix
	// Retained names the retained LBUs to delete too.
	Retained []cluster.LBUName
	// Progress, if set, hears of each deletion and each wait.
	Progress func(line string)
	// ReadCluster lists all Services and Nodes from the API server. Both are nil if there is no kubeconfig.
	ReadCluster func(context.Context) ([]*v1.Service, []*v1.Node, error)
}

// CleanupReport is the output of the command.
type CleanupReport struct {
	Deleted   []change.Entry `json:"deleted"`
	Remaining []change.Entry `json:"remaining"`
	// Notes say what was left alone.
	Notes []string `json:"notes,omitempty"`
}

// List returns what Delete would do.
func (c Cleaner) List(ctx context.Context) (CleanupReport, error) {
	if err := c.prepare(ctx); err != nil {
		return CleanupReport{}, err
	}
	p, notes, err := c.plan(ctx)
	return CleanupReport{Deleted: []change.Entry{}, Remaining: p.Entries(), Notes: notes}, err
}

// Delete reads, plans and deletes until nothing is left. It reports what it did even if it fails.
func (c Cleaner) Delete(ctx context.Context) (CleanupReport, error) {
	if err := c.prepare(ctx); err != nil {
		return CleanupReport{}, err
	}
	applier, report := change.NewApplier(c.Inventory), CleanupReport{Deleted: []change.Entry{}, Remaining: []change.Entry{}}
	var told kube.Reported[string]
	progress := func(line string) {
		if c.Progress != nil && len(told.Update(line)) > 0 {
			c.Progress(line)
		}
	}
	err := controller.Until(ctx, c.Inventory.Timing, func(ctx context.Context) (bool, error) {
		p, notes, err := c.plan(ctx)
		if err != nil {
			return true, err
		}
		if report.Remaining, report.Notes = p.Entries(), notes; p.Empty() {
			return true, nil
		}
		result := applier.Converge(ctx, change.Work{
			Plan: func() change.Plan { return p },
			// The plan was made on fresh reads just now.
			Refresh: func(context.Context) error { return nil },
			Done: func(batch change.Batch) {
				report.Deleted = append(report.Deleted, batch.Entry())
				report.Remaining = slices.DeleteFunc(report.Remaining, func(e change.Entry) bool { return e == batch.Entry() })
				progress("done: " + batch.String())
			},
		})
		if len(result.Done) > 0 {
			return false, nil
		}
		// A failure that needs a person ends the command only once no other can pass.
		if i := slices.IndexFunc(result.Failed, func(f change.Failure) bool { return outscale.IsRetryable(f) }); i >= 0 {
			progress("waiting: " + result.Failed[i].Error())
			return false, result.Failed[i]
		}
		return false, result.Err()
	})
	return report, err
}

// prepare has the Nodes decide which Net is the cluster's. Its tag cannot: a clone carries the same one.
func (c Cleaner) prepare(ctx context.Context) error {
	_, all, err := c.ReadCluster(ctx)
	if err != nil {
		return err
	}
	c.Inventory.Track(kube.ProviderVMs(all)...)
	if err := c.Inventory.Refresh(ctx, inventory.Core, time.Time{}); err != nil {
		return err
	}
	// Later on, an LBU that is missing is one that this command has deleted.
	for _, name := range c.Retained {
		if c.Inventory.Snapshot().LBUs[name] == nil {
			return fmt.Errorf("--retained: there is no LBU %s, so nothing was deleted; osc-ccm status lists the retained ones", name)
		}
	}
	return nil
}

// plan reads the cloud before the cluster, so that nothing can belong to a Service that is newer than the list.
func (c Cleaner) plan(ctx context.Context) (p change.Plan, notes []string, err error) {
	if err := c.Inventory.Refresh(ctx, inventory.Core, time.Now()); err != nil {
		return p, nil, err
	}
	cloud, client := c.Inventory.Snapshot(), loadbalancer.Cluster{}
	if client.Services, client.Nodes, err = c.ReadCluster(ctx); err != nil {
		return p, nil, err
	}
	vms := target.VMs(cloud)
	if client.Nodes == nil && len(vms) > 0 {
		return p, nil, fmt.Errorf("VM %s of cluster %s still exists, so its Services may too; "+
			"pass that cluster's --kubeconfig or --context, or terminate its VMs first", vms[0].ID, cloud.Cluster.ID())
	}
	if err := target.CheckSameCluster(cloud, client.Services, client.Nodes); err != nil {
		return p, nil, err
	}
	// An LBU that serves none of the Nodes that were just listed is a clone's.
	cloud.Nodes = sets.KeySet(target.NodeNames(cloud, client.Nodes))
	if p, err = loadbalancer.PlanCleanup(cloud, c.LoadBalancers, client, c.Retained); err != nil {
		return p, nil, err
	}
	if len(vms) == 0 {
		p.Append(controlplane.Leftovers(cloud))
	}
	pods, err := routes.Leftovers(ctx, c.Inventory, c.ClusterCIDR, client.Nodes)
	p.Append(pods)
	return p, c.notes(cloud, client), err
}

// notes say what the command leaves, so that "nothing is left over" does not promise too much.
func (c Cleaner) notes(cloud inventory.Snapshot, client loadbalancer.Cluster) (notes []string) {
	for _, lbu := range cloud.LBUs.Where(func(l *outscale.LBU) bool { return l.Tags.Retains() && !slices.Contains(c.Retained, l.Name) }) {
		// The planner accepts the name of no other LBU than one that is retained and ours.
		if p, err := loadbalancer.PlanCleanup(cloud, c.LoadBalancers, client, []cluster.LBUName{lbu.Name}); err == nil && p.Contains(change.DeleteLBU{LBU: lbu.Name}) {
			notes = append(notes, target.DescribeRetained(lbu)+".")
		}
	}
	if !c.ClusterCIDR.IsValid() {
		notes = append(notes, "Pod routes were not looked at; if the controller made some, pass its --cluster-cidr.")
	}
	return notes
}

func (r CleanupReport) String() string {
	var page display.Page
	list := func(heading string, entries []change.Entry) {
		if len(entries) > 0 {
			page.Linef("%s", heading)
		}
		for _, entry := range entries {
			page.Change(entry.Change, entry.Reason)
		}
	}
	list("Done:", r.Deleted)
	list("To do, with --yes:", r.Remaining)
	page.List("", r.Notes)
	if len(r.Remaining) == 0 {
		page.Linef("Nothing is left over.")
	}
	return page.String()
}
