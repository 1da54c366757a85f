package controlplane

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// lag is the longest that reads may trail the cloud.
const lag = time.Minute

var lagging = simulator.Options{Timing: simulator.Timing{ReadLag: lag}}

func TestUnderLagNothingIsCreatedOrUnlinkedTwice(t *testing.T) {
	withLBU(t, lagging, simulator.ClusterSpec{}, func(c *testCluster) {
		c.start()
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(c.planes[0].ID) })
		c.stick(c.planes[1])
		closeLBU(c)
		c.awaitServed(2*lag+2*sweep+3*timeToHealthy, c.planes...)
		time.Sleep(10 * lag)

		counts := c.Cloud.Calls().Writes().Counts()
		require.Equal(c, []int{1, 1}, []int{counts["CreateSecurityGroup"], counts[unlink]})
		require.Equal(c, ids(c.planes...), c.served())
	})
}

func TestUnderLagTheOnlyBackendIsNotUnlinkedOnceItServesAgain(t *testing.T) {
	withLBU(t, lagging, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.TerminateVM(c.planes[1].ID)
		c.Cloud.TerminateVM(c.planes[2].ID)
		c.start()
		c.say(unreachable, c.planes[0])
		time.Sleep(5 * lag)
		c.Cloud.ResetCalls()
		c.say(ready, c.planes[0])
		time.Sleep(5 * lag)

		require.Empty(c, c.writes())
		require.Equal(c, ids(c.planes[0]), c.served())
	})
}

func TestUnderLagTheIPMovesOnceForEachFailure(t *testing.T) {
	withIP(t, lagging, func(c *testCluster) {
		c.start()
		for _, next := range []simulator.VM{c.planes[0], c.planes[2]} {
			c.Cloud.StopVM(c.holder())
			c.awaitServed(period, next)
		}
		time.Sleep(10 * lag)
		require.Equal(c, []string{"LinkPublicIp", "LinkPublicIp"}, c.writes())
	})
}

func TestDamageRightAfterARepairIsNotTakenForLag(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		for range 2 {
			c.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(c.planes[0].ID) })
			c.within(sweep, "it is linked again", func() bool { return len(c.lbu().Backends) == len(c.planes) })
		}
	})
}
