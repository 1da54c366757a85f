package loadbalancer

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// healthCondition sums up the last read of each LBU's health.
func (s *balancerSync) healthCondition() (metav1.Condition, gauges) {
	var counts gauges
	down := sets.New[string]()
	for _, lbu := range s.result.LBUs {
		health := s.inv.Details(lbu.Name).Health
		for _, id := range lbu.Backends {
			switch health[id] {
			case outscale.HealthUp:
				counts.up++
			case outscale.HealthDown:
				counts.down++
				down.Insert(s.desired.Backends.Name(id))
			default:
				counts.unknown++
			}
		}
	}
	c := metav1.Condition{Type: conditionHealthy, Status: metav1.ConditionFalse}
	summary := fmt.Sprintf("%d of %d checked backends are up", counts.up, counts.up+counts.down)
	switch {
	case len(s.result.LBUs) > 0 && counts == gauges{}:
		c.Reason, c.Message = "NoBackends", "No node is linked"
	case counts.up+counts.down == 0:
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, "NotChecked", "The health of the backends has not been read yet"
	case counts.up == 0:
		c.Reason, c.Message = "NoHealthyBackend", summary+"; check that the Service has ready endpoints, then run osc-ccm doctor"
	case counts.down == 0:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Healthy", summary
	case s.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, "Healthy", summary+"; under the Local policy, nodes without endpoints are down by design"
	default:
		c.Reason, c.Message = "SomeBackendsDown", summary+"; down: "+cluster.Join(sets.List(down))
	}
	return c, counts
}
