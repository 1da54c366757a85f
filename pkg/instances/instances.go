// Package instances tells the upstream node controllers about the VM behind each Node.
package instances

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

var errUnknownVM = errors.New("the API does not list it")

//go:generate go tool mockgen -source=instances.go -destination=mock_test.go -package=instances

// vmSource is the part of the inventory that Instances uses.
type vmSource interface {
	Track(ids ...cluster.VMID)
	Read(ctx context.Context, kinds inventory.Kinds, freshness inventory.Freshness) error
	ReadAt(kinds inventory.Kinds) time.Time
	Snapshot() inventory.Snapshot
}

// Instances implements cloudprovider.InstancesV2 on the shared snapshot, so its cost does not grow with the Nodes.
type Instances struct {
	source vmSource
	recent time.Duration
	labels Labels
	// floatingIP returns the public address that belongs to no Node, if there is one.
	floatingIP func(context.Context) (netip.Addr, error)
	// lastSlowRead is when the latest slow read of the VMs ended. It is nil if there has been none.
	lastSlowRead atomic.Pointer[time.Time]
}

var _ cloudprovider.InstancesV2 = (*Instances)(nil)

// New returns the provider. floatingIP gives the kube-api's floating address, or the zero address.
func New(inv *inventory.Inventory, labels Labels, floatingIP func(context.Context) (netip.Addr, error)) *Instances {
	return &Instances{source: inv, recent: inv.Timing.Recent(), labels: labels, floatingIP: floatingIP}
}

// InstanceExists answers false, which deletes the Node at once, only for a VM that is proven gone.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	_, err := i.find(ctx, node)
	if errors.Is(err, cloudprovider.InstanceNotFound) {
		return false, nil
	}
	return true, ignoreUnresolved(err)
}

// InstanceShutdown reports whether the VM is stopped.
func (i *Instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	vm, err := i.find(ctx, node)
	if err != nil {
		return false, ignoreUnresolved(err)
	}
	return vm.State == outscale.VMStopped, nil
}

// ignoreUnresolved drops the errors that only mean that no VM is known for a Node, so that the Node is left alone.
func ignoreUnresolved(err error) error {
	if errors.Is(err, kube.ErrOtherProvider) || errors.Is(err, kube.ErrNoMatch) || errors.Is(err, errUnknownVM) {
		return nil
	}
	return err
}

// InstanceMetadata describes the VM.
func (i *Instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	vm, err := i.find(ctx, node)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, controller.LongReadWait)
	defer cancel()
	floating, err := i.floatingIP(ctx)
	if err != nil {
		return nil, err
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:       cluster.ProviderID(vm.Zone, vm.ID),
		InstanceType:     vm.Type,
		NodeAddresses:    addresses(vm, floating),
		Zone:             string(vm.Zone),
		Region:           vm.Zone.Region(),
		AdditionalLabels: i.labels.render(ctx, i.source.Snapshot().Cluster, vm),
	}, nil
}

// find returns the VM of a Node. It reads again if the snapshot lacks the VM, which may be newer than the snapshot.
func (i *Instances) find(ctx context.Context, node *v1.Node) (*outscale.VM, error) {
	if !kube.MatchesByName(node) {
		id, err := kube.VMID(inventory.Snapshot{}, node)
		if err != nil {
			return nil, err
		}
		i.source.Track(id)
	}
	vm, err := i.lookUp(ctx, node, i.usualFreshness())
	if !errors.Is(err, errUnknownVM) && !errors.Is(err, kube.ErrNoMatch) {
		return vm, err
	}
	// Kubernetes rounds creation times down to the second.
	created := node.CreationTimestamp.Add(time.Second)
	if i.source.ReadAt(inventory.VMs).Before(created) {
		return i.lookUp(ctx, node, inventory.Fresh)
	}
	// The last read should have had the VM. The framework retries quickly, so let its retries share their reads.
	return i.lookUp(ctx, node, inventory.VeryRecent)
}

// usualFreshness accepts any snapshot for a while after a slow read. Such a read is no longer recent when it ends, so
// each Node would otherwise wait for a slow read of its own.
func (i *Instances) usualFreshness() inventory.Freshness {
	if ended := i.lastSlowRead.Load(); ended != nil && time.Since(*ended) < i.recent {
		return inventory.Cached
	}
	return inventory.Recent
}

func (i *Instances) lookUp(ctx context.Context, node *v1.Node, freshness inventory.Freshness) (*outscale.VM, error) {
	// The framework sets no deadline, and tries again by itself.
	ctx, cancel := context.WithTimeout(ctx, controller.LongReadWait)
	defer cancel()
	start := time.Now()
	if err := i.source.Read(ctx, inventory.VMs, freshness); err != nil {
		return nil, err
	}
	if time.Since(start) > i.recent/2 {
		i.lastSlowRead.Store(new(time.Now()))
	}
	snapshot := i.source.Snapshot()
	id, err := kube.VMID(snapshot, node)
	switch {
	case err != nil:
		return nil, err
	case snapshot.VMs[id] != nil:
		return snapshot.VMs[id], nil
	case snapshot.Gone.Has(id):
		return nil, cloudprovider.InstanceNotFound
	default:
		return nil, fmt.Errorf("node %s: VM %s: %w", node.Name, id, errUnknownVM)
	}
}
