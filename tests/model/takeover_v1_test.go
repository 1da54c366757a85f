package model

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestGroupsThatV1MarkedAreCollectedOnlyIfOursAndUnused(t *testing.T) {
	underEachPolicy(t, realistic(2), func(w *world) {
		marked := func(name string, tags simulator.Tags) string {
			tags["OscK8sToDelete"] = ""
			id := w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: name, Tags: tags}).ID
			w.Cloud.EditGroup(w.Cluster.Groups.Node, func(g *simulator.Group) { g.Inbound = append(g.Inbound, simulator.AllowGroup(31999, id)) })
			return id
		}
		marked("office", w.Cluster.Tags())
		marked("k8s-elb-theirs", simulator.Tags{"OscK8sClusterID/other": "owned"})
		marked("k8s-elb-untagged", simulator.Tags{})
		vm := w.Cluster.Worker(0)
		vm.GroupIDs = []string{marked("k8s-elb-on-a-vm", w.Cluster.Tags())}
		w.Cloud.AddVM(vm)
		w.Cloud.AddGroup(simulator.Group{NetID: w.Cluster.NetID, Name: "k8s-elb-unmarked", Tags: w.Cluster.Tags()})
		w.Cloud.Inject(simulator.Fault{Kind: simulator.Busy, Action: "DeleteSecurityGroup", BodyContains: w.Cloud.AddGroup(
			simulator.Group{NetID: w.Cluster.NetID, Name: "k8s-elb-held", Tags: w.Cluster.Tags("OscK8sToDelete", "")}).ID})
		// A Service made anew under its old LBU name got the old group back, mark and all.
		w.create("web", annotated("name", "shop"))
		w.keepsServing(w.inherit("web", legacy.Deployment{Version: legacy.V1, Name: "shop", Group: marked("k8s-elb-shop", w.Cluster.Tags())}))
		others := func() []string {
			return slices.DeleteFunc(w.footprint(), func(line string) bool { return strings.Contains(line, "k8s-elb-shop") })
		}
		kept := others()
		marked("k8s-elb-gone", w.Cluster.Tags())
		marked("k8s-elb-long-gone", simulator.Tags{"OscK8sClusterID/demo-" + w.Cluster.UID: "owned"})

		w.start()
		w.Pass(10 * period)
		w.awaitServing("web")
		require.Equal(w.T, kept, others())
		if _, marked := w.ownGroup("web").Tags["OscK8sToDelete"]; marked {
			require.Contains(w.T, strings.Join(w.events("web", "PermissionMissing"), " "), "DeleteTags")
		}
	})
}

func TestV1FindsWhatItNeedsAfterARollback(t *testing.T) {
	s := realistic(2)
	s.cluster.Subregions = 2
	underEachPolicy(t, s, func(w *world) {
		digits := func(s *v1.Service) string { return strings.ReplaceAll(string(s.UID), "-", "") }
		plain, pair, old := w.create("shop/plain"), w.create("pair", annotated("instances", "2")), w.create("old")
		w.create("named", annotated("name", strings.Repeat("n", 40)))
		w.inherit("old", legacy.Deployment{Version: legacy.V0})
		w.start()
		w.awaitServing("shop/plain", "pair", "named", "old")
		for service, names := range map[string][]string{
			"shop/plain": {digits(plain)}, "old": {digits(old)}, "named": {strings.Repeat("n", 32)},
			"pair": {digits(pair)[:30] + "-a", digits(pair)[:30] + "-b"},
		} {
			group, _ := w.Cloud.GroupNamed(w.Cluster.NetID, "k8s-elb-"+names[0])
			require.Subset(w.T, group.Tags, w.Cluster.Tags(), service)
			for _, name := range names {
				lbu, _ := w.Cloud.LoadBalancer(name)
				require.Subset(w.T, lbu.Tags, w.Cluster.Tags(), service)
				require.Equal(w.T, []string{group.ID}, lbu.GroupIDs)
				if tag, ok := lbu.Tags["OscK8sService"]; ok || service != "old" {
					require.Equal(w.T, splitName(service).Name, tag)
				}
			}
			require.Equal(w.T, []string{legacy.Finalizer}, w.service(service).Finalizers)
		}
	})
}

func TestWithV1sActionsAllThatV1DidWorksAndAMissingActionIsNamedOnce(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.Cloud.AllowOnly(legacy.V1Policy...)
		empty, names := w.footprint(), []string{"a", "b", "new"}
		for _, name := range names[:2] {
			w.create(name)
			w.inherit(name, legacy.Deployment{Version: legacy.V1})
		}
		w.Cloud.AddPublicIP(simulator.Tags{"OscK8sIPPool": "front"})
		w.create("new", annotated("ip-pool", "front"), annotated("additional-resource-tags", "team=web"), annotated("ssl-cert", certificateORN+"one"))
		w.start()
		w.awaitServing(names...)
		w.leave(w.nodes[0])
		w.join(w.Cluster.Worker(0))
		for _, name := range names {
			w.edit(name, ports(443), annotated("ssl-cert", certificateORN+"two"), annotated("proxy-protocol", "*"), annotated("connection-idle-timeout", "90"),
				annotated("access-log-enabled", "true"), annotated("access-log-oos-bucket-name", "logs"))
		}
		w.Pass(time.Hour)
		w.awaitServing(names...)
		require.Equal(w.T, "logs", w.lbu("a").AccessLog.Bucket)
		said := w.warnings()
		require.Len(w.T, slices.DeleteFunc(slices.Clone(said), func(s string) bool { return !strings.Contains(s, "CreateLoadBalancerTags") }), 1)
		for _, warning := range said {
			require.Contains(w.T, warning, "PermissionMissing: ")
		}

		w.edit("new", annotated("additional-resource-tags", "team=shop"))
		w.awaitRefusal("new", "SyncLoadBalancerFailed", "CreateLoadBalancerTags")
		w.join(w.Cluster.Worker(0))
		w.Within(ample, func() error { return errors.Join(w.reaches("new", w.nodes...), w.reaches("a", w.nodes...)) })
		w.Cloud.AllowOnly(slices.Concat(legacy.V1Policy, []string{"CreateLoadBalancerTags"})...)
		w.Pass(time.Hour)
		w.awaitServing(names...)
		require.Equal(w.T, "shop", w.lbu("new").Tags["team"])
		require.Contains(w.T, w.lbu("a").Tags, "OscK8sServiceID")
		for _, name := range names {
			w.delete(name)
			w.awaitGone(name)
		}
		require.Equal(w.T, empty, w.footprint())
	})
}
