package kube

import "github.com/osc-ccm/osc-ccm/internal/lists"

// Reported remembers what the operator has been told, so that a lasting problem is told once. The zero value is ready to use.
type Reported[T comparable] struct{ told map[T]bool }

// Update takes all that is true now, and returns what is news. What went away is news again when it comes back.
func (r *Reported[T]) Update(current ...T) []T {
	news := r.Add(current...)
	r.told = lists.Set(current)
	return news
}

// Add is Update for a caller that knows only part of what is true now. It forgets nothing.
func (r *Reported[T]) Add(items ...T) (news []T) {
	for _, item := range items {
		if r.told == nil {
			r.told = map[T]bool{}
		}
		if !r.told[item] {
			r.told[item], news = true, append(news, item)
		}
	}
	return news
}

// Has reports whether something has been told.
func (r *Reported[T]) Has(item T) bool { return r.told[item] }
