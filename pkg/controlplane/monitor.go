package controlplane

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// failuresToAct is how many probes in a row must fail before the floating IP moves, or the endpoint counts as
// unreachable.
const failuresToAct = 3

// facts are what the monitor knows and no read shows.
type facts struct {
	probes map[cluster.VMID]probeResult
	// assumeReady is for a command that cannot probe. It takes every running control plane to be ready.
	assumeReady bool
	// failing has the VMs that have failed enough probes in a row to lose the floating IP.
	failing sets.Set[cluster.VMID]
	// refusedIP has the VMs that the cloud would not link the floating IP to, since the IP last moved.
	refusedIP sets.Set[cluster.VMID]
	// nodeDeleted has the control planes that had a Node, and have none now.
	nodeDeleted sets.Set[cluster.VMID]
	// relinkDue has the stuck backends that may be linked again now. relinkExhausted has those with no tries left.
	relinkDue       []cluster.VMID
	relinkExhausted []cluster.VMID
	// longAnswering has the backends that have answered on an open path for long enough to pass the LBU's check.
	longAnswering sets.Set[cluster.VMID]
	// unlinkOverdue is true if a leaving backend has waited too long for its unlink.
	unlinkOverdue bool
	// failures has the steps that have failed, and have not succeeded since.
	failures change.Failures
}

// monitor probes the API servers, and remembers what takes more than one reconcile to tell.
// A restart loses that memory, which only delays an action.
type monitor struct {
	// probe asks one API server. dial asks the endpoint itself, and sends no token.
	probe prober
	dial  prober
	// isGuard is true in a guard, and self is the VM that the guard runs on, if any.
	isGuard bool
	self    cluster.VMID

	probes map[cluster.VMID]probeResult
	// failures counts the probes of each VM that have failed in a row.
	failures map[cluster.VMID]int
	dials    dialHistory
	// hadNode has the control planes that have had a Node.
	hadNode   sets.Set[cluster.VMID]
	refusedIP sets.Set[cluster.VMID]
	stuck     controller.StuckBackends
	// downSinceStart has the backends that were wrongly down when this process first read their health, and still are.
	// It is nil before that read. Any write empties it, because that write may be all that they needed.
	downSinceStart sets.Set[cluster.VMID]
	// answeringSince has the backends that answer on an open path, and since when they have done so without a break.
	answeringSince map[cluster.VMID]time.Time
	// unlinkDueSince is when a leaving backend could first have been unlinked. It is zero while there is none.
	unlinkDueSince time.Time
}

func newMonitor(creds Credentials) *monitor {
	return &monitor{
		probe:     proberWith(creds),
		dial:      proberWith(withoutToken{creds}),
		hadNode:   sets.New[cluster.VMID](),
		refusedIP: sets.New[cluster.VMID](),
	}
}

// facts takes note of the present Nodes, and returns all that the monitor knows.
func (m *monitor) facts(actual actualState, failures change.Failures) facts {
	known := facts{
		probes:        m.probes,
		failing:       sets.New[cluster.VMID](),
		refusedIP:     m.refusedIP,
		nodeDeleted:   m.noteNodes(actual),
		failures:      failures,
		longAnswering: m.longAnswering(actual.lbu),
		unlinkOverdue: m.unlinkOverdue(),
	}
	for id, count := range m.failures {
		if count >= failuresToAct {
			known.failing.Insert(id)
		}
	}
	known.relinkDue, known.relinkExhausted = m.stuckBackends(actual)
	return known
}

// noteNodes remembers which control planes have a Node, and returns those whose Node has been deleted.
func (m *monitor) noteNodes(actual actualState) sets.Set[cluster.VMID] {
	nodes := nodesByVM(actual)
	for id, node := range nodes {
		if isControlPlaneNode(node) {
			m.hadNode.Insert(id)
		} else {
			m.hadNode.Delete(id)
		}
	}
	for id := range m.hadNode {
		if actual.cloud.VMs[id] == nil {
			m.hadNode.Delete(id)
		}
	}
	return m.hadNode.Difference(sets.KeySet(nodes))
}

