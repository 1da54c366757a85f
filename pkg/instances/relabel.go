package instances

import (
	"context"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// annotationOurLabels holds, as key=value pairs, the values that --extra-node-labels last gave a Node.
// It is on the Node because a new value of the flag comes with a new process.
const annotationOurLabels = "osc-ccm/extra-labels"

// KeepLabels keeps our labels current until ctx ends; the upstream controller sets them only once.
// It adds missing labels, and never changes a value that someone else has set. It does not block.
func (i *Instances) KeepLabels(ctx context.Context, env controller.Env) {
	everyPeriod(ctx, env, "node labels", func(ctx context.Context, all []*v1.Node) {
		snapshot := env.Inventory.Snapshot()
		for _, node := range all {
			id, _ := kube.VMID(snapshot, node)
			vm := snapshot.VMs[id]
			if node.Spec.ProviderID == "" || vm == nil || kube.IsUninitialized(node) {
				continue
			}
			wanted := i.labels.render(ctx, snapshot.Cluster, vm)
			patchLabels(ctx, env, node.Name, i.labels.changes(node, wanted))
		}
	})
}

// everyPeriod calls pass with all Nodes once in each drift period. It reuses the periodic read of the VMs, and skips
// a pass if they cannot be read.
func everyPeriod(ctx context.Context, env controller.Env, name string, pass func(context.Context, []*v1.Node)) {
	lister := env.Informers.Core().V1().Nodes().Lister()
	inv := env.Inventory
	go env.Every(ctx, inv.Timing.Period, name, func(ctx context.Context) {
		all := kube.All(lister)
		inv.Track(kube.ProviderVMs(all)...)
		if len(all) > 0 && inv.Read(ctx, inventory.VMs, inventory.Swept) == nil {
			pass(ctx, all)
		}
	})
}

func patchLabels(ctx context.Context, env controller.Env, name string, changes metav1.ObjectMeta) {
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// A conflict means that the Node changed since it was listed, and is left to the next pass.
	if err := kube.Patch(ctx, env.Kube, name, changes); err != nil && !apierrors.IsConflict(err) {
		klog.FromContext(ctx).Error(err, "Cannot update the labels of a node", "node", name)
	}
}

// changes returns the labels and the annotation that a Node lacks.
func (l Labels) changes(node *v1.Node, wanted map[string]string) metav1.ObjectMeta {
	// If the annotation cannot be parsed, the values that it loses count as someone else's, and stay as they are.
	ours, _ := labels.ConvertSelectorToLabelsMap(node.Annotations[annotationOurLabels])
	changes := metav1.ObjectMeta{ResourceVersion: node.ResourceVersion, Labels: map[string]string{}}
	for key, value := range wanted {
		current, present := node.Labels[key]
		setByUs := ours.Has(key) && current == ours[key]
		outdated := setByUs && current != value
		if !present || outdated {
			changes.Labels[key] = value
			current = value
		}
		if current == value && l.templates[key] != nil {
			ours[key] = value
		}
	}
	if record := ours.String(); record != node.Annotations[annotationOurLabels] {
		changes.Annotations = map[string]string{annotationOurLabels: record}
	}
	return changes
}
