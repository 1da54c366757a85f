package target

import (
	"context"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// member is a Node that stands in for the metadata service.
type member struct {
	name string
	vm   cluster.VMID
	zone cluster.Zone
}

func (m member) VM(context.Context) (cluster.VMID, error) { return m.vm, nil }

func (m member) Zone(context.Context) (cluster.Zone, error) {
	if m.zone == "" {
		return "", errors.New("the Node names no zone")
	}
	return m.zone, nil
}

// oldestMember prefers a Node that is Ready, whose VM exists. It takes the oldest, since a new VM may lack its tags.
func oldestMember(all []*v1.Node) (found member, ok bool) {
	ready := false
	for _, node := range slices.SortedFunc(slices.Values(all), kube.NewestFirst) {
		if vm, isVM := cluster.ParseProviderID(node.Spec.ProviderID); isVM && (kube.IsReady(node) || !ready) {
			found, ok, ready = member{node.Name, vm, zoneOf(node)}, true, kube.IsReady(node)
		}
	}
	return found, ok
}

func zoneOf(node *v1.Node) cluster.Zone {
	if zone := node.Labels[v1.LabelTopologyZone]; zone != "" {
		return cluster.Zone(zone)
	}
	// A provider id ends in the zone, which may be empty, and the VM.
	parts := strings.Split("/"+node.Spec.ProviderID, "/")
	return cluster.Zone(parts[len(parts)-2])
}
