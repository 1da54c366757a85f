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
	d.diffLeaving()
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
		links = append(links, d.link(vm)...)
	}
	return links
}

func (d *differ) link(vm member) []change.StepID {
	link := change.Link{LBU: d.target.lbu.Name, VM: vm.ID}
	var added []change.StepID
	switch {
	case vm.leaving:
		added = d.addExpected(link, fmt.Sprintf("control plane %s is leaving, but no other backend is up", vm))
	case vm.isTaggedLeaving():
		added = d.addExpected(link, d.ifAnswering(fmt.Sprintf("control plane %s is no longer leaving", vm)))
	default:
		added = d.Plan.Add(link, d.ifAnswering(fmt.Sprintf("LBU %s lacks control plane %s", link.LBU, vm.ID)))
	}

	// The controller may just have unlinked the VM. An old read would lack its tag, or the backend that replaces it.
	anotherAnswers := slices.ContainsFunc(d.target.controlPlanes, func(other member) bool {
		return other.attached && other.answers()
	})
	d.Plan.Steps[added[0]].NeedsFreshRead = d.target.addOnly && anotherAnswers
	return added
}

// relinkStuckBackend unlinks and links at most one backend, so that a wrong guess never empties the LBU of several.
func (d *differ) relinkStuckBackend() {
	lbu := d.target.lbu
	isWronglyDown := func(id cluster.VMID) bool {
		isWanted := slices.ContainsFunc(lbu.wanted, func(vm member) bool { return vm.ID == id })
		return isWanted && slices.Contains(d.wronglyDown, id)
	}
	if due := lists.Select(lbu.relinkDue, isWronglyDown); len(due) > 0 {
		why := fmt.Sprintf("LBU %s reports control plane %s unhealthy, although it answers and its path is open",
			lbu.Name, due[0])
		d.Plan.Add(change.Relink{LBU: lbu.Name, VM: due[0]}, why)
	}
	for _, id := range lists.Select(lbu.relinkExhausted, isWronglyDown) {
		d.addProblem("LBU %s reports control plane %s unhealthy, so it gets no requests. Its API server answers, "+
			"and linking it again did not help; check the LBU's health check, then ask Outscale's support",
			lbu.Name, id)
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
