package routes

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// observer reads what routes depend on, and keeps the evidence of death that one snapshot cannot hold.
// The API calls a dead route active, and may stop naming its VM, even one that is only stopped.
type observer struct {
	inv         *inventory.Inventory
	clusterCIDR netip.Prefix
	// patience is how long a route that names no VM must lead nowhere before it counts as dead.
	patience time.Duration

	// holders has the VM that each NIC was last seen on.
	holders map[cluster.NICID]cluster.VMID
	// wereOurs are the VMs that have been seen in the cluster, for as long as they exist or a route names them.
	wereOurs sets.Set[cluster.VMID]
	// asked are the VMs that were missing at the last look, and have been asked for by id.
	asked sets.Set[cluster.VMID]
	// danglingSince says since when each route has led nowhere.
	danglingSince map[placedRoute]time.Time
	// routed are the Nodes that had all their routes after the last pass, or before it.
	routed sets.Set[types.UID]
	// lookedAt is the end of the last look, so that a view reads no clock.
	lookedAt time.Time
	// nicErr is why the NICs could not be read at the last look.
	nicErr error
	// departedAt is when a Node was last deleted. Unlike the other fields, it is set by the watch.
	departedAt atomic.Pointer[time.Time]
}

type placedRoute struct {
	table cluster.RouteTableID
	outscale.Route
}

func newObserver(inv *inventory.Inventory, clusterCIDR netip.Prefix) *observer {
	return &observer{inv: inv, clusterCIDR: clusterCIDR, patience: inventory.AbsenceProof, holders: map[cluster.NICID]cluster.VMID{}}
}

// look reads the route tables afresh, and then VMs and groups unless the last read is at most maxAge old.
// In that order, the target of a route is never too new to be seen.
func (o *observer) look(ctx context.Context, all []*v1.Node, maxAge time.Duration) error {
	o.inv.Track(kube.ProviderVMs(all)...)
	if err := o.inv.Refresh(ctx, inventory.RouteTables, time.Now()); err != nil {
		return err
	}
	if err := o.inv.Refresh(ctx, inventory.VMs|inventory.Groups, time.Now().Add(-maxAge)); err != nil {
		return err
	}
	if err := o.askForMissingVMs(ctx, all); err != nil {
		return err
	}
	o.rememberHolders()
	v := o.view(all)
	o.rememberMembers(v)
	o.noteDangling(ctx, v)
	return nil
}

func (o *observer) askForMissingVMs(ctx context.Context, all []*v1.Node) error {
	s := o.inv.Snapshot()
	missing := sets.New(kube.ProviderVMs(all)...)
	for _, route := range routesIn(s, o.clusterCIDR) {
		missing.Insert(route.VM, o.holders[route.NIC])
	}
	maps.DeleteFunc(missing, func(id cluster.VMID, _ sets.Empty) bool { return id == "" || s.VMs[id] != nil })
	o.inv.TrackOthers(missing.UnsortedList()...)
	if missing.Difference(o.asked).Difference(s.Gone).Len() > 0 {
		if err := o.inv.Refresh(ctx, inventory.VMs, time.Now()); err != nil {
			return err
		}
	}
	o.asked = missing
	return nil
}

func (o *observer) rememberHolders() {
	s := o.inv.Snapshot()
	holders := map[cluster.NICID]cluster.VMID{}
	for _, route := range routesIn(s, o.clusterCIDR) {
		if vm, ok := o.holders[route.NIC]; ok {
			holders[route.NIC] = vm
		}
	}
	for _, vm := range s.VMs {
		for _, nic := range vm.NICs {
			holders[nic.ID] = vm.ID
		}
	}
	o.holders = holders
}

func (o *observer) rememberMembers(v view) {
	ours := v.members.Clone()
	for _, route := range routesIn(v.Snapshot, o.clusterCIDR) {
		if id := v.vmOf(route.Route); o.wereOurs.Has(id) {
			ours.Insert(id)
		}
	}
	o.wereOurs = ours
}

// noteDangling times the routes that name a NIC which does not exist, or nothing at all.
func (o *observer) noteDangling(ctx context.Context, v view) {
	nameless := slices.DeleteFunc(routesIn(v.Snapshot, o.clusterCIDR), func(r placedRoute) bool {
		return !r.ToVM() || v.vmOf(r.Route) != ""
	})
	var nics []cluster.NICID
	o.nicErr = nil
	if slices.ContainsFunc(nameless, func(r placedRoute) bool { return r.NIC != "" }) {
		nics, o.nicErr = o.inv.Client.ReadNICIDs(ctx, v.Net)
	}
	before := o.danglingSince
	o.lookedAt = time.Now()
	o.danglingSince = map[placedRoute]time.Time{}
	// Reads that show none of our VMs are no evidence, unless the cluster is known to be gone.
	if len(v.members) == 0 && o.patience > 0 {
		return
	}
	for _, route := range nameless {
		if route.NIC != "" && (o.nicErr != nil || slices.Contains(nics, route.NIC)) || route.NIC == "" && v.mayTargetStoppedVM(route.Route) {
			continue
		}
		o.danglingSince[route] = o.lookedAt
		if since, ok := before[route]; ok {
			o.danglingSince[route] = since
		}
	}
}

// settling is how long after a Node's deletion more may follow, as when all are deleted one by one.
func (o *observer) settling() time.Duration { return o.inv.Timing.Recent() / 2 }

// view returns what is known, without a call.
func (o *observer) view(all []*v1.Node) view {
	v := newView(o.inv.Snapshot(), o.clusterCIDR, all)
	v.holders, v.wereOurs, v.nicErr, v.routed = o.holders, o.wereOurs, o.nicErr, o.routed
	if at := o.departedAt.Load(); at != nil {
		v.departing = o.lookedAt.Sub(*at) < o.settling()
	}
	for route, since := range o.danglingSince {
		if o.lookedAt.Sub(since) >= o.patience {
			v.lost.Insert(route)
		}
	}
	return v
}

// routesIn returns the routes that lie wholly inside the cluster CIDR. No other is ever ours.
func routesIn(s inventory.Snapshot, clusterCIDR netip.Prefix) []placedRoute {
	var routes []placedRoute
	for _, table := range s.RouteTables.Sorted() {
		for _, route := range table.Routes {
			if (s.Net == "" || table.Net == s.Net) && network.Covers(clusterCIDR, route.Destination) {
				routes = append(routes, placedRoute{table.ID, route})
			}
		}
	}
	return routes
}