func (m *monitor) stuckBackends(actual actualState) (due, exhausted []cluster.VMID) {
	if !actual.hasCurrentHealth() {
		return nil, nil
	}
	// If the endpoint has just answered, a read that shows no backend up is out of date.
	// Acting on that read could unlink the only backend that serves.
	anyUp := slices.Contains(slices.Collect(maps.Values(actual.health)), outscale.HealthUp)
	if !anyUp && m.dials.failures == 0 && m.dials.result.answers() {
		return nil, nil
	}

	due, exhausted = m.stuck.Stuck(actual.lbu, actual.cloud.Details[actual.lbu.Name], time.Now())
	if len(due) == 0 {
		due = m.dueInOutage(actual)
	}
	if m.isGuard {
		// Guards do not know of each other. Each keeps to its own VM, so that no two unlink the same backend.
		due = lists.Select(due, func(id cluster.VMID) bool { return id == m.self })
	}
	return due, exhausted
}

// dueInOutage returns a backend to link again at once, if none serves and several were down before this process began.
// They may have been stuck for long, since a reboot of a control plane often ends the leader that was timing them.
// If they were only about to come up, the others still do.
func (m *monitor) dueInOutage(actual actualState) []cluster.VMID {
	serves := func(id cluster.VMID) bool { return actual.health[id] == outscale.HealthUp && m.answers(id) }
	if m.downSinceStart.Len() < 2 || slices.ContainsFunc(actual.lbu.Backends, serves) {
		return nil
	}
	// Stuck backends are otherwise taken from the lowest id up, so the previous leader may just have tried that one.
	return []cluster.VMID{slices.Max(m.downSinceStart.UnsortedList())}
}

// noteBackends times the backends that are DOWN for no reason. One that is only unlinked keeps its count of tries.
func (m *monitor) noteBackends(actual actualState, found findings) {
	for _, id := range m.stuck.Suspects() {
		isUp := actual.health != nil && slices.Contains(found.serving, id)
		switch {
		case isUp, actual.cloud.VMs[id] == nil:
			m.stuck.Forget(id)
		case !slices.Contains(found.wronglyDown, id):
			m.stuck.Excuse(id)
		}
	}
	for _, id := range found.wronglyDown {
		m.stuck.Suspect(id, time.Now())
	}

	wronglyDown := sets.New(found.wronglyDown...)
	if m.downSinceStart != nil {
		m.downSinceStart = m.downSinceStart.Intersection(wronglyDown)
	} else if actual.hasCurrentHealth() {
		m.downSinceStart = wronglyDown
	}
}

// noteAnswering times the backends that answer on an open path, whatever the LBU says of them.
func (m *monitor) noteAnswering(found findings) {
	since := map[cluster.VMID]time.Time{}
	for _, id := range slices.Concat(found.serving, found.wronglyDown) {
		since[id] = cmp.Or(m.answeringSince[id], time.Now())
	}
	m.answeringSince = since
}

func (m *monitor) longAnswering(lbu *outscale.LBU) sets.Set[cluster.VMID] {
	backends := sets.New[cluster.VMID]()
	for id, since := range m.answeringSince {
		if lbu != nil && time.Since(since) >= lbu.HealthCheck.TimeToBeUp() {
			backends.Insert(id)
		}
	}
	return backends
}

func (m *monitor) unlinkOverdue() bool {
	return !m.unlinkDueSince.IsZero() && time.Since(m.unlinkDueSince) > controller.UnlinkPatience
}

// noteLeaving times the wait of the backends that are due to be unlinked.
func (m *monitor) noteLeaving(target targetState) {
	if target.lbu == nil || len(target.lbu.leavingBackends()) == 0 {
		m.unlinkDueSince = time.Time{}
	} else if m.unlinkDueSince.IsZero() {
		m.unlinkDueSince = time.Now()
	}
}

