package controlplane

import (
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// diffLeaving takes the leaving control planes out of the LBU. The tags come first, so that a guard which sees an
// unlink sees the tag too. An unlink does not need them to succeed.
func (d *differ) diffLeaving() {
	if d.target.addOnly {
		return
	}
	lbu := d.target.lbu
	d.diffLeavingTags()
	if lbu.attributes != nil {
		why := fmt.Sprintf("a control plane that leaves LBU %s should have %d to %d s to finish its requests",
			lbu.Name, minDraining, maxDraining)
		d.addExpected(lbu.setAttributes(), why)
	}
	if lbu.unlinkWaitsFor != "" {
		return
	}
	for _, vm := range lbu.leavingBackends() {
		d.addExpected(change.Unlink{LBU: lbu.Name, VM: vm.ID}, fmt.Sprintf("control plane %s is leaving", vm))
	}
}

// diffLeavingTags never removes the tag, because the EIM policy of Outscale's CCM allows only to overwrite it.
func (d *differ) diffLeavingTags() {
	for _, vm := range d.target.lbu.leaving {
		if vm.running() && !vm.isTaggedLeaving() {
			why := fmt.Sprintf("control plane %s is leaving, so guard must not link it", vm)
			d.addExpected(change.TagVM{VM: vm.ID, Key: cluster.TagLeaving, Value: "true"}, why)
		}
	}
	for _, vm := range d.target.controlPlanes {
		if !vm.leaving && vm.isTaggedLeaving() {
			why := fmt.Sprintf("control plane %s is no longer leaving", vm)
			d.addExpected(change.TagVM{VM: vm.ID, Key: cluster.TagLeaving, Value: "false"}, why)
		}
	}
}
