package loadbalancer

import (
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

func isEdit(step change.Step) bool { return !step.Repair && !step.Optional }

func (s *balancerSync) beforeCall(ctx context.Context, batch change.Batch) error {
	if isEdit(batch[0]) {
		forEach(s.concerned(batch), func(m *memberSync) { m.beginEdit(ctx) })
	}
	switch edit := batch[0].Change.(type) {
	case change.CreateGroup, change.CreateLBU, change.AdoptLBU:
		s.wait.createdAt, s.proven = time.Now(), absence{lbus: s.proven.lbus}
		return s.staying[0].finalizerErr
	case change.Relink:
		s.reboots[edit.LBU].Relinking(edit.VM)
	}
	return nil
}

func (m *memberSync) beginEdit(ctx context.Context) {
	if m.phase == editing {
		return
	}
	m.phase = editing
	if m.sync.history.Edited().Has(planner.AllSettings &^ planner.BackendSet) {
		m.event(reasonEnsuring, "Ensuring load balancer")
	}
	// If the process died now and the edit were undone, the next would take this write for damage, and hold its repair.
	if m.sync.design.HeldBy != "" {
		m.writeStatus(ctx, m.service.Status.LoadBalancer.Ingress)
	}
}

func (s *balancerSync) afterCall(batch change.Batch) {
	s.noteHealthChanges(batch)
	concerned := s.concerned(batch)
	switch edit := batch[0].Change.(type) {
	case change.Relink:
		s.reboots[edit.LBU].relinks[edit.VM] = batch
		return
	case change.CreateLBU:
		s.wait.createdAt = time.Now()
		s.releaseSlot()
		for _, m := range concerned {
			if batch[0].Repair || len(s.result.LBUs) < min(len(m.desired.Owner.Published), len(s.design.Instances)) {
				s.c.env.Events.Eventf(m.service, v1.EventTypeWarning, reasonRecreated,
					"LBU %s had been deleted and was created again. Its address may have changed; update whatever points at the old one", edit.LBU.Name)
			}
		}
	case change.AdoptLBU:
		for _, m := range concerned {
			m.event(reasonAdopted, "Took over LBU "+string(edit.LBU)+" with its address; from now on, this Service's deletion policy applies to it")
		}
	case change.CreateListener:
		s.spareRestoredListeners(batch)
	case change.SetPublicIP:
		s.c.released([]netip.Addr{edit.From})
	}
	s.c.env.Journal.Repaired(append(concerned, s.staying[0])[0].service, batch)
}

// spareRestoredListeners puts off the next try at a replacement whose old listener was just put back, since each
// try closes the port for a moment.
func (s *balancerSync) spareRestoredListeners(made change.Batch) {
	for _, step := range s.result.Plan.Steps {
		refused, ok := step.Change.(change.CreateListener)
		if ok && slices.ContainsFunc(made, func(done change.Step) bool {
			restored := done.Change.(change.CreateListener)
			return restored.LBU == refused.LBU && restored.Listener.Port == refused.Listener.Port
		}) {
			s.retries.Slow(step.Key(), s.inv.Timing)
		}
	}
}

func (m *memberSync) announceEnsured() {
	s := m.sync
	if m.phase == editing && len(s.result.Unread) == 0 && !m.notes.Include(planner.Invalid, planner.Blocked, planner.Waiting, planner.Failed) &&
		!slices.ContainsFunc(s.result.Plan.Steps, func(step change.Step) bool { return isEdit(step) && m.concerns(s.owner, step) }) {
		m.phase = idle
		m.event(reasonEnsured, "Ensured load balancer")
	}
}
