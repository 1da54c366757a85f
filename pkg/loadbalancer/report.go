package loadbalancer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/health"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// quickReads is how often a failed read is tried again ahead of the next sweep.
const quickReads = 5

// summary is how a reconcile has ended, for all its Services.
type summary struct {
	round
	outcome change.Outcome
	// notes are for all the Services.
	notes model.Notes
	// readErr is the failure of a read, and readsKeepFailing says whether the operator should hear of it.
	readErr          error
	readsKeepFailing bool
	// isWaiting is true while an LBU is starting, busy or going.
	isWaiting  bool
	comeBackAt time.Time
}

func (s *summary) comeBackBy(at time.Time) { s.comeBackAt = change.Earlier(s.comeBackAt, at) }

// report tells the operator how a reconcile has ended, and returns when to come back.
func (r *reconciliation) report(ctx context.Context, last round, outcome change.Outcome) time.Time {
	s := r.summarize(last, outcome)
	if last.desired.Deleting {
		r.reportDeletion(ctx, &s)
		return r.comeBackAt(s.comeBackAt)
	}
	for _, refusal := range outcome.Refused {
		r.reportRefusal(refusal)
	}
	if !last.actual.isBlind() {
		r.announceAccess(last)
		r.noteStillNeeded(last.target.StillNeeded)
		if mustWait := r.consultMonitor(&s); mustWait {
			return r.comeBackAt(s.comeBackAt)
		}
	}

	var mu sync.Mutex
	comeBackAt := s.comeBackAt
	forEach(last.desired.Members, func(member *build.Member) {
		recheckAt := r.reportMember(ctx, member, s)
		mu.Lock()
		defer mu.Unlock()
		comeBackAt = change.Earlier(comeBackAt, recheckAt)
	})
	if last.actual.err == nil {
		forEach(last.desired.Finalizing, func(member *build.Member) { r.reportFinalizing(ctx, member, s) })
	}
	return r.comeBackAt(comeBackAt)
}

// comeBackAt brings a time forward if a write to Kubernetes has failed.
func (r *reconciliation) comeBackAt(at time.Time) time.Time {
	if r.kubeFailed.Load() {
		return change.Earlier(at, time.Now().Add(r.env.Inventory.Timing.Recent()))
	}
	return at
}

// summarize sorts out what the balancer waits for, and what has failed.
func (r *reconciliation) summarize(last round, outcome change.Outcome) summary {
	timing := r.env.Inventory.Timing
	s := summary{round: last, outcome: outcome, readErr: cmp.Or(last.actual.err, last.actual.certificatesErr)}
	s.comeBackBy(last.actual.readAgainAt)
	s.comeBackBy(last.target.DueAt)

	r.reads.Note(timing, s.readErr)
	s.readsKeepFailing = r.reads.IsLasting()
	if s.readErr != nil && outscale.IsRetryable(s.readErr) && r.reads.Attempts <= quickReads {
		s.comeBackBy(r.reads.RetryAt)
	}

	awaited := cmp.Or(last.target.WaitsFor, outcome.Reloading)
	for _, failure := range outcome.Failed {
		if failure.State == change.LBUBusy {
			awaited = cluster.LBUName(failure.Resource())
			continue
		}
		if failure.State == change.GroupInUse {
			s.notes.Add(model.Waiting,
				"waiting for the cloud to release security group %s, which can take some minutes", failure.Resource())
		}
		if failure.RetryAt.After(r.startedAt) {
			s.comeBackBy(failure.RetryAt)
		}
	}
	if awaited == "" {
		r.waitingSince = time.Time{}
	} else {
		r.waitFor(awaited, &s)
	}
	return s
}

// waitFor polls an LBU quickly at first, and then ever more slowly. The polls of all Services share their reads.
func (r *reconciliation) waitFor(lbu cluster.LBUName, s *summary) {
	timing := r.env.Inventory.Timing
	now := time.Now()
	if r.waitingSince.IsZero() {
		r.waitingSince = now
	}
	waited := now.Sub(r.waitingSince)
	delay := min(max(waited/20, timing.Spacing()/2), timing.Period)
	if state := s.actual.Cloud.LBUs[lbu]; state != nil && state.Starting() {
		// No LBU starts at once.
		delay = max(delay, 3*timing.Spacing()-waited)
	}
	s.isWaiting = true
	s.comeBackBy(now.Add(delay))

	if waited < change.CloudTimeout {
		s.notes.Add(model.Waiting, "waiting for the cloud to finish with LBU %s", lbu)
	} else {
		s.notes.Add(model.Failed,
			"the cloud has been busy with LBU %s for over %.0f minutes, so changes to it wait; "+
				"if that lasts, ask Outscale's support", lbu, change.CloudTimeout.Minutes())
	}
}

// consultMonitor hands the health monitor what the balancer needs to have read, and reports what the monitor has
// found. It returns true if nothing can be said of the Services before such a read, after which they are queued again.
func (r *reconciliation) consultMonitor(s *summary) (mustWait bool) {
	needs := health.Needs{
		Settings:    s.filtered.AwaitsSettings,
		HealthSince: s.target.WaitsForHealthSince,
		ChangedAt:   inventory.Later(s.actual.Nodes.ChangedAt, s.actual.EndpointsAt),
		HasNodeOut:  len(s.target.Backends.IDs) < len(s.target.Backends.Nodes),
	}
	news := r.observer.monitor.Need(r.group.Owner.ID, needs)

	for _, relink := range news.Cured {
		r.env.Journal.Repaired(s.desired.Members[0].Service.Service, relink)
	}
	for _, denied := range news.Denied {
		r.reportMissingAction(denied.Err, denied.Consequence)
	}
	if s.readErr == nil && news.Settings.Err != nil {
		s.readErr = news.Settings.Err
		s.readsKeepFailing = news.Settings.IsLasting()
	}
	return len(needs.Settings) > 0 && s.readErr == nil && !r.movedAddress
}

