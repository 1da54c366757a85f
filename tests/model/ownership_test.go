package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// plantLBU adds an LBU that no Service of the cluster has in its status.
func (tc *testCluster) plantLBU(name string, tags simulator.Tags) simulator.LoadBalancer {
	return tc.Cloud.AddLoadBalancer(simulator.LoadBalancer{
		Name:      name,
		SubnetID:  tc.Cluster.Zones[0].Public.ID,
		Listeners: []simulator.Listener{simulator.TCPListener(6443, 6443)},
		Tags:      tags,
	})
}

func TestSomeoneElsesLBUIsRefusedAndNeitherChangedNorDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		tags func(simulator.Cluster) simulator.Tags
		says string
		// provable is set if the tags rule the Service out even when its status shows the LBU.
		provable bool
	}{
		"untagged, as the kube-api's": {func(simulator.Cluster) simulator.Tags { return simulator.Tags{"Name": "shop"} }, "no tag of this cluster", true},
		"another cluster's in our Net": {func(simulator.Cluster) simulator.Tags {
			return simulator.Tags{"OscK8sClusterID/other": "owned", "OscK8sService": "web"}
		}, "cluster other", true},
		"v0's for another namespace": {func(c simulator.Cluster) simulator.Tags { return c.Tags("kubernetes.io/service-name", "other/web") }, "other/web", true},
		"v1's for another Service":   {func(c simulator.Cluster) simulator.Tags { return c.Tags("OscK8sService", "mail") }, "another Service, mail", true},
		"ours for a namesake elsewhere": {func(c simulator.Cluster) simulator.Tags {
			return c.Tags("OscK8sService", "web", "OscK8sNamespace", "other", "OscK8sServiceID", "earlier")
		}, "another Service, other/web", true},
		"v1's for a namesake anywhere":  {func(c simulator.Cluster) simulator.Tags { return c.Tags("OscK8sService", "web") }, "status does not show its address", false},
		"the cluster's, for no Service": {func(c simulator.Cluster) simulator.Tags { return c.Tags() }, "nothing ties it", false},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.Cloud.Edit(func(s *simulator.State) {
					s.Subnets[tc.Cluster.Zones[0].Public.ID].Tags["OscK8sClusterID/other"] = "shared"
				})
				lbu := tc.plantLBU("shop", c.tags(tc.Cluster))
				tc.create("web", annotated("name", "shop"))
				tc.start()
				tc.awaitRefusal("web", "CannotProvision", c.says)
				require.Empty(tc.T, tc.service("web").Status.LoadBalancer.Ingress)
				if c.provable {
					tc.edit("web", func(s *v1.Service) { outscaleccm.Publish(s, lbu) })
					tc.Pass(3 * period)
				}
				tc.delete("web")
				tc.awaitGone("web")
				require.Empty(tc.T, tc.Cloud.Calls().Writes())
			})
		})
	}
}

func TestEachInstanceIsCheckedForOwnership(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		theirs := tc.plantLBU("second", simulator.Tags{"OscK8sClusterID/other": "owned"})
		before := tc.footprint()
		tc.create("web", annotated("instances", "2"), annotated("name", "first,second"))
		tc.start()
		tc.awaitRefusal("web", "CannotProvision", "LBU second exists")
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		require.Equal(tc.T, []string{"first eu-west-2a"}, tc.placements("web"))
		tc.delete("web")
		tc.awaitGone("web")
		require.Equal(tc.T, before, tc.footprint())
		require.Empty(
			tc.T,
			tc.Cloud.Calls().
				Writes().
				Where(func(c simulator.Call) bool { return strings.Contains(c.Body, theirs.Name) }),
		)
	})
}

func TestANamesakeInAnotherNamespaceCannotTakeOrDeleteAnLBU(t *testing.T) {
	for name, inherited := range map[string]bool{"ours": false, "v1's": true} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, realistic(1), func(tc *testCluster) {
				tc.create("web", annotated("name", "shop"))
				if inherited {
					tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop"})
				}
				tc.start()
				tc.awaitServing("web")
				tc.keepsServing(tc.lbu("web"))
				// Under v1, both Services had the address in their status.
				tc.create(
					"other/web",
					annotated("name", "shop"),
					ports(8080),
					func(s *v1.Service) { s.Status = v1.ServiceStatus{LoadBalancer: tc.service("web").Status.LoadBalancer} },
				)
				tc.awaitRefusal("other/web", "CannotProvision", "LBU shop exists")
				tc.delete("other/web")
				tc.awaitGone("other/web")
				tc.awaitServing("web")
			})
		})
	}
}

