package change

import (
	"context"
	"fmt"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// SetProxy turns the PROXY header on or off for a backend port.
type SetProxy struct {
	LBU         cluster.LBUName
	BackendPort outscale.Port
	On          bool
}

func (c SetProxy) describe() description {
	return description{
		kind:     "set-proxy-protocol",
		resource: string(c.LBU),
		item:     fmt.Sprint(c.BackendPort, c.On),
		effect:   adds,
		text:     textf("turn the PROXY protocol %s for node port %d of LBU %s", onOff(c.On), c.BackendPort, c.LBU),
	}
}

func (c SetProxy) apply(ctx context.Context, a *Applier, _ Batch) error {
	// The policy must exist first. It surely does if another port uses it.
	if c.On && len(a.inv.Details(c.LBU).ProxyPorts) == 0 {
		if err := a.inv.Client.CreateProxyPolicy(ctx, c.LBU); err != nil {
			return err
		}
	}
	err := a.inv.Client.SetProxy(ctx, c.LBU, c.BackendPort, c.On)
	a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) {
		if err == nil {
			d.ProxyUnsure = d.ProxyUnsure.Clone().Delete(c.BackendPort)
		}
		switch {
		case mayHaveApplied(err):
			// No sweep reads this setting, so forget it. The next reconcile then reads it.
			d.ProxyPorts = nil
		case err != nil || d.ProxyPorts == nil:
			// Either nothing has changed, or the other ports are not known.
		case c.On:
			d.ProxyPorts = d.ProxyPorts.Clone().Insert(c.BackendPort)
		default:
			d.ProxyPorts = d.ProxyPorts.Clone().Delete(c.BackendPort)
		}
	})
	return err
}

// SetAttributes sets an LBU's idle timeout and connection draining.
type SetAttributes struct {
	LBU        cluster.LBUName
	Attributes outscale.Attributes
}

func (c SetAttributes) describe() description {
	draining := "off"
	if c.Attributes.Draining {
		draining = fmt.Sprintf("%ds", c.Attributes.DrainingTimeout)
	}
	text := textf("set LBU %s to idle timeout %ds, connection draining %s", c.LBU, c.Attributes.IdleTimeout, draining)
	// The item goes into a stored digest, so its form must stay.
	item := fmt.Sprintf("{%d %t %d}", c.Attributes.IdleTimeout, c.Attributes.Draining, c.Attributes.DrainingTimeout)
	return description{
		kind:     "set-attributes",
		resource: string(c.LBU),
		item:     item,
		effect:   adds,
		text:     text,
	}
}

func (c SetAttributes) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.SetAttributes(ctx, c.LBU, c.Attributes)
	a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) {
		if err == nil {
			d.Attributes = &c.Attributes
		} else if mayHaveApplied(err) {
			// No sweep reads this setting, so forget it. The next reconcile then reads it.
			d.Attributes = nil
		}
	})
	return err
}

// SetAccessLog turns an LBU's access log on or off.
type SetAccessLog struct {
	LBU cluster.LBUName
	Log outscale.AccessLog
}

func (c SetAccessLog) describe() description {
	text := textf("turn the access log of LBU %s off", c.LBU)
	if c.Log.Enabled {
		text = textf("publish the access log of LBU %s to %s/%s every %d minutes",
			c.LBU, cluster.Printable(c.Log.Bucket), cluster.Printable(c.Log.Prefix), c.Log.Interval)
	}
	return description{
		kind:     "set-access-log",
		resource: string(c.LBU),
		item:     fmt.Sprint(c.Log),
		effect:   adds,
		text:     text,
	}
}

func (c SetAccessLog) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.SetAccessLog(ctx, c.LBU, a.inv.LBUs.Current()[c.LBU], c.Log)
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
		l.AccessLog.Enabled = c.Log.Enabled
		if c.Log.Enabled {
			l.AccessLog = c.Log
		}
	})
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
