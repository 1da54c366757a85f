// Package inventory is the one cache of the cloud, which all controllers share.
//
// A Snapshot of any age may show that nothing needs doing. A removal needs a Read that is Fresh first.
// The cloud's reads can lag behind its writes, so the inventory lays our own writes over what it reads.
package inventory

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Kinds is a set of kinds of resources.
type Kinds uint

// The kinds of resources. Each costs one call to read, paging aside.
const (
	VMs Kinds = 1 << iota
	LBUs
	Groups
	Subnets
	RouteTables
	PublicIPs
	NATs
	InternetServices
	Certificates

	// Core are the kinds that nearly every plan needs, and that every sweep reads.
	Core = VMs | LBUs | Groups
)

// Inventory reads the cloud for everyone. Writers record their changes in its sources.
type Inventory struct {
	Client  *outscale.Client
	Cluster cluster.Identity
	Timing  Timing

	VMs              *Source[cluster.VMID, outscale.VM]
	LBUs             *Source[cluster.LBUName, outscale.LBU]
	Groups           *Source[cluster.GroupID, outscale.Group]
	Subnets          *Source[cluster.SubnetID, outscale.Subnet]
	RouteTables      *Source[cluster.RouteTableID, outscale.RouteTable]
	PublicIPs        *Source[cluster.PublicIPID, outscale.PublicIP]
	NATs             *Source[cluster.NATID, outscale.NAT]
	InternetServices *Source[cluster.GatewayID, outscale.InternetService]
	Certificates     *Source[string, outscale.Certificate]

	tracker *vmTracker
	details lbuDetails
	quotas  knownQuotas
	ledger  ledger

	indexMu    sync.Mutex
	lbuIndex   *lazyIndex[byOwner[cluster.LBUName]]
	groupIndex *lazyIndex[groupIndex]
}

// New returns an empty inventory that reads until ctx ends. net may be empty if it is not known.
func New(
	ctx context.Context,
	client *outscale.Client,
	identity cluster.Identity,
	net cluster.NetID,
	timing Timing,
) *Inventory {
	inv := &Inventory{Client: client, Cluster: identity, Timing: timing, tracker: newVMTracker(client, identity, net)}
	inv.details.byName = map[cluster.LBUName]Details{}
	inv.VMs = source(ctx, inv, inv.tracker.read,
		func(vm *outscale.VM) cluster.VMID { return vm.ID })
	inv.LBUs = source(ctx, inv, inv.readLBUs,
		func(l *outscale.LBU) cluster.LBUName { return l.Name })
	inv.Groups = source(ctx, inv, inv.readGroups,
		func(g *outscale.Group) cluster.GroupID { return g.ID })
	inv.Subnets = source(ctx, inv, client.ReadSubnets,
		func(s *outscale.Subnet) cluster.SubnetID { return s.ID })
	inv.RouteTables = source(ctx, inv, client.ReadRouteTables,
		func(t *outscale.RouteTable) cluster.RouteTableID { return t.ID })
	inv.NATs = source(ctx, inv, client.ReadNATs,
		func(n *outscale.NAT) cluster.NATID { return n.ID })
	inv.PublicIPs = source(ctx, inv, accountWide(client.ReadPublicIPs),
		func(ip *outscale.PublicIP) cluster.PublicIPID { return ip.ID })
	inv.InternetServices = source(ctx, inv, accountWide(client.ReadInternetServices),
		func(s *outscale.InternetService) cluster.GatewayID { return s.ID })
	inv.Certificates = newSource(ctx, timing, inv.readCertificates)
	return inv
}

type certificates = Set[string, outscale.Certificate]

func (inv *Inventory) readCertificates(ctx context.Context, _ certificates) (certificates, error) {
	all, err := inv.Client.ReadCertificates(ctx, "")
	return setOf(all, func(c *outscale.Certificate) string { return c.Name }), err
}

// lister reads all resources of one kind in a Net, or in the whole account if the Net is empty.
type lister[T any] func(context.Context, cluster.NetID) ([]*T, error)

func accountWide[T any](list func(context.Context) ([]*T, error)) lister[T] {
	return func(ctx context.Context, _ cluster.NetID) ([]*T, error) { return list(ctx) }
}

func source[ID ~string, T any](ctx context.Context, inv *Inventory, list lister[T], idOf func(*T) ID) *Source[ID, T] {
	return newSource(ctx, inv.Timing, func(ctx context.Context, previous Set[ID, T]) (Set[ID, T], error) {
		net := inv.tracker.status().net
		items, err := list(ctx, net)
		if err != nil {
			return nil, err
		}
		wasEmpty := previous != nil && len(previous) == 0
		if len(items) == 0 && !wasEmpty && net != "" {
			if err := inv.confirmAccount(ctx, net); err != nil {
				return nil, err
			}
		}
		return setOf(items, idOf), nil
	})
}

