package diff_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

var everyone = []netip.Prefix{network.Anywhere}

// hosts returns some number of single addresses, from the first on.
func hosts(first, count byte) []netip.Prefix {
	var all []netip.Prefix
	for i := range count {
		all = append(all, netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, first + i}), 32))
	}
	return all
}

// sequence returns some number of ports, from 80 on.
func sequence(count outscale.Port) []outscale.Port {
	var ports []outscale.Port
	for i := range count {
		ports = append(ports, 80+i)
	}
	return ports
}

// underQuota returns a balancer that has settled under a quota of rules for each group.
func underQuota(t testing.TB, limit int, edits ...Edit) *Fixture {
	t.Helper()
	return InSync().Run().Settle(t, RuleQuota(limit), All(edits...))
}

func countRules(f *Fixture, protocol outscale.IPProtocol) int {
	return len(lists.Select(f.Cloud.Groups[OwnGroup].Rules, func(rule outscale.Rule) bool {
		return rule.Flow == outscale.Inbound && rule.Protocol == protocol
	}))
}

func TestAnyTwoStatesThatFitTheQuotaLeadToOneAnother(t *testing.T) {
	states := map[string][]model.Port{
		"open":                 Ports(everyone, 80),
		"nobody":               Ports(nil, 80),
		"a full list":          Ports(hosts(0, 9), 80),
		"one range exchanged":  Ports(hosts(1, 9), 80),
		"a wider range":        Ports([]netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}, 80),
		"spans":                Ports(hosts(0, 9), 80, 90, 443),
		"shorter spans":        Ports(hosts(3, 8), 80, 90),
		"a port between spans": slices.Concat(Ports(hosts(0, 4), 80, 443), Ports(hosts(20, 1), 90)),
		"full of ports":        Ports(everyone, sequence(9)...),
		"full of node rules":   Ports(hosts(0, 2), 80, 201, 202, 203, 204, 205, 206, 207, 208, 209),
	}
	clients := append(hosts(0, 21), network.Anywhere)
	nodes := []cluster.GroupID{NodeGroup}
	for from, before := range states {
		for to, after := range states {
			for _, isKnown := range []bool{true, false} {
				name := fmt.Sprintf("from %s to %s, quota known: %t", from, to, isKnown)
				f := underQuota(t, 10, Serve(before))
				if !isKnown {
					f.Cloud.Quotas = inventory.Quotas{}
				}
				require.Empty(
					t,
					lists.Without(Plan(f.Settle(t, Serve(after))), []string{"NobodyAdmitted for port 80"}),
					name,
				)
				lbu := network.Peer{Groups: []cluster.GroupID{OwnGroup}}
				for _, port := range after {
					assert.Equal(t, within(port.Sources, clients), f.Admitted(port.Port, clients), name)
					assert.True(t, network.Allows(f.Cloud.Groups, nodes, outscale.Inbound, port.BackendPort, lbu), name)
				}
			}
		}
	}
}

// within returns those of the clients that some source covers.
func within(sources, clients []netip.Prefix) []netip.Prefix {
	return lists.Select(clients, func(client netip.Prefix) bool {
		return slices.ContainsFunc(sources, func(source netip.Prefix) bool { return network.Covers(source, client) })
	})
}

func TestRulesSpanPortsOnlyWhereTheyMustAndICMPComesLast(t *testing.T) {
	for name, c := range map[string]struct {
		ports     []model.Port
		tcp, icmp int
	}{
		"room for all":         {Ports(hosts(0, 8), sequence(5)...), 40, 8},
		"room for some ICMP":   {Ports(hosts(0, 9), sequence(5)...), 45, 4},
		"45 ranges on 5 ports": {Ports(hosts(0, 45), sequence(5)...), 45, 4},
		"other sources in between": {
			slices.Concat(Ports(hosts(0, 20), 80, 81, 83, 84), Ports(hosts(99, 1), 82)),
			41,
			8,
		},
	} {
		f := underQuota(t, 50, Serve(c.ports))
		assert.Equal(t, c.tcp, countRules(f, outscale.TCP), name)
		assert.Equal(t, c.icmp, countRules(f, outscale.ICMP), name)
		for _, port := range c.ports {
			assert.Equal(t, port.Sources, f.Admitted(port.Port, hosts(0, 100)), name)
		}
	}
}

