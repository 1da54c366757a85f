package model

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/tests/inproc"
	"github.com/osc-ccm/osc-ccm/tests/legacy"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// The tags are read by later versions, so a change to any value here needs a way to read the old one.
func TestTheTagsStoredOnAnLBUKeepTheirFormat(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.options.Tags = cluster.Tags{"team": "platform", "site": "paris"}
		ip := w.Cloud.AddPublicIP(nil)
		web := w.create("shop/web", annotated("ip-id", ip.ID), annotated("additional-resource-tags", "team=web,OscK8sService=other,OscK8sClusterID/other=owned"))
		old := w.create("old", annotated("connection-idle-timeout", "90"))
		w.inherit("old", legacy.Deployment{Version: legacy.V0})
		w.start()
		w.awaitServing("shop/web", "old")
		require.Equal(w.T, w.Cluster.Tags(
			"OscK8sService", "web", "OscK8sNamespace", "shop", "OscK8sServiceID", string(web.UID),
			"team", "web", "site", "paris", "OscK8sManagedTags", "a1b52 eef08", "OscK8sPinnedIP", ip.Address.String(),
		), w.lbu("shop/web").Tags)
		require.Equal(w.T, w.Cluster.Tags(
			"OscK8sService", "old", "OscK8sNamespace", "default", "OscK8sServiceID", string(old.UID), "kubernetes.io/service-name", "default/old",
			"team", "platform", "site", "paris", "OscK8sManagedTags", "a1b52 eef08", "OscK8sAdoptedWith", "8d99e57fb7bb",
		), w.lbu("old").Tags)
		require.Equal(w.T, w.Cluster.Tags("OscK8sServiceID", string(old.UID)), w.ownGroup("old").Tags)
	})
}

func TestOnlyTagsThatTheServiceSetAreRemoved(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("web")
		w.start()
		w.awaitServing("web")
		w.Cloud.EditLoadBalancer(w.lbu("web").Name, func(l *simulator.LoadBalancer) { l.Tags["billing"] = "by hand" })
		before := w.lbu("web").Tags
		w.edit("web", annotated("additional-resource-tags", "team=web,tier=front"))
		w.Pass(period)
		require.Subset(w.T, w.lbu("web").Tags, simulator.Tags{"team": "web", "tier": "front", "billing": "by hand"})
		w.Kill()
		w.edit("web", annotated("additional-resource-tags", ""))
		w.start()
		w.Pass(period)
		require.Equal(w.T, before, w.lbu("web").Tags)
	})
}

func TestSettingsAreWrittenOnceWhateverIsLeftUnset(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.create("web", annotated("healthcheck-port", "9000"), annotated("healthcheck-path", "/up"), annotated("connection-draining-enabled", "true"),
			annotated("access-log-enabled", "true"), annotated("access-log-oos-bucket-name", "logs"))
		w.create("off", annotated("connection-draining-timeout", "30"), annotated("access-log-emit-interval", "5"))
		w.start()
		w.awaitServing("web", "off")
		w.start()
		w.requireQuiet(20 * period)
	})
}

func TestAnEditThatTheCloudCannotApplyKeepsTheLBUServing(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		empty := w.footprint()
		w.create("web", annotated("name", "shop"))
		w.start()
		w.awaitServing("web")
		w.keepsServing(w.lbu("web"))
		for suffix, value := range map[string]string{"name": "store", "internal": "true", "subnet-id": w.Cluster.Zones[0].Workers.ID} {
			w.edit("web", annotated(suffix, value))
			w.awaitRefusal("web", "EditNotApplied", map[bool]string{true: "internal", false: value}[suffix == "internal"])
		}
		w.start()
		w.edit("web", ports(80, 443))
		w.Within(ample, func() error { return w.reaches("web", w.nodes...) })
		require.Equal(w.T, []string{"shop eu-west-2a"}, w.placements("web"))
		w.Cloud.SetHooks(simulator.Hooks{})
		w.delete("web")
		w.awaitGone("web")
		require.Equal(w.T, empty, w.footprint())
	})
}

