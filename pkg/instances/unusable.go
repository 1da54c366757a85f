package instances

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/osc-ccm/osc-ccm/internal/controller"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/kube"
)

// reasonNoTraffic is the event on a Node that cannot be given traffic.
const reasonNoTraffic = "NodeGetsNoTraffic"

// finding is a Node and the reason why it gets no traffic.
type finding struct {
	node types.UID
	why  string
}

// WarnOfUnusableNodes raises an event on each Node that gets no traffic, until ctx ends. It does not block.
func WarnOfUnusableNodes(ctx context.Context, env controller.Env) {
	inv := env.Inventory
	// due has the findings of the last pass, and the earliest time of the next event for each.
	var due map[finding]time.Time
	everyPeriod(ctx, env, "unusable nodes", func(_ context.Context, all []*v1.Node) {
		snapshot := inv.Snapshot()
		readAt := inv.ReadAt(inventory.VMs)
		found := map[finding]time.Time{}
		for _, node := range all {
			err := kube.Explain(snapshot, node)
			if err == nil {
				continue
			}
			f := finding{node: node.UID, why: err.Error()}
			at, seen := due[f]
			switch {
			case !seen:
				// A VM that was just created or deleted can look unusable for a moment, so wait for a later read.
				found[f] = time.Now().Add(inv.Timing.Recent())
			case readAt.Before(at):
				found[f] = at
			default:
				message := "The Node gets no traffic: " + f.why
				env.Events.Event(kube.Reference(node), v1.EventTypeWarning, reasonNoTraffic, message)
				found[f] = time.Now().Add(controller.EventLifetime / 2)
			}
		}
		due = found
	})
}
