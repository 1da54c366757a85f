package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// The tags are read by later versions, so a change to any value here needs a way to read the old one.
func TestTheTagsStoredOnAnLBUKeepTheirFormat(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.options.Tags = cluster.Tags{"team": "platform", "site": "paris"}
		ip := tc.Cloud.AddPublicIP(nil)
		web := tc.create(
			"shop/web",
			annotated("ip-id", ip.ID),
			annotated("additional-resource-tags", "team=web,OscK8sService=other,OscK8sClusterID/other=owned"),
		)
		old := tc.create("old", annotated("connection-idle-timeout", "90"))
		tc.inherit("old", outscaleccm.Deployment{Version: outscaleccm.V0})
		tc.start()
		tc.awaitServing("shop/web", "old")
		require.Equal(tc.T, tc.Cluster.Tags(
			"OscK8sService", "web", "OscK8sNamespace", "shop", "OscK8sServiceID", string(web.UID),
			"team", "web", "site", "paris", "OscK8sManagedTags", "a1b52 eef08", "OscK8sPinnedIP", ip.Address.String(),
		), tc.lbu("shop/web").Tags)
		require.Equal(tc.T, tc.Cluster.Tags(
			"OscK8sService",
			"old",
			"OscK8sNamespace",
			"default",
			"OscK8sServiceID",
			string(old.UID),
			"kubernetes.io/service-name",
			"default/old",
			"team",
			"platform",
			"site",
			"paris",
			"OscK8sManagedTags",
			"a1b52 eef08",
			"OscK8sAdoptedWith",
			"8d99e57fb7bb",
		), tc.lbu("old").Tags)
		require.Equal(tc.T, tc.Cluster.Tags("OscK8sServiceID", string(old.UID)), tc.ownGroup("old").Tags)
	})
}

func TestOnlyTagsThatTheServiceSetAreRemoved(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create("web")
		tc.start()
		tc.awaitServing("web")
		tc.Cloud.EditLoadBalancer(tc.lbu("web").Name, func(l *simulator.LoadBalancer) { l.Tags["billing"] = "by hand" })
		before := tc.lbu("web").Tags
		tc.edit("web", annotated("additional-resource-tags", "team=web,tier=front"))
		tc.Pass(period)
		require.Subset(tc.T, tc.lbu("web").Tags, simulator.Tags{"team": "web", "tier": "front", "billing": "by hand"})
		tc.Kill()
		tc.edit("web", annotated("additional-resource-tags", ""))
		tc.start()
		tc.Pass(period)
		require.Equal(tc.T, before, tc.lbu("web").Tags)
	})
}

func TestSettingsAreWrittenOnceWhateverIsLeftUnset(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.create(
			"web",
			annotated("healthcheck-port", "9000"),
			annotated("healthcheck-path", "/up"),
			annotated("connection-draining-enabled", "true"),
			annotated("access-log-enabled", "true"),
			annotated("access-log-oos-bucket-name", "logs"),
		)
		tc.create("off", annotated("connection-draining-timeout", "30"), annotated("access-log-emit-interval", "5"))
		tc.start()
		tc.awaitServing("web", "off")
		tc.start()
		tc.requireQuiet(20 * period)
	})
}

func TestAnEditThatTheCloudCannotApplyKeepsTheLBUServing(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		empty := tc.footprint()
		tc.create("web", annotated("name", "shop"))
		tc.start()
		tc.awaitServing("web")
		tc.keepsServing(tc.lbu("web"))
		tc.edit("web", annotated("name", "store"))
		tc.awaitRefusal("web", "EditNotApplied", "store")
		tc.start()
		tc.edit("web", ports(80, 443))
		tc.Within(ample, func() error { return tc.reaches("web", tc.nodes...) })
		require.Equal(tc.T, []string{"shop eu-west-2a"}, tc.placements("web"))
		tc.Cloud.SetHooks(simulator.Hooks{})
		tc.delete("web")
		tc.awaitGone("web")
		require.Equal(tc.T, empty, tc.footprint())
	})
}

