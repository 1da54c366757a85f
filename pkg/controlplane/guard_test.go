package controlplane

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/network"
	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

func TestOnePassOfAGuardRepairsAHopOrFailsWithTheReason(t *testing.T) {
	eachBreakage(t, simulator.Options{}, func(w *world, b breakage) {
		b.apply(w)
		var out strings.Builder
		err := w.guard("").Once(w.Life, &out)

		switch {
		case b.refusal != "":
			require.ErrorContains(w, err, b.refusal)
		case b.hop == network.HopBackendHealth:
			require.ErrorContains(w, err, "DOWN")
		default:
			require.NoError(w, err)
			require.Contains(w, out.String(), "repaired: ")
			w.within(sweep, "every path works", w.works)
		}
	})
}

func TestSeveralGuardsAndTheControllerAgree(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withLBU(t, options, simulator.ClusterSpec{}, func(w *world) {
			w.editLBU(func(lb *simulator.LoadBalancer) { lb.Backends = nil })
			closeLBU(w)
			for _, vm := range w.planes {
				go w.guard(vm.ID).Run(w.Life)
			}
			w.start()
			w.within(2*sweep, "every path works", w.works)

			time.Sleep(sweep)
			w.Cloud.ResetCalls()
			time.Sleep(5 * period)
			require.Empty(w, w.writes())
			require.Len(w, w.lbu().GroupIDs, 2)
		})
	})
}

func TestAGuardRemovesNothingAndLinksAfreshOnlyItsOwnVM(t *testing.T) {
	withLBU(t, simulator.Options{Behavior: simulator.Behavior{TerminatedBackend: simulator.BackendLingers}}, simulator.ClusterSpec{}, func(w *world) {
		w.stick(w.planes...)
		w.Cloud.TerminateVM(w.planes[2].ID)
		go w.guard(w.planes[1].ID).Run(w.Life)
		time.Sleep(10 * period)

		require.Equal(w, ids(w.planes[1]), w.served())
		require.ElementsMatch(w, ids(w.planes...), w.lbu().BackendIDs())
	})
}

func TestAGuardLinksItsOwnVMWhenNothingMarksItAsAControlPlane(t *testing.T) {
	inWorld(t, simulator.Options{}, simulator.ClusterSpec{KubeAPI: simulator.PublicKubeAPI}, func(w *world) {
		w.flags = []string{"--control-plane-lb=" + w.Cluster.KubeAPI}
		spec := w.Cluster.ControlPlane(0)
		spec.GroupIDs = nil
		self := w.boot(spec, true)
		go w.guard(self.ID).Run(w.Life)

		w.awaitServed(sweep, self)
	})
}

func TestAGuardRestoresALostIPButNeverTakesItFromARunningVM(t *testing.T) {
	kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
		withIP(t, options, func(w *world) {
			for _, vm := range w.planes {
				go w.guard(vm.ID).Run(w.Life)
			}
			w.say(unreachable, w.planes[1])
			time.Sleep(5 * period)
			require.Empty(w, w.writes())

			w.Cloud.StopVM(w.planes[1].ID)
			w.awaitServed(sweep, w.planes[0])
		})
	})
}

func withoutLBU(t *testing.T, options simulator.Options, test func(*world)) {
	t.Helper()
	options.Timing.Creation = time.Minute
	inWorld(t, options, simulator.ClusterSpec{}, func(w *world) {
		w.Cluster.KubeAPI, w.flags = "api", []string{"--control-plane-lb=api"}
		w.planes = []simulator.VM{w.boot(w.Cluster.ControlPlane(0), true)}
		w.say(unreachable, w.planes[0])
		time.Sleep(options.Timing.ReadLag)
		test(w)
	})
}

