package target

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// nodeHost answers in place of the metadata service, with the VM and the zone of a Node.
type nodeHost struct{ node *v1.Node }

// chooseNodeHost prefers a Node that is Ready, because its VM exists. It takes the oldest, because a new VM may not
// have its tags yet.
func chooseNodeHost(nodes []*v1.Node) (nodeHost, bool) {
	candidates := lists.Select(nodes, func(node *v1.Node) bool {
		_, isVM := cluster.ParseProviderID(node.Spec.ProviderID)
		return isVM
	})
	if ready := lists.Select(candidates, kube.IsReady); len(ready) > 0 {
		candidates = ready
	}
	if len(candidates) == 0 {
		return nodeHost{}, false
	}
	slices.SortFunc(candidates, kube.NewestFirst)
	return nodeHost{node: candidates[len(candidates)-1]}, true
}

func (h nodeHost) VM(context.Context) (cluster.VMID, error) {
	id, _ := cluster.ParseProviderID(h.node.Spec.ProviderID) // chooseNodeHost has checked it.
	return id, nil
}

func (h nodeHost) Zone(context.Context) (cluster.Zone, error) {
	if zone := h.node.Labels[v1.LabelTopologyZone]; zone != "" {
		return cluster.Zone(zone), nil
	}
	// A provider id ends in ZONE/VM, and the zone may be empty.
	parts := strings.Split(h.node.Spec.ProviderID, "/")
	if len(parts) < 2 || parts[len(parts)-2] == "" {
		return "", fmt.Errorf("node %s names no zone", h.node.Name)
	}
	return cluster.Zone(parts[len(parts)-2]), nil
}
