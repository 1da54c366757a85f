package leader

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
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	t.Setenv("GOGC", "100")
	synctest.Test(t, func(t *testing.T) {
		growth := func() int {
			runtime.GC()
			time.Sleep(15 * time.Second)
			sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(sample)
			return int(sample[0].Value.Uint64())
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go PaceCollector(ctx)
		require.Equal(t, 100, growth())

		t.Setenv("GOGC", "")
		go PaceCollector(ctx)
		require.Equal(t, 50, growth())
		cache := make([]byte, 24<<20)
		require.Equal(t, 200, growth())
		runtime.KeepAlive(cache)
		require.Equal(t, 50, growth())
	})
}
