package drift_test

import (
	"fmt"
	"testing"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/drift"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// recorded gives the Service the record of a balancer that is in sync.
func recorded(f *Fixture) {
	applied := model.Digests{Spec: "first-1", Nodes: f.Target.Backends.Digest, Tags: "tags1"}
	f.Desired.Records = []model.ServiceRecord{{Record: model.Record{Digests: applied}, Now: applied}}
}

// restart stores the record as text, and loses all that the process remembers.
func restart(f *Fixture) {
	service := &f.Desired.Records[0]
	service.Record = model.ParseRecord(f.Filtered.History.Record(*service).String())
	f.Filtered = drift.Result{}
	f.Target = model.Target{}
}

func newSpec(f *Fixture) { f.Desired.Records[0].Now.Spec = "first-2" }

// run lets the process see some edits, without applying them.
func run(edits ...Edit) Edit { return func(f *Fixture) { f.Run(edits...) } }

func TestANewProcessTellsEditsFromDriftByTheRecord(t *testing.T) {
	newFlagTags := func(f *Fixture) {
		f.Desired.Records[0].Now.Tags = "tags2"
		f.Desired.Tags = cluster.Tags{"site": "lyon"}
	}
	mayLag := func(f *Fixture) { f.Actual.MayLackWrites = true }
	const linkC = "link i-c to LBU web"
	Check(t, Plan, All(recorded, Pause), Table{
		"drift while no process ran":      {When: All(restart, LoseListeners, loseBackend), Want: held + held},
		"an edit while no process ran":    {When: All(restart, newSpec, Add443), Want: add443},
		"a lost backend beside that edit": {When: All(restart, newSpec, Add443, loseBackend), Want: add443 + held},
		"a join beside a lost listener":   {When: All(restart, Join("i-c"), LoseListeners), Want: linkC + held},
		"an edit that had begun":          {When: All(run(newSpec, Add443), restart), Want: add443},
		"a join that had begun":           {When: All(run(Join("i-c")), restart), Want: linkC},
		"a held repair beside a later edit": {
			When: All(run(LoseListeners), restart, newSpec, Add443),
			Want: add443 + held,
		},
		"a held link beside a later join": {When: All(run(loseBackend), restart, Join("i-c")), Want: linkC + held},
		"new flag tags beside drift": {
			When: All(restart, newFlagTags, LoseListeners),
			Want: "tag LBU web with OscK8sManagedTags=" + model.KeyDigest("site") + ", site=lyon" + held,
		},
		"an edit that had begun and was undone": {
			When: All(run(Admit(Office, Branch)), ruleForBranch, restart, Admit(Office)),
			Want: withdrawBranch,
		},
		"a withdrawn rule that reads show late": {
			When: All(restart, mayLag, run(newSpec), ruleForBranch),
			Want: withdrawBranch,
		},
	})
}

func TestARecordAdvancesOnlyThePartsThatAreApplied(t *testing.T) {
	record := func(f *Fixture) []string {
		r := f.Filtered.History.Record(f.Desired.Records[0])
		return []string{
			fmt.Sprintf("spec %s, applying %v, %d held, first: %t", r.Spec, r.Applying, len(r.Held), r.First),
		}
	}
	noRecord := func(f *Fixture) { f.Desired.Records[0].Record = model.Record{} }
	applied := All(UseAccessLog, func(f *Fixture) { f.LBU.AccessLog = f.Desired.AccessLog })
	Check(t, record, recorded, Table{
		"in sync": {Want: "spec first-1, applying [], 0 held, first: false"},
		"an edit under way": {
			When: All(newSpec, UseAccessLog),
			Want: "spec first-1, applying [spec], 0 held, first: false",
		},
		"an applied edit": {When: All(newSpec, applied), Want: "spec first-2, applying [], 0 held, first: false"},
		"a join":          {When: Join("i-c"), Want: "spec first-1, applying [nodes], 0 held, first: false"},
		"a repair":        {When: loseBackend, Want: "spec first-1, applying [], 0 held, first: false"},
		"a held repair":   {When: All(Pause, loseBackend), Want: "spec first-1, applying [], 1 held, first: false"},
		"the first edit": {
			When: All(noRecord, UseAccessLog),
			Want: "spec first-1, applying [spec], 0 held, first: true",
		},
	})
}
