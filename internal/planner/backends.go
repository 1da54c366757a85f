package planner

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Backends are the VMs that belong behind a balancer, whatever their health. They are sorted out once against a
// snapshot's VMs, and balancers with the same nodes share them.
type Backends struct {
	// IDs are sorted.
	IDs []cluster.VMID
	// Digest covers IDs. It is stored, so its method must stay.
	Digest string
	// NoNodes is set if the cluster has no Node at all, which is no operator's choice.
	NoNodes bool

	// nodes also has those that are left out of IDs for being cordoned.
	nodes map[cluster.VMID]Node
	// endpoints is set, by node name, under the Local policy.
	endpoints map[string]int
	// sets has the VMs that the snapshot shows, and unlisted the others.
	sets               []*nodeSet
	unlisted, cordoned []cluster.VMID
}

// Node is what the cluster says of a backend.
type Node struct {
	Name string
	// ReadySince is zero unless the node is Ready, and CordonedAt unless it is cordoned.
	ReadySince, CordonedAt time.Time
	// Returned is set if it has been Ready before, and so may have been linked while it was away.
	Returned bool
}

// nodeSet is the backends that are in one Net and carry the same groups, and so need the same rules.
type nodeSet struct {
	net    cluster.NetID
	groups []cluster.GroupID
	vms    []cluster.VMID
}

// NewBackends sorts nodes by their Net and their groups.
func NewBackends(cloud inventory.Snapshot, nodes map[cluster.VMID]Node) *Backends {
	b := &Backends{nodes: nodes}
	b.setIDs(slices.Sorted(maps.Keys(nodes)))
	for _, id := range b.IDs {
		if !nodes[id].CordonedAt.IsZero() {
			b.cordoned = append(b.cordoned, id)
		}
		vm := cloud.VMs[id]
		if vm == nil {
			b.unlisted = append(b.unlisted, id)
			continue
		}
		set := b.setOf(vm)
		if set == nil {
			set = &nodeSet{net: vm.Net, groups: vm.Groups}
			b.sets = append(b.sets, set)
		}
		set.vms = append(set.vms, id)
	}
	slices.SortFunc(b.sets, func(x, y *nodeSet) int { return slices.Compare(x.groups, y.groups) })
	return b
}

func (b *Backends) setIDs(ids []cluster.VMID) {
	b.IDs, b.Digest = ids, fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(strings.Join(cluster.Strings(ids), ""))))
}

func (b *Backends) setOf(vm *outscale.VM) *nodeSet {
	for _, set := range b.sets {
		if set.net == vm.Net && slices.Equal(set.groups, vm.Groups) {
			return set
		}
	}
	return nil
}

// Name returns the name of a VM's node, or else its id.
func (b *Backends) Name(vm cluster.VMID) string { return cmp.Or(b.nodes[vm].Name, string(vm)) }

// Has reports whether a VM is among the backends.
func (b *Backends) Has(vm cluster.VMID) bool {
	_, ok := slices.BinarySearch(b.IDs, vm)
	return ok
}

// compareSorted returns what only the first list has, and what only the second has.
func compareSorted(a, b []cluster.VMID) (onlyA, onlyB []cluster.VMID) {
	for len(a)+len(b) > 0 {
		switch {
		case len(a) > 0 && len(b) > 0 && a[0] == b[0]:
			a, b = a[1:], b[1:]
		case len(b) == 0 || len(a) > 0 && a[0] < b[0]:
			onlyA, a = append(onlyA, a[0]), a[1:]
		default:
			onlyB, b = append(onlyB, b[0]), b[1:]
		}
	}
	return onlyA, onlyB
}

