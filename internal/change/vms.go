package change

import (
	"context"
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// DisableSourceDestCheck lets a VM carry the packets of its pods.
type DisableSourceDestCheck struct{ VM cluster.VMID }

func (c DisableSourceDestCheck) Kind() Kind       { return "disable-source-dest-check" }
func (c DisableSourceDestCheck) Resource() string { return string(c.VM) }
func (c DisableSourceDestCheck) item() string     { return "" }
func (c DisableSourceDestCheck) effect() effect   { return adds }
func (c DisableSourceDestCheck) String() string {
	return fmt.Sprintf("turn off the source/destination check of %s", c.VM)
}

func (c DisableSourceDestCheck) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.DisableSourceDestCheck(ctx, c.VM)
	if err == nil {
		a.inv.VMs.Changed(c.VM, func(vm *outscale.VM) { vm.SourceDestChecked = false })
	}
	return err
}
