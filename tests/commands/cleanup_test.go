package commands

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestCleanupDeletesARetainedLBUOnlyByName(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.create("shop/live", http, "name=live", "deletion-policy=retain")
		w.delete(w.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		w.orphan(w.create("shop/lost", http, "name=lost"))

		var progress []string
		cleaner := w.cleaner()
		cleaner.Progress = func(line string) { progress = append(progress, line) }
		report, err := cleaner.Delete(w.Life)
		require.NoError(w, err)
		assert.Regexp(w, `^done: delete LBU lost\n(waiting: .*\n)+done: delete security group .*$`, strings.Join(progress, "\n"))
		assert.Contains(w, report.String(), "cleanup --retained=kept")
		assert.Contains(w, report.String(), "Pod routes were not looked at")
		w.lbu("kept")

		_, err = w.cleaner("kept", "live").Delete(w.Life)
		require.ErrorContains(w, err, "LBU live is not a retained LBU")
		_, err = w.cleaner("kept", "typo").Delete(w.Life)
		require.ErrorContains(w, err, "there is no LBU typo")
		w.lbu("kept")
		_, err = w.cleaner("kept").Delete(w.Life)
		require.NoError(w, err)
		assert.Len(w, w.Cloud.Snapshot().LoadBalancers, 1)
		w.lbu("live")
	})
}

func TestACleanupThatIsCutShortSaysWhatIsLeft(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		w.orphan(w.create("shop/lost", http, "name=lost"))
		cleaner := w.cleaner()
		cleaner.Progress = func(string) { w.deny("ReadSecurityGroups") }
		report, err := cleaner.Delete(w.Life)
		require.ErrorContains(w, err, "ReadSecurityGroups")
		done, left, _ := strings.Cut(report.String(), "To do, with --yes:")
		assert.Contains(w, done, "delete LBU lost")
		assert.Contains(w, left, "delete security group")
		assert.NotRegexp(w, "delete LBU|Nothing is left", left)
	})
}

func TestACloneLeavesItsTwinsLBUAlone(t *testing.T) {
	for name, cloneVM := range map[string]func(*world) simulator.VMSpec{
		"in the same Net": func(w *world) simulator.VMSpec { return w.Cluster.Worker(0) },
		"in another Net": func(w *world) simulator.VMSpec {
			return w.Cloud.BuildCluster(simulator.ClusterSpec{UID: w.Cluster.UID}).Worker(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, simulator.Quotas{}, func(w *world) {
				// The commands then see the clone: no Service, and one Node of its own.
				w.orphan(w.create("shop/web", http, "name=web"))
				for _, vm := range w.workers {
					w.DeleteNode(vm.ID)
				}
				w.Join(cloneVM(w))
				w.Cloud.ResetCalls()
				_, err := w.cleaner().Delete(w.Life)
				require.NoError(w, err)
				assert.Empty(w, w.Cloud.Calls().Writes().Actions())
				assert.Empty(w, w.status().Orphans)
				assert.NotContains(w, w.plan().String()+w.doctor().String(), "outlived")
			})
		})
	}
}

func TestAKubeconfigIsCheckedAgainstTheCloud(t *testing.T) {
	run(t, simulator.Quotas{}, func(w *world) {
		services := []*v1.Service{w.create("shop/web", http)}
		w.Kill()
		management := w.Cloud.AddVM(w.Cloud.BuildCluster(simulator.ClusterSpec{Name: "management"}).Worker(0))
		check := func(services []*v1.Service, providerIDs ...string) error {
			all := []*v1.Node{}
			for _, id := range providerIDs {
				all = append(all, &v1.Node{Spec: v1.NodeSpec{ProviderID: id}})
			}
			inv := w.Inventory()
			require.NoError(w, inv.Refresh(w.Life, inventory.Core, time.Time{}))
			return target.CheckSameCluster(inv.Snapshot(), services, all)
		}
		assert.NoError(w, check(nil, w.workers[0].ProviderID(), "kind://docker/kind/a"))
		assert.NoError(w, check(services), "a cluster that has lost its Nodes is known by its Services")
		assert.ErrorIs(w, check(nil), target.ErrOtherCluster)
		assert.ErrorIs(w, check(services, "kind://docker/kind/a"), target.ErrOtherCluster)
		assert.ErrorContains(w, check(services, management.ProviderID()), "belongs to cluster")
	})
}
