package inventory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// ledger is what we have written and reads may not show yet, since they can lag by MaxLag.
//
// A write that succeeded is laid over later reads by its Source. The ledger has the rest: the writes to repeat if
// reads keep missing them, the writes without a clear answer, and the deletions that the cloud has confirmed.
type ledger struct {
	mu sync.Mutex
	// writingSince is when this process began to write. Until then, another one may have.
	writingSince time.Time
	unseen       []unseenWrite
	// unconfirmedCreations has, for each owner, the last creation that got no clear answer.
	unconfirmedCreations map[cluster.OwnerID]time.Time
	// unconfirmedRules has the rules that a call without a clear answer may have added, and when.
	// It is replaced, never modified, so that snapshots can share it.
	unconfirmedRules map[GroupRule]time.Time
	// deleted has the LBUs that are confirmed to be deleted, and when they were.
	deleted map[cluster.LBUName]time.Time
}

// Write is a write that is harmless to repeat.
type Write interface {
	// ShownBy returns the kind of resource that was written.
	ShownBy() Kinds
	ShowsIn(Snapshot) bool
}

type unseenWrite struct {
	Write
	owner cluster.OwnerID
	at    time.Time
	// repeatAfter is the earliest start of a read whose lack of the write is worth a repeat.
	repeatAfter time.Time
}

// BeginWriting records that this process has taken over as the one that writes.
func (inv *Inventory) BeginWriting() {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	inv.ledger.writingSince = time.Now()
}

// TakeoverEndsAt returns the time from which reads show all that the previous leader wrote.
func (inv *Inventory) TakeoverEndsAt() time.Time {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	return inv.ledger.writingSince.Add(MaxLag)
}

// Wrote records a write that TakeUnseen should return if reads keep missing it.
func (inv *Inventory) Wrote(owner cluster.OwnerID, write Write) {
	now := time.Now()
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	// The list is in the order of time. An owner that is paused or gone never takes its writes, so they expire here.
	for len(inv.ledger.unseen) > 0 && now.Sub(inv.ledger.unseen[0].at) > 2*MaxLag {
		inv.ledger.unseen = inv.ledger.unseen[1:]
	}
	inv.ledger.unseen = append(inv.ledger.unseen, unseenWrite{
		Write:       write,
		owner:       owner,
		at:          now,
		repeatAfter: now.Add(inv.Timing.Lag()),
	})
}

// TakeUnseen returns the writes of an owner that a later read still lacks, and that should be repeated now.
func (inv *Inventory) TakeUnseen(owner cluster.OwnerID) []Write {
	current := inv.Snapshot()
	asRead, readAt := inv.AsRead()

	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	inv.ledger.unseen = slices.DeleteFunc(inv.ledger.unseen, func(write unseenWrite) bool {
		if write.owner != owner {
			return false
		}
		read := readAt[write.ShownBy()]
		expired := read.Sub(write.at) > MaxLag
		undone := !write.ShowsIn(current)
		seen := read.After(write.at) && write.ShowsIn(asRead)
		return expired || undone || seen
	})

	var due []Write
	for i, write := range inv.ledger.unseen {
		if write.owner == owner && readAt[write.ShownBy()].After(write.repeatAfter) {
			inv.ledger.unseen[i].repeatAfter = time.Now().Add(inv.Timing.Period/2 + inv.Timing.Lag())
			due = append(due, write.Write)
		}
	}
	return due
}

// MayHaveCreated records that a creation for an owner got no clear answer.
func (inv *Inventory) MayHaveCreated(owner cluster.OwnerID) {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	inv.ledger.unconfirmedCreations = stamped(inv.ledger.unconfirmedCreations, owner, MaxLag)
}

// AbsenceProvenAt returns the time from which a read that shows nothing of an owner proves that this process has
// created nothing for it. The time is in the past unless a creation has lately got no clear answer.
func (inv *Inventory) AbsenceProvenAt(owner cluster.OwnerID) time.Time {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	return inv.ledger.unconfirmedCreations[owner].Add(MaxLag)
}

// Deleted records that the cloud has confirmed the deletion of an LBU.
func (inv *Inventory) Deleted(name cluster.LBUName) {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	inv.ledger.deleted = stamped(inv.ledger.deleted, name, inv.Timing.Slow())
}

// stamped sets a key to the present time, and drops the keys that are older than maxAge.
func stamped[K comparable](times map[K]time.Time, key K, maxAge time.Duration) map[K]time.Time {
	if times == nil {
		times = map[K]time.Time{}
	}
	maps.DeleteFunc(times, func(_ K, at time.Time) bool { return time.Since(at) > maxAge })
	times[key] = time.Now()
	return times
}

