package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// The types of conditions. For each, True is good.
const (
	conditionReady      = "Ready"
	conditionPathsOpen  = "PathsOpen"
	conditionAPIServers = "APIServersReady"
	conditionReachable  = "Reachable"
	conditionRepaired   = "Repaired"
	conditionFailover   = "FailoverPossible"
	conditionPermitted  = "Permitted"
	conditionNoWarnings = "NoWarnings"
)

const (
	// reasonUnexplained means that connections fail, although the API shows nothing that would stop them.
	reasonUnexplained = "UnexplainedFailure"
	reasonUnreadable  = "CloudUnreadable"
)

// maxEvidenceHops keeps the message of a condition short enough to read.
const maxEvidenceHops = 20

// conditions returns the conditions of the endpoint. host is the machine that the probes came from. It is pure.
func (s summary) conditions(host string) []metav1.Condition {
	reachable := s.reachable(host)
	conditions := []metav1.Condition{
		unlessOutdated(s.ready(reachable), s.actual.endpointOutdatedSince),
		unlessOutdated(s.pathsOpen(), s.actual.pathsOutdatedSince),
		s.apiServersReady(),
		reachable,
		s.repaired(),
		unlessOutdated(s.permitted(), s.actual.endpointOutdatedSince),
		unlessOutdated(s.noWarnings(), s.actual.endpointOutdatedSince),
	}
	if s.target.floatingIP != nil {
		conditions = append(conditions, unlessOutdated(s.failoverPossible(), s.actual.pathsOutdatedSince))
	}
	return conditions
}