func setOf[ID ~string, T any](items []*T, idOf func(*T) ID) Set[ID, T] {
	set := make(Set[ID, T], len(items))
	for _, item := range items {
		set[idOf(item)] = item
	}
	return set
}

// confirmAccount checks that an empty list means that everything is gone. The keys of another account or region get
// empty lists too, but they do not see the Net's subnets.
func (inv *Inventory) confirmAccount(ctx context.Context, net cluster.NetID) error {
	subnets, err := inv.Client.ReadSubnets(ctx, net)
	if err == nil && len(subnets) == 0 {
		return fmt.Errorf("the credentials see nothing of Net %s; "+
			"check that they belong to the cluster's account and region", net)
	}
	return err
}

// readGroups refuses an empty list, since every Net has its default group.
func (inv *Inventory) readGroups(ctx context.Context, net cluster.NetID) ([]*outscale.Group, error) {
	groups, err := inv.Client.ReadGroups(ctx, net)
	if err != nil || len(groups) > 0 || net == "" {
		return groups, err
	}
	if err := inv.confirmAccount(ctx, net); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("the API lists no security group in Net %s, not even the default one", net)
}

// anySource is a Source of any kind.
type anySource interface {
	readSince(ctx context.Context, since time.Time) pendingRead
	lastRead() time.Time
	invalidate()
	invalidatedAt() time.Time
}

// sources returns the sources of some kinds.
func (inv *Inventory) sources(kinds Kinds) []anySource {
	// This list is in the order of the constants of Kinds.
	all := []anySource{
		inv.VMs, inv.LBUs, inv.Groups, inv.Subnets, inv.RouteTables,
		inv.PublicIPs, inv.NATs, inv.InternetServices, inv.Certificates,
	}
	var chosen []anySource
	for i, source := range all {
		if kinds&(1<<i) != 0 {
			chosen = append(chosen, source)
		}
	}
	return chosen
}

// ReadAt returns when the oldest read of some kinds began. It leaves out those that were never read,
// and returns the zero time if that is all of them.
func (inv *Inventory) ReadAt(kinds Kinds) time.Time {
	var oldest time.Time
	for _, source := range inv.sources(kinds) {
		at := source.lastRead()
		if at.IsZero() {
			continue
		}
		if oldest.IsZero() || at.Before(oldest) {
			oldest = at
		}
	}
	return oldest
}

// Snapshot returns what is known, without a call.
func (inv *Inventory) Snapshot() Snapshot {
	status := inv.tracker.status()
	vms, vmsVersion := inv.VMs.versioned()

	inv.indexMu.Lock()
	defer inv.indexMu.Unlock()
	lbus, lbusVersion := inv.LBUs.versioned()
	groups, groupsVersion := inv.Groups.versioned()
	inv.lbuIndex = inv.lbuIndex.at(lbusVersion)
	inv.groupIndex = inv.groupIndex.at(groupsVersion)
	return Snapshot{
		Cluster:          inv.Cluster,
		Net:              status.net,
		PublicCloud:      status.publicCloud,
		VMs:              vms,
		VMsVersion:       vmsVersion,
		Gone:             status.gone,
		LBUs:             lbus,
		Groups:           groups,
		Subnets:          inv.Subnets.Current(),
		RouteTables:      inv.RouteTables.Current(),
		PublicIPs:        inv.PublicIPs.Current(),
		NATs:             inv.NATs.Current(),
		InternetServices: inv.InternetServices.Current(),
		Certificates:     inv.Certificates.Current(),
		Nodes:            status.nodes,
		Quotas:           inv.quotas.current(),
		unconfirmedRules: inv.ledger.currentUnconfirmedRules(),
		Details:          inv.details.current(),
		lbuIndex:         inv.lbuIndex,
		groupIndex:       inv.groupIndex,
	}
}

// AsRead returns a snapshot whose LBUs, groups and route tables are exactly as they were read, without our own writes
// laid over them. It also returns when each of those reads began.
func (inv *Inventory) AsRead() (Snapshot, map[Kinds]time.Time) {
	s := inv.Snapshot()
	readAt := map[Kinds]time.Time{}
	s.LBUs, readAt[LBUs] = inv.LBUs.AsRead()
	s.Groups, readAt[Groups] = inv.Groups.AsRead()
	s.RouteTables, readAt[RouteTables] = inv.RouteTables.AsRead()
	s.lbuIndex = nil
	s.groupIndex = nil
	return s, readAt
}

// Track names the VMs of Nodes. Later reads look for each of them even outside the Net, and put it in Snapshot.VMs or,
// once that is proven, in Snapshot.Gone. These VMs also show which Net is the cluster's. A VM is tracked only for some
// minutes, so call Track before each read.
func (inv *Inventory) Track(ids ...cluster.VMID) {
	inv.TrackOthers(ids...)
	inv.tracker.noteNodes(ids)
}

// TrackOthers is Track for VMs that may not be the cluster's.
func (inv *Inventory) TrackOthers(ids ...cluster.VMID) { inv.tracker.track(ids, inv.Timing.Slow()) }
