package resolve_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// phases prints the transitions.
func phases(f *Fixture) []string {
	return lists.Map(f.Target.Transitions, func(t model.Transition) string {
		if t.Successor == "" {
			return fmt.Sprint(t.LBU, " ", t.Phase)
		}
		return fmt.Sprint(t.LBU, " ", t.Phase, " for ", t.Successor)
	})
}

func lbusAndPhases(f *Fixture) []string { return append(lbus(f), phases(f)...) }

func was(name cluster.LBUName, phase model.Phase, ago time.Duration, successor cluster.LBUName) Edit {
	return func(f *Fixture) {
		transition := model.Transition{LBU: name, Phase: phase, Since: Now.Add(-ago), Successor: successor}
		f.Desired.Owner.Transitions = append(f.Desired.Owner.Transitions, transition)
	}
}

func inPublicA(f *Fixture) {
	threeZones(f)
	f.LBU.Subnet = "public-a"
}

func TestOnlyAnEditOfTheTypeOrThePlaceMakesANewLBU(t *testing.T) {
	const stays = "keep web"
	moves := func(subnet string) string {
		return "create web-2 in " + subnet + "\nkeep web\nMovingLoadBalancer\nweb-2 incoming\nweb outgoing for web-2"
	}
	inC := instances(model.Instance{Zone: "eu-west-2c"})
	isInternal := func(f *Fixture) { f.LBU.Internal = true }
	Check(t, lbusAndPhases, inPublicA, Table{
		"nothing, with the nodes elsewhere": {Want: stays},
		"a subnet": {
			When: instances(model.Instance{Subnet: "public-b"}),
			Want: moves("public-b"),
		},
		"a subregion":                     {When: inC, Want: moves("public-c")},
		"internal, in the same subregion": {When: WantInternal, Want: moves("private-a")},
		"public, if the Service says so": {
			When: All(isInternal, func(f *Fixture) { f.Desired.TypeSet = true }),
			Want: moves("public-a"),
		},
		"a lost annotation": {
			When: All(isInternal, func(f *Fixture) { f.Desired.PublicByDefault = true }),
			Want: stays + "\nEditNotApplied",
		},
		"a new default": {When: func(f *Fixture) { f.Desired.Internal = true }, Want: stays},
		"a subregion that it never got": {
			When: All(inC, Tagged(model.TagAskedZones, "eu-west-2c")),
			Want: stays + "\nPoorPlacement",
		},
		"a subregion with no subnet": {
			When: instances(model.Instance{Zone: "eu-west-2z"}),
			Want: stays + "\nEditNotApplied\nMovingLoadBalancer\nweb outgoing",
		},
		"a difference at a takeover": {When: All(inC, MayKeep(model.Place)), Want: stays + "\nKeptAtTakeover"},
	})
}

func TestAReplacedLBUGoesThroughItsPhases(t *testing.T) {
	hasSuccessor := func(f *Fixture) {
		inPublicA(f)
		f.AddLBU("web-2").Subnet = "public-b"
		instances(model.Instance{Subnet: "public-b"})(f)
	}
	isPublished := func(f *Fixture) { f.Desired.Owner.Published = model.Addresses{{Hostname: "web-2.example"}} }
	retiring := func(ago time.Duration) Edit { return All(isPublished, was(Web, model.Retiring, ago, "web-2")) }
	undo := instances(model.Instance{})
	retain := func(f *Fixture) { f.Desired.Retain = true }
	Check(t, lbusAndPhases, hasSuccessor, Table{
		"it retires once the other is published": {
			When: All(isPublished, was(Web, model.Outgoing, time.Hour, "web-2")),
			Want: `
			keep web-2
			keep web
			RetiringLoadBalancer
			web retiring for web-2`,
		},
		"then it is deleted": {When: retiring(5 * time.Minute), Want: `
			keep web-2
			delete web
			RetiringLoadBalancer
			web retiring for web-2`},
		"or closed": {When: All(retiring(5*time.Minute), retain), Want: `
			keep web-2
			close port 80 of web
			RetiringLoadBalancer
			web retiring for web-2`},
		"and retained": {When: All(retiring(5*time.Minute), retain, LoseListeners), Want: `
			keep web-2
			tag web retain
			web retiring for web-2`},
		"an undo brings it back": {When: All(retiring(time.Minute), undo), Want: `
			keep web
			keep web-2
			MovingLoadBalancer
			web retiring for web-2
			web-2 outgoing for web`},
		"an early undo deletes the other": {When: All(was("web-2", model.Incoming, 0, ""), retain, undo), Want: `
			keep web
			delete web-2
			web-2 incoming`},
	})
}