func TestCreateMakesAnLBUThatServesOnceTheFirstAPIServerIsUp(t *testing.T) {
	for _, internal := range []bool{false, true} {
		kindAndHarsh(t, func(t *testing.T, options simulator.Options) {
			withoutLBU(t, options, func(w *world) {
				ranges := w.Cloud.Ranges()
				require.Error(w, w.guard("").Once(w.Life, io.Discard))
				require.Empty(w, w.writes(), "an LBU is never made unasked")

				endpoint, err := w.guard("").Create(w.Life, NewLBU{internal: internal, clients: []string{ranges.ClientRange(0).String()}})
				require.NoError(w, err)
				require.Equal(w, Endpoint{Name: "api", DNSName: w.lbu().DNSName, Address: w.lbu().Address(), Port: apiPort}, endpoint)
				require.True(w, w.reach().Admitted)

				go w.guard(w.planes[0].ID).Run(w.Life)
				w.say(ready, w.planes[0])
				w.awaitServed(period, w.planes[0])
				require.Equal(w, !internal, w.Cloud.ClientToLoadBalancer(ranges.Client(0), "api", apiPort).OK())
				require.False(w, w.Cloud.ClientToLoadBalancer(ranges.Client(1), "api", apiPort).OK())
			})
		})
	}
}

func TestCreateSurvivesTheLossOfAnyReplyAndChangesNothingTheSecondTime(t *testing.T) {
	for skip := range 4 {
		withoutLBU(t, simulator.Options{}, func(w *world) {
			want := NewLBU{clients: []string{"0.0.0.0/0"}}
			w.Cloud.Inject(simulator.Fault{Kind: simulator.LostReply, WritesOnly: true, Skip: skip, Times: 1})
			first, err := w.guard("").Create(w.Life, want)
			require.NoError(w, err)
			require.True(w, slices.ContainsFunc(w.Cloud.ResetCalls(), func(c simulator.Call) bool { return c.Status == 0 }))

			second, err := w.guard("").Create(w.Life, want)
			require.NoError(w, err)
			require.Equal(w, first, second)
			require.Empty(w, w.writes())
			require.Equal(w, 2, w.lbu().Check.HealthyThreshold)
		})
	}
}

func TestCreateRefusesWhatCannotWorkBeforeAnyWrite(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(w *world) {
		for message, want := range map[string]NewLBU{
			"has no subnet subnet-00000000":         {subnet: "subnet-00000000"},
			"does not route to an internet service": {subnet: w.Cluster.Zones[0].Workers.ID},
			"is not an IPv4 range":                  {clients: []string{"office"}},
			"is neither tcp nor readyz":             {check: "http"},
		} {
			_, err := w.guard("").Create(w.Life, want)
			require.ErrorContains(w, err, message)
		}
		require.Empty(w, w.writes())
	})
}

func TestCreateDoesNotInheritWiderRangesFromAnAttemptThatFailed(t *testing.T) {
	withoutLBU(t, simulator.Options{}, func(w *world) {
		end := w.Cloud.Inject(simulator.Fault{Kind: simulator.Forbidden, Action: "CreateLoadBalancer"})
		_, err := w.guard("").Create(w.Life, NewLBU{clients: []string{"0.0.0.0/0"}})
		require.Error(w, err)
		end()
		w.Cloud.ResetCalls()

		_, err = w.guard("").Create(w.Life, NewLBU{clients: []string{w.Cloud.Ranges().ClientRange(0).String()}})
		require.ErrorContains(w, err, "admits 0.0.0.0/0, which --allow-from lacks")
		require.Empty(w, w.writes())
	})
}

func TestCreateOffersACheckOfReadyzAndNeverChangesACheck(t *testing.T) {
	for _, checks := range [][2]string{{checkReadyz, checkTCP}, {checkTCP, checkReadyz}} {
		withoutLBU(t, simulator.Options{}, func(w *world) {
			for _, check := range checks {
				_, err := w.guard("").Create(w.Life, NewLBU{check: check})
				require.NoError(w, err)
				require.Equal(w, checks[0] == checkReadyz, w.lbu().Check.Protocol+w.lbu().Check.Path == "HTTPS/readyz")
			}
			report := w.survey()
			require.Equal(w, checks[0] == checkTCP, len(report.Advice) == 1)
			require.NotContains(w, strings.Join(report.Warnings, " "), "readyz")
		})
	}
}

func TestAPassThatAShutdownCutsShortRaisesNoAlarm(t *testing.T) {
	withLBU(t, simulator.Options{}, simulator.ClusterSpec{}, func(w *world) {
		r := w.guard(w.planes[0].ID).reconciler
		r.pass(w.Life)

		ctx, stop := context.WithCancel(w.Life)
		defer stop()
		r.probe = func(context.Context, netip.AddrPort) probe {
			stop()
			return probe{outcome: unreachable}
		}
		require.Empty(w, r.pass(ctx).changed)
	})
}
