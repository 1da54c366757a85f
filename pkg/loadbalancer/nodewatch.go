package loadbalancer

import (
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// nodeWatch follows the Nodes, and works out the backends once for all Services.
type nodeWatch struct {
	lister    corelisters.NodeLister
	inventory *inventory.Inventory
	changed   func()

	mu sync.Mutex
	// view is valid for vmsVersion, unless stale.
	view       nodeView
	stale      bool
	vmsVersion uint64
	// heardOf has every Node, and neverReady those that joined under this process and have yet to be Ready.
	heardOf, neverReady sets.Set[types.UID]
}

func newNodeWatch(lister corelisters.NodeLister, inv *inventory.Inventory, changed func()) *nodeWatch {
	return &nodeWatch{
		lister: lister, inventory: inv, changed: changed, stale: true,
		view: nodeView{returns: map[types.UID]nodeReturn{}}, heardOf: sets.New[types.UID](), neverReady: sets.New[types.UID](),
	}
}

// current also tells the inventory which VMs to account for.
func (w *nodeWatch) current(cloud inventory.Snapshot) nodeView {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stale || w.vmsVersion != cloud.VMsVersion {
		all := kube.All(w.lister)
		w.inventory.Track(kube.ProviderVMs(all)...)
		w.stale, w.vmsVersion = false, cloud.VMsVersion
		w.view.setNodes(cloud, all)
		w.inventory.Track(slices.Collect(maps.Keys(w.view.nodes))...)
	}
	return w.view
}

// catchUp is for a caller with a handler of its own, which may hear of a change before this watch does.
func (w *nodeWatch) catchUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stale = true
	if slices.ContainsFunc(kube.All(w.lister), func(node *v1.Node) bool { return !w.heardOf.Has(node.UID) }) {
		w.view.changedAt = time.Now()
	}
}

func (w *nodeWatch) update(change func()) {
	w.mu.Lock()
	change()
	w.stale, w.view.changedAt = true, time.Now()
	w.mu.Unlock()
	w.changed()
}

func (w *nodeWatch) noteReturn(uid types.UID, back nodeReturn) {
	w.view.returns = maps.Clone(w.view.returns)
	w.view.returns[uid] = back
}

// OnAdd, OnUpdate and OnDelete implement cache.ResourceEventHandler.
func (w *nodeWatch) OnAdd(object any, atStart bool) {
	node, ok := object.(*v1.Node)
	if !ok {
		return
	}
	w.update(func() {
		w.heardOf.Insert(node.UID)
		if back, ok := earlierReturn(node); ok && atStart {
			w.noteReturn(node.UID, back)
		} else if !kube.IsReady(node) && !atStart {
			w.neverReady.Insert(node.UID)
		}
	})
}

func (w *nodeWatch) OnUpdate(oldObject, object any) {
	old, _ := oldObject.(*v1.Node)
	node, ok := object.(*v1.Node)
	if !ok || old == nil {
		return
	}
	if old.UID != node.UID {
		w.OnDelete(old)
		w.OnAdd(node, false)
		return
	}
	ready := kube.IsReady(node)
	rebooted := old.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID
	if ready == kube.IsReady(old) && !rebooted && eligible(old) == eligible(node) && old.Spec.Unschedulable == node.Spec.Unschedulable &&
		old.Spec.ProviderID == node.Spec.ProviderID && maps.Equal(old.Labels, node.Labels) {
		return
	}
	w.update(func() {
		if ready && (rebooted || !kube.IsReady(old)) && !w.neverReady.Has(node.UID) {
			w.view.lastReturn, w.view.returnedAt = w.view.lastReturn+1, time.Now()
			w.noteReturn(node.UID, nodeReturn{w.view.returnedAt, w.view.lastReturn})
		}
		if ready {
			delete(w.neverReady, node.UID)
		}
	})
}

func (w *nodeWatch) OnDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	w.update(func() {
		if node, ok := object.(*v1.Node); ok {
			delete(w.heardOf, node.UID)
			delete(w.neverReady, node.UID)
			w.view.returns = maps.Clone(w.view.returns)
			delete(w.view.returns, node.UID)
		}
	})
}
