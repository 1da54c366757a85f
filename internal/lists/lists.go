// Package lists treats short slices as ordered sets. Plans use them because their order must not vary.
package lists

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// AppendNew appends the items that the list lacks.
func AppendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Select returns a new list of the items that match, or nil.
func Select[T any](list []T, match func(T) bool) []T {
	var found []T
	for _, item := range list {
		if match(item) {
			found = append(found, item)
		}
	}
	return found
}

// Without returns a new list of the items that are not among the others, each once, or nil.
func Without[T comparable](list, others []T) []T {
	var kept []T
	skip := sets.New(others...)
	for _, item := range list {
		if !skip.Has(item) {
			kept = append(kept, item)
			skip.Insert(item)
		}
	}
	return kept
}

// Map returns a new list with the result of f for each item.
func Map[T, U any](list []T, f func(T) U) []U {
	out := make([]U, len(list))
	for i, item := range list {
		out[i] = f(item)
	}
	return out
}

// Pointers returns a pointer to each item.
func Pointers[T any](items []T) []*T {
	out := make([]*T, len(items))
	for i := range items {
		out[i] = &items[i]
	}
	return out
}

// TrueFirst orders true before false.
func TrueFirst(x, y bool) int {
	switch {
	case x == y:
		return 0
	case x:
		return -1
	default:
		return 1
	}
}
