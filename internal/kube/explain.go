package kube

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Explain returns why a Node gets no traffic and what to do about it, or nil. Track the Node's VM before the read.
//
// It says nothing of what is intended or shows elsewhere: a Node that is being deleted, a Node that is not Ready
// because its VM does not run, and a Node of another provider that is excluded from load balancers.
func Explain(s inventory.Snapshot, node *v1.Node) error {
	_, excluded := node.Labels[v1.LabelNodeExcludeBalancers]
	id, err := findVM(s, node)
	vm := s.VMs[id]
	switch {
	case node.DeletionTimestamp != nil:
		return nil
	case errors.Is(err, ErrOtherProvider) && !MatchesByName(node):
		if excluded {
			return nil
		}
		return fmt.Errorf("%w; if it is one, delete the Node and restart its kubelet with --cloud-provider=external; "+
			"if not, label the Node %s",
			err, v1.LabelNodeExcludeBalancers)
	case err != nil:
		return err
	case vm == nil || vm.State != outscale.VMRunning:
		return explainAbsence(s, node, id)
	case s.Net != "" && vm.Net != s.Net:
		return fmt.Errorf("its VM %s is outside the cluster's Net, %s, where no LBU or route reaches it; "+
			"replace it with a VM in that Net", id, s.Net)
	default:
		return explainNodeIP(node, vm)
	}
}

// explainAbsence is for a Node whose VM does not run. If it is Ready all the same, another machine's kubelet
// keeps it so, and the framework never deletes a Node that is Ready.
func explainAbsence(s inventory.Snapshot, node *v1.Node, id cluster.VMID) error {
	const remedy = "a provider id cannot change, so delete the Node and restart its kubelet"
	if !IsReady(node) {
		return nil
	}
	withNodeAddress := s.VMs.Where(func(vm *outscale.VM) bool {
		address := v1.NodeAddress{Type: v1.NodeInternalIP, Address: vm.PrivateIP.String()}
		return vm.Net == s.Net && slices.Contains(node.Status.Addresses, address)
	})
	for _, vm := range slices.Concat(named(s, node.Name), withNodeAddress) {
		if vm.State == outscale.VMRunning {
			return fmt.Errorf("its provider id names VM %s, but it was rebuilt as %s; %s", id, vm.ID, remedy)
		}
	}
	if s.VMs[id] == nil {
		return fmt.Errorf("it is Ready, but the API does not list VM %s, which its provider id names; "+
			"if the VM was rebuilt, %s", id, remedy)
	}
	return nil
}

// explainNodeIP is for a Node that the framework will not initialise, because its VM lacks an address of --node-ip.
func explainNodeIP(node *v1.Node, vm *outscale.VM) error {
	provided := node.Annotations[cloudproviderapi.AnnotationAlphaProvidedIPAddr]
	if provided == "" || !IsUninitialized(node) {
		return nil
	}
	have := []netip.Addr{vm.PrivateIP, vm.PublicIP}
	for _, nic := range vm.NICs {
		for _, address := range nic.Addresses {
			have = append(have, address.Private)
		}
	}
	for text := range strings.SplitSeq(provided, ",") {
		address, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil || !slices.Contains(have, address) {
			return fmt.Errorf("it stays uninitialised, because the kubelet's --node-ip has %q, "+
				"which is not an address of VM %s; the API gives IPv4 addresses only, so set --node-ip=%s",
				text, vm.ID, vm.PrivateIP)
		}
	}
	return nil
}
