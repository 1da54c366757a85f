package diff_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/diff"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

func TestTheOrderOfAnEditKeepsTrafficFlowing(t *testing.T) {
	Check(t, Plan, nil, Table{
		"no change": {},
		"a new port": {When: Add443, Want: `
			allow tcp 443 from 192.0.2.0/24 on sg-own
			allow tcp 30443 from sg-own on sg-node
			add listener TCP 443 to TCP 30443 to LBU web`},
		"another protocol": {When: UseHTTP, Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			add listener HTTP 80 to HTTP 30080 to LBU web after [1]`},
		"plain text ends at once": {When: UseTLS, Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			add listener SSL 80 to TCP 30080 to LBU web after [1]`},
		"a certificate is tried on a spare port first": {When: All(servesTLS("orn:old"), UseHTTP, UseTLS), Want: `
			add listener SSL 65535 to HTTP 30080 to LBU web
			remove listener SSL 80 to TCP 30080 from LBU web after [1]
			add listener SSL 80 to HTTP 30080 to LBU web after [2]`},
		"the check moves once its port is open": {When: func(f *Fixture) { f.Desired.HealthCheck.Port = 31000 }, Want: `
			allow tcp 31000 from sg-own on sg-node
			set the health check of LBU web to TCP 31000 every 10s (timeout 5s, up after 2, down after 3) after [1]`},
		"the old node rule goes last": {When: All(MoveNodePort, checkPort(30081)), Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			allow tcp 30081 from sg-own on sg-node
			set the health check of LBU web to TCP 30081 every 10s (timeout 5s, up after 2, down after 3) after [2]
			add listener TCP 80 to TCP 30081 to LBU web after [1]
			withdraw tcp 30080 from sg-own on sg-node after [2 3 1]`},
		"the PROXY header":      {When: UseProxy, Want: "turn the PROXY protocol on for node port 30080 of LBU web"},
		"a group of the user's": {When: UseGroups(SpareGroup), Want: "attach sg-spare on LBU web"},
		"what the cloud cannot do": {
			When: func(f *Fixture) { f.Desired.Instances[0].Names = []cluster.LBUName{"other"} },
			Want: "EditNotApplied",
		},
		"a frozen setting": {When: All(checkEvery30s, Freeze(model.CheckTiming))},
	})
}

func checkPort(port outscale.Port) Edit {
	return func(f *Fixture) { f.Desired.HealthCheck.Port = port }
}
func checkEvery30s(f *Fixture) { f.Desired.HealthCheck.Interval = 30 }

func TestANewBalancerWritesNoRuleBeforeItsLBUExists(t *testing.T) {
	f := InSync().Run(LoseLBU, LoseNodeRules, func(f *Fixture) {
		delete(f.Cloud.Groups, OwnGroup)
		f.Desired.Owner.Published = nil
	})
	AssertLines(t, `
		create security group k8s-elb-web
		create internet-facing LBU web in public with TCP 80 to TCP 30080 after [1]
		allow tcp 80 from 192.0.2.0/24, icmp 3/4 from 192.0.2.0/24 on (new group) after [1 2]
		allow tcp 30080 from (new group) on sg-node after [1 2]
		set the health check of LBU web to TCP 30080 every 10s (timeout 5s, up after 2, down after 3) after [2]
		link i-a, i-b to LBU web after [2 4]
		tag (new group) with OscK8sClusterID/prod=owned after [1 2]`, Plan(f))
}

func TestABadValueFreezesOnlyItsOwnSetting(t *testing.T) {
	settings := map[model.Settings]struct {
		edit Edit
		step change.Change
	}{
		model.Sources:     {Admit(Branch), change.Revoke{}},
		model.Listeners:   {UseHTTP, change.CreateListener{}},
		model.Proxy:       {UseProxy, change.SetProxy{}},
		model.CheckTiming: {checkEvery30s, change.SetHealthCheck{}},
		model.Attributes:  {func(f *Fixture) { f.Desired.Attributes.IdleTimeout = 90 }, change.SetAttributes{}},
		model.AccessLog:   {UseAccessLog, change.SetAccessLog{}},
		model.Tags:        {func(f *Fixture) { f.Desired.Tags = cluster.Tags{"team": "web"} }, change.TagLBU{}},
		model.Groups:      {UseGroups(SpareGroup), change.SetLBUGroup{}},
	}
	for frozen, bad := range settings {
		f := InSync().Run()
		for _, setting := range settings {
			setting.edit(f)
		}
		kinds := lists.Map(f.Run(Freeze(frozen)).Filtered.Plan.Steps, change.Step.Kind)
		for other, setting := range settings {
			kind := change.KeyOf(setting.step).Kind
			assert.Equal(
				t,
				other != frozen,
				slices.Contains(kinds, kind),
				"%s while %s is frozen",
				kind,
				change.KeyOf(bad.step).Kind,
			)
		}
	}
}

func TestADeletionGoesFromTheLBUToItsGroup(t *testing.T) {
	Check(t, Plan, Delete, Table{
		"the LBU exists": {Want: "delete LBU web"},
		"it is going":    {When: func(f *Fixture) { f.LBU.State = outscale.LBUDeleting }},
		"it is gone": {When: LoseLBU, Want: `
			withdraw tcp 30080 from sg-own on sg-node
			delete security group sg-own after [1]`},
		"the cloud refuses": {When: Refused(change.DeleteLBU{LBU: Web}, outscale.Denied, LongAgo), Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			delete LBU web`},
		"it is retained": {When: Tagged(cluster.TagDeletionPolicy, "retain"), Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			withdraw tcp 80 from 192.0.2.0/24, icmp 3/4 from 192.0.2.0/24 on sg-own
			withdraw tcp 30080 from sg-own on sg-node`},
	})
}

func TestLeftoversAreClosedByTheCollectorAndDeletedOnlyByCleanup(t *testing.T) {
	both := func(f *Fixture) []string {
		found := resolve.FindLeftovers(resolve.Cluster{}, *f.Cloud)
		collection := Calls(diff.Collection(found, *f.Cloud))
		return slices.Concat(collection, []string{"cleanup:"}, Calls(diff.Cleanup(found, *f.Cloud)))
	}
	Check(t, both, nil, Table{
		"an orphan": {Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			cleanup:
			delete LBU web
			withdraw tcp 30080 from sg-own on sg-node after [1]
			delete security group sg-own after [1 2]`},
		"a retained LBU": {When: Tagged(cluster.TagDeletionPolicy, "retain"), Want: `
			remove listener TCP 80 to TCP 30080 from LBU web
			cleanup:`},
		"a clone's LBU": {When: Linked("i-clone"), Want: "cleanup:"},
		"a group without its LBU": {When: All(LoseLBU, LoseNodeRules), Want: `
			delete security group sg-own
			cleanup:
			delete security group sg-own`},
	})
}
