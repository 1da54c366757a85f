package planner_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/internal/planner"
)

var takeOver = []string{"take over LBU web"}

func tagged(key, value string) func(*scene) { return func(s *scene) { s.lbu.Tags[key] = value } }

func retained(s *scene) { s.lbu.Tags[cluster.TagDeletionPolicy] = "retain" }

// successor puts a new Service of the same name in the place of the scene's.
func successor(s *scene) {
	s.want.Owner = planner.Owner{ID: "new", Namespace: "shop", Name: "web"}
	s.want.Instances[0].Names = []cluster.LBUName{"new"}
}

// twins gives the LBU to a clone of the cluster, which has the same tags and other nodes.
func twins(s *scene) { s.lbu.Backends = []cluster.VMID{"i-twin"} }

func formerOwnerExists(s *scene) {
	s.observed.Others.Exists = func(cluster.OwnerID) bool { return true }
}

func wantInternal(s *scene) { s.want.Internal, s.want.TypeSet = true, true }

func TestARetainedLBUIsClosedAndKept(t *testing.T) {
	closed := []string{close80, "withdraw tcp 80 from 192.0.2.0/24, icmp 3/4 from 192.0.2.0/24 on sg-own", "withdraw tcp 30080 from sg-own on sg-node"}
	for name, c := range map[string]planCase{
		"by its tag":           {retained, closed},
		"by an unreadable tag": {tagged(cluster.TagDeletionPolicy, "keep"), closed},
		"by the Service": {func(s *scene) { s.want.Retain = true }, slices.Insert(slices.Clone(closed), 1,
			"tag LBU web with OscK8sDeletionPolicy=retain, OscK8sNamespace=shop, OscK8sService=web, OscK8sServiceID="+string(uid))},
		"unless the Service says delete": {both(retained, func(s *scene) { s.want.PolicySet = true }), []string{"delete LBU web"}},
		"one that cannot be deleted is closed": {func(s *scene) {
			s.observed.Failed = map[change.Key]planner.Refusal{change.KeyOf(change.DeleteLBU{LBU: web}): {}}
		}, []string{close80, "delete LBU web"}},
	} {
		s := newScene()
		c.change(s)
		assert.Equal(t, c.want, describe(planner.PlanDeletion(s.want, s.observed)), name)
	}
}

func TestAServiceTakesBackOnlyTheLBUThatWasItsOwn(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*scene)
		takes  bool
	}{
		"an orphan":                  {nothing, true},
		"a retained one":             {both(retained, dropListener), true},
		"of any type if none is set": {func(s *scene) { s.lbu.Internal = true }, true},
		"the former owner exists":    {formerOwnerExists, false},
		"another type":               {wantInternal, false},
		"another subnet":             {func(s *scene) { s.want.Instances[0].Subnet = "other" }, false},
		"another name":               {func(s *scene) { s.want.Named = true }, false},
		"another namespace":          {func(s *scene) { s.want.Owner.Namespace = "other" }, false},
		"another Net":                {func(s *scene) { s.lbu.Net = "other" }, false},
		"a twin's":                   {twins, false},
		"its ranges are in doubt":    {freeze(planner.Sources), false},
	} {
		assert.Equal(t, c.takes, slices.Equal(takeOver, describe(newScene().plan(both(successor, c.change)))), name)
	}
}

func TestAdoptionTakesOnlyARetainedLBUOfTheNamespaceThatIsFree(t *testing.T) {
	otherCluster := func(s *scene) {
		delete(s.lbu.Tags, cluster.TagClusterPrefix+"prod")
		s.lbu.Tags = s.lbu.Tags.With(cluster.NewIdentity("old").Tags())
		twins(s)
	}
	adopt := func(s *scene) { s.want.Owner.Name, s.want.Adopt = "renamed", []cluster.LBUName{web} }
	for obstacle, changes := range map[string][]func(*scene){
		"": {retained, both(retained, otherCluster, dropListener), func(s *scene) {
			s.lbu.Tags = cluster.Tags{cluster.TagNamespace: "shop", cluster.TagDeletionPolicy: "retain"}
		}},
		"still in use by shop/web":     {both(retained, formerOwnerExists), both(retained, otherCluster), both(retained, twins)},
		"not retained":                 {nothing},
		"does not name this namespace": {both(retained, tagged(cluster.TagNamespace, "bank"))},
		"in another Net":               {both(retained, func(s *scene) { s.lbu.Net = "other" })},
		"it is internet-facing":        {both(retained, wantInternal)},
		"does not exist":               {deleteLBU},
	} {
		for _, edit := range changes {
			result := newScene().plan(both(successor, adopt, edit))
			if obstacle == "" {
				assert.Equal(t, takeOver, describe(result))
			} else if assert.Equal(t, []string{"CannotProvision"}, describe(result), obstacle) {
				assert.Contains(t, result.Notes[0].Message, obstacle)
			}
		}
	}
}

