package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Grant adds a rule to a security group.
type Grant struct {
	Group cluster.GroupID
	Rule  outscale.Rule
}

func (c Grant) describe() description {
	return description{
		kind:     "add-rules",
		resource: string(c.Group),
		item:     c.Rule.String(),
		effect:   adds,
		text:     c.batchText,
	}
}

func (c Grant) batchText(b Batch) string {
	return fmt.Sprintf("allow %s on %s", list(itemsOf(b, Grant.rule)), c.Group)
}

func (c Grant) isDone(s inventory.Snapshot) bool {
	group := s.Groups[c.Group]
	return group != nil && slices.Contains(group.Rules, c.Rule)
}

func (c Grant) apply(ctx context.Context, a *Applier, b Batch) error {
	return a.ruleCalls.write(ctx, b[0].callKey(), itemsOf(b, Grant.rule), func(rules []outscale.Rule) error {
		err := a.inv.Client.CreateRules(ctx, c.Group, rules)
		if err == nil {
			a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Rules = edited(g.Rules, rules, nil) })
		}
		if mayHaveApplied(err) {
			a.inv.MayHaveGranted(c.Group, rules)
		}
		a.recordRuleLimit(c.Group, len(rules), err)
		return err
	})
}

// recordRuleLimit notes what the answer to a call that adds some rules shows of the room in a group.
func (a *Applier) recordRuleLimit(id cluster.GroupID, added int, err error) {
	group := a.inv.Groups.Current()[id]
	if group == nil {
		return
	}
	if err == nil {
		a.inv.QuotaAllowed(outscale.QuotaRulesPerGroup, len(group.Rules))
		a.inv.GroupAccepted(id, len(group.Rules))
	}
	// Only the refusal of a single rule shows that the group is full.
	if added == 1 && outscale.ClassOf(err) == outscale.Quota {
		a.inv.GroupIsFull(id, len(group.Rules))
	}
}

func (c Grant) rule() outscale.Rule { return c.Rule }

// Revoke removes a rule from a security group.
type Revoke struct {
	Group cluster.GroupID
	Rule  outscale.Rule
}

func (c Revoke) describe() description {
	return description{
		kind:     "remove-rules",
		resource: string(c.Group),
		item:     c.Rule.String(),
		effect:   removes,
		text:     c.batchText,
	}
}

func (c Revoke) batchText(b Batch) string {
	return fmt.Sprintf("withdraw %s on %s", list(itemsOf(b, Revoke.rule)), c.Group)
}

func (c Revoke) isDone(s inventory.Snapshot) bool {
	return !Grant(c).isDone(s) && !s.IsUnconfirmed(c.Group, c.Rule)
}

func (c Revoke) apply(ctx context.Context, a *Applier, b Batch) error {
	return a.ruleCalls.write(ctx, b[0].callKey(), itemsOf(b, Revoke.rule), func(rules []outscale.Rule) error {
		err := a.inv.Client.DeleteRules(ctx, c.Group, rules)
		// With several rules, "not found" may be about only one of them.
		if len(rules) == 1 {
			err = ignoreNotFound(err)
		}
		if err == nil {
			a.inv.Revoked(c.Group, rules)
			a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Rules = edited(g.Rules, nil, rules) })
		}
		return err
	})
}

func (c Revoke) rule() outscale.Rule { return c.Rule }

// AddGrants adds a step for each of the rules that a group lacks.
func (p *Plan) AddGrants(group *outscale.Group, rules []outscale.Rule, why string, needs ...StepID) []StepID {
	var ids []StepID
	for _, rule := range lists.Without(rules, group.Rules) {
		ids = append(ids, p.Add(Grant{group.ID, rule}, why, needs...)...)
	}
	return ids
}

// AddRevokes adds a step for each of a group's rules that is unwanted.
func (p *Plan) AddRevokes(
	group *outscale.Group,
	unwanted func(outscale.Rule) bool,
	why string,
	needs ...StepID,
) []StepID {
	var ids []StepID
	for _, rule := range lists.Select(group.Rules, unwanted) {
		ids = append(ids, p.Add(Revoke{group.ID, rule}, why, needs...)...)
	}
	return ids
}
