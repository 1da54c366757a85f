package outscale

import (
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxReplyBytes is five times the list of 500 LBUs that have 1,000 backends each.
	maxReplyBytes = 32 << 20
	// maxItemBytes bounds what is held in memory at once: one item of a list, or a reply that is not a list.
	// The largest item is a VM, whose user data may take 500 KiB.
	maxItemBytes = 2 << 20
	// maxItems bounds a list, over all its pages.
	maxItems = 100_000
)

var (
	errNoResult = errors.New("the reply lacks its result")
	errTooLarge = fmt.Errorf("the reply is too large: the limits are %d MiB, %d MiB an item and %d items",
		maxReplyBytes>>20, maxItemBytes>>20, maxItems)
)

// lenient takes what encoding/json takes. This is encoding/json/v2, which reads a stream in one pass instead of two.
var lenient = json.JoinOptions(json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

type replyKey struct{}

// replyReader decodes a successful reply of the native API as it arrives, in place of the SDK. The SDK holds the whole
// body and decodes every field, so it fails on a new value of an enumeration that osc-ccm never looks at.
type replyReader struct {
	// field names the result, and decode reads its value. A reply without a result leaves both unset.
	field  string
	decode func(*jsontext.Decoder) error

	// nextPage and err are the outcome of the last read.
	nextPage string
	err      error
}

func (r *replyReader) read(body io.Reader) error {
	source := &boundedReader{Reader: body}
	d := jsontext.NewDecoder(source, lenient)
	source.decoder = d
	if err := expect(d, '{'); err != nil {
		return err
	}
	var enveloped, found bool
	for r.nextPage = ""; d.PeekKind() != '}'; {
		token, err := d.ReadToken()
		if err != nil {
			return err
		}
		switch key := token.String(); {
		case key == "NextPageToken":
			err = json.UnmarshalDecode(d, &r.nextPage)
		case key == r.field && r.decode != nil:
			found, err = true, r.decode(d)
		default:
			enveloped = enveloped || key == "ResponseContext"
			err = d.SkipValue()
		}
		if err != nil {
			return err
		}
	}
	if err := expect(d, '}'); err != nil {
		return err
	}
	// A gateway's "{}" must not pass for a success, nor for an empty list.
	if r.decode == nil && !enveloped || r.decode != nil && !found {
		return errNoResult
	}
	// Reading to the end lets the connection be used again.
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return errNoResult
	}
	return nil
}

func expect(d *jsontext.Decoder, want jsontext.Kind) error {
	token, err := d.ReadToken()
	if err == nil && token.Kind() != want {
		return errNoResult
	}
	return err
}

// An itemDecoder reads the next item of a list.
type itemDecoder[T any] func(*jsontext.Decoder) (T, error)

// converted converts each item as soon as it is read.
func converted[Wire, T any](fromWire func(Wire) T) itemDecoder[T] {
	return func(d *jsontext.Decoder) (item T, err error) {
		var wire Wire
		if err := json.UnmarshalDecode(d, &wire); err != nil {
			return item, err
		}
		return fromWire(wire), nil
	}
}

// decodeList appends the items of a list to those of earlier pages.
func decodeList[T any](d *jsontext.Decoder, items []T, decode itemDecoder[T]) ([]T, error) {
	if err := expect(d, '['); err != nil {
		return nil, err
	}
	for d.PeekKind() != ']' {
		if len(items) == maxItems {
			return nil, errTooLarge
		}
		item, err := decode(d)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, expect(d, ']')
}

// boundedReader fails once the reply, or the value that its decoder is waiting to complete, is too large.
type boundedReader struct {
	io.Reader
	decoder *jsontext.Decoder
	total   int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if b.total > maxReplyBytes || b.total-b.decoder.InputOffset() > maxItemBytes {
		return 0, errTooLarge
	}
	n, err := b.Reader.Read(p)
	b.total += int64(n)
	return n, err
}
