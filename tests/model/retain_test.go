package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/testcerts"
)

var retained = annotated("deletion-policy", "retain")

func TestARetainedLBUIsClosedAndComesBackWithItsAddress(t *testing.T) {
	for name, back := range map[string]func(w *world, lbu string) string{
		"under its name": func(w *world, _ string) string { return w.create("web").Name },
		"by adoption":    func(w *world, lbu string) string { return w.create("renamed", annotated("adopt", lbu)).Name },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, realistic(2), func(w *world) {
				empty := w.footprint()
				lbuName, _ := w.serveWeb(retained, annotated("proxy-protocol", "*"))
				before := w.lbu("web")
				w.delete("web")
				w.awaitGone("web")
				w.start()
				w.requireQuiet(5 * period)
				closed, _ := w.Cloud.LoadBalancer(lbuName)
				require.Empty(w.T, closed.Listeners)
				require.Len(w.T, w.dryRun().Retained, 1)
				require.Empty(w.T, w.dryRun().Orphans)

				w.create("other/web", annotated("adopt", lbuName))
				w.awaitRefusal("other/web", "CannotProvision", "namespace")
				service := back(w, lbuName)
				w.awaitServing(service)
				now := w.lbu(service)
				require.Equal(w.T, fmt.Sprint(before.DNSName, before.PublicIP), fmt.Sprint(now.DNSName, now.PublicIP))
				require.False(w.T, now.ProxyProtocol(now.Listeners[0].BackendPort))

				w.delete(service)
				w.awaitGone(service)
				w.Pass(3 * period)
				require.Equal(w.T, empty, w.footprint())
			})
		})
	}
}

func TestAnUnreadablePolicyRetains(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.serveWeb()
		w.edit("web", annotated("deletion-policy", "retian"))
		w.delete("web")
		w.awaitGone("web")
		require.Len(w.T, w.dryRun().Retained, 1)
	})
}

func TestAnAdoptionWaitsForTheReleaseAndFollowsItWithinSeconds(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb(retained)
		w.create("next", annotated("adopt", name))
		w.awaitRefusal("next", "CannotProvision", "still in use")
		w.delete("web")
		w.awaitGone("web")
		w.Within(15*time.Second, func() error { return w.isInSync("next") })
		require.Equal(w.T, name, w.lbu("next").Name)
	})
}

func TestARestoredServiceTakesBackItsOrphan(t *testing.T) {
	run(t, realistic(2), func(w *world) {
		name, _ := w.serveWeb(annotated("name", "shop"))
		w.Kill()
		w.abandon("web")
		w.create("web", annotated("name", "shop"))
		w.start()
		w.awaitServing("web")
		require.Equal(w.T, name, w.lbu("web").Name)
		require.Len(w.T, w.Cloud.Calls().Of("CreateLoadBalancer"), 1)
		require.Len(w.T, w.events("web", "LoadBalancerAdopted"), 1)
	})
}

// TestKeepingSharingAndRenewingSurviveACrashAtEveryWrite compares the end of each cut run with a cloud that is as it began.
func TestKeepingSharingAndRenewingSurviveACrashAtEveryWrite(t *testing.T) {
	t.Parallel()
	for _, applied := range []bool{false, true} {
		for write, cut := 0, true; cut; write++ {
			run(t, realistic(1), func(w *world) {
				empty := w.footprint()
				w.options.SecretNamespaces = []string{"default"}
				w.setSecret("tls", testcerts.Options{})
				died := w.dieAtWrite(write, applied)
				w.start()
				restarted := false
				then := func(names ...string) {
					w.Pass(2 * period)
					if died.Load() && !restarted {
						restarted = true
						w.start()
						w.Pass(3 * period)
					}
					w.awaitServing(names...)
				}
				w.create("web", retained)
				w.create("a", shared, annotated("ssl-secret", "tls"))
				w.create("b", shared, ports(81), annotated("backend-protocol", "http"), annotated("sticky-cookie-seconds", "60"))
				then("web", "a", "b")
				address := w.lbu("web").DNSName
				w.delete("web")
				w.delete("b")
				w.setSecret("tls", testcerts.Options{Name: "renewed.invalid"})
				then("a")
				w.awaitGone("web")
				w.create("web")
				then("web", "a")
				require.Equal(w.T, address, w.lbu("web").DNSName)
				w.delete("web")
				w.delete("a")
				then()
				require.Equal(w.T, empty, w.footprint(), "cut at write %d", write)
				require.Empty(w.T, w.Cloud.Snapshot().Certificates, "cut at write %d", write)
				cut = died.Load() && !w.T.Failed()
			})
		}
	}
}

func TestAPolicyThatForbidsATakeBackLeavesAnOrphanAndNoServiceWithoutAnLBU(t *testing.T) {
	run(t, realistic(1), func(w *world) {
		w.deny("CreateLoadBalancerTags")
		orphan, _ := w.serveWeb()
		w.Kill()
		w.abandon("web")
		w.create("web")
		w.start()
		w.awaitServing("web")
		require.NotEqual(w.T, orphan, w.lbu("web").Name)
		require.Contains(w.T, w.events("web", "PermissionMissing")[0], "take over LBU "+orphan)
	})
}
