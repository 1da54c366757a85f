package leader

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// heapGrowth returns by how many percent the heap may grow between collections. A cluster of a few hundred Nodes keeps
// less than 14 MiB alive, and a collection of that costs next to nothing. A large one would rather spare the CPU.
func heapGrowth(live uint64) int {
	return min(max(50+25*(int(live>>20)-14), 50), 200)
}

// PaceCollector keeps the garbage collector at heapGrowth. It returns when ctx ends, or at once if GOGC is set.
func PaceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, current := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 0
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		// Setting it stops the world.
		if wanted := heapGrowth(live[0].Value.Uint64()); wanted != current {
			current = wanted
			debug.SetGCPercent(wanted)
		}
	}, 10*time.Second)
}
