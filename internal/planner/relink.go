package planner

import (
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// StuckBackends are the backends of one LBU that are down although their node came back in good time.
type StuckBackends struct {
	// Due may be linked afresh now, and Exhausted have had all their tries.
	Due, Exhausted []cluster.VMID
}

// planRelink links at most one backend afresh. Only that backend's own path matters: while it is closed,
// the backend has a reason to be down.
func (p *planner) planRelink() {
	planned := false
	for _, lbu := range p.LBUs {
		isStuck := func(id cluster.VMID) bool {
			vm := p.cloud.VMs[id]
			return vm != nil && lbu.HasBackend(id) && p.want.Backends.Has(id) && !p.movesCheck(lbu) &&
				!network.LBUToVM(p.cloud, lbu, vm, lbu.HealthCheck.Port).NeedsRepair()
		}
		stuck := p.observed.Stuck[lbu.Name]
		for _, id := range lists.Select(stuck.Exhausted, isStuck) {
			p.note(Stuck, "LBU %s holds node %s down although its path is open and it was linked afresh several times; "+
				"check that the node answers on port %d, then ask Outscale's support", lbu.Name, p.want.Backends.Name(id), lbu.HealthCheck.Port)
		}
		if due := lists.Select(stuck.Due, isStuck); len(due) > 0 && !planned {
			planned = true
			why := fmt.Sprintf("LBU %s holds node %s down although it is Ready again and its path is open", lbu.Name, p.want.Backends.Name(due[0]))
			p.addStep(true, change.Relink{LBU: lbu.Name, VM: due[0]}, why)
		}
	}
}

// movesCheck reports whether an LBU checks another port than it should, which explains a backend that is down.
func (p *planner) movesCheck(lbu *outscale.LBU) bool {
	want, _ := p.checkOf(&target{lbu: lbu})
	return want.Port != lbu.HealthCheck.Port
}