// reportMember writes the status of a Service that stays, and raises its events. It returns when to look again.
func (r *reconciliation) reportMember(ctx context.Context, member *build.Member, s summary) time.Time {
	known := r.members[member.UID]
	notes, isRetrying := s.failureNotes(s.concerns(member))
	next := status{ingress: member.Status.LoadBalancer.Ingress}
	var comeBackAt time.Time

	if s.actual.err == nil {
		publication := s.publish(member, s.isAddressDue(member, r.movedAddress), isRetrying)
		notes = slices.Concat(notes, s.notesFor(member))
		if known.phase == editing && s.hasApplied(member, notes) {
			known.phase = idle
			r.event(member.Service, reasonEnsured, "Ensured load balancer")
		}
		notes = append(notes, publication.notes...)
		if publication.isRepair {
			r.env.Journal.Record(member.Service.Service, "restore-status", wrongStatus,
				"write the address of "+member.Unshared.Owner.String())
		}
		if publication.notes.Include(model.Waiting) {
			r.env.Inventory.Invalidate(inventory.LBUs)
			comeBackAt = time.Now().Add(s.actual.Timing.Spacing())
		}
		next.ingress = ingressOf(member, publication.addresses)
		next.record = new(s.record(member, publication.isDue))
	}
	notes = r.withoutEarlyNotes(member.Service, notes, s.round)
	r.warn(member.Service, notes, s.round)

	inSync := inSyncCondition(notes)
	next.conditions = []metav1.Condition{inSync}
	next.setOrRemove(s.pausedCondition(member))
	if s.actual.err == nil {
		next.conditions = append(next.conditions, noWarningsCondition(notes))
	}
	values := r.gauges.get(member.UID)
	values.isPaused = s.desired.PausedBy != ""
	// While the cloud cannot be seen, the conditions and the gauges that describe it stay as they are.
	if !s.actual.isBlind() {
		current := s.availabilityOf(member, notes, known.availability)
		r.announceOutage(member, notes, known.availability, current)
		known.availability = current
		certificate := s.firstCertificateToExpire(member)

		next.conditions = append(next.conditions, current.health.Condition, current.reachable)
		next.setOrRemove(certificate.condition(s.actual.Now))
		comeBackAt = change.Earlier(comeBackAt, current.health.RecheckAt)
		values.isDown = current.isDown
		values.backends = current.health.Counts
		values.expiry = certificate.expires
	}
	r.setGauges(member.Service, values, inSync)
	r.writeStatus(ctx, member.Service, next)
	return comeBackAt
}

func (r *reconciliation) setGauges(service *build.Service, values gauges, inSync metav1.Condition) {
	values.service = cache.MetaObjectToName(service)
	// A retirement lasts as long as the Service asks, and needs no attention.
	values.outOfSync = inSync.Status != metav1.ConditionTrue && inSync.Reason != string(model.RetiringLBU)
	r.gauges.set(service.UID, values, r.services.isGone(service.Service))
}

// failureNotes returns the notes on the waits and on those failures that concern a Service. It also reports whether
// something is about to be tried again.
func (s summary) failureNotes(concerns func(change.Step) bool) (notes model.Notes, isRetrying bool) {
	errorsIn := func(state change.FailureState) []error {
		failures := lists.Select(
			s.outcome.Failed,
			func(f change.Failure) bool { return f.State == state && concerns(f.Step) },
		)
		return lists.Map(
			change.Summarize(failures),
			func(err error) error { return withQuota(err, s.actual.Cloud.Quotas) },
		)
	}
	lasting := errorsIn(change.Lasting)
	retrying := errorsIn(change.Retrying)
	if s.readErr != nil && !s.readsKeepFailing {
		retrying = append(retrying, s.readErr)
	}

	notes = slices.Clone(s.notes)
	if len(lasting) > 0 {
		notes.Add(model.Failed, "%s. That change waits, and osc-ccm keeps trying", joinErrors(lasting))
	}
	if s.readsKeepFailing {
		notes.Add(model.Failed, "a read of the cloud keeps failing: %v. That alone stops no traffic, but "+
			"changes that need the read wait; check osc-ccm's keys, their policy, and its way to the Outscale API",
			s.readErr)
	}
	if len(retrying) > 0 {
		notes.Add(model.Waiting, "a call has failed, and osc-ccm is trying again: %s", joinErrors(retrying))
	}
	return notes, s.isWaiting || len(retrying) > 0
}

func joinErrors(errs []error) string { return strings.Join(lists.Map(errs, error.Error), "; ") }

// inSyncCondition takes its reason from the first note that is more than a wait or a step of a move.
func inSyncCondition(notes model.Notes) metav1.Condition {
	condition := metav1.Condition{
		Type:    build.ConditionInSync,
		Status:  metav1.ConditionTrue,
		Reason:  "InSync",
		Message: "The load balancer matches the Service",
	}
	var messages []string
	reason := model.Waiting
	for _, note := range notes {
		if !note.Reason.BreaksSync() {
			continue
		}
		messages = lists.AppendNew(messages, note.Message)
		isProblem := note.Reason != model.Waiting && !note.Reason.IsProgress()
		if reason == model.Waiting || reason.IsProgress() && isProblem {
			reason = note.Reason
		}
	}
	if len(messages) > 0 {
		condition.Status = metav1.ConditionFalse
		condition.Reason = string(reason)
		condition.Message = strings.Join(messages, "; ")
	}
	return condition
}

// forEach keeps one slow call to the API server from holding up the other Services of a balancer.
func forEach[T any](items []T, do func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() { do(item) })
	}
	all.Wait()
}
