package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

var (
	// errWaiting marks a problem that the next reads may well end.
	errWaiting = errors.New("waiting for the Outscale API")
	// errVMGone marks a Node whose VM is proven to be deleted.
	errVMGone = errors.New("is gone")
)

// actual is what is known of the cloud.
type actual struct {
	inventory.Snapshot
	// routes are those that lie wholly inside the cluster CIDR. No other route is ever ours.
	routes []tableRoute
	// members are the VMs of the cluster.
	members sets.Set[cluster.VMID]
	// knownMembers also has the VMs that were members earlier, for as long as a route names them.
	knownMembers sets.Set[cluster.VMID]
	// vmOfNIC has the VM on which each NIC was last seen.
	vmOfNIC map[cluster.NICID]cluster.VMID
	// deadRoutes name no VM, and have led nowhere for long enough to prove that their target is gone.
	deadRoutes sets.Set[tableRoute]
	// nicErr is why the NICs could not be read.
	nicErr error
	// nodeJustDeleted is true while it is too early to tell whether any Node will be left.
	nodeJustDeleted bool
}

// tableRoute is a route and the table that has it.
type tableRoute struct {
	table cluster.RouteTableID
	outscale.Route
}

// newActual returns what one snapshot shows, without the evidence of earlier reads.
func newActual(cloud inventory.Snapshot, d desired) actual {
	a := actual{Snapshot: cloud, routes: routesInside(cloud, d.clusterCIDR), members: sets.New[cluster.VMID]()}
	for id, vm := range cloud.VMs {
		if cloud.InCluster(vm) {
			a.members.Insert(id)
		}
	}
	for _, node := range d.nodes {
		if vm, err := a.vmOfNode(node.Node); err == nil {
			a.members.Insert(vm.ID)
		}
	}
	return a
}

func routesInside(cloud inventory.Snapshot, clusterCIDR netip.Prefix) []tableRoute {
	var routes []tableRoute
	for _, table := range cloud.RouteTables.Sorted() {
		if cloud.Net != "" && table.Net != cloud.Net {
			continue
		}
		for _, route := range table.Routes {
			if network.Covers(clusterCIDR, route.Destination) {
				routes = append(routes, tableRoute{table.ID, route})
			}
		}
	}
	return routes
}

// vmOfNode returns a Node's VM if a route can lead to it, or else the reason why none can.
func (a actual) vmOfNode(node *v1.Node) (*outscale.VM, error) {
	id, err := kube.VMID(a.Snapshot, node)
	vm := a.VMs[id]
	switch {
	case err != nil:
		return nil, err
	case a.Gone.Has(id):
		return nil, fmt.Errorf("its VM %s %w", id, errVMGone)
	case vm == nil || len(vm.NICs) == 0:
		return nil, fmt.Errorf("%w to show VM %s and its NIC", errWaiting, id)
	case vm.Net != a.Net:
		return nil, fmt.Errorf("its VM %s is outside the cluster's Net, %s", id, a.Net)
	default:
		return vm, nil
	}
}

// vmOfRoute returns the VM that a route leads to or last led to, or "" if that is not known.
func (a actual) vmOfRoute(route tableRoute) cluster.VMID {
	return cmp.Or(route.VM, a.vmOfNIC[route.NIC])
}

// observer reads what the routes depend on. It also remembers what one read cannot show: the API calls a dead route
// active, and may stop naming the VM of a route, even if that VM is only stopped.
type observer struct {
	inv *inventory.Inventory
	// clusterIsGone is set by the cleanup of a cluster with no running VM. One read then proves that a route is dead.
	clusterIsGone bool
	// nodeDeletedAt is when a Node was last deleted. Unlike the other fields, it is set by the watch.
	nodeDeletedAt atomic.Pointer[time.Time]

	// readAt is the end of the last read.
	readAt       time.Time
	vmOfNIC      map[cluster.NICID]cluster.VMID
	knownMembers sets.Set[cluster.VMID]
	// missingVMs were not listed at the last read, and have been asked for by id.
	missingVMs sets.Set[cluster.VMID]
	// danglingSince says since when each route has led nowhere.
	danglingSince map[tableRoute]time.Time
	nicErr        error
}

// actual returns what is known, with our own writes since the last read. It makes no call.
func (o *observer) actual(d desired) actual {
	a := newActual(o.inv.Snapshot(), d)
	a.vmOfNIC = o.vmOfNIC
	a.knownMembers = o.knownMembers
	a.nicErr = o.nicErr
	if deletedAt := o.nodeDeletedAt.Load(); deletedAt != nil {
		a.nodeJustDeleted = o.readAt.Sub(*deletedAt) < o.deletionWindow()
	}
	a.deadRoutes = sets.New[tableRoute]()
	for route, since := range o.danglingSince {
		if o.clusterIsGone || o.readAt.Sub(since) >= inventory.AbsenceProof {
			a.deadRoutes.Insert(route)
		}
	}
	return a
}

