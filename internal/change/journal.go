package change

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The same repair fightRepairs times, each within fightWindow of the last, is a fight with another tool.
// The window outlasts the hour or so between two prunings by Cluster API.
const (
	fightRepairs = 3
	fightWindow  = 2 * time.Hour
)

// Event reasons.
const (
	ReasonRepaired = "Repaired"
	ReasonFight    = "RepairRepeated"
)

var (
	repairs = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "osc_ccm_repairs_total",
		Help: "Changes that undid damage, by kind of change.",
	}, []string{"kind"})
	repeatedRepairs = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "osc_ccm_repeated_repairs_total",
		Help: "Repairs that were made for at least the third time in a row, which points at another tool undoing them.",
	}, []string{"kind"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(repairs, repeatedRepairs) })
)

// Journal makes repairs visible: one event and one count each, and a warning when one keeps coming back.
type Journal struct {
	events record.EventRecorder

	mu      sync.Mutex
	streaks map[string]streak
}

type streak struct {
	count int
	last  time.Time
}

// NewJournal returns a journal that writes to events.
func NewJournal(events record.EventRecorder) *Journal {
	registerMetrics()
	return &Journal{events: events, streaks: map[string]streak{}}
}

// Repaired reports a call if it undid damage to the subject.
func (j *Journal) Repaired(subject runtime.Object, batch Batch) {
	if batch[0].Repair {
		j.Record(subject, batch[0].Kind(), batch.Why(), batch.String())
	}
}

// Record reports a repair: what was wrong, and what was done, in the imperative.
func (j *Journal) Record(subject runtime.Object, kind Kind, wrong, done string) {
	repairs.WithLabelValues(string(kind)).Inc()
	j.events.Eventf(subject, v1.EventTypeNormal, ReasonRepaired, "%s; repaired: %s", wrong, done)
	count := j.count(done)
	if count >= fightRepairs {
		repeatedRepairs.WithLabelValues(string(kind)).Inc()
	}
	if count == fightRepairs {
		j.events.Eventf(subject, v1.EventTypeWarning, ReasonFight,
			"The same repair was needed %d times (%s). Another tool may be fighting osc-ccm over it; look in Outscale's API logs for who undoes it", count, done)
	}
}

func (j *Journal) count(repair string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.streaks, func(_ string, s streak) bool { return time.Since(s.last) > fightWindow })
	j.streaks[repair] = streak{count: j.streaks[repair].count + 1, last: time.Now()}
	return j.streaks[repair].count
}
