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

type finding struct {
	node types.UID
	why  string
}

// WarnOfUnusableNodes raises an event on each Node that gets no traffic, until ctx ends. It does not block.
func WarnOfUnusableNodes(ctx context.Context, env controller.Env) {
	inv := env.Inventory
	// due has what the last pass found, and when each finding may next be told.
	var due map[finding]time.Time
	everyPeriod(ctx, env, "unusable nodes", func(_ context.Context, all []*v1.Node) {
		snapshot, readAt, found := inv.Snapshot(), inv.ReadAt(inventory.VMs), map[finding]time.Time{}
		for _, node := range all {
			err := kube.Explain(snapshot, node)
			if err == nil {
				continue
			}
			// A VM that is new, or just gone, looks the same for a moment. So a later read must agree.
			f := finding{node.UID, err.Error()}
			switch at, seen := due[f]; {
			case !seen:
				found[f] = time.Now().Add(inv.Timing.Recent())
			case readAt.Before(at):
				found[f] = at
			default:
				env.Events.Event(kube.Reference(node), v1.EventTypeWarning, reasonNoTraffic, "The Node gets no traffic: "+f.why)
				found[f] = time.Now().Add(controller.EventLifetime / 2)
			}
		}
		due = found
	})
}
