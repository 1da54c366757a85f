package planner

import (
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// HasCordoned reports whether any node is cordoned.
func (b *Backends) HasCordoned() bool { return len(b.cordoned) > 0 }

// WithoutCordoned returns the backends without the cordoned nodes that the others can do without. Their rules stay.
// Under the Local policy, endpoints has the number of ready ones on each node. Otherwise it is nil.
func (b *Backends) WithoutCordoned(endpoints map[string]int) *Backends {
	if len(b.cordoned) == 0 || 2*len(b.cordoned) > len(b.IDs) {
		return b
	}
	anyReady, staying, all := false, 0, 0
	for _, node := range b.nodes {
		if all += endpoints[node.Name]; node.CordonedAt.IsZero() {
			anyReady, staying = anyReady || !node.ReadySince.IsZero(), staying+endpoints[node.Name]
		}
	}
	if !anyReady {
		return b
	}
	leaving := lists.Select(b.cordoned, func(id cluster.VMID) bool { return endpoints[b.nodes[id].Name] == 0 || 2*staying >= all })
	rest := *b
	others, _ := compareSorted(b.IDs, leaving)
	rest.setIDs(others)
	rest.endpoints = endpoints
	return &rest
}

// othersAreUp reports whether a read made after a cordon shows a backend up that stays. A node that has just returned
// may be up by an old verdict, so it needs its checks first. Where health cannot be read, their time must have passed,
// and the last read that did work must not speak against it.
func (p *planner) othersAreUp(lbu *outscale.LBU, cordonedAt time.Time) bool {
	backends, details, checks := p.want.Backends, p.cloud.Details[lbu.Name], lbu.HealthCheck.TimeToHealthy()
	up := slices.ContainsFunc(backends.IDs, func(id cluster.VMID) bool {
		switch node := backends.nodes[id]; {
		case node.ReadySince.IsZero(), !lbu.HasBackend(id), backends.endpoints != nil && backends.endpoints[node.Name] == 0:
			return false
		case details.HealthErr != nil:
			wasDown := details.Health[id] == outscale.HealthDown && !details.HealthAt.Before(node.ReadySince)
			return !wasDown && p.observed.Now.Sub(inventory.Later(node.ReadySince, p.observed.ChangedAt)) >= 2*checks
		default:
			return details.Health[id] == outscale.HealthUp && !details.HealthAt.Before(cordonedAt) &&
				(!node.Returned || details.HealthAt.Sub(node.ReadySince) >= checks)
		}
	})
	if !up {
		p.HealthWanted = inventory.Later(p.HealthWanted, cordonedAt)
	}
	return up
}
