package model

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// placements returns the name and the subregion of each LBU in a Service's status.
func (tc *testCluster) placements(name string) []string {
	lbus, err := tc.lbus(name)
	require.NoError(tc.T, err)
	var places []string
	for _, lbu := range lbus {
		places = append(places, lbu.Name+" "+tc.Cloud.Snapshot().Subnets[lbu.SubnetID].Subregion)
	}
	return places
}

func TestSubnetChoice(t *testing.T) {
	const elb, internalELB, role = "kubernetes.io/role/elb", "kubernetes.io/role/internal-elb", "OscK8sRole/"
	internal := annotated("internal", "true")
	// The subnets are a0, b0 and c0, which are public, and a1 to c2, which are not. The one node is in b.
	for name, c := range map[string]struct {
		tags    map[string]string
		changes []serviceEdit
		want    []string
		warns   string
	}{
		"a public one where the nodes are": {want: []string{"b0"}},
		"the wanted subregion":             {changes: []serviceEdit{annotated("subregions", "eu-west-2c")}, want: []string{"c0"}},
		"one subregion each":               {changes: []serviceEdit{annotated("instances", "3")}, want: []string{"b0", "a0", "c0"}},
		"subregions by position":           {changes: []serviceEdit{annotated("instances", "2"), annotated("subregions", "eu-west-2c,eu-west-2a")}, want: []string{"c0", "a0"}},
		"a private one by its Name":        {changes: []serviceEdit{internal}, want: []string{"b2"}},
		"elb before service":               {tags: map[string]string{"c0": elb, "b0": role + "service"}, want: []string{"c0"}},
		"service before loadbalancer":      {tags: map[string]string{"c0": role + "service", "b0": role + "loadbalancer"}, want: []string{"c0"}},
		"internal-elb first":               {tags: map[string]string{"c1": internalELB, "b1": role + "service.internal"}, changes: []serviceEdit{internal}, want: []string{"c1"}},
		"service.internal before service":  {tags: map[string]string{"c1": role + "service.internal", "b1": role + "service", "b0": elb}, changes: []serviceEdit{internal}, want: []string{"c1"}},
		"internal beside the kube-api's":   {tags: map[string]string{"a0": role + "loadbalancer"}, changes: []serviceEdit{internal}, want: []string{"a0"}},
		"another subregion, with a warning": {tags: map[string]string{"a0": elb}, changes: []serviceEdit{annotated("subregions", "eu-west-2c")},
			want: []string{"a0"}, warns: "prefers subregion eu-west-2c"},
		"a shared subregion, with a warning": {tags: map[string]string{"a0": elb}, changes: []serviceEdit{annotated("instances", "2")},
			want: []string{"a0", "a0"}, warns: "fail together"},
		"a tagged private one, with a warning": {tags: map[string]string{"a1": elb}, want: []string{"a1"}, warns: "no route to an internet service"},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, setup{cluster: simulator.ClusterSpec{Subregions: 3}}, func(tc *testCluster) {
				labels := map[string]string{}
				tc.Cloud.Edit(func(state *simulator.State) {
					for z, zone := range tc.Cluster.Zones {
						for i, subnet := range []simulator.Subnet{zone.Public, zone.Workers, zone.ControlPlane} {
							labels[subnet.ID] = fmt.Sprintf("%c%d", 'a'+z, i)
							state.Subnets[subnet.ID].Tags = tc.Cluster.Tags("Name", fmt.Sprint(9-i))
							if key := c.tags[labels[subnet.ID]]; key != "" {
								state.Subnets[subnet.ID].Tags[key] = ""
							}
						}
					}
				})
				tc.Cloud.AddSubnet(
					simulator.Subnet{
						NetID:     tc.Cluster.NetID,
						Subregion: "eu-west-2b",
						Tags:      simulator.Tags{elb: "", internalELB: ""},
					},
				)
				tc.join(tc.Cluster.Worker(1))
				tc.create("web", c.changes...)
				tc.start()
				tc.Pass(period)
				lbus, err := tc.lbus("web")
				require.NoError(tc.T, err)
				var got []string
				for _, lbu := range lbus {
					got = append(got, labels[lbu.SubnetID])
				}
				require.Equal(tc.T, c.want, got)
				if c.warns == "" {
					require.Empty(tc.T, tc.warnings())
				} else {
					require.Len(tc.T, tc.warnings(), 1)
					require.Contains(tc.T, tc.events("web", "PoorPlacement")[0], c.warns)
				}
			})
		})
	}
}

