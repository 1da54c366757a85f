package change

import (
	"context"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// DisableSourceDestCheck lets a VM carry the packets of its pods.
type DisableSourceDestCheck struct{ VM cluster.VMID }

func (c DisableSourceDestCheck) describe() description {
	return description{
		kind:     "disable-source-dest-check",
		resource: string(c.VM),
		effect:   adds,
		text:     textf("turn off the source/destination check of %s", c.VM),
	}
}

func (c DisableSourceDestCheck) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.DisableSourceDestCheck(ctx, c.VM)
	if err == nil {
		a.inv.VMs.Changed(c.VM, func(vm *outscale.VM) { vm.SourceDestChecked = false })
	}
	return err
}

// TagVM sets a tag on a VM.
type TagVM struct {
	VM         cluster.VMID
	Key, Value string
}

func (c TagVM) describe() description {
	return description{
		kind:     "tag-vm",
		resource: string(c.VM),
		item:     c.Key + "=" + c.Value,
		effect:   adds,
		text:     textf("tag %s with %s=%s", c.VM, c.Key, c.Value),
	}
}

func (c TagVM) apply(ctx context.Context, a *Applier, _ Batch) error {
	tags := cluster.Tags{c.Key: c.Value}
	err := a.inv.Client.TagVM(ctx, c.VM, tags)
	if err == nil {
		a.inv.VMs.Changed(c.VM, func(vm *outscale.VM) { vm.Tags = vm.Tags.With(tags) })
	}
	return err
}

// UntagVM removes a tag from a VM, if it still has that value.
type UntagVM struct {
	VM         cluster.VMID
	Key, Value string
}

func (c UntagVM) describe() description {
	return description{
		kind:     "untag-vm",
		resource: string(c.VM),
		item:     c.Key,
		effect:   removes,
		text:     textf("remove tag %s=%s from %s", c.Key, c.Value, c.VM),
	}
}

func (c UntagVM) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := ignoreNotFound(a.inv.Client.UntagVM(ctx, c.VM, cluster.Tags{c.Key: c.Value}))
	if err == nil {
		a.inv.VMs.Changed(c.VM, func(vm *outscale.VM) { vm.Tags = withoutTags(vm.Tags, []string{c.Key}) })
	}
	return err
}
