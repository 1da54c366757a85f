package resolve_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/resolve"
)

// lbus prints what becomes of each LBU and group, and then the reasons of the notes.
func lbus(f *Fixture) []string {
	var lines []string
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	target := f.Target
	if target.Adopt != nil {
		add("adopt %s", target.Adopt.LBU)
	}
	for _, lbu := range target.LBUs {
		if lbu.IsNew {
			add("create %s in %s", lbu.Name(), lbu.Actual.Subnet)
		} else {
			add("keep %s", lbu.Name())
		}
	}
	for _, lbu := range target.Postponed {
		add("postpone %s", lbu.Name())
	}
	for _, closing := range target.Close {
		add("close port %d of %s", closing.Listener.Port, closing.LBU)
	}
	for _, lbu := range target.Removal.LBUs {
		add("delete %s", lbu.Name)
	}
	for _, tag := range target.Removal.Retain {
		add("tag %s %s", tag.LBU, tag.Tags[cluster.TagDeletionPolicy])
	}
	for _, group := range target.Removal.CloseGroups {
		add("close %s", group.ID)
	}
	for _, group := range target.Removal.Groups {
		add("delete %s", group.ID)
	}
	if target.WaitsFor != "" {
		add("wait for %s", target.WaitsFor)
	}
	return append(lines, Reasons(target.Notes)...)
}

var (
	retained = Tagged(cluster.TagDeletionPolicy, "retain")
	ofAClone = Linked("i-clone")
)

func inOtherNet(f *Fixture)  { f.LBU.Net = "other" }
func unpublished(f *Fixture) { f.Desired.Owner.Published = nil }
func named(f *Fixture)       { f.Desired.Named = true }

func untagged(keys ...string) Edit {
	return func(f *Fixture) {
		for _, key := range keys {
			delete(f.LBU.Tags, key)
		}
	}
}

// madeByOutscale leaves the LBU and its group as Outscale's CCM makes them, without the owner's id.
func madeByOutscale(f *Fixture) {
	delete(f.LBU.Tags, cluster.TagServiceUID)
	f.Cloud.Groups[OwnGroup].Description = ""
}

func ofOtherCluster(f *Fixture) {
	delete(f.LBU.Tags, cluster.TagClusterPrefix+"prod")
	f.LBU.Tags = f.LBU.Tags.With(cluster.NewIdentity("old").Tags())
}

// recreated puts a new Service of the same name in the place of the fixture's.
func recreated(f *Fixture) {
	f.Desired.Owner = model.Owner{ID: "new", Namespace: "shop", Name: "web"}
	f.Desired.Instances[0].Names = []cluster.LBUName{"new"}
}

func formerOwnerExists(f *Fixture) { f.Actual.Others.Owners.Insert(UID) }

func TestAnLBUIsOursOnlyByOurMarks(t *testing.T) {
	owned := func(f *Fixture) []string {
		return lists.Map(resolve.OwnedLBUs(f.Desired, *f.Cloud), func(l *outscale.LBU) string { return string(l.Name) })
	}
	noClusterTag := untagged(cluster.TagClusterPrefix + "prod")
	noService := untagged(cluster.TagService, cluster.TagNamespace)
	derivedName := func(f *Fixture) { f.LBU.Name = cluster.LBUName(UID.Digits()) }
	Check(t, owned, nil, Table{
		"by its tags":                        {When: unpublished, Want: "web"},
		"by its group, without cluster tag":  {When: noClusterTag, Want: "web"},
		"with neither":                       {When: All(noClusterTag, func(f *Fixture) { f.LBU.Groups = nil })},
		"by its group, without owner's tag":  {When: All(untagged(cluster.TagServiceUID), unpublished), Want: "web"},
		"another Service's":                  {When: Tagged(cluster.TagServiceUID, "other")},
		"another cluster's":                  {When: ofOtherCluster},
		"in another Net":                     {When: inOtherNet},
		"being deleted":                      {When: func(f *Fixture) { f.LBU.State = outscale.LBUDeleting }},
		"a clone's, under the same key":      {When: All(Share, unpublished, ofAClone)},
		"inherited, by its address":          {When: madeByOutscale, Want: "web"},
		"inherited, by a name from the UID":  {When: All(madeByOutscale, unpublished, derivedName), Want: UID.Digits()},
		"inherited, by a chosen name alone":  {When: All(madeByOutscale, unpublished)},
		"inherited, of another namespace":    {When: All(madeByOutscale, Tagged(cluster.TagNamespace, "bank"))},
		"the kube-api's, by a forged status": {When: All(madeByOutscale, noService)},
	})
}

