package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The types of conditions. True is good for each.
const (
	conditionReady      = "Ready"
	conditionPathsOpen  = "PathsOpen"
	conditionAPIServers = "APIServersReady"
	conditionReachable  = "Reachable"
	conditionRepaired   = "Repaired"
	conditionFailover   = "FailoverPossible"
	conditionNoWarnings = "NoWarnings"
)

var conditionTypes = []string{
	conditionReady, conditionPathsOpen, conditionAPIServers, conditionReachable, conditionRepaired, conditionFailover, conditionNoWarnings,
}

const (
	// reasonUnexplained is a failure to connect that nothing in the API accounts for.
	reasonUnexplained = "UnexplainedFailure"
	reasonUnreadable  = "CloudUnreadable"
)

// status is the outcome of a pass.
type status struct {
	endpoint   Endpoint
	conditions []metav1.Condition
	// changed are the conditions that are news since the pass before.
	changed []metav1.Condition
}

func good(kind, reason, format string, args ...any) metav1.Condition {
	return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func bad(kind, reason string, messages ...string) metav1.Condition {
	const most = 5
	if len(messages) > most {
		messages = append(slices.Clone(messages[:most]), fmt.Sprintf("And %d more; run osc-ccm doctor", len(messages)-most))
	}
	return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: strings.Join(messages, ". ")}
}

func unknown(kind, reason, message string) metav1.Condition {
	return metav1.Condition{Type: kind, Status: metav1.ConditionUnknown, Reason: reason, Message: message}
}

func unknownStatus(readErr error) status {
	return status{conditions: []metav1.Condition{unknown(conditionReady, reasonUnreadable, cmp.Or(readErr, errSilent).Error())}}
}

func (r *reconciler) statusOf(a *assessment, readErr error) status {
	reachable := r.reachable(a)
	measure(a, reachable.Reason == reasonUnexplained)
	conditions := []metav1.Condition{a.ready(reachable), a.pathsOpen(), a.apiServersReady(), reachable, r.repairs(a, readErr), a.noWarnings(r.healthErr)}
	if a.ip != nil {
		conditions = append(conditions, a.failoverPossible())
	}
	r.doubt(conditions)
	return status{endpoint: a.Endpoint, conditions: conditions}
}

// doubt turns to Unknown the good conditions that rest on reads which are out of date. Those that rest on probes stand.
func (r *reconciler) doubt(conditions []metav1.Condition) {
	paths, _ := r.kinds()
	endpoint := r.options.endpointKinds()
	restsOn := map[string]inventory.Kinds{
		conditionReady: endpoint, conditionPathsOpen: paths, conditionFailover: paths, conditionNoWarnings: endpoint,
	}
	for i, c := range conditions {
		if kinds, ok := restsOn[c.Type]; ok && c.Status == metav1.ConditionTrue && r.readErr != nil && r.isOutdated(kinds) {
			conditions[i] = unknown(c.Type, reasonUnreadable, fmt.Sprintf("it was true at %s, and the cloud could not be read since",
				r.inv.ReadAt(kinds).UTC().Format(time.RFC3339)))
		}
	}
}

// publish finds the conditions that are news, and logs them. A good one is news when it follows a bad one, or if it is Ready.
func (r *reconciler) publish(ctx context.Context, s status) status {
	if errors.Is(ctx.Err(), context.Canceled) {
		return s // A shutdown fails every probe and read, which is no news of the endpoint.
	}
	var current []metav1.Condition
	for _, c := range s.conditions {
		if c.Status == metav1.ConditionTrue {
			c = metav1.Condition{Type: c.Type, Status: c.Status}
		}
		current = append(current, c)
	}
	for _, news := range r.reported.Update(current...) {
		c := *meta.FindStatusCondition(s.conditions, news.Type)
		if c.Status == metav1.ConditionTrue && c.Type != conditionReady && !r.wasBad[c.Type] {
			continue
		}
		s.changed, r.wasBad[c.Type] = append(s.changed, c), c.Status != metav1.ConditionTrue
		if logger := klog.FromContext(ctx).WithValues("condition", c.Type, "status", c.Status, "reason", c.Reason, "message", c.Message); c.Status == metav1.ConditionFalse {
			logger.Error(nil, "The kube-api endpoint needs attention")
		} else {
			logger.Info("The state of the kube-api endpoint changed")
		}
	}
	return s
}

func (a *assessment) ready(reachable metav1.Condition) metav1.Condition {
	switch {
	case a.lbu == nil && a.ip == nil:
		return bad(conditionReady, "EndpointNotFound", a.Problems[0])
	case len(a.serving) == 0:
		return bad(conditionReady, "NoHealthyBackend", fmt.Sprintf("%s leads to no API server that is up", a.Endpoint.Name))
	case reachable.Status == metav1.ConditionFalse:
		return bad(conditionReady, "Unreachable", fmt.Sprintf("connections to %s fail", a.Endpoint.Name))
	default:
		return good(conditionReady, "Serving", "%s leads to %s", a.Endpoint.Name, cluster.Join(a.serving))
	}
}

// pathsOpen folds the paths that one hop stops.
func (a *assessment) pathsOpen() metav1.Condition {
	var hops []network.Hop
	stopped := map[network.Hop][]Path{}
	for _, path := range a.Broken() {
		hop, _ := path.FirstBroken()
		hops, stopped[hop] = lists.AppendNew(hops, hop), append(stopped[hop], path)
	}
	var messages []string
	for _, hop := range hops {
		first, more := stopped[hop][0], ""
		if others := len(stopped[hop]) - 1; others > 0 {
			more = fmt.Sprintf(" (and %d more)", others)
		}
		messages = append(messages, fmt.Sprintf("%s cannot reach %s on port %d%s: %s", first.From, first.To, first.Port, more, hop))
	}
	if len(messages) > 0 {
		return bad(conditionPathsOpen, "HopBroken", messages...)
	}
	return good(conditionPathsOpen, "NoHopBroken", "no hop that the API shows is broken")
}

