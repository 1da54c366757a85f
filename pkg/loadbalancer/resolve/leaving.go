package resolve

import (
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// This file has the rule for a node that is leaving a Service's LBUs. The node is unlinked if all of these hold:
//
//  1. A read of health, made since the node began to leave, shows a backend up that is not leaving.
//  2. Under the Local policy, the node has no endpoint, or the nodes that are not leaving have at least half of them.
//  3. With this node, no more than half of the balancer's nodes are out.
//  4. If the Service is paused, the LBU's attributes have been read, so that draining can be turned on.
//  5. The Service's selector chooses the backends. If it is unreadable, or a takeover has set it aside,
//     resolveBackends calls keepAllLeaving in place of withoutLeaving.
//
// A node that is out is linked again if it works and every other backend is down, or if the Local policy needs its
// endpoints. For both, a node that is leaving and still linked counts as a backend. So a node that is out does not
// come back merely because another one begins to leave.

// The reasons why a leaving node stays linked. The Node's condition shows them.
const (
	noOtherIsUp       = "no other backend is known to be healthy"
	hasTheEndpoints   = "the Local policy needs the node's endpoints"
	tooManyWouldBeOut = "more than half of the Service's nodes would be out"
	selectorIsKept    = "a takeover keeps the LBU's backends while no Node matches " +
		"osc-load-balancer-target-node-labels"
	attributesAreUnread  = "osc-ccm must first read the LBU's settings, which takes a moment"
	selectorIsUnreadable = "the annotation osc-load-balancer-target-node-labels is unreadable"
)

// keepAllLeaving says why some backends stay linked even if they are leaving. With no selector that works, nothing
// would link them again.
func (r *resolver) keepAllLeaving(ids []cluster.VMID, why string) {
	for _, id := range ids {
		r.StillNeeded[id] = why
	}
}

// withoutLeaving takes out of the backends the leaving nodes that can be spared. Those that are linked must still pass
// leavingButNeeded on each LBU.
func (r *resolver) withoutLeaving(all *model.Backends) *model.Backends {
	if len(all.Leaving) == 0 {
		return all
	}
	linked := lists.Select(all.Leaving, r.isLinked)
	unlinked := lists.Without(all.Leaving, linked)
	staying := lists.Without(all.IDs, all.Leaving)
	serving := slices.Concat(staying, linked)

	working := lists.Select(serving, func(id cluster.VMID) bool { return r.works(all, id) })
	downLBUs := lists.Select(r.owned.LBUs, func(lbu *outscale.LBU) bool { return r.areAllDown(all, working, lbu) })
	wouldEndOutage := func(id cluster.VMID) bool {
		lacksIt := func(lbu *outscale.LBU) bool { return !lbu.HasBackend(id) }
		return r.works(all, id) && (len(working) == 0 || slices.ContainsFunc(downLBUs, lacksIt))
	}

	var out []cluster.VMID
	for _, id := range unlinked {
		switch {
		case r.needsEndpointsOf(all, id, serving):
			r.StillNeeded[id] = hasTheEndpoints
		case len(serving) == 0 || wouldEndOutage(id):
			r.StillNeeded[id] = noOtherIsUp
		default:
			out = append(out, id)
		}
	}

	// The node that began to leave first goes first.
	slices.SortStableFunc(linked, func(a, b cluster.VMID) int {
		return all.Nodes[a].LeavingSince.Compare(all.Nodes[b].LeavingSince)
	})
	anotherIsReady := slices.ContainsFunc(staying, func(id cluster.VMID) bool { return all.Nodes[id].IsReady() })
	for _, id := range linked {
		switch {
		case r.needsEndpointsOf(all, id, staying):
			r.StillNeeded[id] = hasTheEndpoints
		case !anotherIsReady || wouldEndOutage(id):
			r.StillNeeded[id] = noOtherIsUp
		case 2*(len(out)+1) > len(all.IDs):
			r.StillNeeded[id] = tooManyWouldBeOut
		default:
			out = append(out, id)
		}
	}
	slices.Sort(out)
	return all.Without(out)
}

// needsEndpointsOf reports whether the Local policy needs a node, because some others have too few of the endpoints.
func (r *resolver) needsEndpointsOf(all *model.Backends, id cluster.VMID, others []cluster.VMID) bool {
	if !r.desired.Local {
		return false
	}
	if r.actual.Endpoints == nil {
		return true
	}
	endpointsOn := func(vms ...cluster.VMID) int {
		count := 0
		for _, vm := range vms {
			count += r.actual.Endpoints[all.Nodes[vm].Name]
		}
		return count
	}
	return endpointsOn(id) > 0 && 2*endpointsOn(others...) < endpointsOn(all.IDs...)
}

// works reports whether a node should be able to serve, going by all that is known but the LBU's check.
func (r *resolver) works(all *model.Backends, id cluster.VMID) bool {
	node := all.Nodes[id]
	return node.IsReady() && r.actual.IsRunning(id) && r.actual.Endpoints.AreServedBy(node.Name, r.desired.Local)
}

// areAllDown reports whether the check of an LBU has failed all of some nodes.
func (r *resolver) areAllDown(all *model.Backends, nodes []cluster.VMID, lbu *outscale.LBU) bool {
	details := r.cloud.Details[lbu.Name]
	// A backend that was just linked is down until it has had its checks.
	verdictAt := r.actual.Health.ChangedAt.Add(lbu.HealthCheck.TimeToBeUp())
	if details.HealthAt.Before(verdictAt) {
		return false
	}
	mayServe := func(id cluster.VMID) bool {
		if !lbu.HasBackend(id) {
			// A node that stays is about to be linked.
			return !all.Nodes[id].IsLeaving()
		}
		return details.Health[id] != outscale.HealthDown
	}
	return !slices.ContainsFunc(nodes, mayServe)
}

// leavingButNeeded returns the leaving nodes that stay linked to an LBU because no other backend was seen up.
// It records the read that they wait for, which the report then asks of the health monitor.
func (r *resolver) leavingButNeeded(lbu *outscale.LBU) []cluster.VMID {
	var needed []cluster.VMID
	for _, id := range r.Backends.Leaving {
		if !r.Backends.ShouldBeUnlinked(id) || !lbu.HasBackend(id) {
			continue
		}
		since := r.Backends.Nodes[id].LeavingSince
		isUp := func(other cluster.VMID) bool { return r.isSeenUp(lbu, other, since) }
		switch {
		case !slices.ContainsFunc(r.Backends.IDs, isUp):
			r.StillNeeded[id] = noOtherIsUp
		case r.awaitsAttributes(lbu):
			r.StillNeeded[id] = attributesAreUnread
		default:
			continue
		}
		needed = append(needed, id)
		r.WaitsForHealthSince = inventory.Later(r.WaitsForHealthSince, since)
	}
	return needed
}

// awaitsAttributes reports whether draining cannot be turned on yet, because the Service is paused, and that call
// would overwrite attributes that have not been read.
func (r *resolver) awaitsAttributes(lbu *outscale.LBU) bool {
	details := r.cloud.Details[lbu.Name]
	isUnread := details.Attributes == nil && details.SettingsErr == nil
	return isUnread && r.desired.PausedBy != "" && !r.Frozen.Has(model.Attributes)
}

// isSeenUp reports whether a backend can be trusted to go on serving, going by a read that was made after some moment.
func (r *resolver) isSeenUp(lbu *outscale.LBU, id cluster.VMID, since time.Time) bool {
	node := r.Backends.Nodes[id]
	lacksEndpoint := r.desired.Local && r.actual.Endpoints[node.Name] == 0
	if node.IsLeaving() || !node.IsReady() || !r.actual.IsRunning(id) || !lbu.HasBackend(id) || lacksEndpoint {
		return false
	}
	details := r.cloud.Details[lbu.Name]

	if details.HealthErr != nil {
		// A failure that may pass is waited for, unless the last read that worked showed the node up.
		if outscale.ClassOf(details.HealthErr) != outscale.Denied && details.Health[id] != outscale.HealthUp {
			return false
		}
		// The node must have had time for its checks, and the last read must not speak against it.
		wasDown := details.Health[id] == outscale.HealthDown && !details.HealthAt.Before(node.ReadySince)
		return r.hasHadTimeToBeUp(lbu.HealthCheck, node.ReadySince) && !wasDown
	}
	// A node that has just come back may be up only by a verdict from before it left.
	wasCheckedSinceReturn := !node.SawReturn || details.HealthAt.Sub(node.ReadySince) >= lbu.HealthCheck.TimeToHealthy()
	return details.Health[id] == outscale.HealthUp && !details.HealthAt.Before(since) && wasCheckedSinceReturn
}