func TestAServiceTakesBackOnlyTheLBUThatWasItsOwn(t *testing.T) {
	const create = "create new in public"
	otherSubnet := func(f *Fixture) { f.Desired.Instances[0].Subnet = "other" }
	Check(t, lbus, recreated, Table{
		"an orphan":                        {Want: "adopt web"},
		"a retained one":                   {When: All(retained, LoseListeners), Want: "adopt web"},
		"of any type if none is set":       {When: func(f *Fixture) { f.LBU.Internal = true }, Want: "adopt web"},
		"the former owner exists":          {When: formerOwnerExists, Want: create},
		"the former owner is to retain it": {When: All(formerOwnerExists, retained), Want: "wait for web"},
		"another type": {
			When: All(WantInternal, privateSubnet),
			Want: "create new in private\nLeftBehind",
		},
		"another subnet, which is not there": {When: otherSubnet, Want: "LeftBehind\nCannotProvision"},
		"another name":                       {When: named, Want: create + "\nLeftBehind"},
		"another namespace": {
			When: func(f *Fixture) { f.Desired.Owner.Namespace = "bank" },
			Want: create,
		},
		"another Net":             {When: inOtherNet, Want: create},
		"a clone's":               {When: ofAClone, Want: create},
		"its ranges are unusable": {When: Freeze(model.Sources)},
	})
}

func privateSubnet(f *Fixture) {
	tags := cluster.Tags{"kubernetes.io/role/internal-elb": ""}
	f.Cloud.Subnets["private"] = &outscale.Subnet{ID: "private", Net: "net", Tags: tags}
}

func TestAdoptionTakesOnlyARetainedLBUOfTheNamespaceThatIsFree(t *testing.T) {
	asksForWeb := func(f *Fixture) {
		f.Desired.Owner.Name = "renamed"
		f.Desired.Adopt = []cluster.LBUName{Web}
	}
	offeredByHand := func(f *Fixture) {
		f.LBU.Tags = cluster.Tags{cluster.TagNamespace: "shop", cluster.TagDeletionPolicy: "retain"}
	}
	withObstacle := func(f *Fixture) []string {
		lines := lbus(f)
		for _, note := range f.Target.Notes {
			_, obstacle, _ := strings.Cut(note.Message, "cannot be adopted: ")
			obstacle, _, _ = strings.Cut(obstacle, ". No other LBU is made")
			lines = append(lines, obstacle[:strings.IndexAny(obstacle+";", ",;")])
		}
		return lines
	}
	const blocked = "CannotProvision\n"
	const inUse = blocked + "it is still in use by shop/web"
	Check(t, withObstacle, All(recreated, asksForWeb, retained), Table{
		"a retained one":            {Want: "adopt web"},
		"another cluster's, closed": {When: All(ofOtherCluster, ofAClone, LoseListeners), Want: "adopt web"},
		"one that a user offers":    {When: offeredByHand, Want: "adopt web"},
		"its owner exists":          {When: formerOwnerExists, Want: inUse},
		"another cluster's, open":   {When: All(ofOtherCluster, ofAClone), Want: inUse},
		"a clone's":                 {When: ofAClone, Want: inUse},
		"not retained":              {When: untagged(cluster.TagDeletionPolicy), Want: blocked + "it is not retained"},
		"in another Net":            {When: inOtherNet, Want: blocked + "it is in another Net"},
		"of another type":           {When: WantInternal, Want: blocked + "it is internet-facing"},
		"missing":                   {When: LoseLBU, Want: blocked + "it does not exist"},
		"of another namespace": {
			When: Tagged(cluster.TagNamespace, "bank"),
			Want: blocked + "its tag OscK8sNamespace does not name this namespace",
		},
	})
}

