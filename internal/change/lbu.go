package change

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// changedLBU records a write to an LBU if it succeeded, and returns its error.
func (a *Applier) changedLBU(name cluster.LBUName, err error, change func(*outscale.LBU)) error {
	if err == nil {
		a.inv.LBUs.Changed(name, change)
	}
	return err
}

// CreateLBU creates an LBU with the name, type, subnet, groups, listeners, tags and public IP of LBU.
type CreateLBU struct{ LBU outscale.LBU }

func (c CreateLBU) Kind() Kind       { return "create-lbu" }
func (c CreateLBU) Resource() string { return string(c.LBU.Name) }
func (c CreateLBU) item() string     { return "" }
func (c CreateLBU) effect() effect   { return creates }
func (c CreateLBU) String() string {
	kind := "internet-facing"
	if c.LBU.Internal {
		kind = "internal"
	}
	return fmt.Sprintf("create %s LBU %s in %s with %s", kind, c.LBU.Name, c.LBU.Subnet, list(c.LBU.Listeners))
}

func (c CreateLBU) apply(ctx context.Context, a *Applier, _ Batch) error {
	// Whatever is known under this name is about an earlier LBU.
	a.inv.ChangedDetails(c.LBU.Name, func(d *inventory.Details) { *d = inventory.Details{} })
	lbu, err := a.inv.Client.CreateLBU(ctx, c.LBU)
	count := len(a.inv.LBUs.Current())
	if outscale.ClassOf(err) == outscale.Quota {
		a.inv.QuotaMet(outscale.QuotaLBUs, count)
	}
	if err != nil {
		return err
	}
	a.inv.QuotaAllowed(outscale.QuotaLBUs, count+1)
	if !lbu.PublicIP.IsValid() {
		lbu.PublicIP = c.LBU.PublicIP
	}
	a.inv.LBUs.Added(lbu.Name, lbu)
	a.inv.ChangedDetails(lbu.Name, func(d *inventory.Details) { *d = inventory.DefaultDetails() })
	return nil
}

// DeleteLBU starts the deletion of an LBU.
type DeleteLBU struct{ LBU cluster.LBUName }

func (c DeleteLBU) Kind() Kind       { return "delete-lbu" }
func (c DeleteLBU) Resource() string { return string(c.LBU) }
func (c DeleteLBU) item() string     { return "" }
func (c DeleteLBU) String() string   { return fmt.Sprintf("delete LBU %s", c.LBU) }
func (c DeleteLBU) effect() effect   { return removes }

func (c DeleteLBU) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.DeleteLBU(ctx, c.LBU))
	if err == nil {
		a.inv.Deleted(c.LBU)
	}
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) { l.State = outscale.LBUDeleting })
}

// SetHealthCheck replaces an LBU's health check.
type SetHealthCheck struct {
	LBU   cluster.LBUName
	Check outscale.HealthCheck
}

func (c SetHealthCheck) Kind() Kind       { return "set-health-check" }
func (c SetHealthCheck) Resource() string { return string(c.LBU) }
func (c SetHealthCheck) item() string     { return c.Check.String() }
func (c SetHealthCheck) effect() effect   { return adds }
func (c SetHealthCheck) String() string {
	return fmt.Sprintf("set the health check of LBU %s to %s", c.LBU, c.Check)
}

func (c SetHealthCheck) isDone(s inventory.Snapshot) bool {
	return s.LBUs[c.LBU] != nil && s.LBUs[c.LBU].HealthCheck == c.Check
}

func (c SetHealthCheck) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.SetHealthCheck(ctx, c.LBU, c.Check), func(l *outscale.LBU) { l.HealthCheck = c.Check })
}

// SetPublicIP swaps an LBU's public address. The zero address asks for one of Outscale's.
type SetPublicIP struct {
	LBU      cluster.LBUName
	From, To netip.Addr
}

func (c SetPublicIP) Kind() Kind       { return "set-public-ip" }
func (c SetPublicIP) Resource() string { return string(c.LBU) }
func (c SetPublicIP) item() string     { return c.To.String() }
func (c SetPublicIP) effect() effect   { return removes }
func (c SetPublicIP) String() string {
	if !c.To.IsValid() {
		return fmt.Sprintf("give LBU %s one of Outscale's public IPs", c.LBU)
	}
	return fmt.Sprintf("give LBU %s the public IP %s", c.LBU, c.To)
}

func (c SetPublicIP) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.SetLBUPublicIP(ctx, c.LBU, c.To), func(l *outscale.LBU) {
		if l.PublicIP == c.From {
			l.PublicIP = c.To
		}
	})
}

func (a *Applier) freshLBU(ctx context.Context, name cluster.LBUName) (*outscale.LBU, error) {
	if err := a.inv.LBUs.Refresh(ctx, time.Now()); err != nil {
		return nil, err
	}
	lbu := a.inv.LBUs.Current()[name]
	if lbu == nil {
		return nil, fmt.Errorf("LBU %s no longer exists", name)
	}
	return lbu, nil
}

// TagLBU sets tags on an LBU.
type TagLBU struct {
	LBU  cluster.LBUName
	Tags cluster.Tags
}

func (c TagLBU) Kind() Kind       { return "tag-lbu" }
func (c TagLBU) Resource() string { return string(c.LBU) }
func (c TagLBU) item() string     { return listTags(c.Tags) }
func (c TagLBU) String() string   { return fmt.Sprintf("tag LBU %s with %s", c.LBU, listTags(c.Tags)) }
func (c TagLBU) effect() effect   { return adds }

func (c TagLBU) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.TagLBU(ctx, c.LBU, c.Tags), func(l *outscale.LBU) { l.Tags = l.Tags.With(c.Tags) })
}

// AdoptLBU gives an LBU the tags of its new owner.
type AdoptLBU struct{ TagLBU }

func (c AdoptLBU) Kind() Kind     { return "adopt-lbu" }
func (c AdoptLBU) String() string { return fmt.Sprintf("take over LBU %s", c.LBU) }
func (c AdoptLBU) effect() effect { return creates }

// UntagLBU removes tags from an LBU.
type UntagLBU struct {
	LBU  cluster.LBUName
	Keys []string
}

func (c UntagLBU) Kind() Kind       { return "untag-lbu" }
func (c UntagLBU) Resource() string { return string(c.LBU) }
func (c UntagLBU) item() string     { return strings.Join(c.Keys, " ") }
func (c UntagLBU) effect() effect   { return removes }
func (c UntagLBU) String() string {
	return fmt.Sprintf("remove tag %s from LBU %s", cluster.Printable(strings.Join(c.Keys, ", ")), c.LBU)
}

func (c UntagLBU) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.UntagLBU(ctx, c.LBU, c.Keys), func(l *outscale.LBU) { l.Tags = withoutTags(l.Tags, c.Keys) })
}
