package planner

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

const whyDeleted = "the Service no longer wants a load balancer"

// PlanDeletion removes all that an owner has, but for the LBUs that it retains, which it closes.
func PlanDeletion(want Desired, observed Observed) Result {
	want.Ports = nil
	p := newPlanner(want, observed)
	if p.outsideNet() {
		for _, lbu := range p.owned.LBUs {
			p.note(LeftBehind, "LBU %s is outside a Net, so it is left as it is; delete it yourself", lbu.Name)
		}
		return p.Result
	}
	if len(p.owned.LBUs)+len(p.owned.Deleting) > 0 {
		p.planLBUDeletions()
	}
	if p.Waiting != "" {
		return p.Result
	}
	for _, group := range p.owned.Groups {
		switch user := p.cloud.UserOf(group.ID, p.owned.LBUs); {
		case user != "":
			p.note(LeftBehind, "security group %s stays because %s uses it; it is deleted once nothing does", group.ID, user)
		case p.cloud.UserOf(group.ID, nil) != "":
			p.planGroupClosing(group)
		default:
			p.Plan.AddGroupRemoval(p.cloud.Groups, group.ID, whyDeleted)
		}
	}
	p.planCertificateRemoval()
	return p.Result
}

// IsDone reports whether a deletion has nothing left to do but for steps that the EIM policy has refused.
func (r Result) IsDone(refused []change.Failure) bool {
	return r.Waiting == "" && !slices.ContainsFunc(r.Plan.Steps, func(step change.Step) bool {
		return !slices.ContainsFunc(refused, func(f change.Failure) bool { return f.Key() == step.Key() })
	})
}

func (p *planner) planLBUDeletions() {
	// Once the LBU is gone, only its tag ties an inherited group to the Service.
	var tagged []change.StepID
	for _, group := range p.owned.Groups {
		tagged = append(tagged, p.claimGroup(group)...)
	}
	for _, lbu := range p.owned.Deleting {
		p.Waiting = lbu.Name
	}
	for _, lbu := range p.owned.LBUs {
		retained, remove := p.want.Retain || !p.want.PolicySet && lbu.Tags.Retains(), change.DeleteLBU{LBU: lbu.Name}
		// The node ports are free again, or soon will be, so an LBU that stays must not lead to them.
		if _, fails := p.observed.Failed[change.KeyOf(remove)]; retained || fails {
			for _, listener := range lbu.Listeners {
				closeListener(&p.Plan, lbu, listener)
			}
		}
		if !retained {
			p.Plan.Add(remove, whyDeleted, tagged...)
			p.Waiting = lbu.Name
			continue
		}
		p.LBUs = append(p.LBUs, lbu)
		if !lbu.Tags.Retains() || !lbu.Tags.Has(cluster.TagServiceUID) {
			p.Plan.AddOptional(change.TagLBU{LBU: lbu.Name, Tags: p.ownerTags().With(cluster.Tags{cluster.TagDeletionPolicy: "retain"})}, "the LBU is retained")
		}
	}
}

// planGroupClosing leaves a retained LBU its group, without the rules that let anyone in or take up the nodes' quota.
func (p *planner) planGroupClosing(group *outscale.Group) {
	p.Plan.AddRevokes(group, func(r outscale.Rule) bool { return r.Flow == outscale.Inbound }, whyDeleted)
	for _, other := range p.cloud.Groups.Where(func(g *outscale.Group) bool { return g.ID != group.ID }) {
		p.Plan.AddRevokes(other, func(r outscale.Rule) bool { return r.Group == group.ID }, whyDeleted)
	}
}
