package resolve_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// backends prints the VMs that the LBU should have, and the reasons of the notes.
func backends(f *Fixture) []string {
	linked := f.Target.LBUs[0].KeepLinked.Union(sets.New(f.Target.Backends.IDs...))
	var lines []string
	if linked.Len() > 0 {
		lines = append(lines, cluster.Join(sets.List(linked)))
	}
	return append(lines, Reasons(f.Target.Notes)...)
}

func selectEdge(f *Fixture) { f.Desired.Selector = labels.SelectorFromSet(labels.Set{"pool": "edge"}) }

func TestTheBackendsAreTheSelectedNodes(t *testing.T) {
	edge := EditNode("i-b", func(node *model.Node) { node.Labels = labels.Set{"pool": "edge"} })
	unreadable := func(f *Fixture) { f.Desired.Selector = nil }
	Check(t, backends, nil, Table{
		"whatever their health":               {When: NotReady("i-a"), Want: "i-a, i-b"},
		"by their labels":                     {When: All(selectEdge, edge), Want: "i-b"},
		"no Node matches":                     {When: selectEdge, Want: "UnAvailableLoadBalancer"},
		"an unreadable selector lets none in": {When: All(unreadable, Join("i-c")), Want: "i-a, i-b"},
		"an unreadable selector lets one go":  {When: All(unreadable, Leave("i-a")), Want: "i-b"},
		"the API does not list a VM":          {When: Join("i-new"), Want: "i-a, i-b, i-new\nNodeSkipped"},
		"running VMs stay if no Node is left": {
			When: All(Leave("i-a", "i-b"), StopVM("i-b")),
			Want: "i-a\nUnAvailableLoadBalancer",
		},
	})
}

func TestACordonedNodeLeavesOnlyWhenThatCostsNoTraffic(t *testing.T) {
	const stays = "i-a, i-b"
	const leaves = "i-b"
	up := HealthRead(outscale.HealthUp, Now)
	down := HealthRead(outscale.HealthDown, Now)
	unreadable := EditDetails(func(d *inventory.Details) { d.HealthErr = &outscale.Error{Class: outscale.Denied} })
	failing := EditDetails(func(d *inventory.Details) { d.HealthErr = errors.New("no answer") })
	returned := func(ago time.Duration) Edit {
		return EditNode("i-b", func(node *model.Node) {
			node.ReadySince = Now.Add(-ago)
			node.ReturnedAt = node.ReadySince
			node.SawReturn = true
		})
	}
	third := All(Join("i-c"), Linked("i-a", "i-b", "i-c"))
	badSelector := func(f *Fixture) { f.Desired.Selector = nil }
	justWritten := func(f *Fixture) { f.Actual.Health.ChangedAt = Now }
	Check(t, backends, Cordon("i-a"), Table{
		"another is up":         {When: up, Want: leaves},
		"health was never read": {Want: stays},
		"the read is older than the cordon": {
			When: HealthRead(outscale.HealthUp, CordonedAt.Add(-time.Second)),
			Want: stays,
		},
		"the other is down":                  {When: down, Want: stays},
		"the other is not Ready":             {When: All(up, NotReady("i-b")), Want: stays},
		"the other is not linked":            {When: All(up, Linked("i-a")), Want: stays},
		"the other has just returned":        {When: All(up, returned(5*time.Second)), Want: stays},
		"the other has had its checks since": {When: All(up, returned(time.Minute)), Want: leaves},
		"the other is leaving too":           {When: All(up, Cordon("i-b")), Want: stays},
		"two of three are leaving":           {When: All(up, third, Cordon("i-c")), Want: "i-b, i-c"},
		"one of three is out already":        {When: All(up, Join("i-c"), Cordon("i-c")), Want: stays},
		"only a leaving node is up": {
			When: All(up, third, Cordon("i-c"), NotReady("i-b")),
			Want: "i-a, i-b, i-c",
		},
		"the selector is unreadable":            {When: All(up, badSelector), Want: stays},
		"health is unreadable":                  {When: unreadable, Want: leaves},
		"reads of health fail":                  {When: failing, Want: stays},
		"they fail, the other was last up":      {When: All(up, failing), Want: leaves},
		"unreadable, the other just returned":   {When: All(unreadable, returned(5*time.Second)), Want: stays},
		"unreadable, the other was just linked": {When: All(unreadable, justWritten), Want: stays},
		"unreadable, the other was last down":   {When: All(down, unreadable), Want: stays},
	})
	assert.Equal(t, CordonedAt, InSync().Run(Cordon("i-a")).Target.WaitsForHealthSince)
}

func TestACordonedNodeComesBackDespiteAPause(t *testing.T) {
	const link = "link i-a to LBU web"
	down := HealthRead(outscale.HealthDown, Now)
	justLinked := func(f *Fixture) { f.Actual.Health.ChangedAt = Now.Add(-time.Second) }
	podsJustStarted := func(f *Fixture) { f.Actual.EndpointsAt = Now.Add(-time.Second) }
	noPods := func(f *Fixture) { f.Actual.Endpoints = model.Endpoints{} }
	Check(t, Plan, All(Cordon("i-a"), Linked("i-b"), Pause), Table{
		"not by itself":                            {},
		"once it is uncordoned":                    {When: Join("i-a"), Want: link},
		"not because another is cordoned":          {When: Cordon("i-b")},
		"once the other is down":                   {When: down, Want: link},
		"once the other is cordoned and down":      {When: All(down, Cordon("i-b")), Want: link},
		"not if it is not Ready itself":            {When: All(down, NotReady("i-a"))},
		"not if its VM is stopped":                 {When: All(down, StopVM("i-a"))},
		"not if the Service has no pod":            {When: All(down, noPods)},
		"not while the other waits for its checks": {When: All(down, justLinked)},
		"however often the pods change":            {When: All(down, podsJustStarted), Want: link},
		"once no other is Ready":                   {When: NotReady("i-b"), Want: link},
		"once the other has left":                  {When: All(Leave("i-b"), Linked()), Want: link},
	})
}

func TestUnderTheLocalPolicyACordonedNodeStaysWhileItHoldsMostEndpoints(t *testing.T) {
	const stays = "i-a, i-b, i-c"
	const leaves = "i-b, i-c"
	endpoints := func(a, b, c int) Edit {
		return func(f *Fixture) { f.Actual.Endpoints = model.Endpoints{"node-i-a": a, "node-i-b": b, "node-i-c": c} }
	}
	local := func(f *Fixture) { f.Desired.Local = true }
	given := All(local, Join("i-c"), Linked("i-a", "i-b", "i-c"), HealthRead(outscale.HealthUp, Now), Cordon("i-a"))
	Check(t, backends, given, Table{
		"it has none":                       {When: endpoints(0, 1, 0), Want: leaves},
		"the others hold half":              {When: endpoints(2, 1, 1), Want: leaves},
		"the others hold less":              {When: endpoints(3, 1, 1), Want: stays},
		"it has all":                        {When: endpoints(1, 0, 0), Want: stays},
		"the others are up by an old check": {When: endpoints(0, 0, 0), Want: stays},
		"the endpoints are unknown":         {Want: stays},
		"it is out, and gets the only one":  {When: All(endpoints(1, 0, 0), Linked("i-b", "i-c")), Want: stays},
		"it is out, and the next one is cordoned": {
			When: All(endpoints(1, 1, 0), Linked("i-b", "i-c"), Cordon("i-b")),
			Want: leaves,
		},
	})
}
