package diff_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

func TestBackendsAreLinkedBeforeOthersAreUnlinked(t *testing.T) {
	otherClustersGroup := func(f *Fixture) { f.Cloud.Groups[SpareGroup].Tags = cluster.NewIdentity("other").Tags() }
	otherNet := func(f *Fixture) { f.Cloud.VMs["i-c"].Net = "other" }
	noNodeRules := func(f *Fixture) { f.Desired.NoNodeRules = true }
	Check(t, Plan, Join("i-c"), Table{
		"a node joins": {Want: "link i-c to LBU web"},
		"it replaces all others": {When: Leave("i-a", "i-b"), Want: Drain + `
			link i-c to LBU web
			unlink i-a, i-b from LBU web after [2]`},
		"it has a new group": {When: InSpareGroup("i-c"), Want: `
			allow tcp 30080 from sg-own on sg-spare
			link i-c to LBU web after [1]`},
		"it has another cluster's group": {When: All(InSpareGroup("i-c"), otherClustersGroup), Want: `
			link i-c to LBU web
			CannotProvision`},
		"node rules are forbidden": {When: All(InSpareGroup("i-c"), noNodeRules), Want: `
			link i-c to LBU web
			CannotProvision`},
		"a missing group does not keep it out": {When: UseGroups("sg-typo"), Want: `
			link i-c to LBU web
			CannotProvision`},
		"it is stopped":        {When: StopVM("i-c")},
		"it is in another Net": {When: otherNet, Want: "NodeSkipped"},
	})
}

func TestDrainingIsTurnedOnBeforeARunningNodeIsUnlinked(t *testing.T) {
	const unlink = "unlink i-a from LBU web"
	isOn := EditDetails(func(d *inventory.Details) { d.Attributes.Draining = true })
	isUnread := EditDetails(func(d *inventory.Details) { d.Attributes = nil })
	Check(t, Plan, Leave("i-a"), Table{
		"and the unlink does not need it": {Want: Drain + "\n" + unlink},
		"also if the settings are unread": {When: isUnread, Want: Drain + "\n" + unlink},
		"not for a stopped node":          {When: StopVM("i-a"), Want: unlink},
		"not if the Service says false":   {When: func(f *Fixture) { f.Desired.DrainingSet = true }, Want: unlink},
		"not twice":                       {When: isOn, Want: unlink},
		"and it stays on":                 {When: All(isOn, Linked("i-b"))},
	})
}

func TestOnlyItsOwnPathKeepsAStuckBackendFromBeingLinkedAgain(t *testing.T) {
	stuck := func(backends model.StuckBackends) Edit {
		return func(f *Fixture) { f.Actual.Health.Stuck = map[cluster.LBUName]model.StuckBackends{Web: backends} }
	}
	relink := "repair: " + change.Step{Change: change.Relink{LBU: Web, VM: "i-a"}}.String()
	Check(t, Plan, stuck(model.StuckBackends{Due: []cluster.VMID{"i-a", "i-b"}}), Table{
		"one at a time":    {Want: relink},
		"its path is shut": {When: LoseNodeRules, Want: "repair: allow tcp 30080 from sg-own on sg-node"},
		"under a pause":    {When: Pause, Want: "RepairHeld"},
		"beside another step": {When: UseAccessLog, Want: `
			publish the access log of LBU web to logs/ every 5 minutes
			` + relink},
		"after all its tries": {
			When: stuck(model.StuckBackends{Exhausted: []cluster.VMID{"i-a"}}),
			Want: "BackendStuck",
		},
	})
}

func TestAPortWhoseNodeRuleIsRefusedEverywhereKeepsNoNodeOut(t *testing.T) {
	f := underQuota(t, 4, Serve(Ports(everyone, sequence(5)...)))
	f.Settle(t, Join("i-c"))
	assert.Contains(t, f.LBU.Backends, cluster.VMID("i-c"))
}

func TestANodeThatWouldFailAPortThatTheOthersServeStaysOut(t *testing.T) {
	f := underQuota(t, 4, Serve(Ports(everyone, sequence(2)...)))
	for _, port := range sequence(3) {
		HasRule(SpareGroup, network.FromRange(port, Office))(f)
	}
	f.Settle(t, Join("i-c"), InSpareGroup("i-c"))
	assert.NotContains(t, f.LBU.Backends, cluster.VMID("i-c"))
}
