package resolve_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/change"
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

// threeZones gives each of the subregions a, b and c a public and a private subnet. The nodes are in b.
func threeZones(f *Fixture) {
	clear(f.Cloud.Subnets)
	public := &outscale.RouteTable{
		ID: "public", Net: "net", Routes: []outscale.Route{{Destination: network.Anywhere, Gateway: "igw-1"}},
	}
	for _, letter := range []string{"a", "b", "c"} {
		for _, kind := range []string{"public-", "private-"} {
			id := cluster.SubnetID(kind + letter)
			zone := cluster.Zone("eu-west-2" + letter)
			f.Cloud.Subnets[id] = &outscale.Subnet{ID: id, Net: "net", Zone: zone, Tags: f.Cloud.Cluster.Tags()}
		}
		public.Subnets = append(public.Subnets, cluster.SubnetID("public-"+letter))
	}
	f.Cloud.RouteTables = map[cluster.RouteTableID]*outscale.RouteTable{
		"public": public,
		"main":   {ID: "main", Net: "net", Main: true},
	}
	for _, vm := range f.Cloud.VMs {
		vm.Zone = "eu-west-2b"
	}
}

// instances asks for LBUs with the names web, web2 and web3.
func instances(all ...model.Instance) Edit {
	return func(f *Fixture) {
		f.Desired.Instances = slices.Clone(all)
		for i := range all {
			f.Desired.Instances[i].Names = []cluster.LBUName{[]cluster.LBUName{"web", "web2", "web3"}[i]}
		}
	}
}

func TestSubnetChoice(t *testing.T) {
	const elb = "kubernetes.io/role/elb"
	const internalELB = "kubernetes.io/role/internal-elb"
	const role = "OscK8sRole/"
	tag := func(id cluster.SubnetID, key string) Edit {
		return func(f *Fixture) { f.Cloud.Subnets[id].Tags[key] = "" }
	}
	firstByName := func(f *Fixture) {
		f.Cloud.Subnets["private-b"].Tags[cluster.TagName] = "workers"
		tags := f.Cloud.Cluster.Tags().With(cluster.Tags{cluster.TagName: "masters"})
		f.Cloud.Subnets["private-b2"] = &outscale.Subnet{ID: "private-b2", Net: "net", Zone: "eu-west-2b", Tags: tags}
	}
	notTheClusters := func(f *Fixture) { f.Cloud.Subnets["public-c"].Tags = cluster.Tags{elb: ""} }
	var anywhere model.Instance
	inA := model.Instance{Zone: "eu-west-2a"}
	inC := model.Instance{Zone: "eu-west-2c"}
	Check(t, lbus, All(LoseLBU, threeZones), Table{
		"a public one where the nodes are": {Want: "create web in public-b"},
		"the wanted subregion":             {When: instances(inC), Want: "create web in public-c"},
		"the named subnet": {
			When: instances(model.Instance{Subnet: "public-a"}),
			Want: "create web in public-a",
		},
		"only the cluster's":        {When: notTheClusters, Want: "create web in public-b"},
		"a private one by its Name": {When: All(WantInternal, firstByName), Want: "create web in private-b2"},
		"one subregion each": {When: instances(anywhere, anywhere, anywhere), Want: `
			create web in public-b
			create web2 in public-a
			create web3 in public-c`},
		"subregions by position": {When: instances(inC, inA), Want: `
			create web in public-c
			create web2 in public-a`},
		"elb before service": {
			When: All(tag("public-c", elb), tag("public-b", role+"service")),
			Want: "create web in public-c",
		},
		"service before loadbalancer": {
			When: All(tag("public-c", role+"service"), tag("public-b", role+"loadbalancer")),
			Want: "create web in public-c",
		},
		"internal-elb first": {
			When: All(WantInternal, tag("private-c", internalELB), tag("private-b", role+"service.internal")),
			Want: "create web in private-c",
		},
		"service.internal before service": {
			When: All(WantInternal, tag("private-c", role+"service.internal"), tag("private-b", role+"service")),
			Want: "create web in private-c",
		},
		"internal beside the kube-api's": {
			When: All(WantInternal, tag("public-b", elb), tag("public-a", role+"loadbalancer")),
			Want: "create web in public-a",
		},
		"a tagged one with no route": {When: tag("private-a", elb), Want: "create web in public-b"},
		"no public one": {
			When: func(f *Fixture) { delete(f.Cloud.RouteTables, "public") },
			Want: "delete sg-own\nCannotProvision",
		},
	})

	for warning, c := range map[string]Case{
		"prefers subregion eu-west-2c": {
			When: All(tag("public-a", elb), instances(inC)),
			Want: "create web in public-a",
		},
		"no route to an internet service": {
			When: instances(model.Instance{Subnet: "private-a"}),
			Want: "create web in private-a",
		},
		"fail together": {When: All(tag("public-a", elb), instances(anywhere, anywhere)), Want: `
			create web in public-a
			create web2 in public-a`},
	} {
		t.Run(warning, func(t *testing.T) {
			f := InSync().Run(LoseLBU, threeZones, c.When)
			AssertLines(t, c.Want+"\nPoorPlacement", lbus(f))
			require.NotEmpty(t, f.Target.Notes)
			assert.Contains(t, f.Target.Notes[0].Message, warning)
		})
	}
}

