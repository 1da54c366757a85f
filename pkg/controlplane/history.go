package controlplane

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// failuresToAct is how many probes in a row must fail before the floating IP moves, or the endpoint counts as unreachable.
const failuresToAct = 3

// history is what one pass remembers of those before. Losing it, as a restart does, only delays an action.
type history struct {
	probes   map[cluster.VMID]probe
	failures map[cluster.VMID]int

	// dialed is the latest probe of the endpoint itself or, while they fail, the first that did.
	dialed       probe
	dialFailures int
	failingSince time.Time

	// hadNode are the control planes that have had a Node, and departed those of them that have none now.
	hadNode, departed sets.Set[cluster.VMID]

	// refused are the VMs that the cloud would not link the floating IP to, since it last moved.
	refused sets.Set[cluster.VMID]

	stuck controller.StuckBackends
}

func newHistory() history {
	return history{hadNode: sets.New[cluster.VMID](), refused: sets.New[cluster.VMID]()}
}

func (h *history) noteNodes(s inventory.Snapshot, all []*v1.Node) {
	nodeOf := nodesByVM(s, all)
	for id, node := range nodeOf {
		if isControlPlaneNode(node) {
			h.hadNode.Insert(id)
		} else {
			h.hadNode.Delete(id)
		}
	}
	maps.DeleteFunc(h.hadNode, func(id cluster.VMID, _ sets.Empty) bool { return s.VMs[id] == nil })
	h.departed = h.hadNode.Difference(sets.KeySet(nodeOf))
}

// noteProbes reports whether a VM began or ceased to answer. A failure counts only while another VM is
// ready: when all of them come back from an outage, the first to do so has no claim to the floating IP.
func (h *history) noteProbes(probes map[cluster.VMID]probe) (changed bool) {
	anyReady := slices.ContainsFunc(slices.Collect(maps.Values(probes)), func(p probe) bool { return p.outcome == ready })
	failures := map[cluster.VMID]int{}
	for id, p := range probes {
		if p.failed() && anyReady {
			failures[id] = h.failures[id] + 1
		}
		before, known := h.probes[id]
		changed = changed || known && before.answers() != p.answers()
	}
	h.probes, h.failures = probes, failures
	return changed
}

func (h *history) failed() sets.Set[cluster.VMID] {
	failed := sets.New[cluster.VMID]()
	for id, count := range h.failures {
		if count >= failuresToAct {
			failed.Insert(id)
		}
	}
	return failed
}

// noteDial counts any reply from one of the cluster's API servers as a success: the way there works.
func (h *history) noteDial(p probe) {
	if p.outcome != unreachable && p.outcome != untrusted {
		h.dialed, h.dialFailures = p, 0
	} else if h.dialFailures++; h.dialFailures == 1 {
		h.dialed, h.failingSince = p, time.Now()
	}
}

// contradicts reports whether the endpoint has just answered although a read shows no backend up. Such a read lags,
// and acting on it could unlink the only backend that serves.
func (h *history) contradicts(health map[cluster.VMID]outscale.Health) bool {
	return h.dialFailures == 0 && h.dialed.answers() && !slices.Contains(slices.Collect(maps.Values(health)), outscale.HealthUp)
}

// noteBackends times the backends that are wrongly down. One that is merely unlinked keeps its cool-down.
func (h *history) noteBackends(a *assessment) {
	for _, id := range h.stuck.Suspects() {
		if a.s.VMs[id] == nil || slices.Contains(a.serving, id) && a.health != nil {
			h.stuck.Forget(id)
		} else if !slices.Contains(a.wronglyDown, id) {
			h.stuck.Excuse(id)
		}
	}
	for _, id := range a.wronglyDown {
		h.stuck.Suspect(id, time.Now())
	}
}
