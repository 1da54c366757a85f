package loadbalancer

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// ownerQueue has the owners that need a reconcile, and never hands one owner to two workers at once.
//
// An edit or a deletion of a Service goes ahead of routine work. That is all other work, such as what Nodes and sweeps
// queue. Routine work gets only some of the workers, because each may wait long for the rate limit.
type ownerQueue struct {
	workqueue.TypedDelayingInterface[cluster.OwnerID]
	order *editsFirst
}

// newOwnerQueue starts goroutines that only ShutDown stops.
func newOwnerQueue() *ownerQueue {
	const name = "osc_load_balancer"
	order := &editsFirst{
		edited:         sets.New[cluster.OwnerID](),
		runningEdits:   sets.New[cluster.OwnerID](),
		runningRoutine: sets.New[cluster.OwnerID](),
		changed:        make(chan struct{}, 1),
	}
	ordered := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[cluster.OwnerID]{Name: name, Queue: order})
	config := workqueue.TypedDelayingQueueConfig[cluster.OwnerID]{Name: name, Queue: ordered}
	return &ownerQueue{TypedDelayingInterface: workqueue.NewTypedDelayingQueueWithConfig(config), order: order}
}

// next waits for an owner that may start, and returns it. Only one goroutine may call it. Routine work gets the given
// number of workers, and as many again are kept for edits.
func (q *ownerQueue) next(workers int) (owner cluster.OwnerID, isShutDown bool) {
	for !q.order.hasFreeWorker(workers) {
		<-q.order.changed
	}
	return q.Get()
}

// addEdit queues an owner ahead of routine work.
func (q *ownerQueue) addEdit(owner cluster.OwnerID) { q.addEditAfter(owner, 0) }

// addEditAfter is addEdit with a delay. If the owner is queued earlier for another reason, that counts as the edit.
func (q *ownerQueue) addEditAfter(owner cluster.OwnerID, delay time.Duration) {
	q.order.mu.Lock()
	q.order.edited.Insert(owner)
	q.order.mu.Unlock()
	q.AddAfter(owner, delay)
}

// hasEdit reports whether the running reconcile of an owner is for an edit, or an edit waits for it to end.
func (q *ownerQueue) hasEdit(owner cluster.OwnerID) bool {
	q.order.mu.Lock()
	defer q.order.mu.Unlock()
	return q.order.runningEdits.Has(owner) || q.order.edited.Has(owner)
}

// Done ends the reconcile of an owner, and frees its worker.
func (q *ownerQueue) Done(owner cluster.OwnerID) {
	q.order.mu.Lock()
	q.order.runningEdits.Delete(owner)
	q.order.runningRoutine.Delete(owner)
	q.order.mu.Unlock()
	q.TypedDelayingInterface.Done(owner)
	q.order.signalChange()
}

// editsFirst is the storage of an ownerQueue. It implements workqueue.Queue.
type editsFirst struct {
	mu sync.Mutex
	// edited has the owners with an edit that no worker has taken yet.
	edited sets.Set[cluster.OwnerID]
	// edits and routine have the owners that wait for a worker, in the order of arrival.
	edits, routine               []cluster.OwnerID
	runningEdits, runningRoutine sets.Set[cluster.OwnerID]
	// changed has a value when hasFreeWorker may have become true.
	changed chan struct{}
}

func (o *editsFirst) Push(owner cluster.OwnerID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.edited.Has(owner) {
		o.edits = append(o.edits, owner)
		o.signalChange()
	} else {
		o.routine = append(o.routine, owner)
	}
}

// Touch moves an owner ahead if it was edited while it waited.
func (o *editsFirst) Touch(owner cluster.OwnerID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.edited.Has(owner) {
		return
	}
	if i := slices.Index(o.routine, owner); i >= 0 {
		o.routine = slices.Delete(o.routine, i, i+1)
		o.edits = append(o.edits, owner)
		o.signalChange()
	}
}

func (o *editsFirst) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.edits) + len(o.routine)
}

func (o *editsFirst) Pop() cluster.OwnerID {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.edits) > 0 {
		owner := o.edits[0]
		o.edits = o.edits[1:]
		o.edited.Delete(owner)
		o.runningEdits.Insert(owner)
		return owner
	}
	owner := o.routine[0]
	o.routine = o.routine[1:]
	o.runningRoutine.Insert(owner)
	return owner
}

// hasFreeWorker reports whether the owner that Pop would return may start.
func (o *editsFirst) hasFreeWorker(workers int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.runningEdits.Len()+o.runningRoutine.Len() >= 2*workers {
		return false
	}
	return len(o.edits) > 0 || o.runningRoutine.Len() < workers
}

func (o *editsFirst) signalChange() {
	select {
	case o.changed <- struct{}{}:
	default:
	}
}
