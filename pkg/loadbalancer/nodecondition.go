package loadbalancer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file keeps the condition that tells when a leaving node can be switched off. Whether such a node stays a backend
// is decided in resolve/leaving.go.

const (
	// removalDelay is the time from a node's last unlink until its condition turns true. It lets the LBUs reload, and
	// the requests under way finish.
	removalDelay = 10 * time.Second
	// removalInterval is how often the snapshot is looked at while a node is leaving.
	removalInterval = time.Second
	// mostNamedLBUs keeps the condition short, and spares the Node a write for each of many unlinks.
	mostNamedLBUs = 3
)

// The reasons of the condition.
const (
	reasonRemoved         = "Removed"
	reasonNotLeaving      = "NotLeaving"
	reasonStillLinked     = "StillLinked"
	reasonDraining        = "Draining"
	reasonUnknownVM       = "UnknownVM"
	reasonCloudUnreadable = "CloudUnreadable"
)

// removalReporter keeps the Node condition RemovedFromLoadBalancers. It goes by the LBUs in the snapshot, whoever
// manages them, so it covers the kube-api's too. A Node that has never been leaving does not get the condition.
type removalReporter struct {
	*Controller
	// outSince has, for each leaving Node that no LBU has, when that was first seen.
	outSince map[types.UID]time.Time
	// failing has the Nodes whose last write has failed, which was logged.
	failing sets.Set[types.UID]
}

func newRemovalReporter(c *Controller) *removalReporter {
	return &removalReporter{Controller: c, outSince: map[types.UID]time.Time{}, failing: sets.New[types.UID]()}
}

// run works until ctx ends. It sleeps while no Node is leaving.
func (r *removalReporter) run(ctx context.Context) {
	wake := make(chan struct{}, 1)
	notice := func(object any) {
		if needsRemovalCondition(object.(*v1.Node)) {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
	}
	handler := cache.ResourceEventHandlerFuncs{AddFunc: notice, UpdateFunc: func(_, object any) { notice(object) }}
	if _, err := r.env.Informers.Core().V1().Nodes().Informer().AddEventHandler(handler); err != nil {
		// The informer has stopped, so the process is ending.
		return
	}

	var next <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-next:
		}
		nodes := slices.DeleteFunc(kube.All(r.nodes.lister), func(n *v1.Node) bool { return !needsRemovalCondition(n) })
		r.env.Watchdog.Watch(ctx, "the conditions of leaving nodes", func(ctx context.Context) { r.report(ctx, nodes) })
		next = nil
		if len(nodes) > 0 {
			next = time.After(removalInterval)
		}
	}
}

// needsRemovalCondition reports whether a Node is leaving, or its condition still says so.
func needsRemovalCondition(node *v1.Node) bool {
	reason := kube.NodeCondition(node, kube.RemovedFromLoadBalancers).Reason
	return kube.IsLeaving(node) || reason != "" && reason != reasonNotLeaving
}

// report brings the condition of some Nodes up to date, and forgets all others.
func (r *removalReporter) report(ctx context.Context, nodes []*v1.Node) {
	r.rereadLBUsIfDue(ctx)
	present := sets.New[types.UID]()
	for _, node := range nodes {
		present.Insert(node.UID)
		if condition, isKnown := r.conditionOf(node); isKnown {
			r.write(ctx, node, condition)
		}
	}
	maps.DeleteFunc(r.outSince, func(uid types.UID, _ time.Time) bool { return !present.Has(uid) })
	r.failing = r.failing.Intersection(present)
}

// conditionOf returns the condition that a Node should have, or false if the cloud has not been read yet.
func (r *removalReporter) conditionOf(node *v1.Node) (condition v1.NodeCondition, isKnown bool) {
	outSince := r.outSince[node.UID]
	delete(r.outSince, node.UID)
	if !kube.IsLeaving(node) {
		return notRemoved(reasonNotLeaving, "The node is not leaving"), true
	}
	readAt := r.env.Inventory.ReadAt(inventory.LBUs)
	cloud := r.env.Inventory.Snapshot()
	if cloud.LBUs == nil || cloud.VMs == nil {
		return v1.NodeCondition{}, false
	}
	vm, err := kube.VMID(cloud, node)
	// The Node of another provider has no VM that an LBU could have.
	if err != nil && kube.MatchesByName(node) {
		return notRemoved(reasonUnknownVM,
			"Cannot tell which VM this Node is, so an LBU may still send it requests: "+err.Error()), true
	}
	lbus := cloud.LBUs.Where(func(lbu *outscale.LBU) bool { return lbu.HasBackend(vm) && !r.isClosed(lbu, cloud) })
	if len(lbus) > 0 {
		return notRemoved(reasonStillLinked, r.describeLinks(node, vm, lbus)), true
	}

	removed := v1.NodeCondition{Status: v1.ConditionTrue, Reason: reasonRemoved, Message: "No LBU has the node"}
	if kube.NodeCondition(node, kube.RemovedFromLoadBalancers).Status == v1.ConditionTrue {
		return removed, true
	}
	outSince = cmp.Or(outSince, time.Now())
	r.outSince[node.UID] = outSince
	switch {
	case !readAt.Before(outSince.Add(removalDelay)):
		return removed, true
	case time.Since(outSince) > removalDelay+r.env.Inventory.Timing.Recent():
		return notRemoved(reasonCloudUnreadable,
			"Cannot read the LBUs to confirm that none has the node; see the log of osc-ccm"), true
	default:
		return notRemoved(reasonDraining, "No LBU has the node any more, and its last requests are finishing"), true
	}
}

