package outscale

import (
	"hash/maphash"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var memoSeed = maphash.MakeSeed()

// listMemo has the items of the last read of one list, by a hash of their text. From one sweep to the next nearly all
// are the same, and those need no decoding. So reads share their items, which nobody may change.
type listMemo[T any] struct {
	mu    sync.Mutex
	items map[uint64]*T
}

// readThrough runs one read of a list. The memo then has the items of that read and no others, unless it failed.
func readThrough[Wire, T any](memo *listMemo[T], fromWire func(Wire) *T, read func(itemDecoder[*T]) ([]*T, error), options ...json.Options) ([]*T, error) {
	memo.mu.Lock()
	before := memo.items
	memo.mu.Unlock()
	seen, all := make(map[uint64]*T, len(before)), json.JoinOptions(append(options, lenient)...)
	items, err := read(func(d *jsontext.Decoder) (*T, error) {
		text, err := d.ReadValue()
		if err != nil {
			return nil, err
		}
		hash := maphash.Bytes(memoSeed, text)
		item := before[hash]
		if item == nil {
			var wire Wire
			if err := json.Unmarshal(text, &wire, all); err != nil {
				return nil, err
			}
			item = fromWire(wire)
		}
		seen[hash] = item
		return item, nil
	})
	if err == nil {
		memo.mu.Lock()
		defer memo.mu.Unlock()
		memo.items = seen
	}
	return items, err
}
