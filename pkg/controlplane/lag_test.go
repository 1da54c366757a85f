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
	withLBU(t, lagging, simulator.ClusterSpec{}, func(w *world) {
		w.start()
		w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(w.planes[0].ID) })
		w.stick(w.planes[1])
		closeLBU(w)
		w.awaitServed(2*lag+2*sweep+3*timeToHealthy, w.planes...)
		time.Sleep(10 * lag)

		counts := w.Cloud.Calls().Writes().Counts()
		require.Equal(w, []int{1, 1}, []int{counts["CreateSecurityGroup"], counts[unlink]})
		require.Equal(w, ids(w.planes...), w.served())
	})
}

func TestUnderLagTheOnlyBackendIsNotUnlinkedOnceItServesAgain(t *testing.T) {
	withLBU(t, lagging, simulator.ClusterSpec{}, func(w *world) {
		w.Cloud.TerminateVM(w.planes[1].ID)
		w.Cloud.TerminateVM(w.planes[2].ID)
		w.start()
		w.say(unreachable, w.planes[0])
		time.Sleep(5 * lag)
		w.Cloud.ResetCalls()
		w.say(ready, w.planes[0])
		time.Sleep(5 * lag)

		require.Empty(w, w.writes())
		require.Equal(w, ids(w.planes[0]), w.served())
	})
}

func TestUnderLagTheIPMovesOnceForEachFailure(t *testing.T) {
	withIP(t, lagging, func(w *world) {
		w.start()
		for _, next := range []simulator.VM{w.planes[0], w.planes[2]} {
			w.Cloud.StopVM(w.holder())
			w.awaitServed(period, next)
		}
		time.Sleep(10 * lag)
		require.Equal(w, []string{"LinkPublicIp", "LinkPublicIp"}, w.writes())
	})
}

func TestDamageRightAfterARepairIsNotTakenForLag(t *testing.T) {
	withServingLBU(t, func(w *world) {
		for range 2 {
			w.editLBU(func(lb *simulator.LoadBalancer) { lb.Unlink(w.planes[0].ID) })
			w.within(sweep, "it is linked again", func() bool { return len(w.lbu().Backends) == len(w.planes) })
		}
	})
}
