package model

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// plantLBU adds an LBU that no Service of the cluster has in its status.
func (w *world) plantLBU(name string, tags simulator.Tags) simulator.LoadBalancer {
	return w.Cloud.AddLoadBalancer(simulator.LoadBalancer{
		Name: name, SubnetID: w.Cluster.Zones[0].Public.ID, Listeners: []simulator.Listener{simulator.TCPListener(6443, 6443)}, Tags: tags,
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
			run(t, realistic(1), func(w *world) {
				w.Cloud.Edit(func(s *simulator.State) {
					s.Subnets[w.Cluster.Zones[0].Public.ID].Tags["OscK8sClusterID/other"] = "shared"
				})
				lbu := w.plantLBU("shop", c.tags(w.Cluster))
				w.create("web", annotated("name", "shop"))
				w.start()
				w.awaitRefusal("web", "CannotProvision", c.says)
				require.Empty(w.T, w.service("web").Status.LoadBalancer.Ingress)
				if c.provable {
					w.edit("web", func(s *v1.Service) { legacy.Publish(s, lbu) })
					w.Pass(3 * period)
				}
				w.delete("web")
				w.awaitGone("web")
				require.Empty(w.T, w.Cloud.Calls().Writes())
			})
		})
	}
}

func TestEachInstanceIsCheckedForOwnership(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		theirs := w.plantLBU("second", simulator.Tags{"OscK8sClusterID/other": "owned"})
		before := w.footprint()
		w.create("web", annotated("instances", "2"), annotated("name", "first,second"))
		w.start()
		w.awaitRefusal("web", "CannotProvision", "LBU second exists")
		require.NoError(w.T, w.reaches("web", w.nodes...))
		require.Equal(w.T, []string{"first eu-west-2a"}, w.placements("web"))
		w.delete("web")
		w.awaitGone("web")
		require.Equal(w.T, before, w.footprint())
		require.Empty(w.T, w.Cloud.Calls().Writes().Where(func(c simulator.Call) bool { return strings.Contains(c.Body, theirs.Name) }))
	})
}

func TestANamesakeInAnotherNamespaceCannotTakeOrDeleteAnLBU(t *testing.T) {
	for name, inherited := range map[string]bool{"ours": false, "v1's": true} {
		t.Run(name, func(t *testing.T) {
			underEachPolicy(t, realistic(1), func(w *world) {
				w.create("web", annotated("name", "shop"))
				if inherited {
					w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "shop"})
				}
				w.start()
				w.awaitServing("web")
				w.keepsServing(w.lbu("web"))
				// Under v1, both Services had the address in their status.
				w.create("other/web", annotated("name", "shop"), ports(8080), func(s *v1.Service) { s.Status = v1.ServiceStatus{LoadBalancer: w.service("web").Status.LoadBalancer} })
				w.awaitRefusal("other/web", "CannotProvision", "LBU shop exists")
				w.delete("other/web")
				w.awaitGone("other/web")
				w.awaitServing("web")
			})
		})
	}
}

func TestAGroupOfTheWantedNameIsTakenOnlyIfItIsThisServices(t *testing.T) {
	for name, c := range map[string]struct {
		group func(*world) simulator.Group
		works bool
	}{
		"another cluster's": {group: func(w *world) simulator.Group {
			return simulator.Group{NetID: w.Cluster.NetID, Description: "web", Tags: simulator.Tags{"OscK8sClusterID/other": "owned"}}
		}},
		"untagged": {group: func(w *world) simulator.Group { return simulator.Group{NetID: w.Cluster.NetID, Description: "web"} }},
		"in another Net": {works: true, group: func(w *world) simulator.Group {
			return simulator.Group{NetID: w.Cloud.AddNet(nil).ID, Description: "web", Tags: w.Cluster.Tags()}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(w *world) {
				group := c.group(w)
				group.Name = "k8s-elb-shop"
				group = w.Cloud.AddGroup(group)
				w.create("web", annotated("name", "shop"))
				w.start()
				if c.works {
					w.awaitServing("web")
				} else {
					w.awaitRefusal("web", "CannotProvision", group.ID)
				}
				w.delete("web")
				w.awaitGone("web")
				after, _ := w.Cloud.Group(group.ID)
				require.Equal(w.T, group, after)
			})
		})
	}
}

func TestTheGroupOfACreationThatV1NeverFinishedIsUsedOrDeleted(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		empty := w.footprint()
		w.create("named", annotated("name", "shop"))
		w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "k8s-elb-shop", Description: "For Service named", Tags: w.Cluster.Tags()})
		untagged := w.create("untagged", func(s *v1.Service) { s.Finalizers = []string{legacy.Finalizer} })
		w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "k8s-elb-" + strings.ReplaceAll(string(untagged.UID), "-", "")})
		w.delete("untagged")
		w.start()
		w.awaitServing("named")
		w.awaitGone("untagged")
		w.delete("named")
		w.awaitGone("named")
		require.Equal(w.T, empty, w.footprint())
	})
}

// userGroup adds a group with the cluster's tag, which makes it no more ours, and returns a check that it is as it was.
func (w *world) userGroup(name string, inbound ...simulator.Rule) (id string, requireIntact func()) {
	group := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: name, Inbound: inbound, Tags: w.Cluster.Tags()})
	return group.ID, func() {
		w.T.Helper()
		now, _ := w.Cloud.Group(group.ID)
		require.Equal(w.T, group, now)
	}
}

func (w *world) admits(name string, client int) bool {
	return w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(client), w.lbu(name).Name, 80).Admitted
}

