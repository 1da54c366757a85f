package routes

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Event reasons.
const (
	reasonTableFull = "RouteTableFull"
	reasonNotRouted = "PodsNotRouted"
	reasonWaiting   = "FailedToCreateRoute"
	reasonNoNodes   = "NoNodesLeft"
)

type nodeProblem struct {
	node types.UID
	text string
}

// outcome is what one pass found.
type outcome struct {
	// verdicts has, by name, each Node that had pod CIDRs.
	verdicts map[string]verdict
	err      error
	// superseded is closed when there is a newer outcome.
	superseded chan struct{}
}

type verdict struct {
	uid      types.UID
	podCIDRs []string
	// err is why the Node should not get pods yet.
	err error
}

// warnOfKept says once that routes outlive the last Node. With no Node to carry the event, kube-system does.
func (r *Routes) warnOfKept(kept []cluster.VMID) {
	if news := r.keeping.Update(len(kept) > 0); len(kept) > 0 && len(news) > 0 {
		subject := &v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: metav1.NamespaceSystem}
		r.env.Events.Eventf(subject, v1.EventTypeWarning, reasonNoNodes,
			"No Node is left, but the VMs %s still run, so the routes to their pods are kept; restart their kubelets to register them again",
			cluster.Join(kept))
	}
}

// problemsOf returns, by name, the first thing that each Node still lacks.
func problemsOf(left routing, result change.Result) map[string]error {
	causes := map[change.Key]error{}
	for _, step := range result.Held {
		causes[step.Key()] = fmt.Errorf("%s; would %s, but --drift-repair is report", step.Why, step)
	}
	for _, failure := range result.Failed {
		causes[failure.Key()] = failure
		if create, ok := failure.Change.(change.CreateRoute); ok && outscale.ClassOf(failure.Err) == outscale.Quota {
			causes[failure.Key()] = tableFullError{create, failure.Err}
		}
	}
	for _, step := range left.Steps {
		cause := causes[step.Key()]
		if cause == nil {
			cause = errors.Join(errors.New(step.Why), result.ReadErr)
		}
		for _, node := range left.waiting[step.Key()] {
			if left.problems[node.Name] == nil {
				left.problems[node.Name] = cause
			}
		}
	}
	return left.problems
}

type tableFullError struct {
	change.CreateRoute
	cause error
}

func (e tableFullError) Error() string {
	return fmt.Sprintf("route table %s has reached the quota of routes per route table, so it cannot take %s (%v)", e.Table, e.Route.Destination, e.cause)
}

// conclude reports each problem once. A Node that was routed stays available whatever breaks later:
// the condition taints it, and one damaged table would otherwise stop scheduling in the whole cluster.
func (r *Routes) conclude(v view, all []*v1.Node, problems map[string]error) {
	verdicts, routed := map[string]verdict{}, sets.New[types.UID]()
	var current []nodeProblem
	for _, node := range all {
		if len(node.Spec.PodCIDRs) == 0 {
			continue
		}
		problem := problems[node.Name]
		if problem != nil {
			current = append(current, nodeProblem{node.UID, problem.Error()})
			reason := reasonNotRouted
			if _, ok := errors.AsType[tableFullError](problem); ok {
				reason = reasonTableFull
			}
			if !r.reported.Has(current[len(current)-1]) {
				r.env.Events.Event(kube.Reference(node), v1.EventTypeWarning, reason, problem.Error())
			}
		}
		if problem == nil || v.wasRouted(node) {
			routed.Insert(node.UID)
			problem = nil
		}
		verdicts[node.Name] = verdict{node.UID, node.Spec.PodCIDRs, problem}
	}
	r.observer.routed = routed
	r.reported.Update(current...)
	r.publish(verdicts, nil)
}

func (r *Routes) outcome() *outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *Routes) publish(verdicts map[string]verdict, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.latest.superseded)
	r.latest = &outcome{verdicts: verdicts, err: err, superseded: make(chan struct{})}
}
