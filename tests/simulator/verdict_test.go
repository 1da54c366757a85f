package simulator_test

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestEachBrokenHopFromAVMThroughAnLBUIsNamed(t *testing.T) {
	type scene struct {
		*sim.State
		zone   sim.Zone
		lb     *sim.LoadBalancer
		client *sim.VM
		worker *sim.VM
	}
	for hop, damage := range map[sim.Hop]func(scene){
		"":                           func(scene) {},
		sim.HopVM:                    func(s scene) { s.client.State = sim.VMStopped },
		sim.HopGroupsOut:             func(s scene) { s.client.NICs[0].GroupIDs = nil },
		sim.HopRouteTable:            func(s scene) { s.RouteTables[s.zone.ControlPlane.RouteTableID].Routes = nil },
		sim.HopNATService:            func(s scene) { s.NATServices[s.zone.NATServiceID].State = sim.NATDeleted },
		sim.HopInternetService:       func(s scene) { clear(s.InternetServices) },
		sim.HopPublicIP:              func(s scene) { s.Subnets[s.zone.ControlPlane.ID].RouteTableID = s.zone.Public.RouteTableID },
		sim.HopLoadBalancer:          func(s scene) { s.lb.State = sim.Provisioning },
		sim.HopLoadBalancerGroups:    func(s scene) { s.Groups[s.lb.GroupIDs[0]].Inbound = nil },
		sim.HopListener:              func(s scene) { s.lb.Listeners = nil },
		sim.HopCloud:                 func(s scene) { s.lb.Unresponsive = true },
		sim.HopBackendLink:           func(s scene) { s.lb.Backends = nil },
		sim.HopLoadBalancerGroupsOut: func(s scene) { s.Groups[s.lb.GroupIDs[0]].Outbound = nil },
		sim.HopGroupsIn:              func(s scene) { s.worker.NICs[0].GroupIDs = s.worker.NICs[0].GroupIDs[:1] },
		sim.HopPort:                  func(s scene) { clear(s.worker.Answers) },
		sim.HopBackendHealth:         func(s scene) { s.lb.Backends[0].Stuck = true },
	} {
		f := newFixture(t, sim.Options{})
		f.plantWeb(func(lb *sim.LoadBalancer) { lb.Unlink(f.workers[1].ID) })
		client := f.AddVM(f.cluster.ControlPlane(0)).ID
		f.Edit(func(s *sim.State) {
			damage(scene{s, f.cluster.Zones[0], s.LoadBalancers["web"], s.VMs[client], s.VMs[f.workers[0].ID]})
		})
		assert.Equal(t, hop, f.VMToLoadBalancer(client, "web", 80).Hop)
	}
}

func TestAPrivateVMArrivesFromItsNATService(t *testing.T) {
	f := newFixture(t, sim.Options{})
	group := f.plantWeb()
	f.EditGroup(group, func(g *sim.Group) {
		g.Inbound = sim.Allow(
			sim.TCP,
			80,
			80,
			f.Ranges().Net,
			f.Ranges().ClientRange(1),
			netip.PrefixFrom(f.cluster.Zones[0].NATAddress, 32),
		)
	})
	assert.Equal(t, f.workerIDs(), f.VMToLoadBalancer(f.workers[0].ID, "web", 80).VMs)
	assert.False(t, f.VMToLoadBalancer(f.workers[1].ID, "web", 80).Admitted)
	assert.True(t, f.ClientToLoadBalancer(f.Ranges().Client(1), "web", 80).Admitted)
	assert.False(t, f.ClientToLoadBalancer(f.Ranges().Client(2), "web", 80).Admitted)
}

func TestAnInternalLBUServesOnlyItsNet(t *testing.T) {
	f := newFixture(t, sim.Options{})
	f.plantWeb(func(lb *sim.LoadBalancer) { lb.Internal = true })
	neighbor := f.AddVM(f.BuildCluster(sim.ClusterSpec{Name: "other"}).Worker(0))
	assert.True(t, f.VMToLoadBalancer(f.workers[0].ID, "web", 80).OK())
	assert.False(t, f.VMToLoadBalancer(neighbor.ID, "web", 80).Admitted)
	assert.False(t, f.reachWeb().Admitted)
}