func (a *assessment) apiServersReady() metav1.Condition {
	var failing []string
	for _, m := range a.controlPlanes {
		if !m.running() {
			failing = append(failing, fmt.Sprintf("%s is %s", m, m.State))
		} else if !a.answers(m) {
			failing = append(failing, fmt.Sprintf("%s: %s", m, a.probeOf(m)))
		}
	}
	switch {
	case len(a.controlPlanes) == 0:
		return bad(conditionAPIServers, "NoControlPlane", "no control plane was found")
	case len(failing) > 0:
		return bad(conditionAPIServers, "ProbeFailed", failing...)
	default:
		return good(conditionAPIServers, "ProbesPassed", "the API servers of all %d control planes answer", len(a.controlPlanes))
	}
}

// reachable reports the dial of the endpoint, which decides nothing.
func (r *reconciler) reachable(a *assessment) metav1.Condition {
	switch {
	case r.dialed.outcome == "":
		return unknown(conditionReachable, "NotDialled", cmp.Or(r.dialed.detail, "the endpoint has no address, or this process runs outside the cluster"))
	case r.dialFailures < failuresToAct:
		return good(conditionReachable, "Connected", "connections to %s do not keep failing", a.Endpoint.Name)
	case !a.everyHopOpen() || r.readErr != nil:
		return bad(conditionReachable, "DialFailed", r.dialed.String())
	}
	host, _ := os.Hostname()
	return bad(conditionReachable, reasonUnexplained, fmt.Sprintf(
		"since %s, connections from host %s to the endpoint fail (%s), although the API shows every hop open. "+
			"Look for a firewall on that host; if there is none, give this to Outscale's support: %s",
		r.failingSince.UTC().Format(time.RFC3339), host, r.dialed, a.supportEvidence()))
}

// everyHopOpen reports whether a connection from any node must get through. A backend that
// the LBU still takes for up, but that does not answer, explains a failure too.
func (a *assessment) everyHopOpen() bool {
	return len(a.serving) > 0 &&
		!slices.ContainsFunc(a.Paths, func(p Path) bool { return p.Purpose == NodeToEndpoint && p.State() != network.Open }) &&
		(a.lbu == nil || a.health != nil && !slices.ContainsFunc(a.lbu.Backends, func(id cluster.VMID) bool {
			return a.health[id] == outscale.HealthUp && !slices.Contains(a.serving, id)
		}))
}

func (a *assessment) supportEvidence() string {
	var sources, hops []string
	for _, path := range a.Paths {
		if path.Purpose != NodeToEndpoint {
			continue
		}
		for _, source := range path.Sources {
			sources = lists.AppendNew(sources, source.Addr().String())
		}
		for _, hop := range path.Hops {
			hops = lists.AppendNew(hops, hop.String())
		}
	}
	return fmt.Sprintf("Net %s; endpoint %s, %s; sources %s; backends that are up and answer directly %s; open hops: %s",
		a.s.Net, strings.TrimSpace(a.Endpoint.Name+" "+a.Endpoint.DNSName), at(a.Endpoint.Address, a.Endpoint.Port),
		cluster.Join(sources), cluster.Join(a.serving), strings.Join(hops[:min(len(hops), 20)], "; "))
}

// repairs says what is left to do, and why.
func (r *reconciler) repairs(a *assessment, readErr error) metav1.Condition {
	var pending []string
	for _, batch := range a.Plan.Batches() {
		pending = append(pending, fmt.Sprintf("%s: %s", batch.Why(), batch))
	}
	switch failures, readErr := r.failures(a.Plan), cmp.Or(readErr, r.readErr); {
	case failures != nil:
		return bad(conditionRepaired, "RepairFailed", strings.Split(failures.Error(), "\n")...)
	case errors.Is(readErr, context.DeadlineExceeded):
		return bad(conditionRepaired, reasonUnreadable, errSilent.Error())
	case readErr != nil:
		return bad(conditionRepaired, reasonUnreadable, readErr.Error())
	case len(pending) > 0 && r.repair == controller.Report:
		return bad(conditionRepaired, "RepairHeld", slices.Concat([]string{"--drift-repair=report holds back these repairs"}, pending, a.Problems)...)
	case len(a.Problems) > 0:
		return bad(conditionRepaired, "CannotRepair", a.Problems...)
	case len(pending) > 0:
		return bad(conditionRepaired, "RepairPending", pending...)
	default:
		return good(conditionRepaired, "NothingToRepair", "there is nothing to repair")
	}
}

func (a *assessment) noWarnings(healthErr error) metav1.Condition {
	warnings := a.Warnings
	if healthErr != nil && a.health == nil {
		warnings = append(slices.Clone(warnings), "a backend that is stuck DOWN would go unnoticed: "+healthErr.Error())
	}
	if len(warnings) > 0 {
		return bad(conditionNoWarnings, "Warning", warnings...)
	}
	return good(conditionNoWarnings, "NoWarning", "there is no warning")
}

func (a *assessment) failoverPossible() metav1.Condition {
	if len(a.spares) == 0 {
		return bad(conditionFailover, "NoCandidate", append([]string{"no other control plane can take the IP"}, a.skipped...)...)
	}
	return good(conditionFailover, "CandidateReady", "%s", strings.Join(append([]string{cluster.Join(a.spares) + " can take the IP"}, a.skipped...), ". "))
}
