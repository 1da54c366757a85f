package change

import (
	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Applier makes changes and records them in the inventory. One is shared by all controllers.
type Applier struct {
	inv     *inventory.Inventory
	rules   sharedCalls[outscale.Rule]
	tagged  sharedCalls[cluster.GroupID]
	running runningWork
}

// NewApplier returns an applier that writes through the inventory's client.
func NewApplier(inv *inventory.Inventory) *Applier {
	inv.BeginWriting()
	return &Applier{inv: inv}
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

// ignoreLoneNotFound is ignoreNotFound for a call with one item. Of several, any one may be what was not found.
func ignoreLoneNotFound(b Batch, err error) error {
	if len(b) == 1 {
		return ignoreNotFound(err)
	}
	return err
}

// ignoreNotFound makes removing what is gone already a success.
func ignoreNotFound(err error) error {
	if outscale.ClassOf(err) == outscale.NotFound {
		return nil
	}
	return err
}
