package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var retained = annotated("deletion-policy", "retain")

func TestARetainedLBUIsClosedAndComesBackWithItsAddress(t *testing.T) {
	for name, back := range map[string]func(tc *testCluster, lbu string) string{
		"under its name": func(tc *testCluster, _ string) string { return tc.create("web").Name },
		"by adoption":    func(tc *testCluster, lbu string) string { return tc.create("renamed", annotated("adopt", lbu)).Name },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(tc *testCluster) {
				empty := tc.footprint()
				lbuName, _ := tc.serveWeb(retained, annotated("proxy-protocol", "*"))
				before := tc.lbu("web")
				tc.delete("web")
				tc.awaitGone("web")
				tc.start()
				tc.requireQuiet(5 * period)
				closed, _ := tc.Cloud.LoadBalancer(lbuName)
				require.Empty(tc.T, closed.Listeners)
				require.Len(tc.T, tc.dryRun().Retained, 1)
				require.Empty(tc.T, tc.dryRun().Orphans)

				tc.create("other/web", annotated("adopt", lbuName))
				tc.awaitRefusal("other/web", "CannotProvision", "namespace")
				service := back(tc, lbuName)
				tc.awaitServing(service)
				now := tc.lbu(service)
				require.Equal(tc.T, fmt.Sprint(before.DNSName, before.PublicIP), fmt.Sprint(now.DNSName, now.PublicIP))
				require.False(tc.T, now.ProxyProtocol(now.Listeners[0].BackendPort))

				tc.delete(service)
				tc.awaitGone(service)
				tc.Pass(3 * period)
				require.Equal(tc.T, empty, tc.footprint())
			})
		})
	}
}

func TestAnUnreadablePolicyRetains(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.edit("web", annotated("deletion-policy", "retian"))
		tc.delete("web")
		tc.awaitGone("web")
		require.Len(tc.T, tc.dryRun().Retained, 1)
	})
}

func TestAnAdoptionWaitsForTheReleaseAndFollowsItWithinSeconds(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb(retained)
		tc.create("next", annotated("adopt", name))
		tc.awaitRefusal("next", "CannotProvision", "still in use")
		tc.delete("web")
		tc.awaitGone("web")
		tc.Within(15*time.Second, func() error { return tc.isInSync("next") })
		require.Equal(tc.T, name, tc.lbu("next").Name)
	})
}

func TestARestoredServiceTakesBackItsOrphan(t *testing.T) {
	run(t, realistic(2), func(tc *testCluster) {
		name, _ := tc.serveWeb(annotated("name", "shop"))
		tc.Kill()
		tc.abandon("web")
		tc.create("web", annotated("name", "shop"))
		tc.start()
		tc.awaitServing("web")
		require.Equal(tc.T, name, tc.lbu("web").Name)
		require.Len(tc.T, tc.Cloud.Calls().Of("CreateLoadBalancer"), 1)
		require.Len(tc.T, tc.events("web", "LoadBalancerAdopted"), 1)
	})
}

// TestKeepingSharingAndRenewingSurviveACrashAtEveryWrite compares the end of each cut run with a cloud that is as it
// began.
func TestKeepingSharingAndRenewingSurviveACrashAtEveryWrite(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, applied := range []bool{false, true} {
		for write, cut := 0, true; cut; write++ {
			run(t, realistic(1), func(tc *testCluster) {
				empty := tc.footprint()
				tc.options.SecretNamespaces = []string{"default"}
				tc.setSecret("tls", testcerts.Options{})
				died := tc.dieAtWrite(write, applied)
				tc.start()
				restarted := false
				then := func(names ...string) {
					tc.Pass(2 * period)
					if died.Load() && !restarted {
						restarted = true
						tc.start()
						tc.Pass(3 * period)
					}
					tc.awaitServing(names...)
				}
				tc.create("web", retained)
				tc.create("a", shared, annotated("ssl-secret", "tls"))
				tc.create(
					"b",
					shared,
					ports(81),
					annotated("backend-protocol", "http"),
					annotated("sticky-cookie-seconds", "60"),
				)
				then("web", "a", "b")
				address := tc.lbu("web").DNSName
				tc.delete("web")
				tc.delete("b")
				tc.setSecret("tls", testcerts.Options{Name: "renewed.invalid"})
				then("a")
				tc.awaitGone("web")
				tc.create("web")
				then("web", "a")
				require.Equal(tc.T, address, tc.lbu("web").DNSName)
				tc.delete("web")
				tc.delete("a")
				then()
				require.Equal(tc.T, empty, tc.footprint(), "cut at write %d", write)
				require.Empty(tc.T, tc.Cloud.Snapshot().Certificates, "cut at write %d", write)
				cut = died.Load() && !tc.T.Failed()
			})
		}
	}
}