func notRemoved(reason, message string) v1.NodeCondition {
	return v1.NodeCondition{Status: v1.ConditionFalse, Reason: reason, Message: kube.Shorten(message)}
}

// rereadLBUsIfDue reads the LBUs once the delay of a Node has ended, since another process may have linked it again.
// If that read fails, the sweep's will do.
func (r *removalReporter) rereadLBUsIfDue(ctx context.Context) {
	inv := r.env.Inventory
	for _, outSince := range r.outSince {
		dueAt := outSince.Add(removalDelay)
		if overdue := time.Since(dueAt); overdue < 0 || overdue > inv.Timing.Recent() {
			continue
		}
		if inv.ReadAt(inventory.LBUs).Before(dueAt) {
			brief, cancel := context.WithTimeout(ctx, controller.BriefReadWait)
			// The condition says so if the reads keep failing.
			_ = inv.Read(brief, inventory.LBUs, inventory.Fresh)
			cancel()
			return
		}
	}
}

// isClosed reports whether an LBU has outlived its Service. It then keeps its backends, and sends them nothing.
func (r *removalReporter) isClosed(lbu *outscale.LBU, cloud inventory.Snapshot) bool {
	isInbound := func(rule outscale.Rule) bool { return rule.Flow == outscale.Inbound }
	mayAdmitClients := func(id cluster.GroupID) bool {
		return cloud.Groups[id] == nil || slices.ContainsFunc(cloud.Groups[id].Rules, isInbound)
	}
	if len(lbu.Listeners) > 0 && (!lbu.Tags.Retains() || slices.ContainsFunc(lbu.Groups, mayAdmitClients)) {
		return false
	}
	return !slices.Contains(r.services.owners(), model.OwnerTag(lbu))
}

// describeLinks names the LBUs that have a node, and says why.
func (r *removalReporter) describeLinks(node *v1.Node, vm cluster.VMID, lbus []*outscale.LBU) string {
	var parts []string
	for _, lbu := range lbus[:min(len(lbus), mostNamedLBUs)] {
		part := fmt.Sprintf("LBU %s%s still has the node as a backend", lbu.Name, describeOwner(lbu))
		if reason := r.memory.whyStillNeeded(model.OwnerTag(lbu), vm); reason != "" {
			part += ", because " + reason
		} else if model.OwnerTag(lbu) != "" && !r.options.TakesOut(node) {
			part += ", because of --unlink-cordoned=false"
		}
		parts = append(parts, part)
	}
	if len(lbus) > mostNamedLBUs {
		parts = append(parts, "more LBUs have it too")
	}
	return strings.Join(parts, "; ")
}

func describeOwner(lbu *outscale.LBU) string {
	switch {
	case lbu.Tags.Has(cluster.TagShare):
		return " of the share key " + lbu.Tags[cluster.TagShare]
	case lbu.Tags.Has(cluster.TagNamespace):
		return fmt.Sprintf(" of Service %s/%s", lbu.Tags[cluster.TagNamespace], lbu.Tags[cluster.TagService])
	default:
		return ""
	}
}

// write sets the condition unless the Node has it already. The next pass repeats a write that fails.
func (r *removalReporter) write(ctx context.Context, node *v1.Node, condition v1.NodeCondition) {
	old := kube.NodeCondition(node, kube.RemovedFromLoadBalancers)
	if old.Status == condition.Status && old.Reason == condition.Reason && old.Message == condition.Message {
		return
	}
	condition.Type = kube.RemovedFromLoadBalancers
	condition.LastTransitionTime = old.LastTransitionTime
	if old.Status != condition.Status {
		condition.LastTransitionTime = metav1.Now()
	}
	// The version keeps the condition from turning true on a Node that has just stopped leaving.
	err := kube.SetNodeCondition(ctx, r.env.Kube, node, node.ResourceVersion, condition)
	if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		r.failing.Delete(node.UID)
		return
	}
	if !r.failing.Has(node.UID) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot set the condition RemovedFromLoadBalancers, so it is out of date; "+
			"check that osc-ccm may patch nodes/status", "node", node.Name)
	}
	r.failing.Insert(node.UID)
}
