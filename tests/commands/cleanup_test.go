package commands

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/osc-ccm/osc-ccm/internal/cli/target"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestCleanupDeletesARetainedLBUOnlyByName(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.create("shop/live", http, "name=live", "deletion-policy=retain")
		c.delete(c.create("shop/kept", http, "name=kept", "deletion-policy=retain"))
		c.orphan(c.create("shop/lost", http, "name=lost"))

		var progress []string
		cleaner := c.cleaner()
		cleaner.Progress = func(line string) { progress = append(progress, line) }
		report, err := cleaner.Delete(c.Life)
		require.NoError(c, err)
		assert.Regexp(
			c,
			`^done: delete LBU lost\n(waiting: .*\n)+done: delete security group .*$`,
			strings.Join(progress, "\n"),
		)
		assert.Contains(c, report.String(), "cleanup --retained=kept")
		assert.Contains(c, report.String(), "Pod routes were not looked at")
		c.lbu("kept")

		_, err = c.cleaner("kept", "live").Delete(c.Life)
		require.ErrorContains(c, err, "LBU live is not a retained LBU")
		_, err = c.cleaner("kept", "typo").Delete(c.Life)
		require.ErrorContains(c, err, "there is no LBU typo")
		c.lbu("kept")
		_, err = c.cleaner("kept").Delete(c.Life)
		require.NoError(c, err)
		assert.Len(c, c.Cloud.Snapshot().LoadBalancers, 1)
		c.lbu("live")
	})
}

func TestACleanupThatIsCutShortSaysWhatIsLeft(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		c.orphan(c.create("shop/lost", http, "name=lost"))
		cleaner := c.cleaner()
		cleaner.Progress = func(string) { c.deny("ReadSecurityGroups") }
		report, err := cleaner.Delete(c.Life)
		require.ErrorContains(c, err, "ReadSecurityGroups")
		done, left, _ := strings.Cut(report.String(), "To do, with --yes:")
		assert.Contains(c, done, "delete LBU lost")
		assert.Contains(c, left, "delete security group")
		assert.NotRegexp(c, "delete LBU|Nothing is left", left)
	})
}

func TestACloneLeavesItsTwinsLBUAlone(t *testing.T) {
	for name, cloneVM := range map[string]func(*runningCluster) simulator.VMSpec{
		"in the same Net": func(c *runningCluster) simulator.VMSpec { return c.Cluster.Worker(0) },
		"in another Net": func(c *runningCluster) simulator.VMSpec {
			return c.Cloud.BuildCluster(simulator.ClusterSpec{UID: c.Cluster.UID}).Worker(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, simulator.Quotas{}, func(c *runningCluster) {
				// The commands then see the clone: no Service, and one Node of its own.
				c.orphan(c.create("shop/web", http, "name=web"))
				for _, vm := range c.workers {
					c.DeleteNode(vm.ID)
				}
				c.Join(cloneVM(c))
				c.Cloud.ResetCalls()
				_, err := c.cleaner().Delete(c.Life)
				require.NoError(c, err)
				assert.Empty(c, c.Cloud.Calls().Writes().Actions())
				assert.Empty(c, c.status().Orphans)
				assert.NotContains(c, c.plan().String()+c.doctor().String(), "outlived")
			})
		})
	}
}

func TestAKubeconfigIsCheckedAgainstTheCloud(t *testing.T) {
	run(t, simulator.Quotas{}, func(c *runningCluster) {
		services := []*v1.Service{c.create("shop/web", http)}
		c.Kill()
		management := c.Cloud.AddVM(c.Cloud.BuildCluster(simulator.ClusterSpec{Name: "management"}).Worker(0))
		check := func(services []*v1.Service, providerIDs ...string) error {
			all := []*v1.Node{}
			for _, id := range providerIDs {
				all = append(all, &v1.Node{Spec: v1.NodeSpec{ProviderID: id}})
			}
			inv := c.Inventory()
			require.NoError(c, inv.Read(c.Life, inventory.Core, inventory.Cached))
			return target.CheckSameCluster(inv.Snapshot(), services, all)
		}
		assert.NoError(c, check(nil, c.workers[0].ProviderID(), "kind://docker/kind/a"))
		assert.NoError(c, check(services), "a cluster that has lost its Nodes is known by its Services")
		assert.ErrorIs(c, check(nil), target.ErrOtherCluster)
		assert.ErrorIs(c, check(services, "kind://docker/kind/a"), target.ErrOtherCluster)
		assert.ErrorContains(c, check(services, management.ProviderID()), "belongs to cluster")
	})
}
