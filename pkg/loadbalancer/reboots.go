package loadbalancer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/nodes"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/plan"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// rebootWatch follows the backends of one LBU whose Node came back, until each is seen up.
type rebootWatch struct {
	controller.StuckBackends
	// handled is the number of the last return that was looked at.
	handled int
	// A node may have rebooted before this process started, so the first health read of each LBU checks every backend.
	checkedAll bool
}

// watchReboots reads health when a backend that came back has had its time. It leaves the decision to the planner.
func (s *balancerSync) watchReboots(ctx context.Context, lbus []*outscale.LBU) {
	maps.DeleteFunc(s.reboots, func(name cluster.LBUName, _ *rebootWatch) bool {
		return !slices.ContainsFunc(lbus, func(l *outscale.LBU) bool { return l.Name == name })
	})
	hasEndpoint := endpointsOf(ctx, s.c.env.Kube, s.service)
	for _, lbu := range lbus {
		if s.reboots[lbu.Name] == nil {
			s.reboots[lbu.Name] = &rebootWatch{}
		}
		w := s.reboots[lbu.Name]
		w.noteReturns(s.view, lbu, s.inv.Details(lbu.Name), s.c.started)
		if w.needsRead(lbu, s.inv.Details(lbu.Name)) {
			s.c.reportMissingAction(s.service, s.inv.ReadHealth(outscale.WithoutRetries(ctx), lbu.Name), healthConsequence)
		}
		w.review(s.view, s.inv.Snapshot(), lbu, hasEndpoint)
	}
}

// isLateEnough reports whether a health read would show a backend down that has failed its checks since some moment.
func isLateEnough(lbu *outscale.LBU, readAt, since time.Time) bool {
	return readAt.Sub(since) >= time.Duration(lbu.HealthCheck.Interval*(lbu.HealthCheck.UnhealthyThreshold+1))*time.Second
}

func (w *rebootWatch) noteReturns(view nodeView, lbu *outscale.LBU, details inventory.Details, started time.Time) {
	checkAll := !w.checkedAll && isLateEnough(lbu, details.HealthAt, started)
	if w.handled == view.lastReturn && !checkAll {
		return
	}
	for id, node := range view.nodes {
		switch back, ok := view.returns[node.UID]; {
		case ok && back.number > w.handled:
			w.Returned(id, back.at)
		case ok && checkAll && lbu.HasBackend(id) && details.Health[id] != outscale.HealthUp:
			w.Suspect(id, back.at)
		}
	}
	w.handled, w.checkedAll = view.lastReturn, w.checkedAll || checkAll
}

func (w *rebootWatch) needsRead(lbu *outscale.LBU, details inventory.Details) bool {
	return slices.ContainsFunc(w.Suspects(), func(id cluster.VMID) bool {
		deadline := w.Deadline(lbu, id)
		return lbu.HasBackend(id) && details.HealthAt.Before(deadline) && !time.Now().Before(deadline)
	})
}

// review drops the suspects that came up or left, and stops the clock of those that are down by design.
func (w *rebootWatch) review(view nodeView, cloud inventory.Snapshot, lbu *outscale.LBU, hasEndpoint func(node string) bool) {
	details := cloud.Details[lbu.Name]
	for _, id := range w.Suspects() {
		node, vm := view.nodes[id], cloud.VMs[id]
		switch deadline := w.Deadline(lbu, id); {
		case node == nil, details.Health[id] == outscale.HealthUp && isLateEnough(lbu, details.HealthAt, view.returns[node.UID].at) && nodes.IsReady(node):
			w.Forget(id)
		case !nodes.IsReady(node), vm == nil, !lbu.HasBackend(id):
			w.Excuse(id)
		case details.HealthAt.Before(deadline), details.Health[id] != outscale.HealthDown:
		case hasEndpoint(node.Name):
			w.Suspect(id, time.Now())
		default:
			w.Excuse(id)
		}
	}
}

// endpointsOf returns whether a node should pass a Service's check: the Service has a ready endpoint and, under the
// Local policy, one on that node. The question is rare enough to ask the API server, which spares a watch.
func endpointsOf(ctx context.Context, kube kubernetes.Interface, service *v1.Service) func(node string) bool {
	local := service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	list := sync.OnceValue(func() []discovery.EndpointSlice {
		if kube == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, controller.KubeTimeout)
		defer cancel()
		list, err := kube.DiscoveryV1().EndpointSlices(service.Namespace).List(ctx,
			metav1.ListOptions{LabelSelector: discovery.LabelServiceName + "=" + service.Name})
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot tell whether a node that is down has endpoints")
			return nil
		}
		return list.Items
	})
	return func(node string) bool {
		return !local && len(list()) == 0 || slices.ContainsFunc(list(), func(slice discovery.EndpointSlice) bool {
			return slices.ContainsFunc(slice.Endpoints, func(e discovery.Endpoint) bool {
				return ptr.Deref(e.Conditions.Ready, true) && (!local || ptr.Deref(e.NodeName, "") == node)
			})
		})
	}
}

func (w *rebootWatch) stuck(cloud inventory.Snapshot, lbu *outscale.LBU) (stuck planner.StuckBackends) {
	stuck.Due, stuck.Exhausted = w.Stuck(lbu, cloud.Details[lbu.Name], time.Now())
	return stuck
}

func (s *balancerSync) stuckBackends(cloud inventory.Snapshot) map[cluster.LBUName]planner.StuckBackends {
	stuck := map[cluster.LBUName]planner.StuckBackends{}
	for name, w := range s.reboots {
		if lbu := cloud.LBUs[name]; lbu != nil {
			stuck[name] = w.stuck(cloud, lbu)
		}
	}
	return stuck
}

// noteHealthChanges gives the suspects their time anew after a write that can bring them up.
func (s *balancerSync) noteHealthChanges(batch plan.Batch) {
	for _, w := range s.reboots {
		for _, step := range batch {
			switch change := step.Change.(type) {
			case plan.Grant, plan.SetLBUGroup, plan.SetHealthCheck, plan.Relink:
				w.Changed()
			case plan.Link:
				w.Excuse(change.VM)
			}
		}
	}
}

func (s *balancerSync) scheduleRebootChecks() {
	for _, lbu := range s.result.LBUs {
		if w := s.reboots[lbu.Name]; w != nil {
			for _, id := range w.Suspects() {
				if deadline := w.Deadline(lbu, id); deadline.After(s.start) {
					s.retryBy(deadline)
				}
			}
		}
	}
}
