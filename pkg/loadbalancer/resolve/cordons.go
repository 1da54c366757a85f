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

// This file has the whole rule for a cordoned node. Unless --unlink-cordoned is false, the node is unlinked if all of
// these hold:
//
//  1. No more than half of the balancer's nodes are cordoned, and another node is Ready.
//  2. Under the Local policy, the node has no endpoint, or the nodes that stay have at least half of them.
//  3. A read of health that was made after the cordon shows a backend up that stays.

// withoutCordoned takes the cordoned nodes that meet the first two conditions out of the backends.
func (r *resolver) withoutCordoned(backends *model.Backends) *model.Backends {
	if r.desired.KeepCordoned || len(backends.Cordoned) == 0 || 2*len(backends.Cordoned) > len(backends.IDs) {
		return backends
	}
	var endpoints model.Endpoints
	if r.desired.Local {
		endpoints = r.actual.Endpoints
		if endpoints == nil {
			return backends
		}
	}

	anotherIsReady := false
	allEndpoints, stayingEndpoints := 0, 0
	for _, node := range backends.Nodes {
		allEndpoints += endpoints[node.Name]
		if !node.IsCordoned() {
			stayingEndpoints += endpoints[node.Name]
			anotherIsReady = anotherIsReady || node.IsReady()
		}
	}
	if !anotherIsReady {
		return backends
	}
	leaving := lists.Select(backends.Cordoned, func(id cluster.VMID) bool {
		return endpoints[backends.Nodes[id].Name] == 0 || 2*stayingEndpoints >= allEndpoints
	})
	return backends.Without(leaving)
}

// cordonedButNeeded returns the cordoned nodes that stay linked to an LBU because the third condition is not met.
// It records the read that they wait for, which the report then asks of the health monitor.
func (r *resolver) cordonedButNeeded(lbu *outscale.LBU) []cluster.VMID {
	var needed []cluster.VMID
	for _, id := range r.Backends.Cordoned {
		if !r.Backends.LeftForCordon(id) || !lbu.HasBackend(id) {
			continue
		}
		cordonedAt := r.Backends.Nodes[id].CordonedAt
		isUp := func(other cluster.VMID) bool { return r.isSeenUp(lbu, other, cordonedAt) }
		if !slices.ContainsFunc(r.Backends.IDs, isUp) {
			needed = append(needed, id)
			r.WaitsForHealthSince = inventory.Later(r.WaitsForHealthSince, cordonedAt)
		}
	}
	return needed
}

// isSeenUp reports whether a backend can be trusted to serve, going by a read that was made after some moment.
func (r *resolver) isSeenUp(lbu *outscale.LBU, id cluster.VMID, since time.Time) bool {
	node := r.Backends.Nodes[id]
	if !node.IsReady() || !lbu.HasBackend(id) || r.desired.Local && r.actual.Endpoints[node.Name] == 0 {
		return false
	}
	details := r.cloud.Details[lbu.Name]
	timeToHealthy := lbu.HealthCheck.TimeToHealthy()

	if details.HealthErr != nil {
		// Health cannot be read. The node must have had twice the time of its checks, and the last read that did
		// work must not speak against it.
		wasDown := details.Health[id] == outscale.HealthDown && !details.HealthAt.Before(node.ReadySince)
		undisturbedSince := inventory.Later(node.ReadySince, r.actual.Health.ChangedAt)
		return !wasDown && r.actual.Now.Sub(undisturbedSince) >= 2*timeToHealthy
	}
	// A node that has just come back may be up only by a verdict from before it left.
	wasCheckedSinceReturn := node.ReturnedAt.IsZero() || details.HealthAt.Sub(node.ReadySince) >= timeToHealthy
	return details.Health[id] == outscale.HealthUp && !details.HealthAt.Before(since) && wasCheckedSinceReturn
}
