package change

import (
	"fmt"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// If the same repair is needed fightRepairs times, each within fightWindow of the last, another tool is probably
// undoing it. The window is long, because Cluster API removes the rules that it does not know about once an hour.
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
		Help: "Repairs that were made for at least the third time in a row, " +
			"which points at another tool undoing them.",
	}, []string{"kind"})
	repeatedRepairsByService = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "osc_ccm_service_repeated_repairs_total",
		Help: "The repeated repairs of one Service. The Service is empty for those of a pod route.",
	}, []string{"service_namespace", "service_name", "kind"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(repairs, repeatedRepairs, repeatedRepairsByService)
	})
)

// Journal makes repairs visible: one event and one count each, and a warning when one keeps coming back.
type Journal struct {
	events record.EventRecorder

	mu      sync.Mutex
	streaks map[Key]streak
}

// streak is how often one repair was made in a row.
type streak struct {
	count int
	last  time.Time
}

// NewJournal returns a journal that writes to events.
func NewJournal(events record.EventRecorder) *Journal {
	registerMetrics()
	return &Journal{events: events, streaks: map[Key]streak{}}
}

// Repaired reports a call on the subject, if the call undid drift.
func (j *Journal) Repaired(subject runtime.Object, batch Batch) {
	if !batch[0].Repair {
		return
	}
	longest := 0
	for _, step := range batch {
		longest = max(longest, j.extendStreak(step.Key()))
	}
	j.report(subject, batch[0].Kind(), batch.Why(), batch.String(), longest)
}

// Record reports a repair of the subject itself, which is no step of a plan. It takes what was wrong, and what was
// done, in the imperative.
func (j *Journal) Record(subject runtime.Object, kind Kind, wrong, done string) {
	key := Key{Kind: kind}
	if object, ok := subject.(metav1.Object); ok {
		key.Resource = cache.MetaObjectToName(object).String()
	}
	j.report(subject, kind, wrong, done, j.extendStreak(key))
}

func (j *Journal) report(subject runtime.Object, kind Kind, wrong, done string, count int) {
	repairs.WithLabelValues(string(kind)).Inc()
	j.events.Eventf(subject, v1.EventTypeNormal, ReasonRepaired, "Found that %s. Made this repair: %s", wrong, done)
	if count < fightRepairs {
		return
	}
	service := serviceOf(subject)
	repeatedRepairs.WithLabelValues(string(kind)).Inc()
	repeatedRepairsByService.WithLabelValues(service.Namespace, service.Name, string(kind)).Inc()
	if count == fightRepairs {
		j.events.Eventf(subject, v1.EventTypeWarning, ReasonFight,
			"The same repair was needed %d times (%s), and traffic may fail each time. "+
				"Another tool may be fighting osc-ccm over it; %s",
			count, done, howToFindRival(service))
	}
}

// serviceOf returns the zero name if the subject of a repair is no Service.
func serviceOf(subject runtime.Object) cache.ObjectName {
	if service, isService := subject.(*v1.Service); isService {
		return cache.MetaObjectToName(service)
	}
	return cache.ObjectName{}
}

func howToFindRival(service cache.ObjectName) string {
	if service.Name == "" {
		return "look in Outscale's API logs for who undoes it"
	}
	return fmt.Sprintf("osc-ccm history %s shows who undoes it", service)
}

// extendStreak counts one more repair, and returns how often it has now been made in a row.
func (j *Journal) extendStreak(repair Key) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.streaks, func(_ Key, s streak) bool { return time.Since(s.last) > fightWindow })
	count := j.streaks[repair].count + 1
	j.streaks[repair] = streak{count: count, last: time.Now()}
	return count
}