func TestAGroupOfTheWantedNameIsTakenOnlyIfItIsThisServices(t *testing.T) {
	for name, c := range map[string]struct {
		group func(*testCluster) simulator.Group
		works bool
	}{
		"another cluster's": {group: func(tc *testCluster) simulator.Group {
			return simulator.Group{NetID: tc.Cluster.NetID, Description: "web", Tags: simulator.Tags{"OscK8sClusterID/other": "owned"}}
		}},
		"untagged": {group: func(tc *testCluster) simulator.Group {
			return simulator.Group{NetID: tc.Cluster.NetID, Description: "web"}
		}},
		"in another Net": {works: true, group: func(tc *testCluster) simulator.Group {
			return simulator.Group{NetID: tc.Cloud.AddNet(nil).ID, Description: "web", Tags: tc.Cluster.Tags()}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				group := c.group(tc)
				group.Name = "k8s-elb-shop"
				group = tc.Cloud.AddGroup(group)
				tc.create("web", annotated("name", "shop"))
				tc.start()
				if c.works {
					tc.awaitServing("web")
				} else {
					tc.awaitRefusal("web", "CannotProvision", group.ID)
				}
				tc.delete("web")
				tc.awaitGone("web")
				after, _ := tc.Cloud.Group(group.ID)
				require.Equal(tc.T, group, after)
			})
		})
	}
}

func TestTheGroupOfACreationThatV1NeverFinishedIsUsedOrDeleted(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		empty := tc.footprint()
		tc.create("named", annotated("name", "shop"))
		tc.Cloud.AddGroup(
			simulator.Group{
				NetID:       tc.Cluster.NetID,
				Name:        "k8s-elb-shop",
				Description: "For Service named",
				Tags:        tc.Cluster.Tags(),
			},
		)
		untagged := tc.create("untagged", func(s *v1.Service) { s.Finalizers = []string{outscaleccm.Finalizer} })
		tc.Cloud.AddGroup(
			simulator.Group{
				NetID: tc.Cluster.NetID,
				Name:  "k8s-elb-" + strings.ReplaceAll(string(untagged.UID), "-", ""),
			},
		)
		tc.delete("untagged")
		tc.start()
		tc.awaitServing("named")
		tc.awaitGone("untagged")
		tc.delete("named")
		tc.awaitGone("named")
		require.Equal(tc.T, empty, tc.footprint())
	})
}

// userGroup adds a group with the cluster's tag, which makes it no more ours, and returns a check that it is as it was.
func (tc *testCluster) userGroup(name string, inbound ...simulator.Rule) (id string, requireIntact func()) {
	group := tc.Cloud.AddGroup(
		simulator.Group{NetID: tc.Cluster.NetID, Name: name, Inbound: inbound, Tags: tc.Cluster.Tags()},
	)
	return group.ID, func() {
		tc.T.Helper()
		now, _ := tc.Cloud.Group(group.ID)
		require.Equal(tc.T, group, now)
	}
}

func (tc *testCluster) admits(name string, client int) bool {
	return tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(client), tc.lbu(name).Name, 80).Admitted
}

func TestTheUsersGroupsAreAttachedAndDetachedButNeverChanged(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		ranges := tc.Cloud.Ranges()
		office, officeIntact := tc.userGroup(
			"office",
			simulator.Allow(simulator.TCP, 1, 1000, ranges.ClientRange(1))...)
		spare, spareIntact := tc.userGroup("spare", simulator.Allow(simulator.UDP, 53, 53, simulator.Anywhere)...)
		empty := tc.footprint()
		tc.create(
			"web",
			from(ranges.ClientRange(0)),
			annotated("security-group", spare),
			annotated("extra-security-groups", office),
		)
		tc.start()
		tc.awaitServing("web")
		require.Equal(tc.T, []bool{true, false}, []bool{tc.admits("web", 1), tc.admits("web", 2)})
		require.Len(tc.T, tc.warnings(), 1)
		require.Contains(tc.T, tc.events("web", "GroupTooOpen")[0], office)

		tc.keepsServing(tc.lbu("web"))
		tc.edit("web", annotated("security-group", "sg-0badc0de"))
		tc.awaitRefusal("web", "CannotProvision", "sg-0badc0de does not exist")
		tc.edit("web", annotated("security-group", ""), annotated("extra-security-groups", ""))
		tc.Pass(period)
		require.False(tc.T, tc.admits("web", 1))

		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.edit("web", annotated("extra-security-groups", "unreadable"))
		tc.delete("web")
		tc.awaitGone("web")
		officeIntact()
		spareIntact()
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestTakeoverLeavesTheUsersGroupItsRulesAndItsPlace(t *testing.T) {
	underEachPolicy(t, realistic(2), func(tc *testCluster) {
		office, _ := tc.userGroup("office", simulator.Allow(simulator.TCP, 22, 22, tc.Cloud.Ranges().ClientRange(1))...)
		tc.create("web", annotated("security-group", office))
		lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Group: office})
		before := slices.DeleteFunc(tc.footprint(), func(line string) bool { return line == "LBU "+lbu.Name })
		tc.keepsServing(lbu)
		tc.start()
		tc.awaitServing("web")
		require.Equal(
			tc.T,
			[]string{office, tc.ownGroup("web").ID},
			tc.lbu("web").GroupIDs,
			"v1 manages the first group after a rollback",
		)

		tc.edit("web", annotated("security-group", ""))
		tc.Pass(period)
		tc.awaitServing("web")
		require.Len(tc.T, tc.lbu("web").GroupIDs, 1)
		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.delete("web")
		tc.awaitGone("web")
		require.Equal(tc.T, before, tc.footprint())
	})
}

