package diff

import (
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// diffBackends links before it unlinks, and returns the unlinks. A leaving node still serves, so its unlink
// waits until draining is on and the LBU has reloaded. It goes ahead without draining if the cloud refuses that.
func (d *differ) diffBackends(lbu *model.LBU, grants nodeGrants, proxied, drained needs) needs {
	linked := d.link(lbu, grants, proxied)
	unwanted := d.toUnlink(lbu)
	// A node that cannot be linked must not keep old ones in, unless those are all that the LBU has.
	if slices.ContainsFunc(lbu.Actual.Backends, d.target.Backends.Has) {
		linked = nil
	}

	var unlinked needs
	for _, id := range unwanted {
		why := fmt.Sprintf("LBU %s sends traffic to %s, which is not one of the Service's nodes", lbu.Name(), id)
		if d.target.Backends.ShouldBeUnlinked(id) {
			why = fmt.Sprintf("node %s is leaving", d.target.Backends.Name(id))
		}
		mustDrain := d.target.Backends.ShouldBeUnlinked(id) && d.actual.IsRunning(id)
		before := linked
		if mustDrain {
			before = slices.Concat(linked, d.unlessRefused(drained))
		}
		step := d.add(d.unlinkPurpose(id), change.Unlink{LBU: lbu.Name(), VM: id}, why, before...)
		d.Plan.Steps[step[0]].NeedsActiveLBU = mustDrain
		unlinked = append(unlinked, step...)
	}
	return unlinked
}

// link links each missing VM once its rules are there. The first backends of an LBU also wait for the PROXY header,
// without which they would fail every request.
func (d *differ) link(lbu *model.LBU, grants nodeGrants, proxied needs) needs {
	backends := d.target.Backends
	isEmpty := len(lbu.Actual.Backends) == 0
	if !isEmpty {
		proxied = nil
	}
	wantsProxy := slices.ContainsFunc(lbu.Listeners, func(l model.Listener) bool { return l.Proxy })
	awaitsSettings := isEmpty && wantsProxy && lbu.Details.ProxyPorts == nil

	var linked needs
	missing, _ := model.CompareSorted(backends.IDs, lbu.Actual.Backends)
	for _, id := range missing {
		vm := d.cloud.VMs[id]
		// The cloud may refuse a VM that is not running.
		if awaitsSettings || !d.actual.IsRunning(id) || vm.Net != lbu.Actual.Net {
			d.Pending.Add(model.BackendItem(id))
			continue
		}
		why := fmt.Sprintf("LBU %s lacks node %s", lbu.Name(), backends.Name(id))
		before := slices.Concat(d.lbuExists[lbu.Name()], proxied, grants.byPool[backends.PoolOf(vm)])
		linked = append(
			linked,
			d.add(serving(model.BackendItem(id)), change.Link{LBU: lbu.Name(), VM: id}, why, before...)...)
	}
	return linked
}

func (d *differ) toUnlink(lbu *model.LBU) []cluster.VMID {
	_, unwanted := model.CompareSorted(d.target.Backends.IDs, lbu.Actual.Backends)
	return slices.DeleteFunc(unwanted, lbu.KeepLinked.Has)
}

func (d *differ) unlinkPurpose(id cluster.VMID) Purpose {
	purpose := serving(model.BackendItem(id))
	purpose.Expected = d.target.Backends.ShouldBeUnlinked(id)
	// Nobody tampered with the link of a VM that is gone.
	purpose.Quiet = d.cloud.VMs[id] == nil
	return purpose
}

func (d *differ) diffRelink() {
	relink := d.target.Relink
	if relink == nil {
		return
	}
	why := fmt.Sprintf("LBU %s reports node %s unhealthy, although the node is Ready again and its path is open",
		relink.LBU, d.target.Backends.Name(relink.VM))
	// It serves no item, so it always counts as a repair.
	d.add(Purpose{}, *relink, why)
}
