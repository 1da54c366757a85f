package outscale

import (
	"slices"
	"strings"
	"unique"

	"github.com/go-json-experiment/json"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// backendsJSON is most of what a large cluster reads, since every LBU lists every node.
type backendsJSON []cluster.VMID

// UnmarshalJSON spares a list of plain strings the cost of reflection, and of one allocation for each.
func (b *backendsJSON) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text[0] != '[' || strings.Contains(text, `\`) {
		return json.Unmarshal(data, (*[]cluster.VMID)(b), lenient)
	}
	*b = make(backendsJSON, 0, strings.Count(text, `"`)/2)
	// The text is valid JSON without an escape, so every second piece is the inside of a string.
	inside := false
	for piece := range strings.SplitSeq(text, `"`) {
		if inside {
			*b = append(*b, cluster.VMID(piece))
		}
		inside = !inside
	}
	return nil
}

// backendIndex has the backends that a reply has listed so far, in order. The LBUs of a cluster list the same VMs, so
// most lists are sorted without a comparison, and all share one copy of each id.
type backendIndex struct {
	known []cluster.VMID
	place map[cluster.VMID]int
	// last is the latest result.
	last []cluster.VMID
}

// sort returns ids in order and without repeats, and spoils its argument. Equal lists in a row share one result.
func (x *backendIndex) sort(ids []cluster.VMID) []cluster.VMID {
	listed := make([]bool, len(x.known))
	for _, id := range ids {
		i, ok := x.place[id]
		if !ok {
			x.learn(ids)
			return x.sort(ids)
		}
		listed[i] = true
	}
	ids = ids[:0]
	for i, id := range x.known {
		if listed[i] {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 || !slices.Equal(ids, x.last) {
		x.last = slices.Clip(ids)
	}
	return x.last
}

func (x *backendIndex) learn(ids []cluster.VMID) {
	// Starting afresh bounds the work for LBUs that have little in common.
	if len(x.known) > 2*len(ids) {
		x.known = nil
	}
	for _, id := range ids {
		x.known = append(x.known, unique.Make(id).Value())
	}
	slices.Sort(x.known)
	x.known = slices.Compact(x.known)
	x.place = make(map[cluster.VMID]int, len(x.known))
	for i, id := range x.known {
		x.place[id] = i
	}
}
