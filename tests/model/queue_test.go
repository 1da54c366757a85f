package model

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// crowd is enough Services that most wait for a worker when a node joins. The join then takes 30 s.
const crowd = 150

// serveCrowd serves many Services that admit the clients 0 and 1, and returns their names.
func (tc *testCluster) serveCrowd() []string {
	tc.start()
	var names []string
	for i := range crowd {
		name := fmt.Sprint("web", i)
		tc.create(name, from(tc.rangesOf(0, 1)...))
		names = append(names, name)
	}
	tc.Pass(10 * period)
	for _, name := range names {
		require.NoError(tc.T, tc.isInSync(name))
	}
	return names
}

// lacking returns the Services whose LBUs lack a backend.
func (tc *testCluster) lacking(names []string, vm string) []string {
	hasBackend := func(name string) bool { return slices.Contains(tc.lbu(name).BackendIDs(), vm) }
	return slices.DeleteFunc(slices.Clone(names), hasBackend)
}

// withdrawClient1 edits Services, and returns a check that none of them admits that client any more.
func (tc *testCluster) withdrawClient1(names ...string) (isClosed func() error) {
	for _, name := range names {
		tc.edit(name, from(tc.rangesOf(0, 0)...))
	}
	return func() error {
		for _, name := range names {
			if tc.admits(name, 1) {
				return fmt.Errorf("%s still admits the withdrawn client", name)
			}
		}
		return nil
	}
}

func TestAnEditDoesNotWaitBehindAJoin(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	run(t, measured(2), func(tc *testCluster) {
		names := tc.serveCrowd()
		// Each case has a join of its own. Of the twelve Services that it gets, some have a worker that waits for the
		// rate limit, and the others are in the queue.
		duringJoin := func(act func(waiting []string)) {
			vm := tc.join(tc.Cluster.Worker(0))
			tc.Pass(2 * time.Second)
			waiting := tc.lacking(names, vm)[:12]
			names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(waiting, name) })
			act(waiting)
			require.Greater(tc.T, len(tc.lacking(names, vm)), workers/2, "the join must still be under way")
			tc.Pass(2 * period)
			require.Empty(tc.T, tc.lacking(names, vm), "the join must end")
		}

		// A withdrawal.
		duringJoin(func(waiting []string) { tc.Within(5*time.Second, tc.withdrawClient1(waiting...)) })

		// A withdrawal whose first try fails.
		duringJoin(func(waiting []string) {
			lift := tc.Cloud.Inject(simulator.Fault{Kind: simulator.ServerError, Action: "DeleteSecurityGroupRule"})
			isClosed := tc.withdrawClient1(waiting[0])
			tc.Pass(3 * time.Second)
			require.Error(tc.T, isClosed())
			lift()
			tc.Within(5*time.Second, isClosed)
		})

		// An edit that withdraws nothing.
		duringJoin(func(waiting []string) {
			tc.edit(waiting[0], from(tc.rangesOf(0, 2)...))
			tc.Within(5*time.Second, func() error {
				if !tc.admits(waiting[0], 2) {
					return errors.New("the new client is not admitted")
				}
				return nil
			})
		})

		// A deletion, which takes several reconciles because the cloud holds the group for 3 s.
		duringJoin(func(waiting []string) {
			tc.delete(waiting[0])
			tc.Within(10*time.Second, func() error {
				if tc.service(waiting[0]) != nil {
					return errors.New("the Service is still there")
				}
				return nil
			})
		})
	})
}

func TestAnEditThatNoProcessSawDoesNotWaitBehindAJoin(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	run(t, measured(2), func(tc *testCluster) {
		names := tc.serveCrowd()
		tc.Kill()
		tc.join(tc.Cluster.Worker(0))
		isClosed := tc.withdrawClient1(names[:8]...)
		tc.start()
		tc.Within(5*time.Second, isClosed)
	})
}
