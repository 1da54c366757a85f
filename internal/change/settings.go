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

func (c SetProxy) Kind() Kind       { return "set-proxy-protocol" }
func (c SetProxy) Resource() string { return string(c.LBU) }
func (c SetProxy) item() string     { return fmt.Sprint(c.BackendPort, c.On) }
func (c SetProxy) effect() effect   { return adds }
func (c SetProxy) String() string {
	return fmt.Sprintf("turn the PROXY protocol %s for node port %d of LBU %s", onOff(c.On), c.BackendPort, c.LBU)
}

func (c SetProxy) apply(ctx context.Context, a *Applier, _ Batch) error {
	// A port that has the policy shows that it exists.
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
			d.ProxyPorts = nil
		case err != nil || d.ProxyPorts == nil:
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

func (c SetAttributes) Kind() Kind       { return "set-attributes" }
func (c SetAttributes) Resource() string { return string(c.LBU) }
func (c SetAttributes) item() string     { return fmt.Sprint(c.Attributes) }
func (c SetAttributes) effect() effect   { return adds }
func (c SetAttributes) String() string {
	draining := "off"
	if c.Attributes.Draining {
		draining = fmt.Sprintf("%ds", c.Attributes.DrainingTimeout)
	}
	return fmt.Sprintf("set LBU %s to idle timeout %ds, connection draining %s", c.LBU, c.Attributes.IdleTimeout, draining)
}

func (c SetAttributes) apply(ctx context.Context, a *Applier, _ Batch) error {
	err := a.inv.Client.SetAttributes(ctx, c.LBU, c.Attributes)
	a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) {
		if err == nil {
			d.Attributes = &c.Attributes
		} else if mayHaveApplied(err) {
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

func (c SetAccessLog) Kind() Kind       { return "set-access-log" }
func (c SetAccessLog) Resource() string { return string(c.LBU) }
func (c SetAccessLog) item() string     { return fmt.Sprint(c.Log) }
func (c SetAccessLog) effect() effect   { return adds }
func (c SetAccessLog) String() string {
	if !c.Log.Enabled {
		return fmt.Sprintf("turn the access log of LBU %s off", c.LBU)
	}
	return fmt.Sprintf("publish the access log of LBU %s to %s/%s every %d minutes", c.LBU, cluster.Printable(c.Log.Bucket), cluster.Printable(c.Log.Prefix), c.Log.Interval)
}

func (c SetAccessLog) apply(ctx context.Context, a *Applier, _ Batch) error {
	return a.changedLBU(c.LBU, a.inv.Client.SetAccessLog(ctx, c.LBU, a.inv.Snapshot().LBUs[c.LBU], c.Log), func(l *outscale.LBU) {
		if l.AccessLog.Enabled = c.Log.Enabled; c.Log.Enabled {
			l.AccessLog = c.Log
		}
	})
}

// mayHaveApplied reports a failure after which a setting is unknown. No sweep reads settings, so they must be forgotten.
func mayHaveApplied(err error) bool { return outscale.ClassOf(err) == outscale.Transient }

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