func TestTheUsersGroupsAreAttachedAndDetachedButNeverChanged(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		ranges := w.Cloud.Ranges()
		office, officeIntact := w.userGroup("office", simulator.Allow(simulator.TCP, 1, 1000, ranges.ClientRange(1))...)
		spare, spareIntact := w.userGroup("spare", simulator.Allow(simulator.UDP, 53, 53, simulator.Anywhere)...)
		empty := w.footprint()
		w.create("web", from(ranges.ClientRange(0)), annotated("security-group", office), annotated("extra-security-groups", spare))
		w.start()
		w.awaitServing("web")
		require.Equal(w.T, []bool{true, false}, []bool{w.admits("web", 1), w.admits("web", 2)})
		require.Len(w.T, w.warnings(), 1)
		require.Contains(w.T, w.events("web", "GroupTooOpen")[0], office)

		w.keepsServing(w.lbu("web"))
		w.edit("web", annotated("security-group", "sg-0badc0de"))
		w.awaitRefusal("web", "CannotProvision", "sg-0badc0de does not exist")
		w.edit("web", annotated("security-group", ""))
		w.Pass(period)
		require.False(w.T, w.admits("web", 1))

		w.Cloud.SetHooks(simulator.Hooks{})
		w.edit("web", annotated("extra-security-groups", "unreadable"))
		w.delete("web")
		w.awaitGone("web")
		officeIntact()
		spareIntact()
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestTakeoverLeavesTheUsersGroupItsRulesAndItsPlace(t *testing.T) {
	underEachPolicy(t, realistic(2), func(w *world) {
		office, _ := w.userGroup("office", simulator.Allow(simulator.TCP, 22, 22, w.Cloud.Ranges().ClientRange(1))...)
		w.create("web", annotated("security-group", office))
		lbu := w.inherit("web", legacy.Deployment{Version: legacy.V1, Group: office})
		before := slices.DeleteFunc(w.footprint(), func(line string) bool { return line == "LBU "+lbu.Name })
		w.keepsServing(lbu)
		w.start()
		w.awaitServing("web")
		require.Equal(w.T, []string{office, w.ownGroup("web").ID}, w.lbu("web").GroupIDs, "v1 manages the first group after a rollback")

		w.edit("web", annotated("security-group", ""))
		w.Pass(period)
		w.awaitServing("web")
		require.Len(w.T, w.lbu("web").GroupIDs, 1)
		w.Cloud.SetHooks(simulator.Hooks{})
		w.delete("web")
		w.awaitGone("web")
		require.Equal(w.T, before, w.footprint())
	})
}

func TestAUsersGroupThatHappensToHaveOurNameIsNotTaken(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		id := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "k8s-elb-shop", Inbound: simulator.Allow(simulator.TCP, 22, 22, simulator.Anywhere)}).ID
		w.create("web", annotated("name", "shop"), annotated("security-group", id))
		w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "shop", Group: id})
		before, _ := w.Cloud.Group(id)
		w.start()
		w.awaitRefusal("web", "CannotProvision", id)
		require.NoError(w.T, w.reaches("web", w.nodes...))
		w.delete("web")
		w.awaitGone("web")
		after, _ := w.Cloud.Group(id)
		require.Equal(w.T, before, after)
	})
}

func TestNodeRulesCoverEveryBackendAndFollowTheTargetRole(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		bare, _ := w.userGroup("bare")
		edge := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "edge", Tags: w.Cluster.Tags("OscK8sRole/edge", "")}).ID
		main := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "main", Tags: simulator.Tags{"OscK8sMainSG/demo-" + w.Cluster.UID: "True"}}).ID
		for _, groups := range [][]string{{bare}, {edge, main}} {
			vm := w.Cluster.Worker(0)
			vm.GroupIDs = groups
			w.join(vm)
		}
		homes := func() (ids []string) {
			for id, group := range w.Cloud.Snapshot().Groups {
				if slices.ContainsFunc(group.Inbound, func(r simulator.Rule) bool { return r.GroupID == w.ownGroup("web").ID }) {
					ids = append(ids, id)
				}
			}
			return ids
		}
		w.create("web")
		w.start()
		w.awaitServing("web")
		require.ElementsMatch(w.T, []string{w.Cluster.Groups.Worker, bare, main}, homes())
		w.keepsServing(w.lbu("web"))
		w.edit("web", annotated("target-role", "edge"))
		w.Pass(period)
		require.ElementsMatch(w.T, []string{w.Cluster.Groups.Node, bare, edge}, homes())
	})
}

func TestRulesOnTheServicesGroupAreComparedWhole(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("web")
		lbu := w.inherit("web", legacy.Deployment{Version: legacy.V1})
		w.Cloud.EditGroup(lbu.GroupIDs[0], func(g *simulator.Group) {
			g.Inbound = slices.Concat(simulator.Allow(simulator.UDP, 80, 80, simulator.Anywhere), simulator.Allow(simulator.TCP, 80, 90, simulator.Anywhere),
				[]simulator.Rule{simulator.AllowGroup(80, w.Cluster.Groups.Node)})
		})
		w.keepsServing(lbu)
		w.start()
		w.awaitServing("web")
		require.ElementsMatch(w.T, slices.Concat(simulator.Allow(simulator.TCP, 80, 80, simulator.Anywhere), simulator.Allow(simulator.ICMP, 3, 4, simulator.Anywhere)),
			w.ownGroup("web").Inbound)
	})
}