func TestOnlyTheV1LayoutOpensNodePortsToLBUs(t *testing.T) {
	for _, layout := range []sim.Layout{sim.ClusterAPIv1, sim.ClusterAPIv0} {
		cloud := sim.New(sim.Options{})
		cluster := cloud.BuildCluster(
			sim.ClusterSpec{Layout: layout, KubeAPI: sim.PublicKubeAPI, RestrictKubeAPI: []netip.Prefix{}},
		)
		worker, controlPlane := cloud.AddVM(cluster.Worker(0)).ID, cloud.AddVM(cluster.ControlPlane(0)).ID
		cloud.AddLoadBalancer(sim.LoadBalancer{Name: "web", SubnetID: cluster.Zones[0].Public.ID})
		cloud.SetAnswer(controlPlane, sim.KubeAPIPort, sim.Accepts)
		cloud.EditLoadBalancer(
			cluster.KubeAPI,
			func(lb *sim.LoadBalancer) { lb.Backends = sim.UpBackends(controlPlane) },
		)

		assert.Equal(t, layout == sim.ClusterAPIv1, cloud.LoadBalancerToVM("web", worker, nodePort).OK())
		assert.True(t, cloud.VMToLoadBalancer(worker, cluster.KubeAPI, sim.KubeAPIPort).OK())
		assert.False(t, cloud.ClientToLoadBalancer(cloud.Ranges().Client(0), cluster.KubeAPI, sim.KubeAPIPort).Admitted)
		assert.True(t, cloud.VMToVM(controlPlane, worker, sim.TCP, 10250).OK())
		assert.Equal(
			t,
			sim.Verdict{Hop: sim.HopGroupsIn, Resource: controlPlane},
			cloud.VMToVM(worker, controlPlane, sim.TCP, 2379),
		)
	}
}

func TestPodsNeedRoutesBothWaysNoSourceCheckAndARule(t *testing.T) {
	f := newFixture(t, sim.Options{})
	pod := func(i int) sim.Pod { return sim.Pod{VMID: f.workers[i].ID, IP: f.Ranges().PodRange(i).Addr().Next()} }
	verdict := func() sim.Verdict { return f.PodToPod(pod(0), pod(1), sim.UDP, 53) }
	table := func(i int) string { return f.cluster.Zones[i].Workers.RouteTableID }

	assert.Equal(t, sim.HopSourceDestCheck, verdict().Hop)
	for _, id := range f.workerIDs() {
		f.must("UpdateVm", args{"VmId": id, "IsSourceDestChecked": false})
	}
	assert.Equal(t, sim.Verdict{Hop: sim.HopRouteTable, Resource: table(0)}, verdict())
	f.must(
		"CreateRoute",
		args{"RouteTableId": table(0), "DestinationIpRange": f.Ranges().PodRange(1), "VmId": f.workers[1].ID},
	)
	assert.Equal(t, sim.HopGroupsIn, verdict().Hop)
	f.must(
		"CreateSecurityGroupRule",
		args{
			"SecurityGroupId": f.cluster.Groups.Node,
			"Flow":            "Inbound",
			"IpProtocol":      "-1",
			"IpRange":         f.Ranges().Pods,
		},
	)
	assert.Equal(t, sim.Verdict{Hop: sim.HopRouteTable, Resource: table(1)}, verdict())
	f.must(
		"CreateRoute",
		args{"RouteTableId": table(1), "DestinationIpRange": f.Ranges().PodRange(0), "NicId": f.workers[0].NICs[0].ID},
	)
	assert.True(t, verdict().OK())
}

func TestAPublicIPWorksOnlyInAPublicSubnet(t *testing.T) {
	f := newFixture(t, sim.Options{})
	ip := f.AddPublicIP(nil)
	reach := func() sim.Reach { return f.ClientToPublicIP(f.Ranges().Client(0), ip.Address, nodePort) }
	assert.Equal(t, sim.HopPublicIP, reach().Hop)
	f.LinkPublicIP(ip.ID, f.workers[0].ID)
	assert.Equal(t, sim.HopRouteTable, reach().Hop)

	exposed := f.addExposedVM()
	f.LinkPublicIP(ip.ID, exposed.ID)
	assert.Equal(t, []string{exposed.ID}, reach().VMs)
	assert.True(t, f.VMToPublicIP(f.workers[1].ID, ip.Address, nodePort).OK())
}

func (f *fixture) addExposedVM() sim.VM {
	open := f.AddGroup(sim.Group{NetID: f.cluster.NetID, Inbound: sim.Allow(sim.TCP, nodePort, nodePort, sim.Anywhere)})
	return f.AddVM(sim.VMSpec{
		NICSpec: sim.NICSpec{SubnetID: f.cluster.Zones[0].Public.ID, GroupIDs: []string{open.ID}},
		Answers: map[int]sim.Answer{nodePort: sim.Accepts},
	})
}
