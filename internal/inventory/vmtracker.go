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

// maxIDsPerCall leaves room for the control VM in a call that takes 100 ids.
const maxIDsPerCall = 99

// vmTracker reads VMs and decides which are gone. The Node of a VM that is gone is deleted for good, so that takes
// proof. Either a read by id says that the VM is terminated, or two reads by id, AbsenceProof apart, lack the VM.
//
// Each of those reads also asks for a control VM, which is known to exist. An answer without it proves nothing.
type vmTracker struct {
	api      vmReader
	identity cluster.Identity

	mu      sync.Mutex
	tracked map[cluster.VMID]*trackedVM
	latest  vmStatus
	// netIsCertain is set once the Net was given, or shown by Nodes. Tags are not enough, because a copy of this
	// cluster in another Net has the same tags.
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
	// until is when the tracking ends.
	until time.Time
	// terminated is final, so such a VM is not asked about again.
	terminated bool
	// seen is set once a read has shown it. Until then, it may be too new for reads that lag.
	seen bool
	// absentSince and absentAt are the first and the latest of an unbroken run of absences.
	absentSince, absentAt time.Time
}

func (vm *trackedVM) isGone() bool {
	if vm.terminated {
		return true
	}
	if vm.absentSince.IsZero() {
		return false
	}
	absentFor := vm.absentAt.Sub(vm.absentSince)
	if !vm.seen && absentFor < MaxLag {
		return false
	}
	return absentFor >= AbsenceProof
}

func newVMTracker(api vmReader, identity cluster.Identity, net cluster.NetID) *vmTracker {
	return &vmTracker{
		api:          api,
		identity:     identity,
		tracked:      map[cluster.VMID]*trackedVM{},
		latest:       vmStatus{net: net},
		netIsCertain: net != "",
	}
}

func (t *vmTracker) status() vmStatus {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest
}

func (t *vmTracker) track(ids []cluster.VMID, duration time.Duration) {
	until := time.Now().Add(max(duration, 2*MaxLag))
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if t.tracked[id] == nil {
			t.tracked[id] = &trackedVM{}
		}
		t.tracked[id].until = until
	}
}

func (t *vmTracker) noteNodes(ids []cluster.VMID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.latest.nodes.HasAll(ids...) {
		t.latest.nodes = t.latest.nodes.Clone().Insert(ids...)
	}
}

// read lists the Net's live VMs, then asks by id for the tracked ones that the list lacks.
func (t *vmTracker) read(ctx context.Context, net cluster.NetID) ([]*outscale.VM, error) {
	vms, err := t.api.ReadVMs(ctx, net)
	if err != nil {
		return nil, err
	}
	vms = slices.DeleteFunc(vms, isTerminated)
	missing, control := t.noteListed(vms, net)

	for batch := range slices.Chunk(missing, maxIDsPerCall) {
		ask := batch
		if control != "" {
			ask = append(slices.Clone(batch), control)
		}
		found, err := t.api.ReadVMsByID(ctx, ask)
		if err != nil {
			return nil, err
		}
		t.noteAnswer(batch, found, control)
		vms = append(vms, slices.DeleteFunc(found, isTerminated)...)
	}
	t.publish(vms)
	return vms, nil
}

func isTerminated(vm *outscale.VM) bool { return vm.State == outscale.VMTerminated }

// noteListed returns the tracked VMs that a list lacks, and a control VM if the list has one.
func (t *vmTracker) noteListed(
	listed []*outscale.VM,
	net cluster.NetID,
) (missing []cluster.VMID, control cluster.VMID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(t.tracked, func(_ cluster.VMID, vm *trackedVM) bool { return now.After(vm.until) })
	present := sets.New[cluster.VMID]()
	for _, vm := range listed {
		present.Insert(vm.ID)
		if control == "" && (net != "" || t.inCluster(vm)) {
			control = vm.ID
		}
	}
	for id, tracked := range t.tracked {
		if present.Has(id) {
			tracked.notePresent()
		} else if !tracked.terminated {
			missing = append(missing, id)
		}
	}
	slices.Sort(missing)
	return missing, control
}

func (vm *trackedVM) notePresent() {
	vm.seen = true
	vm.absentSince = time.Time{}
	vm.absentAt = time.Time{}
}

func (t *vmTracker) inCluster(vm *outscale.VM) bool {
	return t.tracked[vm.ID] != nil || t.identity.Owns(vm.Tags)
}

func (t *vmTracker) noteAnswer(asked []cluster.VMID, found []*outscale.VM, control cluster.VMID) {
	byID := setOf(found, func(vm *outscale.VM) cluster.VMID { return vm.ID })
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range asked {
		tracked := t.tracked[id]
		switch {
		case byID[id] != nil:
			tracked.notePresent()
			tracked.terminated = isTerminated(byID[id])
		case byID[control] == nil:
			// The answer lacks a VM that exists, so it proves nothing.
		case tracked.absentSince.IsZero():
			tracked.absentSince = time.Now()
		default:
			tracked.absentAt = time.Now()
		}
	}
}

// publish records which VMs are gone, and which Net the cluster is in.
func (t *vmTracker) publish(vms []*outscale.VM) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest.gone = sets.New[cluster.VMID]()
	for id, tracked := range t.tracked {
		if tracked.isGone() {
			t.latest.gone.Insert(id)
		}
	}
	t.latest.nodes = t.latest.nodes.Intersection(sets.KeySet(t.tracked))
	if !t.netIsCertain {
		t.findNet(vms)
	}
}

// findNet takes the Net that most VMs of Nodes are in. Until a Node is known, it goes by the cluster's tags.
func (t *vmTracker) findNet(vms []*outscale.VM) {
	members := lists.Select(vms, func(vm *outscale.VM) bool { return t.latest.nodes.Has(vm.ID) })
	shownByNodes := len(members) > 0
	if !shownByNodes && t.latest.net == "" {
		members = lists.Select(vms, t.inCluster)
	}
	if len(members) == 0 {
		return
	}

	net := mostCommonNet(members)
	if t.latest.net != "" && t.latest.net != net {
		t.latest.movedAt = time.Now()
	}
	t.latest.net = net
	t.latest.publicCloud = net == ""
	t.netIsCertain = shownByNodes && net != ""
}

func mostCommonNet(vms []*outscale.VM) cluster.NetID {
	counts := map[cluster.NetID]int{}
	for _, vm := range vms {
		counts[vm.Net]++
	}
	// The order settles a tie the same way each time.
	nets := slices.Sorted(maps.Keys(counts))
	return slices.MaxFunc(nets, func(a, b cluster.NetID) int { return counts[a] - counts[b] })
}
