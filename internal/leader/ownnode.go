package leader

import (
	"context"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// ownNode finds the Node that this replica runs on, by its name or else by its VM. With neither, it finds none.
type ownNode struct {
	name   string
	vm     cluster.VMID
	cache  corelisters.NodeLister
	client coreclient.NodeInterface
}

func newOwnNode(vm cluster.VMID, cache corelisters.NodeLister, client coreclient.NodeInterface) ownNode {
	return ownNode{name: os.Getenv("NODE_NAME"), vm: vm, cache: cache, client: client}
}

// isLeaving asks the informer, which runs only in the leader.
func (o ownNode) isLeaving() bool { return slices.ContainsFunc(kube.All(o.cache), o.isOwnAndLeaving) }

// readIsLeaving asks the API server.
func (o ownNode) readIsLeaving(ctx context.Context) (bool, error) {
	var options metav1.ListOptions
	if o.name != "" {
		options.FieldSelector = "metadata.name=" + o.name
	}
	nodes, err := o.client.List(ctx, options)
	if err != nil {
		return false, fmt.Errorf("cannot read this replica's Node: %w", err)
	}
	return slices.ContainsFunc(nodes.Items, func(node v1.Node) bool { return o.isOwnAndLeaving(&node) }), nil
}

func (o ownNode) isOwnAndLeaving(node *v1.Node) bool {
	if !kube.IsLeaving(node) {
		return false
	}
	if o.name != "" {
		return node.Name == o.name
	}
	vm, ok := cluster.ParseProviderID(node.Spec.ProviderID)
	return ok && vm == o.vm
}