func TestNoLBUIsCreatedWhileItsExposureOrItsRoomIsUnknown(t *testing.T) {
	const released = "delete sg-own"
	noRoom := func(f *Fixture) { f.Actual.NoRoom = &model.Note{Reason: model.Failed} }
	nameIsTaken := func(f *Fixture) { f.Cloud.LBUs[Web] = &outscale.LBU{Name: Web, Net: "net"} }
	creation := change.CreateLBU{LBU: outscale.LBU{Name: Web}}
	Check(t, lbus, LoseLBU, Table{
		"frozen instances":       {When: Freeze(model.Instances), Want: released},
		"frozen listeners":       {When: Freeze(model.Listeners), Want: released},
		"frozen sources":         {When: Freeze(model.Sources), Want: released},
		"frozen groups":          {When: Freeze(model.Groups), Want: released},
		"a frozen address":       {When: Freeze(model.PublicIPs), Want: released},
		"another frozen setting": {When: Freeze(model.AccessLog), Want: "create web in public"},
		"a missing group":        {When: UseGroups("sg-typo"), Want: released + "\nCannotProvision"},
		"its name is taken":      {When: nameIsTaken, Want: released + "\nCannotProvision"},
		"the quota is reached":   {When: noRoom, Want: released + "\nSyncLoadBalancerFailed"},
		"the cloud has refused": {
			When: Refused(creation, outscale.Invalid, Now.Add(time.Minute)),
			Want: "postpone web\n" + released,
		},
		"and its try is due": {When: Refused(creation, outscale.Invalid, Now), Want: "create web in public"},
	})
}

func TestFewerInstancesKeepTheLBUThatIsStillAskedFor(t *testing.T) {
	secondInB := func(f *Fixture) {
		f.Cloud.Subnets["b"] = &outscale.Subnet{ID: "b", Net: "net", Zone: "eu-west-2b"}
		second := f.AddLBU("web2")
		second.Subnet = "b"
		second.PublicIP = Office.Addr()
		f.Desired.Owner.Published = append(f.Desired.Owner.Published, model.Address{Hostname: second.DNSName})
		instances(model.Instance{}, model.Instance{})(f)
	}
	inB := instances(model.Instance{Subnet: "b"})
	byAddress := instances(model.Instance{IP: model.PublicIP{Address: Office.Addr()}})
	onlyFirstPublished := func(f *Fixture) { f.Desired.Owner.Published = f.Desired.Owner.Published[:1] }
	Check(t, phases, secondInB, Table{
		"the first by default":     {When: instances(model.Instance{}), Want: "web2 retiring"},
		"by subnet":                {When: inB, Want: "web retiring"},
		"by subregion":             {When: instances(model.Instance{Zone: "eu-west-2b"}), Want: "web retiring"},
		"by address":               {When: byAddress, Want: "web retiring"},
		"before it is published":   {When: All(inB, onlyFirstPublished), Want: "web2 incoming\nweb outgoing for web2"},
		"name and subnet differ":   {When: All(inB, named)},
		"the number is unreadable": {When: All(inB, Freeze(model.Instances))},
	})
}

func TestAPublicIPIsTakenOnlyIfItIsFree(t *testing.T) {
	address := netip.MustParseAddr("203.0.113.7")
	allocated := func(f *Fixture) {
		tags := cluster.Tags{cluster.TagIPPool: "edge"}
		f.Cloud.PublicIPs["ip-1"] = &outscale.PublicIP{ID: "ip-1", Address: address, Tags: tags}
	}
	pinned := func(f *Fixture) []string {
		var lines []string
		if ip := f.Target.LBUs[0].PinnedIP; ip.IsValid() {
			lines = append(lines, ip.String())
		}
		return append(lines, Reasons(f.Target.Notes)...)
	}
	byID := instances(model.Instance{IP: model.PublicIP{ID: "ip-1"}})
	typo := instances(model.Instance{IP: model.PublicIP{ID: "ip-typo"}})
	fromPool := func(f *Fixture) { f.Desired.IPPool = "edge" }
	linked := func(f *Fixture) { f.Cloud.PublicIPs["ip-1"].Linked = true }
	hasIt := All(Tagged(model.TagPinnedIP, address.String()), func(f *Fixture) { f.LBU.PublicIP = address })
	claimed := func(prior bool) Edit {
		claim := model.Claim{IP: model.PublicIP{Address: address}, Holder: "Service bank/api", Prior: prior}
		return func(f *Fixture) { f.Actual.Others.Claims = []model.Claim{claim} }
	}
	const blocked = "CannotProvision"
	Check(t, pinned, allocated, Table{
		"by id":                           {When: byID, Want: "203.0.113.7"},
		"from a pool":                     {When: fromPool, Want: "203.0.113.7"},
		"linked elsewhere":                {When: All(byID, linked), Want: blocked},
		"an older Service names it":       {When: All(byID, claimed(true)), Want: blocked},
		"a newer Service names it":        {When: All(byID, claimed(false)), Want: "203.0.113.7"},
		"which keeps it out of pools":     {When: All(fromPool, claimed(false)), Want: blocked},
		"a typo keeps the address":        {When: All(hasIt, typo), Want: "203.0.113.7\nCannotProvision"},
		"a frozen value keeps it":         {When: All(hasIt, Freeze(model.PublicIPs)), Want: "203.0.113.7"},
		"no annotation gives it back":     {When: hasIt},
		"a pool leaves the one it has on": {When: All(hasIt, linked, fromPool), Want: "203.0.113.7"},
	})
}
