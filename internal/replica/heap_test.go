package replica

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyASmallHeapIsKeptTightAndNeverAgainstGOGC(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(usualGrowth))
	t.Setenv("GOGC", "100")
	synctest.Test(t, func(t *testing.T) {
		growth := func() int {
			runtime.GC()
			time.Sleep(2 * time.Second)
			sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(sample)
			return int(sample[0].Value.Uint64())
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go KeepHeapTight(ctx)
		require.Equal(t, usualGrowth, growth())

		t.Setenv("GOGC", "")
		go KeepHeapTight(ctx)
		require.Equal(t, tightGrowth, growth())
		cache := make([]byte, smallHeap)
		require.Equal(t, usualGrowth, growth())
		runtime.KeepAlive(cache)
		require.Equal(t, tightGrowth, growth())
	})
}
