package loadbalancer

import (
	"cmp"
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
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// nodeWatch follows the Nodes, and works out the backends once for all Services.
// It implements cache.ResourceEventHandler.
type nodeWatch struct {
	lister  corelisters.NodeLister
	inv     *inventory.Inventory
	options Options
	changed func()

	mu        sync.Mutex
	history   map[types.UID]build.NodeHistory
	changedAt time.Time
	// neverReady has the Nodes that joined under this process and have yet to be Ready.
	neverReady sets.Set[types.UID]
	// nodes is nil after a change. Otherwise it holds for one version of the VMs.
	nodes      *model.Nodes
	vmsVersion uint64
}

func newNodeWatch(lister corelisters.NodeLister, inv *inventory.Inventory, options Options, changed func()) *nodeWatch {
	return &nodeWatch{
		lister:     lister,
		inv:        inv,
		options:    options,
		changed:    changed,
		history:    map[types.UID]build.NodeHistory{},
		neverReady: sets.New[types.UID](),
	}
}

// current returns the Nodes as backends. It also tells the inventory which VMs to account for.
func (w *nodeWatch) current(cloud inventory.Snapshot) *model.Nodes {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes == nil || w.vmsVersion != cloud.VMsVersion {
		all := kube.All(w.lister)
		w.nodes = build.Nodes(all, w.history, w.options, cloud, time.Now())
		w.nodes.ChangedAt = w.changedAt
		w.vmsVersion = cloud.VMsVersion
		trackVMs(w.inv, all, w.nodes)
	}
	return w.nodes
}

// trackVMs has the inventory account for the VMs of Nodes, whether their provider id or their name tells which.
func trackVMs(inv *inventory.Inventory, all []*v1.Node, nodes *model.Nodes) {
	inv.Track(kube.ProviderVMs(all)...)
	inv.Track(slices.Collect(maps.Keys(nodes.ByVM))...)
}

func (w *nodeWatch) update(edit func()) {
	w.mu.Lock()
	edit()
	w.nodes = nil
	w.changedAt = time.Now()
	w.mu.Unlock()
	w.changed()
}

func (w *nodeWatch) OnAdd(object any, isInFirstList bool) {
	node := object.(*v1.Node)
	w.update(func() {
		w.history[node.UID] = w.withStates(build.NodeHistory{SawJoin: !isInFirstList}, node)
		if !isInFirstList && !kube.IsReady(node) {
			w.neverReady.Insert(node.UID)
		}
	})
}

func (w *nodeWatch) OnUpdate(oldObject, object any) {
	old := oldObject.(*v1.Node)
	node := object.(*v1.Node)
	if old.UID != node.UID {
		w.OnDelete(old)
		w.OnAdd(node, false)
		return
	}
	rebooted := old.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID
	if !rebooted && !w.differAsBackends(old, node) {
		return
	}
	w.update(func() {
		history := w.withStates(w.history[node.UID], node)
		cameUp := kube.IsReady(node) && (rebooted || !kube.IsReady(old))
		if cameUp && !w.neverReady.Has(node.UID) {
			history.ReturnedAt = time.Now()
			history.ReadySince = history.ReturnedAt
			// The cloud may have unlinked the VM while it was stopped.
			w.inv.Invalidate(inventory.LBUs)
		}
		if cameUp {
			w.neverReady.Delete(node.UID)
		}
		w.history[node.UID] = history
	})
}

func (w *nodeWatch) OnDelete(object any) {
	node := unwrapTombstone(object).(*v1.Node)
	w.update(func() {
		delete(w.history, node.UID)
		w.neverReady.Delete(node.UID)
	})
}

func (w *nodeWatch) differAsBackends(a, b *v1.Node) bool {
	return kube.IsReady(a) != kube.IsReady(b) ||
		build.IsEligible(a) != build.IsEligible(b) ||
		w.options.TakesOut(a) != w.options.TakesOut(b) ||
		kube.IsBeingRemoved(a) != kube.IsBeingRemoved(b) ||
		a.Spec.ProviderID != b.Spec.ProviderID ||
		!maps.Equal(a.Labels, b.Labels)
}

// withStates notes since when a Node is leaving, and since when it is Ready.
func (w *nodeWatch) withStates(history build.NodeHistory, node *v1.Node) build.NodeHistory {
	history.LeavingSince = trueSince(history.LeavingSince, w.options.TakesOut(node))
	history.ReadySince = trueSince(history.ReadySince, kube.IsReady(node))
	return history
}

// trueSince updates the time since which something has been true. That is the zero time while it is false.
func trueSince(since time.Time, isTrue bool) time.Time {
	if !isTrue {
		return time.Time{}
	}
	return cmp.Or(since, time.Now())
}

// unwrapTombstone returns the object of a deletion, also of one that the watch has missed.
func unwrapTombstone(object any) any {
	if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
		return tombstone.Obj
	}
	return object
}
