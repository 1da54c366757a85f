package controlplane

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestOnePassOfAGuardRepairsAHopOrFailsWithTheReason(t *testing.T) {
	eachBreakage(t, simulator.Options{}, func(c *testCluster, b breakage) {
		b.apply(c)
		var out strings.Builder
		err := c.guard("").Once(c.Life, &out)

		switch {
		case b.refusal != "":
			require.ErrorContains(c, err, b.refusal)
		case b.hop == network.HopBackendHealth:
			require.ErrorContains(c, err, "DOWN")
		default:
			require.NoError(c, err)
			require.Contains(c, out.String(), "repaired: ")
			c.within(sweep, "every path works", c.works)
		}
	})
}

func TestSeveralGuardsAndTheControllerAgree(t *testing.T) {
	skipIfShort(t)
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withLBU(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
			c.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
			closeLBU(c)
			for _, vm := range c.planes {
				go c.guard(vm.ID).Run(c.Life)
			}
			c.start()
			c.within(2*sweep, "every path works", c.works)

			time.Sleep(sweep)
			c.Cloud.ResetCalls()
			time.Sleep(5 * period)
			require.Empty(c, c.writes())
			require.Len(c, c.lbu().GroupIDs, 2)
		})
	})
}

func TestAGuardRemovesNothingAndLinksAfreshOnlyItsOwnVM(t *testing.T) {
	withLBU(
		t,
		simulator.Options{Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers}},
		simulator.ClusterSpec{},
		func(c *testCluster) {
			c.stick(c.planes...)
			c.Cloud.TerminateVM(c.planes[2].ID)
			go c.guard(c.planes[1].ID).Run(c.Life)
			time.Sleep(10 * period)

			require.Equal(c, ids(c.planes[1]), c.served())
			require.ElementsMatch(c, ids(c.planes...), c.lbu().BackendIDs())
		},
	)
}

func TestAGuardLinksItsOwnVMWhenNothingMarksItAsAControlPlane(t *testing.T) {
	withCluster(t, simulator.Options{}, simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}, func(c *testCluster) {
		c.flags = []string{"--control-plane-lb=" + c.Cluster.KubeAPI}
		spec := c.Cluster.ControlPlane(0)
		spec.GroupIDs = nil
		self := c.boot(spec, true)
		go c.guard(self.ID).Run(c.Life)

		c.awaitServed(sweep, self)
	})
}

func TestAGuardRestoresALostIPButNeverTakesItFromARunningVM(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withIP(t, options, func(c *testCluster) {
			for _, vm := range c.planes {
				go c.guard(vm.ID).Run(c.Life)
			}
			c.say(unreachable, c.planes[1])
			time.Sleep(5 * period)
			require.Empty(c, c.writes())

			c.Cloud.StopVM(c.planes[1].ID)
			c.awaitServed(sweep, c.planes[0])
		})
	})
}

func withoutLBU(t *testing.T, options simulator.Options, test func(*testCluster)) {
	t.Helper()
	options.Timing.Creation = time.Minute
	withCluster(t, options, simulator.ClusterSpec{}, func(c *testCluster) {
		c.Cluster.KubeAPI, c.flags = "api", []string{"--control-plane-lb=api"}
		c.planes = []simulator.VM{c.boot(c.Cluster.ControlPlane(0), true)}
		c.say(unreachable, c.planes[0])
		time.Sleep(options.Timing.ReadLag)
		test(c)
	})
}

func TestCreateMakesAnLBUThatServesOnceTheFirstAPIServerIsUp(t *testing.T) {
	for _, internal := range []bool{false, true} {
		kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
			withoutLBU(t, options, func(c *testCluster) {
				ranges := c.Cloud.Ranges()
				require.Error(c, c.guard("").Once(c.Life, io.Discard))
				require.Empty(c, c.writes(), "an LBU is never made unasked")

				endpoint, err := c.create(fmt.Sprint("--internal=", internal), c.allowFrom(0))
				require.NoError(c, err)
				require.Equal(
					c,
					Endpoint{Name: "api", DNSName: c.lbu().DNSName, Address: c.lbu().Address(), Port: apiPort},
					endpoint,
				)
				require.True(c, c.reach().Admitted)

				go c.guard(c.planes[0].ID).Run(c.Life)
				c.say(ready, c.planes[0])
				c.awaitServed(period, c.planes[0])
				require.Equal(c, !internal, c.Cloud.ClientToLoadBalancer(ranges.Client(0), "api", apiPort).OK())
				require.False(c, c.Cloud.ClientToLoadBalancer(ranges.Client(1), "api", apiPort).OK())
			})
		})
	}
}