// unlessOutdated turns a True condition to Unknown if the reads that it rests on are outdated.
func unlessOutdated(c metav1.Condition, outdatedSince time.Time) metav1.Condition {
	if c.Status != metav1.ConditionTrue || outdatedSince.IsZero() {
		return c
	}
	message := fmt.Sprintf("osc-ccm has not been able to read the cloud since %s, so it may not notice damage to the "+
		"kube-api endpoint. That alone stops no traffic; the condition Repaired has the error",
		formatTime(outdatedSince))
	return kube.UnknownCondition(c.Type, reasonUnreadable, message)
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (s summary) ready(reachable metav1.Condition) metav1.Condition {
	name := s.target.endpoint.Name
	switch {
	case s.target.lbu == nil && s.target.floatingIP == nil:
		return kube.FalseCondition(conditionReady, "EndpointNotFound", s.found.Problems[0])
	case len(s.found.serving) == 0:
		message := fmt.Sprintf("the kube-api endpoint %s leads to no API server that is up, so kubelets and users "+
			"probably cannot reach Kubernetes; read the conditions APIServersReady and PathsOpen, "+
			"or run osc-ccm doctor", name)
		return kube.FalseCondition(conditionReady, "NoHealthyBackend", message)
	case reachable.Status == metav1.ConditionFalse:
		message := fmt.Sprintf("connections to the kube-api endpoint %s fail, so kubelets and users may not reach "+
			"Kubernetes; read the conditions Reachable and PathsOpen", name)
		return kube.FalseCondition(conditionReady, "Unreachable", message)
	default:
		return kube.TrueCondition(conditionReady, "Serving", name+" leads to "+cluster.Join(s.found.serving))
	}
}

// pathsOpen has one message for each broken hop, however many paths it stops.
func (s summary) pathsOpen() metav1.Condition {
	blockages := network.Blockages(s.found.Broken(), Path.FirstBroken)
	if len(blockages) == 0 {
		return kube.TrueCondition(conditionPathsOpen, "NoHopBroken", network.NothingBroken)
	}

	var messages []string
	for _, blockage := range blockages {
		first := blockage.Paths[0]
		message := fmt.Sprintf("%s cannot reach %s on port %d", first.From, first.To, first.Port)
		if more := len(blockage.Paths) - 1; more > 0 {
			message += fmt.Sprintf(" (and %d more)", more)
		}
		messages = append(messages, message+": "+blockage.Hop.String())
	}
	return kube.FalseCondition(conditionPathsOpen, "HopBroken", messages...)
}

func (s summary) apiServersReady() metav1.Condition {
	controlPlanes := s.target.controlPlanes
	if len(controlPlanes) == 0 {
		message := "no control plane was found; the condition NoWarnings says how to tag their VMs"
		return kube.FalseCondition(conditionAPIServers, "NoControlPlane", message)
	}
	var failing []string
	for _, vm := range controlPlanes {
		if !vm.running() {
			failing = append(failing, fmt.Sprintf("%s is %s", vm, vm.State))
		} else if !vm.answers() {
			failing = append(failing, fmt.Sprintf("%s: %s", vm, vm.probe))
		}
	}
	if len(failing) > 0 {
		return kube.FalseCondition(conditionAPIServers, "ProbeFailed", failing...)
	}
	message := fmt.Sprintf("the API servers of all %d control planes answer", len(controlPlanes))
	return kube.TrueCondition(conditionAPIServers, "ProbesPassed", message)
}

func (s summary) reachable(host string) metav1.Condition {
	dial := s.dials.result
	switch {
	case dial.outcome == notProbed:
		message := cmp.Or(dial.detail, "the endpoint has no address, or this process runs outside the cluster")
		return kube.UnknownCondition(conditionReachable, "NotDialled", message)
	case s.dials.failures < failuresToAct:
		return kube.TrueCondition(conditionReachable, "Connected", s.target.endpoint.Name+" accepts connections")
	case s.actual.readErr != nil, !s.shouldBeReachable():
		// The message has no running count, because each change of it raises an event.
		message := fmt.Sprintf("at least %d connections in a row to the kube-api endpoint %s have failed: %s; "+
			"the conditions PathsOpen and APIServersReady should say why", failuresToAct, s.target.endpoint.Name, dial)
		return kube.FalseCondition(conditionReachable, "DialFailed", message)
	default:
		return kube.FalseCondition(conditionReachable, reasonUnexplained, fmt.Sprintf(
			"since %s, connections from host %s to the endpoint fail (%s), although a backend is up "+
				"and the routes and security groups let them through. "+
				"Look for a firewall on that host; if there is none, give this to Outscale's support: %s",
			formatTime(s.dials.failingSince), host, dial, s.evidenceForSupport()))
	}
}

// shouldBeReachable reports whether, by all that is known, a connection from any node must get through.
func (s summary) shouldBeReachable() bool {
	if len(s.found.serving) == 0 {
		return false
	}
	for _, path := range s.found.Paths {
		if path.Purpose == NodeToEndpoint && path.State() != network.Open {
			return false
		}
	}
	if s.target.lbu == nil {
		return true
	}
	// Connections also fail while the LBU sends them to a backend that has stopped answering.
	isWronglyUp := func(id cluster.VMID) bool {
		return s.actual.health[id] == outscale.HealthUp && !slices.Contains(s.found.serving, id)
	}
	return s.actual.health != nil && !slices.ContainsFunc(s.target.lbu.Backends, isWronglyUp)
}

func (s summary) evidenceForSupport() string {
	var sources, hops []string
	for _, path := range s.found.Paths {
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
	hops = hops[:min(len(hops), maxEvidenceHops)]

	endpoint := s.target.endpoint
	names := strings.TrimSpace(endpoint.Name + " " + endpoint.DNSName)
	return strings.Join([]string{
		fmt.Sprintf("Net %s", s.actual.cloud.Net),
		fmt.Sprintf("endpoint %s, %s", names, addrPort(endpoint.Address, endpoint.Port)),
		"sources " + cluster.Join(sources),
		"backends that are up and answer directly " + cluster.Join(s.found.serving),
		"open hops: " + strings.Join(hops, "; "),
	}, "; ")
}

// repaired says what is left to repair, and why.
func (s summary) repaired() metav1.Condition {
	var pending []string
	for _, batch := range s.found.Plan.Batches() {
		pending = append(pending, fmt.Sprintf("%s: %s", batch.Why(), batch))
	}
	failures := lists.Map(change.Summarize(s.outcome.Failed), error.Error)
	readErr := cmp.Or(s.freshReadErr, s.actual.readErr)

	switch {
	case len(failures) > 0:
		return kube.FalseCondition(conditionRepaired, "RepairFailed", failures...)
	case errors.Is(readErr, context.DeadlineExceeded):
		return kube.FalseCondition(conditionRepaired, reasonUnreadable, errNoAnswer.Error())
	case readErr != nil:
		return kube.FalseCondition(conditionRepaired, reasonUnreadable, readErr.Error())
	case len(pending) > 0 && s.repair == controller.Report:
		heading := []string{"--drift-repair=report holds back these repairs"}
		messages := slices.Concat(heading, pending, s.found.Problems)
		return kube.FalseCondition(conditionRepaired, "RepairHeld", messages...)
	case len(s.found.Problems) > 0:
		return kube.FalseCondition(conditionRepaired, "CannotRepair", s.found.Problems...)
	case len(pending) > 0:
		return kube.FalseCondition(conditionRepaired, "RepairPending", pending...)
	default:
		return kube.TrueCondition(conditionRepaired, "NothingToRepair", "there is nothing to repair")
	}
}

// permitted is apart from the warnings, so that its event is not repeated each time that one of those changes.
func (s summary) permitted() metav1.Condition {
	if len(s.actual.denied) > 0 {
		return kube.FalseCondition(conditionPermitted, "ActionsDenied", describeDenied(s.actual.denied))
	}
	return kube.TrueCondition(conditionPermitted, "NothingDenied", "the EIM policy has refused no read")
}

// lostWithout says what each of the reads that a reconcile can do without is good for.
var lostWithout = map[outscale.Action]string{
	outscale.ReadNatServices:                "a new NAT address is not admitted",
	outscale.ReadInternetServices:           "the internet service is not checked",
	outscale.ReadVmsHealth:                  "a backend that wrongly stays unhealthy goes unnoticed",
	outscale.DescribeLoadBalancerAttributes: "connection draining is not turned on",
}

func describeDenied(actions []outscale.Action) string {
	losses := lists.Map(slices.Sorted(slices.Values(actions)), func(action outscale.Action) string {
		return fmt.Sprintf("%s, so %s", action, lostWithout[action])
	})
	return fmt.Sprintf("the credentials lack the action %s. Everything else still works; "+
		"to allow these actions, use the EIM policy deploy/eim/controller.json", strings.Join(losses, "; and "))
}

func (s summary) noWarnings() metav1.Condition {
	warnings := slices.Clone(s.found.Warnings)
	_, isDenied := deniedAction(s.actual.healthErr)
	if s.actual.health == nil && s.actual.healthErr != nil && !isDenied {
		warnings = append(warnings, "cannot read the health of the LBU's backends, so osc-ccm would not notice "+
			"a working control plane that the LBU reports as unhealthy: "+s.actual.healthErr.Error())
	}
	if len(warnings) > 0 {
		return kube.FalseCondition(conditionNoWarnings, "Warning", warnings...)
	}
	return kube.TrueCondition(conditionNoWarnings, "NoWarning", "there is no warning")
}

func (s summary) failoverPossible() metav1.Condition {
	ip := s.target.floatingIP
	if len(ip.candidates) == 0 {
		const risk = "no other control plane can take the floating IP, so the kube-api goes down if its holder fails"
		messages := append([]string{risk}, ip.skipped...)
		return kube.FalseCondition(conditionFailover, "NoCandidate", messages...)
	}
	ids := lists.Map(ip.candidates, func(c candidate) cluster.VMID { return c.ID })
	slices.Sort(ids) // The message then stays the same when only the order of preference changes.
	messages := append([]string{cluster.Join(ids) + " can take the IP"}, ip.skipped...)
	return kube.TrueCondition(conditionFailover, "CandidateReady", strings.Join(messages, ". "))
}
