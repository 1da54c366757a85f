package loadbalancer

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

func TestAnEditStartsWhileRoutineWorkHasAllItsWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newOwnerQueue()
		defer q.ShutDown()
		started := make(chan cluster.OwnerID, 10)
		go func() {
			for {
				owner, isShutDown := q.next(1)
				if isShutDown {
					return
				}
				started <- owner
			}
		}()
		requireStarted := func(want ...cluster.OwnerID) {
			t.Helper()
			synctest.Wait()
			var got []cluster.OwnerID
			for len(started) > 0 {
				got = append(got, <-started)
			}
			require.Equal(t, want, got)
		}

		for _, owner := range []cluster.OwnerID{"a", "b", "c", "d"} {
			q.Add(owner)
		}
		requireStarted("a")
		q.addEdit("d")
		requireStarted("d")
		require.True(t, q.hasEdit("d"))
		require.False(t, q.hasEdit("a"))

		// Both workers are busy, and the first to be free takes the edit.
		q.addEdit("c")
		requireStarted()
		q.Done("d")
		requireStarted("c")
		require.False(t, q.hasEdit("d"))
		q.Done("c")
		requireStarted()

		// An edit of an owner that has a worker waits for that worker alone.
		q.addEdit("a")
		requireStarted()
		require.True(t, q.hasEdit("a"))
		q.Done("a")
		requireStarted("a", "b")
		q.Done("a")
		q.Done("b")
	})
}
