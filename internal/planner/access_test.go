package planner_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

var everyone = []netip.Prefix{network.Anywhere}

const close80 = "remove listener TCP 80 to TCP 30080 from LBU web"

func moveToBranch(s *scene) { s.port().Sources = []netip.Prefix{branch} }
func pause(s *scene)        { s.want.HeldBy = "a pause" }
func share(s *scene)        { s.want.Owner.Share = "edge" }

func freeze(settings planner.Settings) func(*scene) {
	return func(s *scene) {
		s.want.Frozen |= settings
		for i := range s.want.Ports {
			s.want.Ports[i].Frozen |= settings & planner.PortSettings
		}
	}
}

func is[C change.Change](edit change.Change) bool {
	_, ok := edit.(C)
	return ok
}

func TestAnyTwoStatesThatFitTheQuotaLeadToOneAnother(t *testing.T) {
	states := map[string][]planner.Port{
		"open":                   open(everyone, 80),
		"nobody":                 open(nil, 80),
		"a full list":            open(ranges(0, 9), 80),
		"one range exchanged":    open(ranges(1, 9), 80),
		"a wider range":          open([]netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}, 80),
		"spans":                  open(ranges(0, 9), 80, 90, 443),
		"shorter spans":          open(ranges(3, 8), 80, 90),
		"a port between spans":   slices.Concat(open(ranges(0, 4), 80, 443), open(ranges(20, 1), 90)),
		"full of ports":          open(everyone, sequence(9)...),
		"full of the node rules": open(ranges(0, 2), 80, 201, 202, 203, 204, 205, 206, 207, 208, 209),
	}
	clients := append(ranges(0, 21), network.Anywhere)
	for from, before := range states {
		for to, after := range states {
			for _, known := range []bool{true, false} {
				s, name := underQuota(t, 10, serve(before)), fmt.Sprintf("from %s to %s, quota known: %t", from, to, known)
				if !known {
					s.observed.Cloud.Quotas.Usage = nil
				}
				require.Empty(t, describe(s.settle(t, serve(after))), name)
				for _, port := range after {
					assert.Equal(t, lists.Select(clients, func(client netip.Prefix) bool {
						return slices.ContainsFunc(port.Sources, func(source netip.Prefix) bool { return network.Covers(source, client) })
					}), s.admitted(port.Port, clients), name)
					assert.Contains(t, s.group(node).Rules, network.FromGroup(port.BackendPort, own), name)
				}
			}
		}
	}
}

func TestRulesSpanPortsOnlyWhereTheyMustAndICMPComesLast(t *testing.T) {
	for name, c := range map[string]struct {
		ports     []planner.Port
		tcp, icmp int
	}{
		"room for all":             {open(ranges(0, 8), sequence(5)...), 40, 8},
		"room for some ICMP":       {open(ranges(0, 9), sequence(5)...), 45, 4},
		"45 ranges on 5 ports":     {open(ranges(0, 45), sequence(5)...), 45, 4},
		"other sources in between": {slices.Concat(open(ranges(0, 20), 80, 81, 83, 84), open(ranges(99, 1), 82)), 41, 8},
	} {
		s := underQuota(t, 50, serve(c.ports))
		assert.Equal(t, []int{c.tcp, c.icmp}, []int{s.count(outscale.TCP), s.count(outscale.ICMP)}, name)
		for _, port := range c.ports {
			assert.Equal(t, port.Sources, s.admitted(port.Port, ranges(0, 100)), name)
		}
	}
}

func TestAListThatCannotFitAdmitsPartOfItselfAndSaysWhich(t *testing.T) {
	s := underQuota(t, 10, serve(open(everyone, 80, 443)))
	notes := s.settle(t, serve(open(ranges(0, 11), 80, 443))).Notes
	assert.Equal(t, ranges(0, 9), s.admitted(443, ranges(0, 20)))
	require.Len(t, notes, 1)
	assert.Regexp(t, "quota .* left out: 203.0.113.9/32, 203.0.113.10/32$", notes[0].Message)
}

