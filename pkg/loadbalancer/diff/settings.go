package diff

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// diffHealthCheck moves the check to another port only once that port is open, or every backend would go down.
func (d *differ) diffHealthCheck(lbu *model.LBU, grants nodeGrants) needs {
	have := lbu.Actual.HealthCheck
	if have == lbu.HealthCheck {
		return nil
	}
	why := fmt.Sprintf("LBU %s checks %s", lbu.Name(), have)
	if lbu.IsNew {
		why = "a new LBU has the cloud's default check"
	}
	before := d.lbuExists[lbu.Name()]
	if have.Port != lbu.HealthCheck.Port {
		d.Unready.Insert(model.LBUPort{LBU: lbu.Name()})
		if len(lbu.Actual.Backends) > 0 {
			before = grants.byPort[lbu.HealthCheck.Port]
		}
	}
	set := change.SetHealthCheck{LBU: lbu.Name(), Check: lbu.HealthCheck}
	purpose := serving(model.Item{Setting: model.HealthCheck}, model.Item{Setting: model.CheckTiming})
	purpose.Expected = lbu.HasOutdatedDefaultCheck
	return d.add(purpose, set, why, before...)
}

// diffProxy sets the PROXY header of each node port. It returns the steps that the first backends must wait for.
func (d *differ) diffProxy(lbu *model.LBU, listeners listenerSteps) needs {
	name := lbu.Name()
	have := lbu.Details.ProxyPorts
	var proxied needs
	for _, want := range lbu.Listeners {
		port := want.BackendPort
		created := slices.Concat(listeners.created[want.Port], listeners.restored[want.Port])
		isListening := slices.ContainsFunc(
			lbu.Actual.Listeners,
			func(l outscale.Listener) bool { return l.BackendPort == port },
		)

		// The cloud may or may not drop the setting with a listener, so it is written again for each new one.
		followsListener := len(created) > 0 && (want.Proxy || have.Has(port)) ||
			isListening && want.Proxy && lbu.Details.ProxyUnsure.Has(port)
		differs := have != nil && isListening && want.Proxy != have.Has(port)
		if followsListener || differs || have == nil && want.Proxy {
			d.Unready.Insert(model.LBUPort{LBU: name, Port: want.Port})
		}
		if !followsListener && !differs {
			continue
		}

		why := fmt.Sprintf("LBU %s sends the PROXY header to node port %d", name, port)
		if want.Proxy {
			why = fmt.Sprintf("LBU %s sends no PROXY header to node port %d", name, port)
		}
		purpose := serving(model.PortItem(model.Proxy, port))
		purpose.Expected = followsListener
		set := change.SetProxy{LBU: name, BackendPort: port, On: want.Proxy}
		step := d.add(purpose, set, why, slices.Concat(d.lbuExists[name], created)...)

		// One Service's port must not keep a shared LBU from serving the others.
		mayFail := d.actual.RefusalOf(set).Refused || len(created) > 0
		if !d.target.Owner.IsShared() || !mayFail {
			proxied = append(proxied, step...)
		}
	}
	return proxied
}

// diffDraining turns draining on before a running node is unlinked.
func (d *differ) diffDraining(lbu *model.LBU) needs {
	if !lbu.MayDrain || lbu.Attributes.Draining {
		return nil
	}
	purpose := Purpose{Quiet: true}
	for _, id := range lists.Select(d.toUnlink(lbu), d.actual.IsRunning) {
		unlink := d.unlinkPurpose(id)
		purpose.Follows = append(purpose.Follows, unlink.Serves...)
		purpose.Expected = purpose.Expected || unlink.Expected
	}
	if len(purpose.Follows) == 0 {
		return nil
	}

	// One call writes all the attributes. This step leaves the others as they are, if they are known.
	attributes := ptr.Deref(lbu.Details.Attributes, lbu.Attributes)
	attributes.Draining = true
	attributes.DrainingTimeout = lbu.Attributes.DrainingTimeout
	step := d.add(purpose, change.SetAttributes{LBU: lbu.Name(), Attributes: attributes},
		"a running node is about to leave, and its connections should finish")
	d.Plan.Steps[step[0]].Optional = true
	return step
}

// diffAttributes compares only what is in effect, so not the timeout of draining that is off.
// turnsDrainingOn says that an earlier step does that, which this one must not undo. It returns its step if that
// changes the draining.
func (d *differ) diffAttributes(lbu *model.LBU, turnsDrainingOn bool) needs {
	have := lbu.Details.Attributes
	want := lbu.Attributes
	if have == nil {
		return nil
	}
	drainingDiffers := have.Draining != want.Draining || want.Draining && have.DrainingTimeout != want.DrainingTimeout
	if have.IdleTimeout == want.IdleTimeout && !drainingDiffers {
		return nil
	}
	want.Draining = want.Draining || turnsDrainingOn
	set := change.SetAttributes{LBU: lbu.Name(), Attributes: want}
	why := fmt.Sprintf("the idle timeout or the draining of LBU %s differs", lbu.Name())
	step := d.add(serving(model.Item{Setting: model.Attributes}), set, why, d.lbuExists[lbu.Name()]...)
	if !drainingDiffers {
		return nil
	}
	return step
}

func (d *differ) diffAccessLog(lbu *model.LBU) {
	have := lbu.Actual.AccessLog
	if have == lbu.AccessLog || !have.Enabled && !lbu.AccessLog.Enabled {
		return
	}
	set := change.SetAccessLog{LBU: lbu.Name(), Log: lbu.AccessLog}
	why := fmt.Sprintf("the access log of LBU %s differs", lbu.Name())
	d.add(serving(model.Item{Setting: model.AccessLog}), set, why, d.lbuExists[lbu.Name()]...)
}
