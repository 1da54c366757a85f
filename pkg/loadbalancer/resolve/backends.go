package resolve

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolveBackends chooses the VMs to link. Health matters only for a node that is leaving, since the LBU's own check
// steers traffic faster than the API could.
func (r *resolver) resolveBackends() {
	r.StillNeeded = map[cluster.VMID]string{}
	nodes := r.actual.Nodes
	switch {
	case nodes == nil:
		r.Backends = r.linkedVMs(r.owned.LBUs[:min(len(r.owned.LBUs), 1)])
	case r.desired.Selector == nil:
		// The selector is unreadable, so the Nodes that are linked stay and no other joins.
		r.Backends = nodes.Where(func(id cluster.VMID, _ model.Node) bool { return r.isLinked(id) })
		r.keepAllLeaving(r.Backends.Leaving, selectorIsUnreadable)
	default:
		r.Backends = r.withoutLeaving(nodes.Select(r.desired.Selector))
		r.keepInheritedBackends()
	}
}

// isLinked reports whether any LBU of the owner has a VM.
func (r *resolver) isLinked(id cluster.VMID) bool { return outscale.IsLinked(r.owned.LBUs, id) }

// keepInheritedBackends sets aside a selector that never worked. Version 0 of Outscale's CCM ignores it, and version 1
// links every VM if no Node matches.
func (r *resolver) keepInheritedBackends() {
	if r.desired.Selector.Empty() || len(r.Backends.Nodes) > 0 {
		return
	}
	for _, lbu := range r.owned.LBUs {
		if len(lbu.Backends) > 0 && r.MayKeep.Has(model.BackendSet) {
			r.Backends = r.linkedVMs(r.owned.LBUs)
			r.keepAllLeaving(r.Backends.IDs, selectorIsKept)
			r.keep(model.BackendSet, 0, "LBU %s has backends although no Node has the labels of the annotation "+
				"osc-load-balancer-target-node-labels", lbu.Name)
			return
		}
	}
}

// linkedVMs returns the backends that some LBUs have, as far as their VMs exist.
func (r *resolver) linkedVMs(lbus []*outscale.LBU) *model.Backends {
	linked := map[cluster.VMID]model.Node{}
	for _, lbu := range lbus {
		for _, id := range lbu.Backends {
			if r.cloud.VMs[id] != nil || r.actual.Nodes == nil {
				linked[id] = model.Node{}
			}
		}
	}
	return model.NewBackends(r.cloud.VMs, linked)
}

// resolveKeepLinked finds the VMs that are linked, are no longer backends, and must not be unlinked yet.
func (r *resolver) resolveKeepLinked(lbu *model.LBU) {
	lbu.KeepLinked = sets.New(r.leavingButNeeded(lbu.Actual)...)
	if r.Backends.NoNodes {
		// Deleting every Node is an accident, and the VMs may well go on serving.
		lbu.KeepLinked.Insert(lists.Select(lbu.Actual.Backends, r.actual.IsRunning)...)
	}
	for id := range lbu.KeepLinked {
		r.Pending.Add(model.BackendItem(id))
	}
}

// resolveNodeRules decides which ports of which nodes the LBUs must reach.
func (r *resolver) resolveNodeRules() {
	rules := &r.NodeRules
	rules.Pools = r.reachablePools()
	rules.Role = r.desired.TargetRole
	rules.Forbidden = r.desired.NoNodeRules
	rules.CheckPort = r.desired.HealthCheck.Port

	ports := sets.New[outscale.Port]()
	for _, lbu := range r.LBUs {
		ports.Insert(lbu.HealthCheck.Port)
		for _, listener := range lbu.Listeners {
			ports.Insert(listener.BackendPort)
		}
	}
	if !r.Frozen.Has(model.HealthCheck) {
		ports.Insert(rules.CheckPort)
	}
	if r.opensKubeProxy {
		ports.Insert(network.KubeProxyPort)
	}
	rules.Ports = sets.List(ports.Delete(0))
	rules.SpanFrom, rules.SpanTo = nodePortSpan(sets.List(rules.Own))

	if r.isUneditedSinceTakeover(r.LBUs[0]) {
		r.Kept |= model.NodeRules
	}
	rules.KeepUseful = (r.Frozen | r.Kept).Has(model.NodeRules)

	// A linked VM that the API does not list, or that has no Node, may have any group.
	isLinked := func(id cluster.VMID) bool { return outscale.IsLinked(r.Serving, id) }
	servesWithoutNodes := r.Backends.NoNodes && len(r.Serving) > 0 && len(r.Serving[0].Backends) > 0
	rules.KeepAll = servesWithoutNodes || slices.ContainsFunc(r.Backends.Unlisted, isLinked)
}

