package drift_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const (
	add443 = `
		allow tcp 443 from 192.0.2.0/24 on sg-own
		allow tcp 30443 from sg-own on sg-node
		add listener TCP 443 to TCP 30443 to LBU web`
	withdrawBranch = "withdraw tcp 80 from 198.51.100.0/24 on sg-own"
	held           = "\nRepairHeld"
)

var (
	loseBackend    = Linked("i-b")
	loseClientRule = LoseRule(OwnGroup, network.FromRange(80, Office))
	ruleForBranch  = HasRule(OwnGroup, network.FromRange(80, Branch))
)

func TestAStepIsARepairUnlessAnEditExplainsIt(t *testing.T) {
	Check(t, Plan, nil, Table{
		"a backend": {When: loseBackend, Want: "repair: link i-a to LBU web"},
		"a backend and a join": {When: All(loseBackend, Join("i-c")), Want: `
			repair: link i-a to LBU web
			link i-c to LBU web`},
		"a node rule":          {When: LoseNodeRules, Want: "repair: allow tcp 30080 from sg-own on sg-node"},
		"a listener":           {When: LoseListeners, Want: "repair: add listener TCP 80 to TCP 30080 to LBU web"},
		"a rule added by hand": {When: ruleForBranch, Want: "repair: " + withdrawBranch},
		"a node that leaves":   {When: Leave("i-b"), Want: Drain + "\nunlink i-b from LBU web"},
		"a VM that is gone":    {When: Linked("i-a", "i-b", "i-gone"), Want: "unlink i-gone from LBU web"},
	})
	Check(t, Plan, UseProxy, Table{
		"a lost LBU is one repair, and gets its header before its backends": {When: LoseLBU, Want: `
			repair: create internet-facing LBU web in public with TCP 80 to TCP 30080
			set the health check of LBU web to TCP 30080 every 10s (timeout 5s, up after 2, down after 3) after [1]
			turn the PROXY protocol on for node port 30080 of LBU web after [1]
			link i-a, i-b to LBU web after [1 3]`},
	})
}

func TestAPauseHoldsRepairsAndNoEdit(t *testing.T) {
	const linkC = "link i-c to LBU web"
	Check(t, Plan, Pause, Table{
		"a backend beside a join":     {When: All(loseBackend, Join("i-c")), Want: linkC + held},
		"a node rule beside a join":   {When: All(LoseNodeRules, Join("i-c")), Want: linkC + held},
		"a node rule beside a port":   {When: All(LoseNodeRules, Add443), Want: add443 + held},
		"a listener beside a port":    {When: All(LoseListeners, Add443), Want: add443 + held},
		"a client rule beside a port": {When: All(loseClientRule, Add443), Want: add443 + held},
		"an LBU beside a join":        {When: All(LoseLBU, Join("i-c")), Want: held},
		"a rule added by hand":        {When: ruleForBranch, Want: held},
		"a trial listener": {
			When: HasListener(65535, 30080),
			Want: "remove listener TCP 65535 to TCP 30080 from LBU web",
		},
		"a deletion": {When: Delete, Want: "delete LBU web"},
		"a cordon": {
			When: All(Cordon("i-a"), HealthRead(outscale.HealthUp, Now)),
			Want: Drain + "\nunlink i-a from LBU web after [1]",
		},
		"an uncordon": {
			When: func(f *Fixture) { f.Run(Cordon("i-a"), loseBackend).Run(Join("i-a")) },
			Want: "link i-a to LBU web",
		},
	})
}

func TestAPauseHoldsNothingThatLetsTheWrongClientsIn(t *testing.T) {
	widerRange := func(f *Fixture) { f.Actual.Others.NodePorts = model.PortRange{}.With(20000) }
	Check(t, Plan, Pause, Table{
		"a listener to another Service's node port": {
			When: HasListener(22, 32767),
			Want: "repair: remove listener TCP 22 to TCP 32767 from LBU web",
		},
		"one to a port that is no node port": {When: HasListener(22, 20022), Want: held},
		"one in a wider range of node ports": {
			When: All(HasListener(22, 20022), widerRange),
			Want: "repair: remove listener TCP 22 to TCP 20022 from LBU web",
		},
		"a rule on a shared LBU": {
			When: All(Share, Tagged(cluster.TagShare, "edge"), ruleForBranch),
			Want: "repair: " + withdrawBranch,
		},
	})
}

