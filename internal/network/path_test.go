package network_test

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

var ports = []int{443, 6443}

// simulatorHops translates the simulator's hops. Those that it alone has are not about the network.
var simulatorHops = map[simulator.Hop]network.HopKind{
	simulator.HopVM:                    network.HopVM,
	simulator.HopGroupsOut:             network.HopGroupsOut,
	simulator.HopRouteTable:            network.HopRouteTable,
	simulator.HopNATService:            network.HopNAT,
	simulator.HopInternetService:       network.HopInternetService,
	simulator.HopPublicIP:              network.HopPublicIP,
	simulator.HopLoadBalancer:          network.HopLBU,
	simulator.HopLoadBalancerGroups:    network.HopLBUGroupsIn,
	simulator.HopListener:              network.HopListener,
	simulator.HopLoadBalancerGroupsOut: network.HopLBUGroupsOut,
	simulator.HopGroupsIn:              network.HopGroupsIn,
}

func TestPathsAgreeWithTheSimulatorOnRandomNetworks(t *testing.T) {
	seen := map[simulator.Hop]bool{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			cloud := drawNetwork(t)
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			inv := inproc.Inventory(ctx, cloud, "random")
			require.NoError(t, inv.Read(ctx, network.PathKinds|inventory.PublicIPs, inventory.Fresh))
			compare(t, cloud, inv.Snapshot(), seen, false)
			cloud.Configure(func(o *simulator.Options) {
				o.Behavior.SameSubnet, o.Behavior.GroupsCoverPublicIPs = simulator.SubnetOpenToVMsAndLBUs, true
			})
			compare(t, cloud, inv.Snapshot(), seen, true)
		})
	})
	require.Greater(t, len(seen), len(simulatorHops)/2, "the networks break too few kinds of hop to prove anything")
}

// compare checks that Open and Broken hold whatever the cloud filters,
// and that what the strictest one stops is repaired.
func compare(
	t *rapid.T,
	cloud *simulator.Cloud,
	s inventory.Snapshot,
	seen map[simulator.Hop]bool,
	cloudFiltersLess bool,
) {
	agree := func(path network.Path, want simulator.Verdict) {
		seen[want.Hop] = true
		require.True(t, want.OK() || path.State() != network.Open, "%v, but the simulator says %s", path, want)
		require.True(t, !want.OK() || path.State() != network.Broken, "%v, but the simulator lets it through", path)
		if cloudFiltersLess {
			return
		}
		i := slices.IndexFunc(path.Hops, func(h network.Hop) bool { return h.State != network.Open })
		require.Equal(t, want.OK(), i < 0, "%v, but the simulator says %s", path, want)
		if want.OK() {
			return
		}
		hop := path.Hops[i]
		require.Equal(t, simulatorHops[want.Hop], hop.Kind, "%v, but the simulator says %s", path, want)
		require.True(t, path.BrokenAt(hop.Kind) || strings.Contains(hop.Problem, "pcx-"),
			"%v would not be repaired, though only a peering hides what comes next", path)
		if slices.Contains(
			[]network.HopKind{network.HopVM, network.HopRouteTable, network.HopNAT, network.HopInternetService},
			hop.Kind,
		) {
			require.Equal(t, want.Resource, hop.Resource)
		}
	}
	front := func(reach simulator.Reach) simulator.Verdict {
		if reach.Admitted {
			return simulator.Verdict{}
		}
		return reach.Verdict
	}
	client := cloud.Ranges().Client(0)
	for _, number := range ports {
		port := outscale.Port(number)
		for _, lbu := range s.LBUs.Sorted() {
			if !lbu.Internal {
				agree(
					network.ClientToLBU(s, network.Host(client), lbu, port),
					front(cloud.ClientToLoadBalancer(client, string(lbu.Name), number)),
				)
			}
			for _, vm := range s.VMs.Sorted() {
				agree(
					network.VMToLBU(s, vm, lbu, port),
					front(cloud.VMToLoadBalancer(string(vm.ID), string(lbu.Name), number)),
				)
				agree(
					network.LBUToVM(s, lbu, vm, port),
					cloud.LoadBalancerToVM(string(lbu.Name), string(vm.ID), number),
				)
			}
		}
		for _, from := range s.VMs.Sorted() {
			for _, to := range s.VMs.Sorted() {
				agree(
					network.VMToVM(s, from, to, port),
					cloud.VMToVM(string(from.ID), string(to.ID), simulator.TCP, number),
				)
			}
			for _, ip := range s.PublicIPs.Sorted() {
				agree(
					network.VMToPublicIP(s, from, ip, port),
					front(cloud.VMToPublicIP(string(from.ID), ip.Address, number)),
				)
			}
		}
	}
}