// deletionWindow is how long after a Node's deletion more may follow, as when all Nodes are deleted one by one.
func (o *observer) deletionWindow() time.Duration { return o.inv.Timing.Recent() / 2 }

// read always reads the route tables. It then reads the VMs and security groups, unless they are fresh enough.
// In that order, the target of a route is never too new to be seen.
func (o *observer) read(ctx context.Context, d desired, freshness inventory.Freshness) error {
	nodeVMs := kube.ProviderVMs(lists.Map(d.nodes, func(node desiredNode) *v1.Node { return node.Node }))
	o.inv.Track(nodeVMs...)
	if err := o.inv.Read(ctx, inventory.RouteTables, inventory.Fresh); err != nil {
		return err
	}
	if err := o.inv.Read(ctx, inventory.VMs|inventory.Groups, freshness); err != nil {
		return err
	}
	if err := o.readMissingVMs(ctx, o.actual(d), nodeVMs); err != nil {
		return err
	}
	o.rememberNICs(o.actual(d))
	o.rememberMembers(o.actual(d))
	o.findDanglingRoutes(ctx, d)
	return nil
}

// readMissingVMs asks by id for the VMs that a Node or a route names and that the list lacks. Only such a read can
// prove that a VM is gone.
func (o *observer) readMissingVMs(ctx context.Context, a actual, nodeVMs []cluster.VMID) error {
	named := slices.Clone(nodeVMs)
	for _, route := range a.routes {
		named = append(named, route.VM, a.vmOfNIC[route.NIC])
	}
	missing := sets.New[cluster.VMID]()
	for _, id := range named {
		if id != "" && a.VMs[id] == nil {
			missing.Insert(id)
		}
	}

	o.inv.TrackOthers(missing.UnsortedList()...)
	newlyMissing := missing.Difference(o.missingVMs).Difference(a.Gone)
	if newlyMissing.Len() > 0 {
		if err := o.inv.Read(ctx, inventory.VMs, inventory.Fresh); err != nil {
			return err
		}
	}
	o.missingVMs = missing
	return nil
}

// rememberNICs notes the VM of each NIC. It forgets a NIC once no VM has it and no route names it.
func (o *observer) rememberNICs(a actual) {
	o.vmOfNIC = map[cluster.NICID]cluster.VMID{}
	for _, route := range a.routes {
		if vm, ok := a.vmOfNIC[route.NIC]; ok {
			o.vmOfNIC[route.NIC] = vm
		}
	}
	for _, vm := range a.VMs {
		for _, nic := range vm.NICs {
			o.vmOfNIC[nic.ID] = vm.ID
		}
	}
}

func (o *observer) rememberMembers(a actual) {
	o.knownMembers = a.members.Clone()
	for _, route := range a.routes {
		if id := a.vmOfRoute(route); a.knownMembers.Has(id) {
			o.knownMembers.Insert(id)
		}
	}
}

// findDanglingRoutes notes since when each route has named a NIC that does not exist, or no target at all.
func (o *observer) findDanglingRoutes(ctx context.Context, d desired) {
	a := o.actual(d)
	withoutVM := lists.Select(a.routes, func(route tableRoute) bool { return route.ToVM() && a.vmOfRoute(route) == "" })
	var nics []cluster.NICID
	o.nicErr = nil
	if slices.ContainsFunc(withoutVM, func(route tableRoute) bool { return route.NIC != "" }) {
		nics, o.nicErr = o.inv.Client.ReadNICIDs(ctx, a.Net)
	}
	isDangling := func(route tableRoute) bool {
		if route.NIC == "" {
			return !mayLeadToStoppedVM(route, d, a)
		}
		return o.nicErr == nil && !slices.Contains(nics, route.NIC)
	}

	before := o.danglingSince
	o.danglingSince = map[tableRoute]time.Time{}
	o.readAt = time.Now()
	if len(a.members) == 0 && !o.clusterIsGone {
		// Reads that show none of our VMs may be wrong, so they are no evidence.
		return
	}
	for _, route := range lists.Select(withoutVM, isDangling) {
		o.danglingSince[route] = cmp.Or(before[route], o.readAt)
	}
}

// mayLeadToStoppedVM reports whether a route that names no target could be that of a stopped VM. That VM may be the
// one of the Node with that pod CIDR, a node of another cluster, or someone's router.
func mayLeadToStoppedVM(route tableRoute, d desired, a actual) bool {
	for _, node := range d.nodes {
		if node.podCIDR != route.Destination {
			continue
		}
		vm, err := a.vmOfNode(node.Node)
		if err != nil {
			continue
		}
		if vm.State != outscale.VMRunning {
			return true
		}
		// Only the newest Node with a pod CIDR gets its routes.
		break
	}
	return a.VMs.Any(func(vm *outscale.VM) bool {
		mayBeRouter := !vm.SourceDestChecked || a.Cluster.IsForeign(vm.Tags)
		return mayBeRouter && vm.State != outscale.VMRunning && !a.members.Has(vm.ID)
	})
}
