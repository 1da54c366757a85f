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

func (c Link) describe() description {
	return description{
		kind:     "link-backends",
		resource: string(c.LBU),
		item:     string(c.VM),
		effect:   adds,
		text:     c.batchText,
	}
}

func (c Link) batchText(b Batch) string {
	return fmt.Sprintf("link %s to LBU %s", cluster.Join(itemsOf(b, Link.vm)), c.LBU)
}

func (c Link) isDone(s inventory.Snapshot) bool {
	lbu := s.LBUs[c.LBU]
	return lbu != nil && lbu.HasBackend(c.VM)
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

func (c Unlink) describe() description {
	return description{
		kind:     "unlink-backends",
		resource: string(c.LBU),
		item:     string(c.VM),
		effect:   removes,
		text:     c.batchText,
	}
}

func (c Unlink) batchText(b Batch) string {
	return fmt.Sprintf("unlink %s from LBU %s", cluster.Join(itemsOf(b, Unlink.vm)), c.LBU)
}

func (c Unlink) isDone(s inventory.Snapshot) bool {
	return !Link(c).isDone(s)
}

func (c Unlink) apply(ctx context.Context, a *Applier, b Batch) error {
	vms := itemsOf(b, Unlink.vm)
	err := a.unlink(ctx, c.LBU, vms)
	vmIsDeleted := outscale.ClassOf(err) == outscale.NotFound && a.inv.VMs.Current()[c.VM] == nil
	if len(vms) == 1 && vmIsDeleted {
		// The LBU may go on listing a deleted VM and refuse to unlink it. Hide that backend, so that we stop trying.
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

func (c Relink) describe() description {
	return description{
		kind:     "relink-backend",
		resource: string(c.LBU),
		item:     string(c.VM),
		effect:   removes,
		text:     textf("link %s to LBU %s afresh", c.VM, c.LBU),
	}
}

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
	err := a.inv.Client.LinkBackends(ctx, name, vms)
	return a.changedLBU(name, err, func(l *outscale.LBU) {
		// The call is atomic. If a read shows one of the VMs, that read is current, so do not add the others to it.
		if !slices.ContainsFunc(added, l.HasBackend) {
			l.Backends = edited(l.Backends, vms, nil)
			slices.Sort(l.Backends)
		}
	})
}

func (a *Applier) unlink(ctx context.Context, name cluster.LBUName, vms []cluster.VMID) error {
	err := a.inv.Client.UnlinkBackends(ctx, name, vms)
	return a.changedLBU(name, err, func(l *outscale.LBU) { l.Backends = edited(l.Backends, nil, vms) })
}
