package loadbalancer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// The conditions of a Service.
const (
	conditionInSync  = "LoadBalancerInSync"
	conditionHealthy = "LoadBalancerBackendsHealthy"
	conditionApplied = "LoadBalancerApplied"
)

var ownConditions = []string{conditionInSync, conditionHealthy, conditionApplied}

// The reasons of warnings that no plan raises.
const (
	reasonPermission = "PermissionMissing"
	reasonRecreated  = "LoadBalancerRecreated"
	reasonOrphan     = "OrphanLoadBalancer"
)

// publish reports on a sync that got as far as a plan, and gives the Service its addresses.
func (s *balancerSync) publish(ctx context.Context, retrying bool) {
	status := planner.Status{Published: s.request.desired.Owner.Published, Form: s.request.form, Edited: s.told.addressDue}
	publication := s.result.Publish(status, retrying)
	s.notes = append(s.notes, publication.Notes...)
	if publication.Notes.Include(planner.Waiting) {
		s.retries.StaleBefore = time.Now()
		s.retryIn(s.inv.Timing.Spacing())
	}
	if publication.Damage != "" {
		s.c.env.Journal.Record(s.service, "restore-status", publication.Damage, "write the address of "+s.desired.Owner.String())
	}
	s.c.mu.Lock()
	s.lbus = lists.Map(s.result.LBUs, func(l *outscale.LBU) cluster.LBUName { return l.Name })
	s.c.mu.Unlock()
	written := s.report(ctx, lists.Map(publication.Addresses, ingressOf))
	s.told.addressDue = !written || s.told.addressDue && !publication.Final
}

// report tells the operator how a sync ended. It writes nothing if that has not changed.
func (s *balancerSync) report(ctx context.Context, ingress []v1.LoadBalancerIngress) (written bool) {
	s.warn()
	conditions, counts := []metav1.Condition{inSyncCondition(s.notes)}, s.told.gauges
	if s.result != nil && s.desired != nil {
		var healthy metav1.Condition
		healthy, counts = s.healthCondition()
		conditions = append(conditions, healthy)
	}
	counts.outOfSync = conditions[0].Status != metav1.ConditionTrue
	s.told.gauges.set(counts)
	return s.writeStatus(ctx, ingress, conditions...)
}

// writeStatus writes the addresses, the record and the given conditions. Our other conditions stay as they are.
func (s *balancerSync) writeStatus(ctx context.Context, ingress []v1.LoadBalancerIngress, conditions ...metav1.Condition) bool {
	if s.result != nil && s.desired != nil {
		s.told.record = s.told.record.next(inputsOf(s.service, s.c.options, *s.desired), s.history)
		conditions = append(conditions, s.told.record.condition())
	}
	for _, c := range s.service.Status.Conditions {
		if slices.Contains(ownConditions, c.Type) && meta.FindStatusCondition(conditions, c.Type) == nil {
			conditions = append(conditions, c)
		}
	}
	return s.setStatus(ctx, controller.Status{Ingress: ingress, Conditions: conditions})
}

func (s *balancerSync) setStatus(ctx context.Context, status controller.Status) bool {
	if s.gone {
		return true
	}
	switch written, err := controller.WriteStatus(ctx, s.c.env.Kube, s.service, status, ownConditions...); {
	case err == nil && written != s.service:
		s.wrote(written)
	case err != nil && !apierrors.IsNotFound(err):
		klog.FromContext(ctx).Error(err, "Cannot write the status of the Service")
		s.retryIn(s.inv.Timing.Recent())
		return false
	}
	return true
}

// inSyncCondition takes its reason from the first note that is more than a wait.
func inSyncCondition(notes planner.Notes) metav1.Condition {
	condition := metav1.Condition{Type: conditionInSync, Status: metav1.ConditionTrue, Reason: "InSync", Message: "The load balancer matches the Service"}
	var messages []string
	for _, note := range notes {
		if note.Reason.BreaksSync() && !slices.Contains(messages, note.Message) {
			if messages = append(messages, note.Message); len(messages) == 1 || condition.Reason == string(planner.Waiting) {
				condition.Status, condition.Reason = metav1.ConditionFalse, string(note.Reason)
			}
			condition.Message = strings.Join(messages, "; ")
		}
	}
	return condition
}

// warn raises each note once, and again only if it went away in between.
func (s *balancerSync) warn() {
	current := lists.Select(s.notes, func(note planner.Note) bool {
		// The API may simply not show a new Node's VM yet.
		early := note.Reason == planner.NodeSkipped && !s.told.warned.Has(note) && s.start.Sub(s.view.changedAt) < s.inv.Timing.Lag()
		return !early && note.Reason != planner.Waiting && note.Reason != planner.Deleting
	})
	tell := s.told.warned.Update
	if s.result == nil {
		tell = s.told.warned.Add
	}
	for _, note := range tell(current...) {
		s.c.env.Events.Event(s.service, v1.EventTypeWarning, string(note.Reason), controller.Shorten(note.Message))
	}
}

// reportMissingAction says once per process that the policy lacks an action that is not essential.
func (c *Controller) reportMissingAction(service *v1.Service, err error, consequence string) {
	refusal, ok := errors.AsType[*outscale.Error](err)
	if !ok || refusal.Class != outscale.Denied {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.missingActions.Add(refusal.Action)) > 0 {
		c.env.Events.Eventf(service, v1.EventTypeWarning, reasonPermission, "%v. %s", refusal, consequence)
	}
}
