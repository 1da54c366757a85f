package stagetest

import (
	"context"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// mostRounds is how many rounds any edit may take.
const mostRounds = 8

// Settle makes some edits, and then runs the stages and applies their plan until that achieves nothing more.
func (f *Fixture) Settle(t testing.TB, edits ...Edit) *Fixture {
	t.Helper()
	clear(f.Actual.Failures)
	All(edits...)(f)
	for range mostRounds {
		if progressed := f.Run().applyPlan(t); !progressed {
			return f
		}
	}
	require.FailNow(t, "the plans do not come to an end", "the last one is %q", Plan(f))
	return f
}

// applyPlan reports whether any step succeeded, or failed for the first time.
func (f *Fixture) applyPlan(t testing.TB) (progressed bool) {
	steps := f.Filtered.Plan.Steps
	done := make([]bool, len(steps))
	isUnmet := func(need change.StepID) bool { return !done[need] }
	for i, step := range steps {
		if slices.ContainsFunc(step.Needs, isUnmet) || f.IsBusy != nil && f.IsBusy(step.Change) {
			continue
		}
		if grant, isGrant := step.Change.(change.Grant); isGrant && f.isFull(grant.Group) {
			_, failedBefore := f.Actual.Failures[step.Key()]
			progressed = progressed || !failedBefore
			f.refuse(grant)
			continue
		}
		f.apply(t, step.Change)
		delete(f.Actual.Failures, step.Key())
		done[i] = true
		progressed = true
		if f.AfterWrite != nil {
			f.AfterWrite()
		}
	}
	return progressed
}

func (f *Fixture) isFull(id cluster.GroupID) bool {
	return f.Quota > 0 && len(f.Cloud.Groups[id].Rules) >= f.Quota
}

func (f *Fixture) refuse(grant change.Grant) {
	Refused(grant, outscale.Quota, LongAgo)(f)
	// The stages ask only for the limit of the owner's group.
	if grant.Group == OwnGroup {
		RefusedAt(OwnGroup, f.Quota)(f)
	}
}

func (f *Fixture) apply(t testing.TB, c change.Change) {
	switch c := c.(type) {
	case change.Grant:
		HasRule(c.Group, c.Rule)(f)
	case change.Revoke:
		LoseRule(c.Group, c.Rule)(f)
	case change.CreateListener:
		f.LBU.Listeners = append(f.LBU.Listeners, c.Listener)
	case change.DeleteListener:
		f.LBU.Listeners = lists.Without(f.LBU.Listeners, []outscale.Listener{c.Listener})
	case change.Link:
		f.LBU.Backends = append(f.LBU.Backends, c.VM)
		slices.Sort(f.LBU.Backends)
	case change.SetHealthCheck:
		f.LBU.HealthCheck = c.Check
	case change.TagLBU:
		f.LBU.Tags = f.LBU.Tags.With(c.Tags)
	default:
		require.FailNow(t, "the fixture cannot "+change.Step{Change: c}.String())
	}
}

// RuleQuota limits the rules of each group, and lets the stages know the limit.
func RuleQuota(limit int) Edit {
	return func(f *Fixture) {
		f.Quota = limit
		f.Cloud.Quotas.Usage = []outscale.QuotaUsage{{Name: outscale.QuotaRulesPerGroup, Max: limit}}
	}
}

// RefusedAt records that a group refused one more rule while it had some number of them.
func RefusedAt(id cluster.GroupID, rules int) Edit {
	return func(f *Fixture) {
		inv := f.newInventory()
		inv.GroupIsFull(id, rules)
		usage := f.Cloud.Quotas.Usage
		f.Cloud.Quotas = inv.Snapshot().Quotas
		f.Cloud.Quotas.Usage = usage
	}
}

// MayHaveRule records that a call to add a rule has just ended without a clear answer. It goes by time.Now.
func MayHaveRule(id cluster.GroupID, rule outscale.Rule) Edit {
	return func(f *Fixture) {
		inv := f.newInventory()
		inv.MayHaveGranted(id, []outscale.Rule{rule})
		cloud := inv.Snapshot()
		cloud.Nodes = f.Cloud.Nodes
		cloud.VMs = f.Cloud.VMs
		cloud.LBUs = f.Cloud.LBUs
		cloud.Details = f.Cloud.Details
		cloud.Groups = f.Cloud.Groups
		cloud.Subnets = f.Cloud.Subnets
		*f.Cloud = cloud
	}
}

// newInventory is for the facts that only an inventory can put in a snapshot. It has no client, and reads nothing.
func (f *Fixture) newInventory() *inventory.Inventory {
	return inventory.New(context.Background(), nil, f.Cloud.Cluster, f.Cloud.Net, f.Actual.Timing)
}

// Admitted returns those of some clients that get as far as the listener on a port.
func (f *Fixture) Admitted(port outscale.Port, clients []netip.Prefix) []netip.Prefix {
	_, listens := f.LBU.Listener(port)
	return lists.Select(clients, func(client netip.Prefix) bool {
		return listens && slices.ContainsFunc(f.Cloud.Groups[OwnGroup].Rules, func(rule outscale.Rule) bool {
			return rule.Flow == outscale.Inbound && network.CoversPort(rule, port) && network.Covers(rule.Range, client)
		})
	})
}

// Is reports whether a change is of one type. It suits IsBusy.
func Is[C change.Change](c change.Change) bool {
	_, matches := c.(C)
	return matches
}
