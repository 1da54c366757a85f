// Package controller holds what the long-running loops share.
package controller

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// eventSource is the name that Outscale's CCM uses, so that filters on it keep working.
const eventSource = "osc-cloud-provider"

// RepairMode is the value of --drift-repair.
type RepairMode string

// What to do about drift.
const (
	Fix    RepairMode = "fix"
	Report RepairMode = "report"
)

// Set makes a RepairMode a flag.
func (m *RepairMode) Set(value string) error {
	mode := RepairMode(value)
	if mode != Fix && mode != Report {
		return errors.New("use fix or report")
	}
	*m = mode
	return nil
}

func (m *RepairMode) String() string { return string(*m) }

// Type names the values in the help.
func (m *RepairMode) Type() string { return "fix|report" }

// Holds reports whether the mode leaves a step undone.
func (m *RepairMode) Holds(step change.Step) bool { return *m == Report && step.Repair }

// Env is a controller's view of the cloud and the cluster.
type Env struct {
	Inventory *inventory.Inventory
	Applier   *change.Applier
	Journal   *change.Journal
	Repair    RepairMode
	Kube      kubernetes.Interface
	// Informers are the framework's. Ask for a lister before they start, and wait for it to sync only in a goroutine.
	Informers informers.SharedInformerFactory
	Events    record.EventRecorder
	Watchdog  *Watchdog
	// NodeTransport carries plain HTTP requests to the nodes. Without it, they are not asked.
	NodeTransport http.RoundTripper
}

// NewRecorder returns the recorder of the controllers' events. It sends them until ctx ends.
func NewRecorder(ctx context.Context, client kubernetes.Interface) record.EventRecorder {
	// Our loops are silent unless something changed, so the default filter would only drop or merge real repairs.
	filter := record.CorrelatorOptions{BurstSize: 200, QPS: 0.1, MaxEvents: 100}
	return kube.NewRecorder(ctx, client, eventSource, filter)
}

// NewEnv returns the environment that the controllers of one process share.
func NewEnv(
	inv *inventory.Inventory,
	repair RepairMode,
	client kubernetes.Interface,
	factory informers.SharedInformerFactory,
	events record.EventRecorder,
) Env {
	return Env{
		Inventory: inv,
		Applier:   change.NewApplier(inv),
		Journal:   change.NewJournal(events),
		Repair:    repair,
		Kube:      client,
		Informers: factory,
		Events:    events,
		Watchdog:  &Watchdog{},
	}
}

// Every runs a pass under the watchdog, at once and then once a period, until ctx ends.
func (e Env) Every(ctx context.Context, period time.Duration, name string, pass func(context.Context)) {
	watched := func(ctx context.Context) { e.Watchdog.Watch(ctx, name, pass) }
	wait.NonSlidingUntilWithContext(ctx, watched, period)
}
