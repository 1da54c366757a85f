package resolve

import (
	"cmp"
	"slices"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// resolveReadiness holds back the address of each LBU that has a predecessor, until it serves. The first address of a
// Service does not wait, since its clients have no other.
func (r *resolver) resolveReadiness() {
	for _, lbu := range r.LBUs {
		if lbu.Predecessor == nil {
			continue
		}
		r.Pending.Add(model.SetupItem(lbu.Name()))
		if !lbu.IsNew && !lbu.Actual.Starting() && r.serves(lbu) {
			continue
		}
		r.Unready = append(r.Unready, model.LBUPort{LBU: lbu.Name()})
		if r.outgoing[lbu.Index] == nil && !lbu.IsNew && !lbu.Actual.Starting() {
			r.Notes.Add(model.Waiting, "waiting for a backend of LBU %s to be up", lbu.Name())
		}
	}
}

// serves reports whether an LBU has a backend up, or its predecessor has none. Otherwise it says what to wait for.
func (r *resolver) serves(lbu *model.LBU) bool {
	since := r.Transitions.Of(lbu.Name()).Since
	old := lbu.Predecessor
	oldHealth := r.cloud.Details[old.Name]
	isOldDown := !r.hasBackendUp(old) && oldHealth.HealthAt.After(since) && oldHealth.HealthErr == nil
	if r.hasBackendUp(lbu.Actual) || len(old.Backends) == 0 || len(old.Listeners) == 0 || isOldDown {
		return true
	}
	if len(lbu.Actual.Backends) == 0 {
		return false
	}
	if lbu.Details.HealthErr == nil {
		r.WaitsForHealthSince = inventory.Later(r.WaitsForHealthSince, cmp.Or(since, r.actual.Health.ChangedAt))
		return false
	}
	// A new process does not know when the last one linked the backends.
	return r.hasHadTimeToBeUp(lbu.HealthCheck, since) && !r.actual.MayLackWrites
}

// hasHadTimeToBeUp stands in for health that cannot be read. It reports whether a backend has had twice the time that a
// check needs, both since some moment and since the last change of the LBUs. If not, it sets the time to come back.
func (r *resolver) hasHadTimeToBeUp(check outscale.HealthCheck, since time.Time) bool {
	upAt := inventory.Later(since, r.actual.Health.ChangedAt).Add(2 * check.TimeToHealthy())
	if r.actual.Now.Before(upAt) {
		r.DueAt = change.Earlier(r.DueAt, upAt)
		return false
	}
	return true
}

func (r *resolver) hasBackendUp(lbu *outscale.LBU) bool {
	health := r.cloud.Details[lbu.Name].Health
	return slices.ContainsFunc(lbu.Backends, func(id cluster.VMID) bool { return health[id] == outscale.HealthUp })
}
