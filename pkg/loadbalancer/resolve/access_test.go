package resolve_test

import (
	"net/netip"
	"testing"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	. "github.com/osc-ccm/osc-ccm/pkg/loadbalancer/internal/stagetest" //nolint:revive // For short tables.
	"github.com/osc-ccm/osc-ccm/pkg/loadbalancer/model"
)

const bothGroups = "groups sg-own, sg-spare"

// accessGroup names the spare group in the annotation security-group.
func accessGroup(f *Fixture) { useAccessGroup(SpareGroup)(f) }

func useAccessGroup(id cluster.GroupID) Edit {
	return func(f *Fixture) {
		for i := range f.Desired.Ports {
			f.Desired.Ports[i].AccessGroups = []cluster.GroupID{id}
		}
		UseGroups(id)(f)
	}
}

func noRanges(f *Fixture) {
	f.Port().Sources = nil
	f.Port().DefaultSources = true
}

func spareAdmits(port outscale.Port, source netip.Prefix) Edit {
	return HasRule(SpareGroup, network.FromRange(port, source))
}

func TestAnExtraGroupIsAttachedWhomeverItAdmits(t *testing.T) {
	Check(t, settings, UseGroups(SpareGroup), Table{
		"the same clients": {When: spareAdmits(80, Office), Want: bothGroups},
		"others":           {When: spareAdmits(80, Branch), Want: bothGroups + "\nGroupTooOpen"},
		"on another port":  {When: spareAdmits(22, Branch), Want: bothGroups},
	})
}

func TestSourceRangesDecideOverAnAccessGroup(t *testing.T) {
	Check(t, settings, All(accessGroup, hasSpareGroup), Table{
		"it admits the same clients":  {When: spareAdmits(80, Office), Want: bothGroups},
		"it admits others":            {When: spareAdmits(80, Branch), Want: "GroupTooOpen"},
		"on another port":             {When: spareAdmits(22, Branch), Want: bothGroups},
		"a takeover does not keep it": {When: All(Inherited, spareAdmits(80, Branch)), Want: "GroupTooOpen"},
		"nor one that is not named":   {When: All(Inherited, UseGroups(), spareAdmits(80, Branch))},
		"another group is missing": {
			When: All(UseGroups(SpareGroup, "sg-missing"), spareAdmits(80, Branch)),
			Want: "CannotProvision\nGroupTooOpen",
		},
	})
}

func TestWithoutSourceRangesAnAccessGroupDecides(t *testing.T) {
	const closed = bothGroups + "\nport 80 admits []"
	Check(t, settings, All(accessGroup, noRanges), Table{
		"it admits someone": {When: spareAdmits(80, Branch), Want: closed},
		"it admits nobody": {
			When: spareAdmits(22, Branch),
			Want: closed + "\nNobodyAdmitted for port 80",
		},
		"an upgrade closes what it excludes": {
			When: All(MayKeep(model.Sources), spareAdmits(80, Branch)),
			Want: closed,
		},
		"it does not exist": {When: useAccessGroup("sg-missing"), Want: "CannotProvision"},
		"but stops no port": {
			When: MayKeep(model.Sources),
			Want: bothGroups + "\nKeptAtTakeover for port 80",
		},
	})
}

func TestAPublicLBUGainsNothingForAServiceThatAsksForAnInternalOne(t *testing.T) {
	private := func(f *Fixture) {
		WantInternal(f)
		MayKeep(model.Type)(f)
		for i := range f.Desired.Ports {
			f.Desired.Ports[i].Private = true
		}
	}
	const refused = "KeptAtTakeover"
	Check(t, settings, nil, Table{
		"everyone":      {When: All(Admit(network.Anywhere), private), Want: refused},
		"another range": {When: All(Admit(Office, Branch), private), Want: refused},
		"another port":  {When: All(Add443, private), Want: "port 443 admits []\n" + refused},
		"another group": {When: All(UseGroups(SpareGroup), private), Want: refused},
		"a narrower range": {
			When: All(Admit(netip.MustParsePrefix("192.0.2.8/32")), private),
			Want: "port 80 admits [192.0.2.8/32]\n" + refused,
		},
		"a withdrawal": {
			When: All(Admit(Branch), private),
			Want: "port 80 admits []\n" + refused,
		},
	})
}
