package change

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

func list[T fmt.Stringer](items []T) string { return cluster.Join(lists.Map(items, T.String)) }

func listTags(tags cluster.Tags) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		texts = append(texts, key+"="+tags[key])
	}
	return cluster.Printable(strings.Join(texts, ", "))
}

func withoutTags(tags cluster.Tags, keys []string) cluster.Tags {
	out := maps.Clone(tags)
	maps.DeleteFunc(out, func(key, _ string) bool { return slices.Contains(keys, key) })
	return out
}

// edited returns a new list: items without remove, followed by those of add that it lacks.
func edited[T comparable](items, add, remove []T) []T {
	return lists.Without(slices.Concat(lists.Without(items, remove), add), nil)
}
