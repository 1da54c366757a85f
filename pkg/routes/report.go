package routes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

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

// result is what the stages of one reconcile ended with.
type result struct {
	target target
	// steps are those that are still to do.
	steps    steps
	filtered filtered
	outcome  change.Outcome
	// readErr is why the fresh read failed that creations and removals need.
	readErr error
}

// problems returns, by the name of the Node, the first thing that each Node still lacks. It is pure.
func (r result) problems() map[string]error {
	causes := map[change.Key]error{}
	for _, step := range r.filtered.held {
		causes[step.Key()] = fmt.Errorf("%s; osc-ccm would %s, but --drift-repair=report holds that back",
			step.Why, step)
	}
	for _, failure := range r.outcome.Failed {
		causes[failure.Key()] = explain(failure)
	}

	problems := maps.Clone(r.target.problems)
	for _, step := range r.steps.Steps {
		cause := causes[step.Key()]
		if cause == nil {
			cause = errors.Join(errors.New(step.Why), r.readErr)
		}
		for _, node := range r.steps.waiting[step.Key()] {
			if problems[node.Name] == nil {
				problems[node.Name] = cause
			}
		}
	}
	return problems
}

var errTableFull = errors.New("has reached the quota of routes per route table")

func explain(failure change.Failure) error {
	creation, createsRoute := failure.Change.(change.CreateRoute)
	if createsRoute && outscale.ClassOf(failure.Err) == outscale.Quota {
		return fmt.Errorf("route table %s %w, so it cannot take %s (%w)",
			creation.Table, errTableFull, creation.Route.Destination, failure.Err)
	}
	return failure
}

// report tells of the result through events and the Nodes' conditions, and returns how soon to reconcile again.
func (r *Routes) report(ctx context.Context, d desired, result result) time.Duration {
	if err := errors.Join(result.outcome.Err(), result.readErr); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot complete the pod routes")
	}
	problems := result.problems()
	r.reportProblems(d, problems)
	r.publishNodes(d, problems)
	r.reportVMsWithoutNode(result.target.vmsWithoutNode)

	waitingFor := result.readErr
	for _, problem := range problems {
		if errors.Is(problem, errWaiting) {
			waitingFor = problem
		}
	}
	timing := r.env.Inventory.Timing
	r.readBackoff.Note(timing, waitingFor)
	retryAt := r.readBackoff.RetryAt
	// A step that needs a person, as at a full table, waits for the next period with all the others.
	if slices.ContainsFunc(result.outcome.Failed, func(f change.Failure) bool { return outscale.IsRetryable(f.Err) }) {
		retryAt = change.Earlier(retryAt, result.outcome.RetryAt)
	}
	switch {
	case !retryAt.IsZero() && time.Until(retryAt) < timing.Period/2:
		return time.Until(retryAt)
	case len(result.outcome.Done) > 0:
		// Until a read shows a write, the inventory assumes that it holds. That would hide drift, so read soon.
		return timing.Lag()
	default:
		return timing.Period
	}
}

// reportUnchecked is report for a reconcile that could not compare the routes with the Nodes.
func (r *Routes) reportUnchecked(ctx context.Context, err error) time.Duration {
	if ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot check the pod routes")
	}
	r.publish(nil, err)

	timing := r.env.Inventory.Timing
	r.readBackoff.Note(timing, err)
	delay := time.Until(r.readBackoff.RetryAt)
	if errors.Is(err, ErrUnroutable) || delay >= timing.Period/2 {
		return timing.Period
	}
	return delay
}

func (r *Routes) reportRepairs(round change.Round, s steps) {
	for _, batch := range round.Done {
		if batch[0].Repair {
			node := s.waiting[batch[0].Key()][0]
			r.env.Journal.Repaired(kube.Reference(node), batch)
		}
	}
}

// nodeProblem identifies a warning, so that it is sent only once.
type nodeProblem struct {
	node    types.UID
	message string
}

func (r *Routes) reportProblems(d desired, problems map[string]error) {
	var current []nodeProblem
	for _, node := range d.nodes {
		err := problems[node.Name]
		if err == nil || len(node.Spec.PodCIDRs) == 0 {
			continue
		}
		problem := nodeProblem{node.UID, err.Error()}
		current = append(current, problem)
		if r.reportedProblems.Has(problem) {
			continue
		}
		reason := reasonNotRouted
		if errors.Is(err, errTableFull) {
			reason = reasonTableFull
		}
		r.env.Events.Eventf(kube.Reference(node.Node), v1.EventTypeWarning, reason,
			"Pods on other nodes may not reach this Node's pods: %s", problem.message)
	}
	r.reportedProblems.Update(current...)
}

// publishNodes says which Nodes may get pods. A Node that was routed once stays available whatever breaks later.
// The condition taints a Node, so one damaged route table would otherwise stop scheduling in the whole cluster.
func (r *Routes) publishNodes(d desired, problems map[string]error) {
	nodes := map[string]nodeStatus{}
	routed := sets.New[types.UID]()
	for _, node := range d.nodes {
		if len(node.Spec.PodCIDRs) == 0 {
			continue
		}
		status := nodeStatus{uid: node.UID, podCIDRs: node.Spec.PodCIDRs}
		if problems[node.Name] == nil || r.routed.has(node.Node) {
			routed.Insert(node.UID)
		} else {
			status.err = problems[node.Name]
		}
		nodes[node.Name] = status
	}
	r.routed = routedNodes(routed)
	r.publish(nodes, nil)
}

// reportVMsWithoutNode says once that routes outlive the last Node. No Node can carry the event, so kube-system does.
func (r *Routes) reportVMsWithoutNode(vms []cluster.VMID) {
	if len(vms) > 0 && !r.reportedNoNodes {
		subject := &v1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: metav1.NamespaceSystem}
		r.env.Events.Eventf(subject, v1.EventTypeWarning, reasonNoNodes,
			"No Node is left, but the VMs %s still run, so the routes to their pods are kept; "+
				"restart their kubelets to register them again", cluster.Join(vms))
	}
	r.reportedNoNodes = len(vms) > 0
}
