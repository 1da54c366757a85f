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
func (w *world) placements(name string) []string {
	lbus, err := w.lbus(name)
	require.NoError(w.T, err)
	var places []string
	for _, lbu := range lbus {
		places = append(places, lbu.Name+" "+w.Cloud.Snapshot().Subnets[lbu.SubnetID].Subregion)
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
			run(t, setup{cluster: simulator.ClusterSpec{Subregions: 3}}, func(w *world) {
				labels := map[string]string{}
				w.Cloud.Edit(func(state *simulator.State) {
					for z, zone := range w.Cluster.Zones {
						for i, subnet := range []simulator.Subnet{zone.Public, zone.Workers, zone.ControlPlane} {
							labels[subnet.ID] = fmt.Sprintf("%c%d", 'a'+z, i)
							state.Subnets[subnet.ID].Tags = w.Cluster.Tags("Name", fmt.Sprint(9-i))
							if key := c.tags[labels[subnet.ID]]; key != "" {
								state.Subnets[subnet.ID].Tags[key] = ""
							}
						}
					}
				})
				w.Cloud.AddSubnet(simulator.Subnet{NetID: w.Cluster.NetID, Subregion: "eu-west-2b", Tags: simulator.Tags{elb: "", internalELB: ""}})
				w.join(w.Cluster.Worker(1))
				w.create("web", c.changes...)
				w.start()
				w.Pass(period)
				lbus, err := w.lbus("web")
				require.NoError(w.T, err)
				var got []string
				for _, lbu := range lbus {
					got = append(got, labels[lbu.SubnetID])
				}
				require.Equal(w.T, c.want, got)
				if c.warns == "" {
					require.Empty(w.T, w.warnings())
				} else {
					require.Len(w.T, w.warnings(), 1)
					require.Contains(w.T, w.events("web", "PoorPlacement")[0], c.warns)
				}
			})
		})
	}
}

func TestWithoutAFittingSubnetNothingIsCreatedUntilTheMainTableMakesOnePublic(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.Cloud.Edit(func(state *simulator.State) {
			for _, subnet := range state.Subnets {
				subnet.Tags = nil
			}
			state.Subnets[w.Cluster.Zones[0].Public.ID].RouteTableID = ""
		})
		w.create("web")
		w.create("elsewhere", annotated("subnet-id", "subnet-0badc0de"))
		w.start()
		w.awaitRefusal("web", "CannotProvision", "no public subnet")
		w.awaitRefusal("elsewhere", "CannotProvision", "subnet-0badc0de")
		require.Empty(w.T, w.Cloud.Calls().Writes())
		w.Cloud.EditRouteTable(w.Cluster.MainRouteTableID, func(table *simulator.RouteTable) {
			table.Routes = []simulator.Route{{Destination: simulator.Anywhere, GatewayID: w.Cluster.InternetServiceID}}
		})
		w.awaitServing("web")
	})
}

func TestServicesThatDrawFromAPoolAtOnceEachGetTheirOwnAddress(t *testing.T) {
	for _, looksFree := range []bool{false, true} {
		s := realistic(1)
		s.cloud.Behavior.HeldIPLooksFree = looksFree
		run(t, s, func(w *world) {
			front := simulator.Tags{"OscK8sIPPool": "front"}
			w.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "back", "team": "front"})
			w.Cloud.LinkPublicIP(w.Cloud.AddPublicIP(front).ID, w.nodes[0])
			pool, got := sets.New[netip.Addr](), sets.New[netip.Addr]()
			var names []string
			for i := range 8 {
				pool.Insert(w.Cloud.AddPublicIP(front).Address)
				names = append(names, fmt.Sprint("web", i))
				w.create(names[i], annotated("ip-pool", "front"))
			}
			w.start()
			w.awaitServing(names...)
			for _, name := range names {
				got.Insert(w.lbu(name).PublicIP)
			}
			require.Equal(w.T, pool, got)

			w.create("late", annotated("ip-pool", "front"))
			w.awaitRefusal("late", "CannotProvision", `IP pool "front" has no free address`)
			freed := w.lbu(names[0]).PublicIP
			w.delete(names[0])
			w.awaitServing("late")
			require.Equal(w.T, freed, w.lbu("late").PublicIP)
			require.Empty(w.T, w.Cloud.Calls().Of("CreatePublicIp", "DeletePublicIp"))
		})
	}
}

func TestAMistypedPublicIPAndItsUndoingLeaveTheAddressAlone(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		taken, own := w.Cloud.AddPublicIP(nil), w.Cloud.AddPublicIP(nil)
		w.Cloud.LinkPublicIP(taken.ID, w.nodes[0])
		w.create("web")
		w.create("pinned", annotated("ip-id", own.ID))
		w.start()
		w.awaitServing("web", "pinned")
		address := w.lbu("web").PublicIP
		for value, says := range map[string]string{"eipalloc-0badc0de": "not allocated", taken.ID: "in use elsewhere"} {
			for name, kept := range map[string]netip.Addr{"web": address, "pinned": own.Address} {
				w.edit(name, annotated("ip-id", value))
				w.awaitRefusal(name, "CannotProvision", says)
				require.Equal(w.T, kept, w.lbu(name).PublicIP)
			}
		}
		w.edit("web", annotated("ip-id", ""))
		w.edit("pinned", annotated("ip-id", ""))
		w.Pass(period)
		w.awaitServing("web", "pinned")
		require.Equal(w.T, address, w.lbu("web").PublicIP)
		require.NotEqual(w.T, own.Address, w.lbu("pinned").PublicIP)
	})
}

func TestInstancesGrowAndShrinkAroundTheFirstLBU(t *testing.T) {
	s := realistic(1)
	s.cluster.Subregions = 3
	run(t, s, func(w *world) {
		w.create("web")
		w.start()
		w.awaitServing("web")
		one, first := w.footprint(), w.lbu("web")
		w.keepsServing(first)
		for _, count := range []int{3, 2, 3, 1} {
			w.edit("web", annotated("instances", fmt.Sprint(count)))
			w.Pass(2 * period)
			w.awaitServing("web")
			stem := first.Name[:30]
			require.Equal(w.T, []string{first.Name + " eu-west-2a", stem + "-b eu-west-2b", stem + "-c eu-west-2c"}[:count], w.placements("web"))
		}
		require.Equal(w.T, one, w.footprint())
		require.Empty(w.T, w.warnings())
	})
}
