package controlplane

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// diffBackends plans the changes to the LBU's list of backends.
func (d *differ) diffBackends() {
	links := d.linkMissingBackends()
	d.relinkStuckBackend()
	d.unlinkUnwantedBackends(links)
	for _, id := range d.target.lbu.foreign {
		d.addWarning("backend %s of LBU %s is not a VM of this cluster, and is left alone", id, d.target.lbu.Name)
	}
}

func (d *differ) linkMissingBackends() (links []change.StepID) {
	lbu := d.target.lbu
	for _, vm := range lbu.wanted {
		if vm.attached {
			continue
		}
		if !vm.answers() {
			d.addProblem("control plane %s is not linked until its API server answers: %s", vm, vm.probe)
			continue
		}
		why := d.ifAnswering(fmt.Sprintf("LBU %s lacks control plane %s", lbu.Name, vm.ID))
		links = append(links, d.Plan.Add(change.Link{LBU: lbu.Name, VM: vm.ID}, why)...)
	}
	return links
}

// relinkStuckBackend unlinks and links at most one backend, so that a wrong guess never empties the LBU of several.
func (d *differ) relinkStuckBackend() {
	lbu := d.target.lbu
	isWronglyDown := func(id cluster.VMID) bool { return slices.Contains(d.wronglyDown, id) }
	if due := lists.Select(lbu.relinkDue, isWronglyDown); len(due) > 0 {
		why := fmt.Sprintf("%s answers and its path is open, but LBU %s keeps it DOWN", due[0], lbu.Name)
		d.Plan.Add(change.Relink{LBU: lbu.Name, VM: due[0]}, why)
	}
	for _, id := range lists.Select(lbu.relinkExhausted, isWronglyDown) {
		d.addProblem("%s answers and was linked afresh several times, but LBU %s keeps it DOWN; "+
			"check the LBU's health check, then ask Outscale's support", id, lbu.Name)
	}
}

// unlinkUnwantedBackends never leaves the LBU empty. The last backend goes only after another one has been linked.
func (d *differ) unlinkUnwantedBackends(links []change.StepID) {
	lbu := d.target.lbu
	unwanted := lbu.unwanted
	var needs []change.StepID
	if len(unwanted) > 0 && len(unwanted) == len(lbu.Backends) {
		needs = links
		if len(links) == 0 {
			unwanted = unwanted[:len(unwanted)-1]
		}
	}
	for _, id := range unwanted {
		why := fmt.Sprintf("backend %s is gone, or no longer a control plane", id)
		d.Plan.Add(change.Unlink{LBU: lbu.Name, VM: id}, why, needs...)
	}
}
