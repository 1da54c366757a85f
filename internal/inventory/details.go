package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Details are the facts about an LBU that cost a call each. A nil field was never read.
type Details struct {
	Attributes *outscale.Attributes
	// ProxyPorts are the backend ports that get the PROXY header.
	ProxyPorts sets.Set[outscale.Port]
	Health     map[cluster.VMID]outscale.Health
	// HealthAt is when the read of Health began.
	HealthAt time.Time
	// HealthErr is why the latest read of Health failed.
	HealthErr error
	// SettingsErr is why the latest read of Attributes or ProxyPorts failed.
	SettingsErr error
	// ListenersChangedAt is our last change to a listener. The LBU may use the old certificate for a while after it.
	ListenersChangedAt time.Time
	// ProxyUnsure are the backend ports whose listener was just made. The cloud may have dropped their PROXY setting
	// together with the previous listener, and reads may not show that yet.
	ProxyUnsure sets.Set[outscale.Port]
	// Unremovable are deleted VMs that the LBU still lists and refuses to unlink. Snapshots leave them out.
	Unremovable sets.Set[cluster.VMID]

	// changedAt is our last write.
	changedAt time.Time
}

type lbuDetails struct {
	mu sync.Mutex
	// byName is replaced, never modified, so that snapshots can share it.
	byName map[cluster.LBUName]Details
}

// Details returns what is known of an LBU, without a call.
func (inv *Inventory) Details(name cluster.LBUName) Details { return inv.details.current()[name] }

func (l *lbuDetails) current() map[cluster.LBUName]Details {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName
}

// ChangedDetails records a write. change must replace sets and maps, not modify them.
func (inv *Inventory) ChangedDetails(name cluster.LBUName, change func(*Details)) {
	inv.details.update(name, func(d *Details) {
		change(d)
		d.changedAt = time.Now()
	})
}

func (l *lbuDetails) update(name cluster.LBUName, change func(*Details)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byName = maps.Clone(l.byName)
	d := l.byName[name]
	change(&d)
	l.byName[name] = d
}

// ReadAttributes reads Details.Attributes.
func (inv *Inventory) ReadAttributes(ctx context.Context, name cluster.LBUName) error {
	started := time.Now()
	attributes, err := inv.Client.ReadAttributes(ctx, name)
	if err != nil {
		return err
	}
	inv.details.update(name, func(d *Details) {
		if d.Attributes == nil || d.writesShowAt(started) {
			d.Attributes = &attributes
		}
	})
	return nil
}

// ReadProxyPorts reads Details.ProxyPorts.
func (inv *Inventory) ReadProxyPorts(ctx context.Context, name cluster.LBUName) error {
	started := time.Now()
	ports, err := inv.Client.ReadProxyPorts(ctx, name)
	if err != nil {
		return err
	}
	inv.details.update(name, func(d *Details) {
		if d.ProxyPorts == nil || d.writesShowAt(started) {
			d.ProxyPorts = ports
		}
		if d.writesShowAt(started) {
			d.ProxyUnsure = nil
		}
	})
	return nil
}

// writesShowAt reports whether a read that began at some time is late enough to show all our writes.
func (d Details) writesShowAt(readStarted time.Time) bool {
	return readStarted.Sub(d.changedAt) > MaxLag
}

// ReadHealth reads Details.Health.
func (inv *Inventory) ReadHealth(ctx context.Context, name cluster.LBUName) error {
	started := time.Now()
	health, err := inv.Client.ReadHealth(ctx, name)
	inv.details.update(name, func(d *Details) {
		d.HealthErr = err
		if err == nil {
			d.Health = health
			d.HealthAt = started
		}
	})
	return err
}

// ReadSettings reads those of an LBU's settings that are unknown.
func (inv *Inventory) ReadSettings(ctx context.Context, name cluster.LBUName) error {
	var err error
	details := inv.Details(name)
	if details.ProxyPorts == nil {
		err = inv.ReadProxyPorts(ctx, name)
	}
	if details.Attributes == nil {
		err = cmp.Or(err, inv.ReadAttributes(ctx, name))
	}
	if err != nil {
		err = fmt.Errorf("cannot read the settings of LBU %s: %w", name, err)
	}
	inv.details.update(name, func(d *Details) { d.SettingsErr = err })
	return err
}

// HasSettings reports whether we know the settings that only the ELB-compatible API shows.
func (d Details) HasSettings() bool { return d.ProxyPorts != nil && d.Attributes != nil }

// ListenersChanged records that we are changing a listener of an LBU.
func (inv *Inventory) ListenersChanged(name cluster.LBUName) {
	inv.details.update(name, func(d *Details) { d.ListenersChangedAt = time.Now() })
}

// readLBUs lists LBUs without their unremovable backends, and forgets the details of those that are gone.
func (inv *Inventory) readLBUs(ctx context.Context, _ cluster.NetID) ([]*outscale.LBU, error) {
	started := time.Now()
	lbus, err := inv.Client.ReadLBUs(ctx)
	if err != nil {
		return nil, err
	}
	inv.details.mu.Lock()
	defer inv.details.mu.Unlock()
	inv.details.byName = maps.Clone(inv.details.byName)
	listed := sets.New[cluster.LBUName]()
	for i, lbu := range lbus {
		listed.Insert(lbu.Name)
		d := inv.details.byName[lbu.Name]
		if len(d.Unremovable) == 0 {
			continue
		}
		d.Unremovable = d.Unremovable.Intersection(sets.New(lbu.Backends...))
		inv.details.byName[lbu.Name] = d
		cleaned := *lbu
		cleaned.Backends = slices.DeleteFunc(slices.Clone(lbu.Backends), d.Unremovable.Has)
		lbus[i] = &cleaned
	}
	maps.DeleteFunc(inv.details.byName, func(name cluster.LBUName, d Details) bool {
		return !listed.Has(name) && d.writesShowAt(started)
	})
	return lbus, nil
}

// DefaultDetails returns the details of a new LBU.
func DefaultDetails() Details {
	return Details{Attributes: new(outscale.DefaultAttributes), ProxyPorts: sets.New[outscale.Port]()}
}
