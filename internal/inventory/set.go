package inventory

import "slices"

// Set is all resources of one kind, by id. It is nil if they were never read.
// Neither it nor its values may be changed.
type Set[ID ~string, T any] map[ID]*T

// Sorted returns the resources in the order of their ids, which keeps plans deterministic.
func (s Set[ID, T]) Sorted() []*T { return s.Where(func(*T) bool { return true }) }

// Where returns the resources that match, in the order of their ids.
func (s Set[ID, T]) Where(match func(*T) bool) []*T {
	var ids []ID
	for id, item := range s {
		if match(item) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	items := make([]*T, len(ids))
	for i, id := range ids {
		items[i] = s[id]
	}
	return items
}

// Any reports whether a resource matches.
func (s Set[ID, T]) Any(match func(*T) bool) bool {
	for _, item := range s {
		if match(item) {
			return true
		}
	}
	return false
}