// ConfirmLost checks an LBU that we had. It fails if the list lacks the LBU and the cloud does not confirm that it is
// deleted, because a list can be wrong. It makes no call for an LBU that is listed, or confirmed already.
func (inv *Inventory) ConfirmLost(ctx context.Context, name cluster.LBUName) error {
	lbu := inv.LBUs.Current()[name]
	inv.ledger.mu.Lock()
	if !lbu.IsLost() {
		delete(inv.ledger.deleted, name)
	}
	_, confirmed := inv.ledger.deleted[name]
	inv.ledger.mu.Unlock()

	if !lbu.IsLost() || confirmed {
		return nil
	}
	if lbu == nil {
		if err := inv.ConfirmGone(ctx, name); err != nil {
			inv.Invalidate(LBUs)
			return err
		}
	}
	inv.Deleted(name)
	return nil
}

// ConfirmGone asks for an LBU by name, with two actions in turn. It succeeds if the cloud answers that there is no
// such LBU, or if the EIM policy allows neither question.
func (inv *Inventory) ConfirmGone(ctx context.Context, name cluster.LBUName) error {
	ctx = outscale.WithoutRetries(ctx)
	_, healthErr := inv.Client.ReadHealth(ctx, name)
	answer := healthErr
	if healthErr != nil && outscale.ClassOf(healthErr) != outscale.NotFound {
		_, attributesErr := inv.Client.ReadAttributes(ctx, name)
		isClear := attributesErr == nil || outscale.ClassOf(attributesErr) == outscale.NotFound
		if isClear || outscale.ClassOf(healthErr) == outscale.Denied {
			answer = attributesErr
		}
	}

	class := outscale.ClassOf(answer)
	switch {
	case answer == nil:
		return fmt.Errorf(
			"LBU %s exists, but the API leaves it out of its list; nothing is changed until it is listed again", name)
	case class == outscale.NotFound, class == outscale.Denied:
		return nil
	default:
		return fmt.Errorf("cannot confirm that LBU %s is gone: %w", name, answer)
	}
}

// GroupRule is one rule of one group.
type GroupRule struct {
	Group cluster.GroupID
	Rule  outscale.Rule
}

// MayHaveGranted records that a call to add rules to a group got no clear answer.
func (inv *Inventory) MayHaveGranted(group cluster.GroupID, rules []outscale.Rule) {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	unconfirmed := inv.ledger.copyUnconfirmedRules()
	for _, rule := range rules {
		unconfirmed[GroupRule{group, rule}] = time.Now()
	}
	inv.ledger.unconfirmedRules = unconfirmed
}

// Revoked records that the cloud has confirmed that a group no longer has some rules.
func (inv *Inventory) Revoked(group cluster.GroupID, rules []outscale.Rule) {
	inv.ledger.mu.Lock()
	defer inv.ledger.mu.Unlock()
	unconfirmed := inv.ledger.copyUnconfirmedRules()
	for _, rule := range rules {
		delete(unconfirmed, GroupRule{group, rule})
	}
	inv.ledger.unconfirmedRules = unconfirmed
}

// copyUnconfirmedRules leaves out the rules that reads would show by now. The caller holds the lock.
func (l *ledger) copyUnconfirmedRules() map[GroupRule]time.Time {
	recent := map[GroupRule]time.Time{}
	for rule, at := range l.unconfirmedRules {
		if time.Since(at) <= MaxLag {
			recent[rule] = at
		}
	}
	return recent
}

func (l *ledger) currentUnconfirmedRules() map[GroupRule]time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unconfirmedRules
}

// IsUnconfirmed reports whether a call that got no clear answer may have added a rule to a group.
func (s Snapshot) IsUnconfirmed(group cluster.GroupID, rule outscale.Rule) bool {
	_, unconfirmed := s.unconfirmedRules[GroupRule{group, rule}]
	return unconfirmed
}

// UnconfirmedRules returns the rules that a group may have although no read shows them, because the call that added
// them got no clear answer.
func (s Snapshot) UnconfirmedRules(group cluster.GroupID, now time.Time) []outscale.Rule {
	var rules []outscale.Rule
	for unconfirmed, at := range s.unconfirmedRules {
		if unconfirmed.Group == group && now.Sub(at) <= MaxLag {
			rules = append(rules, unconfirmed.Rule)
		}
	}
	slices.SortFunc(rules, func(a, b outscale.Rule) int { return cmp.Compare(a.String(), b.String()) })
	return rules
}