// noteRound takes note of the steps that change what the monitor should expect.
func (m *monitor) noteRound(round change.Round) {
	if round.Tried() {
		m.downSinceStart = sets.New[cluster.VMID]()
	}
	for _, batch := range round.Done {
		switch step := batch[0].Change.(type) {
		case change.Relink:
			m.stuck.Relinking(step.VM)
			delete(m.answeringSince, step.VM)
		case change.LinkPublicIP:
			m.refusedIP.Clear()
		}
	}
	for _, failure := range round.Failed {
		switch step := failure.Change.(type) {
		case change.Relink:
			m.stuck.Relinking(step.VM)
		case change.LinkPublicIP:
			if outscale.IsRefusal(failure) || !outscale.IsRetryable(failure) {
				m.refusedIP.Insert(step.To)
			}
		}
	}
}

// probeAll probes the endpoint, and each VM that may be a control plane. It reports whether a VM has begun or ceased
// to answer. It probes stopped VMs too, because a VM answers before any read shows that it has started.
func (m *monitor) probeAll(ctx context.Context, target targetState) (changed bool) {
	probed := lists.Select(target.members, func(vm member) bool {
		return vm.PrivateIP.IsValid() && (vm.controlPlane || vm.attached || vm.ID == m.self)
	})
	results := make([]probeResult, len(probed))
	var dialResult probeResult

	var running sync.WaitGroup
	for i, vm := range probed {
		running.Go(func() { results[i] = m.probe(ctx, addrPort(vm.PrivateIP, target.apiPort)) })
	}
	if m.mayDial(target) {
		running.Go(func() { dialResult = m.dial(ctx, addrPort(target.endpoint.Address, target.endpoint.Port)) })
	}
	running.Wait()

	probes := make(map[cluster.VMID]probeResult, len(probed))
	for i, vm := range probed {
		probes[vm.ID] = results[i]
		countProbe(results[i])
	}
	m.dials.note(dialResult)
	return m.noteProbes(probes)
}

// mayDial is false outside the cluster, where a failed connection says nothing about the path of the nodes.
func (m *monitor) mayDial(target targetState) bool {
	_, selfIsMember := target.member(m.self)
	return target.endpoint.Address.IsValid() && (!m.isGuard || selfIsMember)
}

func (m *monitor) noteProbes(probes map[cluster.VMID]probeResult) (changed bool) {
	anyReady := false
	for _, result := range probes {
		if result.outcome == ready {
			anyReady = true
		}
	}

	failures := map[cluster.VMID]int{}
	for id, result := range probes {
		// A failure counts only while another VM is ready. Otherwise, after an outage of all API servers, the first
		// one to come back would take the floating IP at once.
		if result.failed() && anyReady {
			failures[id] = m.failures[id] + 1
		}
		if before, known := m.probes[id]; known && before.answers() != result.answers() {
			changed = true
		}
	}
	m.probes = probes
	m.failures = failures
	return changed
}

// answers reports whether a VM answered its last probe.
func (m *monitor) answers(id cluster.VMID) bool { return m.probes[id].answers() }

// hasAnswerFromStoppedVM reports whether a control plane answers although the cloud does not show it as running.
func (m *monitor) hasAnswerFromStoppedVM(target targetState) bool {
	return slices.ContainsFunc(target.controlPlanes, func(vm member) bool {
		return !vm.running() && m.answers(vm.ID)
	})
}

// dialHistory is how connections to the endpoint itself have gone.
type dialHistory struct {
	// result is that of the last dial. While dials fail, it is the first failure, so that its message stays the same.
	result probeResult
	// failures counts the dials that have failed in a row, and failingSince is the first of them.
	failures     int
	failingSince time.Time
}

// note counts any reply from one of the cluster's API servers as a success, because it shows that the path works.
func (d *dialHistory) note(result probeResult) {
	if result.outcome != unreachable && result.outcome != untrusted {
		*d = dialHistory{result: result}
		return
	}
	if d.failures == 0 {
		d.result = result
		d.failingSince = time.Now()
	}
	d.failures++
}
