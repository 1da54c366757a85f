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

func (c CreateListener) describe() description {
	return description{
		kind:     "add-listeners",
		resource: string(c.LBU),
		item:     listenerItem(c.Listener),
		effect:   adds,
		text:     c.batchText,
	}
}

func (c CreateListener) batchText(b Batch) string {
	return fmt.Sprintf("add listener %s to LBU %s", list(itemsOf(b, CreateListener.listener)), c.LBU)
}

func (c CreateListener) isDone(s inventory.Snapshot) bool {
	lbu := s.LBUs[c.LBU]
	return lbu != nil && slices.Contains(lbu.Listeners, c.Listener)
}

func (c CreateListener) apply(ctx context.Context, a *Applier, b Batch) error {
	listeners := itemsOf(b, CreateListener.listener)
	a.inv.ListenersChanged(c.LBU)
	err := a.inv.Client.CreateListeners(ctx, c.LBU, listeners)
	if err == nil || mayHaveApplied(err) {
		// A PROXY binding may or may not have outlived an earlier listener on the same backend port.
		a.inv.ChangedDetails(c.LBU, func(d *inventory.Details) {
			d.ProxyPorts = nil
			d.ProxyUnsure = d.ProxyUnsure.Clone()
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

func (c DeleteListener) describe() description {
	return description{
		kind:     "remove-listeners",
		resource: string(c.LBU),
		item:     listenerItem(c.Listener),
		effect:   removes,
		text:     c.batchText,
	}
}

func (c DeleteListener) batchText(b Batch) string {
	return fmt.Sprintf("remove listener %s from LBU %s", list(itemsOf(b, DeleteListener.listener)), c.LBU)
}

func (c DeleteListener) isDone(s inventory.Snapshot) bool {
	return !CreateListener{LBU: c.LBU, Listener: c.Listener}.isDone(s)
}

func (c DeleteListener) apply(ctx context.Context, a *Applier, b Batch) error {
	listeners := itemsOf(b, DeleteListener.listener)
	a.inv.ListenersChanged(c.LBU)
	err := a.inv.Client.DeleteListeners(ctx, c.LBU, portsOf(listeners))
	// With several listeners, "not found" may be about only one of them.
	if len(listeners) == 1 {
		err = ignoreNotFound(err)
	}
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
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

func (c SetCertificate) describe() description {
	return description{
		kind:     "set-certificate",
		resource: string(c.LBU),
		item:     fmt.Sprint(c.Port, " ", c.Certificate),
		effect:   adds,
		text:     textf("serve certificate %s on port %d of LBU %s", c.Certificate, c.Port, c.LBU),
	}
}

func (c SetCertificate) apply(ctx context.Context, a *Applier, _ Batch) error {
	a.inv.ListenersChanged(c.LBU)
	err := a.inv.Client.SetCertificate(ctx, c.LBU, c.Port, c.Certificate)
	return a.changedLBU(c.LBU, err, func(l *outscale.LBU) {
		l.Listeners = slices.Clone(l.Listeners)
		for i := range l.Listeners {
			if l.Listeners[i].Port == c.Port {
				l.Listeners[i].Certificate = c.Certificate
			}
		}
	})
}

func listenerItem(l outscale.Listener) string { return l.String() + " " + l.Certificate }

func portsOf(listeners []outscale.Listener) []outscale.Port {
	return lists.Map(listeners, func(l outscale.Listener) outscale.Port { return l.Port })
}

func withoutPorts(listeners []outscale.Listener, ports []outscale.Port) []outscale.Listener {
	return slices.DeleteFunc(
		slices.Clone(listeners),
		func(l outscale.Listener) bool { return slices.Contains(ports, l.Port) },
	)
}
