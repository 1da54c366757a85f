package model

import (
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// setQuotas leaves room for two LBUs of ours, or for a few rules on each group. What exists already stays.
func (m *machine) setQuotas(t *rapid.T) {
	lbus := drawOne(t, "LBUs", 0, len(m.foreign.LoadBalancers)+2)
	rules := drawOne(t, "rules", 0, 3, 5, 12)
	m.limit(lbus, rules)
}

// limit sets the quotas of LBUs and of rules on a group. Zero is no limit.
func (m *machine) limit(lbus, rules int) {
	m.hasQuotas = lbus > 0 || rules > 0
	m.Cloud.Configure(func(o *simulator.Options) {
		o.Quotas.LoadBalancers = lbus
		o.Quotas.RulesPerGroup = rules
	})
}

// injectFault fails a few of the next calls, whichever they are.
func (m *machine) injectFault(t *rapid.T) {
	m.inject(simulator.Fault{
		Kind:       drawOne(t, "kind", simulator.FaultKinds()...),
		WritesOnly: rapid.Bool().Draw(t, "writes"),
		Skip:       rapid.IntRange(0, 5).Draw(t, "skip"),
		Times:      rapid.IntRange(1, 8).Draw(t, "times"),
	})
}

// blockAction fails every call of an action that no withdrawal needs, until the faults are cleared.
func (m *machine) blockAction(t *rapid.T) {
	action := drawOne(t, "action",
		"CreateSecurityGroupRule", "CreateLoadBalancerListeners", "LinkLoadBalancerBackendMachines")
	m.blockedActions.Insert(action)
	m.inject(simulator.Fault{Kind: simulator.ServerError, Action: action})
}

func (m *machine) inject(fault simulator.Fault) {
	m.faults = append(m.faults, fault)
	m.Cloud.Inject(fault)
}

func (m *machine) clearFaults() {
	m.faults = nil
	m.Cloud.ClearFaults()
}

func (m *machine) crash(t *rapid.T) {
	m.Kill()
	// No record covers a Secret, so the next process has to tell a renewal from damage.
	if rapid.Bool().Draw(t, "renewed meanwhile") {
		m.renewSecrets(t)
	}
	m.wait(t)
	m.start()
}

// crashDuringRepair does damage, and ends the process at one of the next writes.
func (m *machine) crashDuringRepair(t *rapid.T) {
	m.dieAtWrite(rapid.IntRange(0, 3).Draw(t, "write"), rapid.Bool().Draw(t, "applied"))
	m.drift(t)
	m.passChecking(2 * period)
	m.Cloud.SetHooks(simulator.Hooks{})
	m.start()
}

// damageWhilePaused pauses a Service and, once it is in sync, unlinks a backend. Then it edits the Service, since a
// repair could ride along with an edit. checkHeldRepairs watches the backend from here on.
func (m *machine) damageWhilePaused(t *rapid.T) {
	edit := m.drawEdit(t)
	name, ok := pick(t, "service", m.liveNames())
	// The pause of one member of a shared LBU holds nothing back.
	if !ok || isShared(m.service(name)) {
		return
	}
	m.edit(name, annotated("paused", "true"), m.recordEdit)
	m.settle(t)
	lbus, err := m.lbus(name)
	if err != nil || m.isInSync(name) != nil || len(lbus[0].Backends) == 0 {
		return
	}
	held := heldBackend{lbu: lbus[0].Name, vm: lbus[0].Backends[0].VMID}
	m.record(damaged, ownerOf(m.service(name)))
	m.Cloud.EditLoadBalancer(held.lbu, func(l *simulator.LoadBalancer) { l.Unlink(held.vm) })
	m.held[name] = held
	m.passChecking(m.settleTime())
	if _, stillHeld := m.held[name]; stillHeld {
		require.Error(m.T, m.isInSync(name), "Service %s lacks a backend, and says that it is in sync", name)
	}
	m.edit(name, edit, m.recordEdit)
	m.passChecking(period)
}

type damageKind string

const (
	deleteLBU       damageKind = "delete the LBU"
	dropBackend     damageKind = "drop a backend"
	dropListener    damageKind = "drop a listener"
	changeCheck     damageKind = "change the health check"
	swapGroups      damageKind = "swap the groups"
	dropOwnRules    damageKind = "drop rules of the LBU's group"
	dropProxy       damageKind = "drop the PROXY setting"
	dropNodeRules   damageKind = "drop the nodes' rules"
	breakOtherLoops damageKind = "unlink the control plane and drop the routes"
)

// drift changes the cloud behind the controllers' backs.
func (m *machine) drift(t *rapid.T) {
	kind := drawOne(t, "damage", deleteLBU, dropBackend, dropListener, changeCheck, swapGroups, dropOwnRules,
		dropProxy, dropNodeRules, breakOtherLoops)
	if kind == breakOtherLoops {
		m.damageOtherLoops()
		return
	}
	lbu, ok := pick(t, "lbu", m.ourLBUs())
	if !ok {
		return
	}
	m.record(damaged, m.ownerOfLBU(lbu))
	if kind == dropProxy {
		m.record(proxyDamaged, m.ownerOfLBU(lbu))
	}
	if kind == deleteLBU {
		m.record(lbuDeleted, m.ownerOfLBU(lbu))
		m.Cloud.DeleteLoadBalancer(lbu.Name)
		return
	}
	m.Cloud.Edit(func(state *simulator.State) {
		if current := state.LoadBalancers[lbu.Name]; current != nil {
			m.damageLBU(state, current, kind)
		}
	})
}

func (m *machine) damageLBU(state *simulator.State, lbu *simulator.LoadBalancer, kind damageKind) {
	group := state.Groups[lbu.GroupIDs[0]]
	groupIsOurs := m.foreign.Groups[group.ID] == nil
	switch {
	case kind == dropBackend && len(lbu.Backends) > 0:
		lbu.Backends = lbu.Backends[1:]
	case kind == dropListener && len(lbu.Listeners) > 0:
		delete(lbu.Sticky, lbu.Listeners[0].Port)
		lbu.Listeners = lbu.Listeners[1:]
	case kind == changeCheck:
		lbu.Check.Port = 9
	case kind == swapGroups:
		lbu.GroupIDs = []string{state.Nets[m.Cluster.NetID].DefaultGroupID}
	case kind == dropOwnRules && groupIsOurs:
		group.Inbound = group.Inbound[min(1, len(group.Inbound)):]
		group.Outbound = nil
	case kind == dropProxy:
		lbu.BackendPolicies = map[int][]string{}
	case kind == dropNodeRules && groupIsOurs:
		admitsLBU := func(r simulator.Rule) bool { return r.GroupID == group.ID }
		for _, other := range state.Groups {
			other.Inbound = slices.DeleteFunc(other.Inbound, admitsLBU)
		}
	}
}

func (m *machine) damageOtherLoops() {
	if !m.allLoops {
		return
	}
	m.Cloud.Edit(func(state *simulator.State) {
		state.LoadBalancers[m.Cluster.KubeAPI].Backends = nil
		for _, table := range state.RouteTables {
			table.Routes = slices.DeleteFunc(table.Routes, func(r simulator.Route) bool { return r.VMID != "" })
		}
	})
}