func TestADeletionRemovesAllButWhatIsRetainedOrInUse(t *testing.T) {
	const deleted = "delete web\nwait for web"
	const closed = "close port 80 of web\nclose sg-own"
	usedByVM := func(f *Fixture) { f.Cloud.VMs["i-c"].Groups = []cluster.GroupID{OwnGroup} }
	Check(t, lbus, Delete, Table{
		"the LBU goes first":            {Want: deleted},
		"whatever is frozen":            {When: Freeze(model.AllSettings), Want: deleted},
		"and then its group":            {When: LoseLBU, Want: "delete sg-own"},
		"unless a VM has that":          {When: All(LoseLBU, usedByVM), Want: "LeftBehind"},
		"retained by its tag":           {When: retained, Want: closed},
		"retained by an unreadable tag": {When: Tagged(cluster.TagDeletionPolicy, "keep"), Want: closed},
		"unless the Service says delete": {
			When: All(retained, func(f *Fixture) { f.Desired.PolicySet = true }),
			Want: deleted,
		},
		"retained by the Service": {When: func(f *Fixture) { f.Desired.Retain = true }, Want: `
			close port 80 of web
			tag web retain
			close sg-own`},
		"outside a Net": {When: func(f *Fixture) { f.LBU.Net = "" }, Want: "LeftBehind"},
	})
}

func TestARetainedLBUIsTaggedWithItsOwner(t *testing.T) {
	f := InSync().Run(Delete, func(f *Fixture) { f.Desired.Retain = true })
	require.Len(t, f.Target.Removal.Retain, 1)
	assert.Equal(t, cluster.Tags{
		"OscK8sDeletionPolicy": "retain",
		"OscK8sNamespace":      "shop",
		"OscK8sService":        "web",
		"OscK8sServiceID":      string(UID),
	}, f.Target.Removal.Retain[0].Tags)
}

func TestALeftoverIsClosedUnlessItIsAClonesOrAboutToBeTakenBack(t *testing.T) {
	leftovers := func(f *Fixture) []string {
		found := resolve.FindLeftovers(resolve.Cluster{Balancers: []model.Desired{f.Desired}}, *f.Cloud)
		var lines []string
		for _, lbu := range found.Orphans {
			lines = append(lines, "orphan "+string(lbu.Name))
		}
		for _, lbu := range found.Retained {
			lines = append(lines, "retained "+string(lbu.Name))
		}
		for _, closing := range found.Close {
			lines = append(lines, fmt.Sprint("close port ", closing.Listener.Port))
		}
		return lines
	}
	const closed = "orphan web\nclose port 80"
	renamed := func(f *Fixture) { f.Desired.Owner.Name = "other" }
	hasLBU := func(f *Fixture) { f.AddLBU("new").Tags[cluster.TagServiceUID] = "new" }
	Check(t, leftovers, nil, Table{"its Service exists": {}})
	Check(t, leftovers, recreated, Table{
		"an orphan":                          {When: renamed, Want: closed},
		"only its node ports":                {When: All(renamed, HasListener(22, 22)), Want: closed},
		"a retained one":                     {When: All(renamed, retained), Want: "retained web\nclose port 80"},
		"a clone's":                          {When: All(renamed, ofAClone)},
		"one in another Net":                 {When: All(renamed, inOtherNet)},
		"the kube-api's":                     {When: untagged(cluster.TagService, cluster.TagNamespace)},
		"about to be taken back":             {Want: "orphan web"},
		"by a Service with other ports":      {When: MoveNodePort, Want: closed},
		"the new Service is internal":        {When: WantInternal, Want: closed},
		"the new Service is invalid":         {When: Freeze(model.Instances), Want: closed},
		"the new Service has an LBU already": {When: hasLBU, Want: closed},
	})
}
