// Package health watches the backends of the Services' LBUs, beside the pipeline.
//
// Health and a few settings cost one call for each LBU, so a reconcile never reads them. It tells the monitor what it
// needs. The monitor reads that, leaves it in the inventory, and queues the owner again. The monitor also times the
// backends whose Node has come back, to find those that the cloud keeps down.
package health

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Monitor watches the LBUs of all balancers.
type Monitor struct {
	inv *inventory.Inventory
	// startedAt is when this process began to watch Nodes.
	startedAt time.Time
	// wake tells Run that a read has become urgent.
	wake chan struct{}

	mu        sync.Mutex
	balancers map[cluster.OwnerID]*watchedBalancer
	// settingsTurnAt is the last time that a paced read went to settings instead of health.
	settingsTurnAt time.Time
}

type watchedBalancer struct {
	lbus map[cluster.LBUName]*watchedLBU
	// wroteAt is our last write after which the backends need time to pass their checks.
	wroteAt time.Time
	needs   Needs
	// denied has the reads that the EIM policy has refused since the last review.
	denied []DeniedRead
}

type watchedLBU struct {
	reboots
	// triedAt has the last attempt at each kind of read, and reading the kinds that are under way.
	triedAt map[readKind]time.Time
	reading sets.Set[readKind]
	// settings paces the urgent reads of settings while they fail.
	settings change.Backoff
}

// Subject is a balancer as a reconcile has observed it.
type Subject struct {
	Owner     cluster.OwnerID
	LBUs      []*outscale.LBU
	Nodes     *model.Nodes
	Endpoints model.Endpoints
	Local     bool
}

// Needs is what a reconcile has left for the monitor to read.
type Needs struct {
	// Settings are the LBUs whose unknown settings hold the reconcile up.
	Settings []cluster.LBUName
	// HealthSince is set while a leaving node or a new address waits for a read of health. It is when that began.
	HealthSince time.Time
	// ChangedAt is the last change of a Node or an endpoint, on which the checks will give a verdict.
	ChangedAt time.Time
	// HasNodeOut is true while a leaving node is taken out. It must come back soon if the other backends go down.
	HasNodeOut bool
}

// News is what the monitor has found for the report.
type News struct {
	// Cured are the relinks whose backend has come up. Only then do they count as repairs.
	Cured  []change.Batch
	Denied []DeniedRead
	// Settings is how the reads of the awaited settings have been failing, if they have.
	Settings change.Backoff
}

// DeniedRead is a read that the EIM policy does not allow.
type DeniedRead struct {
	Err error
	// Consequence says what osc-ccm cannot do without it.
	Consequence string
}

// NewMonitor returns a monitor for a process that has watched Nodes since some time. A command has never watched them,
// and passes the zero time.
func NewMonitor(inv *inventory.Inventory, startedAt time.Time) *Monitor {
	return &Monitor{
		inv:            inv,
		startedAt:      startedAt,
		wake:           make(chan struct{}, 1),
		balancers:      map[cluster.OwnerID]*watchedBalancer{},
		settingsTurnAt: time.Now(),
	}
}

func (m *Monitor) balancerLocked(owner cluster.OwnerID) *watchedBalancer {
	if m.balancers[owner] == nil {
		m.balancers[owner] = &watchedBalancer{}
	}
	return m.balancers[owner]
}

// Review watches the LBUs of a balancer from now on, and returns what is known of their backends. It makes no call.
func (m *Monitor) Review(subject Subject, cloud inventory.Snapshot) model.Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.balancerLocked(subject.Owner)
	facts := model.Health{ChangedAt: b.wroteAt, Stuck: map[cluster.LBUName]model.StuckBackends{}}

	lbus := make(map[cluster.LBUName]*watchedLBU, len(subject.LBUs))
	for _, lbu := range subject.LBUs {
		watched := b.lbus[lbu.Name]
		if watched == nil {
			watched = &watchedLBU{triedAt: map[readKind]time.Time{}, reading: sets.New[readKind]()}
		}
		lbus[lbu.Name] = watched
		if subject.Nodes != nil {
			facts.Stuck[lbu.Name] = watched.review(subject, lbu, cloud, m.startedAt)
		}
	}
	b.lbus = lbus
	return facts
}

// Wrote tells the monitor what a round has tried, since some writes give the backends a new chance to come up.
func (m *Monitor) Wrote(owner cluster.OwnerID, round change.Round) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.balancerLocked(owner)
	for _, batch := range round.Done {
		switch batch[0].Change.(type) {
		case change.CreateLBU, change.Link, change.Grant, change.SetLBUGroup, change.SetHealthCheck, change.Relink:
			b.wroteAt = time.Now()
		}
	}
	for name, watched := range b.lbus {
		watched.noteWrites(name, round)
	}
}

// Need replaces what a balancer needs to have read, and returns what is new for its report.
func (m *Monitor) Need(owner cluster.OwnerID, needs Needs) News {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.balancerLocked(owner)
	b.needs = needs

	news := News{Denied: b.denied}
	b.denied = nil
	for name, watched := range b.lbus {
		news.Cured = append(news.Cured, watched.cured...)
		watched.cured = nil
		if slices.Contains(needs.Settings, name) && watched.settings.Err != nil {
			news.Settings = watched.settings
		}
		if len(m.urgentReadsLocked(b, name)) > 0 {
			m.wakeUp()
		}
	}
	return news
}

// Forget stops watching a balancer.
func (m *Monitor) Forget(owner cluster.OwnerID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.balancers, owner)
}

func (m *Monitor) wakeUp() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}
