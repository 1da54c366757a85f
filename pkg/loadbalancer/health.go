package loadbalancer

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// reportHealth sums up the last read of each LBU's health, and tells when the Service goes down or recovers.
func (m *memberSync) reportHealth() (metav1.Condition, gauges) {
	s, cloud := m.sync, m.sync.inv.Snapshot()
	var lbus []*outscale.LBU
	for _, name := range s.knownLBUs() {
		if lbu := cloud.LBUs[name]; lbu != nil && (s.owner.Share == "" || len(m.ports) > 0) {
			lbus = append(lbus, lbu)
		}
	}
	before := meta.FindStatusCondition(m.service.Status.Conditions, conditionHealthy)
	wasDown := m.told.gauges.isDown || before != nil && before.Reason == string(planner.NoHealthyBackend)
	s.c.mu.Lock()
	changedAt := s.changedAt
	s.c.mu.Unlock()
	reading := readHealth(cloud, lbus, s.design.Backends)
	ready := s.c.endpoints.of(m.service)
	if !ready.areNone() {
		changedAt = inventory.Later(changedAt, m.endpointsAt)
	}
	// What has just changed needs its checks, and a new pod its start, before the Service counts as down.
	grace := checkTime(s.design.HealthCheck)
	noneComing := len(s.design.Backends.IDs) == 0 || m.notes.Include(planner.Failed, planner.Held) && !m.notes.Include(planner.Waiting)
	noneLinked := len(lbus) > 0 && reading.gauges == gauges{} && noneComing
	allDown := noneLinked || reading.up == 0 && reading.down > 0 && reading.at.Sub(changedAt) >= grace
	noEndpoint := len(lbus) > 0 && ready.areNone()
	if due := inventory.Later(m.endpointsAt, changedAt).Add(grace); noEndpoint && !wasDown && s.start.Before(due) {
		noEndpoint = false
		s.retryBy(due)
	}
	counts := reading.gauges
	counts.isDown, counts.expiry = allDown || noEndpoint || wasDown && reading.up == 0 && len(lbus) > 0, m.certificateExpiry(cloud, lbus)

	c := reading.condition(len(lbus), m.isLocal())
	if counts.isDown && c.Reason != reasonNoBackends {
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, string(planner.NoHealthyBackend), reading.summary()+"; "+m.causeOfOutage(ready, s.design.Desired)
	}
	switch {
	case counts.isDown && !m.told.gauges.isDown:
		s.c.env.Events.Event(m.service, v1.EventTypeWarning, string(planner.NoHealthyBackend), "The Service gets no traffic: "+c.Message)
	case wasDown && !counts.isDown && reading.up > 0:
		m.event(reasonRecovered, "The Service gets traffic again: "+reading.summary())
	}
	return reading.withAge(c), counts
}

// checkTime is how long after a change a backend that works is surely up.
func checkTime(check outscale.HealthCheck) time.Duration {
	return check.TimeToHealthy() + time.Duration(check.Interval+check.Timeout)*time.Second
}

func (r *request) causeOfOutage(ready endpoints, want planner.Desired) string {
	switch {
	case ready.areNone():
		return "this is because the Service has no ready endpoint; check its pods and its selector"
	case len(r.ports) > 1 && !want.CustomCheck && want.HealthCheck.Port == r.ports[0].BackendPort:
		return fmt.Sprintf("the check tests only the pods of the first port, %d, so if nothing answers there the other ports go down with it; "+
			"put a port that always answers first, or name it in the annotation osc-load-balancer-healthcheck-port", r.ports[0].Port)
	default:
		return "check that the Service has ready endpoints, then run osc-ccm doctor"
	}
}

// healthReading is the health of all backends of some LBUs.
type healthReading struct {
	gauges
	downNodes sets.Set[string]
	// at is the oldest of the reads, and err the failure of a later one.
	at  time.Time
	err error
}

func readHealth(cloud inventory.Snapshot, lbus []*outscale.LBU, backends *planner.Backends) (r healthReading) {
	r.downNodes = sets.New[string]()
	for _, lbu := range lbus {
		details := cloud.Details[lbu.Name]
		r.at, r.err = controller.Earlier(r.at, details.HealthAt), cmp.Or(r.err, details.HealthErr)
		for _, id := range lbu.Backends {
			switch details.Health[id] {
			case outscale.HealthUp:
				r.up++
			case outscale.HealthDown:
				r.down++
				r.downNodes.Insert(backends.Name(id))
			default:
				r.unknown++
			}
		}
	}
	return r
}

const reasonNoBackends = "NoBackends"

func (r healthReading) summary() string {
	return fmt.Sprintf("%d of %d checked backends are up", r.up, r.up+r.down)
}

func (r healthReading) condition(lbus int, local bool) metav1.Condition {
	c := metav1.Condition{Type: conditionHealthy, Status: metav1.ConditionUnknown, Reason: "NotChecked"}
	switch {
	case lbus > 0 && r.gauges == gauges{}:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, reasonNoBackends, "No node is linked"
	case r.up+r.down == 0:
		c.Message = "The health of the backends has not been read yet"
	case r.up == 0:
		c.Message = "The backends have not had the time that their checks need"
	case r.down == 0:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Healthy", r.summary()
	case local:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Healthy", r.summary()+"; under the Local policy, nodes without endpoints are down by design"
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, "SomeBackendsDown", r.summary()+"; down: "+cluster.Join(sets.List(r.downNodes))
	}
	return c
}

// withAge says when a reading is stale. One that cannot be refreshed stops saying that all is well.
func (r healthReading) withAge(c metav1.Condition) metav1.Condition {
	stale := !r.at.IsZero() && time.Since(r.at) > controller.HealthStale
	if stale {
		c.Message += fmt.Sprintf("; this is stale, as it was read over %.0f s ago", controller.HealthStale.Seconds())
	}
	if r.err != nil && (stale || r.at.IsZero()) {
		c.Message += "; cannot read the health: " + r.err.Error()
		if c.Status == metav1.ConditionTrue {
			c.Status, c.Reason = metav1.ConditionUnknown, "Stale"
		}
	}
	return c
}
