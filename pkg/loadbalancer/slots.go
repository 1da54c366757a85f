package loadbalancer

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// slots shares out the account's room for LBUs, so that Services that cannot have one cost no call.
// The zero value is ready to use.
type slots struct {
	mu sync.Mutex
	// reserved are the owners that are creating an LBU, and waiting those that were turned away.
	reserved, waiting sets.Set[cluster.OwnerID]
	// refused are those that the cloud has refused one, last at refusedAt.
	refused   sets.Set[cluster.OwnerID]
	refusedAt time.Time
}

// reserve returns "" if an owner may create an LBU now, or else why not. promised is the room that others get first.
func (s *slots) reserve(owner cluster.OwnerID, cloud inventory.Snapshot, promised int, probeEvery time.Duration) (noRoom string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	limit, known := cloud.Quotas.Limit(outscale.QuotaLBUs)
	held := s.reserved.Has(owner)
	s.reserved.Delete(owner)
	if known && len(cloud.LBUs)+len(s.reserved)+promised >= limit {
		// A limit that only a refusal has shown may be another quota's, and may have been raised since.
		read, isRead := cloud.Quotas.ReadLimit(outscale.QuotaLBUs)
		switch doubtful := promised == 0 && (!isRead || read > limit); {
		case doubtful && (held || !s.refused.Has(owner)):
		case doubtful && time.Since(s.refusedAt) >= probeEvery && len(s.reserved) == 0:
			s.refusedAt = time.Now()
		default:
			s.waiting = with(s.waiting, owner)
			return noRoomFor(limit)
		}
	}
	s.waiting.Delete(owner)
	s.reserved = with(s.reserved, owner)
	return ""
}

func noRoomFor(limit int) string {
	return fmt.Sprintf("the quota of %s is reached at %d, so the Service waits for an LBU; delete one, share one, or ask Outscale's support to raise it",
		outscale.QuotaLBUs, limit)
}

func with(set sets.Set[cluster.OwnerID], owner cluster.OwnerID) sets.Set[cluster.OwnerID] {
	if set == nil {
		return sets.New(owner)
	}
	return set.Insert(owner)
}

// release ends a reservation, and returns the owners that may have been turned away for it.
func (s *slots) release(owner cluster.OwnerID) []cluster.OwnerID {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.reserved.Has(owner) {
		return nil
	}
	s.reserved.Delete(owner)
	return s.waiting.UnsortedList()
}

func (s *slots) noteRefusal(owner cluster.OwnerID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused, s.waiting, s.refusedAt = with(s.refused, owner), with(s.waiting, owner), time.Now()
}

func (s *slots) forget(owner cluster.OwnerID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting.Delete(owner)
	s.refused.Delete(owner)
}

func (s *slots) hasWaiting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0
}

// reserveSlot lets the LBUs that other balancers have lost go first, unless this one has lost one too.
func (s *balancerSync) reserveSlot(cloud inventory.Snapshot) (noRoom string) {
	lostBy := func(b *balancer) int {
		return len(lists.Select(b.lbus, func(name cluster.LBUName) bool { return cloud.LBUs[name].IsLost() }))
	}
	promised := 0
	s.c.mu.Lock()
	if lostBy(s.balancer) == 0 {
		for _, b := range s.c.balancers {
			if b.wantedByLocked(s.c.options) != nil {
				promised += lostBy(b)
			}
		}
	}
	s.c.mu.Unlock()
	return s.c.slots.reserve(s.owner.ID, cloud, promised, 2*s.inv.Timing.Period)
}

func (s *balancerSync) releaseSlot() {
	for _, owner := range s.c.slots.release(s.owner.ID) {
		s.c.enqueue(owner)
	}
}