func TestAMistypedCertificateClosesOnlyAPlainPort(t *testing.T) {
	for name, first := range map[string]string{"on a plain listener": "", "on a TLS listener": certificateORN + "old"} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.create("web", ports(443), annotated("ssl-cert", first), annotated("proxy-protocol", "*"))
				tc.start()
				tc.awaitServing("web")
				before := tc.lbu("web")
				stay := []simulator.Listener{}
				if first != "" {
					tc.keepsServing(before)
					stay = before.Listeners
				}
				tc.edit("web", annotated("ssl-cert", "orn:ows:idauth::012345678910:sever-certificate/new"))
				tc.awaitRefusal("web", "SyncLoadBalancerFailed", "sever-certificate/new")
				require.Equal(tc.T, stay, tc.lbu("web").Listeners)

				tc.Cloud.SetHooks(simulator.Hooks{})
				tc.edit("web", annotated("ssl-cert", certificateORN+"new"))
				tc.Pass(period)
				tc.awaitServing("web")
				port := before.Listeners[0].BackendPort
				require.Equal(
					tc.T,
					[]simulator.Listener{
						{
							Port:            443,
							Protocol:        "SSL",
							BackendPort:     port,
							BackendProtocol: "TCP",
							CertificateID:   certificateORN + "new",
						},
					},
					tc.lbu("web").Listeners,
				)
				require.True(tc.T, tc.lbu("web").ProxyProtocol(port))
			})
		})
	}
}

func TestAnInvalidServiceKeepsItsLBUAndItsBackendsAndCanBeDeleted(t *testing.T) {
	skipIfShort(t)
	for says, spoil := range map[string]serviceEdit{
		`"many" is not a whole`:   annotated("instances", "many"),
		`"sg_1" is not a`:         annotated("security-group", "sg_1"),
		"names too few LBUs":      annotated("instances", "2"),
		`"ture" is not a boolean`: annotated("internal", "ture"),
	} {
		t.Run(says, func(t *testing.T) {
			underEachPolicy(t, realistic(1), func(tc *testCluster) {
				empty := tc.footprint()
				tc.create("ours", annotated("name", "ours"))
				tc.start()
				tc.awaitServing("ours")
				tc.Kill()
				tc.create("inherited", annotated("name", "inherited"))
				tc.inherit("inherited", outscaleccm.Deployment{Version: outscaleccm.V1, Name: "inherited"})
				tc.create("never", annotated("name", "never"))
				names := []string{"ours", "inherited", "never"}
				for _, name := range names {
					tc.edit(name, spoil, annotated("connection-idle-timeout", "90"))
				}
				tc.Cloud.ResetCalls()
				tc.start()
				for _, name := range names {
					tc.awaitRefusal(name, "InvalidService", says)
				}
				require.Empty(
					tc.T,
					tc.Cloud.Calls().Of("CreateLoadBalancer", "DeleteLoadBalancer", "DeleteLoadBalancerListeners"),
				)
				require.Equal(tc.T, 90, tc.lbu("ours").IdleTimeout, "a bad value freezes only its own setting")

				vm := tc.Cluster.Worker(0)
				vm.GroupIDs = []string{tc.Cluster.Groups.ControlPlane}
				tc.join(vm)
				tc.leave(tc.nodes[0])
				tc.Pass(2 * period)
				for _, name := range names[:2] {
					require.Equal(
						tc.T,
						tc.nodes,
						tc.Cloud.ClientToLoadBalancer(tc.Cloud.Ranges().Client(0), name, 80).VMs,
					)
				}
				for _, name := range names {
					tc.delete(name)
					tc.awaitGone(name)
				}
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func TestAnUnreadableSelectorLetsNoOtherNodeIn(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		edge := tc.join(tc.Cluster.Worker(0), inproc.Labelled("pool", "edge"))
		tc.create("web", annotated("target-node-labels", "pool=edge"))
		tc.start()
		tc.Within(ample, func() error { return tc.reaches("web", edge) })
		tc.edit("web", annotated("target-node-labels", "pool in (edge)"))
		tc.awaitRefusal("web", "InvalidService", "target-node-labels")
		require.NoError(tc.T, tc.reaches("web", edge))
		tc.start()
		tc.Pass(3 * period)
		require.NoError(tc.T, tc.reaches("web", edge))
	})
}