// reachableSets returns the backends in the LBUs' Net, and names the others.
func (p *planner) reachableSets() (sets []*nodeSet) {
	backends := p.want.Backends
	if backends.NoNodes && slices.ContainsFunc(p.LBUs, func(l *outscale.LBU) bool { return slices.ContainsFunc(l.Backends, p.isRunning) }) {
		p.note(Unavailable, "the cluster has no Node left while their VMs still run, so the LBU keeps its backends; restart the kubelets to register them again")
	} else if len(backends.IDs) == 0 {
		p.note(Unavailable, "no Node is left for the LBU; check the Nodes' labels and the annotation osc-load-balancer-target-node-labels")
	}
	if len(backends.unlisted) > 0 {
		p.note(NodeSkipped, "the API does not list the VM of node %s, so it cannot be linked; check the Node's provider id",
			cluster.Join(lists.Map(backends.unlisted, backends.Name)))
	}
	for _, set := range backends.sets {
		if set.net == p.net() {
			sets = append(sets, set)
		} else {
			p.note(NodeSkipped, "node %s is outside Net %s, where an LBU cannot reach it; label it node.kubernetes.io/exclude-from-external-load-balancers",
				cluster.Join(lists.Map(set.vms, backends.Name)), p.net())
		}
	}
	return sets
}

// planBackends links before it unlinks, and links a VM only once its rules are there. The first backends of an LBU
// also wait for the PROXY header, without which they would fail every request.
// A VM that is not running stays linked, and is not offered anew because the cloud may refuse it.
func (p *planner) planBackends(t *target, rules nodeRules, proxied []change.StepID) (unlinked []change.StepID) {
	name, backends := t.lbu.Name, p.want.Backends
	missing, foreign := compareSorted(backends.IDs, t.lbu.Backends)
	isEmpty := len(t.lbu.Backends) == 0
	if !isEmpty {
		proxied = nil
	}
	proxyUnknown := isEmpty && p.want.wantsProxy() && p.detailsOf(t).ProxyPorts == nil
	var linked []change.StepID
	for _, id := range missing {
		it, vm := item{BackendSet, string(id)}, p.cloud.VMs[id]
		if vm == nil || vm.Net != p.net() || vm.State != outscale.VMRunning || proxyUnknown {
			p.postpone(it)
			continue
		}
		why, needs := fmt.Sprintf("LBU %s lacks node %s", name, backends.Name(id)), slices.Concat(t.exists, proxied, rules.bySet[backends.setOf(vm)])
		linked = append(linked, p.add(it, change.Link{LBU: name, VM: id}, why, needs...)...)
	}
	// A node that cannot be linked must not keep retired ones in, unless they are all that is left.
	if len(foreign) < len(t.lbu.Backends) {
		linked = nil
	}
	return p.planUnlinks(t, foreign, linked)
}

func (p *planner) planUnlinks(t *target, foreign []cluster.VMID, needs []change.StepID) (unlinked []change.StepID) {
	name, backends, drained := t.lbu.Name, p.want.Backends, false
	for _, id := range foreign {
		it, unlink := item{BackendSet, string(id)}, change.Unlink{LBU: name, VM: id}
		why := fmt.Sprintf("LBU %s sends traffic to %s, which is not one of the Service's nodes", name, id)
		node, cordoned := backends.nodes[id]
		if cordoned {
			why, p.History.edits[it] = fmt.Sprintf("node %s is cordoned", node.Name), true
		}
		// The link of a VM that is gone is no damage. A hold keeps it in silence, since reads may only lack a new VM.
		if p.cloud.VMs[id] == nil && p.isRepair(unlink, it) {
			if p.want.HeldBy != "" {
				continue
			}
			p.History.edits[it] = true
		}
		if cordoned && !p.othersAreUp(t.lbu, node.CordonedAt) || backends.NoNodes && p.isRunning(id) {
			p.postpone(it)
			continue
		}
		if !drained && p.isRunning(id) && (p.want.HeldBy == "" || !p.isRepair(unlink, it)) {
			drained = true
			p.planDraining(t)
		}
		unlinked = append(unlinked, p.add(it, unlink, why, needs...)...)
	}
	return unlinked
}

func (p *planner) isLinked(id cluster.VMID) bool { return outscale.IsLinked(p.LBUs, id) }

func (p *planner) isRunning(id cluster.VMID) bool {
	return p.cloud.VMs[id] != nil && p.cloud.VMs[id].State == outscale.VMRunning
}
