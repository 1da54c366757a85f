package inventory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Quotas is what is known of the account's limits.
type Quotas struct {
	// Usage has the quotas that had a limit at the latest read, sorted by name.
	// It is nil if the EIM policy allows no such read.
	Usage []outscale.QuotaUsage
	// fullGroups has, for each group that has refused a rule, how many rules it had then.
	fullGroups map[cluster.GroupID]int
}

// RuleLimit returns how many rules fit a security group. It is false if that is not known. A refusal counts only for
// the group that refused, since the cloud does not say which quota was met.
func (q Quotas) RuleLimit(group cluster.GroupID) (int, bool) {
	limit, isKnown := q.ReadLimit(outscale.QuotaRulesPerGroup)
	// A group has more rules than the limit if that was lowered.
	if count, full := q.fullGroups[group]; full && (!isKnown || count < limit) {
		return count, true
	}
	return limit, isKnown
}

// GroupIsFull records that a group with some number of rules has refused one more.
func (inv *Inventory) GroupIsFull(group cluster.GroupID, rules int) {
	inv.quotas.mu.Lock()
	defer inv.quotas.mu.Unlock()
	full := map[cluster.GroupID]int{}
	for id, count := range inv.quotas.fullGroups {
		if inv.Groups.Current()[id] != nil {
			full[id] = count
		}
	}
	full[group] = rules
	inv.quotas.fullGroups = full
}

// GroupAccepted records that a group has taken some number of rules, which disproves any lower limit.
func (inv *Inventory) GroupAccepted(group cluster.GroupID, rules int) {
	inv.quotas.mu.Lock()
	defer inv.quotas.mu.Unlock()
	count, full := inv.quotas.fullGroups[group]
	if full && rules > count {
		inv.quotas.fullGroups = maps.Clone(inv.quotas.fullGroups)
		delete(inv.quotas.fullGroups, group)
	}
}

// ReadLimit returns a quota's value at the latest read. It is false if that read showed none.
func (q Quotas) ReadLimit(name outscale.QuotaName) (int, bool) {
	i, found := slices.BinarySearchFunc(q.Usage, name, func(usage outscale.QuotaUsage, name outscale.QuotaName) int {
		return cmp.Compare(usage.Name, name)
	})
	if !found {
		return 0, false
	}
	return q.Usage[i].Max, true
}

// Fullest returns, for each quota that has a limit, the resource that is nearest to it.
func (q Quotas) Fullest() []outscale.QuotaUsage {
	var fullest []outscale.QuotaUsage
	for _, usage := range q.Usage {
		i := slices.IndexFunc(fullest, func(other outscale.QuotaUsage) bool { return other.Name == usage.Name })
		if i < 0 {
			fullest = append(fullest, usage)
		} else if usage.Used > fullest[i].Used {
			fullest[i] = usage
		}
	}
	return fullest
}

// knownQuotas guards the Quotas that snapshots share. Their maps and slices are replaced, never modified.
type knownQuotas struct {
	mu sync.Mutex
	Quotas
}

func (k *knownQuotas) current() Quotas {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.Quotas
}

// ReadQuotas reads Snapshot.Quotas. What the read shows replaces what refusals have suggested.
func (inv *Inventory) ReadQuotas(ctx context.Context) error {
	usage, err := inv.Client.ReadQuotas(ctx)
	if err != nil {
		return err
	}
	inv.quotas.mu.Lock()
	defer inv.quotas.mu.Unlock()
	for _, quota := range usage {
		if quota.Name == outscale.QuotaRulesPerGroup {
			inv.quotas.fullGroups = nil
		}
	}
	inv.quotas.Usage = slices.DeleteFunc(usage, func(quota outscale.QuotaUsage) bool { return quota.Max <= 0 })
	return nil
}

// QuotaAllowed records that the cloud accepted a count. That disproves any lower limit, which may have been raised
// since it was read.
func (inv *Inventory) QuotaAllowed(name outscale.QuotaName, count int) {
	inv.quotas.mu.Lock()
	defer inv.quotas.mu.Unlock()
	isDisproved := func(quota outscale.QuotaUsage) bool { return quota.Name == name && quota.Max < count }
	inv.quotas.Usage = slices.DeleteFunc(slices.Clone(inv.quotas.Usage), isDisproved)
}
