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

func (c Grant) Kind() Kind       { return "add-rules" }
func (c Grant) Resource() string { return string(c.Group) }
func (c Grant) String() string   { return c.describe(Batch{{Change: c}}) }
func (c Grant) item() string     { return c.Rule.String() }
func (c Grant) effect() effect   { return adds }

func (c Grant) describe(b Batch) string {
	return fmt.Sprintf("allow %s on %s", list(itemsOf(b, Grant.rule)), c.Group)
}

func (c Grant) isDone(s inventory.Snapshot) bool {
	return s.Groups[c.Group] != nil && slices.Contains(s.Groups[c.Group].Rules, c.Rule)
}

func (c Grant) apply(ctx context.Context, a *Applier, b Batch) error {
	return a.rules.write(ctx, b[0].callKey(), itemsOf(b, Grant.rule), func(rules []outscale.Rule) error {
		err := a.inv.Client.CreateRules(ctx, c.Group, rules)
		if err == nil {
			a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Rules = edited(g.Rules, rules, nil) })
		}
		if mayHaveApplied(err) {
			a.inv.DoubtRules(c.Group, rules, true)
		}
		if group := a.inv.Groups.Current()[c.Group]; group != nil && err == nil {
			a.inv.QuotaAllowed(outscale.QuotaRulesPerGroup, len(group.Rules))
			a.inv.GroupAccepted(c.Group, len(group.Rules))
		} else if group != nil && len(rules) == 1 && outscale.ClassOf(err) == outscale.Quota {
			a.inv.QuotaMet(outscale.QuotaRulesPerGroup, len(group.Rules))
			a.inv.GroupIsFull(c.Group, len(group.Rules))
		}
		return err
	})
}

func (c Grant) rule() outscale.Rule { return c.Rule }

// Revoke removes a rule from a security group.
type Revoke struct {
	Group cluster.GroupID
	Rule  outscale.Rule
}

func (c Revoke) Kind() Kind       { return "remove-rules" }
func (c Revoke) Resource() string { return string(c.Group) }
func (c Revoke) String() string   { return c.describe(Batch{{Change: c}}) }
func (c Revoke) item() string     { return c.Rule.String() }
func (c Revoke) effect() effect   { return removes }

func (c Revoke) describe(b Batch) string {
	return fmt.Sprintf("withdraw %s on %s", list(itemsOf(b, Revoke.rule)), c.Group)
}

func (c Revoke) isDone(s inventory.Snapshot) bool {
	return !Grant(c).isDone(s) && s.DoubtfulRules[inventory.GroupRule(c)].IsZero()
}

func (c Revoke) apply(ctx context.Context, a *Applier, b Batch) error {
	return a.rules.write(ctx, b[0].callKey(), itemsOf(b, Revoke.rule), func(rules []outscale.Rule) error {
		err := a.inv.Client.DeleteRules(ctx, c.Group, rules)
		if len(rules) == 1 {
			err = ignoreNotFound(err)
		}
		if err == nil {
			a.inv.DoubtRules(c.Group, rules, false)
			a.inv.Groups.Changed(c.Group, func(g *outscale.Group) { g.Rules = edited(g.Rules, nil, rules) })
		}
		return err
	})
}

func (c Revoke) rule() outscale.Rule { return c.Rule }

// AddGrants adds a step for each of the rules that a group lacks.
func (p *Plan) AddGrants(group *outscale.Group, rules []outscale.Rule, why string, needs ...StepID) (ids []StepID) {
	for _, rule := range lists.Without(rules, group.Rules) {
		ids = append(ids, p.Add(Grant{group.ID, rule}, why, needs...)...)
	}
	return ids
}

// AddRevokes adds a step for each of a group's rules that is unwanted.
func (p *Plan) AddRevokes(group *outscale.Group, unwanted func(outscale.Rule) bool, why string, needs ...StepID) (ids []StepID) {
	for _, rule := range lists.Select(group.Rules, unwanted) {
		ids = append(ids, p.Add(Revoke{group.ID, rule}, why, needs...)...)
	}
	return ids
}
