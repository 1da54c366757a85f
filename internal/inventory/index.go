package inventory

import (
	"slices"
	"sync"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
	"github.com/osc-ccm/osc-ccm/internal/outscale"
)

// A sweep makes a plan for every load balancer. With these indexes, each plan need not search the resources and rules
// of all the others.

// byOwner has the ids of resources by their owner. Those that name no owner are under "".
type byOwner[ID ~string] map[cluster.OwnerID][]ID

func indexOwners[ID ~string, T any](set Set[ID, T], ownerOf func(*T) cluster.OwnerID) byOwner[ID] {
	index := byOwner[ID]{}
	for id, item := range set {
		owner := ownerOf(item)
		index[owner] = append(index[owner], id)
	}
	return index
}

// candidates returns the matching resources that name an owner or none, in the order of their ids.
func candidates[ID ~string, T any](set Set[ID, T], index byOwner[ID], owner cluster.OwnerID, match func(*T) bool) []*T {
	ids := lists.Select(slices.Concat(index[owner], index[""]), func(id ID) bool { return match(set[id]) })
	slices.Sort(ids)
	return lists.Map(slices.Compact(ids), func(id ID) *T { return set[id] })
}

func indexLBUs(lbus Set[cluster.LBUName, outscale.LBU]) byOwner[cluster.LBUName] {
	ownerOf := func(l *outscale.LBU) cluster.OwnerID { return cluster.OwnerID(l.Tags[cluster.TagServiceUID]) }
	return indexOwners(lbus, ownerOf)
}

type groupIndex struct {
	owners byOwner[cluster.GroupID]
	// inbound has rules by the group that they admit, and then by the group that they are on.
	inbound map[cluster.GroupID]map[cluster.GroupID][]outscale.Rule
}

func indexGroups(groups Set[cluster.GroupID, outscale.Group]) groupIndex {
	ownerOf := func(g *outscale.Group) cluster.OwnerID { return cluster.GroupOwner(g.Description, g.Tags) }
	index := groupIndex{
		owners:  indexOwners(groups, ownerOf),
		inbound: map[cluster.GroupID]map[cluster.GroupID][]outscale.Rule{},
	}
	for id, group := range groups {
		for _, rule := range group.Rules {
			if rule.Flow != outscale.Inbound {
				continue
			}
			if index.inbound[rule.Group] == nil {
				index.inbound[rule.Group] = map[cluster.GroupID][]outscale.Rule{}
			}
			index.inbound[rule.Group][id] = append(index.inbound[rule.Group][id], rule)
		}
	}
	return index
}

// lazyIndex is the index of one version of a source. Snapshots share it, and the first that asks builds it.
type lazyIndex[Index any] struct {
	version uint64
	once    sync.Once
	index   Index
}

// at returns the index for a version of the source, which is this one if the source has not changed.
func (l *lazyIndex[Index]) at(version uint64) *lazyIndex[Index] {
	if l != nil && l.version == version {
		return l
	}
	return &lazyIndex[Index]{version: version}
}

// indexOf returns the index, and builds it if need be. l is nil in a snapshot that no inventory made.
func indexOf[Items, Index any](l *lazyIndex[Index], items Items, build func(Items) Index) Index {
	if l == nil {
		return build(items)
	}
	l.once.Do(func() { l.index = build(items) })
	return l.index
}

// LBUsFor returns the matching LBUs among those whose tags name this owner or none.
func (s Snapshot) LBUsFor(owner cluster.OwnerID, match func(*outscale.LBU) bool) []*outscale.LBU {
	return candidates(s.LBUs, indexOf(s.lbuIndex, s.LBUs, indexLBUs), owner, match)
}

// GroupsFor returns the matching security groups among those that name this owner or none.
func (s Snapshot) GroupsFor(owner cluster.OwnerID, match func(*outscale.Group) bool) []*outscale.Group {
	return candidates(s.Groups, indexOf(s.groupIndex, s.Groups, indexGroups).owners, owner, match)
}

// RulesFrom returns the inbound rules that admit a group, by the group that they are on. With "", it returns those that
// admit a range. The result may not be changed.
func (s Snapshot) RulesFrom(source cluster.GroupID) map[cluster.GroupID][]outscale.Rule {
	return indexOf(s.groupIndex, s.Groups, indexGroups).inbound[source]
}
