package loadbalancer

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file decides whether a Service is down. It has two sources: the health of the backends, which package health
// judges, and the paths through the cloud, which reachable.go walks. It is pure.

// availability says whether a Service gets traffic.
type availability struct {
	health health.Verdict
	// reachable is the condition LoadBalancerReachable.
	reachable metav1.Condition
	// isDown is true if the backends are down, or if a port whose address clients have is cut off.
	isDown bool
}

// availabilityOf judges a Service. before is the last result of this process, which is empty after a start.
func (s summary) availabilityOf(member *build.Member, notes model.Notes, before availability) availability {
	isWaiting := notes.Include(model.Waiting)
	isHeldUp := notes.Include(model.Failed, model.Held)

	verdict := s.judgeHealth(member, before.health, isHeldUp && !isWaiting)
	reachable, isCutOff := s.reachableCondition(member, verdict)

	hasClients := len(member.Status.LoadBalancer.Ingress) > 0
	// A port that the cloud is about to open does not count as an outage, unless the Service was down already.
	isAboutToOpen := isWaiting && !isHeldUp && !before.isDown
	isDown := verdict.IsDown || isCutOff && hasClients && !isAboutToOpen
	return availability{health: verdict, reachable: reachable, isDown: isDown}
}

func (r round) judgeHealth(member *build.Member, before health.Verdict, isStalled bool) health.Verdict {
	endpoints := r.actual.endpointsOf[member.UID]
	service := health.Service{
		Now:          r.actual.Now,
		LBUs:         r.publishedLBUs(member),
		Details:      r.actual.Cloud.Details,
		Backends:     r.target.Backends,
		Check:        r.healthCheck(),
		Local:        member.IsLocal(),
		Endpoints:    endpoints.ready,
		WroteAt:      r.actual.Health.ChangedAt,
		EndpointsAt:  endpoints.changedAt,
		FailingSince: before.FailingSince,
		IsStalled:    isStalled,
		WasDown:      hadNoBackendUp(member, before),
	}
	if len(member.Ports) > 1 && !r.desired.CustomCheck && service.Check.Port == member.Ports[0].BackendPort {
		service.CheckedPort = member.Ports[0].Port
	}
	return health.Judge(service)
}

// hadNoBackendUp reports whether the last verdict was an outage. It also looks at the Service's status, since a process
// that has just started has no last verdict.
func hadNoBackendUp(member *build.Member, before health.Verdict) bool {
	return before.IsDown || showsReason(member, build.ConditionHealthy, model.NoHealthyBackend)
}

// showsReason reports whether a condition in a Service's status has a reason.
func showsReason(member *build.Member, conditionType string, reason model.Reason) bool {
	condition := meta.FindStatusCondition(member.Status.Conditions, conditionType)
	return condition != nil && condition.Reason == string(reason)
}