func TestCreateSurvivesTheLossOfAnyReplyAndChangesNothingTheSecondTime(t *testing.T) {
	for skip := range 4 {
		withoutLBU(t, simulator.Options{}, func(c *testCluster) {
			c.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, WritesOnly: true, Skip: skip, Times: 1})
			first, err := c.create()
			require.NoError(c, err)
			require.True(
				c,
				slices.ContainsFunc(c.Cloud.ResetCalls(), func(call simulator.Call) bool { return call.Status == 0 }),
			)

			second, err := c.create()
			require.NoError(c, err)
			require.Equal(c, first, second)
			require.Empty(c, c.writes())
			require.Equal(c, 2, c.lbu().Check.HealthyThreshold)
		})
	}
}

func TestCreateRefusesWhatCannotWorkBeforeAnyWrite(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		for message, flag := range map[string]string{
			"has no subnet subnet-00000000":         "--subnet=subnet-00000000",
			"does not route to an internet service": "--subnet=" + c.Cluster.Zones[0].Workers.ID,
			"is not an IPv4 range":                  "--allow-from=office",
			"is neither tcp nor readyz":             "--health-check=http",
		} {
			_, err := c.create(flag)
			require.ErrorContains(c, err, message)
		}
		require.Empty(c, c.writes())
	})
}

func TestCreateDoesNotInheritWiderRangesFromAnAttemptThatFailed(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(c *testCluster) {
		end := c.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "CreateLoadBalancer"})
		_, err := c.create()
		require.Error(c, err)
		end()
		c.Cloud.ResetCalls()

		_, err = c.create(c.allowFrom(0))
		require.ErrorContains(c, err, "admits 0.0.0.0/0, which --allow-from lacks")
		require.Empty(c, c.writes())
	})
}

func TestCreateOffersACheckOfReadyzAndNeverChangesACheck(t *testing.T) {
	for _, checks := range [][2]string{{checkReadyz, checkTCP}, {checkTCP, checkReadyz}} {
		withoutLBU(t, simulator.Options{}, func(c *testCluster) {
			c.mustCreate("--health-check=" + checks[0])
			c.mustCreate("--health-check=" + checks[0])
			c.mustCreate()
			_, err := c.create("--health-check=" + checks[1])
			require.ErrorContains(c, err, "--health-check: LBU api exists with the check")
			require.Equal(c, checks[0] == checkReadyz, c.lbu().Check.Protocol+c.lbu().Check.Path == "HTTPS/readyz")
			report := c.survey()
			require.Equal(c, checks[0] == checkTCP, len(report.Advice) == 1)
			require.NotContains(c, strings.Join(report.Warnings, " "), "readyz")
		})
	}
}

func TestAReconcileThatAShutdownCutsShortRaisesNoAlarm(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		r := c.guard(c.planes[0].ID).reconciler
		r.reconcile(c.Life)

		ctx, stop := context.WithCancel(c.Life)
		defer stop()
		r.monitor.probe = func(context.Context, netip.AddrPort) probeResult {
			stop()
			return probeResult{outcome: unreachable}
		}
		latest, _ := r.reconcile(ctx)
		require.Empty(c, latest.changed)
	})
}

func TestAGuardGrantsNoAddressThatTheControllerHasWithdrawn(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		closeLBU(c)
		g := c.guard(c.planes[0].ID)
		g.reconciler.reconcile(c.Life)
		c.within(sweep, "every path works", c.works)

		// The guard's read of the groups is newer than its read of the NAT services.
		c.replaceNAT(true)
		c.start()
		require.NotEmpty(c, c.Cloud.ResetCalls().Of("DeleteSecurityGroupRule"))
		require.NoError(c, g.reconciler.observer.inv.Read(c.Life, inventory.Groups, inventory.Fresh))
		g.reconciler.reconcile(c.Life)
		require.Empty(c, c.writes(), "its own grant is not repeated")
	})
}

func TestAGuardGrantsAnAddressOnlyAfterAFreshRead(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(c *testCluster) {
		closeLBU(c)
		c.start()
		g := c.guard(c.planes[0].ID)
		g.reconciler.reconcile(c.Life)

		c.replaceNAT(true)
		c.start()
		require.NotEmpty(c, c.Cloud.ResetCalls().Of("DeleteSecurityGroupRule"))
		require.NoError(c, g.reconciler.observer.inv.Read(c.Life, inventory.Groups, inventory.Fresh))
		g.reconciler.reconcile(c.Life)
		require.Empty(c, c.writes())
	})
}
