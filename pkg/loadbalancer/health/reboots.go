package health

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// reboots follows the backends of one LBU whose Node has come back, until each is seen up. After a VM was stopped and
// started, the cloud may keep it down until it is linked again.
type reboots struct {
	suspects controller.StuckBackends
	// handledUpTo is the latest return of a Node that was looked at.
	handledUpTo time.Time
	// checkedAll is set once a read has covered the Nodes that came back before this process started.
	checkedAll bool
	// wantsReadSince is set while a relink waits for a newer read of health.
	wantsReadSince time.Time
	// relinks are those that were made and have yet to help, and cured those that have.
	relinks map[cluster.VMID]change.Batch
	cured   []change.Batch
}

// review brings the suspects up to date, and returns those that are stuck.
func (r *reboots) review(
	subject Subject, lbu *outscale.LBU, cloud inventory.Snapshot, startedAt time.Time,
) model.StuckBackends {
	details := cloud.Details[lbu.Name]
	r.noteReturns(subject.Nodes)
	r.noteLateVerdicts(subject.Nodes, lbu, details, startedAt)
	for _, id := range r.suspects.Suspects() {
		r.reviewSuspect(id, subject, lbu, cloud)
	}

	var stuck model.StuckBackends
	stuck.Due, stuck.Exhausted = r.suspects.Stuck(lbu, details, time.Now())
	// A relink drops connections, so it needs a recent read.
	if len(stuck.Due) > 0 && time.Since(details.HealthAt) > controller.HealthStale {
		stuck.Due = nil
		if !r.wantsReadSince.After(details.HealthAt) {
			r.wantsReadSince = time.Now()
		}
	}
	return stuck
}

// noteReturns starts the clock of each Node that this process has seen come back since the last review.
func (r *reboots) noteReturns(nodes *model.Nodes) {
	if !nodes.ReturnedAt.After(r.handledUpTo) {
		return
	}
	for id, node := range nodes.ByVM {
		if node.SawReturn && node.ReturnedAt.After(r.handledUpTo) {
			r.suspects.Returned(id, node.ReturnedAt)
		}
	}
	r.handledUpTo = nodes.ReturnedAt
}

// noteLateVerdicts suspects the backends that turn out to be down although they were not followed. Their Node came
// back before this process started, or a read that lagged showed them up.
func (r *reboots) noteLateVerdicts(
	nodes *model.Nodes,
	lbu *outscale.LBU,
	details inventory.Details,
	startedAt time.Time,
) {
	if !showsVerdictOn(startedAt, lbu, details) {
		return
	}
	isFirstRead := !r.checkedAll
	r.checkedAll = true
	mayHaveLagged := func(returnedAt time.Time) bool {
		lagEndsAt := inventory.Later(startedAt, returnedAt).Add(inventory.MaxLag + controller.HealthStale)
		return !showsVerdictOn(lagEndsAt, lbu, details)
	}
	if !isFirstRead && !mayHaveLagged(nodes.ReturnedAt) {
		return
	}

	followed := sets.New(r.suspects.Suspects()...)
	for _, id := range lbu.Backends {
		returnedAt := nodes.ByVM[id].ReturnedAt
		if returnedAt.IsZero() || followed.Has(id) {
			continue
		}
		health := details.Health[id]
		if isFirstRead && health != outscale.HealthUp || health == outscale.HealthDown && mayHaveLagged(returnedAt) {
			r.suspects.Suspect(id, returnedAt)
		}
	}
}

// showsVerdictOn reports whether the last read would show a backend down that has failed its checks since some moment.
func showsVerdictOn(moment time.Time, lbu *outscale.LBU, details inventory.Details) bool {
	return !details.HealthAt.IsZero() && details.HealthAt.Sub(moment) >= timeToBeDown(lbu.HealthCheck)
}

// reviewSuspect drops a suspect that came up or left, and stops the clock of one that has a reason to be down.
func (r *reboots) reviewSuspect(id cluster.VMID, subject Subject, lbu *outscale.LBU, cloud inventory.Snapshot) {
	details := cloud.Details[lbu.Name]
	node, isNode := subject.Nodes.ByVM[id]
	health := details.Health[id]
	switch {
	case !isNode:
		r.suspects.Forget(id)
		delete(r.relinks, id)
	case node.IsReady() && health == outscale.HealthUp && showsVerdictOn(node.ReturnedAt, lbu, details):
		r.suspects.Forget(id)
		if relink, wasRelinked := r.relinks[id]; wasRelinked {
			r.cured = append(r.cured, relink)
			delete(r.relinks, id)
		}
	case !node.IsReady() || cloud.VMs[id] == nil || !lbu.HasBackend(id):
		r.suspects.Excuse(id)
	case health != outscale.HealthDown || details.HealthAt.Before(r.suspects.Deadline(lbu, id)):
		// There is no verdict yet.
	case subject.Endpoints.AreServedBy(node.Name, subject.Local):
		r.suspects.Suspect(id, time.Now())
	default:
		r.suspects.Excuse(id)
	}
}

// noteWrites gives the suspects their time again after a write that can bring them up.
func (r *reboots) noteWrites(name cluster.LBUName, round change.Round) {
	for _, batch := range round.Done {
		for _, step := range batch {
			switch c := step.Change.(type) {
			case change.Grant, change.SetLBUGroup, change.SetHealthCheck:
				r.suspects.Changed()
			case change.Link:
				r.suspects.Excuse(c.VM)
			case change.Relink:
				r.suspects.Changed()
				if c.LBU == name {
					r.noteRelink(c.VM, batch)
				}
			}
		}
	}
	// A relink that failed counts as a try, since it may have unlinked the backend.
	for _, failure := range round.Failed {
		if relink, ok := failure.Change.(change.Relink); ok && relink.LBU == name {
			r.suspects.Relinking(relink.VM)
		}
	}
}

func (r *reboots) noteRelink(id cluster.VMID, batch change.Batch) {
	r.suspects.Relinking(id)
	if r.relinks == nil {
		r.relinks = map[cluster.VMID]change.Batch{}
	}
	r.relinks[id] = batch
}

// nextReadAt returns when the next suspect has had its time, or the zero time.
func (r *reboots) nextReadAt(lbu *outscale.LBU, lastRead time.Time) time.Time {
	var next time.Time
	if r.wantsReadSince.After(lastRead) {
		next = r.wantsReadSince
	}
	for _, id := range r.suspects.Suspects() {
		if deadline := r.suspects.Deadline(lbu, id); deadline.After(lastRead) && lbu.HasBackend(id) {
			next = change.Earlier(next, deadline)
		}
	}
	return next
}
