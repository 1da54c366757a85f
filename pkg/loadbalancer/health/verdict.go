package health

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// Service is all that the verdict on one Service depends on.
type Service struct {
	Now     time.Time
	LBUs    []*outscale.LBU
	Details map[cluster.LBUName]inventory.Details
	// Backends and Check are those that the LBUs should have.
	Backends *model.Backends
	Check    outscale.HealthCheck
	// CheckedPort is set if the Service has several ports, and the check tests only the pods of this one.
	CheckedPort outscale.Port
	Local       bool
	Endpoints   model.Endpoints
	// WroteAt is our last write that bears on health, and EndpointsAt the last change of the ready endpoints.
	WroteAt, EndpointsAt time.Time
	// FailingSince is that of the last verdict.
	FailingSince time.Time
	// IsStalled is true if failures or a pause keep backends from being linked.
	IsStalled bool
	// WasDown is the last verdict.
	WasDown bool
}

// Verdict says whether a Service gets traffic.
type Verdict struct {
	// Condition is LoadBalancerBackendsHealthy.
	Condition metav1.Condition
	Counts    Counts
	IsDown    bool
	// FailingSince is when the Service was first seen with no backend up or no ready endpoint. It is zero once the
	// Service has both.
	FailingSince time.Time
	// RecheckAt is set if the verdict may change with time alone.
	RecheckAt time.Time
}

// Counts are the backends by their health when it was last read.
type Counts struct{ Up, Down, Unknown int }

func (c Counts) String() string {
	return fmt.Sprintf("%d of %d checked backends are up", c.Up, c.Up+c.Down)
}

// reading is the health of all backends of a Service.
type reading struct {
	Counts
	downNodes sets.Set[string]
	// at is the oldest of the reads, and err the failure of a later one.
	at  time.Time
	err error
}

// Judge sums up the last read of each LBU's health. It is pure.
func Judge(s Service) Verdict {
	read := s.reading()
	verdict := Verdict{Counts: read.Counts}
	hasLBU := len(s.LBUs) > 0
	noneLinked := hasLBU && read.Counts == Counts{}

	switch {
	case !hasLBU:
	case s.Endpoints.AreNone() || read.Up == 0 && read.Down > 0:
		verdict.FailingSince = cmp.Or(s.FailingSince, s.Now)
	case read.Up == 0:
		verdict.FailingSince = s.FailingSince
	}
	wroteAt, endpointsAt := s.changesThatCount(verdict.FailingSince)

	// What has just changed needs its checks, and a new pod its start, before the Service counts as down.
	graceEndsAt := inventory.Later(wroteAt, endpointsAt).Add(s.Check.TimeToBeUp())
	verdictAt := graceEndsAt
	if s.Endpoints.AreNone() {
		verdictAt = wroteAt.Add(s.Check.TimeToBeUp())
	}
	switch {
	case !hasLBU:
	case noneLinked && (len(s.Backends.IDs) == 0 || s.IsStalled):
		verdict.IsDown = true
	case read.Up == 0 && (s.WasDown || read.Down > 0 && !read.at.Before(verdictAt)):
		verdict.IsDown = true
	case s.Endpoints.AreNone() && !s.WasDown && s.Now.Before(graceEndsAt):
		verdict.RecheckAt = graceEndsAt
	case s.Endpoints.AreNone():
		verdict.IsDown = true
	}

	switch {
	case noneLinked:
		verdict.Condition = kube.FalseCondition(build.ConditionHealthy, "NoBackends",
			"No node is a backend of the LBU; the conditions LoadBalancerInSync and LoadBalancerNoWarnings say why")
	case verdict.IsDown:
		verdict.Condition = kube.FalseCondition(build.ConditionHealthy, model.NoHealthyBackend,
			s.describeOutage(read.Counts))
	case !hasLBU:
		verdict.Condition = kube.UnknownCondition(build.ConditionHealthy, "NotChecked", "The Service has no LBU")
	default:
		verdict.Condition = read.condition(s.Local)
	}
	read.addAge(&verdict.Condition, s.Now)
	return verdict
}

// changesThatCount returns the times from which the grace runs. Changes that go on during an outage must not hide it.
// So a change of endpoints counts only up to the start of the failure. A write of ours may be the cure, and counts for
// one grace longer.
func (s Service) changesThatCount(failingSince time.Time) (wroteAt, endpointsAt time.Time) {
	wroteAt = s.WroteAt
	endpointsAt = s.EndpointsAt
	if failingSince.IsZero() {
		return wroteAt, endpointsAt
	}
	if limit := failingSince.Add(s.Check.TimeToBeUp()); wroteAt.After(limit) {
		wroteAt = limit
	}
	if endpointsAt.After(failingSince) {
		endpointsAt = failingSince
	}
	return wroteAt, endpointsAt
}

func (s Service) reading() reading {
	read := reading{downNodes: sets.New[string]()}
	for _, lbu := range s.LBUs {
		details := s.Details[lbu.Name]
		read.at = change.Earlier(read.at, details.HealthAt)
		read.err = cmp.Or(read.err, details.HealthErr)
		for _, id := range lbu.Backends {
			switch details.Health[id] {
			case outscale.HealthUp:
				read.Up++
			case outscale.HealthDown:
				read.Down++
				read.downNodes.Insert(s.Backends.Name(id))
			default:
				read.Unknown++
			}
		}
	}
	return read
}

func (s Service) describeOutage(counts Counts) string {
	switch {
	case s.Endpoints.AreNone():
		// The counts would mislead, since nodes pass a check of kube-proxy without any endpoint.
		return "There is no ready endpoint; check the Service's pods and its selector"
	case s.CheckedPort != 0:
		return fmt.Sprintf("%s; the check tests only the pods of the first port, %d, so if nothing answers there the "+
			"other ports go down with it; put a port that always answers first, or name it in the annotation "+
			"osc-load-balancer-healthcheck-port", counts, s.CheckedPort)
	default:
		return counts.String() + "; check that the Service has ready endpoints, then run osc-ccm doctor"
	}
}

// condition is that of a Service that is not down.
func (r reading) condition(local bool) metav1.Condition {
	switch {
	case r.Up+r.Down == 0:
		return kube.UnknownCondition(build.ConditionHealthy, "NotChecked",
			"The health of the backends has not been read yet")
	case r.Up == 0:
		return kube.UnknownCondition(build.ConditionHealthy, "NotChecked",
			"The backends have not had the time that their checks need")
	case r.Down == 0:
		return kube.TrueCondition(build.ConditionHealthy, "Healthy", r.String())
	case local:
		return kube.TrueCondition(build.ConditionHealthy, "Healthy",
			r.String()+"; under the Local policy, nodes without endpoints are down by design")
	default:
		return kube.FalseCondition(build.ConditionHealthy, "SomeBackendsDown",
			r.String()+", and take the traffic. The health check fails on "+cluster.Join(sets.List(r.downNodes))+
				"; unless that is a reboot, run osc-ccm doctor")
	}
}

// addAge says when a reading is stale. One that cannot be refreshed stops saying that all is well.
func (r reading) addAge(c *metav1.Condition, now time.Time) {
	isStale := !r.at.IsZero() && now.Sub(r.at) > controller.HealthStale
	if isStale {
		c.Message += fmt.Sprintf("; this is stale, as it was read over %.0f s ago", controller.HealthStale.Seconds())
	}
	if r.err == nil || !isStale && !r.at.IsZero() {
		return
	}
	c.Message += "; cannot read the health: " + r.err.Error()
	if c.Status == metav1.ConditionTrue {
		c.Status = metav1.ConditionUnknown
		c.Reason = "Stale"
	}
}
