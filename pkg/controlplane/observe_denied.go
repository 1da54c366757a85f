package controlplane

import (
	"context"
	"errors"
	"slices"

	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// optionalReads are the reads that the EIM policy of Outscale's CCM lacks. Without them, only some hops are unknown.
var optionalReads = map[outscale.Action]inventory.Kinds{
	outscale.ReadNatServices:      inventory.NATs,
	outscale.ReadInternetServices: inventory.InternetServices,
}

// readAllowed is Inventory.Read, but a refusal of one of the optionalReads is only noted. To ask for such a read again
// costs no call, because the client holds back an action that was refused.
func (o *observer) readAllowed(ctx context.Context, kinds inventory.Kinds, freshness inventory.Freshness) error {
	for {
		err := o.inv.Read(ctx, kinds, freshness)
		if err == nil {
			wasRead := func(action outscale.Action) bool { return optionalReads[action]&kinds != 0 }
			o.denied = slices.DeleteFunc(o.denied, wasRead)
			return nil
		}
		action, isDenied := deniedAction(err)
		if !isDenied || optionalReads[action]&kinds == 0 {
			return err
		}
		o.denied = lists.AppendNew(o.denied, action)
		kinds &^= optionalReads[action]
	}
}

func (o *observer) withoutDenied(kinds inventory.Kinds) inventory.Kinds {
	for _, action := range o.denied {
		kinds &^= optionalReads[action]
	}
	return kinds
}

// deniedAction returns the action that an error says the EIM policy lacks.
func deniedAction(err error) (outscale.Action, bool) {
	refusal, ok := errors.AsType[*outscale.Error](err)
	if !ok || refusal.Class != outscale.Denied {
		return "", false
	}
	return refusal.Action, true
}