func TestAQuotaRefusalLimitsOnlyTheGroupThatRefused(t *testing.T) {
	Check(t, Plan, Add443, Table{
		"another group": {When: RefusedAt(SpareGroup, 2), Want: `
			allow tcp 443 from 192.0.2.0/24 on sg-own
			allow tcp 30443 from sg-own on sg-node
			add listener TCP 443 to TCP 30443 to LBU web`},
		"its own": {When: RefusedAt(OwnGroup, 2), Want: `
			allow tcp 80-443 from 192.0.2.0/24 on sg-own
			withdraw tcp 80 from 192.0.2.0/24, icmp 3/4 from 192.0.2.0/24 on sg-own after [1]
			allow tcp 30443 from sg-own on sg-node
			add listener TCP 443 to TCP 30443 to LBU web`},
	})
}

func TestAListThatCannotFitAdmitsPartOfItselfAndSaysWhich(t *testing.T) {
	f := underQuota(t, 10, Serve(Ports(everyone, 80, 443)))
	notes := f.Settle(t, Serve(Ports(hosts(0, 11), 80, 443))).Notes()
	assert.Equal(t, hosts(0, 9), f.Admitted(443, hosts(0, 20)))
	require.Len(t, notes, 1)
	assert.Regexp(t, "quota .* left out: 203.0.113.9/32, 203.0.113.10/32. Those clients cannot", notes[0].Message)
}

func TestClientsThatStayAllowedSeeNoGapWhileThereIsRoom(t *testing.T) {
	client := hosts(0, 1)
	for name, c := range map[string]struct{ before, after []model.Port }{
		"narrowed":                {Ports(everyone, 80), Ports(client, 80)},
		"widened":                 {Ports(client, 80), Ports(everyone, 80)},
		"into spans":              {Ports(hosts(0, 3), 80, 81), Ports(hosts(0, 3), sequence(4)...)},
		"only ICMP makes room":    {Ports(everyone, sequence(8)...), Ports(everyone, sequence(10)...)},
		"a port leaves its spans": {Ports(hosts(0, 4), sequence(4)...), Ports(hosts(0, 4), sequence(3)...)},
	} {
		f := underQuota(t, 10, Serve(c.before))
		f.AfterWrite = func() { assert.Equal(t, client, f.Admitted(80, client), name) }
		assert.Empty(t, Plan(f.Settle(t, Serve(c.after))), name)
	}
}

func TestAWithdrawalDependsOnNothing(t *testing.T) {
	withdrawal := func(f *Fixture) []string {
		var lines []string
		for _, step := range f.Filtered.Plan.Steps {
			if step.Key() == change.KeyOf(change.Revoke{Group: OwnGroup, Rule: network.FromRange(80, Office)}) {
				lines = append(lines, fmt.Sprintf("closes: %t, needs: %d", step.Closes, len(step.Needs)))
			}
		}
		return lines
	}
	secondInstance := func(f *Fixture) { f.Desired.Instances = append(f.Desired.Instances, model.Instance{}) }
	noMatch := func(f *Fixture) { f.Desired.Selector = labels.SelectorFromSet(labels.Set{"pool": "none"}) }
	for name, obstacle := range map[string]Edit{
		"a pause":            Pause,
		"a missing group":    UseGroups("sg-typo"),
		"an unusable Secret": UseSecret(""),
		"a missing IP":       func(f *Fixture) { f.Desired.Instances[0].IP.ID = "eipalloc-1" },
		"no Node":            Leave("i-a", "i-b"),
		"a blocked adoption": All(secondInstance, func(f *Fixture) { f.Desired.Adopt = []cluster.LBUName{"typo"} }),
		"an LBU to take back": All(secondInstance, func(f *Fixture) {
			f.AddLBU("old").Tags[cluster.TagServiceUID] = "gone"
		}),
		"an inherited selector that matches nothing": All(Inherited, noMatch),
		"every other setting frozen":                 Freeze(model.AllSettings &^ model.Sources),
	} {
		t.Run(name, func(t *testing.T) {
			f := InSync().Run(obstacle).Run().Run(Admit(Branch))
			AssertLines(t, "closes: true, needs: 0", withdrawal(f))
		})
	}
}

func TestARuleThatNoReadShowsYetIsWithdrawnToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := InSync().Run(Pause, MayHaveRule(OwnGroup, network.FromRange(80, Branch)))
		f.Actual.Now = time.Now().Add(inventory.MaxLag)
		AssertLines(t, "withdraw tcp 80 from 198.51.100.0/24 on sg-own", Plan(f.Run()))
		f.Actual.Now = f.Actual.Now.Add(time.Second)
		assert.Empty(t, Plan(f.Run()), "reads would show it by now")
	})
}

