package simulator_test

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	osc "github.com/outscale/osc-sdk-go/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

func (f *fixture) readVMs(req osc.ReadVmsRequest) osc.ReadVmsResponse {
	f.t.Helper()
	result, resp, err := f.api.VmApi.ReadVms(f.ctx).ReadVmsRequest(req).Execute()
	require.NoError(f.t, err)
	require.NoError(f.t, resp.Body.Close())
	return result
}

func (f *fixture) listedStates() (states []string) {
	a := f.must("ReadLoadBalancers", args{"Filters": args{"LoadBalancerNames": []string{"web"}}})
	for _, lb := range decode[osc.ReadLoadBalancersResponse](f.t, a).GetLoadBalancers() {
		states = append(states, lb.GetState())
	}
	return states
}

// elapse moves the clock of a synctest bubble.
func elapse(d time.Duration) { <-time.After(d) }

func TestTheSDKFollowsShortPagesOfFilteredVMs(t *testing.T) {
	f := newFixture(t, sim.Options{Behavior: sim.Behavior{PageSize: 1}})
	f.AddVM(sim.VMSpec{})
	req := osc.ReadVmsRequest{
		ResultsPerPage: new(int32(1000)),
		Filters:        &osc.FiltersVm{TagKeys: &[]string{"OscK8sClusterID/" + f.cluster.ID}},
	}

	first := f.readVMs(req)
	req.NextPageToken = first.NextPageToken
	second := f.readVMs(req)

	require.Len(t, first.GetVms(), 1)
	assert.Equal(t, f.workerIDs(), []string{first.GetVms()[0].GetVmId(), second.GetVms()[0].GetVmId()})
	assert.False(t, second.HasNextPageToken())
}

func TestBadFiltersAreRefused(t *testing.T) {
	f := newFixture(t, sim.Options{})
	assert.Equal(t, "4104", f.call("ReadVms", args{"Filters": args{"VmIds": []string{"vol-0a000001"}}}).code)
	assert.Empty(t, f.Misuses())

	assert.Equal(t, http.StatusBadRequest, f.call("ReadVms", args{"Filters": args{"VmIds": []string{}}}).status)
	assert.Equal(
		t,
		http.StatusBadRequest,
		f.call("ReadLoadBalancers", args{"Filters": args{"TagKeys": []string{"k"}}}).status,
	)
	assert.Equal(t, http.StatusBadRequest, f.call("ReadLoadBalancers", args{"ResultsPerPage": 10}).status)
	assert.Len(t, f.Misuses(), 3)
}

func TestATerminatedVMIsListedBareForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{})
		byID := osc.ReadVmsRequest{Filters: &osc.FiltersVm{VmIds: &[]string{f.workers[0].ID}}}
		f.TerminateVM(f.workers[0].ID)

		vm := (*f.readVMs(byID).Vms)[0]
		assert.Equal(t, "terminated", vm.GetState())
		assert.False(t, vm.HasNetId() || vm.HasNics() || vm.HasPrivateIp())
		elapse(time.Hour)
		assert.Equal(t, &[]osc.Vm{}, f.readVMs(byID).Vms)
	})
}

func TestAnLBUTakesTimeAndHoldsItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{
			Timing: sim.Timing{
				Creation:      10 * time.Second,
				Reload:        time.Second,
				Deletion:      5 * time.Second,
				ListedDeleted: time.Second,
				GroupHold:     3 * time.Second,
			},
			Behavior: sim.Behavior{BusyWhileProvisioning: true, BusyWhileReloading: true},
		})
		group := f.AddGroup(sim.Group{NetID: f.cluster.NetID}).ID
		deleteGroup := func() string { return f.call("DeleteSecurityGroup", args{"SecurityGroupId": group}).code }
		link := func(worker int) string {
			return f.call("LinkLoadBalancerBackendMachines", backends(f.workers[worker].ID)).code
		}

		f.must("CreateLoadBalancer", f.createWeb(group))
		assert.Equal(t, "6031", link(0))
		elapse(10 * time.Second)
		assert.Empty(t, link(0))
		assert.Equal(t, "6031", link(1))
		elapse(time.Second)
		assert.Equal(t, []string{"active"}, f.listedStates())

		f.must("DeleteLoadBalancer", args{"LoadBalancerName": "web"})
		assert.Equal(t, []string{"deleting"}, f.listedStates())
		assert.Equal(t, http.StatusConflict, f.call("CreateLoadBalancer", f.createWeb(group)).status)
		elapse(5 * time.Second)
		assert.Equal(t, []string{"deleted"}, f.listedStates())
		elapse(2 * time.Second)
		assert.Empty(t, f.listedStates())
		assert.Equal(t, "9085", deleteGroup())
		elapse(time.Second)
		assert.Empty(t, deleteGroup())
	})
}

func TestReadsLagBehindWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, sim.Options{Timing: sim.Timing{ReadLag: 3 * time.Second}})
		f.must("CreateLoadBalancer", f.createWeb())
		elapse(2 * time.Second)
		assert.Empty(t, f.listedStates())
		f.must("DeleteLoadBalancer", args{"LoadBalancerName": "web"})
		elapse(time.Second)
		assert.Equal(t, []string{"active"}, f.listedStates())
		elapse(2 * time.Second)
		assert.Empty(t, f.listedStates())
	})
}

func TestRulesAreMergedInReadsAndRemovedBySource(t *testing.T) {
	for entries, behavior := range map[int]sim.Behavior{1: {}, 2: {UnmergedRules: true}} {
		f := newFixture(t, sim.Options{Behavior: behavior})
		group := f.AddGroup(sim.Group{NetID: f.cluster.NetID}).ID
		a, b := f.Ranges().ClientRange(0), f.Ranges().ClientRange(1)

		f.must("CreateSecurityGroupRule", inbound(group, 80, a.String()))
		read := decode[osc.CreateSecurityGroupRuleResponse](
			t,
			f.must("CreateSecurityGroupRule", inbound(group, 80, b.String())),
		)
		assert.Len(t, read.SecurityGroup.GetInboundRules(), entries)

		f.must("DeleteSecurityGroupRule", inbound(group, 80, a.String()))
		left, _ := f.Group(group)
		assert.Equal(t, sim.Allow(sim.TCP, 80, 80, b), left.Inbound)
	}
}

func TestARefusedBatchOfRulesIsAtomicOrNot(t *testing.T) {
	for kept, behavior := range map[int]sim.Behavior{1: {}, 2: {PartialRuleWrites: true}} {
		f := newFixture(t, sim.Options{Behavior: behavior})
		group := f.plantWeb()
		assert.Equal(
			t,
			http.StatusConflict,
			f.call("CreateSecurityGroupRule", inbound(group, 80, "127.9.0.0/24", "0.0.0.0/0")).status,
		)
		after, _ := f.Group(group)
		assert.Len(t, after.Inbound, kept)
	}
}

func TestAGroupNamedByARuleCannotBeDeleted(t *testing.T) {
	f := newFixture(t, sim.Options{})
	group := f.plantWeb()
	f.DeleteLoadBalancer("web")
	assert.Equal(t, "9085", f.call("DeleteSecurityGroup", args{"SecurityGroupId": group}).code)
	f.must("DeleteSecurityGroupRule", args{"SecurityGroupId": f.cluster.Groups.Node, "Flow": "Inbound", "Rules": []args{
		{
			"IpProtocol":            "tcp",
			"FromPortRange":         nodePort,
			"ToPortRange":           nodePort,
			"SecurityGroupsMembers": []args{{"SecurityGroupId": group}},
		},
	}})
	f.must("DeleteSecurityGroup", args{"SecurityGroupId": group})
}

func TestRepeatsAreForgivenOrRefused(t *testing.T) {
	for _, refused := range []sim.Repeat{0, sim.AllRepeats} {
		f := newFixture(t, sim.Options{Behavior: sim.Behavior{RefusedRepeats: refused}})
		group := f.AddGroup(sim.Group{NetID: f.cluster.NetID, Inbound: sim.Allow(sim.TCP, 80, 80, sim.Anywhere)}).ID
		twice := func(action string, params args, refusal int) {
			f.must(action, params)
			if refused == 0 {
				refusal = http.StatusOK
			}
			assert.Equal(t, refusal, f.call(action, params).status, action)
		}
		twice("CreateLoadBalancer", f.createWeb(), http.StatusConflict)
		twice(
			"CreateLoadBalancerListeners",
			args{"LoadBalancerName": "web", "Listeners": []args{tcpListener(81)}},
			http.StatusConflict,
		)
		twice(
			"DeleteLoadBalancerListeners",
			args{"LoadBalancerName": "web", "LoadBalancerPorts": []int{81}},
			http.StatusBadRequest,
		)
		twice("LinkLoadBalancerBackendMachines", backends(f.workerIDs()...), http.StatusConflict)
		twice("UnlinkLoadBalancerBackendMachines", backends(f.workerIDs()...), http.StatusBadRequest)
		twice("DeleteSecurityGroupRule", inbound(group, 80, "0.0.0.0/0"), http.StatusBadRequest)
		twice("DeleteTags", args{"ResourceIds": f.workerIDs(), "Tags": []args{{"Key": "Name"}}}, http.StatusBadRequest)
		twice("LinkPublicIp", args{"PublicIpId": f.AddPublicIP(nil).ID, "VmId": f.workers[0].ID}, http.StatusConflict)
	}
}

