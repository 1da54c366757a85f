package loadbalancer

import (
	"cmp"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file raises the events of a Service. All that it remembers is which warnings it has raised already.

// Upstream's reasons, which operators and their tools already know.
const (
	reasonEnsuring = "EnsuringLoadBalancer"
	reasonEnsured  = "EnsuredLoadBalancer"
	reasonDeleting = "DeletingLoadBalancer"
	reasonDeleted  = "DeletedLoadBalancer"
)

// The reasons of our own events that are not the reason of a note.
const (
	reasonPermission = "PermissionMissing"
	reasonAdopted    = "LoadBalancerAdopted"
	reasonRecreated  = "LoadBalancerRecreated"
	// reasonRecovered follows NoHealthyBackend.
	reasonRecovered = "BackendsRecovered"
	reasonAccess    = "AccessChanged"
	reasonOrphan    = "OrphanLoadBalancer"
)

func (c *Controller) event(service *build.Service, reason, message string) {
	c.env.Events.Event(service.Service, v1.EventTypeNormal, reason, message)
}

func (c *Controller) warning(service *build.Service, reason, message string) {
	c.env.Events.Event(service.Service, v1.EventTypeWarning, reason, kube.Shorten(message))
}

// announceEdits raises the event for edits that begin. A change of the backends alone gets none.
func (r *reconciliation) announceEdits(edited []*build.Member) {
	if !r.history.Editing().Has(model.AllSettings &^ model.BackendSet) {
		return
	}
	for _, member := range edited {
		r.event(member.Service, reasonEnsuring, "Ensuring load balancer")
	}
}

// announceCalls raises the events for the calls of a round.
func (r *reconciliation) announceCalls(round round, tried change.Round) {
	for _, batch := range tried.Done {
		switch c := batch[0].Change.(type) {
		case change.CreateLBU:
			r.announceRecreation(round, batch[0])
		case change.AdoptLBU:
			for _, member := range round.concerned(batch) {
				r.event(member.Service, reasonAdopted, "Took over LBU "+string(c.LBU)+
					" with its address; from now on, this Service's deletion policy applies to it")
			}
		case change.Relink:
			// It counts as a repair only once the monitor sees the backend up.
			continue
		}
		if batch[0].Repair {
			subject := cmp.Or(append(round.concerned(batch), round.desired.Members[0])...)
			r.env.Journal.Repaired(subject.Service.Service, batch)
		}
	}

	for _, failure := range tried.Failed {
		// A retained LBU is worth waiting for, which the Service's condition says. Any other is given up.
		if adoption, adopts := failure.Change.(change.AdoptLBU); adopts {
			if !round.actual.Cloud.LBUs[adoption.LBU].Tags.Retains() {
				r.reportRefusal(failure)
			}
		}
	}
}

func (r *reconciliation) announceRecreation(round round, step change.Step) {
	for _, member := range round.concerned(change.Batch{step}) {
		hadBefore := min(len(member.Unshared.Owner.Published), len(round.desired.Instances))
		if step.Repair || len(round.target.Serving) < hadBefore {
			r.warning(member.Service, reasonRecreated, fmt.Sprintf("LBU %s had been deleted and was created again. "+
				"Its address may have changed; update whatever points at the old one", step.Resource()))
		}
	}
}

// announceOutage tells when a Service goes down, and when its backends recover.
func (r *reconciliation) announceOutage(member *build.Member, notes model.Notes, before, current availability) {
	if current.health.IsDown {
		if !before.health.IsDown {
			r.warning(member.Service, string(model.NoHealthyBackend),
				"The Service gets no traffic: "+current.health.Condition.Message)
		}
		return
	}
	if hadNoBackendUp(member, before.health) && current.health.Counts.Up > 0 {
		r.event(member.Service, reasonRecovered, "The Service gets traffic again: "+current.health.Counts.String())
	}

	// A Service that is out of sync has an event for that already, which names the cause.
	isInSync := inSyncCondition(notes).Status == metav1.ConditionTrue
	isUnreachable := current.reachable.Reason == string(model.Unreachable)
	if isUnreachable && isInSync && !showsReason(member, build.ConditionReachable, model.Unreachable) {
		r.warning(member.Service, current.reachable.Reason, current.reachable.Message)
	}
}

// withoutEarlyNotes drops a new note on a skipped node just after the Nodes have changed, because the API may simply
// not show the VM of a new Node yet.
func (r *reconciliation) withoutEarlyNotes(service *build.Service, notes model.Notes, round round) model.Notes {
	nodes := round.actual.Nodes
	if nodes == nil || r.startedAt.Sub(nodes.ChangedAt) >= round.actual.Timing.Lag() {
		return notes
	}
	return lists.Select(notes, func(note model.Note) bool {
		return note.Reason != model.NodeSkipped || r.members[service.UID].warned.Has(note)
	})
}

// warn raises each note once, and again only if it went away in between. Unless the notes are complete, the earlier
// ones are not taken to have gone away.
func (r *reconciliation) warn(service *build.Service, notes model.Notes, round round) {
	warned := &r.members[service.UID].warned
	current := lists.Select(notes, func(note model.Note) bool {
		return note.Reason != model.Waiting && note.Reason != model.Deleting
	})

	var news model.Notes
	if round.actual.err == nil {
		news = warned.Update(current...)
	} else {
		news = warned.Add(current...)
	}
	for _, note := range news {
		if note.Reason.IsProgress() {
			r.event(service, string(note.Reason), note.Message)
		} else {
			r.warning(service, string(note.Reason), note.Message)
		}
	}
}

func (r *reconciliation) reportRefusal(failure change.Failure) {
	r.reportMissingAction(failure.Err, "osc-ccm works without it, but cannot "+failure.String())
}

// reportMissingAction says once for each process that the EIM policy lacks an action that is not essential.
func (r *reconciliation) reportMissingAction(err error, consequence string) {
	refusal, ok := errors.AsType[*outscale.Error](err)
	if !ok || refusal.Class != outscale.Denied || len(r.group.Staying) == 0 {
		return
	}
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	if len(r.memory.missingActions.Add(refusal.Action)) > 0 {
		r.warning(r.group.Staying[0], reasonPermission, fmt.Sprintf("%v. %s", refusal, consequence))
	}
}