func TestFrozenSourcesOutlastAListenerAtTheEndOfTheirSpans(t *testing.T) {
	f := underQuota(t, 10, Serve(Ports(hosts(0, 9), 80, 443)))
	f.LBU.Listeners = f.LBU.Listeners[:1]
	f.Settle(t, Serve(Ports(nil, 80, 90, 443)), Freeze(model.Sources))
	assert.Equal(t, hosts(0, 9), f.Admitted(80, hosts(0, 20)))
	assert.Empty(t, f.Admitted(90, hosts(0, 20)), "a new port has no sources to keep")
}

func TestNoMemberOfASharedLBUWidensAnothersAccess(t *testing.T) {
	others := Ports(hosts(10, 4), 80, 90, 91)
	successor := []model.Port{{Listener: TCP(85, 31085), Sources: everyone}}
	moved := []model.Port{{Listener: TCP(99, 30085), Sources: hosts(0, 1)}}
	for name, after := range map[string]Edit{
		"a span closes over a port that has left": Serve(others),
		"a port that has left is handed over":     Serve(others, successor),
		"a port that has moved is handed over":    Serve(others, successor, moved),
	} {
		f := underQuota(t, 12, Share, Serve(others, Ports(hosts(0, 1), 85)))
		f.IsBusy = Is[change.DeleteListener]
		f.Settle(t, after)
		assert.Empty(t, f.Admitted(85, hosts(1, 20)), name)
		f.IsBusy = nil
		assert.Empty(t, Plan(f.Settle(t)), name)
	}
}

func TestNoMemberOfASharedLBUTakesAnothersRules(t *testing.T) {
	clients := hosts(0, 200)
	first := Ports(hosts(100, 45), 80, 443)
	for name, c := range map[string]struct{ before, after []model.Port }{
		"a new member inside its spans":                {nil, Ports(hosts(0, 1), 90)},
		"a member inside its spans narrows its ranges": {Ports(hosts(100, 45), 90), Ports(hosts(100, 2), 90)},
	} {
		t.Run(name, func(t *testing.T) {
			f := underQuota(t, 50, Share, Serve(first, c.before))
			f.Settle(t, Serve(first, c.after))
			assert.Equal(t, hosts(100, 45), f.Admitted(443, clients))
			assert.Empty(t, f.Admitted(90, clients))
			AssertLines(t, "SyncLoadBalancerFailed for port 90", Reasons(f.Notes()))
			assert.True(t, f.Steps.Unready.Has(model.LBUPort{LBU: Web, Port: 90}), "its address must not be published")
		})
	}

	t.Run("an exchange beside a list that does not fit", func(t *testing.T) {
		tooLong := Ports(hosts(0, 60), 80)
		f := underQuota(t, 50, Share, Serve(Ports(hosts(100, 2), 443)))
		f.Settle(t, Serve(Ports(hosts(100, 2), 443), tooLong))
		f.Settle(t, Serve(Ports(hosts(101, 2), 443), tooLong))
		assert.Equal(t, hosts(101, 2), f.Admitted(443, clients))
		AssertLines(t, "SyncLoadBalancerFailed for port 80", Reasons(f.Notes()))
	})
}

// large returns a settled balancer with as many source ranges as ports. A Service may ask for 200 of each.
func large(t testing.TB, size byte) *Fixture {
	return underQuota(t, 250, Serve(Ports(hosts(0, size), sequence(outscale.Port(size))...)))
}

func TestTheStagesAllocateInProportionToTheirInput(t *testing.T) {
	allocations := func(size byte) float64 {
		f := large(t, size)
		return testing.AllocsPerRun(2, func() { require.True(t, f.Run().Filtered.Plan.Empty()) })
	}
	assert.Less(t, allocations(200), 5*allocations(50))
}

func BenchmarkStages(b *testing.B) {
	for _, size := range []byte{50, 100, 200} {
		ports := sequence(outscale.Port(size))
		for name, edit := range map[string]Edit{
			"settled":       nil,
			"all exchanged": Serve(Ports(hosts(1, size), ports[1:]...)),
			"all reopened":  All(LoseListeners, Serve(Ports(hosts(size/4, size), ports...))),
		} {
			b.Run(fmt.Sprintf("%d ports and ranges, %s", size, name), func(b *testing.B) {
				f := large(b, size).Run(edit)
				for b.Loop() {
					f.Run()
				}
			})
		}
	}
}
