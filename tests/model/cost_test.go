package model

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/osc-ccm/osc-ccm/tests/simulator"
)

// TestCallsStayWithinTheirBudgets holds the counts of docs/performance.md, under its conditions. The times are the benchmark's business.
func TestCallsStayWithinTheirBudgets(t *testing.T) {
	t.Parallel()
	run(t, measured(50), func(w *world) {
		var names []string
		create := func(count int) {
			for range count {
				names = append(names, fmt.Sprint("web", len(names)))
				w.create(names[len(names)-1], ports(80, 443))
			}
		}
		serving := func() error {
			for _, name := range names {
				if err := errors.Join(w.isInSync(name), w.reaches(name, w.nodes...)); err != nil {
					return err
				}
			}
			return nil
		}
		spend := func(work string, budget int, act func()) simulator.CallLog {
			w.Cloud.ResetCalls()
			start := time.Now()
			act()
			calls := w.Cloud.Calls()
			w.T.Logf("%s: %d calls in %s: %v", work, len(calls), time.Since(start), calls.Counts())
			require.LessOrEqual(w.T, len(calls), budget, work)
			return calls
		}
		w.start()
		w.Pass(5 * time.Second)

		spend("the first Service", 18, func() { create(1); w.Within(ample, serving) })
		spend("49 more", 290, func() { create(49); w.Within(ample, serving) })
		w.Pass(period)
		spend("a node joins", 56, func() { w.join(w.Cluster.Worker(0)); w.Within(ample, serving) })
		require.Empty(w.T, spend("a restart", 16, func() { w.start(); w.Pass(period - time.Second) }).Writes())
		require.Empty(w.T, spend("an idle minute", 32, func() { w.Pass(time.Minute) }).Writes())
		spend("deleting all", 130, func() {
			for _, name := range names {
				w.delete(name)
			}
			for _, name := range names {
				w.awaitGone(name)
			}
		})
		require.Empty(w.T, w.warnings())
	})
}
