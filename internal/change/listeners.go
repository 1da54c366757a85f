package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// CreateListener adds a listener on a free port.
type CreateListener struct {
	LBU      cluster.LBUName
	Listener outscale.Listener
	// Replaces is the listener that was deleted to make way for this one, if there was one.
	Replaces outscale.Listener
}

func (c CreateListener) Kind() Kind       { return "add-listeners" }
func (c CreateListener) Resource() string { return string(c.LBU) }
func (c CreateListener) String() string   { return c.describe(Batch{{Change: c}}) }
func (c CreateListener) item() string     { return c.Listener.String() + " " + c.Listener.Certificate }
func (c CreateListener) effect() effect   { return adds }

func (c CreateListener) describe(b Batch) string {
	return fmt.Sprintf("add listener %s to LBU %s", list(itemsOf(b, CreateListener.listener)), c.LBU)
}

func (c CreateListener) isDone(s inventory.Snapshot) bool {
	return s.LBUs[c.LBU] != nil && slices.Contains(s.LBUs[c.LBU].Listeners, c.Listener)
}

func (c CreateListener) apply(ctx context.Context, a *Applier, b Batch) error {
	listeners := itemsOf(b, CreateListener.listener)
	a.inv.ListenersChanged(c.LBU)
	err := a.inv.Client.CreateListeners(ctx, c.LBU, listeners)
	if err == nil || mayHaveApplied(err) {
		// A PROXY binding may or may not have outlived an earlier listener on the same backend port.
		a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) {
			d.ProxyPorts, d.ProxyUnsure = nil, d.ProxyUnsure.Clone()
			for _, listener := range listeners {
				d.ProxyUnsure.Insert(listener.BackendPort)
			}
		})
	}
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
		l.Listeners = append(withoutPorts(l.Listeners, portsOf(listeners)), listeners...)
		outscale.SortListeners(l.Listeners)
	})
}

func (c CreateListener) listener() outscale.Listener { return c.Listener }

// DeleteListener removes a listener.
type DeleteListener struct {
	LBU      cluster.LBUName
	Listener outscale.Listener
}

func (c DeleteListener) Kind() Kind       { return "remove-listeners" }
func (c DeleteListener) Resource() string { return string(c.LBU) }
func (c DeleteListener) String() string   { return c.describe(Batch{{Change: c}}) }
func (c DeleteListener) item() string     { return CreateListener{LBU: c.LBU, Listener: c.Listener}.item() }
func (c DeleteListener) effect() effect   { return removes }

func (c DeleteListener) describe(b Batch) string {
	return fmt.Sprintf("remove listener %s from LBU %s", list(itemsOf(b, DeleteListener.listener)), c.LBU)
}

func (c DeleteListener) isDone(s inventory.Snapshot) bool {
	return !CreateListener{LBU: c.LBU, Listener: c.Listener}.isDone(s)
}

func (c DeleteListener) apply(ctx context.Context, a *Applier, b Batch) error {
	listeners := itemsOf(b, DeleteListener.listener)
	a.inv.ListenersChanged(c.LBU)
	return a.changedLBU(c.LBU, ignoreLoneNotFound(b, a.inv.Client.DeleteListeners(ctx, c.LBU, portsOf(listeners))), func(l *outscale.LBU) {
		for _, listener := range listeners {
			if slices.Contains(l.Listeners, listener) {
				l.Listeners = edited(l.Listeners, nil, []outscale.Listener{listener})
				setSticky(l, listener.Port, "")
			}
		}
	})
}

func (c DeleteListener) listener() outscale.Listener { return c.Listener }

// SetCertificate changes the certificate of a TLS listener without closing it.
type SetCertificate struct {
	LBU         cluster.LBUName
	Port        outscale.Port
	Certificate string
}

func (c SetCertificate) Kind() Kind       { return "set-certificate" }
func (c SetCertificate) Resource() string { return string(c.LBU) }
func (c SetCertificate) item() string     { return fmt.Sprint(c.Port, " ", c.Certificate) }
func (c SetCertificate) effect() effect   { return adds }
func (c SetCertificate) String() string {
	return fmt.Sprintf("serve certificate %s on port %d of LBU %s", c.Certificate, c.Port, c.LBU)
}

func (c SetCertificate) apply(ctx context.Context, a *Applier, _ Batch) error {
	a.inv.ListenersChanged(c.LBU)
	return a.changedLBU(c.LBU, a.inv.Client.SetCertificate(ctx, c.LBU, c.Port, c.Certificate), func(l *outscale.LBU) {
		l.Listeners = slices.Clone(l.Listeners)
		for i := range l.Listeners {
			if l.Listeners[i].Port == c.Port {
				l.Listeners[i].Certificate = c.Certificate
			}
		}
	})
}

func portsOf(listeners []outscale.Listener) []outscale.Port {
	return lists.Map(listeners, func(l outscale.Listener) outscale.Port { return l.Port })
}

func withoutPorts(listeners []outscale.Listener, ports []outscale.Port) []outscale.Listener {
	return slices.DeleteFunc(slices.Clone(listeners), func(l outscale.Listener) bool { return slices.Contains(ports, l.Port) })
}
