package loadbalancer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/kube"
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

// The reasons of events that no plan raises.
const (
	reasonPermission = "PermissionMissing"
	reasonAdopted    = "LoadBalancerAdopted"
	reasonRecreated  = "LoadBalancerRecreated"
	// reasonRecovered is the Normal event that follows NoHealthyBackend.
	reasonRecovered = "BackendsRecovered"
	reasonOrphan    = "OrphanLoadBalancer"
)

// publish reports on a sync that got as far as a plan, and gives the Services their addresses.
func (s *balancerSync) publish(ctx context.Context) {
	var awaited atomic.Bool
	forEach(s.staying, func(m *memberSync) {
		retrying := m.noteFailures()
		m.notes = append(m.notes, m.request.notes(s.result.LBUs)...)
		m.notes = append(m.notes, m.notesAmong(s.owner, s.result.Notes)...)
		m.announceEnsured()
		publication := m.publish(s.design.Desired, *s.result, m.told.addressDue, retrying)
		if m.notes = append(m.notes, publication.Notes...); publication.Notes.Include(planner.Waiting) {
			awaited.Store(true)
		}
		if publication.Damage != "" {
			s.c.env.Journal.Record(m.service, "restore-status", publication.Damage, "write the address of "+m.desired.Owner.String())
		}
		m.told.addressDue = m.told.addressDue && !publication.Final
		if written := m.report(ctx, lists.Map(publication.Addresses, m.ingressOf)); !written {
			m.told.addressDue = true
		}
	})
	if awaited.Load() {
		s.retries.StaleBefore = time.Now()
		s.retryIn(s.inv.Timing.Spacing())
	}
}

// report tells the operator how a sync ended. It writes nothing if that has not changed.
func (m *memberSync) report(ctx context.Context, ingress []v1.LoadBalancerIngress) (written bool) {
	m.warn()
	conditions, counts := []metav1.Condition{inSyncCondition(m.notes)}, m.told.gauges
	if s := m.sync; m.phase != deleting && s.design != nil {
		var healthy metav1.Condition
		healthy, counts = m.reportHealth()
		conditions = append(conditions, healthy)
	}
	counts.outOfSync = conditions[0].Status != metav1.ConditionTrue
	m.told.gauges.set(m.service, counts)
	return m.writeStatus(ctx, ingress, conditions...)
}

// writeStatus writes the addresses, the record and the given conditions. Our other conditions stay as they are.
func (m *memberSync) writeStatus(ctx context.Context, ingress []v1.LoadBalancerIngress, conditions ...metav1.Condition) bool {
	if s := m.sync; m.phase != deleting && s.result != nil && s.design != nil {
		m.record = m.record.next(m.inputs(s.design.Backends), s.history, m.told.addressDue).
			withHoldings(&m.request, *s.design, *s.result, s.knownLBUs())
		m.told.record, conditions = m.record, append(conditions, m.record.condition())
	}
	for _, c := range m.service.Status.Conditions {
		if slices.Contains(ownConditions, c.Type) && meta.FindStatusCondition(conditions, c.Type) == nil {
			conditions = append(conditions, c)
		}
	}
	return m.setStatus(ctx, kube.Status{Ingress: ingress, Conditions: conditions})
}

func (m *memberSync) setStatus(ctx context.Context, status kube.Status) bool {
	if m.gone {
		return true
	}
	switch written, err := kube.WriteStatus(ctx, m.sync.c.env.Kube, m.service, status, ownConditions...); {
	case err == nil && written != m.service:
		m.wrote(written)
	case err != nil && !apierrors.IsNotFound(err):
		klog.FromContext(ctx).Error(err, "Cannot write the status of the Service")
		m.sync.retryIn(m.sync.inv.Timing.Recent())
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
func (m *memberSync) warn() {
	s := m.sync
	current := lists.Select(m.notes, func(note planner.Note) bool {
		// The API may simply not show a new Node's VM yet.
		early := note.Reason == planner.NodeSkipped && !m.told.warned.Has(note) && s.start.Sub(s.view.changedAt) < s.inv.Timing.Lag()
		return !early && note.Reason != planner.Waiting && note.Reason != planner.Deleting
	})
	tell := m.told.warned.Update
	if s.result == nil {
		tell = m.told.warned.Add
	}
	for _, note := range tell(current...) {
		s.c.env.Events.Event(m.service, v1.EventTypeWarning, string(note.Reason), kube.Shorten(note.Message))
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