func TestOneBadBackendFailsTheBatch(t *testing.T) {
	f := newFixture(t, sim.Options{Behavior: sim.Behavior{LinkStopped: sim.Conflict}})
	f.must("CreateLoadBalancer", f.createWeb())
	f.StopVM(f.workers[1].ID)
	assert.Equal(t, http.StatusConflict, f.call("LinkLoadBalancerBackendMachines", backends(f.workerIDs()...)).status)
	assert.Empty(t, f.web().Backends)
}

func TestQuotasRefuseWhatGoesOverThem(t *testing.T) {
	f := newFixture(
		t,
		sim.Options{
			Quotas: sim.Quotas{
				LoadBalancers:  2,
				Listeners:      1,
				RulesPerGroup:  2,
				RoutesPerTable: 2,
				GroupsPerNet:   6,
				GroupsPerNIC:   1,
			},
		},
	)
	group := f.plantWeb()
	another := f.createWeb()
	another["LoadBalancerName"] = "another"
	for action, params := range map[string]args{
		"CreateLoadBalancer":          another,
		"CreateLoadBalancerListeners": {"LoadBalancerName": "web", "Listeners": []args{tcpListener(81)}},
		"CreateSecurityGroup":         {"NetId": f.cluster.NetID, "SecurityGroupName": "more", "Description": "more"},
		"CreateSecurityGroupRule":     inbound(group, 81, "0.0.0.0/0"),
		"UpdateVm":                    {"VmId": f.workers[0].ID, "SecurityGroupIds": []string{group, f.cluster.Groups.Node}},
		"CreateRoute":                 {"RouteTableId": f.cluster.Zones[0].Workers.RouteTableID, "DestinationIpRange": f.Ranges().Pods, "VmId": f.workers[0].ID},
	} {
		assert.Regexp(t, `^10\d\d\d$`, f.call(action, params).code, action)
	}
}

func TestAPublicIPMovesOnlyWhenAllowedAndIsLostOnAStop(t *testing.T) {
	f := newFixture(t, sim.Options{})
	ip, first, second := f.AddPublicIP(nil), f.workers[0].ID, f.workers[1].ID
	holder := func() string {
		now, _ := f.PublicIP(ip.ID)
		return now.VMID
	}
	f.LinkPublicIP(ip.ID, first)

	assert.Equal(t, http.StatusConflict, f.call("LinkPublicIp", args{"PublicIp": ip.Address, "VmId": second}).status)
	f.must("LinkPublicIp", args{"PublicIp": ip.Address, "VmId": second, "AllowRelink": true})
	assert.Equal(t, second, holder())

	f.StopVM(second)
	assert.Empty(t, holder())
	f.EditVM(second, func(vm *sim.VM) { vm.Tags["osc.fcu.eip.auto-attach"] = ip.Address.String() })
	f.StartVM(second)
	assert.Equal(t, second, holder())
}

func TestADeadRouteCanLoseItsVMAndShowAsABlackhole(t *testing.T) {
	f := newFixture(t, sim.Options{Behavior: sim.Behavior{DeadRoutesBlackhole: true, DeadRoutesLoseVM: true}})
	f.must(
		"CreateRoute",
		args{
			"RouteTableId":       f.cluster.MainRouteTableID,
			"DestinationIpRange": f.Ranges().Pods,
			"VmId":               f.workers[0].ID,
		},
	)
	f.TerminateVM(f.workers[0].ID)

	a := f.must("ReadRouteTables", args{"Filters": args{"RouteTableIds": []string{f.cluster.MainRouteTableID}}})
	route := decode[osc.ReadRouteTablesResponse](t, a).GetRouteTables()[0].GetRoutes()[1]
	assert.Equal(t, "blackhole", route.GetState())
	assert.False(t, route.HasVmId())
	assert.Equal(t, f.workers[0].NICs[0].ID, route.GetNicId())
}

func TestCopiesShareNothingWithTheCloud(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.plantWeb()
	snapshot := f.Snapshot()
	snapshot.LoadBalancers["web"].Backends[0].Stuck = true
	clear(snapshot.VMs[f.workers[1].ID].NICs[0].GroupIDs)
	clear(snapshot.Groups[f.cluster.Groups.Node].Inbound)
	assert.Equal(t, f.workerIDs(), f.reachWeb().VMs)
	assert.Empty(t, f.Calls())
}

func TestMetadataDescribesEachVM(t *testing.T) {
	f := newFixture(t, sim.Options{})
	read := func(vmID, key string) string {
		resp, err := f.http.Get(f.Endpoints().Metadata(vmID) + "/latest/meta-data/" + key)
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(body)
	}
	vm := f.workers[1]
	assert.Equal(t, vm.ID, read(vm.ID, "instance-id"))
	assert.Equal(t, "eu-west-2b", read(vm.ID, "placement/availability-zone"))
	assert.Equal(t, vm.PlacementServer(), read(vm.ID, "placement/server"))
	assert.Contains(t, read("none", "instance-id"), "Not Found")
}
