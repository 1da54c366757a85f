package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

//go:generate go tool mockgen -source=vmtracker.go -destination=mock_test.go -package=inventory

type vmReader interface {
	ReadVMs(ctx context.Context, net cluster.NetID) ([]*outscale.VM, error)
	ReadVMsByID(ctx context.Context, ids []cluster.VMID) ([]*outscale.VM, error)
}

// vmTracker reads VMs and decides which are gone. "Gone" deletes a Node for good, so it takes proof:
// a read by id that says terminated, or two absences, AbsenceProof apart, from reads by id that
// did return another VM of the cluster.
type vmTracker struct {
	api      vmReader
	identity cluster.Identity

	mu      sync.Mutex
	tracked map[cluster.VMID]*trackedVM
	latest  vmStatus
	// netIsCertain is set once the Net was given, or shown by Nodes. A clone has the same tags.
	netIsCertain bool
}

type vmStatus struct {
	net         cluster.NetID
	publicCloud bool
	// gone and nodes are replaced, never modified.
	gone, nodes sets.Set[cluster.VMID]
	// movedAt is when Nodes showed that the cluster is in another Net than tags had suggested.
	movedAt time.Time
}

type trackedVM struct {
	until time.Time
	// terminated is final, so such a VM is not asked about again.
	terminated bool
	// seen is set once a read has shown it. Until then, it may be too new for reads that lag.
	seen bool
	// absentSince and absentAt are the first and the latest of an unbroken run of absences.
	absentSince, absentAt time.Time
}

func (vm *trackedVM) isGone() bool {
	absent := vm.absentAt.Sub(vm.absentSince)
	return vm.terminated || !vm.absentSince.IsZero() && absent >= AbsenceProof && (vm.seen || absent >= MaxLag)
}

func newVMTracker(api vmReader, identity cluster.Identity, net cluster.NetID) *vmTracker {
	return &vmTracker{api: api, identity: identity, tracked: map[cluster.VMID]*trackedVM{}, latest: vmStatus{net: net}, netIsCertain: net != ""}
}

func (c *vmTracker) status() vmStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest
}

func (c *vmTracker) track(ids []cluster.VMID, lapse time.Duration) {
	until := time.Now().Add(max(lapse, 2*MaxLag))
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if c.tracked[id] == nil {
			c.tracked[id] = &trackedVM{}
		}
		c.tracked[id].until = until
	}
}

func (c *vmTracker) noteNodes(ids []cluster.VMID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.latest.nodes.HasAll(ids...) {
		c.latest.nodes = c.latest.nodes.Clone().Insert(ids...)
	}
}

// read lists the Net's live VMs, then asks by id for the tracked ones that the list lacks.
func (c *vmTracker) read(ctx context.Context, net cluster.NetID) ([]*outscale.VM, error) {
	vms, err := c.api.ReadVMs(ctx, net)
	if err != nil {
		return nil, err
	}
	vms = slices.DeleteFunc(vms, isTerminated)
	missing, control := c.reconcile(vms, net)

	// One slot of each call is for a control VM.
	for batch := range slices.Chunk(missing, 99) {
		ask := batch
		if control != "" {
			ask = append(slices.Clone(batch), control)
		}
		found, err := c.api.ReadVMsByID(ctx, ask)
		if err != nil {
			return nil, err
		}
		c.noteAnswer(batch, found, control)
		vms = append(vms, slices.DeleteFunc(found, isTerminated)...)
	}
	c.publish(vms)
	return vms, nil
}

func isTerminated(vm *outscale.VM) bool { return vm.State == outscale.VMTerminated }

// reconcile returns the tracked VMs that a list lacks, and a VM that proves an answer to be about our account.
func (c *vmTracker) reconcile(listed []*outscale.VM, net cluster.NetID) (missing []cluster.VMID, control cluster.VMID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.tracked, func(_ cluster.VMID, i *trackedVM) bool { return now.After(i.until) })
	present := sets.New[cluster.VMID]()
	for _, vm := range listed {
		present.Insert(vm.ID)
		if control == "" && (net != "" || c.inCluster(vm)) {
			control = vm.ID
		}
	}
	for id, i := range c.tracked {
		if present.Has(id) {
			i.seen, i.absentSince = true, time.Time{}
		} else if !i.terminated {
			missing = append(missing, id)
		}
	}
	slices.Sort(missing)
	return missing, control
}

func (c *vmTracker) inCluster(vm *outscale.VM) bool {
	return c.tracked[vm.ID] != nil || Snapshot{Cluster: c.identity}.InCluster(vm)
}

func (c *vmTracker) noteAnswer(asked []cluster.VMID, found []*outscale.VM, control cluster.VMID) {
	byID := map[cluster.VMID]*outscale.VM{}
	for _, vm := range found {
		byID[vm.ID] = vm
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range asked {
		switch i, vm := c.tracked[id], byID[id]; {
		case vm != nil:
			i.seen, i.terminated, i.absentSince, i.absentAt = true, isTerminated(vm), time.Time{}, time.Time{}
		case byID[control] == nil:
			// The answer proves nothing.
		case i.absentSince.IsZero():
			i.absentSince = time.Now()
		default:
			i.absentAt = time.Now()
		}
	}
}

// publish records which VMs are gone and, until that is certain, which Net most of the cluster is in.
func (c *vmTracker) publish(vms []*outscale.VM) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest.gone = sets.New[cluster.VMID]()
	for id, i := range c.tracked {
		if i.isGone() {
			c.latest.gone.Insert(id)
		}
	}
	c.latest.nodes = c.latest.nodes.Intersection(sets.KeySet(c.tracked))
	if c.netIsCertain {
		return
	}
	members := lists.Select(vms, func(vm *outscale.VM) bool { return c.latest.nodes.Has(vm.ID) })
	byNodes := len(members) > 0
	if !byNodes && c.latest.net == "" {
		members = lists.Select(vms, c.inCluster)
	}
	counts := map[cluster.NetID]int{}
	for _, vm := range members {
		counts[vm.Net]++
	}
	if len(counts) > 0 {
		net := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b cluster.NetID) int { return counts[a] - counts[b] })
		if c.latest.net != "" && c.latest.net != net {
			c.latest.movedAt = time.Now()
		}
		c.latest.net, c.latest.publicCloud, c.netIsCertain = net, net == "", byNodes && net != ""
	}
}