func TestClientsThatStayAllowedSeeNoGapWhileThereIsRoom(t *testing.T) {
	for name, c := range map[string]struct{ before, after []planner.Port }{
		"narrowed":                {open(everyone, 80), open(ranges(0, 1), 80)},
		"widened":                 {open(ranges(0, 1), 80), open(everyone, 80)},
		"into spans":              {open(ranges(0, 3), 80, 81), open(ranges(0, 3), sequence(4)...)},
		"only ICMP makes room":    {open(everyone, sequence(8)...), open(everyone, sequence(10)...)},
		"a port leaves its spans": {open(ranges(0, 4), sequence(4)...), open(ranges(0, 4), sequence(3)...)},
	} {
		s := underQuota(t, 10, serve(c.before))
		s.afterWrite = func() { assert.True(t, s.admits(80, ranges(0, 1)[0]), name) }
		assert.Empty(t, describe(s.settle(t, serve(c.after))), name)
	}
}

func TestAWithdrawalDependsOnNothing(t *testing.T) {
	withdrawals := map[string]func(*scene){
		"a pause":          pause,
		"a missing group":  func(s *scene) { s.want.Groups = []cluster.GroupID{"sg-typo"} },
		"a missing Secret": func(s *scene) { s.port().Certificate = planner.FromSecret },
		"a missing IP":     func(s *scene) { s.want.Instances[0].IP.ID = "eipalloc-1" },
		"no Node":          func(s *scene) { s.nodes = nil },
		"a blocked adoption": func(s *scene) {
			s.want.Instances, s.want.Adopt = append(s.want.Instances, planner.Instance{}), []cluster.LBUName{"typo"}
		},
		"an LBU yet to be taken back": func(s *scene) {
			s.want.Instances = append(s.want.Instances, planner.Instance{})
			s.addLBU("old", cluster.Tags{cluster.TagServiceUID: "gone"})
		},
		"an inherited selector that matches nothing": func(s *scene) {
			s.lbu.Tags["OscK8sAdoptedWith"], s.want.Selective, s.nodes = "first", true, nil
		},
		"every other setting frozen": freeze(planner.AllSettings &^ planner.Sources),
	}
	for name, obstacle := range withdrawals {
		s := newScene()
		s.plan(obstacle)
		steps := lists.Select(s.plan(moveToBranch).Plan.Steps, func(step change.Step) bool {
			return step.Change == change.Revoke{Group: own, Rule: network.FromRange(80, office)}
		})
		if assert.Len(t, steps, 1, name) {
			assert.True(t, steps[0].Closes && len(steps[0].Needs) == 0, name)
		}
	}
}

func TestARuleThatNoReadShowsYetIsWithdrawnToo(t *testing.T) {
	doubt := func(age time.Duration) func(*scene) {
		return func(s *scene) {
			s.observed.Cloud.DoubtfulRules = map[inventory.GroupRule]time.Time{{Group: own, Rule: network.FromRange(80, branch)}: now.Add(-age)}
		}
	}
	runCases(t, pause, map[string]planCase{
		"while reads may lag": {doubt(inventory.MaxLag), []string{"withdraw tcp 80 from 198.51.100.0/24 on sg-own"}},
		"not after that":      {doubt(inventory.MaxLag + time.Second), nil},
	})
}

func TestNoListenerLeadsToANodePortThatIsNoLongerTheServices(t *testing.T) {
	for name, obstacle := range map[string]func(*scene){
		"a pause":             pause,
		"all settings frozen": freeze(planner.AllSettings),
		"a missing Secret":    func(s *scene) { s.port().Certificate = planner.FromSecret },
	} {
		first := newScene().plan(both(func(s *scene) { s.port().BackendPort = 30081 }, obstacle)).Plan.Steps[0]
		assert.Equal(t, close80, first.String(), name)
		assert.True(t, first.Closes, name)
	}
	byHand := func(nodePort outscale.Port) func(*scene) {
		return func(s *scene) { s.lbu.Listeners = append(s.lbu.Listeners, tcp(22, nodePort)) }
	}
	runCases(t, pause, map[string]planCase{
		"one added by hand":     {byHand(32767), []string{"repair: remove listener TCP 22 to TCP 32767 from LBU web"}},
		"one outside the range": {byHand(20022), []string{"RepairHeld"}},
		"one in a wider range": {both(byHand(20022), func(s *scene) { s.observed.Others.NodePorts = planner.PortRange{}.With(20000) }),
			[]string{"repair: remove listener TCP 22 to TCP 20022 from LBU web"}},
	})
}

