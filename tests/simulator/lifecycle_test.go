package simulator_test

import (
	"net/http"
	"testing"

	osc "github.com/outscale/osc-sdk-go/v2"
	"github.com/stretchr/testify/assert"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

// buildAndRemoveNet makes every call of the life of a Net. Each removal is first tried too early.
func buildAndRemoveNet(t *testing.T, f *fixture, call func(action string, params args) answer) {
	t.Helper()
	ipRange := f.Ranges().PodRange(9)
	net := args{"NetId": decode[osc.CreateNetResponse](t, call("CreateNet", args{"IpRange": ipRange})).Net.NetId}
	subnetID := decode[osc.CreateSubnetResponse](
		t,
		call("CreateSubnet", args{"NetId": net["NetId"], "IpRange": ipRange}),
	).Subnet.SubnetId
	gatewayID := decode[osc.CreateInternetServiceResponse](
		t,
		call("CreateInternetService", nil),
	).InternetService.InternetServiceId
	gatewayLink := args{"InternetServiceId": gatewayID, "NetId": net["NetId"]}
	call("LinkInternetService", gatewayLink)
	tableID := decode[osc.CreateRouteTableResponse](t, call("CreateRouteTable", net)).RouteTable.RouteTableId
	tableLink := decode[osc.LinkRouteTableResponse](
		t,
		call("LinkRouteTable", args{"RouteTableId": tableID, "SubnetId": subnetID}),
	)
	ipID := decode[osc.CreatePublicIpResponse](t, call("CreatePublicIp", nil)).PublicIp.PublicIpId
	nat := decode[osc.CreateNatServiceResponse](
		t,
		call("CreateNatService", args{"PublicIpId": ipID, "SubnetId": subnetID}),
	).NatService
	vm := decode[osc.CreateVmsResponse](t, call("CreateVms", args{"ImageId": "ami-0a000000", "SubnetId": subnetID})).GetVms()[0]
	vms := args{"VmIds": []string{vm.GetVmId()}}
	call("LinkPrivateIps", args{"NicId": vm.GetNics()[0].NicId, "SecondaryPrivateIpCount": 1})
	call("StopVms", vms)
	call("StartVms", vms)

	removals := []struct {
		action string
		params args
		inUse  bool
	}{
		{"DeleteVms", vms, false},
		{"DeleteNatService", args{"NatServiceId": nat.NatServiceId}, false},
		{"DeletePublicIp", args{"PublicIpId": ipID}, true},
		{"UnlinkRouteTable", args{"LinkRouteTableId": tableLink.LinkRouteTableId}, false},
		{"DeleteRouteTable", args{"RouteTableId": tableID}, true},
		{"DeleteSubnet", args{"SubnetId": subnetID}, true},
		{"UnlinkInternetService", gatewayLink, true},
		{"DeleteInternetService", args{"InternetServiceId": gatewayID}, true},
		{"DeleteNet", net, true},
	}
	for _, removal := range removals {
		if removal.inUse {
			assert.Equal(t, http.StatusConflict, f.call(removal.action, removal.params).status, removal.action)
		}
	}
	for _, removal := range removals {
		call(removal.action, removal.params)
	}
}

func TestANetIsRemovedOnlyOnceItIsEmpty(t *testing.T) {
	f := newFixture(t, sim.Options{})
	before := f.Snapshot()
	buildAndRemoveNet(t, f, f.must)
	after := f.Snapshot()
	assert.Equal(t, before.Nets, after.Nets)
	assert.Equal(t, before.Groups, after.Groups)
	assert.Equal(t, before.RouteTables, after.RouteTables)
	assert.Equal(t, before.PublicIPs, after.PublicIPs)
}
