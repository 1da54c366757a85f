package outscale

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/osc-ccm/osc-ccm/internal/cluster"
)

// backendIndex reads the lists of backends in one reply. They are most of what a large cluster reads, since every LBU
// lists every node, in any order. A list of ids that were seen before needs no decoding and no sorting, and equal
// lists in a row share their memory.
type backendIndex struct {
	// known is sorted, and place has the place of each id in it.
	known []cluster.VMID
	place map[cluster.VMID]int
	// last is the latest list, and inLast marks its places.
	last   []cluster.VMID
	inLast []bool
}

func (x *backendIndex) options() json.Options {
	return json.WithUnmarshalers(json.UnmarshalFunc(x.unmarshal))
}

// unmarshal sets ids to a list in order and without repeats.
func (x *backendIndex) unmarshal(text []byte, ids *[]cluster.VMID) error {
	listed, ok := x.find(text)
	if !ok {
		err := json.Unmarshal(text, ids, lenient)
		slices.Sort(*ids)
		*ids = slices.Compact(*ids)
		x.learn(*ids)
		return err
	}
	if !slices.Equal(listed, x.inLast) {
		x.last, x.inLast = []cluster.VMID{}, listed
		for i, id := range x.known {
			if listed[i] {
				x.last = append(x.last, id)
			}
		}
	}
	*ids = slices.Clip(x.last)
	return nil
}

// find marks the places of the ids in valid JSON. It gives up on anything but a list of known ids without escapes.
func (x *backendIndex) find(text []byte) (listed []bool, ok bool) {
	if len(x.known) == 0 || text[0] != '[' || bytes.IndexByte(text, '\\') >= 0 {
		return nil, false
	}
	listed, inside := make([]bool, len(x.known)), false
	for piece := range bytes.SplitSeq(text, []byte{'"'}) {
		if inside {
			i, known := x.place[cluster.VMID(piece)]
			if !known {
				return nil, false
			}
			listed[i] = true
		}
		inside = !inside
	}
	return listed, true
}

func (x *backendIndex) learn(ids []cluster.VMID) {
	// Starting afresh bounds the work for LBUs that have little in common.
	if len(x.known) > 2*len(ids) {
		x.known = nil
	}
	x.known = slices.Compact(slices.Sorted(slices.Values(slices.Concat(x.known, ids))))
	x.place, x.inLast = make(map[cluster.VMID]int, len(x.known)), nil
	for i, id := range x.known {
		x.place[id] = i
	}
}
