package inventory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Quotas is what is known of the account's limits.
type Quotas struct {
	// Usage has the quotas that had a limit at the latest read, sorted by name. It is nil if the policy allows no such read.
	Usage []outscale.QuotaUsage
	// refusedAt has, for each quota, the count at which the cloud last refused one more.
	refusedAt map[outscale.QuotaName]int
	// fullGroups has, for each group that has refused a rule, how many rules it had then.
	fullGroups map[cluster.GroupID]int
}

// RuleLimit returns how many rules fit a security group. It is false if that is not known. A refusal counts only for
// the group that refused, since the cloud does not say which quota was met.
func (q Quotas) RuleLimit(group cluster.GroupID) (int, bool) {
	if count, full := q.fullGroups[group]; full {
		return count, true
	}
	return q.ReadLimit(outscale.QuotaRulesPerGroup)
}

// GroupIsFull records that a group with some number of rules has refused one more.
func (inv *Inventory) GroupIsFull(group cluster.GroupID, rules int) {
	inv.notes.mu.Lock()
	defer inv.notes.mu.Unlock()
	full := map[cluster.GroupID]int{}
	for id, count := range inv.notes.quotas.fullGroups {
		if inv.Groups.Current()[id] != nil {
			full[id] = count
		}
	}
	full[group] = rules
	inv.notes.quotas.fullGroups = full
}

// GroupAccepted records that a group has taken some number of rules, which disproves any lower limit.
func (inv *Inventory) GroupAccepted(group cluster.GroupID, rules int) {
	inv.notes.mu.Lock()
	defer inv.notes.mu.Unlock()
	quotas := &inv.notes.quotas
	if count, full := quotas.fullGroups[group]; full && rules > count {
		quotas.fullGroups = maps.Clone(quotas.fullGroups)
		delete(quotas.fullGroups, group)
	}
}

// Limit returns a quota's value, as found by a refusal since the last read, or else as read. It is false if none is known.
func (q Quotas) Limit(name outscale.QuotaName) (int, bool) {
	if limit, ok := q.refusedAt[name]; ok {
		return limit, true
	}
	return q.ReadLimit(name)
}

// ReadLimit is Limit without what refusals have suggested.
func (q Quotas) ReadLimit(name outscale.QuotaName) (int, bool) {
	i, found := slices.BinarySearchFunc(q.Usage, name, func(u outscale.QuotaUsage, name outscale.QuotaName) int { return cmp.Compare(u.Name, name) })
	if !found {
		return 0, false
	}
	return q.Usage[i].Max, true
}

// Fullest returns, for each quota that has a limit, the resource that is nearest to it.
func (q Quotas) Fullest() (fullest []outscale.QuotaUsage) {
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

// writeNotes is what the cloud's answers to our writes have shown, beyond the resources themselves.
type writeNotes struct {
	mu     sync.Mutex
	quotas Quotas
	// doubtful has the rules that a call without a clear answer may have added, and when. It is replaced, never modified.
	doubtful map[GroupRule]time.Time
}

// GroupRule is one rule of one group.
type GroupRule struct {
	Group cluster.GroupID
	Rule  outscale.Rule
}

// ReadQuotas reads Snapshot.Quotas.
func (inv *Inventory) ReadQuotas(ctx context.Context) error {
	usage, err := inv.Client.ReadQuotas(ctx)
	if err == nil {
		inv.notes.mu.Lock()
		defer inv.notes.mu.Unlock()
		refusedAt := maps.Clone(inv.notes.quotas.refusedAt)
		fullGroups := inv.notes.quotas.fullGroups
		for _, known := range usage {
			if known.Name == outscale.QuotaRulesPerGroup {
				fullGroups = nil
			}
			delete(refusedAt, known.Name)
		}
		inv.notes.quotas = Quotas{slices.DeleteFunc(usage, func(u outscale.QuotaUsage) bool { return u.Max <= 0 }), refusedAt, fullGroups}
	}
	return err
}

// QuotaMet records that the cloud refused one more of something, at a count.
func (inv *Inventory) QuotaMet(name outscale.QuotaName, count int) {
	inv.notes.mu.Lock()
	defer inv.notes.mu.Unlock()
	refusedAt := map[outscale.QuotaName]int{}
	maps.Copy(refusedAt, inv.notes.quotas.refusedAt)
	refusedAt[name] = count
	inv.notes.quotas.refusedAt = refusedAt
}

// QuotaAllowed records that the cloud accepted a count, which disproves any lower limit.
func (inv *Inventory) QuotaAllowed(name outscale.QuotaName, count int) {
	inv.notes.mu.Lock()
	defer inv.notes.mu.Unlock()
	if q := &inv.notes.quotas; count > q.refusedAt[name] {
		q.refusedAt = maps.Clone(q.refusedAt)
		delete(q.refusedAt, name)
		q.Usage = slices.DeleteFunc(slices.Clone(q.Usage), func(u outscale.QuotaUsage) bool { return u.Name == name && u.Max < count })
	}
}

// DoubtRules records whether rules may be on a group although no read shows them.
func (inv *Inventory) DoubtRules(group cluster.GroupID, rules []outscale.Rule, doubt bool) {
	inv.notes.mu.Lock()
	defer inv.notes.mu.Unlock()
	doubtful := map[GroupRule]time.Time{}
	maps.Copy(doubtful, inv.notes.doubtful)
	for _, rule := range rules {
		if delete(doubtful, GroupRule{group, rule}); doubt {
			doubtful[GroupRule{group, rule}] = time.Now()
		}
	}
	maps.DeleteFunc(doubtful, func(_ GroupRule, at time.Time) bool { return time.Since(at) > MaxLag })
	inv.notes.doubtful = doubtful
}
