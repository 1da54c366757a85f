package model

import (
	"slices"

	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (m *machine) joinNode(t *rapid.T) {
	spec := m.Cluster.Worker(rapid.IntRange(0, 1).Draw(t, "zone"))
	spec.GroupIDs = rapid.SampledFrom(m.pools).Draw(t, "groups")
	m.addNode(spec, rapid.SampledFrom([]string{"edge", "core"}).Draw(t, "pool"))
}

func (m *machine) removeNode(t *rapid.T) {
	if vm, ok := pick(t, m.nodes, "node"); ok {
		m.happened.Insert(emptied)
		m.leave(vm)
	}
}

func (m *machine) rebootNode(t *rapid.T) {
	downtime := drawPause(t)
	if vm, ok := pick(t, m.nodes, "node"); ok {
		m.happened.Insert(rebooted)
		m.reboot(vm, downtime)
	}
}

func (m *machine) relabelNode(t *rapid.T) {
	pool := rapid.SampledFrom([]string{"edge", "core"}).Draw(t, "pool")
	if vm, ok := pick(t, m.nodes, "node"); ok {
		clear(m.held)
		m.EditNode(vm, inproc.Labelled("pool", pool))
	}
}

func (m *machine) cordonNode(t *rapid.T) {
	if vm, ok := pick(t, m.nodes, "node"); ok {
		clear(m.held)
		m.EditNode(vm, cordoned(!m.Node(vm).Spec.Unschedulable))
	}
}

// setQuotas leaves room for two LBUs of ours, or for a few rules on each group. What exists already stays.
func (m *machine) setQuotas(t *rapid.T) {
	lbus := rapid.SampledFrom([]int{0, len(m.foreign.LoadBalancers) + 2}).Draw(t, "LBUs")
	rules := rapid.SampledFrom([]int{0, 3, 5, 12}).Draw(t, "rules")
	m.happened.Insert(limited)
	m.Cloud.Configure(func(o *simulator.Options) { o.Quotas.LoadBalancers, o.Quotas.RulesPerGroup = lbus, rules })
}

// damageOtherLoops unlinks the control plane, and removes the pods' routes.
func (m *machine) damageOtherLoops() {
	m.happened.Insert(damaged)
	m.Cloud.Edit(func(state *simulator.State) {
		state.LoadBalancers[m.Cluster.KubeAPI].Backends = nil
		for _, table := range state.RouteTables {
			table.Routes = slices.DeleteFunc(table.Routes, func(r simulator.Route) bool { return r.VMID != "" })
		}
	})
}

func (m *machine) drift(t *rapid.T) {
	kind := rapid.IntRange(0, 8).Draw(t, "damage")
	if kind == 8 && m.allLoops {
		m.damageOtherLoops()
		return
	}
	lbu, ok := pick(t, m.ourLBUs(m.Cloud.Snapshot()), "lbu")
	if !ok {
		return
	}
	m.happened.Insert(damaged)
	clear(m.held)
	if kind == 0 {
		m.Cloud.DeleteLoadBalancer(lbu.Name)
		return
	}
	m.Cloud.Edit(func(state *simulator.State) {
		lbu := state.LoadBalancers[lbu.Name]
		if lbu == nil {
			return
		}
		switch own := state.Groups[lbu.GroupIDs[0]]; kind {
		case 1:
			lbu.Backends = lbu.Backends[min(1, len(lbu.Backends)):]
		case 2:
			if len(lbu.Listeners) > 0 {
				delete(lbu.Sticky, lbu.Listeners[0].Port)
				lbu.Listeners = lbu.Listeners[1:]
			}
		case 3:
			lbu.Check.Port = 9
		case 4:
			lbu.GroupIDs = []string{state.Nets[m.Cluster.NetID].DefaultGroupID}
		case 5:
			if m.foreign.Groups[own.ID] == nil {
				own.Inbound, own.Outbound = own.Inbound[min(1, len(own.Inbound)):], nil
			}
		case 6:
			lbu.BackendPolicies = map[int][]string{}
		default:
			for _, group := range state.Groups {
				if m.foreign.Groups[own.ID] == nil {
					group.Inbound = slices.DeleteFunc(group.Inbound, func(r simulator.Rule) bool { return r.GroupID == own.ID })
				}
			}
		}
	})
}

func (m *machine) fault(t *rapid.T) {
	kind := rapid.SampledFrom(simulator.FaultKinds()).Draw(t, "kind")
	if m.happened.Insert(faulted); kind == simulator.Forbidden {
		m.happened.Insert(forbidden)
	}
	m.syncs.faulted()
	m.Cloud.Inject(simulator.Fault{
		Kind: kind, WritesOnly: rapid.Bool().Draw(t, "writes"),
		Skip: rapid.IntRange(0, 5).Draw(t, "skip"), Times: rapid.IntRange(1, 8).Draw(t, "times"),
	})
}

func (m *machine) crash(t *rapid.T) {
	m.Kill()
	// No record covers a Secret, so the next process has to tell a renewal from damage.
	if rapid.Bool().Draw(t, "renewed meanwhile") {
		m.renewSecrets(t)
	}
	m.Pass(drawPause(t))
	m.start()
}

// cutRepair does damage, and ends the process at one of the next writes.
func (m *machine) cutRepair(t *rapid.T) {
	m.dieAtWrite(rapid.IntRange(0, 3).Draw(t, "write"), rapid.Bool().Draw(t, "applied"))
	m.drift(t)
	m.Pass(2 * period)
	m.Cloud.SetHooks(simulator.Hooks{})
	m.start()
}

// damageWhilePaused unlinks a backend of a Service that is paused and in sync. No later edit, join or restart may link it.
func (m *machine) damageWhilePaused(t *rapid.T) {
	name, ok := pick(t, m.existing(), "service")
	// The pause of one member holds nothing back.
	if !ok || annotation(m.service(name), "share") != "" {
		return
	}
	m.edit(name, annotated("paused", "true"), m.noteAllowed)
	m.settle(t)
	if lbus, err := m.lbus(name); err == nil && m.isInSync(name) == nil && len(lbus[0].Backends) > 0 {
		m.happened.Insert(damaged)
		m.held[lbus[0].Name] = lbus[0].Backends[0].VMID
		m.Cloud.EditLoadBalancer(lbus[0].Name, func(l *simulator.LoadBalancer) { l.Unlink(m.held[l.Name]) })
		m.Pass(m.calm())
	}
}
