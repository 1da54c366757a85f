package controlplane

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// create runs guard --create as a new process.
func (c *testCluster) create(args ...string) (Endpoint, error) {
	c.Helper()
	var flags NewLBU
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlags(fs)
	require.NoError(c, fs.Parse(args))
	return c.guard("").Create(c.Life, flags)
}

// mustCreate also waits until reads show what was written.
func (c *testCluster) mustCreate(args ...string) Endpoint {
	c.Helper()
	endpoint, err := c.create(args...)
	require.NoError(c, err)
	time.Sleep(period)
	return endpoint
}

// allowFrom returns the flag for some of the simulator's ranges of clients.
func (c *testCluster) allowFrom(clients ...int) string {
	var ranges []string
	for _, client := range clients {
		ranges = append(ranges, c.Cloud.Ranges().ClientRange(client).String())
	}
	return "--allow-from=" + strings.Join(ranges, ",")
}

// admitted returns those of the first three clients that the LBU lets in.
func (c *testCluster) admitted() []int {
	return slices.DeleteFunc([]int{0, 1, 2}, func(client int) bool {
		return !c.Cloud.ClientToLoadBalancer(c.Cloud.Ranges().Client(client), c.Cluster.KubeAPI, apiPort).Admitted
	})
}

func TestCreateReplacesTheRangesOfAnExistingLBUWithNoGapForThoseWhoStay(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withoutLBU(t, options, func(c *testCluster) {
			first := c.mustCreate()
			require.Equal(c, []int{0, 1, 2}, c.admitted())
			c.Cloud.SetHooks(simulator.Hooks{After: func(call simulator.Call) error {
				assert.True(c, c.reach().Admitted, "a node is shut out after %s", call.Action)
				assert.Contains(c, c.admitted(), 0, "after %s", call.Action)
				return nil
			}})

			for _, clients := range [][]int{{0, 1}, {0, 2}, {0}} {
				require.Equal(c, first, c.mustCreate(c.allowFrom(clients...)))
				require.Equal(c, clients, c.admitted())
			}

			c.Cloud.ResetCalls()
			c.mustCreate(c.allowFrom(0))
			c.mustCreate()
			require.Empty(c, c.writes())
		})
	})
}

func TestCreateNarrowsAnInternalLBUAndKeepsItsNodes(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		c.mustCreate("--internal")
		c.mustCreate("--allow-from=")
		require.True(c, c.reach().Admitted)
		c.mustCreate("--internal", "--allow-from=")

		outsider := c.Cluster.Worker(0)
		outsider.SubnetID = c.Cluster.Zones[0].Public.ID
		require.False(c, c.Cloud.VMToLoadBalancer(c.boot(outsider, false).ID, "api", apiPort).Admitted)
	})
}

func TestCreateNarrowsDespiteTheLossOfAnyReply(t *testing.T) {
	for skip := range 5 {
		withoutLBU(t, simulator.Options{}, func(c *testCluster) {
			c.mustCreate()
			c.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, WritesOnly: true, Skip: skip, Times: 1})
			c.mustCreate(c.allowFrom(0))
			require.Equal(c, []int{0}, c.admitted())
			require.True(c, c.reach().Admitted)
		})
	}
}

func TestCreateFailsIfItMayNotWithdrawARange(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		c.mustCreate()
		c.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "DeleteSecurityGroupRule"})
		_, err := c.create(c.allowFrom(0))
		require.ErrorContains(c, err, "DeleteSecurityGroupRule")
	})
}

func TestCreateRefusesFlagsThatAnExistingLBUCannotMeet(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		c.mustCreate()
		c.Cloud.ResetCalls()
		for message, flag := range map[string]string{
			"stays internet-facing":        "--internal",
			"stays in " + c.lbu().SubnetID: "--subnet=" + c.Cluster.Zones[0].Workers.ID,
		} {
			_, err := c.create(flag, c.allowFrom(0))
			require.ErrorContains(c, err, message)
		}
		c.flags = append(c.flags, "--control-plane-port=8443")
		_, err := c.create()
		require.ErrorContains(c, err, "no listener that forwards to port 8443")
		require.Empty(c, c.writes())
	})
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		require.Equal(c, c.mustCreate("--internal"), c.mustCreate())
		_, err := c.create("--internal=false")
		require.ErrorContains(c, err, "stays internal")
	})
}

func TestCreateFailsOnAWiderRuleThatItDidNotWrite(t *testing.T) {
	t.Run("on another group", func(t *testing.T) {
		withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
			c.flags = []string{"--control-plane-lb=" + c.Cluster.KubeAPI}
			group := c.lbu().GroupIDs[0]
			c.Cloud.EditGroup(group, func(g *simulator.Group) {
				g.Inbound = simulator.Allow(simulator.TCP, apiPort, apiPort, simulator.Anywhere)
			})
			_, err := c.create(c.allowFrom(0))
			require.ErrorContains(c, err, "security group "+group+" allows tcp 6443 from 0.0.0.0/0")
			require.Empty(c, c.writes())

			closeLBU(c)
			c.mustCreate(c.allowFrom(0))
			require.Equal(c, []int{0}, c.admitted())
			require.True(c, c.reach().Admitted)
		})
	})
	t.Run("on its own group", func(t *testing.T) {
		withoutLBU(t, simulator.Options{}, func(c *testCluster) {
			c.mustCreate()
			c.Cloud.EditGroup(c.lbu().GroupIDs[0], func(g *simulator.Group) {
				g.Inbound = simulator.Allow(simulator.TCP, 1, 65535, simulator.Anywhere)
			})
			c.Cloud.ResetCalls()
			_, err := c.create(c.allowFrom(0))
			require.ErrorContains(c, err, "allows tcp 1-65535 from 0.0.0.0/0")
			require.Empty(c, c.writes())
		})
	})
}

func TestCreateWithoutRangesDoesNotOpenTheGroupOfAnEarlierTry(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		end := c.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "CreateLoadBalancer"})
		_, err := c.create(c.allowFrom(0))
		require.Error(c, err)
		end()

		c.mustCreate()
		require.Equal(c, []int{0}, c.admitted())
	})
}
