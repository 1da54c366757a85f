package controlplane

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/tests/outscaleccm"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestTheDefaultYieldsToAFloatingIPAndToAnEmptyValue(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		require.NotNil(c, parseOptions(c.T).LBU(c.inv.Snapshot()))
		for _, flag := range []string{"--control-plane-lb=", "--control-plane-ip=203.0.113.7"} {
			options := parseOptions(c.T, flag)
			require.NoError(c, options.Validate())
			require.Nil(c, options.LBU(c.inv.Snapshot()), flag)
		}
	})
}

func TestWithoutAnLBUOfClusterAPITheDefaultOnlyLooksForOne(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		const periods = 10
		tags := c.lbu().Tags
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Tags = nil })
		c.closePort(c.Cluster.Groups.ControlPlane, int(etcdPeerPort))
		c.start()
		c.Cloud.ResetCalls()
		time.Sleep(periods * period)

		calls := c.Cloud.Calls()
		require.LessOrEqual(c, len(calls), periods)
		require.Len(c, calls.Of("ReadLoadBalancers"), len(calls))
		require.Empty(c, c.Kube.Events())
		require.Empty(c, c.service().Name)

		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Tags = tags })
		c.within(2*sweep, "it is kept", func() bool { return c.condition(conditionReady).Reason == "Serving" })
	})
}

func TestTheLossOfAnLBUThatWasKeptIsReportedAfterARestartToo(t *testing.T) {
	withServingLBU(t, func(c *testCluster) {
		c.Kill()
		c.editLBU(func(lb *simulator.LoadBalancer) { lb.Tags = nil })
		c.start()

		require.Equal(c, "EndpointNotFound", c.condition(conditionReady).Reason)
	})
}

func TestUnderThePolicyOfOutscalesCCMItDoesWhatItMayAndSaysOnceWhatItMayNot(t *testing.T) {
	options := simulator.Options{Behavior: simulator.HarshBehavior()}
	withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cloud.AllowOnly(outscaleccm.V1Policy...)
		c.flags = append(c.flags, keepReadyz)
		c.start()
		time.Sleep(30 * time.Minute)

		c.cordon(c.planes[0])
		c.awaitBackends(3*time.Second, c.planes[1:]...)
		c.uncordon(c.planes[0])
		c.awaitBackends(3*time.Second, c.planes...)
		time.Sleep(sweep)

		require.True(c, c.lbu().Draining)
		require.Equal(c, "/readyz", c.lbu().Check.Path)
		require.Zero(c, c.Cloud.Lockouts())
		for _, condition := range c.service().Status.Conditions {
			require.Equal(c, condition.Type != conditionPermitted, condition.Status == metav1.ConditionTrue, condition)
		}
		warnings := lists.Select(c.Kube.TakeEvents(), func(e string) bool { return strings.HasPrefix(e, "Warning") })
		require.Len(c, warnings, 1)
		for _, action := range []string{"ReadNatServices", "ReadInternetServices", "ReadVmsHealth"} {
			require.Contains(c, warnings[0], action)
		}
	})
}