func TestAUsersGroupThatHappensToHaveOurNameIsNotTaken(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		id := tc.Cloud.AddGroup(
			simulator.Group{
				NetID:   tc.Cluster.NetID,
				Name:    "k8s-elb-shop",
				Inbound: simulator.Allow(simulator.TCP, 22, 22, simulator.Anywhere),
			},
		).ID
		tc.create("web", annotated("name", "shop"), annotated("security-group", id))
		tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "shop", Group: id})
		before, _ := tc.Cloud.Group(id)
		tc.start()
		tc.awaitRefusal("web", "CannotProvision", id)
		require.NoError(tc.T, tc.reaches("web", tc.nodes...))
		tc.delete("web")
		tc.awaitGone("web")
		after, _ := tc.Cloud.Group(id)
		require.Equal(tc.T, before, after)
	})
}

func TestNodeRulesCoverEveryBackendAndFollowTheTargetRole(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		bare, _ := tc.userGroup("bare")
		edge := tc.Cloud.AddGroup(
			simulator.Group{NetID: tc.Cluster.NetID, Name: "edge", Tags: tc.Cluster.Tags("OscK8sRole/edge", "")},
		).ID
		main := tc.Cloud.AddGroup(
			simulator.Group{
				NetID: tc.Cluster.NetID,
				Name:  "main",
				Tags:  simulator.Tags{"OscK8sMainSG/demo-" + tc.Cluster.UID: "True"},
			},
		).ID
		for _, groups := range [][]string{{bare}, {edge, main}} {
			vm := tc.Cluster.Worker(0)
			vm.GroupIDs = groups
			tc.join(vm)
		}
		homes := func() (ids []string) {
			for id, group := range tc.Cloud.Snapshot().Groups {
				if slices.ContainsFunc(
					group.Inbound,
					func(r simulator.Rule) bool { return r.GroupID == tc.ownGroup("web").ID },
				) {
					ids = append(ids, id)
				}
			}
			return ids
		}
		tc.create("web")
		tc.start()
		tc.awaitServing("web")
		require.ElementsMatch(tc.T, []string{tc.Cluster.Groups.Worker, bare, main}, homes())
		tc.keepsServing(tc.lbu("web"))
		tc.edit("web", annotated("target-role", "edge"))
		tc.Pass(period)
		require.ElementsMatch(tc.T, []string{tc.Cluster.Groups.Node, bare, edge}, homes())
	})
}

func TestRulesOnTheServicesGroupAreComparedWhole(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create("web")
		lbu := tc.inherit("web", outscaleccm.Deployment{Version: outscaleccm.V1})
		tc.Cloud.EditGroup(lbu.GroupIDs[0], func(g *simulator.Group) {
			g.Inbound = slices.Concat(
				simulator.Allow(simulator.UDP, 80, 80, simulator.Anywhere),
				simulator.Allow(simulator.TCP, 80, 90, simulator.Anywhere),
				[]simulator.Rule{simulator.AllowGroup(80, tc.Cluster.Groups.Node)},
			)
		})
		tc.keepsServing(lbu)
		tc.start()
		tc.awaitServing("web")
		require.ElementsMatch(
			tc.T,
			slices.Concat(
				simulator.Allow(simulator.TCP, 80, 80, simulator.Anywhere),
				simulator.Allow(simulator.ICMP, 3, 4, simulator.Anywhere),
			),
			tc.ownGroup("web").Inbound,
		)
	})
}
