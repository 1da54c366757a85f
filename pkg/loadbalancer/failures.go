package loadbalancer

import (
	"errors"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// quickReads is how often a failed read is retried ahead of the next sweep.
const quickReads = 5

func (s *balancerSync) retryIn(delay time.Duration) { s.retryBy(time.Now().Add(delay)) }

func (s *balancerSync) retryBy(at time.Time) {
	s.retryMu.Lock()
	defer s.retryMu.Unlock()
	s.retryAt = controller.Earlier(s.retryAt, at)
}

// failures are those of one sync. A passing one is about to be tried again, and the operator hears of a lasting one.
type failures struct {
	passing, lasting []change.Failure
	read             error
}

// classifyFailures sorts the failures of a sync into waits and faults, and decides when to come back. waiting names an
// LBU that is starting or going, if there is one.
func (s *balancerSync) classifyFailures(waiting cluster.LBUName, result change.Result) {
	s.failures = failures{read: result.ReadErr}
	lbus := s.inv.LBUs.Current()
	for _, failure := range result.Failed {
		backoff, stillPlanned := s.retries.Steps[failure.Key()]
		_, deletesGroup := failure.Change.(change.DeleteGroup)
		switch lbu := lbus[cluster.LBUName(failure.Resource())]; {
		case !stillPlanned:
		case lbu != nil && isBusy(lbu, failure.Err):
			waiting, s.wait.refusedAt = lbu.Name, time.Now()
			delete(s.retries.Steps, failure.Key())
			continue
		// From here on, the room in the quota decides when to try again.
		case createsLBU(failure.Step) && outscale.ClassOf(failure) == outscale.Quota:
			s.c.slots.noteRefusal(s.owner.ID)
			delete(s.retries.Steps, failure.Key())
			limit, _ := s.inv.Snapshot().Quotas.Limit(outscale.QuotaLBUs)
			s.notes.Add(planner.Failed, "%s", noRoomFor(limit))
			continue
		// This is the usual end of a deletion.
		case deletesGroup && outscale.ClassOf(failure) == outscale.Conflict && time.Since(backoff.Since) < controller.CloudPatience:
			s.notes.Add(planner.Waiting, "waiting for the cloud to release the security group")
		// Reads may not show yet what the last process has done, or what an earlier try has created.
		case failure.LooksRepeated() && (time.Since(s.c.started) < inventory.MaxLag || failure.Creates() && time.Since(backoff.Since) < inventory.MaxLag):
			s.failures.passing = append(s.failures.passing, failure)
		case backoff.IsLasting():
			s.failures.lasting = append(s.failures.lasting, failure)
		default:
			s.failures.passing = append(s.failures.passing, failure)
		}
		s.retryBy(backoff.RetryAt)
	}
	if waiting == "" {
		s.wait.since = time.Time{}
	} else {
		s.waitFor(waiting)
	}
	s.reads.Note(s.inv.Timing, result.ReadErr)
	if result.ReadErr != nil && outscale.IsRetryable(result.ReadErr) && s.reads.Attempts <= quickReads {
		s.retryBy(s.reads.RetryAt)
	}
}

// noteFailures tells a Service of the failures that concern it, and reports whether something is about to be tried again.
func (m *memberSync) noteFailures() (retrying bool) {
	s := m.sync
	errorsOf := func(all []change.Failure) []error {
		own := lists.Select(all, func(f change.Failure) bool { return m.phase == deleting || m.concerns(s.owner, f.Step) })
		return lists.Map(change.Summarize(own), func(err error) error { return withQuota(err, s.inv.Snapshot().Quotas) })
	}
	passing, lasting := errorsOf(s.failures.passing), errorsOf(s.failures.lasting)
	if s.reads.IsLasting() {
		lasting = append(lasting, s.failures.read)
	} else if s.failures.read != nil {
		passing = append(passing, s.failures.read)
	}
	m.notes = append(m.notes, s.notes...)
	if len(lasting) > 0 {
		m.notes.Add(planner.Failed, "%s", joinErrors(lasting))
	}
	if len(passing) > 0 {
		m.notes.Add(planner.Waiting, "trying again: %s", joinErrors(passing))
	}
	return !s.wait.since.IsZero() || len(passing) > 0
}

// waitFor polls quickly at first and then ever more slowly. Polls of all Services share their reads.
func (s *balancerSync) waitFor(lbu cluster.LBUName) {
	timing, now := s.inv.Timing, time.Now()
	if s.wait.since.IsZero() {
		s.wait.since = now
	}
	waited := now.Sub(s.wait.since)
	// No LBU starts at once.
	s.retryIn(max(min(max(waited/20, timing.Spacing()/2), timing.Period), 3*timing.Spacing()-now.Sub(s.wait.createdAt)))
	if waited < controller.CloudPatience {
		s.notes.Add(planner.Waiting, "waiting for the cloud to finish with LBU %s", lbu)
	} else {
		s.notes.Add(planner.Failed, "LBU %s has been busy for over %s; if that lasts, ask Outscale's support", lbu, controller.CloudPatience)
	}
}

// isBusy also takes for busy what an LBU that is not active says in other words: the ELB API may not even know it yet.
func isBusy(lbu *outscale.LBU, err error) bool {
	class := outscale.ClassOf(err)
	return class == outscale.Busy || lbu.State != outscale.LBUActive && (class == outscale.NotFound || class == outscale.Conflict)
}

func joinErrors(errs []error) string {
	return strings.ReplaceAll(errors.Join(errs...).Error(), "\n", "; ")
}
