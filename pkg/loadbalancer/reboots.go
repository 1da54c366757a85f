package loadbalancer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// rebootWatch follows the backends of one LBU whose Node came back, until each is seen up.
type rebootWatch struct {
	controller.StuckBackends
	// handled is the number of the last return that was looked at.
	handled int
	// A node may have rebooted before this process started, so the first health read of each LBU checks every backend.
	checkedAll bool
	// relinks count as repairs once their backend is up.
	relinks map[cluster.VMID]change.Batch
}

// watchReboots reads health when a backend that came back has had its time. It leaves the decision to the planner.
func (s *balancerSync) watchReboots(ctx context.Context, lbus []*outscale.LBU) {
	maps.DeleteFunc(s.reboots, func(name cluster.LBUName, _ *rebootWatch) bool {
		return !slices.ContainsFunc(lbus, func(l *outscale.LBU) bool { return l.Name == name })
	})
	first := s.staying[0]
	hasEndpoint := func(node string) bool {
		return s.owner.Share != "" || s.c.endpoints.of(first.service).serve(node, first.isLocal())
	}
	for _, lbu := range lbus {
		if s.reboots[lbu.Name] == nil {
			s.reboots[lbu.Name] = &rebootWatch{relinks: map[cluster.VMID]change.Batch{}}
		}
		w := s.reboots[lbu.Name]
		w.noteReturns(s.view, lbu, s.inv.Details(lbu.Name), s.c.started)
		if w.needsRead(lbu, s.inv.Details(lbu.Name)) {
			s.c.reportMissingAction(first.service, s.inv.ReadHealth(outscale.WithoutRetries(ctx), lbu.Name), healthConsequence)
		}
		w.review(s.view, s.inv.Snapshot(), lbu, hasEndpoint)
		for _, id := range lists.Without(slices.Collect(maps.Keys(w.relinks)), w.Suspects()) {
			if s.inv.Details(lbu.Name).Health[id] == outscale.HealthUp {
				s.c.env.Journal.Repaired(first.service, w.relinks[id])
			}
			delete(w.relinks, id)
		}
	}
}

// isLateEnough reports whether a health read would show a backend down that has failed its checks since some moment.
func isLateEnough(lbu *outscale.LBU, readAt, since time.Time) bool {
	return readAt.Sub(since) >= timeToUnhealthy(lbu.HealthCheck)
}

func (w *rebootWatch) noteReturns(view nodeView, lbu *outscale.LBU, details inventory.Details, started time.Time) {
	// A read that lags may still show a backend up, so those that follow soon after its return count too.
	isRecent := func(back time.Time) bool {
		return !details.HealthAt.IsZero() && !isLateEnough(lbu, details.HealthAt, inventory.Later(started, back).Add(inventory.MaxLag+controller.HealthStale))
	}
	checkAll := !w.checkedAll && isLateEnough(lbu, details.HealthAt, started)
	if w.handled == view.lastReturn && !checkAll && (!w.checkedAll || !isRecent(view.returnedAt)) {
		return
	}
	for id, node := range view.nodes {
		switch back, ok := view.returns[node.UID]; {
		case ok && back.number > w.handled:
			w.Returned(id, back.at)
		case ok && checkAll && lbu.HasBackend(id) && details.Health[id] != outscale.HealthUp:
			w.Suspect(id, back.at)
		case ok && w.checkedAll && details.Health[id] == outscale.HealthDown && isRecent(back.at) && !slices.Contains(w.Suspects(), id):
			w.Suspect(id, back.at)
		}
	}
	w.handled, w.checkedAll = view.lastReturn, w.checkedAll || checkAll
}

func (w *rebootWatch) needsRead(lbu *outscale.LBU, details inventory.Details) bool {
	return slices.ContainsFunc(w.Suspects(), func(id cluster.VMID) bool {
		deadline := w.Deadline(lbu, id)
		return lbu.HasBackend(id) && details.HealthAt.Before(deadline) && !time.Now().Before(deadline)
	})
}

// review drops the suspects that came up or left, and stops the clock of those that are down by design.
func (w *rebootWatch) review(view nodeView, cloud inventory.Snapshot, lbu *outscale.LBU, hasEndpoint func(node string) bool) {
	details := cloud.Details[lbu.Name]
	for _, id := range w.Suspects() {
		node, vm := view.nodes[id], cloud.VMs[id]
		switch deadline := w.Deadline(lbu, id); {
		case node == nil, details.Health[id] == outscale.HealthUp && isLateEnough(lbu, details.HealthAt, view.returns[node.UID].at) && kube.IsReady(node):
			w.Forget(id)
		case !kube.IsReady(node), vm == nil, !lbu.HasBackend(id):
			w.Excuse(id)
		case details.HealthAt.Before(deadline), details.Health[id] != outscale.HealthDown:
		case hasEndpoint(node.Name):
			w.Suspect(id, time.Now())
		default:
			w.Excuse(id)
		}
	}
}

func (w *rebootWatch) stuck(cloud inventory.Snapshot, lbu *outscale.LBU) (stuck planner.StuckBackends) {
	stuck.Due, stuck.Exhausted = w.Stuck(lbu, cloud.Details[lbu.Name], time.Now())
	return stuck
}

func (s *balancerSync) stuckBackends(cloud inventory.Snapshot) map[cluster.LBUName]planner.StuckBackends {
	stuck := map[cluster.LBUName]planner.StuckBackends{}
	for name, w := range s.reboots {
		if lbu := cloud.LBUs[name]; lbu != nil {
			stuck[name] = w.stuck(cloud, lbu)
		}
	}
	return stuck
}

// noteHealthChanges gives the suspects their time anew after a write that can bring them up.
func (s *balancerSync) noteHealthChanges(batch change.Batch) {
	switch batch[0].Change.(type) {
	case change.CreateLBU, change.Link, change.Grant, change.SetLBUGroup, change.SetHealthCheck, change.Relink:
		s.c.mu.Lock()
		s.changedAt = time.Now()
		s.c.mu.Unlock()
	}
	for _, w := range s.reboots {
		for _, step := range batch {
			switch edit := step.Change.(type) {
			case change.Grant, change.SetLBUGroup, change.SetHealthCheck, change.Relink:
				w.Changed()
			case change.Link:
				w.Excuse(edit.VM)
			}
		}
	}
}

func (s *balancerSync) scheduleRebootChecks() {
	for _, lbu := range s.result.LBUs {
		if w := s.reboots[lbu.Name]; w != nil {
			for _, id := range w.Suspects() {
				if deadline := w.Deadline(lbu, id); deadline.After(s.start) {
					s.retryBy(deadline)
				}
			}
		}
	}
}
