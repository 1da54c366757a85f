package controlplane

import (
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// This file has the rule for a control plane that is leaving. Services have a rule of their own, which shares only
// kube.IsLeaving with this one, because the two differ in what they know and in what a delay costs:
//
//   - An API server can be probed, so that shows which backends work. A Service must go by its Nodes and endpoints.
//   - A control plane loses its etcd member within seconds of the cordon, and then fails every request. So its unlink
//     waits only for a short time, and any number may be out. A Service's node goes on serving, so it can wait.
//   - A guard runs this rule too, and knows no Node.

// The bounds of connection draining, in seconds. Longer draining would keep kubelets on an API server that has lost
// its etcd member.
const (
	minDraining = 5
	maxDraining = 10
)

// canDoWithout reports whether a leaving control plane should be out of the LBU.
//
// Unlink it only if a control plane that is not leaving serves. Otherwise two leaving ones could both be unlinked.
// Link it again only if no backend serves at all.
func (t targetState) canDoWithout(vm member) bool {
	if !vm.attached {
		return slices.ContainsFunc(t.controlPlanes, member.serves)
	}
	staysAndServes := func(other member) bool { return !other.leaving && other.surelyUp && other.answers() }
	return !t.addOnly && slices.ContainsFunc(t.controlPlanes, staysAndServes)
}

// leavingBackends returns the leaving control planes that have yet to be unlinked.
func (l *lbuTarget) leavingBackends() []member {
	return lists.Select(l.leaving, func(vm member) bool { return vm.attached })
}

// resolveDraining decides on connection draining, and on what an unlink must wait for.
//
// An LBU whose check we keep gets draining in advance, because the change makes it reload and so delays an unlink.
// Any other stays as its owner made it, until a control plane leaves.
func (l *lbuTarget) resolveDraining(actual actualState, known facts) {
	unlinks := len(l.leavingBackends()) > 0
	l.wantsDraining = unlinks || l.keepsCheck
	if !l.wantsDraining {
		return
	}

	have := actual.cloud.Details[l.Name].Attributes
	if have != nil && !hasShortDraining(*have) {
		want := *have
		want.Draining = true
		want.DrainingTimeout = minDraining
		l.attributes = &want
	}

	// To cut its connections is better than to leave a backend linked that is about to fail every request.
	switch {
	case !unlinks, known.unlinkOverdue:
	case have == nil && outscale.ClassOf(actual.attributesErr) != outscale.Denied:
		l.unlinkWaitsFor = "its attributes have been read"
	case l.attributes != nil && !known.failures[change.KeyOf(l.setAttributes())].IsLasting():
		l.unlinkWaitsFor = "its connection draining is on"
	case l.State != outscale.LBUActive:
		l.unlinkWaitsFor = "it is active"
	}
}

func (l *lbuTarget) setAttributes() change.SetAttributes {
	return change.SetAttributes{LBU: l.Name, Attributes: *l.attributes}
}

func hasShortDraining(a outscale.Attributes) bool {
	return a.Draining && a.DrainingTimeout >= minDraining && a.DrainingTimeout <= maxDraining
}

// waitsToUnlink reports whether a leaving backend will be unlinked as soon as the LBU is ready for it.
func (t targetState) waitsToUnlink() bool { return t.lbu != nil && t.lbu.unlinkWaitsFor != "" }