// mostNodeRules is how many node ports of one balancer get a rule each. All balancers share the nodes' quota.
const mostNodeRules = 8

// nodePortSpan returns the ports that one rule opens, if the sorted node ports are too many for a rule each.
// An LBU sends traffic only where its listeners lead, so the ports in between do not matter. The span is Kubernetes'
// whole default range if that has them all, so that it need not be replaced for a new port.
func nodePortSpan(nodePorts []outscale.Port) (from, to outscale.Port) {
	if len(nodePorts) <= mostNodeRules {
		return 0, 0
	}
	first := nodePorts[0]
	last := nodePorts[len(nodePorts)-1]
	if first < model.FirstNodePort || last > model.LastNodePort {
		return first, last
	}
	return model.FirstNodePort, model.LastNodePort
}

// reachablePools returns the backends in the Net of the LBUs, and reports the others.
func (r *resolver) reachablePools() []*model.Pool {
	backends := r.Backends
	hasRunningBackend := func(lbu *outscale.LBU) bool { return slices.ContainsFunc(lbu.Backends, r.actual.IsRunning) }
	if backends.NoNodes && slices.ContainsFunc(r.Serving, hasRunningBackend) {
		r.Notes.Add(model.Unavailable, "the cluster has no Node left while their VMs still run, "+
			"so the LBU keeps its backends; restart the kubelets to register them again")
	} else if len(backends.IDs) == 0 {
		r.Notes.Add(model.Unavailable, "no Node can be a backend, so the Service gets no traffic; "+
			"check the Nodes' labels and the annotation osc-load-balancer-target-node-labels")
	}
	if len(backends.Unlisted) > 0 {
		r.Notes.Add(model.NodeSkipped, "the API does not list the VM of node %s, so it cannot be linked; "+
			"check the Node's provider id", cluster.Join(lists.Map(backends.Unlisted, backends.Name)))
	}

	var pools []*model.Pool
	for _, pool := range backends.Pools {
		if pool.Net == r.net() {
			pools = append(pools, pool)
			continue
		}
		r.Notes.Add(model.NodeSkipped, "node %s is outside Net %s, where an LBU cannot reach it; "+
			"label it node.kubernetes.io/exclude-from-external-load-balancers",
			cluster.Join(lists.Map(pool.VMs, backends.Name)), r.net())
	}
	return pools
}

// resolveRelink picks at most one stuck backend to link again, and reports those that this has not cured.
func (r *resolver) resolveRelink() {
	for _, lbu := range r.LBUs {
		stuck := r.actual.Health.Stuck[lbu.Name()]
		for _, id := range stuck.Exhausted {
			if r.hasNoReasonToBeDown(lbu, id) {
				r.Notes.Add(model.Stuck, "LBU %s reports node %s unhealthy. Security groups allow the check, and "+
					"linking it again did not help; check that the node answers on port %d, then ask Outscale's "+
					"support",
					lbu.Name(), r.Backends.Name(id), lbu.HealthCheck.Port)
			}
		}
		for _, id := range stuck.Due {
			if r.Relink == nil && r.hasNoReasonToBeDown(lbu, id) {
				r.Relink = &change.Relink{LBU: lbu.Name(), VM: id}
			}
		}
	}
}

// hasNoReasonToBeDown reports whether a backend is linked, is checked on the right port, and has an open path.
func (r *resolver) hasNoReasonToBeDown(lbu *model.LBU, id cluster.VMID) bool {
	vm := r.cloud.VMs[id]
	port := lbu.Actual.HealthCheck.Port
	if vm == nil || !lbu.Actual.HasBackend(id) || !r.Backends.Has(id) || port != lbu.HealthCheck.Port {
		return false
	}
	return !network.LBUToVM(r.cloud, lbu.Actual, vm, port).NeedsRepair()
}