func TestAMistypedCertificateClosesNoPort(t *testing.T) {
	for name, first := range map[string]string{"on a plain listener": "", "on a TLS listener": certificateORN + "old"} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(w *world) {
				w.create("web", ports(443), annotated("ssl-cert", first), annotated("proxy-protocol", "*"))
				w.start()
				w.awaitServing("web")
				before := w.lbu("web")
				w.keepsServing(before)
				w.edit("web", annotated("ssl-cert", "orn:ows:idauth::012345678910:sever-certificate/new"))
				w.awaitRefusal("web", "SyncLoadBalancerFailed", "sever-certificate/new")
				require.Equal(w.T, before.Listeners, w.lbu("web").Listeners)

				w.Cloud.SetHooks(simulator.Hooks{})
				w.edit("web", annotated("ssl-cert", certificateORN+"new"))
				w.Pass(period)
				w.awaitServing("web")
				port := before.Listeners[0].BackendPort
				require.Equal(w.T, []simulator.Listener{{Port: 443, Protocol: "SSL", BackendPort: port, BackendProtocol: "TCP", CertificateID: certificateORN + "new"}}, w.lbu("web").Listeners)
				require.True(w.T, w.lbu("web").ProxyProtocol(port))
			})
		})
	}
}

func TestASelectorThatMatchesNoNodeLinksNoVM(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		w.Cloud.AddVM(w.Cluster.Worker(0))
		w.create("web", annotated("target-node-labels", "pool=edge"))
		w.start()
		w.Pass(3 * period)
		require.Empty(w.T, w.lbu("web").Backends)
	})
}

func TestAnInvalidServiceKeepsItsLBUAndItsBackendsAndCanBeDeleted(t *testing.T) {
	for says, spoil := range map[string]serviceEdit{
		`"many" is not a whole`:   annotated("instances", "many"),
		`"sg_1" is not a`:         annotated("security-group", "sg_1"),
		"names too few LBUs":      annotated("instances", "2"),
		`"ture" is not a boolean`: annotated("internal", "ture"),
	} {
		t.Run(says, func(t *testing.T) {
			underEachPolicy(t, realistic(1), func(w *world) {
				empty := w.footprint()
				w.create("ours", annotated("name", "ours"))
				w.start()
				w.awaitServing("ours")
				w.Kill()
				w.create("inherited", annotated("name", "inherited"))
				w.inherit("inherited", legacy.Deployment{Version: legacy.V1, Name: "inherited"})
				w.create("never", annotated("name", "never"))
				names := []string{"ours", "inherited", "never"}
				for _, name := range names {
					w.edit(name, spoil, annotated("connection-idle-timeout", "90"))
				}
				w.Cloud.ResetCalls()
				w.start()
				for _, name := range names {
					w.awaitRefusal(name, "InvalidService", says)
				}
				require.Empty(w.T, w.Cloud.Calls().Of("CreateLoadBalancer", "DeleteLoadBalancer", "DeleteLoadBalancerListeners"))
				require.Equal(w.T, 90, w.lbu("ours").IdleTimeout, "a bad value freezes only its own setting")

				vm := w.Cluster.Worker(0)
				vm.GroupIDs = []string{w.Cluster.Groups.ControlPlane}
				w.join(vm)
				w.leave(w.nodes[0])
				w.Pass(2 * period)
				for _, name := range names[:2] {
					require.Equal(w.T, w.nodes, w.Cloud.ClientToLoadBalancer(w.Cloud.Ranges().Client(0), name, 80).VMs)
				}
				for _, name := range names {
					w.delete(name)
					w.awaitGone(name)
				}
				require.Equal(w.T, empty, w.footprint())
			})
		})
	}
}

func TestAnUnreadableSelectorLetsNoOtherNodeIn(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		edge := w.join(w.Cluster.Worker(0), inproc.Labelled("pool", "edge"))
		w.create("web", annotated("target-node-labels", "pool=edge"))
		w.start()
		w.Within(ample, func() error { return w.reaches("web", edge) })
		w.edit("web", annotated("target-node-labels", "pool in (edge)"))
		w.awaitRefusal("web", "InvalidService", "target-node-labels")
		require.NoError(w.T, w.reaches("web", edge))
		w.start()
		w.Pass(3 * period)
		require.NoError(w.T, w.reaches("web", edge))
	})
}
