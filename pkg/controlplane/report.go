package controlplane

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// summary is all that one reconcile has found and done.
type summary struct {
	actual actualState
	target targetState
	found  findings
	dials  dialHistory
	repair controller.RepairMode
	// freshReadErr is the failure of the read that had to come before a creation or a removal.
	freshReadErr error
	outcome      change.Outcome
}

// status is what the status Service shows.
type status struct {
	endpoint   Endpoint
	conditions []metav1.Condition
}

// result is what a reconcile returns to the controller or to the guard.
type result struct {
	status
	// changed has the conditions that are worth an event, because they have changed since the last reconcile.
	changed []metav1.Condition
	outcome change.Outcome
}

// reporter remembers the conditions of the last reconcile, so that each change is reported once.
// The zero value is ready to use.
type reporter struct {
	last []metav1.Condition
	// awaitsRecovery has the types of the conditions whose last report was not True.
	awaitsRecovery sets.Set[string]
}

// report makes the conditions of a reconcile, logs those that have changed, and sets the metrics.
func (r *reporter) report(ctx context.Context, s summary) result {
	host, _ := os.Hostname() // The name only helps the operator, so an empty one will do.
	conditions := s.conditions(host)
	recordMetrics(s, conditions)
	return result{
		status:  status{endpoint: s.target.endpoint, conditions: conditions},
		changed: r.logChanges(ctx, conditions),
		outcome: s.outcome,
	}
}

// reportUnreadable is report for a process that has never read the endpoint.
func (r *reporter) reportUnreadable(ctx context.Context, readErr error) result {
	message := cmp.Or(readErr, errNoAnswer).Error()
	conditions := []metav1.Condition{kube.UnknownCondition(conditionReady, reasonUnreadable, message)}
	return result{status: status{conditions: conditions}, changed: r.logChanges(ctx, conditions)}
}

// logChanges logs the conditions that have changed, and returns them.
func (r *reporter) logChanges(ctx context.Context, conditions []metav1.Condition) []metav1.Condition {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil // A shutdown makes every probe and read fail, which says nothing about the endpoint.
	}
	if r.awaitsRecovery == nil {
		r.awaitsRecovery = sets.New[string]()
	}

	changed := lists.Select(conditions, r.hasChanged)
	r.last = conditions
	for _, c := range changed {
		if c.Status == metav1.ConditionTrue {
			r.awaitsRecovery.Delete(c.Type)
		} else {
			r.awaitsRecovery.Insert(c.Type)
		}

		logger := klog.FromContext(ctx).
			WithValues("condition", c.Type, "status", c.Status, "reason", c.Reason, "message", c.Message)
		if c.Status == metav1.ConditionFalse {
			logger.Error(nil, "The kube-api endpoint needs attention")
		} else {
			logger.Info("The state of the kube-api endpoint changed")
		}
	}
	return changed
}

// hasChanged counts a True condition only when it ends a problem. Ready also counts at the start of the process.
func (r *reporter) hasChanged(c metav1.Condition) bool {
	if c.Status != metav1.ConditionTrue {
		return !slices.Contains(r.last, c)
	}
	if c.Type == conditionReady {
		return !meta.IsStatusConditionTrue(r.last, conditionReady)
	}
	return r.awaitsRecovery.Has(c.Type)
}