func TestABadValueFreezesOnlyItsOwnSetting(t *testing.T) {
	edits := map[planner.Settings]struct {
		edit func(*scene)
		kind change.Kind
	}{
		planner.Sources:     {moveToBranch, "remove-rules"},
		planner.Listeners:   {useHTTP, "add-listeners"},
		planner.Proxy:       {useProxy, change.SetProxy{}.Kind()},
		planner.CheckTiming: {func(s *scene) { s.want.HealthCheck.Interval = 30 }, "set-health-check"},
		planner.Attributes:  {func(s *scene) { s.want.Attributes.IdleTimeout = 90 }, change.SetAttributes{}.Kind()},
		planner.AccessLog:   {func(s *scene) { s.want.AccessLog.Enabled = true }, change.SetAccessLog{}.Kind()},
		planner.Tags:        {func(s *scene) { s.want.Tags = cluster.Tags{"team": "web"} }, "tag-lbu"},
		planner.Groups:      {func(s *scene) { s.want.Groups = []cluster.GroupID{"sg-gpu"} }, change.SetLBUGroup{Attached: true}.Kind()},
	}
	for frozen := range edits {
		result := newScene().plan(func(s *scene) {
			for _, e := range edits {
				e.edit(s)
			}
			freeze(frozen)(s)
		})
		kinds := lists.Set(lists.Map(result.Plan.Steps, change.Step.Kind))
		for setting, e := range edits {
			assert.Equal(t, setting != frozen, kinds[e.kind], "%s while %s is frozen", e.kind, edits[frozen].kind)
		}
	}
	for _, frozen := range []planner.Settings{planner.Instances, planner.Listeners, planner.Sources, planner.Groups, planner.PublicIPs} {
		steps := newScene().plan(both(deleteLBU, freeze(frozen))).Plan.Steps
		assert.NotContains(t, lists.Map(steps, change.Step.Kind), change.CreateLBU{}.Kind(), "exposure in doubt: %b", frozen)
	}
}

func TestFrozenSourcesOutlastAListenerAtTheEndOfTheirSpans(t *testing.T) {
	s := underQuota(t, 10, serve(open(ranges(0, 9), 80, 443)))
	s.settle(t, both(serve(open(nil, 80, 90, 443)), freeze(planner.Sources), func(s *scene) { s.lbu.Listeners = s.lbu.Listeners[:1] }))
	assert.Equal(t, ranges(0, 9), s.admitted(80, ranges(0, 20)))
	assert.Empty(t, s.admitted(90, ranges(0, 20)), "a new port has no sources to keep")
}

func TestAPortWhoseNodeRuleIsRefusedKeepsNoNodeOut(t *testing.T) {
	s := underQuota(t, 4, serve(open(everyone, sequence(5)...)))
	s.settle(t, joinC)
	assert.Contains(t, s.lbu.Backends, cluster.VMID("i-c"))

	s = underQuota(t, 4, serve(open(everyone, sequence(2)...)))
	s.group("sg-gpu").Rules = lists.Map(sequence(3), func(port outscale.Port) outscale.Rule { return network.FromRange(port, office) })
	s.settle(t, both(joinC, func(s *scene) { s.vm("i-c").Groups = []cluster.GroupID{"sg-gpu"} }))
	assert.NotContains(t, s.lbu.Backends, cluster.VMID("i-c"), "it would fail a port that the others serve")
}

