package replica

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// smallHeap is more than a cluster of a few hundred Nodes keeps alive.
	smallHeap = 24 << 20
	// The collector lets the heap grow by these percentages. The second is Go's default.
	tightGrowth, usualGrowth = 25, 100
)

// KeepHeapTight collects garbage early for as long as the heap is small, when a collection costs next to nothing.
// A large cluster gets Go's default, which spares the CPU. It returns when ctx ends, or at once if GOGC is set.
func KeepHeapTight(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := usualGrowth
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		wanted := usualGrowth
		if live[0].Value.Uint64() < smallHeap {
			wanted = tightGrowth
		}
		// Setting it stops the world.
		if wanted != current {
			current = wanted
			debug.SetGCPercent(wanted)
		}
	}, time.Second)
}
