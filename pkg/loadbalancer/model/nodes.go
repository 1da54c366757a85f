package model

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Node is what the cluster says of a VM that can be a backend.
type Node struct {
	Name   string
	Labels labels.Set
	// ReadySince is when this process first saw the Node Ready. It is zero unless the Node is Ready.
	ReadySince time.Time
	// LeavingSince is when this process first saw that the Node is leaving. It is zero unless the Node is leaving.
	LeavingSince time.Time
	// IsBeingRemoved is true if it is leaving for good. kube-proxy may then fail its own health check.
	IsBeingRemoved bool
	// ReturnedAt is when the Node last came back from a reboot or from being NotReady. It is zero if it never has.
	ReturnedAt time.Time
	// SawReturn is true if this process saw that return, and did not infer it from the Node's status.
	SawReturn bool
}

// IsReady reports whether the Node is Ready.
func (n Node) IsReady() bool { return !n.ReadySince.IsZero() }

// IsLeaving reports whether the Node is about to be switched off, and should be unlinked before that.
func (n Node) IsLeaving() bool { return !n.LeavingSince.IsZero() }

// Nodes are the Nodes that belong behind load balancers, whatever their health, at one moment.
// All balancers share them, so they may not be changed.
type Nodes struct {
	ByVM map[cluster.VMID]Node
	VMs  inventory.Set[cluster.VMID, outscale.VM]
	// NoneAtAll is true if the cluster has no Node, not even an excluded one. No operator chooses that.
	NoneAtAll bool
	// AheadOfCloud is true if the last read of VMs lacks that of a Node, or shows it stopped while the Node is Ready.
	AheadOfCloud bool
	// ChangedAt is when any Node last changed, and ReturnedAt when this process last saw one come back.
	ChangedAt, ReturnedAt time.Time

	// selected lets the balancers with one selector share their backends, which on a large cluster are big.
	selected sync.Map
}

// Select returns the nodes that a selector chooses.
func (n *Nodes) Select(selector labels.Selector) *Backends {
	backends, _ := n.selected.LoadOrStore(selector.String(), sync.OnceValue(func() *Backends {
		return n.Where(func(_ cluster.VMID, node Node) bool { return selector.Matches(node.Labels) })
	}))
	return backends.(func() *Backends)()
}

// Where returns the nodes that match.
func (n *Nodes) Where(match func(cluster.VMID, Node) bool) *Backends {
	chosen := map[cluster.VMID]Node{}
	for id, node := range n.ByVM {
		if match(id, node) {
			chosen[id] = node
		}
	}
	backends := NewBackends(n.VMs, chosen)
	backends.NoNodes = n.NoneAtAll
	return backends
}

// Backends are the VMs that belong behind one balancer. They may not be changed.
type Backends struct {
	// IDs are the VMs to link, sorted.
	IDs []cluster.VMID
	// Digest covers the IDs. It is stored in a condition, so its method must stay.
	Digest string
	// NoNodes is true if the cluster has no Node at all.
	NoNodes bool

	// The other fields also cover the leaving nodes that Without has taken out of the IDs.
	Nodes   map[cluster.VMID]Node
	Leaving []cluster.VMID
	// Pools has the VMs that the API lists, and Unlisted the others.
	Pools    []*Pool
	Unlisted []cluster.VMID
}

// Pool is the backends that are in one Net and have the same security groups, and so need the same rules.
type Pool struct {
	Net    cluster.NetID
	Groups []cluster.GroupID
	VMs    []cluster.VMID
}

// NewBackends sorts nodes into pools.
func NewBackends(vms inventory.Set[cluster.VMID, outscale.VM], nodes map[cluster.VMID]Node) *Backends {
	b := &Backends{Nodes: nodes}
	b.setIDs(slices.Sorted(maps.Keys(nodes)))
	for _, id := range b.IDs {
		if nodes[id].IsLeaving() {
			b.Leaving = append(b.Leaving, id)
		}
		vm := vms[id]
		if vm == nil {
			b.Unlisted = append(b.Unlisted, id)
			continue
		}
		pool := b.PoolOf(vm)
		if pool == nil {
			pool = &Pool{Net: vm.Net, Groups: vm.Groups}
			b.Pools = append(b.Pools, pool)
		}
		pool.VMs = append(pool.VMs, id)
	}
	slices.SortFunc(b.Pools, func(x, y *Pool) int { return slices.Compare(x.Groups, y.Groups) })
	return b
}

func (b *Backends) setIDs(ids []cluster.VMID) {
	hash := crc32.NewIEEE()
	for _, id := range ids {
		hash.Write([]byte(id))
	}
	b.IDs = ids
	b.Digest = fmt.Sprintf("%08x", hash.Sum32())
}

// Without returns backends that do not link some VMs, which must be sorted. The rules for those VMs stay.
func (b *Backends) Without(vms []cluster.VMID) *Backends {
	rest := *b
	others, _ := CompareSorted(b.IDs, vms)
	rest.setIDs(others)
	return &rest
}

// PoolOf returns the pool that a VM belongs in, or nil.
func (b *Backends) PoolOf(vm *outscale.VM) *Pool {
	for _, pool := range b.Pools {
		if pool.Net == vm.Net && slices.Equal(pool.Groups, vm.Groups) {
			return pool
		}
	}
	return nil
}

// Name returns the name of a VM's Node, or else the VM's id.
func (b *Backends) Name(vm cluster.VMID) string { return cmp.Or(b.Nodes[vm].Name, string(vm)) }

// ShouldBeUnlinked reports whether a VM is not to be linked only because its Node is leaving.
func (b *Backends) ShouldBeUnlinked(vm cluster.VMID) bool {
	return b.Nodes[vm].IsLeaving() && !b.Has(vm)
}

// Has reports whether a VM is to be linked.
func (b *Backends) Has(vm cluster.VMID) bool {
	_, found := slices.BinarySearch(b.IDs, vm)
	return found
}

// CompareSorted returns what only the first of two sorted lists has, and what only the second has.
func CompareSorted(a, b []cluster.VMID) (onlyA, onlyB []cluster.VMID) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] == b[0]:
			a = a[1:]
			b = b[1:]
		case a[0] < b[0]:
			onlyA = append(onlyA, a[0])
			a = a[1:]
		default:
			onlyB = append(onlyB, b[0])
			b = b[1:]
		}
	}
	return append(onlyA, a...), append(onlyB, b...)
}

// Endpoints is the number of a Service's ready endpoints on each node, by node name. It is nil if that is unknown.
type Endpoints map[string]int

// AreNone reports whether the Service is known to have no ready endpoint.
func (e Endpoints) AreNone() bool { return e != nil && len(e) == 0 }

// AreServedBy reports whether a node that works would pass the Service's health check.
func (e Endpoints) AreServedBy(node string, local bool) bool {
	if local {
		return e[node] > 0
	}
	return !e.AreNone()
}