// drawNetwork builds a Net in which most hops are open, so that paths get far enough to meet the later ones.
func drawNetwork(t *rapid.T) *simulator.Cloud {
	cloud := simulator.New(simulator.Options{})
	rarely := func(label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }
	net := cloud.AddNet(nil)
	ranges := []netip.Prefix{
		simulator.Anywhere,
		net.Range,
		cloud.Ranges().Public,
		cloud.Ranges().ClientRange(0),
		cloud.Ranges().ClientRange(1),
	}
	var subnets, groups []string
	for range 3 {
		subnet := cloud.AddSubnet(simulator.Subnet{NetID: net.ID})
		subnets, ranges = append(subnets, subnet.ID), append(ranges, subnet.Range)
		groups = append(groups, cloud.AddGroup(simulator.Group{NetID: net.ID}).ID)
	}
	someSubnet := rapid.SampledFrom(subnets)
	someGroups := rapid.SliceOfNDistinct(rapid.SampledFrom(groups), 1, 2, rapid.ID)

	linked, unlinked := cloud.AddInternetService(net.ID, nil), cloud.AddInternetService("", nil)
	targets := []simulator.Route{{GatewayID: linked.ID}, {GatewayID: linked.ID}}
	for range 2 {
		nat := cloud.AddNATService(someSubnet.Draw(t, "NAT's subnet"), nil)
		ip, _ := cloud.PublicIP(nat.PublicIPID)
		targets, ranges = append(
			targets,
			simulator.Route{NATServiceID: nat.ID},
		), append(
			ranges,
			network.Host(ip.Address),
		)
		if rarely("NAT is down") {
			state := rapid.SampledFrom([]simulator.NATState{simulator.NATDeleted, simulator.NATPending}).
				Draw(t, "NAT's state")
			cloud.Edit(func(s *simulator.State) { s.NATServices[nat.ID].State = state })
		}
	}
	targets = append(
		targets,
		simulator.Route{GatewayID: unlinked.ID},
		simulator.Route{NATServiceID: "nat-00000000"},
		simulator.Route{PeeringID: "pcx-00000000"},
	)
	drawRoutes := func() (routes []simulator.Route) {
		for i, destination := range []netip.Prefix{simulator.Anywhere, cloud.Ranges().Public, cloud.Ranges().Clients} {
			if (i == 0) != rarely("unusual route") {
				route := rapid.SampledFrom(targets).Draw(t, "target")
				route.Destination = destination
				routes = append(routes, route)
			}
		}
		return routes
	}
	mainRoutes := drawRoutes()
	cloud.EditRouteTable(net.MainRouteTableID, func(table *simulator.RouteTable) { table.Routes = mainRoutes })
	for _, subnet := range subnets {
		if !rarely("uses the main table") {
			cloud.AddRouteTable(simulator.RouteTable{NetID: net.ID, Routes: drawRoutes()}, subnet)
		}
	}

	for range 4 {
		vm := cloud.AddVM(simulator.VMSpec{
			NICSpec: simulator.NICSpec{
				SubnetID: someSubnet.Draw(t, "VM's subnet"),
				GroupIDs: someGroups.Draw(t, "VM's groups"),
			},
			Tags: simulator.Tags{
				cluster.TagClusterPrefix + "random": "owned",
			},
			PublicIP: rapid.Bool().Draw(t, "public IP"),
		})
		ranges = append(ranges, network.Host(vm.IP()))
		if rarely("stopped") {
			cloud.StopVM(vm.ID)
		}
	}
	for i, internal := range []bool{false, true} {
		lbu := simulator.LoadBalancer{
			Name: fmt.Sprint(
				"lbu-",
				i,
			),
			Internal:  internal,
			SubnetID:  someSubnet.Draw(t, "LBU's subnet"),
			GroupIDs:  someGroups.Draw(t, "LBU's groups"),
			Listeners: []simulator.Listener{simulator.TCPListener(rapid.SampledFrom(ports).Draw(t, "listener"), 6443)},
		}
		if rarely("provisioning") {
			lbu.State = simulator.Provisioning
		}
		cloud.AddLoadBalancer(lbu)
	}

	someRule := rapid.Custom(func(t *rapid.T) simulator.Rule {
		rule := rapid.SampledFrom([]simulator.Rule{
			{
				Protocol: simulator.AnyProtocol,
				From:     -1,
				To:       -1,
			},
			{Protocol: simulator.TCP, From: 6443, To: 6443},
			{Protocol: "6", From: 1, To: 6442},
			{
				Protocol: simulator.TCP,
				From:     -1,
				To:       -1,
			},
			{Protocol: simulator.UDP, From: 1, To: 65535},
			{Protocol: simulator.TCP, From: 444, To: 65535},
		}).Draw(t, "traffic")
		if rapid.IntRange(0, 2).Draw(t, "peer") == 2 {
			rule.GroupID = rapid.SampledFrom(groups).Draw(t, "group")
		} else {
			rule.Range = rapid.SampledFrom(ranges).Draw(t, "range")
		}
		return rule
	})
	for _, id := range slices.Sorted(maps.Keys(cloud.Snapshot().Groups)) {
		in, out, keepsDefault := rapid.SliceOfN(someRule, 0, 5).
			Draw(t, "inbound"),
			rapid.SliceOfN(someRule, 0, 3).
				Draw(t, "outbound"),
			rapid.Bool().
				Draw(t, "all out")
		cloud.EditGroup(id, func(g *simulator.Group) {
			if g.Inbound = in; !keepsDefault {
				g.Outbound = out
			}
		})
	}
	return cloud
}