func TestAHeldRepairWaitsForTheEndOfThePause(t *testing.T) {
	Check(t, Plan, All(Pause, LoseListeners), Table{
		"also if its port is edited": {When: Admit(Office, Branch), Want: `
			allow tcp 80 from 198.51.100.0/24, icmp 3/4 from 198.51.100.0/24 on sg-own
			RepairHeld`},
		"the pause ends": {
			When: func(f *Fixture) { f.Desired.PausedBy = "" },
			Want: "repair: add listener TCP 80 to TCP 30080 to LBU web",
		},
	})
}

func TestAnEditLastsUntilItIsApplied(t *testing.T) {
	f := InSync().Run(Pause).Run(Join("i-c"), StopVM("i-c"))
	f.Cloud.VMs["i-c"].State = outscale.VMRunning
	AssertLines(t, "link i-c to LBU web", Plan(f.Run()))
	// The link has failed, so the cloud is as it was.
	AssertLines(t, "link i-c to LBU web", Plan(f.Run()))
	assert.Zero(t, f.Run(Linked("i-a", "i-b", "i-c")).Filtered.History.Editing())
	AssertLines(t, held, Plan(f.Run(Linked("i-a", "i-b"))))
}

func TestAnEditThatIsUndoneHalfwayIsUndoneDespiteAPause(t *testing.T) {
	f := InSync().Run(Pause)
	f.IsBusy = Is[change.CreateListener]
	f.Settle(t, Add443)
	AssertLines(t, `
		withdraw tcp 443 from 192.0.2.0/24 on sg-own
		withdraw tcp 30443 from sg-own on sg-node`, Plan(f.Run(Serve(Ports([]netip.Prefix{Office}, 80)))))
}

func TestARangeThatIsAddedAndWithdrawnClosesWhileAnotherStepKeepsFailing(t *testing.T) {
	branch := []netip.Prefix{Branch}
	f := InSync().Run(Pause)
	f.IsBusy = Is[change.SetAccessLog]
	f.Settle(t, UseAccessLog, Admit(Office, Branch))
	require.Equal(t, branch, f.Admitted(80, branch))

	f.Settle(t, Admit(Office))
	assert.Empty(t, f.Admitted(80, branch))
	// The step that fails does not turn later drift into an edit.
	AssertLines(t, "publish the access log of LBU web to logs/ every 5 minutes"+held, Plan(f.Run(ruleForBranch)))
}

func TestAHeldRuleThatTheServiceAsksForAndThenWithdrawsIsClosed(t *testing.T) {
	for name, other := range map[string]Edit{"alone": nil, "beside a bad value": Freeze(model.AccessLog)} {
		branch := []netip.Prefix{Branch}
		f := InSync().Run(Pause).Run(ruleForBranch, other)
		f.Settle(t, Admit(Office, Branch)).Settle(t, Admit(Office))
		assert.Empty(t, f.Admitted(80, branch), name)
	}
}

func TestAnEditOfAFrozenSettingIsAppliedOnceItIsUsable(t *testing.T) {
	f := InSync().Run(Pause).Run(UseAccessLog, Freeze(model.AccessLog)).Run()
	assert.Empty(t, Plan(f))
	f.Desired.Frozen = 0
	AssertLines(t, "publish the access log of LBU web to logs/ every 5 minutes", Plan(f.Run()))
}

func TestUnreadSettingsAreAwaitedOnlyIfTheyMatterNow(t *testing.T) {
	awaited := func(f *Fixture) []string { return cluster.Strings(f.Filtered.AwaitsSettings) }
	isStarting := func(f *Fixture) { f.LBU.State = outscale.LBUStarting }
	Check(t, awaited, func(f *Fixture) { clear(f.Cloud.Details) }, Table{
		"nothing is edited":       {},
		"another setting is":      {When: UseAccessLog},
		"the idle timeout is":     {When: func(f *Fixture) { f.Desired.Attributes.IdleTimeout = 90 }, Want: "web"},
		"the PROXY header is on":  {When: UseProxy, Want: "web"},
		"the LBU has no backends": {When: Linked(), Want: "web"},
		"the LBU is starting":     {When: All(UseProxy, isStarting)},
	})
}
