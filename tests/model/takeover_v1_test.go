package model

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestGroupsThatV1MarkedAreCollectedOnlyIfOursAndUnused(t *testing.T) {
	underEachPolicy(t, realistic(2), func(tc *testCluster) {
		marked := func(name string, tags simulator.Tags) string {
			tags["OscK8sToDelete"] = ""
			id := tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: name, Tags: tags}).ID
			tc.Cloud.EditGroup(
				tc.Cluster.Groups.Node,
				func(g *simulator.Group) { g.Inbound = append(g.Inbound, simulator.AllowGroup(31999, id)) },
			)
			return id
		}
		marked("office", tc.Cluster.Tags())
		marked("k8s-elb-theirs", simulator.Tags{"OscK8sClusterID/other": "owned"})
		marked("k8s-elb-untagged", simulator.Tags{})
		vm := tc.Cluster.Worker(0)
		vm.GroupIDs = []string{marked("k8s-elb-on-a-vm", tc.Cluster.Tags())}
		tc.Cloud.AddVM(vm)
		tc.Cloud.AddGroup(simulator.Group{NetID: tc.Cluster.NetID, Name: "k8s-elb-unmarked", Tags: tc.Cluster.Tags()})
		tc.Cloud.Inject(
			simulator.Fault{Kind: simulator.Busy, Action: "DeleteSecurityGroup", BodyContains: tc.Cloud.AddGroup(
				simulator.Group{
					NetID: tc.Cluster.NetID,
					Name:  "k8s-elb-held",
					Tags:  tc.Cluster.Tags("OscK8sToDelete", ""),
				},
			).ID},
		)
		// A Service made anew under its old LBU name got the old group back, mark and all.
		tc.create("web", annotated("name", "shop"))
		tc.keepsServing(
			tc.inherit(
				"web",
				outscaleccm.Deployment{
					Version: outscaleccm.V1,
					Name:    "shop",
					Group:   marked("k8s-elb-shop", tc.Cluster.Tags()),
				},
			),
		)
		others := func() []string {
			return slices.DeleteFunc(
				tc.footprint(),
				func(line string) bool { return strings.Contains(line, "k8s-elb-shop") },
			)
		}
		kept := others()
		marked("k8s-elb-gone", tc.Cluster.Tags())
		marked("k8s-elb-long-gone", simulator.Tags{"OscK8sClusterID/demo-" + tc.Cluster.UID: "owned"})

		tc.start()
		tc.Pass(10 * period)
		tc.awaitServing("web")
		require.Equal(tc.T, kept, others())
		if _, marked := tc.ownGroup("web").Tags["OscK8sToDelete"]; marked {
			require.Contains(tc.T, strings.Join(tc.events("web", "PermissionMissing"), " "), "DeleteTags")
		}
	})
}

func TestV1FindsWhatItNeedsAfterARollback(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 2
	underEachPolicy(t, s, func(tc *testCluster) {
		digits := func(s *v1.Service) string { return strings.ReplaceAll(string(s.UID), "-", "") }
		plain, pair, old := tc.create("shop/plain"), tc.create("pair", annotated("instances", "2")), tc.create("old")
		tc.create("named", annotated("name", strings.Repeat("n", 40)))
		tc.inherit("old", outscaleccm.Deployment{Version: outscaleccm.V0})
		tc.start()
		tc.awaitServing("shop/plain", "pair", "named", "old")
		for service, names := range map[string][]string{
			"shop/plain": {digits(plain)}, "old": {digits(old)}, "named": {strings.Repeat("n", 32)},
			"pair": {digits(pair)[:30] + "-a", digits(pair)[:30] + "-b"},
		} {
			group, _ := tc.Cloud.GroupNamed(tc.Cluster.NetID, "k8s-elb-"+names[0])
			require.Subset(tc.T, group.Tags, tc.Cluster.Tags(), service)
			for _, name := range names {
				lbu, _ := tc.Cloud.LoadBalancer(name)
				require.Subset(tc.T, lbu.Tags, tc.Cluster.Tags(), service)
				require.Equal(tc.T, []string{group.ID}, lbu.GroupIDs)
				if tag, ok := lbu.Tags["OscK8sService"]; ok || service != "old" {
					require.Equal(tc.T, splitName(service).Name, tag)
				}
			}
			require.Equal(tc.T, []string{outscaleccm.Finalizer}, tc.service(service).Finalizers)
		}
	})
}

func TestWithV1sActionsAllThatV1DidWorksAndAMissingActionIsNamedOnce(t *testing.T) {
	skipIfShort(t)
	run(t, realistic(2), func(tc *testCluster) {
		tc.Cloud.AllowOnly(outscaleccm.V1Policy...)
		empty, names := tc.footprint(), []string{"a", "b", "new"}
		for _, name := range names[:2] {
			tc.create(name)
			tc.inherit(name, outscaleccm.Deployment{Version: outscaleccm.V1})
		}
		tc.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})
		tc.create(
			"new",
			annotated("ip-pool", "front"),
			annotated("additional-resource-tags", "team=web"),
			annotated("ssl-cert", certificateORN+"one"),
		)
		tc.start()
		tc.awaitServing(names...)
		tc.leave(tc.nodes[0])
		tc.join(tc.Cluster.Worker(0))
		for _, name := range names {
			tc.edit(
				name,
				ports(443),
				annotated("ssl-cert", certificateORN+"two"),
				annotated("proxy-protocol", "*"),
				annotated("connection-idle-timeout", "90"),
				annotated("access-log-enabled", "true"),
				annotated("access-log-oos-bucket-name", "logs"),
			)
		}
		tc.Pass(time.Hour)
		tc.awaitServing(names...)
		require.Equal(tc.T, "logs", tc.lbu("a").AccessLog.Bucket)
		said := tc.warnings()
		require.Len(
			tc.T,
			slices.DeleteFunc(
				slices.Clone(said),
				func(s string) bool { return !strings.Contains(s, "CreateLoadBalancerTags") },
			),
			1,
		)
		for _, warning := range said {
			require.Contains(tc.T, warning, "PermissionMissing: ")
		}

		tc.edit("new", annotated("additional-resource-tags", "team=shop"))
		tc.awaitRefusal("new", "SyncLoadBalancerFailed", "CreateLoadBalancerTags")
		tc.join(tc.Cluster.Worker(0))
		tc.Within(
			ample,
			func() error { return errors.Join(tc.reaches("new", tc.nodes...), tc.reaches("a", tc.nodes...)) },
		)
		tc.Cloud.AllowOnly(slices.Concat(outscaleccm.V1Policy, []string{"CreateLoadBalancerTags"})...)
		tc.Pass(time.Hour)
		tc.awaitServing(names...)
		require.Equal(tc.T, "shop", tc.lbu("new").Tags["team"])
		require.Contains(tc.T, tc.lbu("a").Tags, "OscK8sServiceID")
		for _, name := range names {
			tc.delete(name)
			tc.awaitGone(name)
		}
		require.Equal(tc.T, empty, tc.footprint())
	})
}
