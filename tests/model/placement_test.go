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
		tc.create("web", annotated("retire-after-seconds", "0"))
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
