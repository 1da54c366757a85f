package loadbalancer

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/build"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// sharedRound has the members of the ports 80 and 443, and a third that waits for a port.
func sharedRound() round {
	r := roundOf(stagetest.InSync().Run(stagetest.Share, stagetest.Tagged(cluster.TagShare, "edge"), stagetest.Add443))
	r.desired.HealthCheck.Port = network.KubeProxyPort
	r.desired.Members = append(r.desired.Members, &build.Member{Service: &build.Service{}})
	r.desired.Records = append(r.desired.Records, model.ServiceRecord{})
	return r
}

func TestAMemberOfASharedLBUHearsOnlyOfItsOwnPortsAndOfTheWholeLBU(t *testing.T) {
	span := network.FromRange(80, stagetest.Office)
	span.To = 443
	r := sharedRound()
	for name, c := range map[string]struct {
		change change.Change
		want   string
	}{
		"a backend":              {change.Link{VM: "i-c"}, "[[80] [443]]"},
		"a new listener":         {change.CreateListener{Listener: stagetest.TCP(443, 30443)}, "[[443]]"},
		"the trial of one":       {change.CreateListener{Listener: stagetest.TCP(65535, 30080)}, "[[80]]"},
		"a former member's port": {change.DeleteListener{Listener: stagetest.TCP(22, 30022)}, "[]"},
		"a PROXY header":         {change.SetProxy{BackendPort: 30080}, "[[80]]"},
		"a client rule":          {change.Revoke{Rule: network.FromRange(80, stagetest.Office)}, "[[80]]"},
		"a span":                 {change.Grant{Rule: span}, "[[80] [443]]"},
		"a node rule":            {change.Grant{Rule: network.FromGroup(30443, stagetest.OwnGroup)}, "[[443]]"},
		"the rule for the check": {change.Grant{Rule: network.FromGroup(network.KubeProxyPort, "sg")}, "[[80] [443]]"},
	} {
		concerned := r.concerned(change.Batch{{Change: c.change}})
		assert.Equal(t, c.want, fmt.Sprint(lists.Map(concerned, (*build.Member).FrontPorts)), name)
	}

	r.target.Notes = model.Notes{{Reason: model.NodeSkipped}, {Reason: model.Failed, Port: 443}}
	for i, want := range []string{"NodeSkipped", "NodeSkipped\nSyncLoadBalancerFailed for port 443", ""} {
		stagetest.AssertLines(t, want, stagetest.Reasons(r.notesFor(r.desired.Members[i])))
	}
}

func TestOneMembersEditKeepsNoOtherFromBeingApplied(t *testing.T) {
	f := stagetest.InSync().Run(stagetest.Share, stagetest.Tagged(cluster.TagShare, "edge")).Run(stagetest.Add443)
	r := roundOf(f)
	assert.True(t, r.hasApplied(r.desired.Members[0], nil))
	assert.False(t, r.hasApplied(r.desired.Members[1], nil))
	assert.False(t, r.hasApplied(r.desired.Members[0], model.Notes{{Reason: model.Invalid}}))
}

func TestAMemberThatWaitsForAPortHasNoAddressAndNoLBU(t *testing.T) {
	r := sharedRound()
	waiting := r.desired.Members[2]
	assert.Empty(t, r.publish(waiting, true, false).addresses)
	assert.Empty(t, r.record(waiting, false).LBUs)
	assert.Equal(t, "edge", r.record(waiting, false).Share)
}

func TestTheRecordKeepsWhatALostLBUNeedsToComeBack(t *testing.T) {
	address := netip.MustParseAddr("203.0.113.7")
	had := model.Record{LBUs: []cluster.LBUName{stagetest.Web}, Pins: []netip.Addr{address}}
	holdings := func(f *stagetest.Fixture) []string {
		r := roundOf(f)
		r.desired.Records[0].Record = had
		r.desired.Owner.Had = had.LBUs
		record := r.record(r.desired.Members[0], false)
		record.Applying = nil
		record.Kept = nil
		sections := strings.Split(record.String(), "; ")
		return sections[1 : len(sections)-1]
	}
	pins := func(f *stagetest.Fixture) { f.Desired.Instances[0].IP.Address = address }
	replaced := func(f *stagetest.Fixture) {
		f.AddLBU("next")
		stagetest.LoseLBU(f)
	}
	internalByDefault := func(f *stagetest.Fixture) {
		f.Desired.TypeByDefault = true
		f.LBU.Internal = true
	}
	stagetest.Check(t, holdings, nil, stagetest.Table{
		"it no longer pins":     {Want: "lbus web"},
		"a lost LBU":            {When: stagetest.All(pins, stagetest.LoseLBU), Want: "lbus web\npins 203.0.113.7"},
		"until it is replaced":  {When: replaced, Want: "lbus next"},
		"a type from a default": {When: internalByDefault, Want: "lbus web\ntype internal"},
		"shared ports":          {When: stagetest.Share, Want: "lbus web\nshare edge\nports 80"},
	})
}