func TestWithoutAFittingSubnetNothingIsCreatedUntilTheMainTableMakesOnePublic(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.Cloud.Edit(func(state *simulator.State) {
			for _, subnet := range state.Subnets {
				subnet.Tags = nil
			}
			state.Subnets[tc.Cluster.Zones[0].Public.ID].RouteTableID = ""
		})
		tc.create("web")
		tc.create("elsewhere", annotated("subnet-id", "subnet-0badc0de"))
		tc.start()
		tc.awaitRefusal("web", "CannotProvision", "no public subnet")
		tc.awaitRefusal("elsewhere", "CannotProvision", "subnet-0badc0de")
		require.Empty(tc.T, tc.Cloud.Calls().Writes())
		tc.Cloud.EditRouteTable(tc.Cluster.MainRouteTableID, func(table *simulator.RouteTable) {
			table.Routes = []simulator.Route{{Destination: simulator.Anywhere, GatewayID: tc.Cluster.InternetServiceID}}
		})
		tc.awaitServing("web")
	})
}

func TestServicesThatDrawFromAPoolAtOnceEachGetTheirOwnAddress(t *testing.T) {
	for _, looksFree := range []bool{false, true} {
		s := realistic(1)
		s.cloud.Behavior.HeldIPLooksFree = looksFree
		run(t, s, func(tc *testCluster) {
			front := simulator.Tags{"OscK8sIPPool": "front"}
			tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "back", "team": "front"})
			tc.Cloud.LinkPublicIP(tc.Cloud.AddPublicIP(front).ID, tc.nodes[0])
			pool, got := sets.New[netip.Addr](), sets.New[netip.Addr]()
			var names []string
			for i := range 8 {
				pool.Insert(tc.Cloud.AddPublicIP(front).Address)
				names = append(names, fmt.Sprint("web", i))
				tc.create(names[i], annotated("ip-pool", "front"))
			}
			tc.start()
			tc.awaitServing(names...)
			for _, name := range names {
				got.Insert(tc.lbu(name).PublicIP)
			}
			require.Equal(tc.T, pool, got)

			tc.create("late", annotated("ip-pool", "front"))
			tc.awaitRefusal("late", "CannotProvision", `IP pool "front" has no free address`)
			freed := tc.lbu(names[0]).PublicIP
			tc.delete(names[0])
			tc.awaitServing("late")
			require.Equal(tc.T, freed, tc.lbu("late").PublicIP)
			require.Empty(tc.T, tc.Cloud.Calls().Of("CreatePublicIp", "DeletePublicIp"))
		})
	}
}

func TestAMistypedPublicIPAndItsUndoingLeaveTheAddressAlone(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		taken, own := tc.Cloud.AddPublicIP(nil), tc.Cloud.AddPublicIP(nil)
		tc.Cloud.LinkPublicIP(taken.ID, tc.nodes[0])
		tc.create("web")
		tc.create("pinned", annotated("ip-id", own.ID))
		tc.start()
		tc.awaitServing("web", "pinned")
		address := tc.lbu("web").PublicIP
		for value, says := range map[string]string{"eipalloc-0badc0de": "not allocated", taken.ID: "in use elsewhere"} {
			for name, kept := range map[string]netip.Addr{"web": address, "pinned": own.Address} {
				tc.edit(name, annotated("ip-id", value))
				tc.awaitRefusal(name, "CannotProvision", says)
				require.Equal(tc.T, kept, tc.lbu(name).PublicIP)
			}
		}
		tc.edit("web", annotated("ip-id", ""))
		tc.edit("pinned", annotated("ip-id", ""))
		tc.Pass(period)
		tc.awaitServing("web", "pinned")
		require.Equal(tc.T, address, tc.lbu("web").PublicIP)
		require.NotEqual(tc.T, own.Address, tc.lbu("pinned").PublicIP)
	})
}

func TestInstancesGrowAndShrinkAroundTheFirstLBU(t *testing.T) {
	s := realistic(1)
	s.cluster.Subregions = 3
	run(t, s, func(tc *testCluster) {
		tc.create("web")
		tc.start()
		tc.awaitServing("web")
		one, first := tc.footprint(), tc.lbu("web")
		tc.keepsServing(first)
		for _, count := range []int{3, 2, 3, 1} {
			tc.edit("web", annotated("instances", fmt.Sprint(count)))
			tc.Pass(2 * period)
			tc.awaitServing("web")
			stem := first.Name[:30]
			require.Equal(
				tc.T,
				[]string{first.Name + " eu-west-2a", stem + "-b eu-west-2b", stem + "-c eu-west-2c"}[:count],
				tc.placements("web"),
			)
		}
		require.Equal(tc.T, one, tc.footprint())
		require.Empty(tc.T, tc.warnings())
	})
}
