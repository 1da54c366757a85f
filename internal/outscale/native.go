package outscale

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	maxFilterValues = 100
	pageSize        = int32(1000)
	// smallPageSize is for items so large that a full page is too much, such as VMs with long user data.
	smallPageSize = int32(50)
)

// An sdkCall sends one request of the native API through the SDK. Its result is empty: see replyReader.
type sdkCall[Response any] func(context.Context) (Response, *http.Response, error)

func callNative[Response any](ctx context.Context, c *Client, s scope, reply *replyReader, send sdkCall[Response]) error {
	return c.call(ctx, s, func(ctx context.Context) (*http.Response, error) {
		reply.err = nil
		_, resp, err := send(context.WithValue(ctx, replyKey{}, reply))
		return resp, cmp.Or(err, reply.err)
	})
}

// write makes a change whose reply is of no use. req is what send sends.
func write[Response any](ctx context.Context, c *Client, action Action, req any, send sdkCall[Response]) error {
	return callNative(ctx, c, scopeOf(action, req), &replyReader{}, send)
}

// create is write for a reply that has the new resource in a field.
func create[Wire, T, Response any](ctx context.Context, c *Client, action Action, req any,
	field string, fromWire func(Wire) *T, send sdkCall[Response],
) (*T, error) {
	var created *Wire
	reply := &replyReader{field: field, decode: func(d *jsontext.Decoder) error {
		if err := json.UnmarshalDecode(d, &created); err != nil || created != nil {
			return err
		}
		return errNoResult
	}}
	if err := callNative(ctx, c, scopeOf(action, req), reply, send); err != nil {
		return nil, err
	}
	return fromWire(*created), nil
}

// page says which page to ask for. An action that does not page ignores it.
type page struct {
	token *string
	size  *int32
}

// readList returns all pages of the list in a field, or none. An item may appear twice if the list changed meanwhile.
func readList[T, Response any](ctx context.Context, c *Client, action Action, field string, decode itemDecoder[T],
	send func(context.Context, page) (Response, *http.Response, error),
) ([]T, error) {
	var complete, latest []T
	reply := &replyReader{field: field, decode: func(d *jsontext.Decoder) (err error) {
		latest, err = decodeList(d, complete, decode)
		return err
	}}
	next, seen := page{size: new(pageSize)}, sets.New[string]()
	for {
		err := callNative(ctx, c, scope{action: action}, reply, func(ctx context.Context) (Response, *http.Response, error) {
			return send(ctx, next)
		})
		switch {
		case errors.Is(reply.err, errTooLarge) && *next.size > smallPageSize && action == ReadVms:
			next.size = new(smallPageSize)
		case err != nil:
			return nil, err
		case reply.nextPage == "":
			return latest, nil
		case seen.Has(reply.nextPage):
			return nil, Classify(action, nil, errors.New("the API repeats a page"))
		default:
			seen.Insert(reply.nextPage)
			complete, next.token = latest, new(reply.nextPage)
		}
	}
}