func TestAHopThatWasNeverReadIsUnknownAndNotBroken(t *testing.T) {
	vm := &outscale.VM{
		ID:     "i-1",
		State:  outscale.VMRunning,
		Net:    "vpc-1",
		Subnet: "subnet-1",
		Groups: []cluster.GroupID{"sg-1"},
	}
	lbu := &outscale.LBU{
		Name:      "api",
		Net:       "vpc-1",
		Subnet:    "subnet-1",
		Groups:    vm.Groups,
		Listeners: []outscale.Listener{{Port: 6443}},
	}

	require.Equal(t, network.Unknown, network.VMToLBU(inventory.Snapshot{}, vm, lbu, 6443).State())
	require.Equal(t, network.Unknown, network.LBUToVM(inventory.Snapshot{}, lbu, vm, 6443).State())
}

func TestAClientRangeIsAdmittedOnlyAsAWhole(t *testing.T) {
	admitted := netip.MustParsePrefix("203.0.113.0/25")
	s := inventory.Snapshot{
		Groups: inventory.Set[cluster.GroupID, outscale.Group]{
			"sg-1": {Rules: []outscale.Rule{network.FromRange(443, admitted)}},
		},
	}
	lbu := &outscale.LBU{
		Name:      "web",
		Internal:  true,
		Subnet:    "subnet-1",
		Groups:    []cluster.GroupID{"sg-1"},
		Listeners: []outscale.Listener{{Port: 443}},
	}

	require.Equal(t, network.Open, network.ClientToLBU(s, admitted, lbu, 443).State())
	require.True(
		t,
		network.ClientToLBU(s, netip.MustParsePrefix("203.0.113.0/24"), lbu, 443).BrokenAt(network.HopLBUGroupsIn),
	)
}

func TestAMissingRuleThatTheCloudMayNotEnforceIsUnknownAndStillWritten(t *testing.T) {
	s := inventory.Snapshot{
		Groups: inventory.Set[cluster.GroupID, outscale.Group]{"sg-1": {Rules: []outscale.Rule{network.AllowAllOut}}},
	}
	groups := []cluster.GroupID{"sg-1"}
	vmIn := func(id cluster.VMID, subnet cluster.SubnetID) *outscale.VM {
		return &outscale.VM{
			ID:        id,
			State:     outscale.VMRunning,
			Net:       "vpc-1",
			Subnet:    subnet,
			Groups:    groups,
			PrivateIP: netip.MustParseAddr("127.0.0.9"),
		}
	}
	vm := vmIn("i-1", "subnet-1")
	lbu := &outscale.LBU{Name: "web", Net: "vpc-1", Subnet: "subnet-1", Groups: groups, Backends: []cluster.VMID{vm.ID}}
	backend := func(health outscale.Health) network.Path {
		return network.LBUToBackend(s, lbu, vm, 443, map[cluster.VMID]outscale.Health{vm.ID: health})
	}
	for _, tt := range []struct {
		path network.Path
		want network.State
	}{
		{network.VMToVM(s, vm, vmIn("i-2", "subnet-1"), 443), network.Unknown},
		{network.VMToVM(s, vm, vmIn("i-2", "subnet-2"), 443), network.Broken},
		{backend(outscale.HealthUp), network.Unknown},
		{backend(outscale.HealthDown), network.Broken},
	} {
		require.Equal(t, tt.want, tt.path.State(), tt.path)
		require.True(t, tt.path.BrokenAt(network.HopGroupsIn) && tt.path.NeedsRepair(), tt.path)
	}
	hop, _ := backend(outscale.HealthDown).FirstBroken()
	require.Equal(t, network.HopGroupsIn, hop.Kind)
}
