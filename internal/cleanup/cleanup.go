// Package cleanup is the cleanup command: it finds and deletes what a cluster has left in its Net.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer"
	"github.com/osc-ccm/osc-ccm/pkg/routes"
)

// Cleaner cleans up after one cluster.
type Cleaner struct {
	Inventory   *inventory.Inventory
	ClusterCIDR netip.Prefix
	// ReadCluster lists all Services and Nodes from the API server. Both are nil if there is no kubeconfig.
	ReadCluster func(context.Context) ([]*v1.Service, []*v1.Node, error)
}

// Report is the output of the command.
type Report struct {
	Deleted   []plan.Entry `json:"deleted"`
	Remaining []plan.Entry `json:"remaining"`
}

// List returns what Delete would do.
func (c Cleaner) List(ctx context.Context) (Report, error) {
	p, err := c.plan(ctx)
	return Report{Deleted: []plan.Entry{}, Remaining: p.Entries()}, err
}

// Delete reads, plans and deletes until nothing is left. It reports what it did even if it fails.
func (c Cleaner) Delete(ctx context.Context) (Report, error) {
	applier, report := plan.NewApplier(c.Inventory), Report{Deleted: []plan.Entry{}, Remaining: []plan.Entry{}}
	err := controller.Until(ctx, c.Inventory.Timing, func(ctx context.Context) (bool, error) {
		p, err := c.plan(ctx)
		if report.Remaining = p.Entries(); err != nil || p.Empty() {
			return true, err
		}
		result := applier.Converge(ctx, plan.Work{
			Plan: func() plan.Plan { return p },
			// The plan was made on fresh reads just now.
			Refresh: func(context.Context) error { return nil },
			Done:    func(batch plan.Batch) { report.Deleted = append(report.Deleted, batch.Entry()) },
		})
		if len(result.Done) > 0 {
			return false, nil
		}
		// A failure that needs a person ends the command only once no other can pass.
		if i := slices.IndexFunc(result.Failed, func(f plan.Failure) bool { return outscale.IsRetryable(f) }); i >= 0 {
			return false, result.Failed[i]
		}
		return false, result.Err()
	})
	return report, err
}

// plan reads the cloud before the cluster, so that nothing can belong to a Service that is newer than the list.
func (c Cleaner) plan(ctx context.Context) (plan.Plan, error) {
	if err := c.Inventory.Refresh(ctx, inventory.Core, time.Now()); err != nil {
		return plan.Plan{}, err
	}
	cloud := c.Inventory.Snapshot()
	services, all, err := c.ReadCluster(ctx)
	if err != nil {
		return plan.Plan{}, err
	}
	vms := clusterVMs(cloud)
	if err := checkSameCluster(cloud, vms, all); err != nil {
		return plan.Plan{}, err
	}
	p := loadbalancer.Leftovers(cloud, services)
	for _, group := range cloud.OwnGroups(cluster.APIGroup) {
		if len(vms) == 0 && cloud.UserOf(group.ID, nil) == "" {
			p.AddGroupRemoval(cloud.Groups, group.ID, "the kube-api LBU of group "+group.Name+" is gone")
		}
	}
	pods, err := routes.Leftovers(ctx, c.Inventory, c.ClusterCIDR, all)
	p.Append(pods)
	return p, err
}

// clusterVMs also counts the backends of the cluster's LBUs, since a cluster's VMs need not be tagged.
// It counts a stopped VM too: that cluster can come back.
func clusterVMs(cloud inventory.Snapshot) []*outscale.VM {
	lbus := cloud.LBUs.Where(func(l *outscale.LBU) bool { return cloud.Cluster.Owns(l.Tags) && l.State != outscale.LBUDeleting })
	return cloud.VMs.Where(func(vm *outscale.VM) bool {
		return cloud.InCluster(vm) ||
			!cloud.Cluster.IsForeign(vm.Tags) && slices.ContainsFunc(lbus, func(l *outscale.LBU) bool { return l.HasBackend(vm.ID) })
	})
}

// checkSameCluster refuses to go by another cluster's Services, such as those of the management cluster: everything would look orphaned.
func checkSameCluster(cloud inventory.Snapshot, vms []*outscale.VM, all []*v1.Node) error {
	if len(vms) == 0 {
		return nil
	}
	if all == nil {
		return fmt.Errorf("VM %s of cluster %s still exists, so its Services may too; pass that cluster's --kubeconfig, or terminate its VMs first",
			vms[0].ID, cloud.Cluster.ID())
	}
	ours := false
	for _, node := range all {
		id, err := nodes.VMID(cloud, node)
		if vm := cloud.VMs[id]; err == nil && vm != nil {
			if cloud.Cluster.IsForeign(vm.Tags) {
				return fmt.Errorf("--kubeconfig is not that of cluster %s: its node %s belongs to cluster %s", cloud.Cluster.ID(), node.Name, cluster.Join(vm.Tags.ClusterIDs()))
			}
			ours = ours || slices.Contains(vms, vm)
		}
	}
	if !ours {
		return errors.New("--kubeconfig is not that of cluster " + cloud.Cluster.ID() + ": none of its Nodes is one of that cluster's VMs")
	}
	return nil
}

func (r Report) String() string {
	var out strings.Builder
	list := func(heading string, entries []plan.Entry) {
		if len(entries) > 0 {
			fmt.Fprintln(&out, heading)
		}
		for _, entry := range entries {
			fmt.Fprintf(&out, "  - %s\n", entry)
		}
	}
	list("Done:", r.Deleted)
	list("To do, with --yes:", r.Remaining)
	if len(r.Remaining) == 0 {
		fmt.Fprintln(&out, "Nothing is left over.")
	}
	return out.String()
}
