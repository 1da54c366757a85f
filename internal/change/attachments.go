package change

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// SetLBUGroup attaches a security group to an LBU, or detaches it.
type SetLBUGroup struct {
	LBU      cluster.LBUName
	Group    cluster.GroupID
	Attached bool
}

func (c SetLBUGroup) describe() description {
	return description{
		kind:     "set-lbu-groups",
		resource: string(c.LBU),
		item:     fmt.Sprint(c.Group, " ", c.Attached),
		effect:   removes,
		text:     c.batchText,
	}
}

func (c SetLBUGroup) batchText(b Batch) string {
	var parts []string
	attach, detach := splitGroups(b)
	if len(attach) > 0 {
		parts = append(parts, "attach "+cluster.Join(attach))
	}
	if len(detach) > 0 {
		parts = append(parts, "detach "+cluster.Join(detach))
	}
	return fmt.Sprintf("%s on LBU %s", strings.Join(parts, " and "), c.LBU)
}

func (c SetLBUGroup) isDone(s inventory.Snapshot) bool {
	lbu := s.LBUs[c.LBU]
	return lbu != nil && slices.Contains(lbu.Groups, c.Group) == c.Attached
}

func (c SetLBUGroup) apply(ctx context.Context, a *Applier, b Batch) error {
	lbu, err := a.freshLBU(ctx, c.LBU)
	if err != nil {
		return err
	}
	attach, detach := splitGroups(b)
	err = replaceGroups(ctx, lbu.Groups, attach, detach, c.LBU, a.inv.Client.SetLBUGroups)
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) { l.Groups = edited(l.Groups, attach, detach) })
}

func splitGroups(b Batch) (attach, detach []cluster.GroupID) {
	for _, step := range b {
		change := step.Change.(SetLBUGroup)
		if change.Attached {
			attach = append(attach, change.Group)
		} else {
			detach = append(detach, change.Group)
		}
	}
	return attach, detach
}

// JoinGroup adds one of our security groups to a VM's primary NIC.
type JoinGroup struct {
	VM    cluster.VMID
	Group cluster.GroupID
}

func (c JoinGroup) describe() description {
	return description{
		kind:     "add-vm-group",
		resource: string(c.VM),
		item:     string(c.Group),
		effect:   adds,
		text:     textf("add security group %s to %s", c.Group, c.VM),
	}
}

func (c JoinGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.editVMGroups(ctx, c.VM, []cluster.GroupID{c.Group}, nil)
}

// LeaveGroup takes one of our security groups off a VM's primary NIC.
type LeaveGroup struct {
	VM    cluster.VMID
	Group cluster.GroupID
}

func (c LeaveGroup) describe() description {
	return description{
		kind:     "remove-vm-group",
		resource: string(c.VM),
		item:     string(c.Group),
		effect:   removes,
		text:     textf("take security group %s off %s", c.Group, c.VM),
	}
}

func (c LeaveGroup) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.editVMGroups(ctx, c.VM, nil, []cluster.GroupID{c.Group})
}

func (a *Applier) editVMGroups(ctx context.Context, id cluster.VMID, add, remove []cluster.GroupID) error {
	vms, err := a.inv.Client.ReadVMsByID(ctx, []cluster.VMID{id})
	if err != nil {
		return err
	}
	if len(vms) != 1 || len(vms[0].Groups) == 0 {
		return fmt.Errorf("the API does not show the security groups of %s", id)
	}
	if err := replaceGroups(ctx, vms[0].Groups, add, remove, id, a.inv.Client.SetVMGroups); err != nil {
		return err
	}
	a.inv.VMs.Changed(id, func(vm *outscale.VM) {
		vm.Groups = edited(vm.Groups, add, remove)
		slices.Sort(vm.Groups)
	})
	return nil
}

// replaceGroups edits a list of groups that was just read. The API replaces the whole list, so a late write would
// drop a group that another tool has attached meanwhile. The write therefore goes first and is not retried.
func replaceGroups[ID ~string](
	ctx context.Context,
	have, add, remove []cluster.GroupID,
	id ID,
	write func(context.Context, ID, []cluster.GroupID) error,
) error {
	groups := edited(have, add, remove)
	if slices.Equal(groups, have) {
		return nil
	}
	return write(outscale.WithoutRetries(outscale.Urgent(ctx)), id, groups)
}
