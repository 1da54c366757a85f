package inproc

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// Join adds a VM and its Node, which is Ready and named after the VM's id unless a change says otherwise.
func (w *World) Join(spec simulator.VMSpec, changes ...func(*v1.Node)) simulator.VM {
	vm := w.Cloud.AddVM(spec)
	w.Register(vm.ID, vm.ProviderID(), changes...)
	return vm
}

// Register adds a Node alone.
func (w *World) Register(name, providerID string, changes ...func(*v1.Node)) {
	// No machine reboots within a minute of its registration.
	registered := metav1.NewTime(time.Now().Add(-time.Minute))
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:              name,
			UID:               w.Kube.NewUID(),
			CreationTimestamp: registered,
			Labels:            map[string]string{},
		},
		Spec: v1.NodeSpec{ProviderID: providerID},
	}
	node.Status.Conditions = []v1.NodeCondition{
		{Type: v1.NodeReady, Status: v1.ConditionTrue, LastTransitionTime: registered},
	}
	for _, change := range changes {
		change(node)
	}
	require.NoError(w.T, w.Kube.Tracker.Create(nodesResource, node, ""))
}

// Node returns a copy of a Node.
func (w *World) Node(name string) *v1.Node {
	object, err := w.Kube.Tracker.Get(nodesResource, "", name)
	require.NoError(w.T, err)
	return object.(*v1.Node)
}

// EditNode changes a Node.
func (w *World) EditNode(name string, change func(*v1.Node)) {
	node := w.Node(name)
	change(node)
	require.NoError(w.T, w.Kube.Tracker.Update(nodesResource, node, ""))
}

// DeleteNode removes a Node, and leaves its VM.
func (w *World) DeleteNode(name string) {
	require.NoError(w.T, w.Kube.Tracker.Delete(nodesResource, "", name))
}

// Objects lists all Services and Nodes, as the subcommands do.
func (w *World) Objects(ctx context.Context) ([]*v1.Service, []*v1.Node, error) {
	services, err := w.Client().CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	nodes, err := w.Client().CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	return lists.Pointers(services.Items), lists.Pointers(nodes.Items), nil
}

// Nodes lists all Nodes.
func (w *World) Nodes() []*v1.Node {
	_, nodes, err := w.Objects(w.Life)
	require.NoError(w.T, err)
	return nodes
}

// Named is a change that names a Node.
func Named(name string) func(*v1.Node) { return func(node *v1.Node) { node.Name = name } }

// Labelled is a change that sets a Node's label.
func Labelled(key, value string) func(*v1.Node) {
	return func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, key, value) }
}
