package kube

import "k8s.io/apimachinery/pkg/util/sets"

// Reported remembers what has been reported to the operator, so that a lasting problem is reported only once.
// The zero value is ready to use.
type Reported[T comparable] struct{ items sets.Set[T] }

// Update takes all that is true now, and returns what has not been reported yet. It forgets all other items, so a
// problem that comes back is reported again.
func (r *Reported[T]) Update(current ...T) []T {
	added := r.Add(current...)
	r.items = sets.New(current...)
	return added
}

// Add is Update for a caller that knows only part of what is true now. It forgets nothing.
func (r *Reported[T]) Add(items ...T) []T {
	if r.items == nil {
		r.items = sets.New[T]()
	}
	var added []T
	for _, item := range items {
		if !r.items.Has(item) {
			r.items.Insert(item)
			added = append(added, item)
		}
	}
	return added
}

// Has reports whether an item has been reported.
func (r *Reported[T]) Has(item T) bool { return r.items.Has(item) }
