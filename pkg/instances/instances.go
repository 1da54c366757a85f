// Package instances tells the upstream node controllers about the VM behind each Node.
package instances

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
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

type vmSource interface {
	Track(ids ...cluster.VMID)
	Refresh(ctx context.Context, kinds inventory.Kinds, since time.Time) error
	Snapshot() inventory.Snapshot
}

// Instances implements cloudprovider.InstancesV2 on the shared snapshot, so its cost does not grow with the Nodes.
type Instances struct {
	source vmSource
	recent time.Duration
	labels Labels
	// floatingIP returns the public address that belongs to no Node, if there is one.
	floatingIP func(context.Context) (netip.Addr, error)
	// slow is the latest read that took long, if one has.
	slow atomic.Pointer[slowRead]
}

// slowRead is old when it arrives. It still counts as recent for a while, or every Node would wait for a read of its own.
type slowRead struct{ since, until time.Time }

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
	return err == nil && vm.State == outscale.VMStopped, ignoreUnresolved(err)
}

// ignoreUnresolved leaves a Node alone when there is nothing to say about it.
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

func (i *Instances) find(ctx context.Context, node *v1.Node) (*outscale.VM, error) {
	if !kube.MatchesByName(node) {
		id, err := kube.VMID(inventory.Snapshot{}, node)
		if err != nil {
			return nil, err
		}
		i.source.Track(id)
	}
	now := time.Now()
	since := now.Add(-i.recent)
	if slow := i.slow.Load(); slow != nil && now.Before(slow.until) {
		since = controller.Earlier(since, slow.since)
	}
	vm, err := i.lookUp(ctx, node, since)
	if !errors.Is(err, errUnknownVM) && !errors.Is(err, kube.ErrNoMatch) {
		return vm, err
	}
	// A read that began after the Node was made should have its VM. If it does not, the framework's
	// rapid retries share the next one. Creation times are rounded down to the second.
	since = slices.MinFunc([]time.Time{now, node.CreationTimestamp.Add(time.Second)}, time.Time.Compare)
	return i.lookUp(ctx, node, inventory.Later(since, now.Add(-i.recent/2)))
}

func (i *Instances) lookUp(ctx context.Context, node *v1.Node, since time.Time) (*outscale.VM, error) {
	// The framework sets no deadline, and tries again by itself.
	ctx, cancel := context.WithTimeout(ctx, controller.LongReadWait)
	defer cancel()
	asked := time.Now()
	if err := i.source.Refresh(ctx, inventory.VMs, since); err != nil {
		return nil, err
	}
	if time.Since(asked) > i.recent/2 {
		i.slow.Store(&slowRead{since: since, until: time.Now().Add(i.recent)})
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

// addresses lists the primary address of device 0 first, since that one becomes the Node's.
func addresses(vm *outscale.VM, floating netip.Addr) []v1.NodeAddress {
	var list []v1.NodeAddress
	add := func(kind v1.NodeAddressType, address string) {
		if entry := (v1.NodeAddress{Type: kind, Address: address}); address != "" && !slices.Contains(list, entry) {
			list = append(list, entry)
		}
	}
	addIP := func(kind v1.NodeAddressType, ip netip.Addr) {
		if ip.IsValid() {
			add(kind, ip.String())
		}
	}
	for _, nic := range vm.NICs {
		for _, address := range nic.Addresses {
			addIP(v1.NodeInternalIP, address.Private)
		}
	}
	addIP(v1.NodeInternalIP, vm.PrivateIP)
	ownsPublicIP := !floating.IsValid() || vm.PublicIP != floating
	if ownsPublicIP {
		addIP(v1.NodeExternalIP, vm.PublicIP)
	}
	add(v1.NodeInternalDNS, vm.PrivateDNS)
	add(v1.NodeHostName, vm.PrivateDNS)
	if ownsPublicIP {
		add(v1.NodeExternalDNS, vm.PublicDNS)
	}
	return list
}