func TestAnAdoptedLBUOpensOnlyOnceItLeadsToOurNodes(t *testing.T) {
	runCases(t, both(tagged("OscK8sTakenFrom", "gone"), dropListener), map[string]planCase{
		"another cluster's nodes": {twins, []string{"repair: link i-a, i-b to LBU web", drain, "repair: unlink i-twin from LBU web after [1]"}},
		"ours":                    {nothing, []string{"repair: add listener TCP 80 to TCP 30080 to LBU web"}},
	})
}

func TestALeftoverIsClosedUnlessItIsATwinsOrAboutToBeTakenBack(t *testing.T) {
	stranger := func(s *scene) { s.want.Owner.Name = "other" }
	for name, c := range map[string]struct {
		change            func(*scene)
		orphans, retained int
		closes            bool
	}{
		"an orphan":                       {stranger, 1, 0, true},
		"a retained one":                  {both(stranger, retained), 0, 1, true},
		"a twin's":                        {both(stranger, twins), 0, 0, false},
		"one in another Net":              {both(stranger, func(s *scene) { s.lbu.Net = "other" }), 0, 0, false},
		"about to be taken back":          {nothing, 1, 0, false},
		"by a Service with other ports":   {func(s *scene) { s.port().BackendPort = 30081 }, 1, 0, true},
		"its namesake is internal":        {wantInternal, 1, 0, true},
		"its namesake is invalid":         {freeze(planner.Instances), 1, 0, true},
		"its namesake has an LBU already": {func(s *scene) { s.addLBU("new", cluster.Tags{cluster.TagServiceUID: "new"}) }, 1, 0, true},
	} {
		s := newScene()
		both(successor, c.change)(s)
		cloud, balancers := s.observed.Cloud, []planner.Desired{s.want}
		found := planner.FindLeftovers(cloud, balancers, func(cluster.GroupID) bool { return false })
		assert.Equal(t, []int{c.orphans, c.retained}, []int{len(found.LBUs), len(found.Retained)}, name)
		closing := change.DeleteListener{LBU: web, Listener: tcp(80, 30080)}
		assert.Equal(t, c.closes, found.PlanCollection(cloud, balancers, planner.PortRange{}).Contains(closing), name)
		assert.Equal(t, c.orphans == 1, found.PlanCleanup(cloud).Contains(change.DeleteLBU{LBU: web}), name)
	}
}

func TestFewerInstancesKeepTheLBUThatIsStillAskedFor(t *testing.T) {
	twoZones := func(s *scene) {
		b := s.addLBU("web-b", nil)
		b.Subnet, s.observed.Cloud.Subnets["b"] = "b", &outscale.Subnet{ID: "b", Net: "net", Zone: "eu-west-2b"}
		b.PublicIP = office.Addr()
		s.want.Instances = append(s.want.Instances, planner.Instance{Names: []cluster.LBUName{b.Name}})
		s.want.Owner.Published = append(s.want.Owner.Published, planner.Address{Hostname: b.DNSName})
	}
	only := func(instance planner.Instance) func(*scene) {
		instance.Names = []cluster.LBUName{web}
		return func(s *scene) { s.want.Instances = []planner.Instance{instance} }
	}
	inB := only(planner.Instance{Subnet: "b"})
	for name, c := range map[string]struct {
		change  func(*scene)
		deleted []cluster.LBUName
	}{
		"the first by default":     {only(planner.Instance{}), []cluster.LBUName{"web-b"}},
		"by subnet":                {inB, []cluster.LBUName{web}},
		"by subregion":             {only(planner.Instance{Zone: "eu-west-2b"}), []cluster.LBUName{web}},
		"by address":               {only(planner.Instance{IP: planner.PublicIP{Address: office.Addr()}}), []cluster.LBUName{web}},
		"before it is published":   {both(inB, func(s *scene) { s.want.Owner.Published = s.want.Owner.Published[:1] }), []cluster.LBUName{web}},
		"name and subnet differ":   {both(inB, func(s *scene) { s.want.Named = true }), nil},
		"the number is unreadable": {both(inB, freeze(planner.Instances)), nil},
	} {
		s := newScene()
		s.plan(twoZones)
		var deleted []cluster.LBUName
		for _, step := range s.plan(c.change).Plan.Steps {
			if edit, ok := step.Change.(change.DeleteLBU); ok {
				deleted = append(deleted, edit.LBU)
			}
		}
		assert.Equal(t, c.deleted, deleted, name)
	}
}
