package change

import (
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Applier makes changes and records them in the inventory. One is shared by all controllers.
type Applier struct {
	inv       *inventory.Inventory
	ruleCalls sharedCalls[outscale.Rule]
	tagCalls  sharedCalls[cluster.GroupID]
	running   runningWork
	// adopting has a token during an adoption, so that the check of an LBU's owner and its change are one step.
	adopting chan struct{}
}

// NewApplier returns an applier that writes through the inventory's client.
func NewApplier(inv *inventory.Inventory) *Applier {
	inv.BeginWriting()
	return &Applier{inv: inv, adopting: make(chan struct{}, 1)}
}

// fillsResource reports whether every item of the step's kind counts the same against a quota of its resource.
func (s Step) fillsResource() bool {
	switch s.Change.(type) {
	case Grant, CreateRoute:
		return true
	default:
		return false
	}
}

// quotaKey is equal for the steps that count against one quota.
func (s Step) quotaKey() callKey { return callKey{kind: s.Kind(), resource: s.Resource()} }

// mayHaveApplied reports whether a write failed without a clear answer, so that the cloud may have made it.
func mayHaveApplied(err error) bool { return outscale.ClassOf(err) == outscale.Transient }

// ignoreNotFound counts the removal of something that is already gone as a success.
func ignoreNotFound(err error) error {
	if outscale.ClassOf(err) == outscale.NotFound {
		return nil
	}
	return err
}
