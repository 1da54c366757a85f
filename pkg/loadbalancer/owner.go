package loadbalancer

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// sharedNamespace stands in the tags of a shared LBU. No namespace can have this name.
const sharedNamespace = "(shared)"

// owner returns whose balancer serves a Service. It stays where it has something, whatever its annotation says now.
func (r *request) owner(cloud inventory.Snapshot) planner.Owner {
	key := r.parsed.Share
	switch {
	case r.record.share != "" && len(r.record.ports) > 0:
		key = r.record.share
	case key == "":
	case r.record.share == "" && len(r.desired.Owner.Published)+len(r.record.lbus) > 0, len(r.desired.OwnedLBUs(cloud)) > 0:
		key = ""
	}
	if key == "" {
		return r.desired.Owner
	}
	return planner.Owner{ID: cluster.OwnerID("share-" + cluster.Digest(key)), Namespace: sharedNamespace, Name: key, Share: key, Class: r.desired.Owner.Class}
}

// design is the balancer that some Services ask for together.
type design struct {
	// Desired lacks the backends, which selector chooses. That is nil if it is in doubt.
	planner.Desired
	selector labels.Selector
	// terms is the digest of what the members of a shared balancer agree on.
	terms string
}

// designFor settles what each Service is granted, and returns the balancer that serves them. There must be one at least.
func designFor(owner planner.Owner, requests []*request, cloud inventory.Snapshot) design {
	for _, r := range requests {
		r.ports, r.refusals = nil, nil
		if r.parsed.Share != owner.Share && !r.parsed.Frozen.Has(planner.Instances) {
			r.refusals.Add(planner.NotApplied, "the annotation osc-load-balancer-share was added, changed or removed while the Service has an LBU, "+
				"which keeps serving as it is; undo the edit, or make a new Service and move the clients over")
		}
	}
	if owner.Share != "" {
		return designShared(owner, requests, cloud)
	}
	r := requests[0]
	r.ports = r.desired.Ports
	return design{Desired: r.desired, selector: r.selector}
}

// deletionFor returns what a deletion needs to know of the balancer that these Services leave.
func deletionFor(owner planner.Owner, leaving []*request) planner.Desired {
	if owner.Share == "" {
		return leaving[0].desired
	}
	want := planner.Desired{Owner: owner}
	for _, r := range leaving {
		want.Owner.Published = lists.AppendNew(want.Owner.Published, r.desired.Owner.Published...)
		want.Retain = want.Retain || r.parsed.Retain && len(r.record.ports) > 0
	}
	return want
}

// concerns reports whether a step is about the whole balancer, or about one of the ports that a Service has or had on it.
func (r *request) concerns(owner planner.Owner, step change.Step) bool {
	if owner.Share == "" {
		return true
	}
	mine, particular := r.hasPortOf(step)
	return mine || !particular && len(r.ports) > 0
}

// notesAmong returns the notes of a plan that are about the whole balancer, or about the Service's own ports.
func (r *request) notesAmong(owner planner.Owner, notes planner.Notes) planner.Notes {
	return lists.Select(notes, func(note planner.Note) bool {
		return owner.Share == "" || len(r.ports) > 0 && (note.Port == 0 || slices.Contains(r.frontPorts(), note.Port))
	})
}

// hasPortOf reports whether a step is about a port of the Service, and whether it is about any port.
func (r *request) hasPortOf(step change.Step) (mine, particular bool) {
	within := func(first, last outscale.Port) bool {
		in := func(port outscale.Port) bool { return first <= port && port <= last }
		return slices.ContainsFunc(r.record.ports, in) || slices.ContainsFunc(r.ports, func(p planner.Port) bool { return in(p.Port) || in(p.BackendPort) })
	}
	switch edit := step.Change.(type) {
	case change.CreateListener:
		return within(edit.Listener.BackendPort, edit.Listener.BackendPort), true
	case change.DeleteListener:
		return within(edit.Listener.Port, edit.Listener.Port), true
	case change.SetCertificate:
		return within(edit.Port, edit.Port), true
	case change.SetSticky:
		return within(edit.Port, edit.Port), true
	case change.SetProxy:
		return within(edit.BackendPort, edit.BackendPort), true
	case change.Grant:
		return within(edit.Rule.From, edit.Rule.To), edit.Rule.From != network.KubeProxyPort
	case change.Revoke:
		return within(edit.Rule.From, edit.Rule.To), true
	case change.UploadCertificate:
		return slices.ContainsFunc(r.ports, func(p planner.Port) bool { return p.Pair != nil && *p.Pair == edit.Pair }), true
	default:
		return false, false
	}
}