func TestNoMemberOfASharedLBUWidensAnothersAccess(t *testing.T) {
	narrow, successor := open(ranges(0, 1), 85), open(everyone, 85)
	successor[0].BackendPort = 31085
	others := open(ranges(10, 4), 80, 90, 91)
	for name, after := range map[string][]planner.Port{
		"a span closes over a port that has left": others,
		"a port that has left is handed over":     slices.Concat(others, successor),
		"a port that has moved is handed over":    slices.Concat(others, successor, []planner.Port{{Listener: tcp(99, 30085)}}),
	} {
		s := underQuota(t, 12, both(share, serve(others, narrow)))
		s.busy = is[change.DeleteListener]
		s.settle(t, serve(after))
		assert.Empty(t, s.admitted(85, ranges(1, 20)), name)
		s.busy = nil
		assert.Empty(t, describe(s.settle(t, nothing)), name)
	}
}

func TestNoMemberOfASharedLBUTakesAnothersRules(t *testing.T) {
	first := open(ranges(100, 45), 80, 443)
	s := underQuota(t, 50, both(share, serve(first)))
	result := s.settle(t, serve(first, open(ranges(0, 1), 90)))
	assert.Equal(t, ranges(100, 45), s.admitted(443, ranges(0, 200)), "a newcomer inside its spans")
	assert.Empty(t, s.admitted(90, ranges(0, 200)))
	assert.Equal(t, []outscale.Port{90}, lists.Map(result.Notes, func(n planner.Note) outscale.Port { return n.Port }))
	assert.Empty(t, result.Publish(planner.Status{Form: planner.AddressForm{Hostname: true}, Ports: []outscale.Port{90}}, false).Addresses)

	s = underQuota(t, 50, both(share, serve(first, open(ranges(100, 45), 90))))
	result = s.settle(t, serve(first, open(ranges(100, 2), 90)))
	assert.Equal(t, ranges(100, 45), s.admitted(443, ranges(0, 200)), "a member inside its spans narrows its ranges")
	assert.Empty(t, s.admitted(90, ranges(0, 200)))
	assert.Equal(t, []outscale.Port{90}, lists.Map(result.Notes, func(n planner.Note) outscale.Port { return n.Port }))

	tooLong := open(ranges(0, 60), 80)
	s = underQuota(t, 50, both(share, serve(open(ranges(100, 2), 443))))
	s.settle(t, serve(open(ranges(100, 2), 443), tooLong))
	result = s.settle(t, serve(open(ranges(101, 2), 443), tooLong))
	assert.Equal(t, ranges(101, 2), s.admitted(443, ranges(0, 200)), "an exchange beside a list that does not fit")
	assert.Equal(t, []outscale.Port{80}, lists.Map(result.Notes, func(n planner.Note) outscale.Port { return n.Port }))
}

// large returns a settled balancer with as many source ranges as ports.
func large(t testing.TB, size byte) *scene {
	return underQuota(t, 250, serve(open(ranges(0, size), sequence(outscale.Port(size))...)))
}

func TestPlanningAllocatesInProportionToItsInput(t *testing.T) {
	allocations := func(size byte) float64 {
		s := large(t, size)
		return testing.AllocsPerRun(2, func() { require.True(t, planner.Plan(s.want, s.observed).Plan.Empty()) })
	}
	assert.Less(t, allocations(200), 5*allocations(50))
}

// 200 ports and 200 ranges are the most that a Service may ask for.
func BenchmarkPlan(b *testing.B) {
	for _, size := range []byte{50, 100, 200} {
		for name, edit := range map[string]func(*scene){
			"settled":       nothing,
			"all exchanged": serve(open(ranges(1, size), sequence(outscale.Port(size))[1:]...)),
			"all reopened":  both(dropListener, serve(open(ranges(size/4, size), sequence(outscale.Port(size))...))),
		} {
			b.Run(fmt.Sprintf("%d ports and ranges, %s", size, name), func(b *testing.B) {
				s := large(b, size)
				s.plan(edit)
				for b.Loop() {
					planner.Plan(s.want, s.observed)
				}
			})
		}
	}
}
