package loadbalancer

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// lbuQuota shares out the account's room for LBUs, so that a Service that cannot have one costs no call.
// The zero value is ready to use.
type lbuQuota struct {
	mu sync.Mutex
	// creating are the owners whose reconcile may create an LBU now, and waiting those that were turned away.
	creating, waiting sets.Set[cluster.OwnerID]
	// refused has the owners that the cloud has refused an LBU for a quota, and its answer.
	refused map[cluster.OwnerID]error
	// refusedAt is the last refusal, and lbusThen the number of LBUs that the account had at that time.
	refusedAt time.Time
	lbusThen  int
}

// reserveIfNeeded reserves room for an owner that lacks an LBU, and returns a note if there is none.
func (q *lbuQuota) reserveIfNeeded(desired model.Desired, actual model.Actual, known clusterReader) *model.Note {
	if !resolve.LacksLBU(desired, actual.Cloud) {
		q.forget(desired.Owner.ID)
		return nil
	}
	return q.reserve(desired.Owner, actual.Cloud, known.recordedLBUs(), actual.Timing)
}

// reserve lets an owner create an LBU until it calls release, or returns why not. recorded are the LBUs of all
// Services. Those among them that are lost get their room back first.
func (q *lbuQuota) reserve(
	owner model.Owner, cloud inventory.Snapshot, recorded []cluster.LBUName, timing inventory.Timing,
) *model.Note {
	isLost := func(name cluster.LBUName) bool { return cloud.LBUs[name].IsLost() }
	lost := 0
	if !slices.ContainsFunc(owner.Had, isLost) {
		lost = len(lists.Select(recorded, isLost))
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.creating == nil {
		q.creating = sets.New[cluster.OwnerID]()
		q.waiting = sets.New[cluster.OwnerID]()
	}
	q.creating.Delete(owner.ID)
	if note := q.obstacle(owner.ID, cloud, lost, timing); note != nil {
		q.waiting.Insert(owner.ID)
		return note
	}
	q.waiting.Delete(owner.ID)
	q.creating.Insert(owner.ID)
	return nil
}

func (q *lbuQuota) obstacle(
	owner cluster.OwnerID,
	cloud inventory.Snapshot,
	lost int,
	timing inventory.Timing,
) *model.Note {
	const remedy = "so the Service waits for an LBU; delete one, share one, or ask Outscale's support to raise it"
	limit, isKnown := cloud.Quotas.ReadLimit(outscale.QuotaLBUs)
	if isKnown && len(cloud.LBUs)+len(q.creating)+lost >= limit {
		message := fmt.Sprintf("the quota of %s is reached at %d, %s", outscale.QuotaLBUs, limit, remedy)
		return &model.Note{Reason: model.Failed, Message: message}
	}
	// The cloud does not say which quota was met, so one owner's refusal holds back no other.
	refusal := q.refused[owner]
	if refusal == nil {
		return nil
	}
	// Those that were refused try again one at a time, and only if there may be new room.
	mayHaveRoom := len(cloud.LBUs) < q.lbusThen || time.Since(q.refusedAt) >= 2*timing.Period
	if mayHaveRoom && len(q.creating) == 0 && lost == 0 {
		return nil
	}
	message := fmt.Sprintf("cannot create the LBU: %v. The cloud does not say which quota that is. The account has "+
		"%d LBUs, and their listeners, tags and groups have quotas too; osc-ccm status shows what is known of them",
		refusal, len(cloud.LBUs))
	return &model.Note{Reason: model.Failed, Message: message}
}

// release ends a reservation, and returns the owners that may have been turned away for it.
func (q *lbuQuota) release(owner cluster.OwnerID) []cluster.OwnerID {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.creating.Has(owner) {
		return nil
	}
	q.creating.Delete(owner)
	return q.waiting.UnsortedList()
}

// noteCreation records that the cloud has made an LBU, so that it may have room for the next one too.
func (q *lbuQuota) noteCreation(owner cluster.OwnerID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.refused[owner] != nil {
		q.refusedAt = time.Time{}
	}
	delete(q.refused, owner)
}

// noteRefusal records that the cloud has refused an LBU for a quota, while the account had some number of them.
func (q *lbuQuota) noteRefusal(owner cluster.OwnerID, err error, lbus int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.refused == nil {
		q.refused = map[cluster.OwnerID]error{}
	}
	q.refused[owner] = err
	q.refusedAt = time.Now()
	q.lbusThen = lbus
}

// forget drops an owner that needs no LBU any more.
func (q *lbuQuota) forget(owner cluster.OwnerID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting.Delete(owner)
	delete(q.refused, owner)
}

func (q *lbuQuota) hasWaiting() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) > 0
}
