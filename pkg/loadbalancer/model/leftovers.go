package model

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/inventory"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// Leftovers are the cluster's resources whose owner is gone.
type Leftovers struct {
	// Orphans have outlived their Service by accident, and Retained were meant to.
	Orphans, Retained []*outscale.LBU
	Groups            []*outscale.Group
	// Close are their listeners that lead to node ports.
	Close []Closing
	// Copies are the uploaded copies of their Secrets.
	Copies []Copy
	// UnknownCopies are unused copies of format 2 whose owner left no LBU and no group. They may be another cluster's,
	// so they are named but never deleted.
	UnknownCopies []Copy
}

// LBUs returns the orphans and the retained LBUs.
func (l Leftovers) LBUs() []*outscale.LBU { return slices.Concat(l.Orphans, l.Retained) }

// Only returns the leftovers without the LBUs and groups that do not match.
func (l Leftovers) Only(lbu func(*outscale.LBU) bool, group func(*outscale.Group) bool) Leftovers {
	only := Leftovers{
		Orphans:       lists.Select(l.Orphans, lbu),
		Retained:      lists.Select(l.Retained, lbu),
		Groups:        lists.Select(l.Groups, group),
		Copies:        l.Copies,
		UnknownCopies: l.UnknownCopies,
	}
	names := sets.New[cluster.LBUName]()
	for _, kept := range only.LBUs() {
		names.Insert(kept.Name)
	}
	only.Close = lists.Select(l.Close, func(closing Closing) bool { return names.Has(closing.LBU) })
	return only
}

// WithRetained returns the leftovers with some retained LBUs, and their groups, among the orphans.
func (l Leftovers) WithRetained(cloud inventory.Snapshot, names []cluster.LBUName) (Leftovers, error) {
	for _, name := range names {
		lbu := cloud.LBUs[name]
		if lbu.IsLost() {
			continue
		}
		if !slices.Contains(l.Retained, lbu) {
			return l, fmt.Errorf("LBU %s is not a retained LBU of this cluster, so it is not deleted", name)
		}
		l.Orphans = lists.AppendNew(l.Orphans, lbu)
		l.Groups = lists.AppendNew(l.Groups, cloud.Groups.Where(func(group *outscale.Group) bool {
			mark := cloud.MarkOf(group)
			return slices.Contains(lbu.Groups, group.ID) && mark.Ours && mark.Owner == OwnerTag(lbu)
		})...)
	}
	return l, nil
}
