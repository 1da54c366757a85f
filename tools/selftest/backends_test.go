package main

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	sim "github.com/osc-ccm/osc-ccm/tests/simulator"
)

// proxying is what an LBU does with connections, which no call to the simulator shows. The zero value is the lab's LBU.
type proxying struct {
	triesSecondBackend bool
	// drainFor replaces the time that the LBU's settings give the connections of an unlinked backend.
	drainFor func(sim.LoadBalancer) time.Duration
	turn     atomic.Int32
}

// choose returns the backend that answers a connection, or "". The backends that are up take turns.
func (w *testAccount) choose(lbu sim.LoadBalancer, reach sim.Reach) string {
	up := slices.DeleteFunc(slices.Clone(lbu.Backends), func(b sim.Backend) bool { return b.Health != sim.Up })
	if vm := up[int(w.turn.Add(1))%len(up)].VMID; slices.Contains(reach.VMs, vm) {
		return vm
	}
	if w.triesSecondBackend {
		return reach.VMs[0]
	}
	return ""
}

// staysOpen waits with a connection through an LBU, and reports whether it lasts.
func (w *testAccount) staysOpen(address netip.Addr, vm string, wait time.Duration) bool {
	var unlinkedFor time.Duration
	for range wait / time.Second {
		time.Sleep(time.Second)
		lbu, _ := w.LoadBalancerAt(address.String())
		if slices.Contains(lbu.BackendIDs(), vm) {
			continue
		}
		var drainFor time.Duration
		if w.drainFor != nil {
			drainFor = w.drainFor(lbu)
		} else if lbu.Draining {
			drainFor = time.Duration(lbu.DrainTimeout) * time.Second
		}
		if unlinkedFor += time.Second; unlinkedFor > drainFor {
			return false
		}
	}
	return true
}

func TestTheReportNamesWhatAnotherKindOfLBUDoesWithConnections(t *testing.T) {
	timing := realistic
	timing.Reload = 15 * time.Second
	inWorld(t, sim.Options{Timing: timing}, func(w *testAccount) {
		w.triesSecondBackend = true
		w.drainFor = func(lbu sim.LoadBalancer) time.Duration {
			if !lbu.Draining {
				return time.Hour
			}
			return time.Duration(lbu.DrainTimeout) * time.Second
		}
		findings := w.check(0, withVMs)
		assert.Subset(t, summary(findings), map[string]string{
			"unlink-no-draining": "kept", "second-backend": "goes to another", "reload-time": "later",
		})
		assert.Equal(t, "15 s", findings["reload-time"].Detail)
	})
}
