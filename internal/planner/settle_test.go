package planner_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

// settle makes a change and applies plans to the scene until they achieve nothing more. It returns the last plan.
func (s *scene) settle(t testing.TB, edit func(*scene)) planner.Result {
	t.Helper()
	s.observed.Failed = map[change.Key]planner.Refusal{}
	for range 8 {
		result, progress := s.plan(edit), false
		done := map[change.StepID]bool{}
		for i, step := range result.Plan.Steps {
			if slices.ContainsFunc(step.Needs, func(need change.StepID) bool { return !done[need] }) || s.busy != nil && s.busy(step.Change) {
				continue
			}
			_, failedBefore := s.observed.Failed[step.Key()]
			if done[change.StepID(i)] = s.apply(t, step.Change); done[change.StepID(i)] {
				delete(s.observed.Failed, step.Key())
				s.afterWrite()
			} else {
				s.observed.Failed[step.Key()] = planner.Refusal{Final: true, Quota: true}
			}
			progress = progress || done[change.StepID(i)] || !failedBefore
		}
		if edit = nothing; !progress {
			return result
		}
	}
	require.FailNow(t, "the plans do not come to an end")
	return planner.Result{}
}

// apply makes one change, and reports false if the quota refuses it. As in the inventory, a refusal shows the quota.
func (s *scene) apply(t testing.TB, edit change.Change) bool {
	switch c := edit.(type) {
	case change.Grant:
		if s.quota > 0 && len(s.group(c.Group).Rules) >= s.quota {
			s.showQuota()
			return false
		}
		s.group(c.Group).Rules = append(s.group(c.Group).Rules, c.Rule)
	case change.Revoke:
		s.group(c.Group).Rules = lists.Without(s.group(c.Group).Rules, []outscale.Rule{c.Rule})
	case change.CreateListener:
		s.lbu.Listeners = append(s.lbu.Listeners, c.Listener)
	case change.DeleteListener:
		s.lbu.Listeners = lists.Without(s.lbu.Listeners, []outscale.Listener{c.Listener})
	case change.Link:
		s.lbu.Backends = slices.Sorted(slices.Values(append(s.lbu.Backends, c.VM)))
	case change.SetHealthCheck:
		s.lbu.HealthCheck = c.Check
	case change.TagLBU:
		s.lbu.Tags = s.lbu.Tags.With(c.Tags)
	default:
		require.FailNow(t, "the scene cannot "+edit.String())
	}
	return true
}

func (s *scene) showQuota() {
	s.observed.Cloud.Quotas.Usage = []outscale.QuotaUsage{{Name: outscale.QuotaRulesPerGroup, Max: s.quota}}
}

// admits reports whether a client gets as far as the LBU's listener on a port.
func (s *scene) admits(port outscale.Port, source netip.Prefix) bool {
	_, listens := s.lbu.Listener(port)
	return listens && slices.ContainsFunc(s.group(own).Rules, func(rule outscale.Rule) bool {
		return rule.Flow == outscale.Inbound && network.CoversPort(rule, port) && network.Covers(rule.Range, source)
	})
}

// admitted returns those of the sources that get in on a port.
func (s *scene) admitted(port outscale.Port, sources []netip.Prefix) []netip.Prefix {
	return lists.Select(sources, func(source netip.Prefix) bool { return s.admits(port, source) })
}

// count returns how many inbound rules of a protocol the Service's group has.
func (s *scene) count(protocol outscale.IPProtocol) int {
	return len(lists.Select(s.group(own).Rules, func(r outscale.Rule) bool { return r.Flow == outscale.Inbound && r.Protocol == protocol }))
}

// ranges returns n ranges, from the first on, that do not overlap.
func ranges(first, n byte) (all []netip.Prefix) {
	for i := range n {
		all = append(all, netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, first + i}), 32))
	}
	return all
}

// open returns ports that admit the same sources. Each one's node port is 30000 higher.
func open(sources []netip.Prefix, numbers ...outscale.Port) []planner.Port {
	return lists.Map(numbers, func(n outscale.Port) planner.Port { return planner.Port{Listener: tcp(n, 30000+n), Sources: sources} })
}

// sequence returns n ports from 80 on.
func sequence(n outscale.Port) (ports []outscale.Port) {
	for i := range n {
		ports = append(ports, 80+i)
	}
	return ports
}

func serve(ports ...[]planner.Port) func(*scene) {
	return func(s *scene) { s.want.Ports = slices.Concat(ports...) }
}

// underQuota returns a scene that has settled under a quota of rules per group.
func underQuota(t testing.TB, quota int, edit func(*scene)) *scene {
	t.Helper()
	s := newScene()
	s.quota = quota
	s.showQuota()
	s.settle(t, edit)
	return s
}
