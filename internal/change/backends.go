package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Link adds a backend to an LBU.
type Link struct {
	LBU cluster.LBUName
	VM  cluster.VMID
}

func (c Link) Kind() Kind       { return "link-backends" }
func (c Link) Resource() string { return string(c.LBU) }
func (c Link) String() string   { return c.describe(Batch{{Change: c}}) }
func (c Link) item() string     { return string(c.VM) }
func (c Link) effect() effect   { return adds }

func (c Link) describe(b Batch) string {
	return fmt.Sprintf("link %s to LBU %s", cluster.Join(itemsOf(b, Link.vm)), c.LBU)
}

func (c Link) isDone(s inventory.Snapshot) bool {
	return s.LBUs[c.LBU] != nil && s.LBUs[c.LBU].HasBackend(c.VM)
}

func (c Link) apply(ctx context.Context, a *Applier, b Batch) error {
	return a.link(ctx, c.LBU, itemsOf(b, Link.vm))
}

func (c Link) vm() cluster.VMID { return c.VM }

// Unlink removes a backend from an LBU.
type Unlink struct {
	LBU cluster.LBUName
	VM  cluster.VMID
}

func (c Unlink) Kind() Kind       { return "unlink-backends" }
func (c Unlink) Resource() string { return string(c.LBU) }
func (c Unlink) String() string   { return c.describe(Batch{{Change: c}}) }
func (c Unlink) item() string     { return string(c.VM) }
func (c Unlink) effect() effect   { return removes }

func (c Unlink) describe(b Batch) string {
	return fmt.Sprintf("unlink %s from LBU %s", cluster.Join(itemsOf(b, Unlink.vm)), c.LBU)
}

func (c Unlink) isDone(s inventory.Snapshot) bool {
	return !Link(c).isDone(s)
}

func (c Unlink) apply(ctx context.Context, a *Applier, b Batch) error {
	vms := itemsOf(b, Unlink.vm)
	err := a.unlink(ctx, c.LBU, vms)
	if len(vms) == 1 && outscale.ClassOf(err) == outscale.NotFound && a.inv.VMs.Current()[c.VM] == nil {
		a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) { d.Unremovable = d.Unremovable.Clone().Insert(c.VM) })
		return a.changedLBU(c.LBU, nil, func(l *outscale.LBU) { l.Backends = edited(l.Backends, nil, vms) })
	}
	return err
}

func (c Unlink) vm() cluster.VMID { return c.VM }

// Relink unlinks a backend that is stuck down and links it again. If it stops halfway, the next plan links the VM.
type Relink struct {
	LBU cluster.LBUName
	VM  cluster.VMID
}

func (c Relink) Kind() Kind       { return "relink-backend" }
func (c Relink) Resource() string { return string(c.LBU) }
func (c Relink) item() string     { return string(c.VM) }
func (c Relink) String() string   { return fmt.Sprintf("link %s to LBU %s afresh", c.VM, c.LBU) }
func (c Relink) effect() effect   { return removes }

func (c Relink) apply(ctx context.Context, a *Applier, _ Batch) error {
	vms := []cluster.VMID{c.VM}
	if err := a.unlink(ctx, c.LBU, vms); err != nil {
		return err
	}
	return a.finishPair(ctx, func() error { return a.link(ctx, c.LBU, vms) })
}

func (a *Applier) link(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	added := vms
	if before := a.inv.LBUs.Current()[name]; before != nil {
		added = lists.Without(vms, before.Backends)
	}
	return a.changedLBU(name, a.inv.Client.LinkBackends(ctx, name, vms), func(l *outscale.LBU) {
		// A read that shows part of the call shows all of it, so what it lacks is damage.
		if !slices.ContainsFunc(added, l.HasBackend) {
			l.Backends = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.Backends, vms))))
		}
	})
}

func (a *Applier) unlink(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	return a.changedLBU(name, a.inv.Client.UnlinkBackends(ctx, name, vms), func(l *outscale.LBU) {
		l.Backends = edited(l.Backends, nil, vms)
	})
}