func TestAPolicyThatForbidsATakeBackLeavesAnOrphanAndNoServiceWithoutAnLBU(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.deny("CreateLoadBalancerTags")
		orphan, _ := tc.serveWeb()
		tc.Kill()
		tc.abandon("web")
		tc.create("web")
		tc.start()
		tc.awaitServing("web")
		require.NotEqual(tc.T, orphan, tc.lbu("web").Name)
		require.Contains(tc.T, tc.events("web", "PermissionMissing")[0], "take over LBU "+orphan)
	})
}

func TestAMisspeltPolicyKeyRetains(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb()
		tc.edit("web", annotated("deletion-polcy", "retain"))
		tc.delete("web")
		tc.awaitGone("web")
		require.Len(tc.T, tc.dryRun().Retained, 1)
	})
}

func TestAStoppedOldBackendDoesNotHideARetainedLBU(t *testing.T) {
	for name, kind := range map[string]serviceEdit{"its own": ports(80), "shared": shared} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.serveWeb(retained, kind)
				before := tc.lbu("web")
				tc.delete("web")
				tc.awaitGone("web")
				tc.Cloud.StopVM(tc.nodes[0])
				tc.DeleteNode(tc.nodes[0])
				tc.Cloud.EditLoadBalancer(before.Name, func(l *simulator.LoadBalancer) { l.Backends = before.Backends })
				tc.nodes = nil
				tc.join(tc.Cluster.Worker(0))
				tc.start()
				require.Len(tc.T, tc.dryRun().Retained, 1)

				tc.create("web", kind)
				tc.awaitServing("web")
				require.Equal(tc.T, before.DNSName, tc.lbu("web").DNSName)
			})
		})
	}
}

func TestOnlyOneOfTwoServicesAdoptsAnLBU(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb(retained)
		tc.delete("web")
		tc.awaitGone("web")
		tc.Kill()
		tc.create("a", annotated("adopt", name))
		tc.create("b", annotated("adopt", name))
		tc.start()
		tc.Pass(3 * period)
		require.Len(tc.T, append(tc.events("a", "LoadBalancerAdopted"), tc.events("b", "LoadBalancerAdopted")...), 1)
		require.Len(tc.T, tc.served([]string{"a", "b"}), 1)
	})
}

func TestARestoredServiceGetsTheLBUThatItHadAdopted(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		name, _ := tc.serveWeb(retained)
		tc.delete("web")
		tc.create("next", annotated("adopt", name))
		tc.awaitServing("next")
		tc.Kill()
		tc.abandon("next")
		tc.create("next", annotated("adopt", name))
		tc.start()
		tc.awaitServing("next")
		require.Equal(tc.T, name, tc.lbu("next").Name)
	})
}

func TestAStatusKeepsNoAddressThatIsDeadOrAnothers(t *testing.T) {
	run(t, realistic(1), func(tc *testCluster) {
		tc.serveWeb(func(s *v1.Service) { s.Finalizers = []string{"example.com/slow"} })
		tc.create("copy", annotated("subnet-id", "subnet-00000000"))
		address := tc.service("web").Status.LoadBalancer
		tc.edit("copy", func(s *v1.Service) { s.Status.LoadBalancer = address })
		tc.Pass(period)
		require.Empty(tc.T, tc.service("copy").Status.LoadBalancer.Ingress)

		tc.delete("web")
		tc.Pass(2 * period)
		require.Equal(tc.T, []string{"example.com/slow"}, tc.service("web").Finalizers)
		require.Empty(tc.T, tc.service("web").Status.LoadBalancer.Ingress)
	})
}

func TestAnUnknownKeyWithTheValueRetainRetains(t *testing.T) {
	for _, key := range []string{"delete-policy", "deletion-policies", "deletionPolicy", "deletion"} {
		t.Run(key, func(t *testing.T) {
			run(t, realistic(1), func(tc *testCluster) {
				tc.serveWeb()
				tc.edit("web", annotated(key, "retain"))
				tc.Pass(period)
				said := tc.says("web")
				tc.delete("web")
				tc.awaitGone("web")
				require.Equal(tc.T, 0, len(tc.Cloud.Calls().Of("DeleteLoadBalancer")), said)
			})
		})
	}
}

func TestOnlyOneOfTwoServicesAdoptsAnLBUWhileReadsLag(t *testing.T) {
	run(t, lagging(20*time.Second), func(tc *testCluster) {
		lbu, _ := tc.serveWeb(retained)
		tc.delete("web")
		tc.awaitGone("web")
		tc.Pass(period)
		tc.create("a", annotated("adopt", lbu))
		tc.Pass(2 * time.Second)
		tc.Kill()
		tc.create("b", annotated("adopt", lbu))
		tc.start()
		tc.Pass(5 * period)
		_, errA := tc.lbus("a")
		_, errB := tc.lbus("b")
		require.True(tc.T, (errA == nil) != (errB == nil), "%s %s", tc.says("a"), tc.says("b"))
	})
}
